//! The bars that a new session warms up on.

use std::path::Path;

use quantkiln::{
    Progress,
    data::{Interval, LoadOptions, Panel, format_time},
};

use crate::common::{self, Result};

const DAY: i64 = 86_400_000_000_000;

/// Finished bars only: the feed will bring the one that is still open.
pub fn load(
    path: &Path,
    options: &LoadOptions,
    resampling: Option<Interval>,
    progress: &Progress,
) -> Result<Panel> {
    // The session adjusts them, so that the feed's adjusted closes go on from the history's.
    let source = common::bars::as_traded(path, options, progress)?;
    let Some(interval) = resampling else { return Ok(source) };
    let bars = source.adjusted()?.resample(interval)?;
    match bars.times().last() {
        Some(&last) if !ends_whole(&source, bars.times(), interval) => {
            let last = format_time(last);
            progress.note(&format!("The history's bar of {last} is unfinished, and is left out."));
            Ok(bars.slice_rows(0..bars.rows() - 1)?)
        }
        _ => Ok(bars),
    }
}

/// Whether the source reaches the last bar's end, or as far as it did at that hour of an earlier
/// day, since a session's last bar can be short.
fn ends_whole(source: &Panel, starts: &[i64], interval: Interval) -> bool {
    let reach = |bar: usize| {
        let end = starts.get(bar + 1).map_or(source.rows(), |&next| source.row_at(next));
        source.times()[end.saturating_sub(1)] - starts[bar]
    };
    let last = starts.len() - 1;
    let earlier = (0..last).rfind(|&bar| (starts[last] - starts[bar]) % DAY == 0);
    reach(last) + source.interval().map_or(0, Interval::nanos) >= interval.nanos()
        || earlier.is_some_and(|bar| reach(last) >= reach(bar))
}
