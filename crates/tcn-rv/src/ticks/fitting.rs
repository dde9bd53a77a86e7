//! Fitting the tick model's training to a device.

use std::sync::Arc;

use gpu_profiles::{Plan, Selection, Workload};
use quantkiln_core::{Device, Progress};
use quantkiln_runtime::{Opened, Tuned, Tuner};

use super::{
    TickConfig,
    benchmark::{full_chunks, train_step},
};
use crate::{
    Error, Precision, Result,
    error::require,
    nn::{self, CHUNK_TICKS, FEWEST_SLICES, Sample},
};

const USUAL_BATCH: usize = 200;

impl TickConfig {
    /// Its training in numbers, on the selection's device. A sample is a chunk there.
    pub fn workload(&self, selection: &Selection) -> Workload {
        let in_f32 = self.training.sizing.precision.is_none_or(|asked| asked == Precision::F32);
        let activations = self.network.activations(selection.is_cpu() && in_f32) as u64;
        let slices = if self.slicing.checkpointing { FEWEST_SLICES as u64 } else { 1 };
        Workload::ticks(self.encoding.stream)
            .with_model(self.network.parameters() as u64, activations)
            .with_checkpointing(activations / FEWEST_SLICES as u64)
            .with_resident_bytes(self.network.scratch_bytes(selection.is_cpu()) as u64)
            .with_widest_tensor((3 * CHUNK_TICKS * self.network.channels) as u64 / slices)
    }

    /// The sizes that training would take from this profile.
    pub fn plan(&self, selection: &Selection) -> Result<Plan> {
        self.clone().with_profile(selection).plan_on(selection)
    }

    fn plan_on(&self, selection: &Selection) -> Result<Plan> {
        self.encoding.validate()?;
        let (mut sizing, sample) = (self.training.sizing.clone(), self.encoding.sample_chunks);
        let planner = selection.planner().with_checkpointing(self.slicing.checkpointing);
        let asked = sizing.plan(planner.clone(), self.workload(selection), USUAL_BATCH)?.batch();
        if asked.is_multiple_of(sample) {
            return Ok(sizing.plan(planner, self.workload(selection), USUAL_BATCH)?);
        }
        sizing.batch = Some((asked / sample).max(1) * sample);
        Ok(sizing.plan(planner, self.workload(selection), USUAL_BATCH)?)
    }

    /// These settings with the sizes of their plan for an opened device.
    pub(super) fn fitted(&self, opened: &Opened) -> Result<(Self, Selection, Plan)> {
        let selection = self.training.sizing.selection(opened)?;
        let plan = self.plan_on(&selection)?;
        opened.require(plan.precision())?;
        let (at_once, sample) = (plan.micro_batch(), self.encoding.sample_chunks);
        require(
            self.slicing.checkpointing || at_once >= sample,
            &format!(
                "only about {at_once} of a sample's {sample} chunks fit in memory at once; turn checkpointing on, or use smaller samples"
            ),
        )?;
        let mut fitted = Self { training: self.training.at(plan.precision()), ..self.clone() };
        if self.slicing.checkpointing {
            fitted.slicing.chunks = self.slicing.chunks.min(at_once.div_ceil(FEWEST_SLICES));
        }
        Ok((fitted, selection, plan))
    }

    /// Finds the best [batch](Self::with_batch_chunks), by timing training steps on full chunks of
    /// random numbers. The smallest that it tries is one sample.
    pub fn tune(&self, tuner: &Tuner, device: Device, progress: &Progress) -> Result<Tuned> {
        self.validate_sizes()?;
        let opened = quantkiln_runtime::open(device)?;
        let selection = self.training.sizing.selection(&opened)?;
        let precision = self.plan_on(&selection)?.precision();
        let config = &Self { training: self.training.at(precision), ..self.clone() };
        let name = format!(
            "tick TCN of {} blocks of {} channels, {} checkpointing",
            self.network.blocks,
            self.network.channels,
            if self.slicing.checkpointing { "with" } else { "without" }
        );
        let planner = selection.planner().with_precision(precision);
        let planner = planner.with_checkpointing(self.slicing.checkpointing);
        let (workload, smallest) = (self.workload(&selection), self.encoding.sample_chunks);
        tuner.tune(&opened, &name, &planner, &workload, smallest, progress, |chunks| {
            let mut learner = nn::tick_learner(&opened, config.start())?;
            let sample = Sample { frames: Arc::new(full_chunks(chunks, 0)?), label: 1.0 };
            Ok::<_, Error>(move || {
                train_step(&mut *learner, &sample, config, 0, progress).map(drop)
            })
        })
    }
}
