//! A live session between lines of text.

mod notice;
mod start;

use std::{
    collections::BTreeMap,
    io::{self, Read},
    sync::mpsc::{self, RecvTimeoutError},
    time::{Duration, Instant, SystemTime},
};

pub use notice::Notice;
use quantkiln_core::Progress;
use quantkiln_data::{Bar, BarParser, Join, LoadOptions, format_time};
pub use start::SessionConfig;

use crate::{Error, Live, Result, StateLock, Targets};

const WAITING_LINES: usize = 256;
/// Input that pauses for this long is a live feed, and not a replay.
const IDLE: Duration = Duration::from_millis(20);
const MOST_TIME_UNSAVED: Duration = Duration::from_secs(5);
/// Of each symbol.
const MOST_HELD: usize = 1000;
/// Past this many of a kind, only the count at the end is given.
const MOST_WARNINGS: u64 = 100;

type Listener<'a> = &'a mut dyn FnMut(&[String], &Targets) -> io::Result<()>;

/// A [`Live`] session on a feed of CSV, as the `live` command runs it.
///
/// It holds the state's lock, and saves whenever the input pauses. Targets are handed on before they are
/// saved, so a kill can repeat some and never loses one.
pub struct Session<'a> {
    listener: Listener<'a>,
    /// Whether something was decided and not handed on. A save then would lose it.
    owes_targets: bool,
    flushes: bool,
    options: LoadOptions,
    joins: Vec<Join>,
    /// When their files had last changed, as of the latest reading.
    joins_changed: Vec<Option<SystemTime>>,
    progress: &'a Progress,
    lock: StateLock,
    live: Live,
    parser: BarParser,
    /// Each symbol's rejected bars since its last good one, which a notice may yet let in.
    held: BTreeMap<Option<String>, Vec<Bar>>,
    /// The time of the input's latest bar.
    last_read: Option<i64>,
    unsaved: bool,
    counts: BarCounts,
}

/// What became of a feed's bars.
#[derive(Clone, Copy, Debug, Default, serde::Serialize)]
#[non_exhaustive]
pub struct BarCounts {
    /// With repeats of the latest bar.
    pub taken: u64,
    /// Earlier than the latest.
    pub late: u64,
    /// The late ones that are no repeats.
    pub lost: u64,
    /// With lines that could not be read.
    pub rejected: u64,
}

impl<'a> Session<'a> {
    /// Starts the session, or goes on with the saved one. `listener` gets the symbols and each row's targets.
    pub fn open(
        config: &SessionConfig,
        listener: Listener<'a>,
        progress: &'a Progress,
    ) -> Result<Self> {
        let lock = StateLock::take(&config.state)?;
        let joins_changed = last_changes(&config.joins);
        let live = config.live(lock.path(), progress)?;
        if live.bundle().is_synthetic() {
            progress.warn("The strategy was made on SYNTHETIC data.");
        }
        let options = config.options(live.zone())?;
        // Now, so that a path that cannot be written shows before any target does.
        lock.save(&live)?;
        Ok(Self {
            listener,
            owes_targets: false,
            flushes: config.notices.iter().any(|notice| matches!(notice, Notice::Flush)),
            parser: BarParser::new("the feed", options.clone()),
            options,
            joins: config.joins.clone(),
            joins_changed,
            progress,
            lock,
            live,
            held: BTreeMap::new(),
            last_read: None,
            unsaved: false,
            counts: BarCounts::default(),
        })
    }

    /// Takes bars and [notices](Notice) until the input ends or a stop is requested, and saves. It is an
    /// error if a bar was rejected or lost.
    pub fn run(&mut self, input: impl Read + Send + 'static) -> Result<()> {
        let outcome = self.pump(input);
        if outcome.is_ok() && self.flushes {
            self.flush()?;
        }
        // A model that failed cannot be saved, and its own error says why.
        let saved = self.save();
        outcome.and(saved).and_then(|()| self.conclude())
    }

    /// What has become of the bars so far.
    pub fn counts(&self) -> BarCounts {
        self.counts
    }

    fn pump(&mut self, input: impl Read + Send + 'static) -> Result<()> {
        let ((sender, lines), options) = (mpsc::sync_channel(WAITING_LINES), self.options.clone());
        // On a thread of its own, so that the session can save while it waits.
        std::thread::spawn(move || match options.lines(input) {
            Ok(mut lines) => lines.try_for_each(|line| sender.send(line)),
            Err(error) => sender.send(Err(io::Error::other(error))),
        });
        let mut saved = Instant::now();
        while !self.progress.stop_requested() {
            let line = match lines.recv_timeout(IDLE) {
                Ok(line) => {
                    line.map_err(|cause| Error::Invalid(format!("cannot read the feed: {cause}")))?
                }
                Err(RecvTimeoutError::Timeout) => String::new(),
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
            };
            // Some spreadsheets end lines with a carriage return alone.
            for line in line.split_inclusive('\r').filter(|&part| part != "\n") {
                self.take(line.trim_end_matches(['\r', '\n']), line.ends_with(['\r', '\n']))?;
            }
            if line.is_empty() || saved.elapsed() > MOST_TIME_UNSAVED {
                self.save()?;
                saved = Instant::now();
            }
        }
        Err(Error::Stopped)
    }

