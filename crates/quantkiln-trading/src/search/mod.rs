//! Searching a playbook's parameters.

mod found;
mod journal;
mod parameter;
mod proposer;

use std::{
    ops::Range,
    path::{Path, PathBuf},
};

use factor_engine::{Engine, Factors};
pub use found::{Candidate, Found, Objective};
use journal::Journal;
pub use parameter::Parameter;
pub use proposer::Method;
use proposer::Proposer;
use quantkiln_core::{Device, Progress};
use quantkiln_data::Panel;
use rayon::prelude::*;

use crate::{
    Error, Market, OHLC, Playbook, Result, backtest,
    error::require,
    playbook::{Player, SIZE},
};

/// A generation whose factors would take more than this is computed in several plans.
const BYTES_A_PLAN: usize = 1 << 30;
/// Each is remembered, in a few hundred bytes.
const MOST_CANDIDATES: usize = 10_000_000;

/// Tries values for a playbook's definitions, a generation at a time and on all cores.
///
/// A generation's factors go through one plan, so what its candidates share is computed once. On the
/// CPU the result does not depend on the number of threads.
#[derive(Clone, Debug)]
pub struct Search {
    pub(crate) playbook: Playbook,
    parameters: Vec<Parameter>,
    method: Method,
    objective: Objective,
    candidates: usize,
    population: usize,
    least_trades: u64,
    seed: u64,
    engine: Option<Engine>,
    journal: Option<PathBuf>,
}

impl Search {
    /// A genetic search for the highest Sharpe ratio, over the playbook's
    /// [own parameters](Playbook::parameters) unless it is given others.
    pub fn new(playbook: Playbook) -> Self {
        Self {
            playbook,
            parameters: Vec::new(),
            method: Method::default(),
            objective: Objective::default(),
            candidates: 500,
            population: 50,
            least_trades: 5,
            seed: 0,
            engine: None,
            journal: None,
        }
    }

    /// Adds a parameter to search.
    pub fn with_parameter(mut self, parameter: Parameter) -> Self {
        self.parameters.push(parameter);
        self
    }

    /// Sets how candidates are picked.
    pub fn with_method(self, method: Method) -> Self {
        Self { method, ..self }
    }

    /// Sets what is maximised.
    pub fn with_objective(self, objective: Objective) -> Self {
        Self { objective, ..self }
    }

    /// Sets the most candidates to try (500). None is tried twice.
    pub fn with_candidates(self, candidates: usize) -> Self {
        Self { candidates, ..self }
    }

    /// Sets the candidates in a generation (50).
    pub fn with_population(self, population: usize) -> Self {
        Self { population, ..self }
    }

    /// Ranks a candidate with fewer trades than this below every other (5).
    pub fn with_least_trades(self, least_trades: u64) -> Self {
        Self { least_trades, ..self }
    }

    /// Seeds the draws (0).
    pub fn with_seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Computes the factors with this engine. The default takes a GPU where that is measured to pay.
    pub fn with_engine(self, engine: &Engine) -> Self {
        Self { engine: Some(engine.clone()), ..self }
    }

    /// Saves the scores to this file as they come, and goes on from it if it is there.
    pub fn with_journal(self, path: impl Into<PathBuf>) -> Self {
        Self { journal: Some(path.into()), ..self }
    }

