//! `gpu tune`.

use std::{path::PathBuf, time::Duration};

use quantkiln_cli::{CommonFlags, Result};
use quantkiln_core::Progress;
use quantkiln_runtime::Tuner;

use super::models::{Kind, ModelFlags, USUAL_SAMPLES};

#[derive(clap::Args)]
pub struct Flags {
    /// What to time, on synthetic data
    #[arg(long, value_enum, default_value = "hourly")]
    workload: Kind,
    #[command(flatten)]
    model: ModelFlags,
    /// For daily and hourly: the size of the data, which no batch exceeds
    #[arg(long, value_name = "N", default_value_t = USUAL_SAMPLES)]
    samples: usize,
    /// Try exactly these sizes, as in 64,128,256 [default: double until it gains nothing]
    #[arg(long, value_name = "SIZES", value_delimiter = ',')]
    batches: Option<Vec<usize>>,
    /// Start no further size after this long
    #[arg(long, value_name = "N", default_value = "60", value_parser = quantkiln_cli::positive)]
    seconds: f64,
    /// Measure again although there is a cached result
    #[arg(long)]
    refresh: bool,
    /// Where results are kept [default: quantkiln/tuning in the user's cache]
    #[arg(long, value_name = "DIR")]
    cache: Option<PathBuf>,
    #[command(flatten)]
    common: CommonFlags,
}

pub fn run(flags: Flags, progress: &Progress) -> Result {
    let mut tuner = Tuner::default()
        .with_refresh(flags.refresh)
        .with_time_limit(Duration::try_from_secs_f64(flags.seconds).unwrap_or(Duration::MAX));
    if let Some(batches) = &flags.batches {
        tuner = tuner.with_batches(batches);
    }
    if flags.cache.is_some() {
        tuner = tuner.with_cache(flags.cache);
    }
    let ((opened, profile), model) = (flags.common.open(progress)?, &flags.model);
    let device = opened.device();
    let tuned = match flags.workload {
        Kind::Daily | Kind::Hourly => {
            model.series(&profile).tune(flags.samples, &tuner, device, progress)?
        }
        Kind::Ticks => model.ticks(&profile).tune(&tuner, device, progress)?,
        Kind::Ppo => {
            let (config, mut envs) = model.ppo(&profile)?;
            config.tune(&mut envs, &tuner, device, progress)?
        }
        Kind::Factors => return Err("factors have no batch to tune; `gpu plan` sizes them".into()),
    };
    flags.common.print(&tuned)
}
