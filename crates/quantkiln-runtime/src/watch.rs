//! Watching over a training run: how busy the card is, and whether it ran out of memory.
#![allow(missing_docs, reason = "hidden")]

use std::{
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    time::Duration,
};

use gpu_profiles::{Monitor, PhaseUsage, Plan, Selection, Setting, Verdict};
use quantkiln_core::Progress;

use crate::{Error, Opened, Result, RunFolder, health};

const BETWEEN_SAMPLES: Duration = Duration::from_millis(200);
/// A shorter phase is mostly the compiling of kernels.
const SECONDS_TO_JUDGE: f64 = 60.0;

pub struct Watch<'a> {
    opened: &'a Opened,
    plan: &'a Plan,
    folder: Option<&'a RunFolder>,
    progress: &'a Progress,
    monitor: Monitor,
}

impl<'a> Watch<'a> {
    pub fn start(
        opened: &'a Opened,
        selection: &Selection,
        plan: &'a Plan,
        folder: Option<&'a RunFolder>,
        progress: &'a Progress,
    ) -> Result<Self> {
        if plan.accumulation() > 1 {
            let (at_once, reason) = (plan.micro_batch(), plan.reason(Setting::MicroBatch));
            progress.note(&format!("A batch is computed {at_once} at a time, {reason}."));
        }
        let monitor = Monitor::start(selection.card(), BETWEEN_SAMPLES)?;
        Ok(Self { opened, plan, folder, progress, monitor })
    }

    pub fn monitor(&self) -> &Monitor {
        &self.monitor
    }

    /// Runs the training. If the device failed meanwhile, whatever came of it is dropped, and the
    /// error says how to go on.
    pub fn guard<T, E: From<Error>>(&self, train: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
        let outcome = self.opened.survive(train);
        health::end_injection();
        outcome.unwrap_or_else(|failure| {
            Err(E::from(match failure {
                Error::OutOfMemory { .. } => Error::OutOfMemory {
                    checkpoint: self.folder.and_then(RunFolder::newest_checkpoint),
                    smaller: (self.plan.micro_batch() > 1)
                        .then(|| (self.plan.micro_batch().div_ceil(2), self.plan.batch())),
                },
                other => other,
            }))
        })
    }

    /// Ends the watch, and says what the card did.
    pub fn finish(self) -> Vec<PhaseUsage> {
        let phases = self.monitor.finish();
        for phase in phases.iter().filter(|phase| phase.seconds >= SECONDS_TO_JUDGE) {
            match phase.verdict {
                Verdict::Starved | Verdict::Underused => self.progress.warn(&phase.to_string()),
                Verdict::Busy => self.progress.note(&phase.to_string()),
                _ => {}
            }
        }
        phases
    }
}

impl Opened {
    /// Runs a part of a GPU's program, whose result counts only if the device is still sound.
    pub(crate) fn compute<T>(
        &self,
        work: impl FnOnce() -> quantkiln_kernels::Result<T>,
    ) -> Result<T> {
        self.survive(work)?.map_err(|error| match error {
            quantkiln_kernels::Error::Failed(cause) => Error::compute(&cause),
            quantkiln_kernels::Error::Invalid(cause) => Error::Invalid(cause),
        })
    }

    /// Runs `work`, unless the device fails under it. Burn may then panic, or give stale results.
    pub(crate) fn survive<T>(&self, work: impl FnOnce() -> T) -> Result<T> {
        self.health()?;
        let outcome = catch_unwind(AssertUnwindSafe(work));
        self.health()?;
        Ok(outcome.unwrap_or_else(|panic| resume_unwind(panic)))
    }
}
