use std::{fmt, path::PathBuf};

use quantkiln::{
    Device, Progress,
    data::{Interval, Panel, format_time},
    ppo::{self, BatchEnv, Policy},
    trading::{Bundle, agents::Agent},
};

use crate::{
    BEST_POLICY, POLICY,
    common::{self, CommonFlags, Result, bars::When},
    markets::{self, Prepared},
    tasks::Task,
};

pub const ENVIRONMENTS: usize = 20;

#[derive(clap::Args)]
pub struct Flags {
    /// The folder that `train` wrote
    #[arg(long, value_name = "DIR")]
    model: PathBuf,
    /// Take the policy that did best in periodic evaluation, not the last
    #[arg(long)]
    best: bool,
    /// A file or a folder of OHLCV files, for a trading policy
    #[arg(long, value_name = "PATH")]
    data: Option<PathBuf>,
    /// Resample the bars first [default: as in training]
    #[arg(long, value_name = "INTERVAL", requires = "data")]
    resample: Option<Interval>,
    /// First day to trade [default: the first that training did not see]
    #[arg(long, value_name = "DATE")]
    from: Option<When>,
    /// Last day to trade [default: the last there is]
    #[arg(long, value_name = "DATE")]
    to: Option<When>,
    /// Episodes to play
    #[arg(long, value_name = "N", default_value_t = 100)]
    episodes: usize,
    #[command(flatten)]
    common: CommonFlags,
}

/// How a policy did on fresh episodes.
#[derive(serde::Serialize)]
pub struct Score {
    backend: &'static str,
    eval_mean_return: f64,
    eval_return_std: f64,
    eval_episodes: usize,
    synthetic: bool,
    /// For a market, the first and last bar.
    eval_period: Option<[String; 2]>,
}

impl Score {
    pub fn new(
        policy: &Policy,
        device: Device,
        envs: &mut dyn BatchEnv,
        episodes: usize,
        seed: u64,
        bars: Option<&Panel>,
    ) -> Result<Self> {
        if episodes == 0 {
            return Err("--episodes must be at least 1".into());
        }
        let mut actor = policy.actor(device)?;
        // Apart from the seeds of training and of its periodic evaluation.
        let returns = ppo::evaluate(envs, &mut actor, episodes, seed ^ (1 << 63))?;
        let mean = returns.iter().sum::<f64>() / episodes as f64;
        Ok(Self {
            backend: actor.device().backend(),
            eval_mean_return: mean,
            eval_return_std: (returns.iter().map(|own| (own - mean).powi(2)).sum::<f64>()
                / episodes as f64)
                .sqrt(),
            eval_episodes: episodes,
            synthetic: bars.is_some_and(Panel::is_synthetic),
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

pub fn run(flags: Flags, progress: &Progress) -> Result {
    let (task, policy) = (
        Task::load(&flags.model)?,
        Policy::load(flags.model.join(if flags.best { BEST_POLICY } else { POLICY }))?,
    );
    let score = |envs: &mut dyn BatchEnv, bars: Option<&Panel>| {
        flags.common.print(&Score::new(
            &policy,
            flags.common.backend,
            envs,
            flags.episodes,
            flags.common.seed,
            bars,
        )?)
    };
    let Some(market) = &task.market else {
        if flags.data.is_some() || flags.from.is_some() || flags.to.is_some() {
            return Err("--data, --from and --to go only with a trading or portfolio policy".into());
        }
        return score(&mut *task.env.classic(ENVIRONMENTS)?, None);
    };
    if flags.data.is_none() && market.synthetic_seed.is_none() {
        return Err("the policy was trained on price files, so give --data".into());
    }
    let bars = markets::bars(
        flags.data.as_deref(),
        flags.resample.or(market.resampling),
        market.synthetic_seed.unwrap_or(0),
        progress,
    )?;
    let bundle = Bundle::load(&flags.model)?;
    let (agent, _) = Agent::of(bundle.playbook()).ok_or("the folder's strategy has no policy")?;
    let prepared = Prepared::new(agent, bundle.market(&bars)?, &flags.common.engine()?)?;
    let rows = common::bars::rows(
        &bars,
        flags.from.or(Some(When::exactly(market.unseen_from))),
        flags.to,
    )?;
    if bars.times()[rows.start] < market.unseen_from {
        progress.warn(&format!(
            "The policy learned from bars before {}, so this result is not out of sample.",
            format_time(market.unseen_from)
        ));
    }
    score(&mut *prepared.envs(rows.clone(), ENVIRONMENTS)?, Some(&bars.slice_rows(rows)?))
}
