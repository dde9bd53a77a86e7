//! Bars from ticks in any order, in memory that grows with the bars and not with the ticks.

use std::{collections::BTreeMap, ops::RangeInclusive};

use super::{TickColumns, zone_for};
use crate::{
    Interval, Limits, LoadOptions, NoteKind, Session, Zone,
    account::Notes,
    error::Fault,
    read::{
        batch::{Batch, Symbols},
        plan::Plan,
    },
    time::{Buckets, spelled::Stamp},
};

#[derive(Clone, Copy)]
struct Bar {
    /// The time and price of the first and the last tick.
    open: (i64, f64),
    close: (i64, f64),
    high: f64,
    low: f64,
    volume: f64,
    value: f64,
    trades: f64,
    offset: Option<i32>,
}

impl Bar {
    /// `next` was read after `self`, which settles ties in time.
    fn absorb(&mut self, next: &Self, newest_first: bool) {
        if next.open.0 < self.open.0 || newest_first && next.open.0 == self.open.0 {
            self.open = next.open;
        }
        if next.close.0 > self.close.0 || !newest_first && next.close.0 == self.close.0 {
            self.close = next.close;
        }
        self.high = self.high.max(next.high);
        self.low = self.low.min(next.low);
        self.volume += next.volume;
        self.value += next.value;
        self.trades += next.trades;
    }
}

pub(crate) struct TickBars {
    interval: Interval,
    session: Session,
    limits: Limits,
    zone: Option<Zone>,
    has_sizes: bool,
    symbols: Symbols,
    /// By symbol and start.
    bars: BTreeMap<(u32, i64), Bar>,
    unpriced: usize,
    outside: usize,
    /// Bars that two files have ticks for over the same stretch of time.
    overlaps: usize,
}

impl TickBars {
    pub fn new(plan: &Plan, options: &LoadOptions) -> Self {
        Self {
            interval: options.interval.unwrap_or(Interval::MINUTE),
            session: options.session.clone().unwrap_or_default(),
            limits: options.limits,
            zone: plan.zone.clone(),
            has_sizes: TickColumns::of(plan).size.is_some(),
            symbols: Symbols::default(),
            bars: BTreeMap::new(),
            unpriced: 0,
            outside: 0,
            overlaps: 0,
        }
    }

    pub fn add(&mut self, batch: &Batch, plan: &Plan) -> Result<(), Fault> {
        let ids: Vec<u32> = batch.symbols.names.iter().map(|name| self.symbols.id(name)).collect();
        let (columns, zone) = (TickColumns::of(plan), zone_for(batch, plan));
        let session = self.session.clone();
        session.check_zone(zone.as_ref())?;
        let mut buckets = Buckets::new(&session, zone.as_ref());
        let mut run: Option<((u32, i64), Bar)> = None;
        for row in 0..batch.len() {
            let (Stamp { nanos: time, offset }, price) =
                (batch.stamp(row), columns.price(batch, row));
            if !(price > 0.0 && price.is_finite()) {
                self.unpriced += 1;
                continue;
            }
            let Some(start) = buckets.start(time, self.interval, 0) else {
                self.outside += 1;
                continue;
            };
            let key = (ids.get(batch.id(row)).copied().unwrap_or(0), start);
            let volume = columns.size(batch, row).filter(|size| size.is_finite()).unwrap_or(0.0);
            let (open, value) = ((time, price), price * volume);
            let tick = Bar {
                open,
                close: open,
                high: price,
                low: price,
                volume,
                value,
                trades: 1.0,
                offset,
            };
            match &mut run {
                Some((known, bar)) if *known == key => bar.absorb(&tick, plan.newest_first),
                _ => self.insert(run.replace((key, tick)), plan.newest_first)?,
            }
        }
        self.insert(run, plan.newest_first)
    }

    fn insert(
        &mut self,
        bars: impl IntoIterator<Item = ((u32, i64), Bar)>,
        newest_first: bool,
    ) -> Result<(), Fault> {
        for (key, bar) in bars {
            self.bars
                .entry(key)
                .and_modify(|known| known.absorb(&bar, newest_first))
                .or_insert(bar);
        }
        self.limits.check_cells(self.bars.len().saturating_mul(7))
    }

    /// Names the symbol of a file with no symbol column, from the span of its times.
    pub fn name_lone_symbol(&mut self, name: impl FnOnce(RangeInclusive<i64>) -> String) {
        if let (Some(first), Some(last)) =
            (self.bars.values().next(), self.bars.values().next_back())
            && self.symbols.names.is_empty()
        {
            self.symbols.id(&name(first.open.0..=last.close.0));
        }
    }

    pub fn merge(&mut self, other: Self) -> Result<(), Fault> {
        let ids: Vec<u32> = other.symbols.names.iter().map(|name| self.symbols.id(name)).collect();
        self.has_sizes |= other.has_sizes;
        self.unpriced += other.unpriced;
        self.outside += other.outside;
        let overlaps = |&(&(id, start), bar): &(&(u32, i64), &Bar)| {
            let known = self.bars.get(&(ids[id as usize], start));
            known.is_some_and(|known| known.open.0 < bar.close.0 && bar.open.0 < known.close.0)
        };
        self.overlaps += other.bars.iter().filter(overlaps).count();
        self.insert(
            other.bars.into_iter().map(|((id, start), bar)| ((ids[id as usize], start), bar)),
            false,
        )
    }

    /// The zone that the user or the vendor names.
    pub fn zone(&self) -> Option<Zone> {
        self.session
            .zone_for(Some(&Zone::utc()))
            .filter(|zone| **zone != Zone::utc())
            .or(self.zone.as_ref())
            .cloned()
    }

    /// The bars and the names of their columns.
    pub fn finish(self, notes: &mut Notes) -> Result<(Batch, Vec<String>), Fault> {
        if self.bars.is_empty() {
            let cause =
                format!("no tick has a price above zero within the session {}", self.session);
            return Err(Fault::new(cause, "check the price column, the session and the zone"));
        }
        notes.guessed(format!("rows are ticks, and were made into bars of {}", self.interval));
        notes.add(NoteKind::Dropped, "ticks with no price above zero", self.unpriced, None);
        notes.add(NoteKind::Dropped, "ticks outside the session", self.outside, None);
        notes.add(
            NoteKind::Suspicious,
            "bars from files that overlap in time, whose ticks may count twice",
            self.overlaps,
            None,
        );
        let names = ["open", "high", "low", "close", "trades", "volume", "vwap"];
        let names = &names[..if self.has_sizes { 7 } else { 5 }];
        let mut batch = Batch::new(names.len(), self.bars.len());
        for (row, ((id, start), bar)) in self.bars.into_iter().enumerate() {
            let offset = bar.offset.filter(|_| self.interval.is_intraday());
            batch.push(Stamp { nanos: start, offset }, row as u64 + 1);
            batch.ids.push(id);
            let values = [
                bar.open.1,
                bar.high,
                bar.low,
                bar.close.1,
                bar.trades,
                bar.volume,
                bar.value / bar.volume,
            ];
            batch.values.iter_mut().zip(values).for_each(|(column, value)| column.push(value));
        }
        batch.symbols = self.symbols;
        Ok((batch, names.iter().map(|&name| name.into()).collect()))
    }
}