    /// A bad line is reported and passed over, unless no bar has yet been good.
    fn take(&mut self, line: &str, is_finished: bool) -> Result<()> {
        if line
            .trim_start()
            .strip_prefix("--")
            .is_some_and(|flag| flag.starts_with(|c: char| c.is_ascii_alphabetic()))
        {
            // What is left of a number is still a number.
            let cut = Error::Invalid("the input ends within it".into());
            return self.heed(line, if is_finished { line.parse() } else { Err(cut) });
        }
        let bars = if is_finished {
            self.parser.push_line(line)
        } else {
            self.parser.push_unfinished_line(line)
        };
        match bars {
            Ok(bars) => {
                let time = bars.last().map(Bar::time).or(self.last_read);
                if std::mem::replace(&mut self.last_read, time) != time {
                    self.refresh_joins()?;
                }
                bars.into_iter().try_for_each(|bar| self.offer(bar))
            }
            Err(error) => self.reject(error.into()),
        }
    }

    /// Reads the joined files again if one has changed.
    fn refresh_joins(&mut self) -> Result<()> {
        let changed = last_changes(&self.joins);
        if changed != self.joins_changed {
            self.live.set_joins(&self.joins, self.progress)?;
            self.joins_changed = changed;
        }
        Ok(())
    }

    fn heed(&mut self, line: &str, notice: Result<Notice>) -> Result<()> {
        let place = self
            .last_read
            .map_or("before the first bar".into(), |time| format!("after {}", format_time(time)));
        let apply = |own| {
            notice::apply(std::slice::from_ref(&own), &mut self.live, Some(&place), self.progress)
                .map(|()| own)
        };
        let notice = match notice.and_then(apply) {
            Ok(notice) => notice,
            Err(error) => {
                self.counts.rejected += 1;
                self.progress.warn(&format!("rejected `{}`: {error}", line.trim()));
                return Ok(());
            }
        };
        self.unsaved = true;
        if notice.may_settle_doubts() {
            let mut held: Vec<Bar> =
                std::mem::take(&mut self.held).into_values().flatten().collect();
            held.sort_by_key(Bar::time);
            self.counts.rejected -= held.len() as u64;
            held.into_iter().try_for_each(|bar| self.offer(bar))?;
        }
        if matches!(notice, Notice::Flush) { self.flush() } else { Ok(()) }
    }

    fn offer(&mut self, bar: Bar) -> Result<()> {
        let symbol = || bar.symbol().map(str::to_owned);
        match self.live.offer(&bar) {
            Ok(rows) => {
                (self.counts.taken, self.unsaved) = (self.counts.taken + 1, true);
                if !self.held.is_empty() {
                    self.held.remove(&symbol());
                }
                rows.iter().try_for_each(|targets| self.hand_on(targets))
            }
            Err(error @ Error::Late { is_lost, .. }) => {
                // A repeat may have shown how a new download is adjusted.
                (self.counts.late, self.unsaved) = (self.counts.late + 1, true);
                self.counts.lost += u64::from(is_lost);
                if is_lost && self.counts.lost <= MOST_WARNINGS {
                    let whose = symbol().map(|symbol| format!(" for {symbol}")).unwrap_or_default();
                    self.progress.warn(&format!("passed over{whose}: {error}"));
                }
                Ok(())
            }
            Err(error @ Error::Rejected(_)) => {
                let is_traded = bar.symbol().is_none_or(|symbol| self.live.trades(symbol));
                let held = is_traded.then(|| self.held.entry(symbol()).or_default());
                held.filter(|own| own.len() < MOST_HELD)
                    .into_iter()
                    .for_each(|own| own.push(bar.clone()));
                self.reject(error)
            }
            Err(error) => Err(error),
        }
    }

    fn reject(&mut self, error: Error) -> Result<()> {
        if self.counts.taken + self.counts.late == 0 {
            return Err(error);
        }
        self.counts.rejected += 1;
        if self.counts.rejected <= MOST_WARNINGS {
            self.progress.warn(&format!("rejected: {error}"));
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        let Some(targets) = self.live.flush()? else { return Ok(()) };
        self.unsaved = true;
        self.hand_on(&targets)
    }

    fn hand_on(&mut self, targets: &Targets) -> Result<()> {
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
        self.owes_targets = true;
        (self.listener)(self.live.symbols(), targets).map_err(|error| Error::Own(error.into()))?;
        self.owes_targets = false;
        Ok(())
    }

    fn save(&mut self) -> Result<()> {
        if self.unsaved && !self.owes_targets {
            self.lock.save(&self.live)?;
            self.unsaved = false;
        }
        Ok(())
    }

    fn conclude(&self) -> Result<()> {
        let BarCounts { taken, late, lost, rejected } = self.counts;
        if taken + late == 0 {
            self.progress.warn("the feed held no bar");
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
        Err(Error::Rejected(format!("{fault}; the others are in the saved session")))
    }
}

/// When each join's file last changed, or for a folder the newest file in it.
fn last_changes(joins: &[Join]) -> Vec<Option<SystemTime>> {
    let of_path = |path: &std::path::Path| {
        let files = path.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        files.chain([path.into()]).filter_map(|file| file.metadata().ok()?.modified().ok()).max()
    };
    joins.iter().map(|join| of_path(join.path()?)).collect()
}
