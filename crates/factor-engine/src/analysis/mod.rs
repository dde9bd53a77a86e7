//! How well factors predict later returns: rank IC and its decay, returns by bucket, turnover.

mod buckets;
mod labels;
mod ranks;
mod report;

use std::sync::OnceLock;

use buckets::Buckets;
pub use labels::ForwardReturns;
use labels::earlier_cells;
use quantkiln_data::Panel;
use ranks::{Ranked, RowSeries};
use rayon::prelude::*;
use serde::Serialize;

use crate::{Error, Factors, MAX_WINDOW, Result};

/// The bars for which the decay of the IC is followed.
const DECAY_BARS: usize = 10;
const MOST_QUANTILES: usize = 100;

/// Scores factors against the returns that followed them, as alphalens does.
///
/// ```
/// use factor_engine::{Analyzer, Device, Engine, FactorSet};
///
/// let prices = quantkiln_data::Simulator::new(300, 20).generate()?;
/// let set = FactorSet::new().with("reversal", "-pct_change(close, 5)")?;
/// let factors = Engine::new(Device::Cpu)?.run(&set, &prices)?;
/// let analysis = Analyzer::new().with_horizons([1, 5]).run(&factors)?;
/// let next_bar = &analysis.factor("reversal").unwrap().horizons[0];
/// println!("IC {:.3}, t {:.1}", next_bar.ic, next_bar.ic_t);
/// assert!(analysis.report().to_html().contains("reversal"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Analyzer {
    horizons: Vec<usize>,
    quantiles: usize,
    lag: usize,
    price: Option<String>,
}

/// What [`Analyzer::run`] found. A figure that cannot be computed is NaN.
#[derive(Clone, Debug, Serialize)]
pub struct Analysis {
    factors: Vec<FactorScores>,
    price: String,
    lag: usize,
    #[serde(skip)]
    layout: Panel,
}

/// The scores of one factor.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct FactorScores {
    /// The factor's name.
    pub name: String,
    /// The share of rows and assets where it has a value.
    pub coverage: f64,
    /// Whether assets are compared with each other on each row. Otherwise each is compared with its
    /// own history, because there are fewer assets than quantiles or they all have the same value.
    pub across_assets: bool,
    /// The buckets, lowest first: quantiles, or the values of a factor that has at most ten.
    pub buckets: Vec<String>,
    /// The scores for each horizon, shortest first.
    pub horizons: Vec<HorizonScores>,
    /// The IC against the return of each later bar alone: the first, the second, up to the tenth.
    pub ic_decay: Vec<f64>,
    /// The mean rank correlation of the factor with itself a bar earlier.
    pub autocorrelation: f64,
    #[serde(skip)]
    curves: Curves,
}

/// The scores of one factor against the returns over one horizon.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct HorizonScores {
    /// The horizon.
    pub bars: usize,
    /// The mean information coefficient: Spearman's correlation of the factor with the return.
    pub ic: f64,
    /// The IC's standard deviation from row to row; across assets only.
    pub ic_std: f64,
    /// The IC over its Newey-West standard error, which allows for overlapping returns.
    pub ic_t: f64,
    /// The rows that have an IC.
    pub rows: usize,
    /// Each bucket's mean return over the horizon. Across assets, it is relative to the row's mean.
    pub bucket_returns: Vec<f64>,
    /// The mean share of each bucket's assets that were not in it a horizon earlier.
    pub bucket_turnover: Vec<f64>,
}

/// Series by row, for the plots.
#[derive(Clone, Debug)]
struct Curves {
    /// At the shortest horizon.
    ic: RowSeries,
    /// Each bucket's return over one bar.
    bucket_returns: Vec<RowSeries>,
}

/// Returns, with their order on each row and along each asset once a factor needs it.
struct Label {
    returns: ForwardReturns,
    /// For a horizon, each cell's own a horizon earlier.
    earlier: Vec<Option<usize>>,
    ranked: [OnceLock<Ranked>; 2],
}

impl Default for Analyzer {
    fn default() -> Self {
        Self { horizons: vec![1, 5, 10], quantiles: 5, lag: 1, price: None }
    }
}

impl Analyzer {
    /// Horizons of 1, 5 and 10 bars, five quantiles, and returns that start a bar later.
    pub fn new() -> Self {
        Self::default()
    }

    /// The numbers of bars over which returns are taken.
    pub fn with_horizons(mut self, bars: impl IntoIterator<Item = usize>) -> Self {
        self.horizons = bars.into_iter().collect();
        self.horizons.sort_unstable();
        self.horizons.dedup();
        self
    }

    /// The number of buckets of a continuous factor.
    pub fn with_quantiles(mut self, quantiles: usize) -> Self {
        self.quantiles = quantiles;
        self
    }

    /// The bars between a factor's value and the start of its return (1). With none, the return starts
    /// at the price of the factor's own bar, at which it is too late to trade.
    pub fn with_lag(mut self, bars: usize) -> Self {
        self.lag = bars;
        self
    }