    /// Searches on `rows`. No later row is read.
    pub fn run(&self, market: &Market, rows: Range<usize>, progress: &Progress) -> Result<Found> {
        market.require_rows(&rows)?;
        require(
            (1..=MOST_CANDIDATES).contains(&self.candidates) && self.population > 0,
            "the candidates must be from 1 to 10,000,000, and the population at least 1",
        )?;
        require(
            !matches!(self.playbook.logic, crate::playbook::Logic::Own(_)),
            "a search cannot tune a strategy of your own; use a `WalkForward`",
        )?;
        let (market, parameters) = (market.before(rows.end)?, self.fitted_parameters()?);
        let search = &Self { playbook: self.playbook.clone().for_market(&market)?, ..self.clone() };
        let mut trial = Trial {
            search,
            names: parameters.iter().map(Parameter::name).collect(),
            inputs: search.playbook.inputs(market.bars())?,
            engine: self.engine.clone().map_or_else(|| Engine::new(Device::Auto), Ok)?,
            device: Device::Cpu,
            market,
            rows,
        };
        let journal = self.journal.as_deref().map(|path| trial.journal(path, progress));
        let mut journal = journal.transpose()?;
        let mut proposer = Proposer::new(&parameters, self.method, self.candidates, self.seed)?;
        let (mut candidates, mut best) = (Vec::<Candidate>::new(), Vec::new());
        loop {
            let generation = proposer.propose(self.population, &best);
            if generation.is_empty() || progress.stop_requested() {
                journal.iter_mut().try_for_each(Journal::save)?;
                if generation.is_empty() {
                    break;
                }
                return Err(Error::Stopped);
            }
            let known: Vec<_> =
                generation.iter().map(|values| journal.as_ref()?.find(values)).collect();
            let unknown = generation.into_iter().zip(&known).filter(|(_, known)| known.is_none());
            let scored = trial.score(&unknown.map(|(values, _)| values).collect::<Vec<_>>())?;
            journal.iter_mut().try_for_each(|journal| journal.add(&scored))?;
            best.extend(candidates.len()..candidates.len() + known.len());
            let mut scored = scored.into_iter();
            candidates
                .extend(known.into_iter().filter_map(|known| known.or_else(|| scored.next())));
            // The sort is stable, so a tie goes to the earlier candidate.
            let enough = |index: usize| candidates[index].trades.min(self.least_trades);
            best.sort_by(|&a, &b| {
                enough(b).cmp(&enough(a)).then(candidates[b].score.total_cmp(&candidates[a].score))
            });
            best.truncate(self.population);
            let figures = [("best", candidates[best[0]].score)];
            progress.step("search", candidates.len() as u64, proposer.total as u64, &figures);
        }
        if candidates.len() < proposer.total {
            // The space is used up.
            let tried = candidates.len() as u64;
            progress.step("search", tried, tried, &[("best", candidates[best[0]].score)]);
        }
        if candidates[best[0]].trades < self.least_trades {
            progress.warn(&format!(
                "No candidate made {} trades, so the best means little.",
                self.least_trades
            ));
        }
        trial.conclude(candidates, best[0])
    }

    /// What decides its result, beside the playbook and the data.
    pub(crate) fn settings(&self) -> String {
        let Self {
            parameters, method, objective, candidates, population, least_trades, seed, ..
        } = self;
        format!("{:?}", (parameters, method, objective, candidates, population, least_trades, seed))
    }

    fn fitted_parameters(&self) -> Result<Vec<Parameter>> {
        let given =
            if self.parameters.is_empty() { self.playbook.parameters() } else { &self.parameters };
        require(!given.is_empty(), "the search has no parameter; give one as NAME=LOW..HIGH")?;
        for (index, parameter) in given.iter().enumerate() {
            let repeated = given[..index].iter().any(|earlier| earlier.name() == parameter.name());
            require(!repeated, &format!("the parameter `{}` is given twice", parameter.name()))?;
        }
        given.iter().map(|parameter| parameter.fitted_to(&self.playbook)).collect()
    }
}

/// A search on one market.
struct Trial<'a> {
    search: &'a Search,
    names: Vec<&'a str>,
    market: Market,
    rows: Range<usize>,
    inputs: Panel,
    engine: Engine,
    device: Device,
}

