use std::path::Path;

use quantkiln_core::{Device, RunFolder, files::Format, run_folder::names};
use quantkiln_data::{Interval, Panel};
use quantkiln_runtime::{
    Opened, Weights,
    internal::{Effort, open_for},
};
use serde::{Deserialize, Serialize};

use super::{
    features::{self, Input, Scaler},
    history::{History, Run},
    linear::LinearBase,
};
use crate::{
    Error, Forecasts, Result, Target,
    error::require,
    forecasts::Errors,
    nn::{self, CausalTcnConfig, SeriesNetwork},
};

const FORMAT: Format = Format::new("tcn-series-model", 2);
/// Days forecast in one pass. The shape is fixed, so more data cannot change how a day is rounded.
const PASS: usize = 1024;

/// A trained series model with its scalers. It belongs to no backend, and to no particular assets.
#[derive(Clone, Debug, PartialEq)]
pub struct Forecaster {
    pub(super) description: Description,
    pub(super) weights: Weights,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Description {
    pub target: Target,
    pub inputs: Vec<Input>,
    pub network: CausalTcnConfig,
    pub scaler: Scaler,
    pub base: LinearBase,
    pub errors: Option<Errors>,
    /// Whether it learned from dates, and not from intraday bars.
    pub daily: bool,
    /// The length of those rows. Version 1 did not say.
    #[serde(default)]
    pub interval: Option<Interval>,
    /// Whether its measures had a column `return`.
    pub has_returns: bool,
    pub synthetic: bool,
    /// The time of the last row that training or validation could see.
    pub last_seen: i64,
}

impl Description {
    /// Refuses rows of another length than it learned from, whose variances it would misread.
    fn require_like(&self, measures: &Panel) -> Result<()> {
        let kind = |daily: bool| if daily { "daily" } else { "intraday" };
        let (own, given) = (kind(self.daily), kind(measures.is_daily()));
        require(
            own == given,
            &format!("the model learned from {own} rows, and these are {given}"),
        )?;
        measures.require_one_length()?;
        // Two or three rows may lie on either side of a night, which says nothing of their length.
        let Some(given) = measures.interval().filter(|_| measures.rows() > 3) else {
            return Ok(());
        };
        let own = match (self.interval, self.target.year()) {
            (Some(own), _) if own != given => format!("bars of {own}"),
            // Intraday rows in a year of days are those of a target that was left at its default.
            (None, year)
                if (self.daily || year > 366.0)
                    && (Target::year_of(measures) / year).ln().abs() > 0.6 =>
            {
                format!("bars of which {year:.0} make a year")
            }
            _ => return Ok(()),
        };
        Err(Error::Invalid(format!(
            "the model learned from {own}, and these are of {given}; give bars of its length, or resample shorter ones"
        )))
    }

    /// What [`forecast`](Self::forecast) takes.
    pub fn network(&self, opened: &Opened, weights: &Weights) -> Result<Box<dyn SeriesNetwork>> {
        nn::series_network(opened, &self.network, weights, PASS)
    }

    /// The linked forecasts of some days of one asset.
    pub fn forecast(
        &self,
        network: &mut dyn SeriesNetwork,
        history: &History,
        asset: usize,
        days: std::ops::Range<usize>,
    ) -> Result<Vec<f64>> {
        let mut forecasts = Vec::with_capacity(days.len());
        for run in Run::cut(asset, days, PASS) {
            let inputs = history.inputs(&run, &self.scaler, self.network.size().context(), PASS);
            let corrections = network.corrections(inputs)?;
            forecasts.extend(run.days.zip(corrections).map(|(day, correction)| {
                let day = history.day(asset, day);
                self.base.forecast(day.anchors, day.features)
                    + self.base.unit * f64::from(correction)
            }));
        }
        Ok(forecasts)
    }
}

impl Forecaster {
    /// What it forecasts.
    pub fn target(&self) -> &Target {
        &self.description.target
    }

