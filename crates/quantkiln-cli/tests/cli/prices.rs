//! Returns through corporate actions, placeholders and bad ticks. The files are synthetic.

use crate::support::{self, Shell, column};

fn case(name: &str) -> Shell {
    Shell::in_case(&format!("prices/{name}"))
}

#[test]
fn holding_earns_the_total_return() {
    for (file, expected) in [
        ("adjustment-factor/CN.csv", 0.0),
        ("crsp-ciz/ciz.csv", 0.0),
        ("crsp-returns-ignored/split.csv", 0.0),
        ("crsp-returns-ignored/dividend.csv", 0.0),
        ("crsp-returns-ignored/delisted.csv", -0.45),
        ("databento-cheap/yen", 0.01 / 0.0101 - 1.0),
        ("futures-roll/OIL.csv", 0.0),
        ("padded-with-markers/KR.csv", 0.19),
        ("split-column-ignored/FLAT.csv", 0.0),
    ] {
        let path = support::case(&format!("prices/{file}"));
        let words =
            ["backtest", "--signal", "1", "--no-costs", "--json", "--data", path.to_str().unwrap()];
        let json: serde_json::Value =
            serde_json::from_str(&Shell::with(&[]).words(&words).unwrap()).unwrap();
        let found = json["total_return"].as_f64().unwrap();
        assert!((found - expected).abs() < 1e-4, "{file}: {found}");
        assert!(expected != 0.0 || json["sharpe"] == 0.0, "{file}: {}", json["sharpe"]);
    }
}

#[test]
fn a_company_keeps_its_history_when_tickers_change() {
    assert_eq!(case("crsp-ciz").json("inspect ciz.csv")["assets"], 2);
}

#[test]
fn a_roll_pays_for_a_sale_and_a_purchase() {
    case("futures-roll").backtest_gives(
        "--data OIL.csv --signal 1",
        "total_return",
        -3.0 * 0.0005,
        1e-5,
    );
}

#[test]
fn prices_in_several_currencies_are_refused_unless_converted() {
    let shell = case("mixed-currencies");
    shell.refuses("backtest --data bars.csv --signal 1", "TRY, USD");
    shell.backtest_gives(
        "--data bars.csv --signal 1 --no-costs --read converted=true",
        "total_return",
        0.5,
        1e-3,
    );
}

#[test]
fn a_bad_tick_triggers_no_stop() {
    let flags = "--data trades.csv --signal 1 --stop-loss 0.02 --no-costs";
    case("backtest-keeps-bad-ticks").backtest_gives(flags, "total_return", 0.0, 5e-4);
}

#[test]
fn a_bar_with_no_close_breaks_no_window() {
    let flags = "--data UP.csv.gz --signal close>sma(close,200) --from 2018-11-01 --no-costs";
    case("missing-close-flat").backtest_gives(flags, "total_return", 0.462, 5e-4);
}

#[test]
fn a_short_first_bar_does_not_set_the_bar_length() {
    let shell = case("short-first-bar");
    shell.backtest_gives(
        "--data X.csv --signal 1 --no-costs --flatten 09:30-16:00",
        "total_return",
        0.0,
        1e-12,
    );
    assert!(shell.run("inspect X.csv").unwrap().contains("rows of 1h"));
}

#[test]
fn the_traded_close_is_the_raw_close() {
    case("unadjusted-close").backtest_gives(
        "--data SEP.csv --signal raw_close>5 --no-costs",
        "trades",
        1.0,
        0.0,
    );
}

/// The distinct values of a formula, with an empty one for missing.
fn distinct(name: &str, flags: &str) -> Vec<String> {
    let mut values = column(&case(name).run(&format!("factors {flags} --out -")).unwrap(), "v");
    values.dedup();
    values
}

#[test]
fn factors_are_of_adjusted_prices_which_stay_exactly_flat() {
    let returns = "--data SPLIT.csv --expr v=pct_change(close)";
    assert_eq!(distinct("factors-unadjusted", returns), ["", "0"]);
    assert_eq!(
        distinct("factors-unadjusted", &format!("{returns} --no-adjust")),
        ["", "0", "-0.5", "0"]
    );
    assert_eq!(distinct("rsi-flat-split", "--data bars.csv --expr v=rsi(close,3)"), ["", "50"]);
}

#[test]
fn a_volume_of_minus_one_is_missing() {
    for formula in ["close/vwap", "obv()"] {
        assert_eq!(distinct("ibkr-minus-one", &format!("--data FX.csv --expr v={formula}")), [""]);
    }
}
