//! What the user tells a session beside its bars, as flags or as lines of the feed.

use std::{collections::HashMap, str::FromStr};

use quantkiln_core::Progress;
use quantkiln_data::parse_time;

use crate::{Booking, Error, Live, Result};

/// News from the broker or the user. As text it is a flag of the `live` command with its value, such as
/// `--fill AAPL,100,187.2,1,E4711`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Notice {
    /// A fill, a split, a position or the equity, with its identity if it has one.
    Booking(Booking, Option<String>),
    /// Closes an asset, and waits for its bars no more.
    Delist(String),
    /// Takes the doubtful bars of this time.
    Confirm(i64),
    /// Decides without the symbols whose bar has not come.
    Flush,
}

impl FromStr for Notice {
    type Err = Error;

    fn from_str(line: &str) -> Result<Self> {
        let (flag, text) = line.trim().split_once([' ', '\t', '=']).unwrap_or((line.trim(), ""));
        let text = text.trim();
        let (notice, form) = match flag {
            "--fill" => (
                numbers(text).map(|(symbol, [units, price, fee], id)| {
                    Self::Booking(Booking::Fill { symbol, units, price, fee }, id)
                }),
                "SYMBOL,UNITS,PRICE,FEE[,ID]",
            ),
            "--split" => (
                numbers(text).map(|(symbol, [ratio], id)| {
                    Self::Booking(Booking::Split { symbol, ratio }, id)
                }),
                "SYMBOL,RATIO[,ID]",
            ),
            "--position" => {
                (position(text).map(|own| Self::Booking(own, None)), "SYMBOL,UNITS[,STOP[,TARGET]]")
            }
            "--equity" => {
                (text.parse().ok().map(|own| Self::Booking(Booking::Equity(own), None)), "AMOUNT")
            }
            "--delist" => ((!text.is_empty()).then(|| Self::Delist(text.into())), "SYMBOL"),
            "--confirm" => return Ok(Self::Confirm(parse_time(text)?)),
            "--flush" => (text.is_empty().then_some(Self::Flush), "a flag alone"),
            _ => {
                return Err(Error::Invalid(format!(
                    "`{flag}` is none of --fill, --split, --position, --equity, --delist, --confirm and --flush"
                )));
            }
        };
        notice.ok_or_else(|| Error::Invalid(format!("give {flag} as {form}")))
    }
}

impl Notice {
    /// Whether a bar that was held back may now be taken.
    pub(super) fn may_settle_doubts(&self) -> bool {
        matches!(self, Self::Confirm(_) | Self::Booking(Booking::Split { .. }, _))
    }
}

/// A line's `place` in the feed is part of a position's or the equity's identity, so that a replay
/// does not set them again.
pub(super) fn apply(
    notices: &[Notice],
    live: &mut Live,
    place: Option<&str>,
    progress: &Progress,
) -> Result<()> {
    let mut given = HashMap::new();
    // Equal parts of an order in one command are all booked.
    let mut once = |live: &mut Live, booking, content: String, id: &Option<String>| {
        let part = *given.entry(content.clone()).and_modify(|count| *count += 1).or_insert(1);
        if !live.book(&id.clone().unwrap_or_else(|| format!("{content} #{part}")), booking)? {
            progress.warn(&format!(
                "the {content} was booked before; give a new ID if this is another"
            ));
        }
        Ok::<_, Error>(())
    };
    for notice in notices {
        match (notice, place) {
            (Notice::Booking(own @ Booking::Fill { symbol, units, price, fee }, id), _) => once(
                live,
                own,
                format!("fill of {units} {symbol} at {price} for a fee of {fee}"),
                id,
            )?,
            (Notice::Booking(own @ Booking::Split { symbol, ratio }, id), _) => {
                once(live, own, format!("split of {symbol} by {ratio}"), id)?
            }
            (Notice::Booking(own, _), Some(place)) => {
                let id = format!("{} {place}", serde_json::to_string(own).unwrap_or_default());
                if !live.book(&id, own)? {
                    progress.warn(&format!(
                        "the position or equity {place} was set before, and is passed over"
                    ));
                }
            }
            (Notice::Booking(Booking::Position { symbol, units, stop, target }, _), None) => {
                live.set_position(symbol, *units, *stop, *target)?
            }
            (Notice::Booking(Booking::Equity(equity), _), None) => live.set_equity(*equity)?,
            (Notice::Delist(symbol), _) => live.delist(symbol)?,
            (Notice::Confirm(time), _) => live.confirm(*time),
            (Notice::Flush, _) => {}
        }
    }
    Ok(())
}

/// A symbol, numbers and perhaps an ID, with commas between them.
fn numbers<const COUNT: usize>(text: &str) -> Option<(String, [f64; COUNT], Option<String>)> {
    let mut parts = text.splitn(COUNT + 2, ',').map(str::trim);
    let symbol = parts.next()?.to_owned();
    let values: Option<Vec<f64>> =
        parts.by_ref().take(COUNT).map(|part| part.parse().ok()).collect();
    Some((
        symbol,
        values?.try_into().ok()?,
        parts.next().filter(|id| !id.is_empty()).map(String::from),
    ))
}

fn position(text: &str) -> Option<Booking> {
    let mut parts = text.splitn(4, ',').map(str::trim);
    let (symbol, units) = (parts.next()?.into(), parts.next()?.parse().ok()?);
    let mut level =
        || parts.next().filter(|part| !part.is_empty()).map(str::parse).transpose().ok();
    Some(Booking::Position { symbol, units, stop: level()?, target: level()? })
}
