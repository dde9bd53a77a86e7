//! Panels with at least a vector of assets. A stage along time runs whole on one tile of assets
//! after another, so its intermediate values stay in the cache. A stage across assets runs on one
//! vector of rows after another.
#![allow(unsafe_code)]

mod direct;
mod homes;

use std::{
    ops::Range,
    sync::{Mutex, PoisonError},
};

use direct::Direct;
use homes::{Home, Homes};
use rayon::prelude::*;

use super::{
    Buffer, Element, Job, MOST_LANES,
    buffer::Shared,
    kernels::{self, AcrossScratch, Strips, packed::Packed},
    rows::{Band, Gather, Scatter, Source},
    tile::{Load, Store, Tile, TileWriter},
};
use crate::{
    Result,
    plan::{Stage, StepId, Task},
};

/// What a tile's slots should fit in: most of a core's second cache.
const CACHE_BYTES: usize = 768 << 10;
/// Wider tiles read longer runs of each row, up to the point where that stops helping.
const MOST_TILE_ROW_BYTES: usize = 512;

struct Worker<T> {
    slots: Buffer<T>,
    carry: Buffer<T>,
    packed: Packed<T>,
    across: AcrossScratch<T>,
}

struct Run<'a, T> {
    job: &'a Job<'a>,
    homes: &'a Homes,
    lanes: usize,
    kept: Vec<Shared<'a, T>>,
    results: Vec<Shared<'a, T>>,
}

fn strips_per_tile<T>(job: &Job, slots: usize) -> usize {
    let fitting = CACHE_BYTES / (slots.max(1) * job.panel.rows());
    strips_within::<T>(job, fitting.min(MOST_TILE_ROW_BYTES), 4)
}

fn direct_strips<T>(job: &Job) -> usize {
    strips_within::<T>(job, direct::TILE_ROW_BYTES, 1)
}

/// The strips of a tile with about `row_bytes` of each row, if that leaves `tiles` for each thread.
fn strips_within<T>(job: &Job, row_bytes: usize, tiles: usize) -> usize {
    let lanes = job.level.lanes::<T>();
    let vector_bytes = lanes * size_of::<T>();
    let balanced = job.panel.assets().div_ceil(lanes) / (tiles * job.threads);
    // Whole cache lines, so that no two workers write to one.
    let per_line = 64 / vector_bytes;
    ((row_bytes / vector_bytes).min(balanced) / per_line).max(1) * per_line
}

fn direct_steps<'a>(job: &Job<'a>) -> impl Iterator<Item = Direct<'a>> + use<'a> {
    let plan = job.plan;
    plan.steps.iter().filter_map(move |step| Direct::of(plan, step))
}

/// The values in one kept buffer, and in one worker's slots.
fn buffer_lens<T>(job: &Job, homes: &Homes) -> (usize, usize) {
    let lanes = job.level.lanes::<T>();
    let strips = homes.slots.iter().map(|&slots| slots * strips_per_tile::<T>(job, slots)).max();
    let rows = job.panel.rows();
    let direct =
        direct_steps(job).map(|step| step.scratch_len(rows, direct_strips::<T>(job) * lanes));
    let slots = direct.fold(strips.unwrap_or(0) * lanes * rows, usize::max);
    (job.panel.assets().next_multiple_of(lanes) * rows, slots)
}

pub(super) fn peak_values<T>(job: &Job) -> usize {
    let homes = Homes::new(job.plan);
    let (kept, slots) = buffer_lens::<T>(job, &homes);
    job.plan.results.len() * job.cells() + homes.kept * kept + job.threads * slots
}

pub(super) fn run<T: Element>(job: &Job) -> Result<Vec<Buffer<T>>> {
    let homes = Homes::new(job.plan);
    let (kept_len, slots_len) = buffer_lens::<T>(job, &homes);
    let allocate =
        |count, len| (0..count).map(|_| Buffer::with_room(len)).collect::<Result<Vec<_>>>();
    let mut results = allocate(job.plan.results.len(), job.cells())?;
    let mut kept = allocate(homes.kept, kept_len)?;
    let mut workers: Vec<_> = allocate(job.threads, slots_len)?
        .into_iter()
        .map(|slots| Worker {
            slots,
            carry: Buffer::default(),
            packed: Packed::default(),
            across: AcrossScratch::default(),
        })
        .collect();
    share_out(&mut workers, &mut kept, |_, buffer| _ = buffer.first(kept_len));

    let run = Run {
        job,
        homes: &homes,
        lanes: job.level.lanes::<T>(),
        kept: kept.iter_mut().map(Buffer::share).collect(),
        results: results.iter_mut().map(Buffer::share).collect(),
    };
    let (rows, assets) = (job.panel.rows(), job.panel.assets());
    for direct in direct_steps(job) {
        let mut tiles = split(assets.div_ceil(run.lanes), direct_strips::<T>(job));
        share_out(&mut workers, &mut tiles, |worker, strips| {
            let tile = Tile { rows, assets, strips: strips.clone() };
            // SAFETY: only this worker has this tile, and nothing reads results during the run.
            let out = unsafe { TileWriter::new(&tile, run.lanes, run.results[direct.result]) };
            direct.run(job.level, job.column(direct.column), out, &mut worker.slots);
        });
    }
    for (stage, &slots) in job.plan.stages.iter().zip(&homes.slots) {
        if stage.across {
            let mut blocks = split(rows, run.lanes);
            share_out(&mut workers, &mut blocks, |worker, rows| run.across(stage, rows, worker));
        } else {
            let mut tiles = split(assets.div_ceil(run.lanes), strips_per_tile::<T>(job, slots));
            share_out(&mut workers, &mut tiles, |worker, strips| {
                worker.slots.first(slots * strips.len() * run.lanes * rows);
                run.along_time(stage, &Tile { rows, assets, strips: strips.clone() }, worker);
            });
        }
    }
    for result in &mut results {
        // SAFETY: each result's stage has written all of its tiles or all of its rows.
        unsafe { result.set_len(job.cells()) };
    }
    Ok(results)
}

