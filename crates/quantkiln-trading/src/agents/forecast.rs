use std::{path::Path, sync::Arc};

use quantkiln_core::{Device, Progress, run_folder::names};
use quantkiln_data::{Interval, Panel, Session, TimeSplit};
use serde_json::{Value, json};
use tcn_rv::{
    Baseline, Forecaster, Forecasts, Measuring, Quantity, RangeEstimator, SavedModel, SeriesConfig,
    Trained,
};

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
    training: Option<Arc<Trained<Forecaster>>>,
}

/// A [`Forecast`]'s work on some bars.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Forecasted {
    /// The bars with the column `forecast`, out of sample throughout.
    pub bars: Panel,
    /// What the model read.
    pub measures: Panel,
    /// What it gave, also for the rows that it learned from.
    pub forecasts: Forecasts,
}

impl Forecast {
    /// From a model that was trained on [this estimator's measures](RangeEstimator::measure). Any
    /// extra inputs are read from the bars' columns of those names.
    pub fn new(model: &Forecaster, estimator: RangeEstimator, overnight: bool) -> Result<Self> {
        let target = model.target();
        require(
            target.column() == "rv" && target.quantity() == Quantity::Variance,
            "a playbook's forecast must be of the variance `rv`",
        )?;
        Ok(Self { model: model.clone(), estimator, overnight, training: None })
    }

    /// The series model in a run's folder: that of `volatility train`, a pipeline or a backtest.
    pub fn load(folder: impl AsRef<Path>) -> Result<Self> {
        let SavedModel::Series(model, measuring) = SavedModel::load(folder)? else {
            return Err(Error::Invalid(
                "a strategy's forecast reads bars, and this model reads ticks".into(),
            ));
        };
        let (estimator, overnight) = measuring.ranges()?;
        Self::new(&model, estimator, overnight)
    }

    /// Trains a model of `config`'s target on all of `bars`, with the last quarter for validation. It
    /// measures by Garman-Klass plus the overnight move. Intraday bars become days, unless the target's
    /// year is one of intraday bars. If `progress` is asked to stop, the result is the model so far.
    pub fn train(
        bars: &Panel,
        config: &SeriesConfig,
        device: Device,
        progress: &Progress,
    ) -> Result<Self> {
        let by_day = !bars.is_daily() && config.target().year() <= 366.0;
        let days = if by_day { bars.resample(Interval::DAY)? } else { bars.clone() };
        let (estimator, rows) = (RangeEstimator::GarmanKlass, days.rows());
        require(
            rows >= FEWEST_DAYS,
            &format!(
                "a volatility model needs at least {FEWEST_DAYS} days to learn from, and there are {rows}"
            ),
        )?;
        let split =
            TimeSplit::without_test(rows, Self::validation_start(rows), config.target().horizon())?;
        let config = &config.clone().with_target(config.target().clone().with_night(Some(true)));
        let measures = with_inputs(estimator.measure(&days, true)?, &days, config.inputs())?;
        let trained = tcn_rv::train(&measures, &split, config, device, progress)?;
        let forecast = Self::new(trained.model(), estimator, true)?;
        Ok(Self { training: Some(trained.into()), ..forecast })
    }

    /// The row at which [`train`](Self::train) starts to validate, among so many.
    pub fn validation_start(rows: usize) -> usize {
        rows - rows / 4
    }

    /// The record of its training, if it came from [`train`](Self::train).
    pub fn training(&self) -> Option<&Trained<Forecaster>> {
        self.training.as_deref()
    }

    /// Writes the model and how it measures in a folder, as [`load`](Self::load) reads them.
    pub fn save(&self, folder: impl AsRef<Path>) -> Result<()> {
        ForecastModel::save(
            self,
            folder.as_ref(),
            if self.model.is_synthetic() { names::SYNTHETIC } else { "" },
        )
    }

    /// The bars with the column `forecast`.
    pub fn add_to(&self, bars: &Panel) -> Result<Panel> {
        Ok(bars.clone().with_column(FORECAST, self.column(bars)?)?)
    }

    /// As [`add_to`](Self::add_to), but out of sample throughout, for a model that learns from it.
    ///
    /// Where this model has seen the outcomes, one with no network stands in, fitted only on earlier days
    /// and again whenever they have grown by half. Before the first fit, the last month's volatility does.
    pub fn add_out_of_sample_to(&self, bars: &Panel) -> Result<Panel> {
        Ok(self.run(bars)?.bars)
    }

