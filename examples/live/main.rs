//! Target positions for bars as they arrive: `cargo run --release --example live -- --help`.

#[path = "../common/mod.rs"]
mod common;
mod feed;
mod history;
mod session;
#[cfg(test)]
mod tests;

use std::{io, path::PathBuf, process::ExitCode};

use common::{CommonFlags, Result};
use quantkiln::{Progress, data::Interval};

/// Reads bars as CSV on standard input, and prints a line for each:
/// time,symbol,position,units,held,stop,target. It places no orders.
#[derive(clap::Parser)]
#[command(name = "live")]
struct Flags {
    /// A folder with a strategy's bundle, as `backtest`, `ppo train` and `quickstart` write
    #[arg(long, value_name = "DIR")]
    model: PathBuf,
    /// The session's file; it goes on from there, and is saved whenever no bar is waiting
    #[arg(long, value_name = "FILE")]
    state: PathBuf,
    /// Bars to warm a new session up on, without trading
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
    /// Book a real fill before the first bar; units are negative for a sale (repeats)
    #[arg(long, value_name = "SYMBOL,UNITS,PRICE,FEE")]
    fill: Vec<String>,
    /// Say that each unit becomes RATIO units from the first bar on (repeats)
    #[arg(long, value_name = "SYMBOL,RATIO")]
    split: Vec<String>,
    /// Close an asset at its last price, and wait for its bars no more (repeats)
    #[arg(long, value_name = "SYMBOL")]
    delist: Vec<String>,
    /// At the end of the input, decide without the symbols whose last bar has not come
    #[arg(long)]
    flush: bool,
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
