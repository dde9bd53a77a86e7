use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use quantkiln::{
    Progress,
    data::Interval,
    ppo::{BatchEnv, PpoConfig, Precision, Preset, RunFolder, Trainer},
    runtime::{Identity, Tuner},
    trading::{
        Bundle, Costs, Market,
        agents::{Actions, Agent, ppo_config},
    },
};

use crate::{
    BEST_POLICY, BUNDLE, POLICY,
    common::{self, CommonFlags, Result},
    eval::{self, Score},
    markets::{self, Prepared},
    tasks::{MarketTask, Name, Task},
};

const PERIODIC_EPISODES: usize = 20;

#[derive(clap::Args)]
pub struct Flags {
    /// The environment
    #[arg(long)]
    env: Name,
    /// A file or a folder of OHLCV files; the last fifth is kept for evaluation [default: a synthetic market]
    #[arg(long, value_name = "PATH")]
    data: Option<PathBuf>,
    /// Resample the bars first, as in 15m
    #[arg(long, value_name = "INTERVAL", requires = "data")]
    resample: Option<Interval>,
    /// cartpole, cartpole-lstm, pendulum, acrobot, mountain-car, throughput, large or trading [default: the task's own]
    #[arg(long, value_name = "NAME")]
    preset: Option<Preset>,
    /// Environment steps in all [default: the preset's]
    #[arg(long, value_name = "N")]
    steps: Option<u64>,
    /// Steps of each environment between updates [default: the preset's]
    #[arg(long, value_name = "N")]
    rollout_steps: Option<usize>,
    /// Hold the entropy between these, in nats
    #[arg(long, num_args = 2, value_names = ["LOW", "HIGH"], allow_negative_numbers = true)]
    entropy_band: Option<Vec<f64>>,
    /// f32, bf16 or f16 [default: the profile's]
    #[arg(long)]
    precision: Option<Precision>,
    /// Time a few minibatch sizes first, and take the best
    #[arg(long)]
    tune: bool,
    /// The most of a minibatch to compute at once, which changes memory and not the result [default: what fits]
    #[arg(long, value_name = "N")]
    micro_batch: Option<usize>,
    /// Folder for the policy, checkpoints and logs, and for a market the strategy's bundle [default: nothing is saved]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Go on from the folder's newest checkpoint
    #[arg(long, requires = "out", conflicts_with = "overwrite")]
    resume: bool,
    /// Replace the run that the folder holds
    #[arg(long, requires = "out")]
    overwrite: bool,
    /// Time between checkpoints
    #[arg(long, value_name = "N", default_value_t = 60)]
    save_seconds: u64,
    /// Evaluate after each N steps, on training data, and keep the best policy too
    #[arg(long, value_name = "N")]
    eval_every: Option<u64>,
    /// Episodes of the final evaluation
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
    episodes: u32,
    #[command(flatten)]
    common: CommonFlags,
}

/// Environments for training, for periodic evaluation and for the final one.
struct Setting {
    task: Task,
    envs: [Box<dyn BatchEnv>; 3],
    prepared: Option<Prepared>,
    identity: Identity,
}

