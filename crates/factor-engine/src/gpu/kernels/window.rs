//! Windows along time.

use super::{
    PartVariable, Thread,
    trace::{Mutable, Value, Word},
};
use crate::ops::{
    Part, RankStyle, Real, Standing, Statistic, Summary, Tally, Ties, interpolate,
    quantile_position,
};

impl<'a> Thread<'a> {
    /// The rows of the window that ends in this thread's cell.
    fn window(&self) -> (Word<'a>, Word<'a>) {
        let end = self.index / self.assets + self.word(1);
        (end - end.min(self.settings[0]), end)
    }

    pub(super) fn delay(&self) {
        let ([x, out], (start, end)) = (self.buffers(), self.window());
        out.set(
            self.index,
            x.get(self.at_row(start)).only_if((end - start).equals(self.settings[0])),
        );
    }

    pub(super) fn merged<S: Summary>(&self, statistic: Statistic, timed: bool) {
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
                self.store::<S>(suffixes, |word| slot(row, word), suffix.get());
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
            let older = self.load::<S>(suffixes, |word| slot(row, word), empty);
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

    pub(super) fn scan(&self, style: Option<RankStyle>) {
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
    pub(super) fn quantile(&self) {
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
}
