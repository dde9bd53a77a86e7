//! What a bar must be like. All of it is checked before anything changes.

use quantkiln_data::{Bar, Session, format_time};

use super::Live;
use crate::{DAY, Error, OHLC, Result};

/// Under a year, to catch a mistyped one. Every true bar after it would be late.
const LONGEST_GAP: i64 = 360 * DAY;

impl Live {
    pub(super) fn asset(&self, symbol: &str) -> Result<usize> {
        let exact = self.symbols().iter().position(|own| own == symbol);
        let place = exact
            .or_else(|| self.symbols().iter().position(|own| own.eq_ignore_ascii_case(symbol)));
        place.ok_or_else(|| {
            Error::Rejected(format!(
                "the session does not trade `{symbol}`, which it was not started with"
            ))
        })
    }

    /// The bar's asset, and its value in each of the bundle's columns.
    pub(super) fn read(&self, bar: &Bar) -> Result<(usize, Vec<f64>)> {
        let asset = match (bar.symbol(), self.symbols().len()) {
            (Some(symbol), _) => self.asset(symbol)?,
            (None, 1) => 0,
            (None, count) => {
                return Err(Error::Rejected(format!(
                    "the bar has no symbol, and the session trades {count}"
                )));
            }
        };
        let value = |name: &String| {
            bar.value(name)
                .ok_or_else(|| Error::Rejected(format!("the bar lacks the column `{name}`")))
        };
        let values = self.bundle.columns().iter().map(value).collect::<Result<Vec<_>>>()?;
        self.check_values(bar.time(), asset, &values)?;
        self.check_clock(bar)?;
        Ok((asset, values))
    }

    /// A local time among UTC ones, or the reverse, is hours out.
    fn check_clock(&self, bar: &Bar) -> Result<()> {
        let intraday = self.bundle.interval().is_some_and(|interval| interval.is_intraday());
        let fault = match (bar.is_utc(), self.zone()) {
            (true, None) if intraday => {
                "has an offset, and the session's bars had none; give local times with no offset"
            }
            (false, Some(_)) if intraday => {
                "has no offset, and the session's bars had one; add it, or tell the reader the zone"
            }
            _ => return Ok(()),
        };
        Err(Error::Rejected(format!("the bar of {} {fault}", format_time(bar.time()))))
    }

    pub(super) fn check_values(&self, time: i64, asset: usize, values: &[f64]) -> Result<()> {
        let place = |wanted: &str| self.bundle.columns().iter().position(|name| name == wanted);
        let prices @ [_, high, low, _] =
            OHLC.map(|name| place(name).map_or(f64::NAN, |place| values[place]));
        let fault = match () {
            _ if values.iter().any(|value| value.is_infinite()) => "an infinite value",
            _ if prices.iter().any(|&price| price < 0.0) => "a negative price",
            _ if high < low => "a high below its low",
            _ => return Ok(()),
        };
        Err(Error::Rejected(format!(
            "the bar of {} at {} has {fault}",
            self.symbols()[asset],
            format_time(time)
        )))
    }

    pub(super) fn check_time(&self, time: i64, latest: Option<i64>) -> Result<()> {
        let refuse =
            |why: String| Err(Error::Rejected(format!("the bar of {} {why}", format_time(time))));
        let step = match latest {
            Some(latest) if time < latest => return Err(Error::Late { time, latest }),
            Some(latest) if time == latest => {
                return refuse("differs from the one that was taken for that time".into());
            }
            latest => latest.map(|latest| time.saturating_sub(latest)),
        };
        let Some(interval) = self.bundle.interval() else { return Ok(()) };
        if let Some(step) = step.filter(|&step| step > LONGEST_GAP.max(2 * interval.nanos())) {
            return refuse(format!(
                "comes {} days after the last; give the bars between, or start a new session",
                step / DAY
            ));
        }
        // A change of clocks, a short month, a holiday or a day's end can bring two bars closer.
        let within_a_day = latest.is_some_and(|latest| self.date(latest) == self.date(time));
        let too_soon = step.is_some_and(|step| match within_a_day {
            true => step < interval.nanos() && step + DAY / 24 != interval.nanos(),
            false => step <= interval.nanos() / 2,
        });
        let is_a_date = time % DAY == 0;
        let follows_a_date = is_a_date && step.is_some_and(|step| step % DAY == 0);
        match too_soon || if interval.is_intraday() { follows_a_date } else { !is_a_date } {
            true => refuse(format!("is not one of {interval}, which the strategy was made for")),
            false => Ok(()),
        }
    }

    fn date(&self, time: i64) -> Option<i64> {
        Session::all_day().date_of(time, self.layout.zone())
    }

    pub(super) fn skipped_bars(&self, time: i64) -> u64 {
        match self.last_time().zip(self.bundle.interval()) {
            Some((last, interval)) if self.date(last) == self.date(time) => {
                (time.abs_diff(last) / interval.nanos().unsigned_abs()).saturating_sub(1)
            }
            _ => 0,
        }
    }
}