pub fn run(flags: Flags, progress: &Progress) -> Result {
    common::stop_on_signal(progress)?;
    let preset = flags.preset.or(flags.env.preset());
    let Setting { task, envs: [mut envs, mut periodic, mut fresh], prepared, identity } =
        setting(&flags, preset.map_or(markets::ENVIRONMENTS, Preset::envs), progress)?;
    let config = config(&flags, preset);
    let opened = config.open(&*envs, flags.common.backend)?;
    let mut config = config.with_profile(&flags.common.select(&opened, progress)?);
    if flags.tune {
        let tuned = config.tune(&mut *envs, &Tuner::default(), opened.device(), progress)?;
        progress.note(&tuned.to_string());
        config = config.with_minibatch(tuned.batch());
    }

    let mut trainer = Trainer::new(&mut *envs, &config)
        .with_device(opened.device())
        .with_progress(progress.clone())
        .with_identity(identity);
    if let Some(out) = &flags.out {
        let folder = RunFolder::new(out).with_resume(flags.resume).with_overwrite(flags.overwrite);
        trainer =
            trainer.with_folder(folder.with_interval(Duration::from_secs(flags.save_seconds)));
    }
    if let Some(every) = flags.eval_every {
        trainer = trainer.with_evaluation(&mut *periodic, every, PERIODIC_EPISODES);
    }
    let trained = trainer.run()?;
    if trained.was_stopped() {
        let remedy = if flags.out.is_some() {
            "run the same command with --resume to go on"
        } else {
            "with no --out, nothing was saved"
        };
        return Err(format!("stopped on request after {} steps; {remedy}", trained.steps()).into());
    }
    if let Some(out) = &flags.out {
        task.save(out)?;
        trained.policy().save(out.join(POLICY))?;
        match trained.best() {
            Some((best, _)) => best.save(out.join(BEST_POLICY))?,
            None => remove_stale(&out.join(BEST_POLICY))?,
        }
        match &prepared {
            Some(prepared @ Prepared { agent, market, .. }) => {
                let seen = market.before(prepared.split()?[1].start)?;
                Bundle::new(&agent.playbook(trained.policy(), &seen)?, market)?.save(out)?;
            }
            None => remove_stale(&out.join(BUNDLE))?,
        }
    }

    let test_bars = match &prepared {
        Some(prepared) => Some(prepared.market.bars().slice_rows(prepared.split()?[1].clone())?),
        None => None,
    };
    let score = Score::new(
        trained.policy(),
        trained.device(),
        &mut *fresh,
        flags.episodes as usize,
        flags.common.seed,
        test_bars.as_ref(),
    )?;
    let mut json = serde_json::to_value(&score)?;
    json["steps"] = trained.steps().into();
    json["steps_per_second"] = trained.steps_per_second().into();
    json["preset"] = preset.map(|preset| preset.to_string()).into();
    let speed = format!(
        "{} steps at {:.0} a second on {}.",
        trained.steps(),
        trained.steps_per_second(),
        trained.device()
    );
    flags.common.print_either(&json, format_args!("{speed}\n{score}"))
}

/// Removes what an earlier run left that this one does not replace.
fn remove_stale(path: &Path) -> Result {
    Ok(path.exists().then(|| std::fs::remove_file(path)).transpose().map(drop)?)
}

fn config(flags: &Flags, preset: Option<Preset>) -> PpoConfig {
    let mut config = preset.map_or_else(ppo_config, Preset::config).with_seed(flags.common.seed);
    if flags.env.preset().is_none() {
        config = config.with_normalized_observations(true).with_normalized_rewards(true);
    }
    if let Some(&[low, high]) = flags.entropy_band.as_deref() {
        config = config.with_entropy_band(low, high);
    }
    let config = flags.precision.into_iter().fold(config, PpoConfig::with_precision);
    let config = flags.micro_batch.into_iter().fold(config, PpoConfig::with_micro_batch);
    let config = flags.steps.into_iter().fold(config, PpoConfig::with_total_steps);
    flags.rollout_steps.into_iter().fold(config, PpoConfig::with_rollout_steps)
}

fn setting(flags: &Flags, count: usize, progress: &Progress) -> Result<Setting> {
    let (env, others) = (flags.env, eval::ENVIRONMENTS);
    let identity = Identity::default().with("the environment", serde_json::to_string(&env)?);
    if env.preset().is_some() {
        if flags.data.is_some() {
            return Err("--data goes only with --env trading or portfolio".into());
        }
        let envs = [env.classic(count)?, env.classic(others)?, env.classic(others)?];
        return Ok(Setting { task: Task { env, market: None }, envs, prepared: None, identity });
    }
    let bars = markets::bars(flags.data.as_deref(), flags.resample, flags.common.seed, progress)?;
    let agent = match env {
        Name::Portfolio => Agent::standard(&bars)?.with_actions(Actions::Portfolio),
        _ => Agent::standard(&bars)?,
    };
    let prepared =
        Prepared::new(agent, Market::new(&bars, Costs::default())?, &flags.common.engine()?)?;
    let [training, test] = prepared.split()?;
    let market = MarketTask {
        resampling: flags.resample,
        synthetic_seed: flags.data.is_none().then_some(flags.common.seed),
        unseen_from: bars.times()[test.start],
    };
    let seen =
        |name| Ok::<_, quantkiln::data::Error>(&bars.require(name)?[..test.start * bars.assets()]);
    Ok(Setting {
        identity: identity
            .with_data("the prices", seen("open")?.iter().chain(seen("close")?).copied()),
        envs: [
            prepared.envs(training.clone(), count)?,
            prepared.envs(training, others)?,
            prepared.envs(test.clone(), others)?,
        ],
        prepared: Some(prepared),
        task: Task { env, market: Some(market) },
    })
}
