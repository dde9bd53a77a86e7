//! Formulas, their Rust spelling, their limits and their errors.

use std::time::Duration;

use factor_engine::{Dtype, Expr, FactorSet, MAX_DEPTH, MAX_FORMULA_BYTES, col, lit};
use rand::{RngExt, SeedableRng, rngs::StdRng};

use crate::{run_in, support::*};

fn refusal(formula: &str) -> String {
    FactorSet::new().with("a", formula).unwrap_err().to_string()
}

#[test]
fn operators_bind_as_in_arithmetic() {
    let one_cell = panel(1, &[("x", &[3.0])]);
    for (formula, want) in [
        ("1 + 2 * x", 7.0),
        ("-x ^ 2", -9.0),
        ("2 ** x ^ 2", 512.0),
        ("2 ^ -1 * x", 1.5),
        ("12 / x / 2 - 1 - 1", 0.0),
        ("x > 1 & x < 2 | x == 3", 1.0),
        ("not x > 5 AND true", 1.0),
        ("x < 0 ? 1 : x < 5 ? 2 : 3", 2.0),
        ("`X` * 1e-1 * .5e+1", 1.5),
    ] {
        let got = values_of(&run_in(Dtype::F64, &set_of([formula]), &one_cell), formula);
        assert_close(formula, &got, &[want], 1e-15, |_| 0.0);
        let expr: Expr = formula.parse().unwrap();
        assert_eq!(serde_json::from_value::<Expr>(serde_json::json!(expr)).unwrap(), expr);
    }
}

#[test]
fn rust_spells_the_same_expressions() {
    let (x, y) = (col("x"), col("y"));
    for (built, formula) in [
        (1.0 - (&x - &y) / -&x, "1 - (x - y) / -x"),
        ((x.gt(0) & !y.le(2.5)).choose(&x, lit(-1.0)), "x > 0 && !(y <= 2.5) ? x : -1"),
        (x.ts_std(9).option("ddof", 0).cs_top(3), "cs_top(ts_std(x, 9, ddof=0), 3)"),
        (x.cs_rank().option("method", "dense"), "cs_rank(x, method=dense)"),
        (x.cs_neutralize([y.clone(), Expr::atr(5)]), "cs_neutralize(x, y, atr(5))"),
    ] {
        assert_eq!(built, formula.parse().unwrap());
    }
    assert!(FactorSet::new().with_expr("a", x.ts_mean(0)).is_err());
    assert!(FactorSet::new().with_expr("a", (x + y).option("ddof", 0)).is_err());
}

#[test]
fn errors_point_at_the_place_and_suggest_a_name() {
    assert_eq!(
        refusal("1 + ts_meen(close, 5)"),
        "in `a`: unknown function `ts_meen`; did you mean `ts_mean`?\n  1 + ts_meen(close, 5)\n      ^"
    );
    for (formula, cause) in [
        ("", "ends where a value is expected"),
        ("(close", "expected `)`"),
        ("close = 1", "write `==`"),
        ("1 < close < 2", "do not chain"),
        ("rank(close)", "`cs_rank` or `ts_rank`"),
        ("delay(close, -1)", "would see the future"),
        ("delta(close, 1 - 2)", "would see the future"),
        ("pct_change(close, -5)", "would see the future"),
        ("ts_mean(close)", "needs `n`"),
        ("ts_mean(close, 2.5)", "whole number from 1 to 1000000"),
        ("ts_mean(close, 1e18)", "whole number from 1 to 1000000"),
        ("ts_mean(close, volume)", "must be a number"),
        ("ts_mean(close, 5, min_period=2)", "did you mean `min_periods`"),
        ("ts_mean(close, 5, min_periods=6)", "from 1 to 5"),
        ("ts_mean(close, 4h)", "needs the bar interval"),
        ("cs_rank(close, method=dens)", "did you mean `dense`"),
        ("cs_quantile(close, 80)", "from 0 to 1"),
        ("atr(close, 14)", "`low` in atr("),
        ("cs_winsorize(close, 0.95)", "above `upper`"),
        ("delay(5)", "must be a series"),
    ] {
        assert!(refusal(formula).contains(cause), "{formula}: {}", refusal(formula));
    }
    let engine = factor_engine::Engine::new(factor_engine::Device::Cpu).unwrap();
    let message = engine.run(&set_of(["clsoe"]), &market(1, 3, 1)).unwrap_err().to_string();
    assert!(message.contains("did you mean `close`"), "{message}");
}

#[test]
fn indicators_take_the_bar_columns_unless_given_others() {
    let pairs = [
        ("rsi(5)", "rsi(close, 5)"),
        ("macd(3, 7)", "macd(close, 3, 7)"),
        ("bollinger_lower(5, 1)", "bollinger_lower(close, 5, 1)"),
        ("atr(5)", "atr(high, low, close, 5)"),
    ];
    let set = set_of(pairs.iter().flat_map(|&(short, long)| [short, long]));
    let factors = run_in(Dtype::F64, &set, &market(1, 30, 2));
    for (short, long) in pairs {
        assert_eq!(bits(&values_of(&factors, short)), bits(&values_of(&factors, long)), "{short}");
    }
}

