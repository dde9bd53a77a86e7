use std::fmt;

use ppo_core::{BatchEnv, Policy};
use quantkiln_core::Device;
use quantkiln_data::{Panel, format_time};

use crate::Result;

/// How a policy did on fresh episodes.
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
        bars: Option<Panel>,
    ) -> Result<Self> {
        let mut actor = policy.actor(device)?;
        // Apart from the seeds of training and of its periodic evaluation.
        let returns = ppo_core::evaluate(envs, &mut actor, episodes, seed ^ (1 << 63))?;
        let mean = returns.iter().sum::<f64>() / episodes as f64;
        let squares: f64 = returns.iter().map(|own| (own - mean).powi(2)).sum();
        Ok(Self {
            backend: actor.device().backend(),
            eval_mean_return: mean,
            eval_return_std: (squares / episodes as f64).sqrt(),
            eval_episodes: episodes,
            synthetic: bars.as_ref().is_some_and(Panel::is_synthetic),
            eval_period: bars
                .map(|bars| [0, bars.rows() - 1].map(|row| format_time(bars.times()[row]))),
        })
    }
}

impl fmt::Display for Score {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            eval_mean_return: mean, eval_return_std: spread, eval_episodes: episodes, ..
        } = self;
        match &self.eval_period {
            None => {
                write!(f, "Mean return {mean:.1} ± {spread:.1} over {episodes} fresh episodes.")
            }
            Some([from, to]) => write!(
                f,
                "{}Mean log return {mean:.4} ± {spread:.4} after costs, over {episodes} overlapping episodes from {from} to {to}.",
                if self.synthetic { "SYNTHETIC data: " } else { "" }
            ),
        }
    }
}
