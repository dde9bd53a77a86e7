//! The GPU executor: CubeCL kernels in f32, for CUDA, ROCm and WGPU.
//!
//! A job that fits stays on the device from its columns to its results. A larger one runs stage by
//! stage, on ranges of assets or of rows, with the values between stages in host memory.

mod kernels;
pub mod nn;
mod piece;
mod queue;
mod trace;

use std::{
    collections::{HashMap, HashSet},
    ops::Range,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, LazyLock, Mutex, PoisonError},
};

use piece::{Piece, Resident};
use quantkiln_core::Device;
use quantkiln_data::Panel;
use quantkiln_runtime::{Opened, nn::Handle};
use queue::Queue;

use crate::{
    Error, Result,
    placement::{Gpu, Limits, Opening},
    plan::{Groups, Plan, StepId, Task},
};

const STREAMS: usize = 4;
/// For the small probes that time a card, which have no plan.
const PROBE_BUDGET: u64 = 1 << 30;
/// CubeCL reserves pages larger than the buffers in them.
const RESERVED_PER_USED: u64 = 2;
/// Mesa's software adapter silently ends a thread's loops after about this many iterations.
const SOFTWARE_ITERATIONS: usize = 65_000;

struct Card {
    opened: Opened,
    queue: Box<dyn Queue>,
}

pub(crate) fn open(device: Device) -> Result<Opening> {
    let opened =
        quantkiln_runtime::open(device).map_err(|error| Error::Device(error.to_string()))?;
    let queue: Box<dyn Queue> = match opened.handle() {
        #[cfg(feature = "cuda")]
        Handle::Cuda(device) => queue::of::<cubecl::cuda::CudaRuntime>(device),
        #[cfg(feature = "rocm")]
        Handle::Rocm(device) => queue::of::<cubecl::hip::HipRuntime>(device),
        #[cfg(feature = "wgpu")]
        Handle::Wgpu(device) => queue::of::<cubecl::wgpu::WgpuRuntime>(device),
        Handle::Cpu => return Ok(Err(opened.reason().to_owned())),
        _ => {
            let reason = format!(
                "factor-engine was built without its `{}` feature",
                opened.device().backend()
            );
            return if device == Device::Auto {
                Ok(Err(reason))
            } else {
                Err(Error::Device(reason))
            };
        }
    };
    Ok(Ok(Box::new(Card { opened, queue })))
}

/// Steps that run together, on one rectangle of the panel after another.
struct Pass {
    steps: Vec<StepId>,
    /// The steps whose values are results, or are read by a later pass.
    kept: HashSet<StepId>,
    /// Rows and assets.
    pieces: Vec<(Range<usize>, Range<usize>)>,
    streams: usize,
}

impl Pass {
    fn new(plan: &Plan, steps: impl Iterator<Item = StepId>) -> Self {
        let steps: Vec<_> =
            steps.filter(|&id| !matches!(plan.steps[id].task, Task::Column(_))).collect();
        let inside: HashSet<_> = steps.iter().copied().collect();
        let leaves = |id: &StepId| {
            plan.steps[*id].result.is_some()
                || plan.steps[*id].readers.iter().any(|reader| !inside.contains(reader))
        };
        Self {
            kept: steps.iter().copied().filter(leaves).collect(),
            steps,
            pieces: Vec::new(),
            streams: 1,
        }
    }

    /// The most cells that a piece may have.
    fn capacity(&self, plan: &Plan, budget: u64, largest_buffer: u64) -> usize {
        let mut readers: HashMap<StepId, usize> = HashMap::new();
        for &input in self.steps.iter().flat_map(|&id| &plan.steps[id].inputs) {
            *readers.entry(input).or_default() += 1;
        }
        let (mut alive, mut peak, mut most_scratch, mut widest) = (HashSet::new(), 1, 0, 1);
        for &id in &self.steps {
            let (step, (scratch, width)) = (&plan.steps[id], piece::planes(&plan.steps[id]));
            alive.extend(step.inputs.iter().copied());
            peak = peak.max(alive.len() + scratch);
            (most_scratch, widest) = (most_scratch.max(scratch), widest.max(width));
            alive.insert(id);
            for input in &step.inputs {
                let left = readers.entry(*input).and_modify(|left| *left -= 1).or_default();
                if *left == 0 && !self.kept.contains(input) {
                    alive.remove(input);
                }
            }
        }
        // A freed buffer serves its own stream only.
        let held = if self.streams > 1 { piece::MOST_HELD } else { 0 };
        let planes = (peak + held + (self.streams - 1) * (most_scratch + 2)) as u64;
        let words = (budget / RESERVED_PER_USED / 4 / planes)
            .min(largest_buffer.min(u32::MAX.into()) / 4 / widest as u64);
        usize::try_from(words).unwrap_or(usize::MAX)
    }
}

