//! What a strategy would have earned after costs: `cargo run --release --example backtest -- --help`.

mod account;
#[path = "../common/mod.rs"]
mod common;
mod optimize;
mod output;
mod strategy;
#[cfg(test)]
mod tests;
#[cfg(test)]
mod untidy;

use std::{path::PathBuf, process::ExitCode};

use common::{CommonFlags, Result, bars::When};
use output::Results;
use quantkiln::{
    Progress,
    data::{Interval, Panel, format_time},
    trading::{self, Bundle, Comparison, Playbook, backtest},
};

/// Trades a strategy over history, beside cash, buy-and-hold, equal weight, momentum and random
/// trading. Orders are placed on a bar's close and fill at the next open.
#[derive(clap::Parser)]
#[command(name = "backtest")]
struct Flags {
    /// A file or a folder of OHLCV files
    #[arg(long, value_name = "PATH")]
    data: PathBuf,
    /// Resample the bars first, as in 15m, 1h or 1d
    #[arg(long, value_name = "INTERVAL")]
    resample: Option<Interval>,
    /// Override a guess of the reader, as in zone=America/New_York (repeats)
    #[arg(long, value_name = "SETTING")]
    read: Vec<String>,
    /// First day to trade, or with --optimize to search on; earlier bars serve as history [default: the first that the strategy was not fitted on]
    #[arg(long, value_name = "DATE")]
    from: Option<When>,
    /// Last day to trade [default: the last there is]
    #[arg(long, value_name = "DATE")]
    to: Option<When>,
    /// Folder for report.html, trades.csv, equity.csv and the strategy's bundle; an earlier run's are replaced
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    common: CommonFlags,
    #[command(flatten, next_help_heading = "The strategy")]
    strategy: strategy::StrategyFlags,
    #[command(flatten, next_help_heading = "Costs and rules [default: the model's, or as given]")]
    account: account::AccountFlags,
    #[command(flatten, next_help_heading = "The search")]
    search: optimize::SearchFlags,
}

fn main() -> ExitCode {
    common::main(|flags: Flags, progress| {
        if flags.search.optimize {
            common::stop_on_signal(progress)?;
        }
        let results = run(&flags, progress)?;
        flags.common.print(&results)
    })
}

fn run(flags: &Flags, progress: &Progress) -> Result<Results> {
    let bundle = flags.strategy.model.as_ref().map(Bundle::load).transpose()?;
    if let Some(out) = &flags.out {
        output::prepare(out, flags.strategy.model.as_deref())?;
    }
    let options = common::bars::options(&flags.read)?;
    let bars = common::bars::load(&flags.data, &options, flags.resample, progress)?;
    let market = flags.account.market(&bars, bundle.as_ref())?;
    let playbook = flags.strategy.playbook(&bars, bundle.as_ref(), &flags.search.param)?;
    playbook.formulas().notes().iter().for_each(|note| progress.warn(note));

    let given = common::bars::rows(&bars, flags.from, flags.to)?;
    let engine = flags.common.engine()?;
    let results = if flags.search.optimize {
        optimize::run(flags, &playbook, &market, given, &engine, progress)?
    } else {
        let mut rows = given;
        if flags.from.is_none() && flags.strategy.needs_forecast(&playbook, &bars) {
            rows.start += rows.len() / 2;
        }
        let known = bars.slice_rows(0..rows.start)?;
        let playbook = flags.strategy.sized(&playbook, &known, &flags.common, progress)?;
        if flags.from.is_none() {
            rows.start = rows.start.max(first_unseen(&playbook, &bars, rows.end, progress));
        }
        if playbook.formulas().warm_up() >= rows.end {
            let needed = playbook.formulas().warm_up() + 1;
            progress.warn(&format!(
                "the longest windows need {needed} bars, and there are {}",
                rows.end
            ));
        }
        // In f64 on the CPU, unless a GPU is asked for by name, so that a live session decides alike.
        let (run, device) = match flags.common.backend.card() {
            Some(_) => {
                let mut strategy = playbook.strategy_on(&engine);
                (backtest(&market, rows.clone(), &mut strategy)?, flags.common.backend)
            }
            None => {
                (backtest(&market, rows.clone(), &mut playbook.strategy())?, trading::Device::Cpu)
            }
        };
        let comparison = Comparison::new(&market, rows, vec![run], flags.common.seed)?;
        Results { comparison, playbook, device, searches: Vec::new(), last_search: None }
    };

    if let Some(out) = &flags.out {
        results.save(out, &market, flags.strategy.model.as_deref())?;
        progress.note(&format!("The results are in {}.", out.display()));
    }
    Ok(results)
}

/// The first row that the playbook was not fitted on, or 0 if too few are left to trade.
fn first_unseen(playbook: &Playbook, bars: &Panel, end: usize, progress: &Progress) -> usize {
    let Some(seen) = playbook.last_seen() else { return 0 };
    let row = bars.row_at(seen + 1);
    if row == 0 || row + 2 > end {
        return 0;
    }
    progress.note(&format!(
        "The strategy was fitted on bars up to {}, so only later ones are traded; --from overrides that.",
        format_time(seen)
    ));
    row
}
