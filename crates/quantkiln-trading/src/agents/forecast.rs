use std::sync::Arc;

use quantkiln_core::{Device, Progress};
use quantkiln_data::{Interval, Panel, Session, TimeSplit};
use serde_json::{Value, json};
use tcn_rv::{Forecaster, Quantity, RangeEstimator, SeriesConfig, Target};

use super::{from_json, live_forecast::Stepping};
use crate::{
    Error, FORECAST, Playbook, Result,
    error::require,
    playbook::{ForecastModel, LiveForecast},
};

/// A volatility model that reads bars, and gives formulas the column `forecast`: each asset's yearly
/// volatility, as last forecast. A daily forecast reaches intraday bars only on the next day.
#[derive(Clone, Debug)]
pub struct Forecast {
    pub(super) model: Forecaster,
    estimator: RangeEstimator,
    overnight: bool,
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
        let target = Target::new(Target::default().horizon(), Target::year_of(&days))?;
        require(
            rows >= 150,
            &format!(
                "a volatility model needs at least 150 days to learn from, and there are {rows}"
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

    pub(crate) fn decode(settings: Value, weights: &[u8]) -> Result<Self> {
        let (estimator, overnight) = from_json(settings)?;
        Self::new(&Forecaster::from_bytes(weights)?, estimator, overnight)
    }

    pub(super) fn measure(&self, bars: &Panel) -> Result<Panel> {
        Ok(self.estimator.measure(bars, self.overnight)?)
    }
}

impl ForecastModel for Forecast {
    fn column(&self, bars: &Panel) -> Result<Vec<f64>> {
        if bars.rows() == 0 {
            return Ok(Vec::new());
        }
        let by_day = self.model.is_daily() && !bars.is_daily();
        let source = if by_day { bars.resample(Interval::DAY)? } else { bars.clone() };
        // The network is small, and on the CPU a live session rounds it alike.
        let forecasts = self.model.predict(&self.measure(&source)?, Device::Cpu)?;
        let mut made =
            source.times().iter().zip(forecasts.values().chunks(bars.assets())).peekable();
        let (mut latest, mut column) = (vec![f64::NAN; bars.assets()], Vec::new());
        for (&time, date) in bars.times().iter().zip(bars.trading_dates(&Session::all_day())) {
            let is_known = |stamp: i64| if by_day { Some(stamp) < date } else { stamp <= time };
            while let Some((_, variances)) = made.next_if(|&(&stamp, _)| is_known(stamp)) {
                let forecast =
                    latest.iter_mut().zip(variances).filter(|(_, variance)| !variance.is_nan());
                forecast.for_each(|(latest, variance)| *latest = variance.sqrt());
            }
            column.extend(&latest);
        }
        Ok(column)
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
