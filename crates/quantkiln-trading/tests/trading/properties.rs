//! What holds for any bars, rules and orders.

use proptest::{prelude::*, test_runner::RngSeed};
use quantkiln_trading::{
    Backtest, Costs, Ledger, Ohlc, Order, Playbook, Reason, Rebalance, Rules, Style, data::Panel,
};

use crate::support::*;

const ASSETS: usize = 3;
const ROWS: usize = 40;

/// With wide gaps, and missing bars and prices.
fn any_bars() -> impl Strategy<Value = Vec<[f64; 4]>> {
    let bar = (60.0..140.0, 60.0..140.0, 0.0..9.0, 0..20).prop_map(|(open, close, wick, fault)| {
        let (high, low) = (f64::max(open, close) + wick, f64::min(open, close) - wick);
        match fault {
            0 | 1 => [NAN; 4],
            2 => [NAN, high, low, close],
            3 => [open, high, low, NAN],
            _ => [open, high, low, close],
        }
    });
    // No asset's data ends, which would reach back.
    prop::collection::vec(bar, ASSETS * (ROWS - 1))
        .prop_map(|cells| [cells, vec![[100.0; 4]; ASSETS]].concat())
}

fn any_rules() -> impl Strategy<Value = Rules> {
    (any::<bool>(), 0.5..4.0, 0.05..0.99, 0.05..2.0, 1..30u32).prop_map(
        |(whole, leverage, stop, target, hold)| {
            let rules = Rules::default().with_whole_units(whole).with_leverage(leverage);
            rules.with_stop_loss(stop).with_take_profit(target).with_longest_hold(hold)
        },
    )
}

fn playbooks() -> [Playbook; 4] {
    [
        Playbook::signal("close - ema(close, 3)").unwrap(),
        Playbook::weights("cs_rank(close) - 0.5", Rebalance::Every(2)).unwrap(),
        playbook(Style::Weights(Rebalance::Drift(0.1)), "weight = 0.3\n size = close / 100"),
        playbook(Style::Entries, "entry = close > 125\n stop = low - 30\n target = high"),
    ]
}

