//! A first run of the pipeline with `auto`, beside one on the CPU.

use std::{process::Command, time::Instant};

use quantkiln::{Device, Pipeline};
use serde_json::{Value, json};

use crate::{Case, Result, Scale};

pub fn cases(device: Device, scale: Scale) -> Vec<Case> {
    let case = Case::new("quickstart/auto".into(), device, move || compare(scale == Scale::Tiny));
    (device != Device::Cpu).then_some(case.with_aim(true)).into_iter().collect()
}

pub fn run(device: Device, tiny: bool) -> Result {
    let pipeline = Pipeline::new().with_device(device);
    let pipeline =
        if tiny { pipeline.with_simulation(600, 2).with_epochs(1).with_steps(1) } else { pipeline };
    println!("{}", pipeline.run()?.device());
    Ok(())
}

/// Each is a new process, with empty kernel caches.
fn compare(tiny: bool) -> Result<Value> {
    let time = |backend: &str| -> Result<(f64, String)> {
        let (caches, mut command) = (tempfile::tempdir()?, Command::new(std::env::current_exe()?));
        command.args(["--quickstart", "--backend", backend]).args(tiny.then_some("--tiny"));
        command.env("XDG_CACHE_HOME", caches.path()).env("CUDA_CACHE_PATH", caches.path());
        let (started, output) = (Instant::now(), command.output()?);
        if !output.status.success() {
            return Err(String::from_utf8_lossy(&output.stderr).into());
        }
        Ok((started.elapsed().as_secs_f64(), String::from_utf8(output.stdout)?.trim().into()))
    };
    let ((auto, chosen), (cpu, _)) = (time("auto")?, time("cpu")?);
    Ok(json!({
        "auto_seconds": auto,
        "cpu_seconds": cpu,
        "chosen": chosen,
        "summary": format!("{auto:10.1} s with auto, which took {chosen}; {cpu:.1} s with cpu"),
    }))
}
