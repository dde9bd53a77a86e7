//! A strategy tested as the `backtest` command tests it, and saved as one run.

mod outcome;
mod scored;
mod warm_up;

use std::ops::Range;

use factor_engine::{Engine, Factors};
pub use outcome::Outcome;
use quantkiln_core::{
    Device, Identity, Maybe, Progress, RunFolder,
    run_folder::{Kind, Run, names::JOURNALS},
};
use quantkiln_data::{Panel, When, format_time};
use serde_json::json;

use crate::{
    Benchmark, Comparison, Error, FORECAST, Market, Playbook, Result, Search, WalkForward,
    backtest, playbook::Logic,
};

/// A backtest beside the baselines, or a walk forward that searches afresh before each fold.
///
/// ```
/// use quantkiln_trading::{Costs, Experiment, Market, Playbook, Progress, RunFolder, data::Simulator};
///
/// # let out = tempfile::tempdir()?;
/// let market = Market::new(&Simulator::new(500, 3).generate()?, Costs::default())?;
/// let experiment = Experiment::new(Playbook::signal("close > sma(close, 50)")?);
/// println!("{}", experiment.with_folder(RunFolder::new(out.path())).run(&market, &Progress::default())?);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Experiment {
    playbook: Playbook,
    search: Option<(Search, WalkForward)>,
    source: Option<scored::Source>,
    benchmark: Option<Benchmark>,
    period: [Option<When>; 2],
    volatility_target: Option<f64>,
    engine: Option<(Device, Engine)>,
    seed: u64,
    folder: Option<RunFolder>,
}

impl Experiment {
    /// A backtest of this playbook, from the first bar that it was not fitted on and has warmed up by.
    pub fn new(playbook: Playbook) -> Self {
        Self {
            playbook,
            search: None,
            source: None,
            benchmark: None,
            period: [None; 2],
            volatility_target: None,
            engine: None,
            seed: 0,
            folder: None,
        }
    }

    /// A walk forward with this search. The figures are those of the folds, and the playbook comes from
    /// one more search on all the rows.
    pub fn searching(search: Search, walk: WalkForward) -> Self {
        Self { search: Some((search.clone(), walk)), ..Self::new(search.playbook) }
    }

    /// Sets the first and the last time to trade, or to search on. Earlier bars are history.
    pub fn with_period(self, from: Option<When>, to: Option<When>) -> Self {
        Self { period: [from, to], ..self }
    }

    /// Sizes positions to this yearly volatility. If neither the playbook nor the bars have a forecast,
    /// one is trained before each fold, or on the bars before the period, by default the first half.
    pub fn with_volatility_target(self, target: f64) -> Self {
        Self { volatility_target: Some(target), ..self }
    }

    /// Sets the device, and the engine on it. A plain backtest takes a GPU only if that is named, as a
    /// live session computes in f64 on the CPU.
    pub fn with_engine(self, device: Device, engine: Engine) -> Self {
        Self { engine: Some((device, engine)), ..self }
    }

    /// Sets what the tear sheet measures against (buy-and-hold).
    pub fn with_benchmark(self, benchmark: Benchmark) -> Self {
        Self { benchmark: Some(benchmark), ..self }
    }

    /// Seeds the random baseline and any forecast (0).
    pub fn with_seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Writes `report.html`, `trades.csv`, `equity.csv` and the bundle there, and any `scores.csv`. A search that was stopped
    /// goes on from it.
    pub fn with_folder(self, folder: RunFolder) -> Self {
        Self { folder: Some(folder), ..self }
    }

