//! A live session between lines of text.

use std::{collections::BTreeMap, io::Write};

use quantkiln::{
    Progress,
    data::{Bar, BarParser, format_time},
    trading::{self, Live, StateLock, Targets},
};

use crate::{Flags, common::Result, notices::Notices, output::Output, start};

/// Of each symbol.
const MOST_HELD: usize = 1000;
/// Past this many of a kind, only the count at the end is given.
const MOST_WARNINGS: u64 = 100;

pub struct Session<'a> {
    flags: &'a Flags,
    output: Output<'a>,
    progress: &'a Progress,
    lock: StateLock,
    live: Live,
    parser: BarParser,
    /// Each symbol's rejected bars since its last good one, which a notice may yet let in.
    held: BTreeMap<Option<String>, Vec<Bar>>,
    /// The time of the input's latest bar.
    last_read: Option<i64>,
    unsaved: bool,
    counts: Counts,
}

#[derive(Default, serde::Serialize)]
struct Counts {
    /// With repeats of the latest bar.
    taken: u64,
    late: u64,
    /// The late ones that are no repeats.
    lost: u64,
    rejected: u64,
}

impl<'a> Session<'a> {
    pub fn open(
        flags: &'a Flags,
        output: &'a mut dyn Write,
        progress: &'a Progress,
    ) -> Result<Self> {
        let lock = StateLock::take(&flags.state)?;
        let live = start::live(flags, progress)?;
        if live.bundle().is_synthetic() {
            progress.warn("The strategy was made on SYNTHETIC data.");
        }
        let parser = BarParser::new("standard input", start::read_options(flags, live.zone())?);
        // Now, so that a path that cannot be written shows before any target does.
        lock.save(&live)?;
        let (output, held, counts) =
            (Output::new(output, flags.common.json), BTreeMap::new(), Counts::default());
        Ok(Self {
            flags,
            output,
            progress,
            lock,
            live,
            parser,
            held,
            last_read: None,
            unsaved: false,
            counts,
        })
    }

    /// A bad line is reported and passed over, unless no bar has yet been good.
    pub fn take(&mut self, line: &str, is_finished: bool) -> Result {
        if let Some(notices) = Notices::on_line(line) {
            // What is left of a number is still a number.
            let notices =
                if is_finished { notices } else { Err("the input ends within it".into()) };
            return self.heed(line, notices);
        }
        let bars = if is_finished {
            self.parser.push_line(line)
        } else {
            self.parser.push_unfinished_line(line)
        };
        match bars {
            Ok(bars) => {
                self.last_read = bars.last().map(Bar::time).or(self.last_read);
                bars.into_iter().try_for_each(|bar| self.offer(bar))
            }
            Err(error) => self.reject(error.into()),
        }
    }

    fn heed(&mut self, line: &str, notices: Result<Notices>) -> Result {
        let place = self
            .last_read
            .map_or("before the first bar".into(), |time| format!("after {}", format_time(time)));
        let notices = match notices
            .and_then(|own| own.apply(&mut self.live, Some(&place), self.progress).map(|()| own))
        {
            Ok(notices) => notices,
            Err(error) => {
                self.counts.rejected += 1;
                self.progress.warn(&format!("rejected `{}`: {error}", line.trim()));
                return Ok(());
            }
        };
        self.unsaved = true;
        if notices.may_settle_doubts() {
            let mut held: Vec<Bar> =
                std::mem::take(&mut self.held).into_values().flatten().collect();
            held.sort_by_key(Bar::time);
            self.counts.rejected -= held.len() as u64;
            held.into_iter().try_for_each(|bar| self.offer(bar))?;
        }
        if notices.flush { self.flush() } else { Ok(()) }
    }

    fn offer(&mut self, bar: Bar) -> Result {
        let symbol = || bar.symbol().map(str::to_owned);
        match self.live.offer(&bar) {
            Ok(rows) => {
                (self.counts.taken, self.unsaved) = (self.counts.taken + 1, true);
                if !self.held.is_empty() {
                    self.held.remove(&symbol());
                }
                rows.iter().try_for_each(|targets| self.print(targets))
            }
            Err(error @ trading::Error::Late { is_lost, .. }) => {
                // A repeat may have shown how a new download is adjusted.
                (self.counts.late, self.unsaved) = (self.counts.late + 1, true);
                self.counts.lost += u64::from(is_lost);
                if is_lost && self.counts.lost <= MOST_WARNINGS {
                    let whose = symbol().map(|symbol| format!(" for {symbol}")).unwrap_or_default();
                    self.progress.warn(&format!("passed over{whose}: {error}"));
                }
                Ok(())
            }
            Err(error @ trading::Error::Rejected(_)) => {
                let is_traded = bar.symbol().is_none_or(|symbol| self.live.trades(symbol));
                let held = is_traded.then(|| self.held.entry(symbol()).or_default());
                held.filter(|own| own.len() < MOST_HELD)
                    .into_iter()
                    .for_each(|own| own.push(bar.clone()));
                self.reject(error.into())
            }
            Err(error) => Err(error.into()),
        }
    }

    fn reject(&mut self, error: Box<dyn std::error::Error>) -> Result {
        if self.counts.taken + self.counts.late == 0 {
            return Err(error);
        }
        self.counts.rejected += 1;
        if self.counts.rejected <= MOST_WARNINGS {
            self.progress.warn(&format!("rejected: {error}"));
        }
        Ok(())
    }

    fn flush(&mut self) -> Result {
        let Some(targets) = self.live.flush()? else { return Ok(()) };
        self.unsaved = true;
        self.print(&targets)
    }

    fn print(&mut self, targets: &Targets) -> Result {
        let mut gaps =
            self.live.symbols().iter().zip(&targets.assets).filter(|(_, own)| own.skipped_bars > 0);
        if let Some((symbol, own)) = gaps.next() {
            let (count, time) = (own.skipped_bars, format_time(targets.time));
            let others = match gaps.count() {
                0 => String::new(),
                more => format!(", and some of {more} other symbols"),
            };
            self.progress.warn(&format!(
                "{symbol} has a gap or a holiday before {time}; bars missing: {count}{others}"
            ));
        }
        self.output.print(self.live.symbols(), targets)
    }

    pub fn save(&mut self) -> Result {
        if self.unsaved && !self.output.owes_lines {
            self.lock.save(&self.live)?;
            self.unsaved = false;
        }
        Ok(())
    }

    /// Ends the output and saves, however the input ended. It is an error if any bar was lost.
    pub fn finish(&mut self, input: Result) -> Result {
        if input.is_ok() && self.flags.notices.flush {
            self.flush()?;
        }
        self.save()?;
        self.output.end(&self.counts, input.is_err())?;
        input?;
        let Counts { taken, late, lost, rejected } = self.counts;
        if taken + late == 0 {
            self.progress.warn("standard input held no bar");
        }
        if late > lost {
            self.progress
                .note(&format!("{} bars were repeats, and were passed over.", late - lost));
        }
        let fault = match (rejected, lost) {
            (0, 0) => return Ok(()),
            (_, 0) => format!("{rejected} of the bars were rejected"),
            (0, _) => format!(
                "{lost} of the bars were late and are lost, as a feed must be in time order"
            ),
            _ => format!("{rejected} of the bars were rejected, and {lost} were late"),
        };
        Err(format!("{fault}; the others are in the saved session").into())
    }
}
