//! Decides where a run goes.

mod speed;

use once_cell::sync::OnceCell;
use quantkiln_core::Device;
use quantkiln_data::Panel;

use speed::{Runner, Side, Speed};

use crate::{Error, FactorSet, Result, plan::Plan};

/// Below this much work, in the units of [`Plan::cost`], any CPU finishes before a GPU has opened.
const WORK_FOR_A_GPU: f64 = 5e8;

#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(feature = "gpu"), allow(dead_code))]
pub(crate) struct Limits {
    pub memory: Option<u64>,
    pub streams: bool,
}

/// An open GPU, whatever its backend.
pub(crate) trait Gpu: Send + Sync {
    fn device(&self) -> Device;

    /// What the driver calls it.
    fn name(&self) -> &str;
    /// The sentence that says how the plan runs here.
    fn placement(&self, plan: &Plan, panel: &Panel, limits: Limits, reason: &str)
    -> Result<String>;
    /// The plan's results, row by row.
    fn run(&self, plan: &Plan, panel: &Panel, limits: Limits) -> Result<Vec<Vec<f32>>>;
    #[cfg(feature = "gpu")]
    fn as_any(&self) -> &dyn std::any::Any;
}

/// The GPU for `device`, or the reason why `Auto` has none.
pub(crate) type Opening = std::result::Result<Box<dyn Gpu>, String>;

#[cfg(feature = "gpu")]
use crate::gpu::open;

#[cfg(not(feature = "gpu"))]
fn open(device: Device) -> Result<Opening> {
    match device {
        Device::Auto => Ok(Err("no GPU backend is compiled in".into())),
        _ => Err(Error::Device(format!(
            "the {0} backend is not compiled in; build with `--features {0}`",
            device.backend()
        ))),
    }
}

/// Where to run, and the clause that says why.
pub(crate) enum Choice<'a> {
    Cpu(String),
    Gpu(&'a dyn Gpu, String),
}

/// The device that an engine was asked for, and what it has learnt about it.
pub(crate) struct Gpus {
    requested: Device,
    opened: OnceCell<Opening>,
    /// Of the CPU and of the GPU.
    speeds: OnceCell<[Speed; 2]>,
}

impl Gpus {
    pub(crate) fn new(requested: Device) -> Result<Self> {
        let gpus = Self { requested, opened: OnceCell::new(), speeds: OnceCell::new() };
        if !matches!(requested, Device::Auto | Device::Cpu) {
            gpus.opened()?;
        }
        Ok(gpus)
    }

    pub(crate) fn requested(&self) -> Device {
        self.requested
    }

    pub(crate) fn opened(&self) -> Result<&Opening> {
        self.opened.get_or_try_init(|| open(self.requested))
    }

    /// `cpu_only` names what the job needs that a GPU lacks.
    pub(crate) fn choose(
        &self,
        plan: &Plan,
        panel: &Panel,
        cpu_only: Option<&str>,
        run_on_cpu: Runner<'_>,
    ) -> Result<Choice<'_>> {
        let auto = self.requested == Device::Auto;
        let work = plan.cost() * (panel.rows() * panel.assets()) as f64;
        match cpu_only {
            _ if self.requested == Device::Cpu => {
                return Ok(Choice::Cpu("it was asked for".into()));
            }
            Some(need) if auto => return Ok(Choice::Cpu(format!("only the CPU has {need}"))),
            Some(need) => {
                let device = self.requested;
                return Err(Error::Device(format!(
                    "{device} cannot run this: only the CPU has {need}"
                )));
            }
            None if auto && cfg!(feature = "gpu") && work < WORK_FOR_A_GPU => {
                return Ok(Choice::Cpu("the job is too small to repay opening a GPU".into()));
            }
            None => {}
        }
        let gpu = match self.opened()? {
            Ok(gpu) if !auto => return Ok(Choice::Gpu(&**gpu, "it was asked for".into())),
            Ok(gpu) => &**gpu,
            Err(reason) => return Ok(Choice::Cpu(reason.clone())),
        };
        let run_on_gpu = |set: &FactorSet, panel: &Panel| {
            gpu.run(set.plan(), panel, Limits { memory: None, streams: false }).map(drop)
        };
        // Measured outside the cell: a rayon thread that waits in one may be handed another run.
        let speeds = match self.speeds.get() {
            Some(speeds) => speeds,
            None => match Speed::measure(Side::Cpu, run_on_cpu)
                .and_then(|cpu| Ok([cpu, Speed::measure(Side::Gpu, &run_on_gpu)?]))
            {
                Ok(speeds) => self.speeds.get_or_init(|| speeds),
                Err(error) => {
                    return Ok(Choice::Cpu(format!("the GPU could not be timed ({error})")));
                }
            },
        };
        let [on_cpu, on_gpu] = speeds.map(|speed| speed.seconds(plan, panel));
        let reason = format!(
            "measured speeds put it at {:.0} ms on the CPU and {:.0} ms on the GPU, \
             with transfers and compiling",
            on_cpu * 1e3,
            on_gpu * 1e3
        );
        Ok(if on_gpu < on_cpu { Choice::Gpu(gpu, reason) } else { Choice::Cpu(reason) })
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::Engine;

