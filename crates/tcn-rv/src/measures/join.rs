use quantkiln_data::{Panel, format_time};

use crate::{DAY, Error, Result, error::require};

/// A value is not carried forward for longer than this, or than three of its usual steps.
const STALE: i64 = 10 * DAY;

/// The one of that name, or the only one, or else the close.
pub(super) fn column_for<'a>(name: &'a str, source: &'a Panel) -> &'a str {
    let only = source.column_names().next().filter(|_| source.column_names().count() == 1);
    source.column(name).map(|_| name).or(only).unwrap_or("close")
}

/// Gives each of the bars the column `name`, from `source`'s of that name, its only one, or its close.
///
/// A source of one symbol is [market-wide](join_series). One of several is matched by symbol and time, as
/// scores from another program are. No value makes a bar where there was none.
pub fn join_to_bars(bars: &Panel, name: &str, source: &Panel) -> Result<Panel> {
    let name = &name.to_lowercase();
    require(bars.column(name).is_none(), &format!("the bars already have a column `{name}`"))?;
    let column = column_for(name, source);
    let mut values = match source.assets() {
        1 => join_series(bars.clone(), name, source, column)?.require(name)?.to_vec(),
        _ => matched(bars, source, source.require(column)?)?,
    };
    values
        .iter_mut()
        .zip(bars.calendar().cells())
        .filter(|(_, has)| !**has)
        .for_each(|(own, _)| *own = f64::NAN);
    require(
        values.iter().any(|own| !own.is_nan()),
        &format!("`{name}` has no value for any of the bars; its symbols and times must be theirs"),
    )?;
    Ok(bars.clone().with_column(name, values)?)
}

fn matched(bars: &Panel, source: &Panel, column: &[f64]) -> Result<Vec<f64>> {
    require(
        bars.is_daily() == source.is_daily()
            && (bars.is_daily() || bars.zone().is_some() == source.zone().is_some()),
        "values for each symbol must have times like the bars': both dates, or both intraday on one clock",
    )?;
    let places: std::collections::HashMap<_, _> = source.symbols().iter().zip(0..).collect();
    let places: Vec<Option<usize>> =
        bars.symbols().iter().map(|own| places.get(own).copied()).collect();
    let of_row = |time: &i64| {
        let row = source.times().binary_search(time).ok();
        places.iter().map(move |place| {
            row.zip(*place).map_or(f64::NAN, |(row, place)| column[row * source.assets() + place])
        })
    };
    Ok(bars.times().iter().flat_map(of_row).collect())
}

/// Adds a market-wide series, such as VIX, to every asset of `measures` as the column `name`.
///
/// `source` has one asset. Each row gets the latest value of `column` that was known when the row
/// ended, so a daily value reaches intraday rows on the next day. Rows before the first value get none.
/// It is an error if a value would be over ten days old, and over three of the series' usual steps.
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
    let mut steps: Vec<i64> = known.array_windows().map(|[(from, _), (to, _)]| to - from).collect();
    steps.sort_unstable();
    let stale = steps.get(steps.len() / 2).map_or(0, |step| step.saturating_mul(3)).max(STALE);
    let latest = |&time: &i64| {
        let end = row_end(time);
        match known[..known.partition_point(|&(time, _)| time <= end)].last() {
            Some(&(at, _)) if end.saturating_sub(at) > stale => Err(Error::Invalid(format!(
                "the joined series `{name}` is stale: on {} its latest value is {} days old; give a file that covers the data",
                format_time(time),
                (end - at) / DAY
            ))),
            last => Ok(last.map_or(f64::NAN, |&(_, value)| value)),
        }
    };
    let values = measures.times().iter().map(latest).collect::<Result<Vec<_>>>()?;
    let values: Vec<f64> = values
        .into_iter()
        .flat_map(|value| std::iter::repeat_n(value, measures.assets()))
        .collect();
    Ok(measures.with_column(name, values)?)
}