impl Card {
    fn passes(&self, plan: &Plan, panel: &Panel, limits: Limits) -> Result<Vec<Pass>> {
        let (rows, assets) = (panel.rows(), panel.assets());
        let too_long = |step| piece::longest_loop(step, rows, assets) > SOFTWARE_ITERATIONS;
        if self.opened.is_software() && plan.steps.iter().any(too_long) {
            return Err(Error::Device(
                "a software adapter cannot run windows this long or panels this wide; use the CPU"
                    .into(),
            ));
        }
        let (largest, budget) =
            (self.queue.largest_buffer(), limits.memory.unwrap_or(PROBE_BUDGET));

        let mut whole = Pass::new(plan, 0..plan.steps.len());
        for streams in if limits.streams { [STREAMS, 1] } else { [1, 1] } {
            whole.streams = streams;
            if whole.capacity(plan, budget, largest) >= rows * assets {
                whole.pieces.extend((rows * assets > 0).then_some((0..rows, 0..assets)));
                return Ok(vec![whole]);
            }
        }
        let passes = plan.stages.iter().map(|stage| {
            let mut pass = Pass::new(plan, stage.steps.iter().copied());
            let (line, lines) = if stage.across { (assets, rows) } else { (rows, assets) };
            let at_once = pass.capacity(plan, budget, largest) / line;
            if at_once == 0 {
                let what = if stage.across { "one row" } else { "the history of one asset" };
                return Err(Error::Memory(format!(
                    "{what} does not fit in the GPU's budget of {budget} bytes; raise it, or run fewer factors at a time"
                )));
            }
            let ranges = (0..lines).step_by(at_once).map(|start| start..lines.min(start + at_once));
            pass.pieces = ranges.map(|part| if stage.across { (part, 0..assets) } else { (0..rows, part) }).collect();
            Ok(pass)
        });
        passes.filter(|pass| !matches!(pass, Ok(pass) if pass.steps.is_empty())).collect()
    }

    /// Runs one piece of a pass. `host` has the values that earlier passes kept.
    fn run_piece(
        &self,
        (plan, panel, groups): (&Plan, &Panel, &Groups),
        pass: &Pass,
        (rows, assets): &(Range<usize>, Range<usize>),
        host: &HashMap<StepId, Vec<f32>>,
    ) -> Result<HashMap<StepId, Resident>> {
        let fetch = |id: StepId| {
            let mut values = Vec::with_capacity(rows.len() * assets.len());
            for cells in cell_runs(rows, assets, panel.assets()) {
                match &plan.steps[id].task {
                    Task::Column(name) => {
                        values.extend(
                            panel.column(name).unwrap_or_default()[cells].iter().map(|&v| v as f32),
                        );
                    }
                    _ => values.extend_from_slice(&host[&id][cells]),
                }
            }
            values
        };
        let piece = Piece::new(&*self.queue, groups, rows.len(), assets.len(), pass.streams);
        piece.run(plan, &pass.steps, fetch, |id| pass.kept.contains(&id))
    }

    fn run_passes(&self, plan: &Plan, panel: &Panel, passes: &[Pass]) -> Result<Vec<Vec<f32>>> {
        let (groups, cells) = (Groups::new(plan, panel), panel.rows() * panel.assets());
        let mut host: HashMap<StepId, Vec<f32>> = HashMap::new();
        let mut done: HashSet<StepId> = HashSet::new();
        for pass in passes {
            for piece @ (rows, assets) in &pass.pieces {
                for (id, resident) in self.run_piece((plan, panel, &groups), pass, piece, &host)? {
                    let values = self.queue.download(
                        resident.stream,
                        &resident.handle,
                        rows.len() * assets.len(),
                    )?;
                    if values.len() == cells {
                        host.insert(id, values);
                        continue;
                    }
                    let whole = host.entry(id).or_insert_with(|| vec![0.0; cells]);
                    for (cells, row) in
                        cell_runs(rows, assets, panel.assets()).zip(values.chunks(assets.len()))
                    {
                        whole[cells].copy_from_slice(row);
                    }
                }
            }
            done.extend(&pass.steps);
            host.retain(|&id, _| {
                plan.steps[id].result.is_some()
                    || !plan.steps[id].readers.iter().all(|r| done.contains(r))
            });
        }
        Ok(plan.results.iter().map(|id| host.remove(id).unwrap_or_default()).collect())
    }