    /// Trades the market.
    pub fn run(&self, market: &Market, progress: &Progress) -> Result<Outcome> {
        let market = &self
            .source
            .iter()
            .try_fold(market.clone(), |market, source| source.limit(market, progress))?;
        let rows = market.bars().rows_between(self.period[0], self.period[1])?;
        let kind = if self.search.is_some() { Kind::Search } else { Kind::Backtest };
        let closes = market.bars().require("close")?;
        let open = |folder: &RunFolder| -> Result<_> {
            Ok(folder
                .open(kind, folder.inputs(closes.iter().copied()).and(self.settings(market)?))?)
        };
        let run = self.folder.as_ref().map(open).transpose()?;
        self.playbook.formulas.notes().iter().for_each(|note| progress.warn(note));
        let mut outcome = match (&self.search, &self.source) {
            (Some((search, walk)), _) => {
                self.search(search, walk, market, rows, run.as_ref(), progress)?
            }
            (_, Some(source)) => self.score(source, market, rows, progress)?,
            _ => self.backtest(market, rows, progress)?,
        };
        let mut description = outcome.playbook.description();
        description.extend(
            self.search
                .iter()
                .map(|_| "Each fold traded the values that a search found on earlier bars.".into()),
        );
        let comparison = outcome.comparison.with_description(description);
        outcome.comparison =
            self.benchmark.iter().try_fold(comparison, Comparison::with_benchmark)?;
        run.iter().try_for_each(|run| run.commit(|draft| outcome.save(draft, market)))?;
        Ok(outcome)
    }

    fn settings(&self, market: &Market) -> Result<Identity> {
        let [from, to] = self.period.map(|time| time.map(|time| time.to_string()));
        let from = from.unwrap_or("the first bar".into());
        let to = to.unwrap_or("the last bar".into());
        let style = self.playbook.logic.encode().map(|(settings, _)| settings).unwrap_or_default();
        let search =
            self.search.iter().map(|(search, walk)| format!("{} {walk:?}", search.settings()));
        let models: Vec<u8> =
            self.playbook.model_files()?.into_iter().flat_map(|(_, file)| file).collect();
        // Without the setting that every playbook has, so that a folder from before it has the same strategy.
        let formulas = self.playbook.formulas.clone().for_strategy(false)?;
        // Newer files on the same paths are the same settings.
        let has_paths = self.folder.as_ref().is_some_and(|folder| folder.input_names().is_some());
        let has_listed_members = market.has_universe()
            && market.selector().and_then(|selector| selector.condition()).is_none();
        Ok(market
            .fingerprint()
            .maybe((has_paths && has_listed_members).then_some("the input"), |all, source| {
                all.with_source("the universe", source)
            })
            .with_checksum(
                "the strategy",
                json!((formulas, style, self.volatility_target)).to_string(),
            )
            .with_checksum("the set of costs", json!(market.costs_for_fingerprints()).to_string())
            .with_checksum("the set of rules", json!(market.rules()).to_string())
            .with("the period", format_args!("from {from} to {to}"))
            .with("the seed", self.seed)
            .maybe(search, |all, search| all.with_checksum("the search", search))
            .maybe(&self.source, |all, own| all.with_checksum("the scorer", own.to_string()))
            .maybe(&self.benchmark, |all, benchmark| match has_paths {
                true => all.with_source("the benchmark", benchmark.name()),
                false => all.with_checksum("the benchmark", benchmark.identity()),
            })
            .maybe((!models.is_empty()).then_some(models), |all, own| {
                all.with_checksum("the model", own)
            }))
    }

    fn backtest(
        &self,
        market: &Market,
        mut rows: Range<usize>,
        progress: &Progress,
    ) -> Result<Outcome> {
        let (bars, starts_freely) = (market.bars(), self.period[0].is_none());
        if starts_freely && self.needs_forecast(bars) {
            rows.start += rows.len() / 2;
        }
        let playbook =
            self.sized(&bars.slice_rows(0..rows.start)?, progress)?.for_market(market)?;
        if let Some(seen) = playbook.last_seen().filter(|_| starts_freely)
            && (1..rows.end - 1).contains(&bars.row_at(seen + 1))
        {
            rows.start = rows.start.max(bars.row_at(seen + 1));
            let seen = format_time(seen);
            progress.note(&format!("The strategy was fitted on bars up to {seen}, so only later ones are traded; --from overrides that."));
        }
        playbook.formulas.warm_up_warning(rows.end).inspect(|warning| progress.warn(warning));
        let (device, engine) = match &self.engine {
            Some((device, engine)) if device.card().is_some() => (*device, engine.clone()),
            _ => (Device::Cpu, Engine::new(Device::Cpu)?),
        };
        market.require_rows(&rows)?;
        let factors = match playbook.logic {
            Logic::Own(_) => None,
            _ => Some(
                engine
                    .run(&playbook.formulas, &playbook.inputs(market.before(rows.end)?.bars())?)?,
            ),
        };
        factors.as_ref().and_then(Factors::gap_warning).inspect(|warning| progress.warn(warning));
        let warm = warm_up::first_row(&playbook, factors.as_ref(), market, &rows);
        if warm > rows.start {
            let start = format_time(bars.times()[warm]);
            progress.note(&format!(
                "The formulas warm up until {start}, so the test and the baselines start there."
            ));
        }
        let comparison = self.compare(market, warm..rows.end, &playbook, factors.as_ref())?;
        Ok(Outcome {
            comparison,
            playbook,
            device,
            scores: None,
            searches: Vec::new(),
            last_search: None,
        })
    }

