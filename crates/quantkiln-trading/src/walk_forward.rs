//! Fitting on the past and trading what follows, again and again.

use std::ops::Range;

use quantkiln_core::Progress;
use quantkiln_data::{TimeSplit, format_time};

use crate::{
    Accounts, Comparison, Error, Market, Result, Strategy, Turn, backtest, comparison::Period,
    error::require,
};

/// Cuts the later rows into folds, fits a strategy on what comes before each, and trades them as one
/// run. Positions carry over from fold to fold.
///
/// ```
/// use quantkiln_trading::{Costs, Market, Playbook, Progress, Search, Style, WalkForward};
/// use quantkiln_trading::{data::Simulator, factors::FactorSet};
///
/// let market = Market::new(&Simulator::new(600, 2).generate()?, Costs::default())?;
/// let set = FactorSet::new().with_text("let window = 20 \n signal = close > sma(close, window)")?;
/// let search = Search::new(Playbook::new(Style::Signal, set)?).with_parameter("window=5..60".parse()?);
/// let progress = Progress::default();
/// let comparison = WalkForward::default().run(&market, 0..600, &progress, |fold| {
///     let found = search.run(fold.market(), fold.rows(), &progress)?;
///     Ok(Box::new(found.playbook().strategy()))
/// })?;
/// assert!(!comparison.median().is_in_sample());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct WalkForward {
    folds: usize,
    test_share: f64,
    embargo: Option<usize>,
    longest_training: Option<usize>,
    seeds: Vec<u64>,
}

impl Default for WalkForward {
    fn default() -> Self {
        Self { folds: 4, test_share: 0.5, embargo: None, longest_training: None, seeds: vec![0] }
    }
}

/// What a strategy may be fitted on, for one fold and seed.
#[derive(Debug)]
pub struct Fold {
    market: Market,
    rows: Range<usize>,
    index: usize,
    seed: u64,
}

impl Fold {
    /// The market up to the embargo. It holds no later bar.
    pub fn market(&self) -> &Market {
        &self.market
    }

    /// The rows to fit on. Earlier ones are history for the factors.
    pub fn rows(&self) -> Range<usize> {
        self.rows.clone()
    }

    /// Its place among the folds, from 0.
    pub fn index(&self) -> usize {
        self.index
    }

    /// The seed of this run.
    pub fn seed(&self) -> u64 {
        self.seed
    }
}

impl WalkForward {
    /// Sets the number of folds (4).
    pub fn with_folds(self, folds: usize) -> Self {
        Self { folds, ..self }
    }

    /// Sets the share of the rows that the folds cover together, the last ones (0.5).
    pub fn with_test_share(self, test_share: f64) -> Self {
        Self { test_share, ..self }
    }

    /// Leaves this many rows out between the fitting and each fold (1% of all).
    pub fn with_embargo(self, rows: usize) -> Self {
        Self { embargo: Some(rows), ..self }
    }

    /// Fits on at most this many rows, the latest, and not on all before the fold.
    pub fn with_longest_training(self, rows: usize) -> Self {
        Self { longest_training: Some(rows), ..self }
    }

    /// Makes the whole walk once for each seed (one, with 0). Agents need several.
    pub fn with_seeds(self, seeds: impl IntoIterator<Item = u64>) -> Self {
        Self { seeds: seeds.into_iter().collect(), ..self }
    }

