//! Target positions for bars as they arrive: `cargo run --release --example live -- --help`.

#[path = "../common/mod.rs"]
mod common;
mod feed;
mod history;
mod notices;
mod output;
mod session;
mod start;
#[cfg(test)]
mod tests;
#[cfg(test)]
mod untidy;

use std::{io, path::PathBuf, process::ExitCode};

use common::{CommonFlags, Result};
use quantkiln::{Progress, data::Interval};

/// Reads bars as CSV on standard input, and prints a line for each:
/// time,symbol,position,units,held,stop,target. It places no orders. The flags from --fill to --flush can
/// also be given as lines of the input, one to a line.
#[derive(clap::Parser)]
#[command(name = "live")]
struct Flags {
    /// A folder with a strategy's bundle, as `backtest`, `ppo train` and `quickstart` write
    #[arg(long, value_name = "DIR")]
    model: PathBuf,
    /// The session's file; it goes on from there, and is saved whenever no bar is waiting
    #[arg(long, value_name = "FILE")]
    state: PathBuf,
    /// Bars to warm a new session or a new strategy up on, without trading
    #[arg(long, value_name = "PATH", visible_alias = "data")]
    history: Option<PathBuf>,
    /// Resample the history first, as in 15m
    #[arg(long, value_name = "INTERVAL", requires = "history")]
    resample: Option<Interval>,
    /// The symbols of a new session [default: the history's, else the model's]
    #[arg(long, value_name = "A,B", value_delimiter = ',', conflicts_with = "history")]
    symbols: Vec<String>,
    /// Override a guess of the reader, as in daily=true or zone=America/New_York (repeats)
    #[arg(long, value_name = "SETTING")]
    read: Vec<String>,
    /// Let the strategy in --model take over the saved session, with its positions, stops and equity
    #[arg(long)]
    take_over: bool,
    #[command(flatten)]
    notices: notices::Notices,
    #[command(flatten)]
    common: CommonFlags,
}

fn main() -> ExitCode {
    common::main(|flags: Flags, progress| {
        common::stop_on_signal(progress)?;
        run(&flags, io::BufReader::new(io::stdin()), &mut io::stdout(), progress)
    })
}

fn run(
    flags: &Flags,
    input: impl io::BufRead + Send + 'static,
    output: &mut dyn io::Write,
    progress: &Progress,
) -> Result {
    if flags.common.backend.card().is_some() {
        return Err("a live session computes on the CPU only; leave out --backend".into());
    }
    let mut session = session::Session::open(flags, output, progress)?;
    let outcome = feed::pump(input, &mut session, progress);
    session.finish(outcome)
}