fn split(len: usize, size: usize) -> Vec<Range<usize>> {
    (0..len).step_by(size).map(|start| start..len.min(start + size)).collect()
}

/// Gives each task to whichever worker is free.
fn share_out<W: Send, Task: Send>(
    workers: &mut [W],
    tasks: &mut [Task],
    work: impl Fn(&mut W, &mut Task) + Sync,
) {
    let alone = workers.len() == 1 || tasks.len() <= 1;
    let queue = Mutex::new(tasks.iter_mut());
    let drain = |worker: &mut W| {
        let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).next();
        while let Some(task) = next() {
            work(worker, task);
        }
    };
    if alone { drain(&mut workers[0]) } else { workers.par_iter_mut().for_each(drain) }
}

impl<T: Element> Run<'_, T> {
    fn along_time(&self, stage: &Stage, tile: &Tile, worker: &mut Worker<T>) {
        let Job { plan, level, .. } = *self.job;
        let strip_len = tile.rows * self.lanes;
        let len = tile.strips.len() * strip_len;
        let slots = worker.slots.share();
        let place = |id: StepId| match self.homes.of_step[id] {
            Home::Slot(slot) => Some((slots, slot * len)),
            Home::Kept(buffer) => Some((self.kept[buffer], tile.strips.start * strip_len)),
            Home::Outside => None,
        };
        for &id in &stage.steps {
            let step = &plan.steps[id];
            let Some((buffer, start)) = place(id) else { continue };
            // SAFETY: slots and kept buffers are initialized. This tile of them is this worker's
            // alone, and a step never has the home of a value that is still to be read.
            let (out, inputs): (_, Vec<&[T]>) = unsafe {
                let inputs = step.inputs.iter().filter_map(|&input| place(input));
                (
                    buffer.slice_mut(start, len),
                    inputs.map(|(from, at)| from.slice(at, len)).collect(),
                )
            };
            match &step.task {
                Task::Column(name) => level.run(Load(tile, self.job.column(name), out)),
                Task::Fused(program) => {
                    kernels::fused(level, program, &inputs, out, &mut worker.carry)
                }
                _ => {
                    let (x, y) =
                        (inputs[0].chunks(strip_len), inputs[inputs.len() - 1].chunks(strip_len));
                    let outs = out.chunks_mut(strip_len).zip(tile.strips.clone());
                    for ((x, y), (out, strip)) in x.zip(y).zip(outs) {
                        let strips = Strips { x, y, out, carry: &mut worker.carry };
                        self.strip(id, strip, strips, &mut worker.packed);
                    }
                }
            }
            if let Some(result) = step.result {
                // SAFETY: only this worker has this tile, and nothing reads results during the run.
                let writer = unsafe { TileWriter::new(tile, self.lanes, self.results[result]) };
                level.run(Store(out, writer));
            }
        }
    }

    fn strip(&self, id: StepId, strip: usize, strips: Strips<T>, packed: &mut Packed<T>) {
        let Job { plan, level, .. } = *self.job;
        let step = &plan.steps[id];
        match step.task {
            Task::Recurrence(op) => {
                let state = &mut [T::zeroed(); 2 * MOST_LANES][..2 * self.lanes];
                kernels::recurrence(level, op, strips.x, strips.out, state);
            }
            Task::Window(window) => {
                let run =
                    |strips: Strips<T>| kernels::window(level, window, &plan.functions, strips);
                let steps = Some([step.inputs[0], step.inputs[step.inputs.len() - 1], id]);
                self.job.count_along(
                    window,
                    (strip * self.lanes, self.lanes),
                    steps,
                    strips,
                    packed,
                    run,
                );
            }
            _ => unreachable!("only windows and recurrences go strip by strip"),
        }
    }

    fn across(&self, stage: &Stage, rows: &Range<usize>, worker: &mut Worker<T>) {
        let Job { plan, panel, level, .. } = *self.job;
        let band = Band { rows: rows.clone(), panel_rows: panel.rows(), assets: panel.assets() };
        let len = band.assets.next_multiple_of(self.lanes) * self.lanes;
        let strips_of = |id: StepId| match self.homes.of_step[id] {
            Home::Kept(buffer) => Some(self.kept[buffer]),
            _ => None,
        };
        for &id in &stage.steps {
            let step = &plan.steps[id];
            let Task::Across(across) = &step.task else { continue };
            for (&input, into) in step.inputs.iter().zip(&mut worker.across.inputs) {
                let source = match (strips_of(input), &plan.steps[input].task) {
                    (Some(strips), _) => Source::Strips(strips),
                    (None, Task::Column(name)) => Source::Column(self.job.column(name)),
                    _ => unreachable!("only a column is read across assets without being kept"),
                };
                // SAFETY: kept buffers are initialized, and these rows are this worker's.
                level.run(unsafe { Gather::new(&band, source, into.first(len)) });
            }
            let groups = (self.job.groups.get(&across.group), rows.start);
            let out = worker.across.run(level, across.kind, step.inputs.len(), groups, band.assets);
            let result = step.result.map(|result| self.results[result]);
            // SAFETY: as above, and nothing reads results during the run.
            level.run(unsafe { Scatter::new(&band, out, strips_of(id), result) });
        }
    }
}