    /// The column that returns are taken from. Otherwise it is `adj_close`, or else `close`.
    pub fn with_price(mut self, column: &str) -> Self {
        self.price = Some(column.to_lowercase());
        self
    }

    /// Scores every factor against the prices of the panel that it was computed from.
    pub fn run(&self, factors: &Factors) -> Result<Analysis> {
        let panel = factors.panel();
        self.check(panel)?;
        let usual = if panel.column("adj_close").is_some() { "adj_close" } else { "close" };
        let price = self.price.as_deref().unwrap_or(usual);
        let label = |bars, later| {
            let returns = ForwardReturns::new(panel, price, self.lag + later, bars)?;
            let earlier = if later == 0 { earlier_cells(panel, bars) } else { Vec::new() };
            Ok(Label { returns, earlier, ranked: Default::default() })
        };
        let horizons: Vec<_> =
            self.horizons.iter().map(|&bars| label(bars, 0)).collect::<Result<_>>()?;
        let single_bars: Vec<_> =
            (0..DECAY_BARS).map(|later| label(1, later)).collect::<Result<_>>()?;
        let score = |name: &str| {
            let values = factors.values(name).unwrap_or_default();
            self.score(name, &values, panel, &horizons, &single_bars)
        };
        let names: Vec<&str> = factors.names().collect();
        Ok(Analysis {
            factors: names.into_par_iter().map(score).collect::<Result<_>>()?,
            price: price.to_owned(),
            lag: self.lag,
            layout: panel.without_columns(),
        })
    }

    fn check(&self, panel: &Panel) -> Result<()> {
        let problem = match self.horizons.last() {
            None => "an analysis needs a horizon".into(),
            _ if !(2..=MOST_QUANTILES).contains(&self.quantiles) => {
                format!("quantiles must be from 2 to {MOST_QUANTILES}, not {}", self.quantiles)
            }
            _ if panel.assets() == 0 => "the panel has no assets to analyse".into(),
            Some(bars) if bars.saturating_add(self.lag) >= panel.rows().min(MAX_WINDOW) => format!(
                "a horizon of {bars} bars after a lag of {} leaves no return in {} rows",
                self.lag,
                panel.rows()
            ),
            Some(_) => return Ok(()),
        };
        Err(Error::Invalid(problem))
    }

    fn score(
        &self,
        name: &str,
        values: &[f64],
        panel: &Panel,
        horizons: &[Label],
        single_bars: &[Label],
    ) -> Result<FactorScores> {
        let assets = panel.assets();
        let across_assets = values.chunks(assets).any(|row| {
            let present = || row.iter().filter(|value| !value.is_nan());
            present().count() >= self.quantiles.max(ranks::FEWEST)
                && present().zip(present().skip(1)).any(|(a, b)| a != b)
        });
        let rank = |values: &[f64]| Ranked::new(values, assets, across_assets);
        let ranked = rank(values);
        let ic_of = |label: &Label| {
            let cell = &label.ranked[usize::from(across_assets)];
            ranked.correlation(cell.get_or_init(|| rank(label.returns.values())))
        };
        let buckets = Buckets::new(values, panel, self.quantiles, across_assets)?;
        let means = |series: Vec<RowSeries>| series.iter().map(RowSeries::mean).collect();
        let scores = self.horizons.iter().zip(horizons).map(|(&bars, label)| {
            let ic = ic_of(label);
            HorizonScores {
                bars,
                ic: ic.mean(),
                ic_std: if across_assets { ic.std() } else { f64::NAN },
                ic_t: ic.t_statistic(bars),
                rows: ic.present().count(),
                bucket_returns: means(buckets.returns(label.returns.values(), across_assets)),
                bucket_turnover: means(buckets.turnover(&label.earlier)),
            }
        });
        let value_at = |cell: &Option<usize>| cell.map_or(f64::NAN, |cell| values[cell]);
        let earlier: Vec<f64> = single_bars[0].earlier.iter().map(value_at).collect();
        Ok(FactorScores {
            name: name.to_owned(),
            coverage: values.iter().filter(|v| !v.is_nan()).count() as f64 / values.len() as f64,
            across_assets,
            horizons: scores.collect(),
            ic_decay: single_bars.iter().map(|label| ic_of(label).mean()).collect(),
            autocorrelation: ranked.correlation(&rank(&earlier)).mean(),
            curves: Curves {
                ic: ic_of(&horizons[0]),
                bucket_returns: buckets.returns(single_bars[0].returns.values(), across_assets),
            },
            buckets: buckets.names,
        })
    }
}

impl Analysis {
    /// The scores of every factor, in the set's order.
    pub fn factors(&self) -> &[FactorScores] {
        &self.factors
    }

    /// The scores of one factor.
    pub fn factor(&self, name: &str) -> Option<&FactorScores> {
        self.factors.iter().find(|scores| scores.name == name)
    }
}