    /// The plan's results, left on the device.
    fn run_resident(
        &self,
        plan: &Plan,
        panel: &Panel,
        limits: Limits,
    ) -> Result<Vec<cubecl::server::Handle>> {
        let passes = self.passes(plan, panel, limits)?;
        self.guarded(|| {
            match &passes[..] {
            [pass] if pass.pieces.len() == 1 => {
                let groups = Groups::new(plan, panel);
                let mut values = self.run_piece((plan, panel, &groups), pass, &pass.pieces[0], &HashMap::new())?;
                // On the engine's streams, the next run could overwrite a tensor that Burn has
                // dropped and not yet read.
                let queue = self.queue.of_this_thread();
                let mut piece = Piece::new(&*queue, &groups, panel.rows(), panel.assets(), 1);
                let results = plan.results.iter().filter_map(|id| values.remove(id));
                results.map(|result| piece.copy(&result.handle)).collect()
            }
            _ => Err(Error::Memory(
                "the job does not fit on the GPU whole, so its results cannot stay there; use `run`, or fewer factors".into(),
            )),
        }
        })
    }

    /// Runs take turns on a device: they share its streams, and each counts on the whole budget.
    /// CubeCL panics when a device is lost.
    fn guarded<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        static TURNS: LazyLock<Mutex<HashMap<Device, Arc<Mutex<()>>>>> =
            LazyLock::new(Mutex::default);
        let turn = TURNS
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(self.device())
            .or_default()
            .clone();
        let _turn = turn.lock().unwrap_or_else(PoisonError::into_inner);
        let outcome = catch_unwind(AssertUnwindSafe(work));
        // After a failed allocation a read can succeed over stale memory.
        self.opened.health().map_err(|failure| match failure {
            quantkiln_runtime::Error::OutOfMemory { .. } => Error::Memory(
                "the GPU ran out of memory; start a new process with a lower memory cap".into(),
            ),
            other => Error::Device(other.to_string()),
        })?;
        outcome.unwrap_or_else(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let cause = text.or(panic.downcast_ref::<&str>().copied());
            Err(Error::Device(format!("the GPU failed: {}", cause.unwrap_or("no cause was given"))))
        })
    }
}

/// The cells of a rectangle, a row at a time.
fn cell_runs(
    rows: &Range<usize>,
    assets: &Range<usize>,
    width: usize,
) -> impl Iterator<Item = Range<usize>> {
    rows.clone().map(move |row| row * width + assets.start..row * width + assets.end)
}

impl Gpu for Card {
    fn device(&self) -> Device {
        self.opened.device()
    }

    fn name(&self) -> &str {
        self.opened.name()
    }

    fn placement(
        &self,
        plan: &Plan,
        panel: &Panel,
        limits: Limits,
        reason: &str,
    ) -> Result<String> {
        let passes = self.passes(plan, panel, limits)?;
        let how = match passes.iter().map(|pass| pass.pieces.len()).sum() {
            0 | 1 if passes.iter().all(|pass| pass.streams == 1) => "on one stream".to_owned(),
            0 | 1 => format!("on {STREAMS} streams"),
            pieces => format!("split into {pieces} pieces to fit its memory"),
        };
        let software = if self.opened.is_software() { ", a software adapter" } else { "" };
        Ok(format!(
            "On {} ({}{software}) in f32, {how}, because {reason}.",
            self.device(),
            self.opened.name()
        ))
    }

    fn run(&self, plan: &Plan, panel: &Panel, limits: Limits) -> Result<Vec<Vec<f32>>> {
        let passes = self.passes(plan, panel, limits)?;
        self.guarded(|| self.run_passes(plan, panel, &passes))
    }

    fn as_any(&self) -> &dyn std::any::Any {
        self
    }
}
