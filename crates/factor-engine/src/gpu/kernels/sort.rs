//! Ranks and quantiles across assets, from a stable merge sort of each group of each row.
//!
//! A row is laid out group by group, and cut into runs of 1, 2, 4... positions. A value finds its
//! place in the merged run by a binary search of the neighbouring one. Runs end where the group
//! does, so any width and any groups take the same steps. Runs up to a tile are merged in shared
//! memory, and longer ones by a launch for each doubling.

use std::array::from_fn;

use super::{
    Column, THREADS, Thread,
    trace::{Array, Flag, Mutable, Value, Word},
};
use crate::ops::{RankStyle, Real, Standing, Ties, interpolate, quantile_position};

pub(in crate::gpu) const TILE_BITS: u32 = 10;
const TILE: u32 = 1 << TILE_BITS;
const VALUES_A_THREAD: usize = (TILE / THREADS) as usize;
/// The key of a missing value: after all others, with room for a bound above it.
const MISSING: u32 = u32::MAX - 1;
const ZERO: u32 = 1 << 31;

/// The threads that sort the tiles. A row counts as `1 << bits` wide, so that a tile holds whole runs.
pub(in crate::gpu) fn tile_threads(rows: usize, bits: u32) -> usize {
    (rows << bits).div_ceil(TILE as usize) * THREADS as usize
}

/// Positions in a row. The end is never 0.
#[derive(Clone, Copy)]
struct Span<'a> {
    start: Word<'a>,
    end: Word<'a>,
}

impl<'a> Thread<'a> {
    /// Equal numbers have equal keys, as -0 and 0 would not.
    fn sort_key(&self, value: Value<'a>) -> Word<'a> {
        let key = value.key().min(self.word(MISSING));
        key.equals(self.word(ZERO - 1)).choose(self.word(ZERO), key)
    }

    fn group(&self, table: Array<'a>, position: Word<'a>) -> Span<'a> {
        let [start, end] = [Column::Start, Column::End].map(|of| self.table(table, of, position));
        Span { start, end }
    }

