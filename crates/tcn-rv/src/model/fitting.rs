//! Fitting the series model's training to a device.

use gpu_profiles::{Plan, Selection, Workload};
use quantkiln_core::{Device, Progress};
use quantkiln_runtime::{Tuned, Tuner, internal::Sizing, nn::init};
use rand::SeedableRng;

use super::{SeriesConfig, history::RUN};
use crate::{
    Error, Generator, Result,
    error::require,
    nn::{self, Loss, SeriesBatch, Windows},
};

const USUAL_BATCH: usize = 256;

impl SeriesConfig {
    /// Its training in numbers, on `samples` daily or intraday rows over all assets.
    pub fn workload(&self, daily: bool, samples: usize) -> Result<Workload> {
        let network = self.network()?;
        let workload = if daily { Workload::daily() } else { Workload::hourly() };
        Ok(workload
            .with_model(network.parameters() as u64, network.activations(RUN) as u64)
            .with_samples(samples))
    }

    /// The sizes that training would take from this profile.
    pub fn plan(&self, selection: &Selection, daily: bool, samples: usize) -> Result<Plan> {
        self.clone().with_profile(selection).plan_on(selection, self.workload(daily, samples)?)
    }

    pub(super) fn plan_on(&self, selection: &Selection, workload: Workload) -> Result<Plan> {
        let sizing = &self.training.sizing;
        // A run of days is computed whole, whatever the micro-batch.
        let one_run = Sizing { batch: Some(RUN), micro_batch: None, ..sizing.clone() };
        let fitting = one_run.plan(selection.planner(), workload.clone(), RUN)?;
        require(
            fitting.accumulation() == 1,
            &format!(
                "even {RUN} samples, the fewest that the series model computes at once, do not fit; raise the memory cap or shrink the model"
            ),
        )?;
        Ok(sizing.plan(selection.planner(), workload, USUAL_BATCH)?)
    }

    /// Finds the best [batch size](Self::with_batch_size) for `samples` rows over all assets, by
    /// timing training steps on random numbers.
    pub fn tune(
        &self,
        samples: usize,
        tuner: &Tuner,
        device: Device,
        progress: &Progress,
    ) -> Result<Tuned> {
        self.validate()?;
        let (opened, network) = (quantkiln_runtime::open(device)?, self.network()?);
        let selection = self.training.sizing.selection(&opened)?;
        let workload = self.workload(true, samples)?;
        let precision = self.plan_on(&selection, workload.clone())?.precision();
        let settings = &self.training.at(precision);
        let name = format!("series TCN of {} parameters", network.parameters());
        let planner = selection.planner().with_precision(precision);
        tuner.tune(&opened, &name, &planner, &workload, RUN, progress, |batch| {
            let mut learner =
                nn::series_learner(&opened, &network, settings, self.target.quantity());
            let shape = [batch.div_ceil(RUN), network.receptive_field() - 1 + RUN, network.inputs];
            let values = init::uniform(shape.iter().product(), 1, &mut Generator::seed_from_u64(0));
            Ok::<_, Error>(move || {
                let (windows, days) = (Windows { values: values.clone(), shape }, shape[0] * RUN);
                let batch =
                    SeriesBatch { windows, residuals: vec![0.1; days], mask: vec![1.0; days] };
                learner.learn(batch, days);
                learner.update(settings.learning_rate.at(0.0))?;
                learner.collect_loss(&mut Loss::default())?;
                learner.wait()
            })
        })
    }
}
