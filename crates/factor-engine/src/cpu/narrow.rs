//! Panels with fewer assets than a vector has lanes. Values stay row by row; windows fold time
//! into the lanes, and threads take independent steps.

mod board;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use board::Board;

use super::{
    Buffer, Element, Job, Level, MOST_LANES, across_row_major,
    kernels::{self, AcrossScratch, Strips, packed::Packed},
};
use crate::{
    Error, Result,
    ops::{Counting, Window, WindowKind},
    plan::{Step, Task},
};

/// Lanes are filled and emptied this many rows at a time, which stay in the first cache.
const FOLDED_ROWS: usize = 128;

struct Scratch<T> {
    folded: [Buffer<T>; 3],
    packed: Packed<T>,
    carry: Buffer<T>,
    across: AcrossScratch<T>,
}

/// What the threads share.
struct State<'a, T> {
    board: Board<'a>,
    values: Vec<Option<Arc<Buffer<T>>>>,
    spare: Vec<Buffer<T>>,
    scratches: Vec<Scratch<T>>,
    failure: Option<Error>,
}

struct Run<'a, T>(&'a Job<'a>, Mutex<State<'a, T>>);

pub(super) fn peak_values(job: &Job) -> usize {
    // Three folded copies for each thread, each at most twice the series.
    board::most_alive(job.plan) * job.cells() + job.threads * 6 * job.panel.rows()
}

pub(super) fn run<T: Element>(job: &Job) -> Result<Vec<Buffer<T>>> {
    let (board, values) = (Board::new(job.plan), vec![None; job.plan.steps.len()]);
    let state = State { board, values, spare: Vec::new(), scratches: Vec::new(), failure: None };
    let run = Run(job, Mutex::new(state));
    for wave in board::waves(job.plan) {
        let mut ready = run.state().board.open(wave);
        if job.threads > 1 {
            rayon::scope(|scope| run.spawn(scope, ready));
        } else {
            while ready > 0 {
                ready = ready - 1 + run.step();
            }
        }
        run.state().failure.take().map_or(Ok(()), Err)?;
    }
    let results = job.plan.results.iter().map(|&id| {
        let mut values =
            run.state().values[id].take().and_then(Arc::into_inner).unwrap_or_default();
        values.truncate(job.cells());
        values
    });
    Ok(results.collect())
}

impl<'a, T: Element> Run<'a, T> {
    fn state(&self) -> MutexGuard<'_, State<'a, T>> {
        self.1.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn spawn<'s>(&'s self, scope: &rayon::Scope<'s>, steps: usize) {
        (0..steps).for_each(|_| scope.spawn(|scope| self.spawn(scope, self.step())));
    }

    /// Runs the most urgent step, and gives the number of steps that have become ready.
    fn step(&self) -> usize {
        let (job, mut state) = (self.0, self.state());
        let Some(id) = state.board.take() else { return 0 };
        let (step, padded) = (&job.plan.steps[id], job.cells().next_multiple_of(MOST_LANES));
        let mut out = match state.spare.pop().map_or_else(|| Buffer::recycled(padded), Ok) {
            Ok(out) => out,
            Err(error) => {
                state.failure = Some(error);
                return 0;
            }
        };
        let mut scratch = state.scratches.pop().unwrap_or_else(|| Scratch {
            folded: Default::default(),
            packed: Packed::default(),
            carry: Buffer::default(),
            across: AcrossScratch::default(),
        });
        let held: Vec<_> =
            step.inputs.iter().filter_map(|&input| state.values[input].clone()).collect();
        drop(state);

        let inputs: Vec<&[T]> = held.iter().map(|values| &values[..]).collect();
        compute(job, step, &inputs, out.first(padded), &mut scratch);
        drop(held);

        let State { board, values, spare, scratches, .. } = &mut *self.state();
        values[id] = Some(Arc::new(out));
        scratches.push(scratch);
        board.finish(id, |spent| spare.extend(values[spent].take().and_then(Arc::into_inner)))
    }
}

