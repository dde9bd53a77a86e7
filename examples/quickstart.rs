//! From price files to an out-of-sample report: `cargo run --release --example quickstart`.

mod common;

use std::{path::PathBuf, process::ExitCode};

use quantkiln::{Pipeline, Progress, data::Interval};

/// Computes factors, trains a volatility model and a PPO agent, and reports how both did on a
/// later period, beside log-HAR and buy-and-hold.
#[derive(clap::Parser)]
#[command(name = "quickstart")]
struct Flags {
    /// A file or a folder of OHLCV files [default: a synthetic market]
    #[arg(long, value_name = "PATH")]
    data: Option<PathBuf>,
    /// Resample the bars first, as in 15m, 1h or 1d [default: 1d for intraday bars]
    #[arg(long, value_name = "INTERVAL", requires = "data")]
    resample: Option<Interval>,
    /// Size of the synthetic market [default: 1260x24]
    #[arg(long, value_name = "ROWSxASSETS", value_parser = common::rows_by_assets, conflicts_with = "data")]
    simulate: Option<(usize, usize)>,
    /// Folder for report.html, the two models and their bundle; an earlier run's are replaced
    #[arg(long, value_name = "DIR", default_value = "quickstart-out")]
    out: PathBuf,
    /// Most epochs for the volatility model [default: 12]
    #[arg(long, value_name = "N")]
    epochs: Option<usize>,
    /// Training steps for the agent [default: 8 for each bar of each asset, at most 500000]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    steps: Option<u64>,
    #[command(flatten)]
    common: common::CommonFlags,
}

fn main() -> ExitCode {
    common::main(run)
}

fn run(flags: Flags, progress: &Progress) -> common::Result {
    common::stop_on_signal(progress)?;
    let mut pipeline = Pipeline::new()
        .with_device(flags.common.backend)
        .with_seed(flags.common.seed)
        .with_output(flags.out)
        .with_progress(progress.clone());
    if let Some(path) = flags.data {
        pipeline = pipeline.with_data(path);
    }
    if let Some(interval) = flags.resample {
        pipeline = pipeline.with_resampling(interval);
    }
    if let Some((rows, assets)) = flags.simulate {
        pipeline = pipeline.with_simulation(rows, assets);
    }
    if let Some(key) = &flags.common.profile {
        pipeline = pipeline.with_profile(key);
    }
    if let Some(gb) = flags.common.memory_gb {
        pipeline = pipeline.with_memory_gb(gb);
    }
    if let Some(epochs) = flags.epochs {
        pipeline = pipeline.with_epochs(epochs);
    }
    if let Some(steps) = flags.steps {
        pipeline = pipeline.with_steps(steps);
    }
    flags.common.print(&pipeline.run()?)
}
