use quantkiln_core::Device;
use quantkiln_runtime::internal::{Effort, open_for};
use serde::{Deserialize, Serialize};

use super::{
    Forecaster,
    features::{Anchors, Tracker},
    forecaster::Description,
};
use crate::{
    Error, Result,
    error::require,
    forecasts::Errors,
    nn::{self, SeriesNetwork},
    own_year::OwnYear,
    series::WARM_UP,
};

const STATE_VERSION: u32 = 2;

/// One asset's forecasts a day at a time, in bounded memory. They are those of
/// [`Forecaster::predict`] on the same days, to the rounding of f32.
pub struct Stepper {
    description: Description,
    network: Box<dyn SeriesNetwork>,
    state: StepperState,
    /// That of the next day.
    time: Option<i64>,
}

/// Everything that a [`Stepper`] has taken in, to store beside other state.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StepperState {
    version: u32,
    tracker: Tracker,
    days: usize,
    /// The standardised features of the days that the network sees.
    window: Vec<f32>,
    #[serde(default)]
    year: OwnYear,
}

impl Forecaster {
    /// Starts an asset with no history. Push all the days that there are, oldest first.
    /// [`Device::Auto`] is the CPU, as one day never repays a GPU.
    pub fn stepper(&self, device: Device) -> Result<Stepper> {
        let description = self.description.clone();
        let state = StepperState {
            version: STATE_VERSION,
            tracker: Tracker::new(&description.inputs),
            days: 0,
            year: OwnYear::default(),
            window: vec![0.0; description.network.receptive_field() * description.scaler.width()],
        };
        let opened = open_for(device, Effort::default())?;
        let network = nn::series_network(&opened, &description.network, &self.weights, 1)?;
        Ok(Stepper { network, state, description, time: None })
    }
}

impl Stepper {
    /// Gives the time of the next day, from which the asset's [own year](crate::Target::with_own_years)
    /// follows. With no times, the year is the usual one of the model's training.
    pub fn at(&mut self, time: i64) -> &mut Self {
        self.time = Some(time);
        self
    }

    /// Takes a day's value of the target column, its log return and its
    /// [extra inputs](Forecaster::inputs), with NaN for any that is missing.
    ///
    /// The forecast is in the target's terms, so the volatility is the root of one of `rv`.
    /// There is no forecast in the first 21 days, nor for a day with no value, which is passed over.
    pub fn push(&mut self, value: f64, log_return: f64, inputs: &[f64]) -> Result<Option<f64>> {
        let Some((anchors, features, year)) = self.take(value, log_return, inputs)? else {
            return Ok(None);
        };
        let Description { target, base, .. } = &self.description;
        let correction = f64::from(self.network.corrections(self.state.window.clone())?[0]);
        let linked = base.forecast(anchors, &features) + base.unit * correction;
        let forecast = target.quantity().unlink(linked) * year;
        if target.counts(forecast) {
            Ok(Some(forecast))
        } else {
            Err(Error::NotFinite("the forecast".into()))
        }
    }

    /// As [`push`](Self::push), for a day of history that needs no forecast. It is far quicker.
    pub fn observe(&mut self, value: f64, log_return: f64, inputs: &[f64]) -> Result<()> {
        self.take(value, log_return, inputs).map(drop)
    }

    /// What a forecast needs, if this day gets one.
    fn take(
        &mut self,
        value: f64,
        log_return: f64,
        inputs: &[f64],
    ) -> Result<Option<(Anchors, Vec<f32>, f64)>> {
        let (Description { target, scaler, .. }, state) = (&self.description, &mut self.state);
        let (wanted, time) = (self.description.inputs.len(), self.time.take());
        require(
            inputs.len() == wanted,
            &format!("the model takes {wanted} extra inputs, and got {}", inputs.len()),
        )?;
        if !target.counts(value) {
            require(
                !(value.is_finite() && value < 0.0),
                &format!("`{}` cannot be negative", target.column()),
            )?;
            return Ok(None);
        }
        let (mut features, width) = (Vec::new(), scaler.width());
        let log_return = if log_return.is_finite() { log_return } else { 0.0 };
        let extras = inputs.iter().copied();
        let anchors = state.tracker.push(target, value, log_return, extras, &mut features);
        state.window.rotate_left(width);
        let newest = state.window.len() - width;
        scaler.apply(&features, &mut state.window[newest..]);
        state.days += 1;
        let year =
            time.filter(|_| target.has_own_years()).map_or(1.0, |at| state.year.push(at, target));
        Ok((state.days >= WARM_UP).then_some((anchors, features, year)))
    }

    /// A copy of the state.
    pub fn state(&self) -> StepperState {
        self.state.clone()
    }

    /// Goes on from the state of another stepper of the same model.
    pub fn restore(&mut self, state: StepperState) -> Result<()> {
        require(state.version <= STATE_VERSION, "the stepper's state is from a later release")?;
        require(
            state.window.len() == self.state.window.len()
                && state.tracker.extras() == self.description.inputs.len(),
            "the stepper's state is of another model",
        )?;
        self.state = StepperState { version: STATE_VERSION, ..state };
        Ok(())
    }

    /// As [`Forecasts::interval`](crate::Forecasts::interval).
    pub fn interval(&self, forecast: f64, level: f64) -> Result<[f64; 2]> {
        let Description { errors, target, .. } = &self.description;
        Errors::interval_of(errors.as_ref(), forecast, level, target)
    }
}

impl std::fmt::Debug for Stepper {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Stepper").field("days", &self.state.days).finish_non_exhaustive()
    }
}
