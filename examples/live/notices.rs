//! What the user tells a session beside its bars, as flags or as lines of the feed.

use std::collections::HashMap;

use clap::Parser;
use quantkiln::{
    Progress,
    data::parse_time,
    trading::{Booking, Live},
};

use crate::common::Result;

#[derive(clap::Args)]
pub struct Notices {
    /// Book a real fill, once; units are negative for a sale (repeats)
    #[arg(long, value_name = "SYMBOL,UNITS,PRICE,FEE[,ID]")]
    fill: Vec<String>,
    /// Say, once, that each unit becomes RATIO units from the next bar on (repeats)
    #[arg(long, value_name = "SYMBOL,RATIO[,ID]")]
    split: Vec<String>,
    /// Close an asset at its last price, and wait for its bars no more (repeats)
    #[arg(long, value_name = "SYMBOL")]
    delist: Vec<String>,
    /// Set the units held to the broker's (repeats)
    #[arg(long, value_name = "SYMBOL,UNITS[,STOP[,TARGET]]")]
    position: Vec<String>,
    /// Set the equity to the broker's
    #[arg(long, value_name = "AMOUNT")]
    equity: Option<f64>,
    /// Take the bars of this time, though they are doubtful (repeats)
    #[arg(long, value_name = "TIME")]
    confirm: Vec<String>,
    /// At the end of the input, decide without the symbols whose last bar has not come
    #[arg(long)]
    pub flush: bool,
}

#[derive(Parser)]
#[command(no_binary_name = true, disable_help_flag = true)]
struct Line {
    #[command(flatten)]
    notices: Notices,
}

impl Notices {
    /// The one on a line that starts with a flag.
    pub fn on_line(line: &str) -> Option<Result<Self>> {
        let line = line.trim();
        line.strip_prefix("--")?.chars().next().filter(char::is_ascii_alphabetic)?;
        let words = line.splitn(2, char::is_whitespace).map(str::trim);
        let refusal = |error: clap::Error| {
            let text = error.to_string();
            text.lines().next().unwrap_or_default().trim_start_matches("error: ").into()
        };
        Some(Line::try_parse_from(words).map(|line| line.notices).map_err(refusal))
    }

    /// Whether a bar that was held back may now be taken.
    pub fn may_settle_doubts(&self) -> bool {
        !(self.split.is_empty() && self.confirm.is_empty())
    }

    /// A line's `place` in the feed is part of a position's or the equity's identity, so that a replay
    /// does not set them again.
    pub fn apply(&self, live: &mut Live, place: Option<&str>, progress: &Progress) -> Result {
        let mut given = HashMap::new();
        let splits =
            self.split.iter().map(|text| split(text).ok_or("give --split as SYMBOL,RATIO[,ID]"));
        let fills = self
            .fill
            .iter()
            .map(|text| fill(text).ok_or("give --fill as SYMBOL,UNITS,PRICE,FEE[,ID]"));
        for entry in splits.chain(fills) {
            let (booking, content, id) = entry?;
            // Equal parts of an order in one command are all booked.
            let part = *given.entry(content.clone()).and_modify(|count| *count += 1).or_insert(1);
            let id = id.map_or_else(|| format!("{content} #{part}"), str::to_owned);
            if !live.book(&id, &booking)? {
                progress.warn(&format!(
                    "the {content} was booked before; give a new ID if this is another"
                ));
            }
        }
        for text in &self.position {
            let (symbol, units, [stop, target]) =
                position(text).ok_or("give --position as SYMBOL,UNITS[,STOP[,TARGET]]")?;
            match place {
                Some(place) => once(
                    live,
                    &Booking::Position { symbol: symbol.into(), units, stop, target },
                    place,
                    progress,
                )?,
                None => live.set_position(symbol, units, stop, target)?,
            }
        }
        self.delist.iter().try_for_each(|symbol| live.delist(symbol))?;
        match (self.equity, place) {
            (Some(equity), Some(place)) => once(live, &Booking::Equity(equity), place, progress)?,
            (Some(equity), None) => live.set_equity(equity)?,
            (None, _) => {}
        }
        for time in &self.confirm {
            live.confirm(parse_time(time)?);
        }
        Ok(())
    }
}

fn once(live: &mut Live, booking: &Booking, place: &str, progress: &Progress) -> Result {
    if !live.book(&format!("{} {place}", serde_json::to_string(booking)?), booking)? {
        progress
            .warn(&format!("the position or equity {place} was set before, and is passed over"));
    }
    Ok(())
}

/// An event, the words for it, and any ID.
type Entry<'a> = (Booking, String, Option<&'a str>);

fn fill(text: &str) -> Option<Entry<'_>> {
    let (symbol, [units, price, fee], id) = numbers(text)?;
    let content = format!("fill of {units} {symbol} at {price} for a fee of {fee}");
    Some((Booking::Fill { symbol, units, price, fee }, content, id))
}

fn split(text: &str) -> Option<Entry<'_>> {
    let (symbol, [ratio], id) = numbers(text)?;
    let content = format!("split of {symbol} by {ratio}");
    Some((Booking::Split { symbol, ratio }, content, id))
}

/// A symbol, numbers and perhaps an ID, with commas between them.
fn numbers<const COUNT: usize>(text: &str) -> Option<(String, [f64; COUNT], Option<&str>)> {
    let mut parts = text.splitn(COUNT + 2, ',').map(str::trim);
    let symbol = parts.next()?.to_owned();
    let values: Option<Vec<f64>> =
        parts.by_ref().take(COUNT).map(|part| part.parse().ok()).collect();
    Some((symbol, values?.try_into().ok()?, parts.next().filter(|id| !id.is_empty())))
}

fn position(text: &str) -> Option<(&str, f64, [Option<f64>; 2])> {
    let mut parts = text.splitn(4, ',').map(str::trim);
    let (symbol, units) = (parts.next()?, parts.next()?.parse().ok()?);
    let mut level =
        || parts.next().filter(|part| !part.is_empty()).map(str::parse).transpose().ok();
    Some((symbol, units, [level()?, level()?]))
}
