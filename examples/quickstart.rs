//! From price files to an out-of-sample report: `cargo run --release --example quickstart`.

use std::{path::PathBuf, process::ExitCode};

use quantkiln::{
    Pipeline, Progress,
    data::{Interval, LoadOptions},
};
use quantkiln_core::Maybe;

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
    /// Override a guess of the reader, as in date-order=dmy (repeats)
    #[arg(long, value_name = "KEY=VALUE", requires = "data")]
    read: Vec<String>,
    /// Size of the synthetic market [default: 1260x24]
    #[arg(long, value_name = "ROWSxASSETS", value_parser = quantkiln_cli::rows_by_assets, conflicts_with = "data")]
    simulate: Option<(usize, usize)>,
    /// Folder for report.html, the two models and their bundle
    #[arg(long, value_name = "DIR", default_value = "quickstart-out")]
    out: PathBuf,
    /// Replace the run that the folder holds, though it had other settings
    #[arg(long)]
    overwrite: bool,
    /// Most epochs for the volatility model [default: 12]
    #[arg(long, value_name = "N")]
    epochs: Option<usize>,
    /// Training steps for the agent [default: 8 for each bar of each asset, at most 500000]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    steps: Option<u64>,
    #[command(flatten)]
    common: quantkiln_cli::CommonFlags,
}

fn main() -> ExitCode {
    quantkiln_cli::main(run)
}

fn run(flags: Flags, progress: &Progress) -> quantkiln_cli::Result {
    quantkiln_cli::save_on_signal();
    let pipeline = Pipeline::new()
        .with_device(flags.common.backend)
        .with_seed(flags.common.seed)
        .with_load_options(LoadOptions::default().with_settings(&flags.read)?)
        .with_output(flags.out)
        .with_overwrite(flags.overwrite)
        .with_progress(progress.clone())
        .maybe(flags.data, Pipeline::with_data)
        .maybe(flags.resample, Pipeline::with_resampling)
        .maybe(flags.simulate, |own, (rows, assets)| own.with_simulation(rows, assets))
        .maybe(&flags.common.profile, Pipeline::with_profile)
        .maybe(flags.common.memory_gb, Pipeline::with_memory_gb)
        .maybe(flags.epochs, Pipeline::with_epochs)
        .maybe(flags.steps, Pipeline::with_steps);
    flags.common.print(&pipeline.run()?)
}
