//! A light window straight from a column to a result. Such a step waits on memory, so it runs row
//! by row, where the arithmetic hides the waiting, instead of being copied into strips and back.
//! It merges the same summaries in the same order as the kernel for strips, and gives the same bits.

use std::marker::PhantomData;

use bytemuck::cast_slice_mut;

use crate::{
    cpu::{
        Buffer, Element, Kernel, Level, Vector,
        buffer::finish_streaming,
        tile::{Tile, TileWriter, load_vector},
    },
    ops::{Counting, Sizes, Statistic, Summary, WindowKind, Words, with_summary},
    plan::{Plan, Step, Task},
};

/// A tile's part of each row: long enough to fetch well, and short enough for the caches.
pub(super) const TILE_ROW_BYTES: usize = 1024;
/// Longer windows would take too much room beside the results.
const LONGEST_WINDOW: usize = 8192;
const MOST_WORDS: usize = 3;

#[derive(Clone, Copy)]
pub(super) struct Direct<'a> {
    pub column: &'a str,
    pub result: usize,
    statistic: Statistic,
    rows: usize,
}

impl<'a> Direct<'a> {
    pub(super) fn of(plan: &'a Plan, step: &Step) -> Option<Self> {
        let Task::Window(window) = step.task else { return None };
        let (WindowKind::Summary(statistic), Task::Column(column)) =
            (window.kind, &plan.steps[step.inputs[0]].task)
        else {
            return None;
        };
        let suits = with_summary!(statistic, S => is_light::<S>())
            && step.readers.is_empty()
            && window.counting == Counting::Rows
            && window.min_values == window.rows
            && window.rows <= LONGEST_WINDOW;
        suits.then_some(Self { column, result: step.result?, statistic, rows: window.rows })
    }

    /// The values that a worker needs for a tile that is `width` values wide.
    pub(super) fn scratch_len(self, panel_rows: usize, width: usize) -> usize {
        let words = with_summary!(self.statistic, S => S::WORDS);
        (self.rows.min(panel_rows) + 2) * width * words
    }

    pub(super) fn run<T: Element>(
        self,
        level: Level,
        column: &[f64],
        out: TileWriter<T>,
        scratch: &mut Buffer<T>,
    ) {
        let width = out.tile().strips.len() * level.lanes::<T>();
        let scratch = scratch.first(self.scratch_len(out.tile().rows, width));
        with_summary!(self.statistic, S => if const { is_light::<S>() } {
            level.run(Sweep::<T, S> { step: self, column, out, scratch, summary: PhantomData });
        });
    }
}

const fn is_light<S: Summary>() -> bool {
    !S::PAIRED && S::WORDS <= MOST_WORDS
}

struct Sweep<'a, T, S> {
    step: Direct<'a>,
    column: &'a [f64],
    out: TileWriter<'a, T>,
    scratch: &'a mut [T],
    summary: PhantomData<S>,
}

#[inline(always)]
fn load<V: Vector>(unit: V, from: &[V::Raw]) -> Words<V> {
    let mut words = [unit; 7];
    for (word, &raw) in words.iter_mut().zip(from) {
        *word = unit.wrap(raw);
    }
    words
}

#[inline(always)]
fn store<V: Vector>(words: Words<V>, into: &mut [V::Raw]) {
    for (raw, word) in into.iter_mut().zip(words) {
        *raw = word.raw();
    }
}

#[inline(always)]
fn sizes<V: Vector>(unit: V, a: usize, b: usize) -> Sizes<V> {
    let (a, b) = (a as f64, b as f64);
    Sizes { a: unit.constant(a), b: unit.constant(b), inverse: unit.constant(1.0 / (a + b)) }
}

impl<T: Element, S: Summary> Kernel<T> for Sweep<'_, T, S> {
    #[inline(always)]
    fn run<V: Vector<Element = T>>(self, unit: V) {
        let Self { step: Direct { statistic, rows: block, .. }, column, out, scratch, .. } = self;
        let tile: &Tile = out.tile();
        let (vectors, width) = (tile.strips.len(), tile.strips.len() * S::WORDS);
        // Slot `k` holds row `k` of this block once that has come, and until then the summary of
        // the previous block from its row `k` on.
        let (prefixes, slots) = cast_slice_mut::<T, V::Raw>(scratch).split_at_mut(width);
        let full = unit.constant(block as f64);
        for row in 0..tile.rows {
            let phase = row % block;
            let (growing, whole) =
                (sizes(unit, phase, 1), sizes(unit, block - phase - 1, phase + 1));
            let (slot, suffixes) = slots[phase * width..][..2 * width].split_at_mut(width);
            let summaries = prefixes
                .chunks_exact_mut(S::WORDS)
                .zip(slot.chunks_exact_mut(S::WORDS))
                .zip(suffixes.chunks_exact(S::WORDS));
            let values = tile.row_of::<V>(column, row);
            if phase > 0 && row >= block && phase + 1 < block && values.len() == vectors * V::LANES
            {
                // Most rows: the loop below, with nothing left to decide.
                let values = values.chunks_exact(V::LANES);
                for (index, (((prefix, slot), suffix), values)) in summaries.zip(values).enumerate()
                {
                    let x = load_vector(unit, values);
                    let newest = S::lift(statistic, x, x);
                    let grown = S::merge(load(unit, prefix), newest, growing);
                    let words = S::merge(load(unit, suffix), grown, whole);
                    store(newest, slot);
                    store(grown, prefix);
                    out.write(row, index, S::finish(statistic, words, full, x, x).finite());
                }
                continue;
            }
            let values = values.chunks(V::LANES);
            for (index, (((prefix, slot), suffix), values)) in summaries.zip(values).enumerate() {
                let x = load_vector(unit, values);
                let mut words = S::lift(statistic, x, x);
                store(words, slot);
                if phase > 0 {
                    words = S::merge(load(unit, prefix), words, growing);
                }
                store(words, prefix);
                if row + 1 < block {
                    out.write(row, index, unit.missing());
                    continue;
                }
                if phase + 1 < block {
                    words = S::merge(load(unit, suffix), words, whole);
                }
                out.write(row, index, S::finish(statistic, words, full, x, x).finite());
            }
            if phase + 1 == block && row + 1 < tile.rows {
                into_suffixes::<V, S>(unit, slots, width, block);
            }
        }
        finish_streaming();
    }
}

#[inline(always)]
fn into_suffixes<V: Vector, S: Summary>(unit: V, slots: &mut [V::Raw], width: usize, block: usize) {
    for row in (1..block - 1).rev() {
        let later = block - row - 1;
        let sizes = if S::ORDERED { sizes(unit, 1, later) } else { sizes(unit, later, 1) };
        let (slot, suffixes) = slots[row * width..][..2 * width].split_at_mut(width);
        for (slot, suffix) in slot.chunks_exact_mut(S::WORDS).zip(suffixes.chunks_exact(S::WORDS)) {
            let (older, suffix) = (load(unit, slot), load(unit, suffix));
            let (a, b) = if S::ORDERED { (older, suffix) } else { (suffix, older) };
            store(S::merge(a, b, sizes), slot);
        }
    }
}
