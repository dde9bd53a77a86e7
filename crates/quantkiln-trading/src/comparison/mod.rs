//! A strategy beside the baselines.

mod capacity;
mod judgement;
mod presentation;

use std::ops::Range;

pub use capacity::AtCapital;
use serde::Serialize;

use crate::{
    Backtest, Benchmark, Costs, DataEffects, Market, Result, Strategy, TearSheet, backtest,
    baselines::{BuyAndHold, Cash, EqualWeight, Momentum, Random},
    error::require,
};

const BUY_AND_HOLD: usize = 1;
/// Keys for JSON, and names for people.
const BASELINES: [(&str, &str); 5] = [
    ("cash", "Cash"),
    ("buy_and_hold", "Buy-and-hold"),
    ("equal_weight", "Equal weight"),
    ("momentum", "Momentum"),
    ("random", "Random"),
];

/// One or more runs of a strategy beside cash, buy-and-hold, equal weight, momentum and random
/// trading, on the same rows and at the same costs.
///
/// It displays as a table. It serialises as the [median](Self::median) run's figures, with `runs`,
/// `baselines`, `folds`, `data`, `tear_sheet` and `capacity`.
#[derive(Clone, Debug)]
pub struct Comparison {
    runs: Vec<Backtest>,
    baselines: Vec<Backtest>,
    costs: Costs,
    /// Of the median run.
    effects: DataEffects,
    pub(crate) periods: Vec<Period>,
    /// What the strategy is called, and why it cannot be judged if so.
    subject: &'static str,
    doubt: Option<String>,
    /// Of the median run.
    tear_sheet: TearSheet,
    capacity: Vec<AtCapital>,
    description: Vec<String>,
}

/// One fold of a walk forward.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Period {
    pub training: [String; 2],
    pub test: [String; 2],
    /// Of the median run.
    pub total_return: f64,
}

impl Comparison {
    /// Runs the baselines beside `runs`, which were made on `rows` of `market`. The baselines have
    /// no stops, targets or flattening. Equal weight rebalances monthly, and momentum looks back a
    /// quarter, or less if there is less history. `seed` is the random one's.
    pub fn new(
        market: &Market,
        rows: Range<usize>,
        runs: Vec<Backtest>,
        seed: u64,
    ) -> Result<Self> {
        market.require_rows(&rows)?;
        let same_rows = runs.iter().all(|run| run.times() == &market.bars().times()[rows.clone()]);
        require(
            !runs.is_empty() && same_rows,
            "a comparison needs a run, and all on the same rows",
        )?;
        let market = market.before(rows.end)?.with_rules(market.rules().without_exits())?;
        let bars_in = |years: f64| (market.periods_per_year() * years).round() as usize;
        let own_bars = |asset, row| market.calendar().bars_before(asset, row);
        let quarter = |asset| {
            let (history, all) = (own_bars(asset, rows.start), own_bars(asset, rows.end));
            let quarter = (market.bars().periods_per_year_of(asset) / 4.0).round() as usize;
            quarter.min(history.max((all - history) / 4))
        };
        let quarters = (0..market.bars().assets()).map(quarter).collect();
        let baselines: [&mut dyn Strategy; 5] = [
            &mut Cash,
            &mut BuyAndHold,
            &mut EqualWeight::every(bars_in(1.0 / 12.0)),
            &mut Momentum::over_each(quarters),
            &mut Random::like(median(&runs), seed),
        ];
        let run = |baseline| backtest(&market, rows.clone(), baseline);
        let baselines: Vec<_> = baselines.into_iter().map(run).collect::<Result<_>>()?;
        let benchmark = Benchmark::of_run("buy-and-hold", &baselines[BUY_AND_HOLD]);
        Ok(Self {
            effects: median(&runs).data_effects()?,
            tear_sheet: TearSheet::new(median(&runs), &benchmark)?,
            costs: market.costs_in_effect(),
            periods: Vec::new(),
            subject: "strategy",
            doubt: None,
            capacity: Vec::new(),
            description: Vec::new(),
            runs,
            baselines,
        })
    }

    /// Measures the tear sheet against this, in place of buy-and-hold.
    pub fn with_benchmark(self, benchmark: &Benchmark) -> Result<Self> {
        Ok(Self { tear_sheet: TearSheet::new(self.median(), benchmark)?, ..self })
    }

    /// Says in the report what was tested, as a [playbook](crate::Playbook::description) can.
    pub fn with_description(self, description: Vec<String>) -> Self {
        Self { description, ..self }
    }

    /// That of the median run.
    pub fn tear_sheet(&self) -> &TearSheet {
        &self.tear_sheet
    }

    /// As that of an agent, which cannot be judged if there is a `doubt`, such as
    /// [too little training](crate::agents::too_little_training).
    #[cfg(feature = "agents")]
    pub fn of_agent(self, doubt: Option<String>) -> Self {
        Self { subject: "agent", doubt, ..self }
    }

    /// The strategy's runs, one for each seed.
    pub fn runs(&self) -> &[Backtest] {
        &self.runs
    }

    /// The run with the median Sharpe ratio, or the lower of the middle two. Never report the best.
    pub fn median(&self) -> &Backtest {
        median(&self.runs)
    }

    /// Each baseline, under its key in JSON.
    pub fn baselines(&self) -> impl Iterator<Item = (&'static str, &Backtest)> {
        BASELINES.iter().map(|&(key, _)| key).zip(&self.baselines)
    }

    /// The baseline that most strategies lose to.
    pub fn buy_and_hold(&self) -> &Backtest {
        &self.baselines[BUY_AND_HOLD]
    }
}

fn median(runs: &[Backtest]) -> &Backtest {
    let mut runs: Vec<&Backtest> = runs.iter().collect();
    runs.sort_by(|a, b| a.metrics().sharpe.total_cmp(&b.metrics().sharpe));
    runs[(runs.len() - 1) / 2]
}
