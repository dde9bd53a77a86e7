use std::path::PathBuf;

use ppo_core::{PpoConfig, Precision, Preset};
use quantkiln_cli::{CommonFlags, Result};
use quantkiln_core::{Maybe, Progress};
use quantkiln_data::When;
use quantkiln_trading::agents::{Environment, Experiment};

use crate::flags::{ReadFlags, ResumeFlags, stoppable};

/// Train and evaluate PPO policies
#[derive(clap::Subcommand)]
pub enum Command {
    /// Train a policy, and evaluate it on fresh episodes
    Train(Box<TrainFlags>),
    /// Evaluate a saved policy
    Eval(Box<EvalFlags>),
}

#[derive(clap::Args)]
struct SharedFlags {
    /// A file or a folder of OHLCV files; training keeps the last fifth for evaluation [default: a synthetic market]
    #[arg(long, value_name = "PATH")]
    data: Option<PathBuf>,
    #[command(flatten)]
    read: ReadFlags,
    /// Episodes of the evaluation
    #[arg(long, value_name = "N", default_value_t = 100)]
    episodes: usize,
    #[command(flatten)]
    common: CommonFlags,
}

#[derive(clap::Args)]
pub struct TrainFlags {
    /// cartpole, cartpole-no-velocity, pendulum, acrobot, mountain-car, trading or portfolio
    #[arg(long)]
    env: Environment,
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
    #[command(flatten)]
    resuming: ResumeFlags,
    /// Evaluate after each N steps, on training data, and keep the best policy too
    #[arg(long, value_name = "N")]
    eval_every: Option<u64>,
    #[command(flatten)]
    shared: SharedFlags,
}

#[derive(clap::Args)]
pub struct EvalFlags {
    /// A run's folder with a policy
    #[arg(long, value_name = "DIR")]
    model: PathBuf,
    /// Take the policy that did best in periodic evaluation, not the last
    #[arg(long)]
    best: bool,
    /// First day to trade [default: the first that training did not see]
    #[arg(long, value_name = "DATE")]
    from: Option<When>,
    /// Last day to trade [default: the last there is]
    #[arg(long, value_name = "DATE")]
    to: Option<When>,
    #[command(flatten)]
    shared: SharedFlags,
}

pub fn run(command: Command, progress: &Progress) -> Result {
    match command {
        Command::Train(flags) => train(*flags, progress),
        Command::Eval(flags) => {
            let score = flags.shared.experiment()?.evaluate(
                &flags.model,
                flags.best,
                [flags.from, flags.to],
                progress,
            )?;
            flags.shared.common.print(&score)
        }
    }
}

impl SharedFlags {
    fn experiment(&self) -> Result<Experiment> {
        if self.data.is_none() && (self.read.resample.is_some() || !self.read.read.is_empty()) {
            return Err("--resample and --read go with --data".into());
        }
        let options = self.read.options()?;
        Ok(Experiment::new(self.common.hardware())
            .with_seed(self.common.seed)
            .with_episodes(self.episodes)
            .maybe(&self.data, |own, path| own.with_data(path, options.clone()))
            .maybe(self.read.join.clone(), Experiment::with_join)
            .maybe(self.read.universe()?, Experiment::with_universe)
            .maybe(self.read.resample, Experiment::with_resampling))
    }
}

fn train(flags: TrainFlags, progress: &Progress) -> Result {
    let (shared, preset) = (&flags.shared, flags.preset.or(flags.env.preset()));
    let inputs = shared.read.inputs(shared.data.as_deref())?;
    let experiment = (shared.experiment()?.with_tuning(flags.tune))
        .maybe(flags.eval_every, Experiment::with_evaluation)
        .maybe(
            flags.out.as_ref().map(|out| flags.resuming.folder(out, 60, inputs)),
            Experiment::with_folder,
        );
    let adjust = |config: PpoConfig| {
        config
            .maybe(&flags.entropy_band, |config, band| config.with_entropy_band(band[0], band[1]))
            .maybe(flags.precision, PpoConfig::with_precision)
            .maybe(flags.micro_batch, PpoConfig::with_micro_batch)
            .maybe(flags.steps, PpoConfig::with_total_steps)
            .maybe(flags.rollout_steps, PpoConfig::with_rollout_steps)
    };
    let remedy = if flags.out.is_some() {
        "run the same command with --resume to go on"
    } else {
        "with no --out, nothing was saved"
    };
    let (trained, score) =
        stoppable(remedy, progress, || experiment.train(flags.env, preset, adjust, progress))?;

    let (steps, speed, mut json) =
        (trained.steps(), trained.steps_per_second(), serde_json::to_value(&score)?);
    (json["steps"], json["steps_per_second"]) = (steps.into(), speed.into());
    json["preset"] = preset.map(|preset| preset.to_string()).into();
    shared.common.print_either(
        &json,
        format_args!("{steps} steps at {speed:.0} a second on {}.\n{score}", trained.device()),
    )
}
