use std::sync::Arc;

use quantkiln_core::{Device, Progress};
use quantkiln_data::{Interval, Panel, Session, TimeSplit};
use serde_json::{Value, json};
use tcn_rv::{Baseline, Forecaster, Quantity, RangeEstimator, SeriesConfig, Target};

use super::{from_json, live_forecast::Stepping};
use crate::{
    Error, FORECAST, OHLC, Playbook, Result,
    error::require,
    playbook::{ForecastModel, LiveForecast},
};

/// The days that a model needs to learn from.
const FEWEST_DAYS: usize = 150;

/// A volatility model that reads bars, and gives formulas the column `forecast`: each asset's yearly
/// volatility, as last forecast. A daily forecast reaches intraday bars only on the next day.
#[derive(Clone, Debug)]
pub struct Forecast {
    pub(super) model: Forecaster,
    pub(super) estimator: RangeEstimator,
    pub(super) overnight: bool,
}

impl Forecast {
    /// From a model that was trained on [this estimator's measures](RangeEstimator::measure), with no
    /// extra inputs.
    pub fn new(model: &Forecaster, estimator: RangeEstimator, overnight: bool) -> Result<Self> {
        let target = model.target();
        require(
            target.column() == "rv"
                && target.quantity() == Quantity::Variance
                && model.inputs().next().is_none(),
            "a playbook's forecast must be of the variance `rv`, with no extra inputs",
        )?;
        Ok(Self { model: model.clone(), estimator, overnight })
    }

    /// Trains a model of the next 21 days on all of `bars`, as days, with the last fifth for
    /// validation. It measures by Garman-Klass plus the overnight move. `config`'s target is replaced.
    pub fn train(
        bars: &Panel,
        config: &SeriesConfig,
        device: Device,
        progress: &Progress,
    ) -> Result<Self> {
        let days = if bars.is_daily() { bars.clone() } else { bars.resample(Interval::DAY)? };
        let (estimator, rows) = (RangeEstimator::GarmanKlass, days.rows());
        let target = Target::default();
        require(
            rows >= FEWEST_DAYS,
            &format!(
                "a volatility model needs at least {FEWEST_DAYS} days to learn from, and there are {rows}"
            ),
        )?;
        // A split must have a test period, which is the last day here.
        let split = TimeSplit::at(rows, rows - rows / 5, rows - 1, target.horizon())?;
        let measures = estimator.measure(&days, true)?;
        let trained = tcn_rv::train(
            &measures,
            &split,
            &config.clone().with_target(target),
            device,
            progress,
        )?;
        if trained.was_stopped() {
            return Err(Error::Stopped);
        }
        Self::new(trained.model(), estimator, true)
    }

    /// The bars with the column `forecast`.
    pub fn add_to(&self, bars: &Panel) -> Result<Panel> {
        Ok(bars.clone().with_column(FORECAST, self.column(bars)?)?)
    }

    /// As [`add_to`](Self::add_to), but out of sample throughout, for a model that learns from it.
    ///
    /// Where this model has seen the outcomes, its linear base stands in, fitted only on earlier days
    /// and again whenever they have grown by half. Before the first fit, the last month's volatility does.
    pub fn add_out_of_sample_to(&self, bars: &Panel) -> Result<Panel> {
        let column = self.spread(bars, |measures| {
            let (mut all, assets) = (self.predict(measures)?, measures.assets());
            let seen = measures.row_at(self.model.last_seen().saturating_add(1));
            let (mut start, mut end) = (0, FEWEST_DAYS.min(seen));
            while start < seen {
                let known = self.refitted(&measures.slice_rows(0..end)?, start)?;
                all[start * assets..end * assets].copy_from_slice(&known[start * assets..]);
                (start, end) = (end, (end + end / 2).min(seen));
            }
            Ok(all)
        })?;
        Ok(bars.clone().with_column(FORECAST, column)?)
    }