    /// Takes this long for any run, and then fails on all but the probes if told to.
    struct StandIn {
        delay: Duration,
        fails: bool,
    }

    impl Gpu for StandIn {
        fn device(&self) -> Device {
            Device::Cuda(0)
        }

        fn name(&self) -> &str {
            "stand-in"
        }

        fn placement(&self, _: &Plan, _: &Panel, _: Limits, reason: &str) -> Result<String> {
            Ok(reason.to_owned())
        }

        fn run(&self, _: &Plan, panel: &Panel, _: Limits) -> Result<Vec<Vec<f32>>> {
            std::thread::sleep(self.delay);
            if self.fails && panel.assets() == ASSETS {
                return Err(Error::Device("the card fell out".into()));
            }
            Ok(vec![vec![0.0; panel.rows() * panel.assets()]])
        }

        #[cfg(feature = "gpu")]
        fn as_any(&self) -> &dyn std::any::Any {
            self
        }
    }

    const ASSETS: usize = 100;

    fn auto(delay: Duration, fails: bool) -> Engine {
        let mut engine = Engine::new(Device::Auto).unwrap();
        let opened = OnceCell::with_value(Ok(Box::new(StandIn { delay, fails }) as Box<dyn Gpu>));
        engine.gpus = Gpus { requested: Device::Auto, opened, speeds: OnceCell::new() }.into();
        engine
    }

    fn run(engine: &Engine, formula: &str, rows: usize) -> (Device, String) {
        let set = FactorSet::new().with("a", formula).unwrap();
        let factors = engine.run(&set, &speed::probe_panel(rows, ASSETS).unwrap()).unwrap();
        (factors.device(), factors.placement().to_owned())
    }

    /// Much work by the plan's count, and none in fact, as the window is never full.
    const LARGE: &str = "ts_rank(x, 1000000)";

    #[test]
    fn auto_takes_a_quick_gpu_unless_the_job_needs_f64() {
        let engine = auto(Duration::ZERO, false);
        let (device, why) = run(&engine, LARGE, 1000);
        assert!(device == Device::Cuda(0) && why.contains("measured speeds"), "{why}");
        let (device, why) = run(&engine.with_dtype(crate::Dtype::F64), LARGE, 1000);
        assert!(device == Device::Cpu && why.contains("only the CPU has f64"), "{why}");
    }

    #[test]
    fn auto_keeps_a_small_job_from_a_gpu_that_is_slow_to_answer() {
        let (device, why) = run(&auto(Duration::from_millis(60), false), "x + 1", 10);
        assert!(
            device == Device::Cpu && (why.contains("measured") || why.contains("small")),
            "{why}"
        );
    }

    #[test]
    fn auto_says_so_when_the_gpu_fails_and_the_cpu_takes_over() {
        let (device, why) = run(&auto(Duration::ZERO, true), LARGE, 1000);
        assert!(device == Device::Cpu && why.contains("the card fell out"), "{why}");
    }
}
