//! Backtests, searches and live sessions on real bars.

use quantkiln_trading::{
    Bundle, Costs, Experiment, Live, Market, Playbook, Portfolio, Progress, Rules, Search, Style,
    WalkForward, backtest,
    data::{self, Panel, format_time},
    factors::{FactorSet, Universe},
    scores::{Scoring, Trees},
};

fn load(file: &str) -> Panel {
    let folder = std::env::var("QUANTKILN_MARKET_DATA").expect("QUANTKILN_MARKET_DATA is not set");
    data::load(format!("{folder}/{file}")).unwrap().into_panel()
}

fn crossover(rules: &str) -> Playbook {
    let (style, text) = match rules {
        "long_only" => (Style::Signal, "signal = gap > 0"),
        "long_short" => (Style::Signal, "signal = gap"),
        _ => (
            Style::Entries,
            "entry = gap > 0 && delay(gap, 1) <= 0\n stop = 0.95 * close\n target = 1.08 * close",
        ),
    };
    let gap =
        "let raw = sma(close, 10) / sma(close, 30) - 1\n let gap = abs(raw) < 1e-12 ? 0 : raw";
    Playbook::new(style, FactorSet::new().with_text(&format!("{gap}\n{text}")).unwrap()).unwrap()
}

/// The expected lines come from `scripts/check_backtest.py`.
#[test]
#[ignore = "needs QUANTKILN_MARKET_DATA"]
fn a_crossover_has_the_trades_and_final_equity_of_backtesting_py() {
    let (lines, mut wrong) = (include_str!("cases/backtesting_py.csv").lines().skip(1), Vec::new());
    assert_eq!(lines.clone().count(), 3 * 88);
    for line in lines {
        let [symbol, rules, count, checksum, equity] = line.split(',').collect::<Vec<_>>()[..]
        else {
            panic!("{line}")
        };
        let bars = load(&format!("daily/stocknet88/{symbol}.csv"));
        let market = Market::new(&bars, Costs::NONE.with_fee_bps(20.0)).unwrap();
        let market = market.with_rules(Rules::default().with_cash(1e7).with_whole_units(true));
        // The peer first decides one bar after the slow average begins.
        let (first, mut strategy) =
            (bars.calendar().rows_of(0).nth(30).unwrap(), crossover(rules).strategy());
        let result = backtest(&market.unwrap(), first..bars.rows(), &mut strategy).unwrap();
        let closed = result.trades().into_iter().filter_map(|trade| {
            let [entry, exit] = [trade.entry_time, trade.exit?.0].map(format_time);
            Some(format!("{entry},{exit},{}\n", trade.units))
        });
        let (trades, last): (Vec<_>, _) = (closed.collect(), result.equity().last().unwrap());
        let found = (trades.len(), crc32fast::hash(trades.concat().as_bytes()));
        if found != (count.parse().unwrap(), checksum.parse().unwrap())
            || (last - equity.parse::<f64>().unwrap()).abs() > 1e-3
        {
            wrong.push(format!("{line}, but found {found:?} and {last}"));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
#[ignore = "needs QUANTKILN_MARKET_DATA"]
fn seller_exhaustion_walks_forward_on_spy_and_replays_live() {
    let bars = load("bars/spy_1min_2023_2025.csv.gz").resample("15m".parse().unwrap()).unwrap();
    let (market, progress) = (Market::new(&bars, Costs::default()).unwrap(), Progress::default());
    let search = Search::new(Playbook::named("seller_exhaustion").unwrap()).with_candidates(100);
    let mut fitted = Vec::new();
    let comparison = WalkForward::default().run(&market, 0..bars.rows(), &progress, |fold| {
        fitted.push(search.run(fold.market(), fold.rows(), &progress)?.playbook().clone());
        Ok(Box::new(fitted[fold.index()].strategy()))
    });
    let walked = comparison.unwrap().median().clone();
    assert!(walked.metrics().trades > 0 && !walked.is_in_sample());

    let expected = backtest(&market, 0..bars.rows(), &mut fitted[0].strategy()).unwrap();
    let mut live = Live::new(&Bundle::new(&fitted[0], &market).unwrap(), bars.symbols()).unwrap();
    for (row, &time) in bars.times().iter().enumerate() {
        let column = |name| (name, &bars.require(name).unwrap()[row..=row]);
        let targets = live.push(time, &bars.column_names().map(column).collect::<Vec<_>>());
        assert_eq!(targets.unwrap().unwrap().assets[0].position, expected.targets()[row], "{row}");
    }
    assert!(expected.metrics().trades >= 5);
}

#[test]
#[ignore = "needs QUANTKILN_MARKET_DATA"]
fn each_share_earns_beside_the_others_what_it_does_alone_and_live() {
    let bars = load("daily/stocknet88");
    let (adjusted, trend) = (bars.adjusted().unwrap(), crossover("long_short"));
    let trade = |bars: &Panel, costs| {
        let market = Market::new(bars, costs).unwrap();
        (backtest(&market, 0..bars.rows(), &mut trend.strategy()).unwrap(), market)
    };
    // A later listing takes capital from the others, and the costs of size depend on the capital.
    let is_listed = |&asset: &usize| adjusted.calendar().has_bar(0, asset);
    let listed =
        adjusted.select_assets(&(0..bars.assets()).filter(is_listed).collect::<Vec<_>>()).unwrap();
    let fixed = Costs::default().with_impact(0.0).with_volume_share(0.0);
    for (asset, &earned) in trade(&listed, fixed).0.account_returns().iter().enumerate() {
        let alone = trade(&listed.own_bars(asset).unwrap(), fixed).0.metrics().total_return;
        approx::assert_relative_eq!(earned, alone, epsilon = 1e-9);
    }

    let (together, market) = trade(&adjusted, Costs::default());
    let mut live = Live::new(&Bundle::new(&trend, &market).unwrap(), bars.symbols()).unwrap();
    let mut doubts = Vec::new();
    for (row, &time) in bars.times().iter().enumerate() {
        let column =
            |name| (name, &bars.require(name).unwrap()[row * bars.assets()..][..bars.assets()]);
        let columns: Vec<_> = bars.column_names().map(column).collect();
        let targets = live.push(time, &columns).or_else(|doubt| {
            doubts.push(doubt.to_string());
            live.confirm(time);
            live.push(time, &columns)
        });
        approx::assert_relative_eq!(
            targets.unwrap().unwrap().equity,
            together.equity()[row],
            max_relative = 1e-9
        );
    }
    assert!(doubts.len() <= 3, "{doubts:#?}");
}

#[test]
#[ignore = "needs QUANTKILN_MARKET_DATA"]
fn a_portfolio_learned_from_alpha158_replays_live() {
    let bars = load("daily/stocknet88");
    let sectors = (0..bars.assets()).map(|asset| Some((asset % 9).to_string())).collect();
    let bars = bars.with_group("made_up", sectors).unwrap();
    let market = Market::new(&bars.adjusted().unwrap(), Costs::default()).unwrap();
    let features = FactorSet::named("alpha158").unwrap().with_stand_ins(&bars).unwrap();
    let portfolio =
        Portfolio::top(10).with_long_short(true).with_neutral_groups("made_up").with_rebalancing(5);
    let experiment =
        Experiment::scoring(Scoring::new(features, Trees::default()), portfolio).unwrap();
    let outcome = experiment.run(&market, &Progress::default()).unwrap();
    let (tested, bundle) =
        (outcome.comparison.median(), Bundle::new(&outcome.playbook, &market).unwrap());
    let first = bars.row_at(tested.times()[0]);
    let mut live = Live::warmed_up(&bundle, &bars.slice_rows(0..first).unwrap()).unwrap();
    for (row, &equity) in (first..).zip(tested.equity()) {
        let column =
            |name| (name, &bars.require(name).unwrap()[row * bars.assets()..][..bars.assets()]);
        live.confirm(bars.times()[row]);
        let targets =
            live.push(bars.times()[row], &bars.column_names().map(column).collect::<Vec<_>>());
        approx::assert_relative_eq!(targets.unwrap().unwrap().equity, equity, max_relative = 1e-9);
    }
}

#[test]
#[ignore = "needs QUANTKILN_MARKET_DATA"]
fn the_baselines_of_the_csi_300_hold_its_members_and_no_cash() {
    let (bars, quiet) = (load("daily/csi300.csv.zst").adjusted().unwrap(), Progress::default());
    let market = Market::new(&bars, Costs::default()).unwrap();
    let market = market.with_universe(&Universe::formula("member").unwrap(), &quiet).unwrap();
    let outcome =
        Experiment::new(Playbook::signal("close > open").unwrap()).run(&market, &quiet).unwrap();
    let (members, assets) = (bars.require("member").unwrap(), bars.assets());
    for (name, baseline) in outcome.comparison.baselines() {
        if ["buy_and_hold", "equal_weight"].contains(&name) {
            assert!(baseline.metrics().exposure > 0.99, "{name}: {:?}", baseline.metrics());
        }
        assert!(name != "cash" || baseline.metrics().sharpe == 0.0);
        // A purchase is decided on a member's close, and filled at its next open.
        for fill in baseline.fills().iter().filter(|fill| fill.units > 0.0 && fill.held > 0.0) {
            let earlier =
                (0..bars.row_at(fill.time)).rev().map(|row| members[row * assets + fill.asset]);
            assert_eq!(
                earlier.into_iter().find(|flag| !flag.is_nan()),
                Some(1.0),
                "{name}: {fill:?}"
            );
        }
    }
}
