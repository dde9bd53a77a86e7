use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

use burn::tensor::backend::AutodiffBackend;

use crate::{
    Opened,
    nn::{Handle, Job},
};

/// The most resident memory that the process has had. Only Linux tells.
pub(crate) fn resident_peak() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(line.trim_end_matches("kB").trim().parse::<u64>().ok()? * 1024)
}

/// Hands the calling thread's unused pages back to the device.
pub(crate) fn release(opened: &Opened) {
    struct Release;
    impl Job for Release {
        type Output = ();

        fn run<B: AutodiffBackend>(self, device: &B::Device) {
            // Dropped tensors are freed only once the queue has been worked off.
            if B::sync(device).is_ok() {
                B::memory_cleanup(device);
            }
        }
    }
    // A failed device has nothing to give back.
    let _ = opened.survive(|| opened.run(Release));
}

pub(crate) fn in_use(handle: &Handle) -> Option<u64> {
    if *handle == Handle::Cpu { resident() } else { handle.reserved_bytes() }
}

fn resident() -> Option<u64> {
    let (pid, mut system) = (sysinfo::get_current_pid().ok()?, System::new());
    let memory = ProcessRefreshKind::nothing().without_tasks().with_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, memory);
    Some(system.process(pid)?.memory())
}