    /// As [`add_out_of_sample_to`](Self::add_out_of_sample_to), with what that computes on the way.
    pub fn run(&self, bars: &Panel) -> Result<Forecasted> {
        let (measures, forecasts) = self.predict(bars)?;
        let (mut all, assets) = (forecasts.volatilities()?, measures.assets());
        let seen = measures.row_at(self.model.last_seen().saturating_add(1));
        let (mut start, mut end) = (0, FEWEST_DAYS.min(seen));
        while start < seen {
            let known = self.refitted(&measures.slice_rows(0..end)?, start)?;
            all[start * assets..end * assets].copy_from_slice(&known[start * assets..]);
            (start, end) = (end, (end + end / 2).min(seen));
        }
        let bars = bars.clone().with_column(FORECAST, self.spread(bars, measures.times(), &all))?;
        Ok(Forecasted { bars, measures, forecasts })
    }

    /// Volatilities from a fit on the first `rows`.
    fn refitted(&self, measures: &Panel, rows: usize) -> Result<Vec<f64>> {
        let target = self.model.target();
        if rows > 2 * target.horizon() {
            let split = TimeSplit::without_validation(measures.rows(), rows, target.horizon())?;
            let config = SeriesConfig::default().with_target(target.clone()).with_epochs(0);
            let config = config.with_channels(4).with_blocks(1).with_seeds(1);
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

    fn is_by_day(&self, bars: &Panel) -> bool {
        self.model.is_daily() && !bars.is_daily()
    }

    /// The bars' measures, and the forecasts from them.
    fn predict(&self, bars: &Panel) -> Result<(Panel, Forecasts)> {
        let is_read =
            |name: &str| OHLC.contains(&name) || self.model.inputs().any(|own| own == name);
        let prices = bars.only_columns(is_read).with_zone(bars.zone().cloned());
        let source = if self.is_by_day(bars) { prices.resample(Interval::DAY)? } else { prices };
        let measures = self.estimator.measure(&prices_of(&source), self.overnight)?;
        let measures = with_inputs(measures, &source, self.model.inputs())?;
        // The network is small, and on the CPU a live session rounds it alike.
        let forecasts = self.model.predict(&measures, Device::Cpu)?;
        Ok((measures, forecasts))
    }

    /// Gives each bar the latest of the volatilities that were forecast at these times.
    fn spread(&self, bars: &Panel, times: &[i64], volatilities: &[f64]) -> Vec<f64> {
        let (by_day, assets, bars) = (self.is_by_day(bars), bars.assets(), prices_of(bars));
        let mut made = times.iter().zip(volatilities.chunks(assets)).peekable();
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
        column
    }
}

/// The measures, with these columns of the bars that they were made from.
fn with_inputs<'a>(
    measures: Panel,
    bars: &Panel,
    mut inputs: impl Iterator<Item = &'a str>,
) -> Result<Panel> {
    inputs.try_fold(measures, |measures, name| {
        require(
            measures.column(name).is_none(),
            &format!("a playbook's forecast takes its extra inputs from the bars, and `{name}` is a measure"),
        )?;
        let values = bars.column(name).ok_or_else(|| {
            Error::Invalid(format!("the volatility model needs `{name}` as a column of the bars; join it to them"))
        })?;
        Ok(measures.with_column(name, values)?)
    })
}

/// A live session has one clock, by which all days end.
fn prices_of(bars: &Panel) -> Panel {
    bars.only_columns(|name| OHLC.contains(&name)).with_zone(bars.zone().cloned())
}

impl ForecastModel for Forecast {
    fn column(&self, bars: &Panel) -> Result<Vec<f64>> {
        if bars.rows() == 0 {
            return Ok(Vec::new());
        }
        let (measures, forecasts) = self.predict(bars)?;
        Ok(self.spread(bars, measures.times(), &forecasts.volatilities()?))
    }

    fn last_seen(&self) -> i64 {
        self.model.last_seen()
    }

    fn includes_overnight(&self) -> bool {
        self.overnight
    }

    fn inputs(&self) -> Vec<&str> {
        self.model.inputs().collect()
    }

    fn live(&self, like: &Panel, intraday: bool) -> Result<Box<dyn LiveForecast>> {
        Ok(Box::new(Stepping::new(self, like, intraday && self.model.is_daily())?))
    }

    fn encode(&self) -> Result<(Value, Vec<u8>)> {
        Ok((json!((self.estimator, self.overnight)), self.model.to_bytes()?))
    }

    fn save(&self, folder: &Path, label: &str) -> Result<()> {
        let measuring = Measuring::of_ranges(self.estimator, self.overnight, self.model.interval());
        measuring.save(folder.join(names::MEASURING))?;
        Ok(self.model.save(folder.join(format!("{label}{}", names::FORECASTER)))?)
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