fn trade(bars: &Panel, costs: Costs, rules: &Rules, playbook: &Playbook) -> Backtest {
    run(&market(bars, costs, rules.clone()), playbook)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 96,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    /// Books kept outside the ledger, from its fills and the bars alone.
    #[test]
    fn cash_plus_positions_equals_equity(
        cells in any_bars(),
        rules in any_rules(),
        weights in prop::collection::vec(prop::option::of(-1.5..1.5), ASSETS * ROWS),
    ) {
        let costs = fee(30.0).with_borrow_rate(0.36525).with_margin_rate(0.7305);
        let mut ledger = Ledger::new(ASSETS, costs, &rules).unwrap();
        let (mut cash, mut units, mut prices) = (100_000.0, [0.0; ASSETS], [0.0; ASSETS]);
        let mut owed = 0.0;
        for (row, (bars, weights)) in cells.chunks(ASSETS).zip(weights.chunks(ASSETS)).enumerate() {
            let short: f64 = (0..ASSETS).map(|a| f64::max(-units[a] * prices[a], 0.0)).sum();
            let debt = if units.iter().any(|&held| held > 1e-9) { f64::max(-cash, 0.0) } else { 0.0 };
            // It is paid when any market opens.
            owed += 0.001 * short + 0.002 * debt;
            if bars.as_flattened().iter().any(|price| !price.is_nan()) {
                cash -= std::mem::take(&mut owed);
            }
            let ohlc: Vec<_> = bars.iter().map(|&[o, h, l, c]| Ohlc::new(o, h, l, c)).collect();
            ledger.advance(day(row), &ohlc).unwrap();
            for (price, bar) in prices.iter_mut().zip(bars) {
                *price = [bar[3], bar[0], *price].into_iter().find(|p| !p.is_nan()).unwrap();
            }
            for fill in ledger.latest_fills() {
                let [open, high, low, close] = bars[fill.asset];
                prop_assert!(match fill.reason {
                    Reason::Order | Reason::LongestHold => fill.price == if open.is_nan() { close } else { open },
                    Reason::Stop | Reason::Target => (low..=high).contains(&fill.price),
                    _ => fill.price == prices[fill.asset],
                }, "{:?}", fill);
                cash -= fill.units * fill.price + 0.003 * (fill.units * fill.price).abs();
                units[fill.asset] += fill.units;
            }
            let value: f64 = (0..ASSETS).map(|asset| units[asset] * prices[asset]).sum();
            assert_within(&[ledger.cash() / 1e5, ledger.equity() / 1e5], &[cash / 1e5, (cash + value) / 1e5], 1e-9);
            assert_within(&ledger.units().collect::<Vec<_>>(), &units, 1e-9);
            for (asset, weight) in weights.iter().enumerate() {
                weight.iter().for_each(|&weight| ledger.place(asset, Order::to(weight)).unwrap());
            }
        }
    }

    #[test]
    fn orders_reach_their_weights_after_costs_and_never_pass_the_cap(
        prices in prop::collection::vec(95.0..105.0, ASSETS * 10),
        weights in prop::collection::vec(-1.0..1.0f64, ASSETS * 10),
        leverage in 0.5..3.0,
    ) {
        let mut ledger = Ledger::new(ASSETS, fee(100.0), &thousand().with_leverage(leverage)).unwrap();
        let mut wanted = vec![0.0; ASSETS];
        for (row, (prices, weights)) in prices.chunks(ASSETS).zip(weights.chunks(ASSETS)).enumerate() {
            let bars: Vec<_> = prices.iter().map(|&p| Ohlc::new(p, p, p, p)).collect();
            ledger.advance(day(row), &bars).unwrap();
            let held = ledger.units().zip(prices).map(|(units, p)| units * p / ledger.equity());
            assert_near(&held.collect::<Vec<_>>(), &wanted);
            let scale = f64::min(leverage / weights.iter().map(|w| w.abs()).sum::<f64>(), 1.0);
            wanted = weights.iter().map(|weight| weight * scale).collect();
            (0..ASSETS).for_each(|asset| ledger.place(asset, Order::to(weights[asset])).unwrap());
        }
    }

    #[test]
    fn the_trades_profits_add_up_to_the_gain(cells in any_bars(), rules in any_rules()) {
        for playbook in playbooks() {
            let result = trade(&daily(ASSETS, &cells), fee(30.0), &rules, &playbook);
            let profit: f64 = result.trades().iter().map(|trade| trade.profit).sum();
            assert_near(&[profit / 1e5], &[result.metrics().total_return]);
            prop_assert_eq!(result.trades().len() as u64, result.metrics().trades);
        }
    }

    #[test]
    fn later_rows_never_change_an_earlier_result(
        cells in any_bars(),
        others in any_bars(),
        rules in any_rules(),
        kept in 2..ROWS,
    ) {
        let spliced = [&cells[..kept * ASSETS], &others[kept * ASSETS..]].concat();
        for playbook in playbooks() {
            let [first, second] = [&cells, &spliced]
                .map(|cells| trade(&daily(ASSETS, cells), Costs::default(), &rules, &playbook));
            prop_assert_eq!(&first.equity()[..kept], &second.equity()[..kept]);
            prop_assert_eq!(&first.targets()[..kept * ASSETS], &second.targets()[..kept * ASSETS]);
        }
    }

    /// A backtest also skips idle bars, which a session cannot.
    #[test]
    fn a_live_session_gives_the_backtests_targets(cells in any_bars(), rules in any_rules()) {
        use quantkiln_trading::{Bundle, Live};
        let bars = daily(ASSETS, &cells);
        let market = market(&bars, Costs::default(), rules);
        for playbook in playbooks() {
            let bundle = Bundle::new(&playbook, &market).unwrap();
            let mut live = Live::new(&bundle, bars.symbols()).unwrap();
            bars.times().iter().for_each(|&time| live.confirm(time));
            let rows = (0..ROWS).flat_map(|row| push_row(&mut live, &bars, row).unwrap().unwrap().assets);
            let targets: Vec<f64> = rows.map(|target| target.position).collect();
            assert_near(&targets, run(&market, &playbook).targets());
        }
    }
}
