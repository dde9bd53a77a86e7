mod bench;
mod data;
mod measure;
mod predict;
mod ticks;
mod train;

use quantkiln_cli::Result;
use quantkiln_core::Progress;

/// Measure and forecast volatility from ticks, bars or daily data
#[derive(clap::Subcommand)]
pub enum Command {
    /// Write daily realized measures as CSV
    Measure(measure::Flags),
    /// Train a TCN, and score it beside the baselines on a later period
    Train(Box<train::Flags>),
    /// Print each asset's latest forecast
    Predict(predict::Flags),
    /// Time the training of TCN-12
    Bench(bench::Flags),
}

pub fn run(command: Command, progress: &Progress) -> Result {
    match command {
        Command::Measure(flags) => measure::run(flags, progress),
        Command::Train(flags) => train::run(*flags, progress),
        Command::Predict(flags) => predict::run(flags, progress),
        Command::Bench(flags) => bench::run(flags, progress),
    }
}
