//! `cargo bench --workspace --bench trading_speed -- [environments] [search]` times both on synthetic
//! data. `scripts/bench_trading.py` runs it with `export FOLDER` and `time` to race vectorbt.

use std::{error::Error, fs, hint::black_box, path::Path, time::Instant};

use quantkiln_trading::{
    Costs, Device, Found, Market, Method, Playbook, Progress, Search, Trade,
    agents::{
        Actions, Agent,
        ppo::{Action, ActionSpace, BatchEnv, Step, Transitions},
    },
    backtest,
    data::Simulator,
    factors::Engine,
};
use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};
use rayon::prelude::*;
use serde_json::json;

type Result<T = ()> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const THREADS: usize = 2;
const BARS: usize = 60_000;
const CANDIDATES: usize = 1000;
/// The batch that an agent trains in, and one that is large enough to be shared among threads.
const ENVIRONMENTS: [usize; 2] = [64, 4096];

fn main() -> Result {
    rayon::ThreadPoolBuilder::new().num_threads(THREADS).build_global()?;
    let words: Vec<String> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    match &words[..] {
        [command, folder] if command == "export" => return export(Path::new(folder)),
        [command] if command == "time" => {
            println!("{}", search_seconds(Method::Random, 1)?);
            return Ok(());
        }
        _ => {}
    }
    let parts = [("environments", environments as fn() -> Result), ("search", searches)];
    let is_wanted = |name: &str| words.is_empty() || words.iter().any(|word| word == name);
    parts.into_iter().filter(|(name, _)| is_wanted(name)).try_for_each(|(_, part)| part())
}

fn median(samples: impl Iterator<Item = Result<f64>>) -> Result<f64> {
    let mut samples = samples.collect::<Result<Vec<_>>>()?;
    samples.sort_by(f64::total_cmp);
    Ok(samples[samples.len() / 2])
}

fn environments() -> Result {
    println!("Millions of steps a second on 2,500 bars of 8 assets, 13 factors, random actions");
    println!("  {:24}{:6}{:6}", "environments", ENVIRONMENTS[0], ENVIRONMENTS[1]);
    let market = Market::new(&Simulator::new(2500, 8).generate()?, Costs::default())?;
    let standard = Agent::standard(market.bars())?;
    let features = standard.features(market.bars(), &Engine::new(Device::Cpu)?)?.to_panel();
    for (name, agent) in [
        ("choices", standard.clone()),
        ("choices, lookback 16", standard.clone().with_lookback(16)),
        ("position", standard.clone().with_actions(Actions::Position(-1.0, 1.0))),
        ("portfolio of 8", standard.clone().with_actions(Actions::Portfolio)),
    ] {
        print!("  {name:24}");
        for count in ENVIRONMENTS {
            let mut envs = agent.env(&market, &features, 0..2500)?.batched(count)?;
            print!("{:6.1}", median((0..7).map(|seed| Ok(steps_a_second(&mut envs, seed))))? / 1e6);
        }
        println!();
    }
    Ok(())
}

/// With resets and observations. The actions are drawn beforehand.
fn steps_a_second(envs: &mut dyn BatchEnv, seed: u64) -> f64 {
    let count = envs.envs();
    let (draws, steps_each) = (16_384 / count + 3, 1_048_576 / count);
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
    let width = match envs.action_space() {
        ActionSpace::Continuous(bounds) => bounds.len(),
        _ => 0,
    };
    let choices: Vec<usize> = (0..draws * count).map(|_| rng.random_range(0..3)).collect();
    let values: Vec<f32> =
        (0..choices.len() * width).map(|_| rng.random_range(-1.0..1.0)).collect();
    let actions: Vec<Action<'_>> = match width {
        0 => choices.chunks(count).map(Action::discrete).collect(),
        _ => values.chunks(count * width).map(Action::continuous).collect(),
    };
    let mut seen = vec![0.0; count * envs.observation_len()];
    let (mut last, mut steps) = (seen.clone(), vec![Step::default(); count]);
    envs.reset(seed, &mut seen);
    let start = Instant::now();
    for &action in actions.iter().cycle().take(steps_each) {
        envs.step(action, Transitions::new(&mut seen, &mut last, &mut steps));
        black_box((&seen, &steps));
    }
    (steps_each * count) as f64 / start.elapsed().as_secs_f64()
}

fn market() -> Result<Market> {
    let bars = Simulator::new(BARS, 1).with_interval("15m".parse()?).generate()?;
    // The peer has a fixed cost, and no market impact or cap on volume.
    Ok(Market::new(&bars, Costs::default().with_impact(0.0).with_volume_share(0.0))?)
}

fn search(market: &Market, method: Method) -> Result<Found> {
    let search = Search::new(Playbook::named("seller_exhaustion")?)
        .with_method(method)
        .with_candidates(CANDIDATES)
        .with_engine(&Engine::new(Device::Cpu)?);
    Ok(search.run(market, 0..BARS, &Progress::default())?)
}

/// From bars in memory to every candidate's Sharpe ratio, and the best one's backtest.
fn search_seconds(method: Method, repeats: usize) -> Result<f64> {
    let market = market()?;
    median((0..repeats).map(|_| {
        let start = Instant::now();
        black_box(search(&market, method)?);
        Ok(start.elapsed().as_secs_f64())
    }))
}

fn searches() -> Result {
    println!("seller_exhaustion, {CANDIDATES} candidates on {BARS} bars, {THREADS} threads");
    for method in [Method::Random, Method::Genetic] {
        println!("  {:24}{:6.2} s", format!("{method:?}"), search_seconds(method, 5)?);
    }
    Ok(())
}

/// Writes the bars, and each candidate's values, score and trades, for a peer to match.
fn export(folder: &Path) -> Result {
    let market = market()?;
    let (bars, found) = (market.bars(), search(&market, Method::Random)?);
    let names: Vec<&str> = found.values().map(|(name, _)| name).collect();
    let candidates = found.candidates().par_iter().map(|candidate| {
        let values = names.iter().copied().zip(candidate.values.iter().copied());
        let playbook = found.playbook().clone().with_values(values)?;
        let as_numbers = |trade: Trade| {
            let exit_row = trade.exit.map_or(BARS - 1, |(time, _)| bars.row_at(time));
            (bars.row_at(trade.entry_time), exit_row, trade.entry_price, trade.exit_price)
        };
        let trades = backtest(&market, 0..BARS, &mut playbook.strategy())?.trades();
        let trades: Vec<_> = trades.into_iter().map(as_numbers).collect();
        Ok(json!({ "searched": candidate, "trades": trades }))
    });
    let columns: serde_json::Map<_, _> =
        bars.column_names().map(|name| (name.to_owned(), json!(bars.column(name)))).collect();
    let all = json!({
        "bars": columns,
        "periods_per_year": bars.periods_per_year(),
        "names": names,
        "candidates": candidates.collect::<Result<Vec<_>>>()?,
    });
    Ok(fs::write(folder.join("search.json"), all.to_string())?)
}
