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
    match handle {
        Handle::Cpu => resident(),
        #[cfg(feature = "cuda")]
        Handle::Cuda(device) => reserved::<cubecl::cuda::CudaRuntime>(device),
        #[cfg(feature = "rocm")]
        Handle::Rocm(device) => reserved::<cubecl::hip::HipRuntime>(device),
        #[cfg(feature = "wgpu")]
        Handle::Wgpu(device) => reserved::<cubecl::wgpu::WgpuRuntime>(device),
    }
}

/// The largest buffer that a GPU allocates.
pub(crate) fn largest_allocation(handle: &Handle) -> Option<u64> {
    match handle {
        Handle::Cpu => None,
        #[cfg(feature = "cuda")]
        Handle::Cuda(device) => Some(largest_page::<cubecl::cuda::CudaRuntime>(device)),
        #[cfg(feature = "rocm")]
        Handle::Rocm(device) => Some(largest_page::<cubecl::hip::HipRuntime>(device)),
        #[cfg(feature = "wgpu")]
        Handle::Wgpu(device) => Some(largest_page::<cubecl::wgpu::WgpuRuntime>(device)),
    }
}

#[cfg(any(feature = "cuda", feature = "rocm", feature = "wgpu"))]
fn largest_page<R: cubecl::Runtime>(device: &R::Device) -> u64 {
    R::client(device).properties().memory.max_page_size
}

fn resident() -> Option<u64> {
    let (pid, mut system) = (sysinfo::get_current_pid().ok()?, System::new());
    let memory = ProcessRefreshKind::nothing().without_tasks().with_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, memory);
    Some(system.process(pid)?.memory())
}

#[cfg(any(feature = "cuda", feature = "rocm", feature = "wgpu"))]
fn reserved<R: cubecl::Runtime>(device: &R::Device) -> Option<u64> {
    Some(R::client(device).memory_usage().ok()?.bytes_reserved)
}