#[test]
fn formulas_work_up_to_the_limits_and_are_refused_beyond() {
    let nested = |open: &str, close: &str, n| format!("{}x{}", open.repeat(n), close.repeat(n));
    let one_cell = panel(1, &[("x", &[3.0])]);
    for (open, close) in [("abs(", ")"), ("", "+x"), ("-(", ")"), ("ts_median(", ",1)")] {
        let formula = nested(open, close, MAX_DEPTH - 1);
        assert!(
            values_of(&run_in(Dtype::F64, &set_of([&formula]), &one_cell), &formula)[0].abs()
                >= 3.0
        );
        assert!(refusal(&nested(open, close, 4000)).contains("too large"), "{open}");
    }
    assert!(refusal(&" ".repeat(MAX_FORMULA_BYTES + 1)).contains("the limit is 65536"));
    let doubled = (0..100).fold(col("x"), |expr, _| &expr + &expr);
    assert!(
        FactorSet::new().with_expr("a", doubled).unwrap_err().to_string().contains("too large")
    );
}

#[test]
fn damaged_formulas_never_panic_and_valid_ones_print_back() {
    let seeds = [
        "cs_neutralize(ts_corr(x, -y, 3, min_periods=2), z ^ 2, mask=x > 0, group=sector)",
        "x > 1e-3 and not y <= 2 ? rsi(`x`, 3) : cs_bucket(ts_quantile(z, 4, .5), 3)",
    ];
    let pieces =
        ["(", ")", ",", "=", "-", "0", "9", "é", "'", " ", "?", ":", "x", "nan", "1e308", "!"];
    let (mut rng, data, mut valid) = (StdRng::seed_from_u64(1), hostile(1, 12, 9), 0);
    let engine = factor_engine::Engine::new(factor_engine::Device::Cpu).unwrap();
    for round in 0..6000 {
        let mut parts: Vec<String> = seeds[round % 2].chars().map(String::from).collect();
        for _ in 0..rng.random_range(1..3) {
            let at = rng.random_range(0..parts.len() - 4);
            let piece = pieces[rng.random_range(0..pieces.len())];
            parts.splice(at..at + rng.random_range(0..4), [piece.to_owned()]);
        }
        match parts.concat().parse::<Expr>() {
            Ok(expr) => {
                let printed = expr.to_string();
                assert_eq!(printed.parse::<Expr>().unwrap().to_string(), printed);
                let set = FactorSet::new().with_expr("a", expr);
                valid += usize::from(set.and_then(|set| engine.run(&set, &data)).is_ok());
            }
            Err(error) => assert!(!error.to_string().is_empty()),
        }
    }
    assert!(valid > 50, "{valid}");
}

#[test]
fn warm_up_is_the_first_row_with_a_value() {
    let bars = market(1, 80, 6);
    for formula in [
        "close",
        "ts_mean(delay(close, 3), 5)",
        "cs_rank(ts_corr(delta(close), volume, 10)) + ts_max(high, 4)",
        "rsi(14)",
        "adx(7)",
        "mfi(9)",
        "stoch_d(9, 3, 4)",
        "macd_signal(close, 5, 12, 4, method=mean)",
    ] {
        let values = values_of(&run_in(Dtype::F64, &set_of([formula]), &bars), formula);
        let first = values.iter().position(|value| !value.is_nan()).unwrap() / 6;
        assert_eq!(formula.parse::<Expr>().unwrap().warm_up().unwrap(), first, "{formula}");
    }
}

#[test]
fn durations_are_whole_numbers_of_bars() {
    let set = || FactorSet::new().with_interval(Duration::from_secs(900)).unwrap();
    assert_eq!(set().with("a", "delay(close, 1d) + ts_sum(close, 30m)").unwrap().warm_up(), 96);
    assert!(
        set()
            .with("a", "delay(close, 20m)")
            .unwrap_err()
            .to_string()
            .contains("whole number of bars")
    );
}

#[test]
fn a_custom_function_sees_its_window_oldest_first() {
    let set = FactorSet::new().with_function("digits", |w| w.iter().fold(0.0, |n, d| 10.0 * n + d));
    let set = set.unwrap().with("a", "digits(x, 3, min_periods=2) + 0").unwrap();
    for assets in [1, 9] {
        let wide =
            |series: [f64; 5]| series.into_iter().flat_map(|v| vec![v; assets]).collect::<Vec<_>>();
        let factors = run_in(
            Dtype::F64,
            &set,
            &panel(assets, &[("x", &wide([1.0, 2.0, 3.0, NAN, 5.0])), ("y", &wide([1.0; 5]))]),
        );
        assert_eq!(
            bits(&factors.values("a").unwrap()),
            bits(&wide([NAN, 12.0, 123.0, 23.0, 35.0]))
        );
    }
    assert!(set.with_function("ts_mean", |_| 0.0).is_err());
}
