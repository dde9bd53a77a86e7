use std::{
    ops::Range,
    path::{Path, PathBuf},
};

use ppo_core::Policy;
use quantkiln_core::Device;
use quantkiln_data::{Panel, TimeSplit};
use quantkiln_runtime::Opened;
use quantkiln_trading::{Backtest, Bundle, Comparison, Market};
use serde::Serialize;
use tcn_rv::{Evaluation, Forecaster, Forecasts};

/// Everything that a [`Pipeline`](crate::Pipeline) run found.
///
/// It displays as a short summary, and serialises as that summary's figures.
#[derive(Clone, Debug)]
pub struct Outcome {
    pub(crate) opened: Opened,
    pub(crate) profile: gpu_profiles::Selection,
    pub(crate) seed: u64,
    pub(crate) market: Market,
    pub(crate) data_notes: Vec<String>,
    pub(crate) split: TimeSplit,
    pub(crate) agent_rows: Range<usize>,
    pub(crate) bundle: Bundle,
    pub(crate) factor_placement: String,
    pub(crate) features: Panel,
    pub(crate) volatility: tcn_rv::Trained<Forecaster>,
    pub(crate) forecasts: Forecasts,
    pub(crate) evaluation: Evaluation,
    pub(crate) agent: ppo_core::Trained,
    pub(crate) comparison: Comparison,
    pub(crate) stages: Vec<Stage>,
    pub(crate) report_path: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Stage {
    pub name: &'static str,
    pub backend: Device,
    pub seconds: f64,
}

impl Outcome {
    /// The device that was used.
    pub fn device(&self) -> Device {
        self.opened.device()
    }

    /// The bars, after adjustment and resampling.
    pub fn bars(&self) -> &Panel {
        self.market.bars()
    }

    /// The training, validation and test rows.
    pub fn split(&self) -> &TimeSplit {
        &self.split
    }

    /// What the agent saw: a column for each factor. `expected_volatility` comes from the forecast.
    pub fn features(&self) -> &Panel {
        &self.features
    }

    /// The volatility model.
    pub fn forecaster(&self) -> &Forecaster {
        self.volatility.model()
    }

    /// Its forecasts for every row. Only those of the test period are out of sample.
    pub fn forecasts(&self) -> &Forecasts {
        &self.forecasts
    }

    /// Its scores on the test period, beside the baselines'.
    pub fn evaluation(&self) -> &Evaluation {
        &self.evaluation
    }

    /// The agent's policy.
    pub fn policy(&self) -> &Policy {
        self.agent.policy()
    }

    /// How the agent traded in the test period.
    pub fn agent(&self) -> &Backtest {
        self.comparison.median()
    }

    /// Buy-and-hold in the same period, at the same costs.
    pub fn buy_and_hold(&self) -> &Backtest {
        self.comparison.buy_and_hold()
    }

    /// The agent beside every baseline.
    pub fn comparison(&self) -> &Comparison {
        &self.comparison
    }

    /// The factors, the forecast and the policy as one strategy, to backtest or to trade live.
    pub fn bundle(&self) -> &Bundle {
        &self.bundle
    }

    /// Where the report was written, if an output folder was set.
    pub fn report_path(&self) -> Option<&Path> {
        self.report_path.as_deref()
    }
}
