//! A walk forward that searches afresh before each fold.

use std::ops::Range;

use quantkiln::{
    Progress,
    data::format_time,
    factors::Engine,
    trading::{self, Market, Method, Objective, Parameter, Playbook, Search, WalkForward},
};

use crate::{Flags, common::Result, output::Results};

/// Within `--out`, until the search has ended.
const JOURNALS: &str = "unfinished-search";

#[derive(clap::Args)]
pub struct SearchFlags {
    /// Search the parameters before each fold of the later half, and trade only those folds
    #[arg(long)]
    pub optimize: bool,
    /// A name in the formula and its values, as in window=5..60 or level=0.5,1 (repeats) [default: the strategy's own]
    #[arg(long, value_name = "NAME=LOW..HIGH", requires = "optimize")]
    pub param: Vec<Parameter>,
    /// sharpe, sortino, return or calmar
    #[arg(long, value_name = "NAME", default_value = "sharpe", requires = "optimize")]
    objective: Objective,
    /// genetic, random or grid
    #[arg(long, value_name = "NAME", default_value = "genetic", requires = "optimize")]
    method: Method,
    /// Parts of the later half
    #[arg(long, value_name = "N", default_value_t = 4, requires = "optimize")]
    folds: usize,
    /// Bars left out before each fold [default: 1% of all]
    #[arg(long, value_name = "BARS", requires = "optimize")]
    embargo: Option<usize>,
    /// Most candidates in a search
    #[arg(long, value_name = "N", default_value_t = 500, requires = "optimize")]
    candidates: usize,
    /// Candidates in a generation
    #[arg(long, value_name = "N", default_value_t = 50, requires = "optimize")]
    population: usize,
}

/// The figures are those of the folds. The playbook comes from one more search, on all the rows.
pub fn run(
    flags: &Flags,
    playbook: &Playbook,
    market: &Market,
    rows: Range<usize>,
    engine: &Engine,
    progress: &Progress,
) -> Result<Results> {
    if let Some(seen) =
        playbook.last_seen().filter(|&seen| seen > market.bars().times()[rows.start])
    {
        return Err(format!(
            "the model was fitted on bars up to {}, so no fold before that is out of sample; give a later --from, or the formula in place of --model",
            format_time(seen)
        )
        .into());
    }
    let (own, journals) = (&flags.search, flags.out.as_ref().map(|out| out.join(JOURNALS)));
    let search = |name: &str, market: &Market, rows: Range<usize>| {
        let playbook = flags.strategy.sized(playbook, market.bars(), &flags.common, progress)?;
        let search = Search::new(playbook)
            .with_method(own.method)
            .with_objective(own.objective)
            .with_candidates(own.candidates)
            .with_population(own.population)
            .with_seed(flags.common.seed)
            .with_engine(engine);
        let search = own.param.iter().cloned().fold(search, Search::with_parameter);
        let journal = journals.iter().map(|folder| folder.join(format!("{name}.json")));
        let found = journal.fold(search, Search::with_journal).run(market, rows, progress)?;
        progress.note(&found.to_string());
        Ok::<_, trading::Error>(found)
    };

    let walk = WalkForward::default().with_folds(own.folds).with_seeds([flags.common.seed]);
    let (walk, mut searches) =
        (own.embargo.into_iter().fold(walk, WalkForward::with_embargo), Vec::new());
    let outcome = walk
        .run(market, rows.clone(), progress, |fold| {
            let found = search(&format!("fold-{}", fold.index() + 1), fold.market(), fold.rows())?;
            let strategy = found.playbook().strategy();
            searches.push(found);
            Ok(Box::new(strategy))
        })
        .and_then(|comparison| Ok((comparison, search("all", &market.before(rows.end)?, rows)?)));
    let (comparison, last) = match outcome {
        Err(trading::Error::Stopped) if journals.is_some() => {
            return Err("stopped on request; run the same command again to go on".into());
        }
        outcome => outcome?,
    };

    journals.filter(|folder| folder.exists()).map(std::fs::remove_dir_all).transpose()?;
    Ok(Results {
        comparison,
        playbook: last.playbook().clone(),
        device: last.device(),
        searches,
        last_search: Some(last),
    })
}
