//! The loops that each GPU thread runs around the operators.
//!
//! Buffers are row by row, so neighbouring threads, which are neighbouring assets, read
//! neighbouring words. Sizes and constants are launch arguments, so they compile nothing new.

use super::trace::{Array, Mutable, Tracer, Value, Word};
use crate::{
    ops::{
        Number, Part, RankStyle, Real, Recurrence, Standing, Statistic, Summary, Tally, Ties,
        interpolate, quantile_position, with_summary,
    },
    plan::{Instruction, Operand},
};

/// What a kernel does. Each lists its buffers, and then its settings.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    /// Inputs, out; constants.
    Fused(Vec<Instruction>),
    /// x, out; window.
    Delay,
    /// x, y, out, suffixes; window, least values. A thread takes a block of one asset.
    Merged { statistic: Statistic, timed: bool },
    /// x, y, out; window, least values. Without a style it gives the mean distance.
    Scan(Option<RankStyle>),
    /// x, y, out; window, least values, q.
    Quantile,
    /// x, out, state; first row, end row, parameters. A thread takes an asset.
    Recurrence(Recurrence),
    /// x, y, packed x, packed y, places, state; first row, end row. A thread takes an asset.
    Pack { both: bool },
    /// packed, places, out.
    Unpack,
    /// x, y, groups, out; groups. A thread takes a group of one row.
    AcrossSummary(Statistic),
    /// x, groups, out: each value, unless an earlier member of its group has it too.
    Distinct,
    /// x, the values to rank it among, groups, out.
    AcrossRank(RankStyle),
    /// x, groups, out: each group's values in order, from the group's start.
    Sort,
    /// x, sorted, groups, out; q.
    AcrossQuantile,
}

impl Kind {
    /// A recurrence without the numbers that are launch arguments.
    pub(super) fn recurrence(op: Recurrence) -> Self {
        let (alpha, rows) = (Number::new(0.0), 1);
        Self::Recurrence(match op {
            Recurrence::Smooth { .. } => Recurrence::Smooth { alpha },
            Recurrence::SeededSmooth { .. } => Recurrence::SeededSmooth { alpha, rows },
            Recurrence::MovementSmooth { .. } => Recurrence::MovementSmooth { alpha, rows },
            Recurrence::NormalizedSmooth { .. } => Recurrence::NormalizedSmooth { alpha },
            Recurrence::CumulativeSum | Recurrence::ForwardFill => op,
        })
    }
}

/// One thread of a kernel.
pub(super) struct Thread<'a> {
    pub tracer: &'a Tracer,
    pub index: Word<'a>,
    pub rows: Word<'a>,
    pub assets: Word<'a>,
    pub buffers: &'a [Array<'a>],
    pub settings: &'a [Word<'a>],
}

impl<'a> Thread<'a> {
    pub(super) fn trace(&self, kind: &Kind) {
        match kind {
            Kind::Fused(instructions) => self.fused(instructions),
            Kind::Delay => self.delay(),
            Kind::Merged { statistic, timed } => {
                with_summary!(*statistic, S => self.merged::<S>(*statistic, *timed));
            }
            Kind::Scan(style) => self.scan(*style),
            Kind::Quantile => self.quantile(),
            Kind::Recurrence(op) => self.recurrence(*op),
            Kind::Pack { both } => self.pack(*both),
            Kind::Unpack => self.unpack(),
            Kind::AcrossSummary(statistic) => {
                with_summary!(*statistic, S => self.across_summary::<S>(*statistic));
            }
            Kind::Distinct => self.distinct(),
            Kind::AcrossRank(style) => self.across_rank(*style),
            Kind::Sort => self.sort(),
            Kind::AcrossQuantile => self.across_quantile(),
        }
    }

    fn buffers<const N: usize>(&self) -> [Array<'a>; N] {
        std::array::from_fn(|index| self.buffers[index])
    }