    /// Volatilities from a fit on the first `rows`.
    fn refitted(&self, measures: &Panel, rows: usize) -> Result<Vec<f64>> {
        let target = self.model.target();
        if rows > 2 * target.horizon() {
            let split = TimeSplit::without_validation(measures.rows(), rows, target.horizon())?;
            let config = SeriesConfig::default().with_target(target.clone()).with_epochs(0);
            let config = config.with_channels(4).with_blocks(1);
            match tcn_rv::train(measures, &split, &config, Device::Cpu, &Progress::default()) {
                Ok(trained) => {
                    return Ok(trained.model().predict(measures, Device::Cpu)?.volatilities()?);
                }
                Err(tcn_rv::Error::EmptyPeriod { .. }) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(Baseline::Naive.forecast(measures, target, 0)?.into_iter().map(f64::sqrt).collect())
    }

    pub(crate) fn decode(settings: Value, weights: &[u8]) -> Result<Self> {
        let (estimator, overnight) = from_json(settings)?;
        Self::new(&Forecaster::from_bytes(weights)?, estimator, overnight)
    }

    fn predict(&self, measures: &Panel) -> Result<Vec<f64>> {
        // The network is small, and on the CPU a live session rounds it alike.
        Ok(self.model.predict(measures, Device::Cpu)?.volatilities()?)
    }

    /// Gives each bar the latest of the volatilities that `forecast` makes from the measures.
    fn spread(
        &self,
        bars: &Panel,
        forecast: impl Fn(&Panel) -> Result<Vec<f64>>,
    ) -> Result<Vec<f64>> {
        if bars.rows() == 0 {
            return Ok(Vec::new());
        }
        let (by_day, assets) = (self.model.is_daily() && !bars.is_daily(), bars.assets());
        // A live session has one clock, by which all days end.
        let bars = bars.only_columns(|name| OHLC.contains(&name)).with_zone(bars.zone().cloned());
        let source = if by_day { bars.resample(Interval::DAY)? } else { bars.clone() };
        let volatilities = forecast(&self.estimator.measure(&source, self.overnight)?)?;
        let mut made = source.times().iter().zip(volatilities.chunks(assets)).peekable();
        let (mut latest, mut column) = (vec![f64::NAN; assets], Vec::new());
        let dates = bars.trading_dates(&Session::all_day());
        for (row, (&time, date)) in bars.times().iter().zip(dates).enumerate() {
            let is_known = |stamp: i64| if by_day { Some(stamp) < date } else { stamp <= time };
            while let Some((_, new)) = made.next_if(|&(&stamp, _)| is_known(stamp)) {
                let forecasts = latest.iter_mut().zip(new).filter(|(_, new)| !new.is_nan());
                forecasts.for_each(|(latest, new)| *latest = *new);
            }
            let cells = latest.iter().zip(bars.calendar().row(row));
            column.extend(cells.map(|(&latest, &has_bar)| if has_bar { latest } else { f64::NAN }));
        }
        Ok(column)
    }
}

impl ForecastModel for Forecast {
    fn column(&self, bars: &Panel) -> Result<Vec<f64>> {
        self.spread(bars, |measures| self.predict(measures))
    }

    fn last_seen(&self) -> i64 {
        self.model.last_seen()
    }

    fn live(&self, like: &Panel, intraday: bool) -> Result<Box<dyn LiveForecast>> {
        Ok(Box::new(Stepping::new(self, like, intraday && self.model.is_daily())?))
    }

    fn encode(&self) -> Result<(Value, Vec<u8>)> {
        Ok((json!((self.estimator, self.overnight)), self.model.to_bytes()?))
    }
}

impl Playbook {
    /// Gives its formulas the column `forecast`, as for a
    /// [volatility target](Self::with_volatility_target).
    pub fn with_forecast(mut self, forecast: &Forecast) -> Self {
        self.forecast = Some(Arc::new(forecast.clone()));
        self
    }
}