fn compute<T: Element>(
    job: &Job,
    step: &Step,
    inputs: &[&[T]],
    out: &mut [T],
    scratch: &mut Scratch<T>,
) {
    let (assets, cells) = (job.panel.assets(), job.cells());
    match &step.task {
        Task::Column(name) => kernels::convert(job.level, job.column(name), &mut out[..cells]),
        Task::Fused(program) => kernels::fused(job.level, program, inputs, out, &mut scratch.carry),
        Task::Across(across) => {
            let (eras, out) = (job.groups.get(&across.group), &mut out[..cells]);
            across_row_major(
                job.level,
                across.kind,
                eras,
                &mut scratch.across,
                assets,
                inputs,
                out,
            );
        }
        Task::Window(Window {
            kind: WindowKind::Delay, rows, counting: Counting::Rows, ..
        }) => {
            kernels::delay(job.level, (rows - 1) * assets, inputs[0], out);
        }
        Task::Recurrence(op) => by_asset(job, inputs, out, |_, x, _, out| {
            kernels::recurrence(Level::Scalar, *op, x, out, &mut [T::zeroed(); 2]);
        }),
        Task::Window(window) => by_asset(job, inputs, out, |asset, x, y, out| {
            let Scratch { folded, packed, carry, .. } = scratch;
            let run = |strips: Strips<T>| fold(job, *window, strips, folded);
            job.count_along(*window, (asset, 1), None, Strips { x, y, out, carry }, packed, run);
        }),
    }
}

/// Calls `run` with each asset and its first input, last input and result as series.
fn by_asset<T: Element>(
    job: &Job,
    inputs: &[&[T]],
    out: &mut [T],
    mut run: impl FnMut(usize, &[T], &[T], &mut [T]),
) {
    let (rows, assets) = (job.panel.rows(), job.panel.assets());
    if assets == 1 {
        return run(0, &inputs[0][..rows], &inputs[inputs.len() - 1][..rows], &mut out[..rows]);
    }
    let mut result = vec![T::NAN; rows];
    for asset in 0..assets {
        let series: Vec<Vec<T>> = inputs
            .iter()
            .map(|input| input[asset..].iter().step_by(assets).take(rows).copied().collect())
            .collect();
        run(asset, &series[0], &series[series.len() - 1], &mut result);
        for (out, &value) in out[asset..].iter_mut().step_by(assets).zip(&result) {
            *out = value;
        }
    }
}

/// Runs a window over one series, with a stretch of whole blocks in each lane, after the block
/// before it. Blocks keep their place in time, so the result is that of the plain loop.
fn fold<T: Element>(job: &Job, window: Window, strips: Strips<T>, folded: &mut [Buffer<T>; 3]) {
    let (lanes, block, rows) = (job.level.lanes::<T>(), window.rows, strips.x.len());
    let stretch = rows.div_ceil(block).div_ceil(lanes) * block;
    let worthwhile = (stretch + block) * lanes <= 2 * rows || block <= 64 && stretch + block < rows;
    if !worthwhile || matches!(window.kind, WindowKind::Delay | WindowKind::Custom(_)) {
        return kernels::window(Level::Scalar, window, &job.plan.functions, strips);
    }
    let Strips { x, y, out, carry } = strips;
    let [folded_x, folded_y, folded_out] = folded;
    let len = (stretch + block) * lanes;
    for buffer in [&mut *folded_x, &mut *folded_y, &mut *folded_out] {
        if buffer.len() < len {
            *buffer = Buffer::recycled(len).unwrap_or_default();
        }
    }
    let lay_out = |series: &[T], into: &mut [T]| {
        for (chunk, into) in into.chunks_mut(FOLDED_ROWS * lanes).enumerate() {
            for lane in 0..lanes {
                // Lanes start a block early, and the first has nothing there.
                let start = lane * stretch + chunk * FOLDED_ROWS;
                let values = series.get(start.saturating_sub(block)..).unwrap_or_default();
                let blank = block.saturating_sub(start) * lanes;
                let (before, rest) = into.split_at_mut(blank.min(into.len()));
                let (within, after) = rest.split_at_mut(rest.len().min(values.len() * lanes));
                for (vector, &value) in within.chunks_exact_mut(lanes).zip(values) {
                    vector[lane] = value;
                }
                for vector in before.chunks_exact_mut(lanes).chain(after.chunks_exact_mut(lanes)) {
                    vector[lane] = T::NAN;
                }
            }
        }
    };
    lay_out(x, folded_x.first(len));
    let folded_y = if std::ptr::eq(x, y) {
        &*folded_x
    } else {
        lay_out(y, folded_y.first(len));
        &*folded_y
    };
    let strips =
        Strips { x: &folded_x[..len], y: &folded_y[..len], out: folded_out.first(len), carry };
    kernels::window(job.level, window, &job.plan.functions, strips);
    for (chunk, from) in folded_out[block * lanes..len].chunks(FOLDED_ROWS * lanes).enumerate() {
        for lane in 0..lanes {
            let out = out.get_mut(lane * stretch + chunk * FOLDED_ROWS..).unwrap_or_default();
            for (out, vector) in out.iter_mut().zip(from.chunks_exact(lanes)) {
                *out = vector[lane];
            }
        }
    }
}
