mod series;
mod ticks;

use std::{path::PathBuf, time::Duration};

use quantkiln::{
    Progress,
    data::parse_time,
    volatility::{Evaluation, Precision, RunFolder, Schedule, Target, Trained},
};
use serde_json::json;

use crate::{
    ENCODER, MEASURING, REPORT, SERIES_MODEL, TICK_MODEL,
    common::{self, CommonFlags, Result},
    data::{DataFlags, MeasuringFlags},
};

#[derive(clap::Args)]
pub struct Flags {
    #[command(flatten)]
    data: DataFlags,
    /// Folder for the model, the report, checkpoints and metrics
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// First day of the test period [default: the last fifth; for ticks, no test]
    #[arg(long, value_name = "DATE", value_parser = parse_time)]
    test_from: Option<i64>,
    /// Days or bars to forecast [default: 21, or 30 calendar days]
    #[arg(long, value_name = "N")]
    horizon: Option<usize>,
    /// Count the horizon in calendar days
    #[arg(long)]
    calendar_days: bool,
    /// Days or bars in a year [default: each asset's own]
    #[arg(long, value_name = "N")]
    year: Option<f64>,
    /// Go on from the folder's newest checkpoint
    #[arg(long, conflicts_with = "overwrite")]
    resume: bool,
    /// Replace the run that the folder holds
    #[arg(long)]
    overwrite: bool,
    /// Time between checkpoints; one is also written after each epoch
    #[arg(long, value_name = "N", default_value_t = 300)]
    save_seconds: u64,
    /// Most epochs [default: 12; for ticks 100]
    #[arg(long, value_name = "N")]
    epochs: Option<usize>,
    /// Epochs without improvement that end training [default: 4; for ticks 10]
    #[arg(long, value_name = "N")]
    patience: Option<usize>,
    /// Train on everything before the test period, and keep the last epoch
    #[arg(long)]
    no_validation: bool,
    /// Forecasts in a batch, or for ticks chunks [default: the profile's]
    #[arg(long, value_name = "N")]
    batch: Option<usize>,
    /// Time a few batch sizes first, and take the best
    #[arg(long, conflicts_with = "batch")]
    tune: bool,
    /// The most of a batch to compute at once, which changes memory and not the result [default: what fits]
    #[arg(long, value_name = "N")]
    micro_batch: Option<usize>,
    /// Batches in an update [default: 1; for ticks 4]
    #[arg(long, value_name = "N")]
    accumulation: Option<usize>,
    /// The peak rate, which falls as a cosine to a hundredth [default: 3e-4; for ticks 1e-4]
    #[arg(long, value_name = "RATE")]
    learning_rate: Option<f64>,
    /// f32, bf16 or f16 [default: the profile's]
    #[arg(long)]
    precision: Option<Precision>,
    /// The network's width [default: 16; for ticks 512]
    #[arg(long, value_name = "N")]
    channels: Option<usize>,
    /// Its residual blocks [default: 3; for ticks 12]
    #[arg(long, value_name = "N")]
    blocks: Option<usize>,
    #[command(flatten)]
    measuring: MeasuringFlags,
    #[command(flatten)]
    common: CommonFlags,
    #[command(flatten, next_help_heading = "The series model, for bars and daily measures")]
    series: series::SeriesFlags,
    #[command(flatten, next_help_heading = "The tick model")]
    ticks: ticks::TickFlags,
}

pub fn run(flags: Flags, progress: &Progress) -> Result {
    let as_bars =
        flags.data.resample.is_some() || flags.measuring.per_bar || flags.series.is_used();
    let holds_ticks = flags.data.options()?.holds_ticks(&flags.data.data)?;
    match (holds_ticks && !as_bars, flags.ticks.is_used()) {
        (true, _) => ticks::run(&flags, progress),
        (false, false) => series::run(&flags, progress),
        (false, true) if holds_ticks => Err("the tick model's flags do not go with --resample, --per-bar or the series model's flags".into()),
        (false, true) => Err(format!("the tick model's flags need ticks, and {} holds none", flags.data.data.display()).into()),
    }
}

