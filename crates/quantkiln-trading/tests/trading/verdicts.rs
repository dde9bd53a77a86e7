//! A strategy is judged by the best of its baselines.

use quantkiln_trading::{
    Accounts, Comparison, Costs, Device, Market, Playbook, Progress, Turn,
    agents::{Agent, ppo_config_for, too_little_training},
    backtest,
    data::Panel,
    report::Standing,
};
use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};

use crate::support::*;

/// One asset whose log returns have this mean and autocorrelation, and a spread of 1.5%.
fn walk(rows: usize, drift: f64, autocorrelation: f64) -> Market {
    let (mut rng, mut change, mut prices) =
        (Xoshiro256PlusPlus::seed_from_u64(1), 0.0, vec![100.0]);
    for row in 0..rows {
        change = autocorrelation * change + rng.random_range(-0.026..0.026);
        prices.push(prices[row] * (drift + change).exp());
    }
    let of_bars = |pick: fn(f64, f64) -> f64| -> Vec<f64> {
        prices.array_windows().map(|&[open, close]| pick(open, close)).collect()
    };
    let picks: [fn(f64, f64) -> f64; 4] = [|own, _| own, f64::max, f64::min, |_, own| own];
    let bars =
        Panel::new((0..rows as i64).map(|row| row * DAY).collect(), vec!["A".into()]).unwrap();
    let bars = crate::support::OHLC
        .into_iter()
        .zip(picks)
        .fold(bars, |all, (name, pick)| all.with_column(name, of_bars(pick)).unwrap());
    Market::new(&bars.with_synthetic(true), Costs::default()).unwrap()
}

fn sign_rule() -> Playbook {
    Playbook::signal("sign(delta(close))").unwrap()
}

fn compared(market: &Market, run: quantkiln_trading::Backtest) -> Comparison {
    Comparison::new(market, 0..market.bars().rows(), vec![run], 0).unwrap()
}

#[test]
fn losing_less_than_buy_and_hold_is_a_loss_to_cash() {
    let market = walk(500, -0.006, 0.0);
    let mut a_third = Accounts::Separate.of(|turn: &mut Turn<'_>| turn.hold(0, 0.3));
    let comparison = compared(&market, backtest(&market, 0..500, &mut a_third).unwrap());
    let earned = |run: &quantkiln_trading::Backtest| run.metrics().total_return;
    assert!(earned(comparison.median()) > earned(comparison.buy_and_hold()));
    assert_eq!(
        (comparison.judgement().standing, comparison.judgement().rival),
        (Standing::Lost, Some("cash"))
    );
    assert!(comparison.verdict().starts_with("The strategy lost to the best baseline, cash."));
}

#[test]
fn a_win_needs_a_gap_beyond_chance() {
    let standing = |market: Market| {
        serde_json::json!(compared(&market, run(&market, &sign_rule())))["standing"].take()
    };
    assert_eq!(standing(walk(3000, 0.0, 0.3)), "won");
    assert!((4..12).any(|tens| standing(walk(10 * tens, 0.0, 0.3)) == "ahead"));
}

#[test]
fn an_agent_with_too_little_training_is_not_judged() {
    let market = walk(3000, 0.0, 0.3);
    assert_eq!(too_little_training(200_000, &market, 0..2000), None);
    for (steps, rows, cause) in [(4096, 2000, "4096 steps"), (200_000, 400, "400 bars")] {
        let doubt = too_little_training(steps, &market, 0..rows);
        let verdict = compared(&market, run(&market, &sign_rule())).of_agent(doubt).judgement();
        assert!(
            verdict.standing == Standing::Unjudged && verdict.text.contains(cause),
            "{}",
            verdict.text
        );
    }
}

#[test]
fn the_default_agent_gets_two_thirds_of_the_sign_rules_sharpe_ratio_from_a_faint_momentum() {
    let (market, training, test) = (walk(45_000, 0.0, 0.1), 0..5000, 5000..45_000);
    let sharpe = |playbook: Playbook| {
        backtest(&market, test.clone(), &mut playbook.strategy()).unwrap().metrics().sharpe
    };
    let (agent, rule) = (Agent::standard(market.bars()).unwrap(), sharpe(sign_rule()));
    for seed in 0..3 {
        let config = ppo_config_for(&market, training.clone()).with_seed(seed);
        let trained =
            agent.train(&market, training.clone(), &config, Device::Cpu, &Progress::default());
        let found = sharpe(trained.unwrap().0);
        assert!(rule > 0.5 && found > 2.0 / 3.0 * rule, "{found} against {rule}");
    }
}
