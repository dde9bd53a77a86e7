//! A forecast made a bar at a time.

use std::collections::VecDeque;

use quantkiln_core::Device;
use quantkiln_data::{Panel, Session};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tcn_rv::{Stepper, StepperState};

use super::{Forecast, from_json};
use crate::{OHLC, Result, error::require, playbook::LiveForecast};

/// A measure looks back this many rows for the last close.
const ROWS_TO_MEASURE: usize = 11;

/// Each asset's open, high, low and close.
type Prices = Vec<[Option<f64>; 4]>;

pub(super) struct Stepping {
    forecast: Forecast,
    like: Panel,
    /// Whether the model reads days, and the bars are shorter.
    by_day: bool,
    steppers: Vec<Stepper>,
    memory: Memory,
}

#[derive(Default, Serialize, Deserialize)]
struct Memory {
    recent: VecDeque<Prices>,
    /// The date that is not over yet, and its prices so far.
    today: Option<(Option<i64>, Prices)>,
    latest: Vec<Option<f64>>,
}

impl Stepping {
    pub fn new(forecast: &Forecast, like: &Panel, by_day: bool) -> Result<Self> {
        let steppers = (0..like.assets())
            .map(|_| forecast.model.stepper(Device::Cpu))
            .collect::<Result<_, _>>()?;
        let memory = Memory { latest: vec![None; like.assets()], ..Memory::default() };
        Ok(Self { forecast: forecast.clone(), like: like.clone(), by_day, steppers, memory })
    }

    /// Gives the model a finished row.
    fn finish(&mut self, row: Prices, forecasts: bool) -> Result<()> {
        let recent = &mut self.memory.recent;
        recent.push_back(row);
        recent.drain(..recent.len().saturating_sub(ROWS_TO_MEASURE));
        let mut bars =
            Panel::new((0..recent.len() as i64).collect(), self.like.symbols().to_vec())?;
        for (index, name) in OHLC.into_iter().enumerate() {
            let column = recent.iter().flatten().map(|prices| prices[index].unwrap_or(f64::NAN));
            bars = bars.with_column(name, column.collect::<Vec<_>>())?;
        }
        let measures = self.forecast.measure(&bars)?.slice_rows(recent.len() - 1..recent.len())?;
        let days = measures.require("rv")?.iter().zip(measures.require("return")?);
        for ((stepper, latest), (&variance, &change)) in
            self.steppers.iter_mut().zip(&mut self.memory.latest).zip(days)
        {
            match forecasts {
                true => *latest = stepper.push(variance, change, &[])?.map(f64::sqrt).or(*latest),
                false => stepper.observe(variance, change, &[])?,
            }
        }
        Ok(())
    }
}

impl LiveForecast for Stepping {
    fn push(&mut self, time: i64, prices: &[[f64; 4]], known: Option<&[f64]>) -> Result<Vec<f64>> {
        let present = |value: f64| value.is_finite().then_some(value);
        let bar: Prices = prices.iter().map(|prices| prices.map(present)).collect();
        if self.by_day {
            let date = Session::all_day().date_of(time, self.like.zone());
            if let Some((_, day)) = self.memory.today.take_if(|(own, _)| *own != date) {
                self.finish(day, known.is_none())?;
            }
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
            self.finish(bar, known.is_none())?;
        }
        if let Some(known) = known {
            self.memory.latest = known.iter().copied().map(present).collect();
        }
        Ok(self.memory.latest.iter().map(|forecast| forecast.unwrap_or(f64::NAN)).collect())
    }

    fn state(&self) -> Value {
        json!((&self.memory, self.steppers.iter().map(Stepper::state).collect::<Vec<_>>()))
    }

    fn restore(&mut self, state: Value) -> Result<()> {
        let (memory, states): (Memory, Vec<StepperState>) = from_json(state)?;
        let rows = memory.recent.iter().chain(memory.today.iter().map(|(_, day)| day));
        let fits = rows
            .map(Vec::len)
            .chain([memory.latest.len(), states.len()])
            .all(|len| len == self.like.assets());
        require(fits, "the saved state does not fit the forecast model")?;
        self.steppers
            .iter_mut()
            .zip(states)
            .try_for_each(|(stepper, state)| stepper.restore(state))?;
        self.memory = memory;
        Ok(())
    }
}
