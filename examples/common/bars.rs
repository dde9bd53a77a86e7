//! Reading bars to trade on, and choosing their rows by date.

use std::{ops::Range, path::Path};

use quantkiln::{
    Progress,
    data::{Interval, LoadOptions, Panel, format_time},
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
    let loaded = options.load(path)?;
    progress.note(&loaded.account().to_string());
    let mut bars = loaded.into_panel();
    if bars.column("adj_close").is_some() {
        bars = bars.adjusted()?;
        progress.note("Prices are adjusted for splits and dividends, from the adjusted close.");
    }
    Ok(match resampling {
        Some(interval) => bars.resample(interval)?,
        None => bars,
    })
}

/// The rows from one time to another, both included. A date stands for the whole of its day.
pub fn rows(bars: &Panel, from: Option<i64>, to: Option<i64>) -> Result<Range<usize>> {
    let after = |to: i64| to.saturating_add(if to % DAY == 0 { DAY } else { 1 });
    let start = from.map_or(0, |from| bars.row_at(from));
    let rows = start..to.map_or(bars.rows(), |to| bars.row_at(after(to)));
    match (bars.times().first(), bars.times().last()) {
        _ if rows.len() >= 2 => Ok(rows),
        (Some(&first), Some(&last)) => Err(format!(
            "there are under two bars to trade from {} to {}; the data runs from {} to {}",
            format_time(from.unwrap_or(first)),
            format_time(to.unwrap_or(last)),
            format_time(first),
            format_time(last)
        )
        .into()),
        _ => Err("the data has no bars".into()),
    }
}
