//! Fitting a workload into memory.

mod budget;
mod footprint;
mod pages;
mod planner;
mod reported;
mod workload;

use std::{collections::BTreeMap, fmt};

pub(crate) use budget::Cap;
pub use planner::{Aim, Planner};
use serde::Serialize;
pub use workload::{Counted, Workload};

use crate::{Origin, Precision, units::size};

/// A decision in a [`Plan`], each of which has a reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Setting {
    /// [`Plan::budget_bytes`].
    Budget,
    /// [`Plan::batch`].
    Batch,
    /// [`Plan::micro_batch`] and [`Plan::accumulation`].
    MicroBatch,
    /// [`Plan::checkpointing`].
    Checkpointing,
    /// [`Plan::precision`].
    Precision,
    /// [`Plan::workers`].
    Workers,
    /// [`Plan::peak_bytes`].
    Memory,
}

/// How to run a workload. It displays as one line for each setting, with the reason.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Plan {
    profile: String,
    batch: usize,
    micro_batch: usize,
    accumulation: usize,
    checkpointing: bool,
    precision: Precision,
    workers: usize,
    budget_bytes: u64,
    peak_bytes: u64,
    memory_origin: Origin,
    reasons: BTreeMap<Setting, String>,
}

impl Plan {
    /// The samples behind one update. Lack of memory never lowers it.
    pub fn batch(&self) -> usize {
        self.batch
    }

    /// The most samples to compute at once. The last step of a batch takes what is left.
    pub fn micro_batch(&self) -> usize {
        self.micro_batch
    }

    /// The steps that make one batch.
    pub fn accumulation(&self) -> usize {
        self.accumulation
    }

    /// Whether to recompute activations instead of keeping them.
    pub fn checkpointing(&self) -> bool {
        self.checkpointing
    }

    /// The precision of activations.
    pub fn precision(&self) -> Precision {
        self.precision
    }

    /// The jobs to run at once.
    pub fn workers(&self) -> usize {
        self.workers
    }

    /// The memory that all workers together may use.
    pub fn budget_bytes(&self) -> u64 {
        self.budget_bytes
    }

    /// The memory that all workers together are expected to use. It is within the budget.
    pub fn peak_bytes(&self) -> u64 {
        self.peak_bytes
    }

    /// [`Origin::Measured`] if the workload's memory was, and otherwise [`Origin::Derived`].
    pub fn memory_origin(&self) -> Origin {
        self.memory_origin
    }

    /// Why a setting has its value.
    pub fn reason(&self, setting: Setting) -> &str {
        self.reasons.get(&setting).map_or("", String::as_str)
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "plan for {}", self.profile)?;
        self.reasons.iter().try_for_each(|(setting, reason)| {
            let (name, value) = match setting {
                Setting::Budget => ("budget", size(self.budget_bytes)),
                Setting::Batch => ("batch", self.batch.to_string()),
                Setting::MicroBatch => {
                    ("micro-batch", format!("{} x {}", self.micro_batch, self.accumulation))
                }
                Setting::Checkpointing => {
                    ("checkpointing", if self.checkpointing { "on" } else { "off" }.into())
                }
                Setting::Precision => ("precision", self.precision.to_string()),
                Setting::Workers => ("workers", self.workers.to_string()),
                Setting::Memory => ("memory", size(self.peak_bytes)),
            };
            write!(f, "\n  {name:<14}{value:>9}  {reason}")
        })
    }
}