    /// Only a report needs the runs with more capital.
    fn compare(
        &self,
        market: &Market,
        rows: Range<usize>,
        playbook: &Playbook,
        factors: Option<&Factors>,
    ) -> Result<Comparison> {
        let run = |market: &Market| match factors {
            Some(factors) => backtest(market, rows.clone(), &mut playbook.strategy_with(factors)),
            None => backtest(market, rows.clone(), &mut playbook.strategy()),
        };
        let comparison = Comparison::new(market, rows.clone(), vec![run(market)?], self.seed)?;
        if self.folder.is_some() { comparison.with_capacity(market, run) } else { Ok(comparison) }
    }

    fn search(
        &self,
        search: &Search,
        walk: &WalkForward,
        market: &Market,
        rows: Range<usize>,
        run: Option<&Run>,
        progress: &Progress,
    ) -> Result<Outcome> {
        if let Some(seen) =
            self.playbook.last_seen().filter(|&seen| seen > market.bars().times()[rows.start])
        {
            return Err(Error::Invalid(format!(
                "the model was fitted on bars up to {}, so no fold before that is out of sample; start later, or give the formula in place of the model",
                format_time(seen)
            )));
        }
        let one = |name: String, market: &Market, rows: Range<usize>| {
            let mut search =
                search.clone().maybe(&self.engine, |own, (_, engine)| own.with_engine(engine));
            search.playbook = self.sized(market.bars(), progress)?;
            if let Some(run) = run {
                run.begin()?;
                search =
                    search.with_journal(run.folder().path().join(JOURNALS).join(name + ".json"));
            }
            search.run(market, rows, progress).inspect(|found| progress.note(&found.to_string()))
        };
        let mut searches = Vec::new();
        let comparison = walk.run(market, rows.clone(), progress, |fold| {
            let found = one(format!("fold-{}", fold.index() + 1), fold.market(), fold.rows())?;
            Ok(Box::new(searches.push_mut(found).playbook().strategy()))
        })?;
        let last = one("all".into(), &market.before(rows.end)?, rows)?;
        Ok(Outcome {
            comparison,
            playbook: last.playbook().clone(),
            device: last.device(),
            scores: None,
            searches,
            last_search: Some(last),
        })
    }

    fn needs_forecast(&self, bars: &Panel) -> bool {
        let reads_one = self.volatility_target.is_some()
            || self.playbook.columns_read().any(|name| name == FORECAST);
        reads_one && bars.column(FORECAST).is_none() && self.playbook.forecast.is_none()
    }

    /// The playbook with any volatility target, and a forecast that has learned from `known` alone.
    fn sized(&self, known: &Panel, progress: &Progress) -> Result<Playbook> {
        let playbook = if self.needs_forecast(known) {
            self.with_new_forecast(known, progress)?
        } else {
            self.playbook.clone()
        };
        self.volatility_target.into_iter().try_fold(playbook, Playbook::with_volatility_target)
    }

    #[cfg(feature = "agents")]
    fn with_new_forecast(&self, known: &Panel, progress: &Progress) -> Result<Playbook> {
        let (config, device) = (
            tcn_rv::SeriesConfig::default().with_seed(self.seed),
            self.engine.as_ref().map(|own| own.0),
        );
        let forecast =
            crate::agents::Forecast::train(known, &config, device.unwrap_or_default(), progress)?;
        if progress.stop_requested() {
            Err(Error::Stopped)
        } else {
            Ok(self.playbook.clone().with_forecast(&forecast))
        }
    }

    #[cfg(not(feature = "agents"))]
    fn with_new_forecast(&self, _: &Panel, _: &Progress) -> Result<Playbook> {
        Err(Error::Invalid(
            "the bars have no column `forecast`, and training one needs the `agents` feature"
                .into(),
        ))
    }
}