    /// Walks through `rows`, calling `fit` for each fold of each seed. A strategy that says it has
    /// seen a bar of its fold is refused. An error of your own comes back as [`Error::Own`].
    pub fn run<'a>(
        &self,
        market: &Market,
        rows: Range<usize>,
        progress: &Progress,
        fit: impl FnMut(
            &Fold,
        )
            -> Result<Box<dyn Strategy + 'a>, Box<dyn std::error::Error + Send + Sync>>,
    ) -> Result<Comparison> {
        Ok(self.try_run(market, rows, progress, fit)?)
    }

    /// As [`run`](Self::run), with every error in the type that `fit` returns.
    pub fn try_run<'a, E: From<Error>>(
        &self,
        market: &Market,
        rows: Range<usize>,
        progress: &Progress,
        mut fit: impl FnMut(&Fold) -> Result<Box<dyn Strategy + 'a>, E>,
    ) -> Result<Comparison, E> {
        market.require_rows(&rows)?;
        require(!self.seeds.is_empty(), "a walk forward needs at least one seed")?;
        let (splits, times) = (self.splits(&rows)?, market.bars().times());
        let tested = splits[0].1.start..rows.end;
        market.require_rows(&tested)?;
        let mut runs = Vec::new();
        for &seed in &self.seeds {
            let mut relay = Relay { legs: Vec::new(), current: 0 };
            for (index, (training, test)) in splits.iter().enumerate() {
                progress.note(&format!("Fold {} of {}, seed {seed}.", index + 1, splits.len()));
                let fold = Fold {
                    market: market.before(training.end)?,
                    rows: training.clone(),
                    index,
                    seed,
                };
                let strategy = fit(&fold)?;
                if progress.stop_requested() {
                    return Err(Error::Stopped.into());
                }
                if let Some(seen) = strategy.last_seen().filter(|&seen| seen >= times[test.start]) {
                    let [seen, start] = [seen, times[test.start]].map(format_time);
                    return Err(Error::Invalid(format!(
                        "the strategy, or a model in it, was fitted on bars of its test fold: up to {seen}, \
                        and the fold starts at {start}; fit it on the fold's market"
                    )).into());
                }
                relay.legs.push((test.clone(), strategy));
            }
            let alike = relay.legs.iter().all(|(_, leg)| leg.accounts() == relay.accounts());
            require(alike, "every fold's strategy must divide its capital alike")?;
            runs.push(backtest(market, tested.clone(), &mut relay)?);
        }

        let mut comparison = Comparison::new(market, tested.clone(), runs, self.seeds[0])?;
        let equity = comparison.median().equity();
        let at = |row: usize| equity[(row - tested.start).min(equity.len() - 1)];
        let span =
            |rows: &Range<usize>| [rows.start, rows.end - 1].map(|row| format_time(times[row]));
        let period = |(training, test): &(Range<usize>, Range<usize>)| Period {
            training: span(training),
            test: span(test),
            total_return: at(test.end) / at(test.start) - 1.0,
        };
        comparison.periods = splits.iter().map(period).collect();
        Ok(comparison)
    }

    /// Each fold's training rows and test rows.
    fn splits(&self, rows: &Range<usize>) -> Result<Vec<(Range<usize>, Range<usize>)>> {
        require(
            self.test_share > 0.0 && self.test_share < 1.0,
            "the test share must be between 0 and 1",
        )?;
        let test_start = (rows.len() as f64 * (1.0 - self.test_share)).round() as usize;
        let whole = TimeSplit::without_validation(rows.len(), test_start, 0)?;
        let shifted = |part: Range<usize>| rows.start + part.start..rows.start + part.end;
        let of_fold = |fold: TimeSplit| {
            let fold = fold.with_longest_train(self.longest_training.unwrap_or(usize::MAX))?;
            Ok((shifted(fold.train()), shifted(fold.test())))
        };
        whole
            .walk_forward(self.folds, self.embargo.unwrap_or(rows.len() / 100))?
            .into_iter()
            .map(of_fold)
            .collect()
    }
}

/// Each fold's strategy in turn.
struct Relay<'a> {
    legs: Vec<(Range<usize>, Box<dyn Strategy + 'a>)>,
    current: usize,
}

impl Strategy for Relay<'_> {
    fn decide(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        while turn.row() >= self.legs[self.current].0.end {
            self.current += 1;
        }
        self.legs[self.current].1.decide(turn)
    }

    fn rests_until(&self, turn: &Turn<'_>) -> usize {
        let (rows, strategy) = &self.legs[self.current];
        strategy.rests_until(turn).min(rows.end)
    }

    fn start(&mut self, market: &Market, _: Range<usize>) -> Result<()> {
        self.legs
            .iter_mut()
            .try_for_each(|(rows, leg)| leg.start(&market.before(rows.end)?, rows.clone()))
    }

    fn accounts(&self) -> Accounts {
        self.legs[0].1.accounts()
    }
}
