//! Fills at any size, price limits, warm-ups and volatility targets. The files are synthetic.

use crate::support::{NO_FEES, Shell};

fn case(name: &str) -> Shell {
    Shell::in_case(&format!("fills/{name}"))
}

#[test]
fn impact_is_that_of_the_whole_order_on_any_bars() {
    let shell = case("impact-intraday");
    // The daily volatility is 1%, and 100 million are traded a day.
    for cash in [2e6_f64, 9e6] {
        let expected = 0.5 * 0.01 * (cash / 1e8).sqrt();
        for bars in ["", " --resample 1d"] {
            let flags = format!("--data minutes.csv.gz --signal 1 {NO_FEES} --cash {cash}{bars}");
            shell.backtest_gives(&flags, "costs_paid", expected, 0.1 * expected);
        }
    }
}

#[test]
fn a_small_account_keeps_to_the_volume() {
    let (shell, flags) =
        (case("small-account-ignores-volume"), "--data THIN.csv --signal close<open");
    shell.refuses(&format!("backtest {flags}"), "volume-unit=shares");
    // A tenth of the volume earns at most 60 round trips x 50 shares x 0.04 on 100,000.
    shell.backtest_gives(
        &format!("{flags} --read volume-unit=shares"),
        "total_return",
        0.0006,
        0.0006,
    );
}

#[test]
fn no_cash_waits_for_a_later_listing() {
    let shell = case("later-listing-dilutes-past");
    for end in ["", " --to 2018-07-20"] {
        shell.backtest_gives(
            &format!("--data bars.csv --signal 1 --no-costs{end}"),
            "total_return",
            1.0,
            1e-6,
        );
    }
}

#[test]
fn nothing_is_bought_at_a_locked_upper_limit() {
    let (shell, flags) =
        (case("limit-locked"), "--data CN.csv --signal close/delay(close,1)>1.09 --no-costs");
    shell.backtest_gives(flags, "total_return", 0.0, 1e-12);
    shell.backtest_gives(&format!("{flags} --no-price-limits"), "total_return", 0.330579, 1e-6);
}

#[test]
fn bars_with_no_open_fill_at_the_next_close() {
    let flags = "--data wide.csv --read wide=close --signal 1 --no-costs";
    case("no-open-column").backtest_gives(flags, "total_return", (119.0 / 101.0 - 1.0) / 2.0, 1e-9);
}

#[test]
fn a_volatility_target_is_met_through_a_trend() {
    let shell = case("vol-target-drifts");
    for signal in [1, -1] {
        shell.backtest_gives(
            &format!("--data UP.csv.gz --signal={signal} --vol-target 0.1 --no-costs"),
            "volatility",
            0.1,
            0.02,
        );
    }
}

#[test]
fn a_volatility_target_covers_overnight_moves() {
    let shell = case("vol-target-without-night");
    shell.run("volatility train --data bars.csv.gz --test-from 2021-01-01 --folds 1 --seeds 1 --epochs 1 --out risk").unwrap();
    let bars = quantkiln_data::load(shell.path("bars.csv.gz")).unwrap().into_panel();
    quantkiln_data::CsvWriter::default()
        .save(&bars.own_bars(2).unwrap(), shell.path("C.csv"))
        .unwrap();
    shell.backtest_gives("--data C.csv --model risk", "volatility", 0.1, 0.02);
}

#[test]
fn the_test_starts_when_the_formula_has_warmed_up() {
    let json =
        case("warm-up-in-cash").json("backtest --data UP.csv.gz --signal close>sma(close,200)");
    assert_eq!([&json["from"], &json["standing"]], ["2018-10-05", "tied"]);
    assert_eq!(json["total_return"], json["baselines"]["buy_and_hold"]["total_return"]);
}

#[test]
fn a_weekend_causes_no_trades() {
    let shell = case("weekend-churn");
    for flags in [
        "--data bars.csv --weights 1/cs_count(close)",
        "--data ranked.csv --signal cs_rank(close) --top 2",
    ] {
        shell.backtest_gives(flags, "costs_paid", 0.0005, 1e-6);
    }
}
