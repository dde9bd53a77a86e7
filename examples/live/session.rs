//! A live session between lines of text.

use std::io::Write;

use quantkiln::{
    Progress,
    data::{BarParser, LoadOptions, Zone, csv_text, format_time},
    trading::{self, Bundle, Live, Target, Targets},
};
use serde_json::{Value, json};

use crate::{Flags, common::Result, history};

pub struct Session<'a> {
    flags: &'a Flags,
    output: &'a mut dyn Write,
    progress: &'a Progress,
    live: Live,
    parser: BarParser,
    /// The lines, if they are to be printed at the end as JSON.
    kept: Vec<Value>,
    unsaved: bool,
    /// Whether the session has decided something that is not printed. A save then would lose it.
    owes_lines: bool,
    counts: Counts,
}

#[derive(Default, serde::Serialize)]
struct Counts {
    /// With repeats of the latest bar.
    taken: u64,
    late: u64,
    rejected: u64,
}

impl<'a> Session<'a> {
    pub fn open(
        flags: &'a Flags,
        output: &'a mut dyn Write,
        progress: &'a Progress,
    ) -> Result<Self> {
        let bundle = Bundle::load(&flags.model)?;

        if bundle.is_synthetic() {
            progress.warn("The strategy was made on SYNTHETIC data.");
        }
        let mut live = match (flags.state.exists(), &flags.history) {
            (true, _) => {
                if flags.history.is_some() || !flags.symbols.is_empty() {
                    progress.note(
                        "The saved session goes on, so --history and --symbols are not used.",
                    );
                }
                Live::load(&bundle, &flags.state)?
            }
            (false, Some(path)) => {
                let options = read_options(flags, bundle.zone())?;
                let history = history::load(path, &options, flags.resample, progress)?;
                Live::warmed_up(&bundle, &history)?
            }
            (false, None) if flags.symbols.is_empty() => Live::new(&bundle, bundle.symbols())?,
            (false, None) => Live::new(&bundle, &flags.symbols)?,
        };
        for text in &flags.split {
            let (symbol, [ratio]) = numbers(text).ok_or("give --split as SYMBOL,RATIO")?;
            live.split(symbol, ratio)?;
        }
        for text in &flags.fill {
            let (symbol, [units, price, fee]) =
                numbers(text).ok_or("give --fill as SYMBOL,UNITS,PRICE,FEE")?;
            live.fill(symbol, units, price, fee)?;
        }
        flags.delist.iter().try_for_each(|symbol| live.delist(symbol))?;
        // Now, so that a path that cannot be written shows before any target does.
        live.save(&flags.state)?;

        let parser = BarParser::new("standard input", read_options(flags, live.zone())?);
        let (kept, counts) = (Vec::new(), Counts::default());
        Ok(Self {
            flags,
            output,
            progress,
            live,
            parser,
            kept,
            unsaved: false,
            owes_lines: false,
            counts,
        })
    }

    /// A bad line is reported and passed over, unless no bar has yet been good.
    pub fn take(&mut self, line: &str) -> Result {
        let bars = match self.parser.push_line(line) {
            Ok(bars) => bars,
            Err(error) => return self.reject(error.into()),
        };
        for bar in bars {
            match self.live.offer(&bar.adjusted()) {
                Ok(rows) => {
                    (self.counts.taken, self.unsaved) = (self.counts.taken + 1, true);
                    rows.iter().try_for_each(|targets| self.print(targets))?;
                }
                Err(error @ trading::Error::Late { .. }) => {
                    self.counts.late += 1;
                    // A replay from the start would give thousands.
                    if self.counts.late == 1 || self.counts.taken > 0 {
                        self.progress.warn(&format!("passed over: {error}"));
                    }
                }
                Err(error @ trading::Error::Rejected(_)) => self.reject(error.into())?,
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    fn reject(&mut self, error: Box<dyn std::error::Error>) -> Result {
        if self.counts.taken + self.counts.late == 0 {
            return Err(error);
        }
        self.counts.rejected += 1;
        self.progress.warn(&format!("rejected: {error}"));
        Ok(())
    }

    fn print(&mut self, targets: &Targets) -> Result {
        self.owes_lines = true;
        let time = format_time(targets.time);
        if targets.skipped_bars > 0 {
            self.progress.warn(&format!("{} bars are missing before {time}", targets.skipped_bars));
        }
        for (symbol, own) in self.live.symbols().iter().zip(&targets.assets) {
            if self.flags.common.json {
                let mut line = serde_json::to_value(own)?;
                (line["time"], line["symbol"]) = (json!(time), json!(symbol));
                self.kept.push(line);
                continue;
            }
            let Target { position, units, held, stop, target, .. } = own;
            let [stop, target] =
                [stop, target].map(|price| price.map(|p| p.to_string()).unwrap_or_default());
            let symbol = csv_text(symbol);
            writeln!(self.output, "{time},{symbol},{position},{units},{held},{stop},{target}")?;
        }
        self.output.flush()?;
        self.owes_lines = !self.kept.is_empty();
        Ok(())
    }

    pub fn save(&mut self) -> Result {
        if self.unsaved && !self.owes_lines {
            self.live.save(&self.flags.state)?;
            self.unsaved = false;
        }
        Ok(())
    }

    /// Ends the output and saves, however the input ended. It is an error if any bar was rejected.
    pub fn finish(&mut self, input: Result) -> Result {
        if input.is_ok()
            && self.flags.flush
            && let Some(targets) = self.live.flush()?
        {
            self.unsaved = true;
            self.print(&targets)?;
        }
        if self.flags.common.json && (input.is_ok() || self.owes_lines) {
            let json = json!({ "backend": "cpu", "bars": self.counts, "targets": self.kept });
            writeln!(self.output, "{json:#}")?;
            self.output.flush()?;
            self.owes_lines = false;
        }
        self.save()?;
        input?;
        if self.counts.taken + self.counts.late == 0 {
            self.progress.warn("standard input held no bar");
        }
        if self.counts.late > 1 {
            self.progress.warn(&format!("{} late bars were passed over", self.counts.late));
        }
        match self.counts.rejected {
            0 => Ok(()),
            count => Err(format!(
                "{count} of the bars were rejected; the others are in the saved session"
            )
            .into()),
        }
    }
}

/// Stamps with no offset are in `zone`, unless it could not place them after a change of clocks.
fn read_options(flags: &Flags, zone: Option<&Zone>) -> Result<LoadOptions> {
    let zone = zone.filter(|zone| zone.knows_future_changes()).cloned();
    let usual = zone.into_iter().fold(LoadOptions::default(), LoadOptions::with_zone);
    Ok(flags.read.iter().try_fold(usual, |options, own| options.with_setting(own))?)
}

/// Parses a symbol and numbers, with commas between them.
fn numbers<const COUNT: usize>(text: &str) -> Option<(&str, [f64; COUNT])> {
    let (symbol, rest) = text.split_once(',')?;
    let values: Option<Vec<f64>> = rest.split(',').map(|value| value.trim().parse().ok()).collect();
    Some((symbol.trim(), values?.try_into().ok()?))
}
