//! Whether the network's gain in validation is more than chance would give.

use std::{collections::BTreeMap, ops::Range};

use super::{forecaster::Description, history::History};
use crate::{Result, evaluation::diebold_mariano, nn::SeriesNetwork};

/// The Diebold-Mariano statistic of the base's loss less the whole model's, on the origins in `rows`
/// whose outcome is known before row `next_period`.
pub(super) fn of_gain(
    description: &Description,
    network: &mut dyn SeriesNetwork,
    history: &History,
    rows: Range<usize>,
    next_period: usize,
) -> Result<Option<f64>> {
    let quantity = description.target.quantity();
    let mut gains: BTreeMap<usize, (f64, f64)> = BTreeMap::new();
    for (asset, series) in history.series.iter().enumerate() {
        let days = series.purged(rows.clone(), next_period);
        let forecasts = description.forecast(network, history, asset, days.clone())?;
        for (index, forecast) in days.zip(forecasts) {
            let day = history.day(asset, index);
            if day.label.is_nan() {
                continue;
            }
            let loss = |linked| quantity.loss(quantity.unlink(day.label), quantity.unlink(linked));
            let (sum, count) = gains.entry(series.rows[index]).or_default();
            *sum += loss(description.base.forecast(day.anchors, day.features)) - loss(forecast);
            *count += 1.0;
        }
    }
    let by_row: Vec<f64> = gains.into_values().map(|(sum, count)| sum / count).collect();
    Ok(diebold_mariano(&by_row, description.target.horizon()))
}
