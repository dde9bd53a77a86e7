//! The flags for what `backtest` and `scores` read beside their bars.

use std::path::{Path, PathBuf};

use quantkiln_cli::Result;
use quantkiln_core::{Identity, Maybe, Progress};
use quantkiln_data::{Interval, LoadOptions, Panel};
use quantkiln_trading::Benchmark;

use crate::flags::pairs;

#[derive(clap::Args)]
pub struct BesideFlags {
    /// Add a column from a file: a market-wide series such as vix=vix.csv, or a value for each symbol and time (repeats)
    #[arg(long, value_name = "NAME=FILE")]
    join: Vec<String>,
    /// What alpha and beta are against: a symbol of the data, or a file of one [default: buy-and-hold]
    #[arg(long, value_name = "SYMBOL|FILE")]
    benchmark: Option<String>,
}

impl BesideFlags {
    fn joins(&self) -> Result<Vec<(&str, &str)>> {
        pairs(&self.join, "give --join as NAME=FILE")
    }

    pub fn joined(&self, bars: Panel, progress: &Progress) -> Result<Panel> {
        self.joins()?.into_iter().try_fold(bars, |bars, (name, file)| {
            Ok(tcn_rv::join_to_bars(&bars, name, &LoadOptions::default().read(file, progress)?)?)
        })
    }

    pub fn benchmark(
        &self,
        bars: &Panel,
        resampling: Option<Interval>,
        progress: &Progress,
    ) -> Result<Option<Benchmark>> {
        let Some(given) = &self.benchmark else { return Ok(None) };
        if bars.symbols().iter().any(|own| own.eq_ignore_ascii_case(given)) {
            return Ok(Some(Benchmark::of_symbol(bars, given)?));
        }
        if !Path::new(given).exists() {
            return Err(format!(
                "the benchmark `{given}` is neither a symbol of the data nor a file"
            )
            .into());
        }
        let own = LoadOptions::default().read_bars(given, resampling, progress)?;
        let [symbol] = own.symbols() else {
            return Err(
                format!("{given} has {} symbols, and a benchmark is one", own.assets()).into()
            );
        };
        Ok(Some(Benchmark::of_symbol(&own, symbol)?))
    }

    /// The files that no output may replace.
    pub fn inputs(&self) -> Result<Vec<PathBuf>> {
        let benchmark = self.benchmark.iter().map(PathBuf::from).filter(|path| path.exists());
        Ok(self.joins()?.into_iter().map(|(_, file)| file.into()).chain(benchmark).collect())
    }

    /// What a run's folder knows the joined columns by.
    pub fn identity(&self, bars: &Panel) -> Result<Identity> {
        Ok(Identity::default().maybe(self.joins()?, |all, (name, _)| {
            let values = bars.column(&name.to_lowercase()).unwrap_or_default();
            all.with_data(&format!("the column `{name}`"), values.iter().copied())
        }))
    }
}
