use std::fmt;

use ppo_core::{BatchEnv, Policy};
use quantkiln_core::Device;
use quantkiln_data::format_time;

use crate::{Comparison, Result};

/// How a policy did on fresh episodes, beside its baselines.
#[derive(Clone, Debug, serde::Serialize)]
#[non_exhaustive]
pub struct Score {
    /// Where the policy acted.
    pub backend: &'static str,
    /// The mean return; on a market, the log return after costs.
    pub eval_mean_return: f64,
    /// The returns' standard deviation.
    pub eval_return_std: f64,
    /// Their number.
    pub eval_episodes: usize,
    /// The mean return of random actions, on as many episodes.
    pub random_mean_return: f64,
    /// For a market, a backtest of the whole period beside the baselines, with a verdict.
    pub comparison: Option<Comparison>,
    /// Whether the market was synthetic.
    pub synthetic: bool,
    /// For a market, the first and last bar.
    pub eval_period: Option<[String; 2]>,
}

impl Score {
    pub(super) fn new(
        policy: &Policy,
        device: Device,
        envs: &mut dyn BatchEnv,
        episodes: usize,
        seed: u64,
        comparison: Option<Comparison>,
    ) -> Result<Self> {
        let mut actor = policy.actor(device)?;
        // Apart from the seeds of training and of its periodic evaluation.
        let seed = seed ^ (1 << 63);
        let returns = ppo_core::evaluate(envs, &mut actor, episodes, seed)?;
        let random = ppo_core::evaluate_random(envs, episodes, seed)?;
        let run = comparison.as_ref().map(Comparison::median);
        let mean = returns.iter().sum::<f64>() / episodes as f64;
        let squares: f64 = returns.iter().map(|own| (own - mean).powi(2)).sum();
        Ok(Self {
            backend: actor.device().backend(),
            eval_mean_return: mean,
            eval_return_std: (squares / episodes as f64).sqrt(),
            eval_episodes: episodes,
            random_mean_return: random.iter().sum::<f64>() / episodes as f64,
            synthetic: run.is_some_and(|run| run.is_synthetic()),
            eval_period: run
                .map(|run| [0, run.times().len() - 1].map(|row| format_time(run.times()[row]))),
            comparison,
        })
    }
}

impl fmt::Display for Score {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            eval_mean_return: mean, eval_return_std: spread, eval_episodes: episodes, ..
        } = self;
        let random = self.random_mean_return;
        match &self.comparison {
            None => write!(
                f,
                "Mean return {mean:.1} ± {spread:.1} over {episodes} fresh episodes. Random actions get {random:.1}."
            ),
            Some(comparison) => write!(
                f,
                "{}Mean log return {mean:.4} ± {spread:.4} after costs, over {episodes} overlapping episodes. Random actions get {random:.4}.\n{comparison}",
                if self.synthetic { "SYNTHETIC data: " } else { "" }
            ),
        }
    }
}