    fn word(&self, value: u32) -> Word<'a> {
        self.tracer.word(value)
    }

    fn missing(&self) -> Value<'a> {
        self.tracer.value(f64::NAN)
    }

    /// The cell of this thread's asset in `row`.
    fn at_row(&self, row: Word<'a>) -> Word<'a> {
        row * self.assets + self.index % self.assets
    }

    fn fused(&self, instructions: &[Instruction]) {
        let Some((out, inputs)) = self.buffers.split_last() else { return };
        let inputs: Vec<_> = inputs.iter().map(|input| input.get(self.index)).collect();
        let mut values: Vec<Value> = Vec::new();
        for instruction in instructions {
            let [a, b, c] = instruction.operands.map(|operand| match operand {
                Operand::Input(index) => inputs[index],
                Operand::Constant(index) => self.settings[index].as_value(),
                Operand::Value(index) => values[index],
            });
            values.push(instruction.op.apply(a, b, c));
        }
        out.set(self.index, values[values.len() - 1]);
    }

    /// The rows of the window that ends in this thread's cell.
    fn window(&self) -> (Word<'a>, Word<'a>) {
        let end = self.index / self.assets + self.word(1);
        (end - end.min(self.settings[0]), end)
    }

    fn delay(&self) {
        let ([x, out], (start, end)) = (self.buffers(), self.window());
        out.set(
            self.index,
            x.get(self.at_row(start)).only_if((end - start).equals(self.settings[0])),
        );
    }

    fn merged<S: Summary>(&self, statistic: Statistic, timed: bool) {
        let [x, y, out, suffixes] = self.buffers();
        let (block, least, one) = (self.settings[0], self.settings[1].to_value(), self.word(1));
        let start = self.index / self.assets * block;
        let inputs = |row: Word<'a>| {
            let time = || (row + block - start).to_value() - block.to_value();
            (x.get(self.at_row(row)), if timed { time() } else { y.get(self.at_row(row)) })
        };
        let lift = |(x, y)| Part::lift::<S>(statistic, x, y);
        let slot = |row: Word<'a>, word: usize| {
            self.word(word as u32) * self.rows * self.assets + self.at_row(row)
        };
        let empty = lift((self.missing(), self.missing()));

        // The suffix that a row's window takes from the previous block is kept at that row.
        let (suffix, end) = (PartVariable::new(empty), (start + block).min(self.rows));
        self.tracer.each(self.word(0), block, |step| {
            let row = start + block - one - step;
            self.tracer.when(row.below(end), || {
                let Part { words, count } = suffix.get();
                for (index, &word) in words[..S::WORDS].iter().chain([&count]).enumerate() {
                    suffixes.set(slot(row, index), word);
                }
            });
            self.tracer.when(!row.below(block), || {
                let (older, newer) = (lift(inputs(row - block)), suffix.get());
                suffix.set(if S::ORDERED {
                    older.merge::<S>(newer)
                } else {
                    newer.merge::<S>(older)
                });
            });
        });
        let prefix = PartVariable::new(empty);
        self.tracer.each(start, end, |row| {
            let (x, y) = inputs(row);
            let newer = prefix.get().merge::<S>(lift((x, y)));
            prefix.set(newer);
            let mut older = Part { count: suffixes.get(slot(row, S::WORDS)), ..empty };
            for index in 0..S::WORDS {
                older.words[index] = suffixes.get(slot(row, index));
            }
            out.set(self.at_row(row), older.merge::<S>(newer).finish::<S>(statistic, least, x, y));
        });
    }

    /// Tallies `value(at)` against `reference`, for `at` in `start..end`.
    fn tally(
        &self,
        (start, end): (Word<'a>, Word<'a>),
        reference: Value<'a>,
        value: impl FnOnce(Word<'a>) -> Value<'a>,
    ) -> Tally<Value<'a>> {
        let fields =
            |Tally { standing: s, distance }: Tally<_>| [s.below, s.at_most, s.count, distance];
        let whole = |[below, at_most, count, distance]: [Value<'a>; 4]| Tally {
            standing: Standing { below, at_most, count },
            distance,
        };
        let tally = Mutable::new(fields(Tally::new(reference)));
        self.tracer.each(start, end, |at| {
            let mut next = whole(tally.get());
            next.add(value(at), reference);
            tally.set(fields(next));
        });
        whole(tally.get())
    }

    /// How many of `value(at)` equal `reference`.
    fn equal_count(
        &self,
        range: (Word<'a>, Word<'a>),
        reference: Value<'a>,
        value: impl FnOnce(Word<'a>) -> Value<'a>,
    ) -> Value<'a> {
        let standing = self.tally(range, reference, value).standing;
        standing.at_most - standing.below
    }

    fn scan(&self, style: Option<RankStyle>) {
        let ([x, y, out], window) = (self.buffers(), self.window());
        let (reference, least) = (y.get(self.index), self.settings[1].to_value());
        let value = |row| x.get(self.at_row(row));
        let tally = self.tally(window, reference, value);
        if style.is_none_or(|style| style.ties != Ties::Dense) {
            return out.set(self.index, tally.finish(style, reference, least));
        }
        let one = self.tracer.value(1.0);
        let distinct = self.tally(window, reference, |row| {
            let candidate = value(row);
            candidate.only_if(self.equal_count((window.0, row), candidate, value).below(one))
        });
        out.set(
            self.index,
            distinct.finish(style, reference, one).only_if(least.at_most(tally.standing.count)),
        );
    }

    /// Finds the lower of the two values by settling the bits of its key one at a time.
    fn quantile(&self) {
        let ([x, _, out], (start, end)) = (self.buffers(), self.window());
        let value = |row| x.get(self.at_row(row));
        let count = self.tally((start, end), self.missing(), value).standing.count;
        let position = quantile_position(self.settings[2].as_value(), count);
        let (place, zero, one) = (position.floor().to_word(), self.word(0), self.word(1));
        let (found, bit) = (Mutable::new(zero), Mutable::new(self.word(1 << 31)));
        self.tracer.each(zero, self.word(32), |_| {
            let (candidate, lower) = (found.get() | bit.get(), Mutable::new(zero));
            self.tracer.each(start, end, |row| {
                lower.set(lower.get() + value(row).key().below(candidate).choose(one, zero));
            });
            found.set(place.below(lower.get()).choose(found.get(), candidate));
            bit.set(bit.get() / self.word(2));
        });
        let (low, next, at_most) =
            (found.get(), Mutable::new(self.word(u32::MAX)), Mutable::new(zero));
        self.tracer.each(start, end, |row| {
            let key = value(row).key();
            next.set(low.below(key).choose(key.min(next.get()), next.get()));
            at_most.set(at_most.get() + low.below(key).choose(zero, one));
        });
        let high = (place + one).below(at_most.get()).choose(low, next.get());
        let result =
            interpolate(low.key_to_value(), high.key_to_value(), position - position.floor());
        out.set(self.index, result.only_if(self.settings[1].to_value().at_most(count)));
    }

    /// What the launch for the previous rows left in `state`, or zero bits.
    fn resumed(&self, state: Array<'a>, row: u32) -> Word<'a> {
        self.settings[0]
            .equals(self.word(0))
            .choose(self.word(0), state.word(self.at_row(self.word(row))))
    }

    fn recurrence(&self, op: Recurrence) {
        let [x, out, saved] = self.buffers();
        let parameters = [self.settings[2].as_value(), self.settings[3].as_value()];
        let state = Mutable::new([0, 1].map(|row| self.resumed(saved, row).as_value()));
        self.tracer.each(self.settings[0], self.settings[1], |row| {
            let mut next = state.get();
            out.set(self.at_row(row), op.step(parameters, &mut next, x.get(self.at_row(row))));
            state.set(next);
        });
        for (row, value) in (0..).zip(state.get()) {
            saved.set(self.at_row(self.word(row)), value);
        }
    }

    fn pack(&self, both: bool) {
        let [x, y, packed_x, packed_y, places, saved] = self.buffers();
        let next = Mutable::new(self.resumed(saved, 0));
        self.tracer.each(self.settings[0], self.settings[1], |row| {
            let (cell, place) = (self.at_row(row), self.at_row(next.get()));
            let (x, y) = (x.get(cell), y.get(cell));
            let own = if both { x.is_present() & y.is_present() } else { x.is_present() };
            packed_x.set(place, x);
            packed_y.set(place, y);
            places.set_word(cell, own.choose(place, self.word(u32::MAX)));
            next.set(next.get() + own.choose(self.word(1), self.word(0)));
        });
        saved.set_word(self.index, next.get());
    }

    fn unpack(&self) {
        let [packed, places, out] = self.buffers();
        let place = places.word(self.index);
        let own = place.below(self.word(u32::MAX));
        out.set(self.index, packed.get(own.choose(place, self.index)).only_if(own));
    }

    /// Column `column` of the table that `group_table` lays out.
    fn table(&self, groups: Array<'a>, column: u32, at: Word<'a>) -> Word<'a> {
        groups.word(self.word(column) * self.assets + at)
    }

    fn across_summary<S: Summary>(&self, statistic: Statistic) {
        let [x, y, groups, out] = self.buffers();
        let (row, group) = (self.index / self.settings[0], self.index % self.settings[0]);
        let (start, end) =
            (self.table(groups, 4, group), self.table(groups, 4, group + self.word(1)));
        let cell = |at| row * self.assets + groups.word(at);
        let whole = PartVariable::new(Part::lift::<S>(statistic, self.missing(), self.missing()));
        self.tracer.each(start, end, |at| {
            whole.set(whole.get().merge::<S>(Part::lift::<S>(
                statistic,
                x.get(cell(at)),
                y.get(cell(at)),
            )));
        });
        // The last group is of the assets without one.
        let (whole, is_group) = (whole.get(), (group + self.word(1)).below(self.settings[0]));
        self.tracer.each(start, end, |at| {
            let result = whole.finish::<S>(
                statistic,
                self.tracer.value(1.0),
                x.get(cell(at)),
                y.get(cell(at)),
            );
            out.set(cell(at), result.only_if(is_group));
        });
    }

    /// Where this thread's group starts, where its asset is, and where the group ends.
    fn group(&self, groups: Array<'a>) -> [Word<'a>; 3] {
        [1, 2, 3].map(|column| self.table(groups, column, self.index % self.assets))
    }

    fn row_start(&self) -> Word<'a> {
        self.index - self.index % self.assets
    }

    fn member(
        &self,
        values: Array<'a>,
        groups: Array<'a>,
    ) -> impl Fn(Word<'a>) -> Value<'a> + Copy {
        let row_start = self.row_start();
        move |at| values.get(row_start + groups.word(at))
    }

    fn distinct(&self) {
        let [x, groups, out] = self.buffers();
        let ([start, own, _], value) = (self.group(groups), x.get(self.index));
        let earlier = self.equal_count((start, own), value, self.member(x, groups));
        out.set(self.index, value.only_if(earlier.below(self.tracer.value(1.0))));
    }

    fn across_rank(&self, style: RankStyle) {
        let [x, among, groups, out] = self.buffers();
        let ([start, own, end], value) = (self.group(groups), x.get(self.index));
        let (member, one) = (self.member(among, groups), self.tracer.value(1.0));
        let mut tally = self.tally((start, end), value, member);
        if style.ties == Ties::Ordinal {
            tally.standing.at_most =
                tally.standing.below + self.equal_count((start, own), value, member) + one;
        }
        out.set(self.index, tally.finish(Some(style), value, one));
    }

    fn sort(&self) {
        let [x, groups, out] = self.buffers();
        let ([start, own, end], value) = (self.group(groups), x.get(self.index));
        let member = self.member(x, groups);
        let place = self.tally((start, end), value, member).standing.below
            + self.equal_count((start, own), value, member);
        self.tracer.when(value.is_present() & start.below(end), || {
            out.set(self.row_start() + start + place.to_word(), value);
        });
    }

    fn across_quantile(&self) {
        let [x, sorted, groups, out] = self.buffers();
        let [start, _, end] = self.group(groups);
        let count = self.tally((start, end), self.missing(), self.member(x, groups)).standing.count;
        let position = quantile_position(self.settings[0].as_value(), count)
            .only_if(self.tracer.value(0.0).below(count));
        let low = self.row_start() + start + position.floor().to_word();
        let high = (low + self.word(1)).min(self.rows * self.assets - self.word(1));
        out.set(
            self.index,
            interpolate(sorted.get(low), sorted.get(high), position - position.floor()),
        );
    }
}

#[derive(Clone, Copy)]
struct PartVariable<'a>(Mutable<[Value<'a>; 7]>, Mutable<Value<'a>>);

impl<'a> PartVariable<'a> {
    fn new(part: Part<Value<'a>>) -> Self {
        Self(Mutable::new(part.words), Mutable::new(part.count))
    }

    fn get(self) -> Part<Value<'a>> {
        Part { words: self.0.get(), count: self.1.get() }
    }

    fn set(self, part: Part<Value<'a>>) {
        self.0.set(part.words);
        self.1.set(part.count);
    }
}
