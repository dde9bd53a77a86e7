//! Reading bars to trade on, and choosing their rows by date.

use std::{ops::Range, path::Path, str::FromStr};

use quantkiln::{
    Progress,
    data::{Interval, LoadOptions, Panel, Zone, format_time, parse_time},
};

use super::Result;

const DAY: i64 = 86_400_000_000_000;

/// The reader's options, from settings such as `date-order=dmy`.
pub fn options(settings: &[String]) -> Result<LoadOptions> {
    let mut settings = settings.iter();
    Ok(settings
        .try_fold(LoadOptions::default(), |options, setting| options.with_setting(setting))?)
}

/// Bars from files, adjusted where there is an adjusted close, and then resampled.
pub fn load(
    path: &Path,
    options: &LoadOptions,
    resampling: Option<Interval>,
    progress: &Progress,
) -> Result<Panel> {
    let bars = as_traded(path, options, progress)?.adjusted()?;
    Ok(match resampling {
        Some(interval) => bars.resample(interval)?,
        None => bars,
    })
}

/// Bars from files, which are still to be adjusted.
pub fn as_traded(path: &Path, options: &LoadOptions, progress: &Progress) -> Result<Panel> {
    let loaded = options.load(path)?;
    progress.note(&loaded.account().to_string());
    if loaded.panel().column("adj_close").is_some() {
        progress.note("Prices are adjusted for splits and dividends, from the adjusted close.");
    }
    Ok(loaded.into_panel())
}

/// A date or a time from the command line. One with no offset is on the data's own clock.
#[derive(Clone, Copy, Debug)]
pub struct When {
    time: i64,
    is_local: bool,
    /// A date stands for the whole of its day.
    length: i64,
}

impl When {
    /// A time as a panel has it.
    pub fn exactly(time: i64) -> Self {
        Self { time, is_local: false, length: 1 }
    }

    /// Where it starts and ends among the times of these bars.
    fn among(self, bars: &Panel) -> Range<i64> {
        self.on(bars.zone().filter(|_| !bars.is_daily()))
    }

    fn on(self, zone: Option<&Zone>) -> Range<i64> {
        let place =
            |time: i64| zone.filter(|_| self.is_local).map_or(time, |zone| zone.to_utc(time));
        place(self.time)..place(self.time.saturating_add(self.length))
    }

    /// The row of its start or its end, unless that cuts an asset's bars elsewhere than its own clock does.
    fn row(self, bars: &Panel, edge: fn(Range<i64>) -> i64) -> Result<usize> {
        let row = bars.row_at(edge(self.among(bars)));
        let differs = |&asset: &usize| {
            let own = bars.row_at(edge(self.on(bars.zone_of(asset))));
            (row.min(own)..row.max(own)).any(|row| bars.calendar().has_bar(row, asset))
        };
        match (0..if bars.is_daily() { 0 } else { bars.assets() }).find(differs) {
            Some(asset) => Err(format!(
                "{} is another time for `{}` than for the others; give a time with an offset, as in 2024-03-01T00:00Z",
                format_time(self.time),
                bars.symbols()[asset]
            )
            .into()),
            None => Ok(row),
        }
    }
}

impl FromStr for When {
    type Err = quantkiln::data::Error;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        let (time, clock) = (parse_time(text)?, text.split_once(':').map(|(_, rest)| rest));
        let has_offset = clock.is_some_and(|rest| rest.contains(['+', '-', 'Z', 'z', 'T']));
        let length = if clock.is_none() && time % DAY == 0 { DAY } else { 1 };
        Ok(Self { time, is_local: !has_offset, length })
    }
}

/// The rows from one time to another, both included.
pub fn rows(bars: &Panel, from: Option<When>, to: Option<When>) -> Result<Range<usize>> {
    let start = from.map_or(Ok(0), |from| from.row(bars, |span| span.start))?;
    let rows = start..to.map_or(Ok(bars.rows()), |to| to.row(bars, |span| span.end))?;
    match (bars.times().first(), bars.times().last()) {
        _ if rows.len() >= 2 => Ok(rows),
        (Some(&first), Some(&last)) => Err(format!(
            "there are under two bars to trade from {} to {}; the data runs from {} to {}",
            format_time(from.map_or(first, |from| from.time)),
            format_time(to.map_or(last, |to| to.time)),
            format_time(first),
            format_time(last)
        )
        .into()),
        _ => Err("the data has no bars".into()),
    }
}