impl Trial<'_> {
    fn playbook(&self, values: &[f64]) -> Result<Playbook> {
        self.search
            .playbook
            .clone()
            .with_values(self.names.iter().copied().zip(values.iter().copied()))
    }

    fn score(&mut self, generation: &[Vec<f64>]) -> Result<Vec<Candidate>> {
        let cells = self.inputs.rows() * self.inputs.assets() * self.search.playbook.formulas.len();
        let mut candidates = Vec::new();
        for part in generation.chunks((BYTES_A_PLAN / (cells * size_of::<f64>())).max(1)) {
            let playbooks: Vec<_> =
                part.par_iter().map(|values| self.playbook(values)).collect::<Result<_>>()?;
            let sets: Vec<_> = playbooks.iter().map(|playbook| playbook.formulas.clone()).collect();
            let factors = self.engine.run_together(&sets, &self.inputs)?;
            self.device = factors[0].device();
            let one = |(values, playbook, factors): (&Vec<f64>, Playbook, &Factors)| {
                let mut player = Player::started(playbook, factors, &self.market, self.rows.start)?;
                let metrics = backtest::score(&self.market, self.rows.clone(), &mut player)?;
                Ok(Candidate {
                    values: values.clone(),
                    score: self.search.objective.of(&metrics),
                    sharpe: metrics.sharpe,
                    total_return: metrics.total_return,
                    trades: metrics.trades,
                })
            };
            let scored = (part, playbooks, &factors).into_par_iter().map(one);
            candidates.extend(scored.collect::<Result<Vec<_>>>()?);
        }
        Ok(candidates)
    }

    fn conclude(self, candidates: Vec<Candidate>, best: usize) -> Result<Found> {
        let mut playbook = self.playbook(&candidates[best].values)?;
        playbook.last_seen = playbook.last_seen.max(self.market.bars().times().last().copied());
        let mut backtest = backtest(&self.market, self.rows.clone(), &mut playbook.strategy())?;
        let count = candidates.len() as f64;
        let mean = candidates.iter().map(|candidate| candidate.sharpe).sum::<f64>() / count;
        let squares: f64 =
            candidates.iter().map(|candidate| (candidate.sharpe - mean).powi(2)).sum();
        backtest.metrics =
            backtest.metrics.deflated(candidates.len(), (squares / (count - 1.0).max(1.0)).sqrt());
        let names = self.names.into_iter().map(String::from).collect();
        Ok(Found { names, candidates, best, playbook, backtest, device: self.device })
    }

    fn journal<'p>(&self, path: &'p Path, progress: &Progress) -> Result<Journal<'p>> {
        let (formulas, rules) = (
            &self.search.playbook.formulas.clone().for_strategy(false)?,
            json(self.market.rules()),
        );
        // With none of this, earlier versions scored as this one does.
        let is_sized = formulas.expr(SIZE).is_some();
        let fills = self.market.checksum_of_fills().or(is_sized.then_some(0));
        let first = fills.is_none().then(|| {
            let rules = rules.replace(r#","session":"#, r#","missing_bars":10,"session":"#);
            self.identity(&formulas.in_version_1().unwrap_or_default(), &rules)
        });
        let rules = fills.iter().fold(rules, |rules, fills| format!("{rules}{fills}"));
        Journal::open(path, self.identity(&json(formulas), &rules), first, progress)
    }

    /// The method, the seed and the ranges are left out: they change no candidate's score.
    fn identity(&self, formulas: &str, rules: &str) -> u32 {
        let (playbook, mut hasher) = (&self.search.playbook, crc32fast::Hasher::new());
        let (logic, weights) = playbook.logic.encode().unwrap_or_default();
        let search = json(&(logic, &self.names, self.search.objective, &self.rows));
        let (costs, delistings) =
            (json(&self.market.costs_for_fingerprints()), json(&self.market.delistings()));
        hasher.update(
            format!("[[{formulas},{},[{costs},{rules},{delistings}]]", &search[1..]).as_bytes(),
        );
        hasher.update(&weights);
        self.inputs.times().iter().for_each(|time| hasher.update(&time.to_le_bytes()));
        for name in OHLC.into_iter().chain(playbook.formulas.columns()) {
            // As f32, because a forecast can differ in its last bits on another machine.
            let values =
                self.inputs.column(name).unwrap_or_default().iter().map(|&value| value as f32);
            hasher.update(
                &values.flat_map(|value| value.max(f32::MIN).to_le_bytes()).collect::<Vec<_>>(),
            );
        }
        let rates = self.market.funding_rates().unwrap_or_default();
        rates.iter().for_each(|rate| hasher.update(&rate.max(f64::MIN).to_le_bytes()));
        hasher.finalize()
    }
}

fn json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("settings are plain data")
}
