use quantkiln_data::Panel;

use crate::{DAY, Result, error::require};

/// A value is not carried forward for longer than this.
const STALE: i64 = 10 * DAY;

/// Adds a market-wide series, such as VIX, to every asset of `measures` as the column `name`.
///
/// `source` has one asset. Each row gets the latest value of `column` that was known when the row
/// ended, if that is at most ten days old. So a daily value reaches intraday rows on the next day.
pub fn join_series(measures: Panel, name: &str, source: &Panel, column: &str) -> Result<Panel> {
    require(source.assets() == 1, "a series to join must have exactly one symbol")?;
    require(
        measures.column(name).is_none(),
        &format!("the measures already have a column `{name}`"),
    )?;
    require(
        source.is_daily()
            || measures.is_daily()
            || source.zone().is_some() == measures.zone().is_some(),
        "one series has UTC offsets and the other has none, so their times cannot be compared; give both a zone",
    )?;
    let end_of = |panel: &Panel| {
        let length = panel
            .interval()
            .map_or(if panel.is_daily() { DAY } else { 0 }, |interval| interval.nanos());
        // Dates are local, so intraday times are compared with them on the local clock.
        let zone = panel
            .zone()
            .filter(|_| !panel.is_daily() && source.is_daily() != measures.is_daily())
            .cloned();
        move |time: i64| {
            zone.as_ref().map_or(time, |zone| zone.to_local(time)).saturating_add(length)
        }
    };
    let (source_end, row_end) = (end_of(source), end_of(&measures));
    let points =
        source.times().iter().zip(source.require(column)?).filter(|(_, value)| value.is_finite());
    let known: Vec<(i64, f64)> = points.map(|(&time, &value)| (source_end(time), value)).collect();
    let latest = |&time: &i64| {
        let end = row_end(time);
        let last = known[..known.partition_point(|&(time, _)| time <= end)].last();
        last.filter(|(time, _)| end.saturating_sub(*time) <= STALE)
            .map_or(f64::NAN, |&(_, value)| value)
    };
    let values = measures.times().iter().map(latest);
    let values: Vec<f64> =
        values.flat_map(|value| std::iter::repeat_n(value, measures.assets())).collect();
    Ok(measures.with_column(name, values)?)
}