    /// In each span of at most `1 << bits` sorted keys, the first position whose key is not below
    /// the bound. The searches go in step, so that their reads overlap.
    fn search<const N: usize>(
        &self,
        spans: [Span<'a>; N],
        bounds: [Word<'a>; N],
        bits: Word<'a>,
        key: impl Fn(usize, Word<'a>) -> Word<'a>,
    ) -> [Word<'a>; N] {
        let (found, one) = (Mutable::new(spans.map(|span| span.start)), self.word(1));
        self.tracer.each(self.word(0), bits + one, |turn| {
            let (so_far, stride) = (found.get(), one << (bits - turn));
            found.set(from_fn(|index| {
                let next = (so_far[index] + stride).min(spans[index].end);
                key(index, next - one).below(bounds[index]).choose(next, so_far[index])
            }));
        });
        found.get()
    }

    /// The places of values once their runs of `1 << bits` are merged in pairs.
    fn merged_places<const N: usize>(
        &self,
        values: [(Word<'a>, Span<'a>); N],
        places: [Word<'a>; N],
        bits: Word<'a>,
        key: impl Fn(usize, Word<'a>) -> Word<'a>,
    ) -> [Word<'a>; N] {
        let one = self.word(1);
        let runs = places.map(|place| place >> bits);
        let others: [Span; N] = from_fn(|index| {
            let (group, other) = (values[index].1, runs[index] ^ one);
            let within = |run: Word<'a>| (run << bits).max(group.start).min(group.end);
            Span { start: within(other), end: within(other + one) }
        });
        // Among equals, those of the earlier run go first.
        let bounds = from_fn(|index| values[index].0 + (runs[index] & one));
        let found = self.search(others, bounds, bits, key);
        from_fn(|index| {
            let is_later = (runs[index] & one).equals(one);
            places[index] + found[index] - is_later.choose(others[index].end, others[index].start)
        })
    }

    /// A thread keeps its values, and follows only their places.
    pub(super) fn sort_tiles(&self) {
        let [x, table, sorted, places] = self.buffers();
        let (bits, grouped) = (self.settings[0], self.settings[1]);
        let (zero, one, shared) = (self.word(0), self.word(1), self.tracer.shared(2 * TILE));
        let tile = self.index / self.word(THREADS) * self.word(TILE);
        let slots: [Word; VALUES_A_THREAD] =
            from_fn(|index| self.index % self.word(THREADS) + self.word(index as u32 * THREADS));
        let rows = slots.map(|slot| (tile + slot) >> bits);
        let positions = slots.map(|slot| (tile + slot) & ((one << bits) - one));
        let is_cell =
            |index: usize| rows[index].below(self.rows) & positions[index].below(self.assets);
        let values: [_; VALUES_A_THREAD] = from_fn(|index| {
            let (is_cell, position) = (is_cell(index), positions[index]);
            let [row, at] = [rows[index], position].map(|word| is_cell.choose(word, zero));
            let value = x.get(row * self.assets + self.table(table, Column::Asset, at));
            // Padding is a group of one, and so stays where it is.
            let Span { start, end } = self.group(table, at);
            let group = Span {
                start: is_cell.choose(start, position),
                end: is_cell.choose(end, position + one),
            };
            (self.sort_key(value.only_if(position.below(grouped))), group)
        });

        let moved = Mutable::new(positions);
        self.tracer.each(zero, bits.min(self.word(TILE_BITS)), |pass| {
            // Passes take turns with two halves: a thread that is ahead writes to the one that
            // nobody has read since the last barrier.
            let (half, places) = ((pass & one) * self.word(TILE), moved.get());
            let slot = |index: usize, place| half + slots[index] + place - positions[index];
            for (index, (key, _)) in values.into_iter().enumerate() {
                shared.set_word(slot(index, places[index]), key);
            }
            self.tracer.barrier();
            let key = |index, place| shared.word(slot(index, place));
            moved.set(self.merged_places(values, places, pass, key));
        });
        for (index, place) in moved.get().into_iter().enumerate() {
            self.tracer.when(is_cell(index), || {
                let row = rows[index] * self.assets;
                sorted.set_word(row + place, values[index].0);
                places.set_word(row + positions[index], place);
            });
        }
    }

    /// Where this thread's row starts, its position there, and that position's group.
    fn whereabouts(&self, table: Array<'a>) -> (Word<'a>, Word<'a>, Span<'a>) {
        let position = self.index % self.assets;
        (self.index - position, position, self.group(table, position))
    }

    pub(super) fn merge_runs(&self) {
        let [table, from, to, places] = self.buffers();
        let ((row, _, group), place) = (self.whereabouts(table), places.word(self.index));
        let (key, at) = (from.word(row + place), |_, place| from.word(row + place));
        let [place] = self.merged_places([(key, group)], [place], self.settings[0], at);
        to.set_word(row + place, key);
        places.set_word(self.index, place);
    }

    pub(super) fn distinct(&self) {
        let [table, sorted, out] = self.buffers();
        let ((row, position, group), key) = (self.whereabouts(table), sorted.word(self.index));
        let is_first = position.equals(group.start);
        let previous = sorted.word(is_first.choose(self.index, self.index - self.word(1)));
        let value = key.key_to_value().only_if(is_first | previous.below(key));
        out.set(row + self.table(table, Column::Asset, position), value);
    }

    /// How many of a group's keys are below `bound`. That is searched for only if `in_doubt`, and
    /// otherwise they end at `guess`.
    fn keys_below(
        &self,
        (sorted, row, group): (Array<'a>, Word<'a>, Span<'a>),
        bound: Word<'a>,
        in_doubt: Flag<'a>,
        guess: Word<'a>,
    ) -> Value<'a> {
        let end = Mutable::new(guess);
        self.tracer.when(in_doubt, || {
            end.set(
                self.search([group], [bound], self.settings[0], |_, at| sorted.word(row + at))[0],
            );
        });
        (end.get() - group.start).to_value()
    }

    fn present(&self, among @ (sorted, row, group): (Array<'a>, Word<'a>, Span<'a>)) -> Value<'a> {
        let (last, missing) = (sorted.word(row + group.end - self.word(1)), self.word(MISSING));
        self.keys_below(among, missing, last.equals(missing), group.end)
    }

    /// For dense ranks, `sorted` has each value once, and `places` is not of use.
    pub(super) fn across_rank(&self, style: RankStyle) {
        let [x, table, sorted, places, out] = self.buffers();
        let ((row, position, group), one) = (self.whereabouts(table), self.word(1));
        let cell = row + self.table(table, Column::Asset, position);
        let (value, place, among) = (x.get(cell), places.word(self.index), (sorted, row, group));
        let (key, count) = (self.sort_key(value), self.present(among));
        // Assets in no group were sorted as missing.
        let is_ranked = value.is_present() & self.tracer.value(0.0).below(count);
        let is_tied =
            |with: Word<'a>| is_ranked & !with.equals(place) & sorted.word(row + with).equals(key);
        let [below, at_most] = match style.ties {
            Ties::Ordinal => [place, place + one].map(|end| (end - group.start).to_value()),
            Ties::Dense => {
                [key, key + one].map(|bound| self.keys_below(among, bound, is_ranked, place))
            }
            Ties::Average | Ties::Min | Ties::Max => [
                self.keys_below(among, key, is_tied(place.max(group.start + one) - one), place),
                self.keys_below(
                    among,
                    key + one,
                    is_tied((place + one).min(group.end - one)),
                    place + one,
                ),
            ],
        };
        out.set(cell, style.rank(Standing { below, at_most, count }).only_if(is_ranked));
    }

    pub(super) fn across_quantile(&self) {
        let [table, sorted, out] = self.buffers();
        let ((row, position, group), one) = (self.whereabouts(table), self.word(1));
        let count = self.present((sorted, row, group));
        let at = quantile_position(self.settings[1].as_value(), count)
            .only_if(self.tracer.value(0.0).below(count));
        let low = group.start + at.floor().to_word();
        let [low, high] = [low, low + one]
            .map(|place| sorted.word(row + place.min(group.end - one)).key_to_value());
        let cell = row + self.table(table, Column::Asset, position);
        out.set(cell, interpolate(low, high, at - at.floor()));
    }
}