/// Applies the flags that both models' configs have setters for.
macro_rules! with_training_flags {
    ($config:expr, $flags:expr) => {{
        let config = $config.with_seed($flags.common.seed).with_folder($flags.folder());
        let config =
            $flags.epochs.into_iter().fold(config, |config, epochs| config.with_epochs(epochs));
        let config =
            $flags.patience.into_iter().fold(config, |config, epochs| config.with_patience(epochs));
        let config = $flags
            .accumulation
            .into_iter()
            .fold(config, |config, batches| config.with_accumulation(batches));
        let config = $flags
            .micro_batch
            .into_iter()
            .fold(config, |config, at_once| config.with_micro_batch(at_once));
        let config = $flags
            .schedule()
            .into_iter()
            .fold(config, |config, rate| config.with_learning_rate(rate));
        $flags
            .precision
            .into_iter()
            .fold(config, |config, precision| config.with_precision(precision))
    }};
}
use with_training_flags;

impl Flags {
    fn folder(&self) -> RunFolder {
        RunFolder::new(&self.out)
            .with_resume(self.resume)
            .with_overwrite(self.overwrite)
            .with_interval(Duration::from_secs(self.save_seconds))
    }

    fn schedule(&self) -> Option<Schedule> {
        self.learning_rate.map(|rate| Schedule::Cosine(rate, rate / 100.0))
    }

    fn target(&self, usual_year: f64) -> Result<Target> {
        let year = self.year.unwrap_or(usual_year);
        let target = match self.calendar_days {
            true => Target::calendar_days(self.horizon.unwrap_or(30), year)?,
            false => Target::new(self.horizon.unwrap_or(21), year)?,
        };
        Ok(target.with_own_years(self.year.is_none()))
    }

    /// Checkpoints guard a folder only where they lie, which for several folds is further in.
    fn start(&self, progress: &Progress) -> Result {
        let taken =
            [SERIES_MODEL, TICK_MODEL, REPORT].iter().any(|name| self.out.join(name).exists());
        if taken && !self.resume && !self.overwrite {
            return Err(format!(
                "{} holds a run already; give --resume, --overwrite or another --out",
                self.out.display()
            )
            .into());
        }
        common::stop_on_signal(progress)
    }

    /// Removes what an earlier run left that this one will not replace.
    fn keep_only(&self, written: &[&str]) -> Result {
        let stale = [SERIES_MODEL, MEASURING, TICK_MODEL, ENCODER, REPORT]
            .into_iter()
            .filter(|name| !written.contains(name));
        Ok(stale
            .map(|name| self.out.join(name))
            .filter(|path| path.exists())
            .try_for_each(std::fs::remove_file)?)
    }

    fn finish<M>(&self, trained: &Trained<M>, evaluation: Option<&Evaluation>) -> Result {
        let mut json = evaluation.map_or(Ok(json!({})), serde_json::to_value)?;
        json["backend"] = trained.device().backend().into();
        json["best_epoch"] = trained.best_epoch().into();
        json["epochs"] = serde_json::to_value(trained.epochs())?;
        json["out"] = self.out.display().to_string().into();
        let scores = match evaluation {
            Some(evaluation) => {
                let label = if json["synthetic"] == true { " (synthetic data)" } else { "" };
                trained
                    .add_curves_to(evaluation.report().heading("Learning curves"), label)
                    .save(self.out.join(REPORT))?;
                evaluation.to_string()
            }
            None => {
                let loss = trained.epochs().last().map_or(f64::NAN, |epoch| epoch.training_loss);
                format!(
                    "The last training loss was {loss:.4}. Nothing was scored out of sample; give --test-from for that."
                )
            }
        };
        self.common.print_either(
            &json,
            format_args!(
                "{scores}\nKept epoch {}. The results are in {}.",
                trained.best_epoch(),
                self.out.display()
            ),
        )
    }
}

fn stopped() -> Box<dyn std::error::Error> {
    "stopped on request; run the same command with --resume to go on".into()
}
