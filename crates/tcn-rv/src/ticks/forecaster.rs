use std::path::Path;

use quantkiln_core::{Device, Progress, RunFolder, files::Format, run_folder::names};
use quantkiln_data::{Panel, TickStore, format_time};
use quantkiln_runtime::{Opened, Weights};
use serde::{Deserialize, Serialize};

use super::{Encoding, TickEncoder, encoder::EncoderDescription, survey};
use crate::{
    Error, Evaluation, Forecasts, Result, Target, error::require, least_squares::mean, nn,
};

const FORMAT: Format = Format::new("tcn-tick-model", 1);

/// A trained tick model with its encoding and scalers. It belongs to no backend.
#[derive(Clone, Debug, PartialEq)]
pub struct TickForecaster {
    pub(super) description: Description,
    pub(super) weights: Weights,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Description {
    pub encoder: EncoderDescription,
    pub target: Target,
    /// The mean and standard deviation of the log volatility in training.
    pub label_scale: (f64, f64),
}

impl TickForecaster {
    /// What it forecasts.
    pub fn target(&self) -> &Target {
        &self.description.target
    }

    /// The parameters of its [`TickNet`](nn::TickNet).
    pub fn weights(&self) -> &Weights {
        &self.weights
    }

    /// How it turns ticks into samples.
    pub fn encoding(&self) -> &Encoding {
        &self.description.encoder.encoding
    }

    /// Its encoder alone.
    pub fn encoder(&self) -> TickEncoder {
        TickEncoder {
            description: self.description.encoder.clone(),
            weights: self.weights.clone().take_part("encoder"),
        }
    }

    /// Opens the device that [`predict`](Self::predict) would use.
    pub fn open(&self, store: &TickStore, dates: &[i64], device: Device) -> Result<Opened> {
        self.description.encoder.network.open(store, dates, device)
    }

    /// A forecast for each of `dates`, which must rise, from that day's ticks alone; NaN for a day
    /// with none in the session. It is the mean of the day's samples in logs, so it estimates the
    /// median outcome. The one symbol is `ticks`.
    pub fn predict(
        &self,
        store: &TickStore,
        dates: &[i64],
        device: Device,
        progress: &Progress,
    ) -> Result<Forecasts> {
        let Description { encoder, target, label_scale: (centre, spread) } = &self.description;
        let grid = Panel::new(dates.to_vec(), vec!["ticks".into()])?;
        let mut network = nn::tick_network(
            &self.open(store, dates, device)?,
            encoder.network,
            &self.weights,
            false,
            progress,
        )?;
        let mut values = Vec::new();
        for (day, &date) in store.stream(dates, 1).zip(dates) {
            let samples =
                encoder.encoding.samples(&encoder.encoding.frames(day?)?, &encoder.scaler)?;
            let output = |frames| {
                if progress.stop_requested() {
                    Err(Error::Stopped)
                } else {
                    network.predict(frames)
                }
            };
            let outputs = samples.iter().map(output).collect::<Result<Vec<f32>>>()?;
            let variance =
                (2.0 * (centre + spread * mean(outputs.into_iter().map(f64::from)))).exp();
            if !samples.is_empty() && !target.counts(variance) {
                return Err(Error::NotFinite(format!("the forecast for {}", format_time(date))));
            }
            values.push(variance);
            progress.step("forecast", values.len() as u64, dates.len() as u64, &[]);
        }
        Ok(Forecasts {
            grid,
            values,
            series: None,
            errors: None,
            target: target.clone(),
            last_seen: encoder.last_seen,
        })
    }

    /// Scores the days of ticks from `test_from` on, beside the baselines. `labels` are the daily
    /// measures of one asset; with none they come from the ticks, as in training.
    pub fn evaluate(
        &self,
        store: &TickStore,
        labels: Option<&Panel>,
        test_from: i64,
        device: Device,
        progress: &Progress,
    ) -> Result<Evaluation> {
        let measures = match labels {
            Some(labels) => labels.clone(),
            None => survey::measures_of(&survey::survey(
                store,
                store.dates(),
                &self.description.encoder.encoding,
                progress,
            )?)?,
        };
        require(
            measures.assets() == 1 && measures.is_daily(),
            "the labels must be the daily measures of one symbol",
        )?;
        let outcomes = self.target().outcomes(&measures)?;
        let labelled = |&date: &i64| {
            Some((
                date,
                measures
                    .times()
                    .binary_search(&date)
                    .ok()
                    .filter(|&row| !outcomes[row].is_nan())?,
            ))
        };
        let (dates, rows): (Vec<i64>, Vec<usize>) =
            store.dates().iter().filter(|&&date| date >= test_from).filter_map(labelled).unzip();
        let (Some(&first), Some(&last)) = (rows.first(), rows.last()) else {
            let (from, horizon) = (format_time(test_from), self.target().horizon());
            return Err(Error::Invalid(format!(
                "no day of ticks from {from} on has the {horizon} later days that its outcome needs"
            )));
        };
        let own = self.predict(store, &dates, device, progress)?;
        let mut values = vec![f64::NAN; measures.rows()];
        rows.iter().zip(&own.values).for_each(|(&row, &value)| values[row] = value);
        Evaluation::new(
            &measures,
            &Forecasts { grid: measures.without_columns(), values, ..own },
            first..last + 1,
        )
    }

    /// Writes one safetensors file, atomically.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        Ok(self.weights.save(path.as_ref(), FORMAT, &self.description)?)
    }

    /// Writes both under their names in a run's folder.
    pub(crate) fn save_with_encoder(&self, folder: &Path) -> Result<()> {
        self.encoder().save(folder.join(names::ENCODER))?;
        self.save(folder.join(names::TICK_MODEL))
    }

    /// Reads what [`save`](Self::save) wrote, or the tick model in a run's folder.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = RunFolder::find(path, &[names::TICK_MODEL], "tick model")?;
        let (weights, description): (_, Description) = Weights::load(&path, FORMAT)?;
        description.encoder.validate()?;
        description.target.clone().validated()?;
        Ok(Self { description, weights })
    }
}