    /// The columns that it takes as extra inputs, in order.
    pub fn inputs(&self) -> impl Iterator<Item = &str> {
        self.description.inputs.iter().map(|input| input.column.as_str())
    }

    /// Whether it learned from synthetic data.
    pub fn is_synthetic(&self) -> bool {
        self.description.synthetic
    }

    /// Whether it learned from daily rows, and not from intraday bars.
    pub fn is_daily(&self) -> bool {
        self.description.daily
    }

    /// The length of the rows that it learned from, if it knows that.
    pub fn interval(&self) -> Option<Interval> {
        self.description.interval.or(self.is_daily().then_some(Interval::DAY))
    }

    /// The time of the last row that its training or validation could see.
    pub fn last_seen(&self) -> i64 {
        self.description.last_seen
    }

    /// The parameters of its [`CausalTcn`](nn::CausalTcn).
    pub fn weights(&self) -> &Weights {
        &self.weights
    }

    /// Opens the device that [`predict`](Self::predict) would use.
    pub fn open(&self, measures: &Panel, device: Device) -> Result<Opened> {
        let passes = measures.rows().div_ceil(PASS) * measures.assets();
        Ok(open_for(device, Effort::of(passes as f64, self.description.network.flops(PASS), 0))?)
    }

    /// A forecast for each day and asset, from that day and the days before it.
    ///
    /// The features include means over an asset's whole history, so pass all that there is. Rows of
    /// another length than it learned from are refused.
    pub fn predict(&self, measures: &Panel, device: Device) -> Result<Forecasts> {
        let Description { target, inputs, base, errors, last_seen, .. } = &self.description;
        self.description.require_like(measures)?;
        if self.description.has_returns {
            measures.require("return")?;
        }
        let history = History::new(measures, target, inputs)?;
        let mut network = self.description.network(&self.open(measures, device)?, &self.weights)?;

        let quantity = target.quantity();
        let mut values = vec![f64::NAN; measures.rows() * measures.assets()];
        let mut linear_values = values.clone();
        for (asset, series) in history.series.iter().enumerate() {
            let origins = series.origins();
            let linked =
                self.description.forecast(&mut *network, &history, asset, origins.clone())?;
            if !linked.iter().all(|&forecast| target.counts(quantity.unlink(forecast))) {
                return Err(Error::NotFinite(format!(
                    "the forecast for {}",
                    measures.symbols()[asset]
                )));
            }
            series.scatter(&mut values, origins.clone(), |day| {
                quantity.unlink(linked[day - origins.start])
            });
            series.scatter(&mut linear_values, origins, |day| {
                let day = history.day(asset, day);
                quantity.unlink(base.forecast(day.anchors, day.features))
            });
        }
        Ok(Forecasts {
            grid: measures.without_columns(),
            values,
            linear_values: Some(linear_values),
            errors: errors.clone(),
            target: target.clone(),
            last_seen: *last_seen,
        })
    }

    /// Writes one safetensors file, atomically.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        Ok(self.weights.save(path.as_ref(), FORMAT, &self.description)?)
    }

    /// What [`save`](Self::save) would write.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        Ok(self.weights.to_bytes(FORMAT, &self.description)?)
    }

    /// Reads what [`save`](Self::save) wrote, or the series model in a run's folder.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = RunFolder::find(
            path,
            &[names::SERIES_MODEL, names::FORECASTER],
            "series model of volatility",
        )?;
        Self::checked(Weights::load(&path, FORMAT)?)
    }

    /// The reverse of [`to_bytes`](Self::to_bytes).
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Self::checked(Weights::from_bytes(bytes, FORMAT)?)
    }

    fn checked((weights, description): (Weights, Description)) -> Result<Self> {
        description.network.validate()?;
        description.target.clone().validated()?;
        let widths =
            [description.base.width(), description.scaler.width(), description.network.inputs];
        let whole = widths == [features::OWN + description.inputs.len(); 3]
            && description.errors.iter().all(Errors::is_whole);
        require(whole, "the saved model takes other features than this format has")?;
        Ok(Self { description, weights })
    }
}
