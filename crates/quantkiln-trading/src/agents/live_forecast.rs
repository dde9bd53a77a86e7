//! A forecast made a bar at a time.

use quantkiln_core::Device;
use quantkiln_data::{Panel, Session, clean_prices};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tcn_rv::{LastClose, StepperState, Steppers};

use super::{Forecast, from_json};
use crate::{OHLC, Result, error::require, playbook::LiveForecast, present};

/// Each asset's open, high, low and close.
type Prices = Vec<[Option<f64>; 4]>;

pub(super) struct Stepping {
    forecast: Forecast,
    like: Panel,
    /// Whether the model reads days, and the bars are shorter.
    by_day: bool,
    steppers: Steppers,
    memory: Memory,
}

#[derive(Default, Serialize, Deserialize)]
struct Memory {
    #[serde(default)]
    closes: Vec<LastClose>,
    /// In place of those, version 1 kept the latest rows.
    #[serde(default, skip_serializing)]
    recent: Vec<Prices>,
    /// The date that is not over yet, and its prices so far.
    today: Option<(Option<i64>, Prices)>,
    latest: Vec<Option<f64>>,
    /// Each asset's extra inputs in the row that is not finished.
    #[serde(default)]
    inputs: Vec<Option<f64>>,
}

impl Stepping {
    pub fn new(forecast: &Forecast, like: &Panel, by_day: bool) -> Result<Self> {
        let steppers = forecast.model.steppers(like, Device::Cpu)?;
        let (latest, closes) =
            (vec![None; like.assets()], vec![LastClose::default(); like.assets()]);
        let inputs = vec![None; like.assets() * forecast.model.inputs().count()];
        let memory = Memory { latest, closes, inputs, ..Memory::default() };
        Ok(Self { forecast: forecast.clone(), like: like.clone(), by_day, steppers, memory })
    }

    fn note_inputs(&mut self, value: &impl Fn(&str, usize) -> f64) {
        let cells = (0..self.like.assets())
            .flat_map(|asset| self.forecast.model.inputs().map(move |name| value(name, asset)));
        self.memory
            .inputs
            .iter_mut()
            .zip(cells)
            .for_each(|(last, new)| *last = present(new).or(*last));
    }

    /// Gives the model a finished row.
    fn finish(&mut self, time: i64, row: Prices, forecasts: bool) -> Result<()> {
        let (Memory { closes, latest, inputs, .. }, Forecast { estimator, overnight, .. }) =
            (&mut self.memory, &self.forecast);
        let inputs: Vec<f64> =
            inputs.iter_mut().map(|own| own.take().unwrap_or(f64::NAN)).collect();
        let width = inputs.len() / row.len();
        let measure = |(asset, (last, prices)): (usize, (&mut LastClose, [Option<f64>; 4]))| {
            let prices = prices.map(|price| price.unwrap_or(f64::NAN));
            let [variance, change] = estimator.measure_next(last, time, prices, *overnight);
            (variance, change, &inputs[asset * width..][..width])
        };
        let row: Vec<_> = closes.iter_mut().zip(row).enumerate().map(measure).collect();
        if !forecasts {
            return Ok(self.steppers.observe(time, &row)?);
        }
        for (latest, new) in latest.iter_mut().zip(self.steppers.push(time, &row)?) {
            *latest = new.map(f64::sqrt).or(*latest);
        }
        Ok(())
    }
}

impl LiveForecast for Stepping {
    fn push(
        &mut self,
        time: i64,
        columns: &[(&str, &[f64])],
        known: Option<&[f64]>,
    ) -> Result<Vec<f64>> {
        let value = |name: &str, asset: usize| {
            columns.iter().find(|own| own.0 == name).map_or(f64::NAN, |own| own.1[asset])
        };
        let prices = |asset| clean_prices(OHLC.map(|name| value(name, asset))).map(present);
        let bar: Prices = (0..self.like.assets()).map(prices).collect();
        let has_bars: Vec<bool> = bar.iter().map(|own| own.iter().any(Option::is_some)).collect();
        if self.by_day {
            let date = Session::all_day().date_of(time, self.like.zone());
            if let Some((ended, day)) = self.memory.today.take_if(|(own, _)| *own != date) {
                self.finish(ended.unwrap_or(time), day, known.is_none())?;
            }
            self.note_inputs(&value);
            let (_, day) =
                self.memory.today.get_or_insert_with(|| (date, vec![[None; 4]; bar.len()]));
            let combiners: [fn(f64, f64) -> f64; 4] =
                [|first, _| first, f64::max, f64::min, |_, last| last];
            for ((so_far, &new), combine) in
                day.iter_mut().flatten().zip(bar.iter().flatten()).zip(combiners.iter().cycle())
            {
                *so_far = so_far.iter().copied().chain(new).reduce(combine);
            }
        } else {
            self.note_inputs(&value);
            self.finish(time, bar, known.is_none())?;
        }
        for (latest, &known) in self.memory.latest.iter_mut().zip(known.unwrap_or_default()) {
            *latest = present(known).or(*latest);
        }
        let latest = self.memory.latest.iter().zip(has_bars);
        Ok(latest.map(|(latest, has_bar)| latest.filter(|_| has_bar).unwrap_or(f64::NAN)).collect())
    }

    fn state(&self) -> Value {
        json!((&self.memory, self.steppers.states()))
    }

    fn restore(&mut self, state: Value) -> Result<()> {
        let (mut memory, states): (Memory, Vec<StepperState>) = from_json(state)?;
        if memory.closes.is_empty() {
            let last = |asset| {
                memory
                    .recent
                    .iter()
                    .rev()
                    .find_map(|row| row.get(asset).and_then(|own: &[_; 4]| own[3]))
            };
            let closes = (0..self.like.assets())
                .map(|asset| last(asset).map(LastClose::at).unwrap_or_default());
            memory.closes = closes.collect();
        }
        let lengths = [memory.latest.len(), memory.closes.len(), states.len()];
        let fits = memory
            .today
            .iter()
            .map(|(_, day)| day.len())
            .chain(lengths)
            .all(|len| len == self.like.assets());
        require(
            fits && memory.inputs.len() == self.memory.inputs.len(),
            "the saved state does not fit the forecast model",
        )?;
        self.steppers.restore(states)?;
        self.memory = memory;
        Ok(())
    }
}
