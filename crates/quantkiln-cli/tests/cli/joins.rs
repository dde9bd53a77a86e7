//! Joined files, benchmarks and funding. The files are synthetic.

use approx::assert_abs_diff_eq;

use crate::support::{NO_FEES, Shell, column};

fn case(name: &str) -> Shell {
    Shell::in_case(&format!("joins/{name}"))
}

/// The values of a formula on the bars of one symbol, by date.
fn values(shell: &Shell, flags: &str, symbol: &str) -> Vec<(String, String)> {
    let text = shell.run(&format!("factors {flags} --out -")).unwrap();
    let [times, symbols, values] = ["time", "symbol", "v"].map(|heading| column(&text, heading));
    let rows = times.into_iter().zip(values).zip(symbols);
    rows.filter(|(_, of)| of == symbol).map(|(row, _)| row).collect()
}

/// The joined `x` must be the asset's own close on the last trading day of its latest whole period.
#[track_caller]
fn assert_only_past_closes(shell: &Shell, data: &str, joined: &str) {
    let of = |formula| {
        values(shell, &format!("--data {data} --join x={joined} --expr v={formula}"), "A")
    };
    let (closes, given) = (of("close"), of("x"));
    for (row, (date, value)) in given.iter().enumerate().filter(|(_, (_, value))| !value.is_empty())
    {
        assert!(
            closes[row.saturating_sub(25)..=row].iter().any(|(_, close)| close == value),
            "{date}: {value}"
        );
    }
    assert!(given.iter().filter(|(_, value)| !value.is_empty()).count() > given.len() * 3 / 4);
}

#[test]
fn longer_bars_of_several_symbols_are_known_at_their_end() {
    let shell = case("join-by-symbol-look-ahead");
    assert_only_past_closes(&shell, "four.csv.gz", "four-monthly.csv");
    shell.backtest_gives(
        "--data four.csv.gz --join m=four-monthly.csv --signal ffill(m)-close",
        "sharpe",
        0.0,
        1.0,
    );
    assert_only_past_closes(&case("join-longer-bars"), "daily.csv", "weekly.csv");
}

#[test]
fn weekly_and_monthly_bars_see_nothing_after_their_last_day() {
    let differs = "--join level=level.csv --signal abs(level/close-1)>0.000001 --no-costs";
    case("join-end-dated-bars").backtest_gives(
        &format!("--data weeks.csv {differs}"),
        "trades",
        0.0,
        0.0,
    );
    case("join-month-length").backtest_gives(
        &format!("--data months.csv {differs}"),
        "trades",
        0.0,
        0.0,
    );
    // Each value is its own date, as month x 100 + day.
    let dates = values(
        &case("join-monthly-bars"),
        "--data daily.csv --resample 1mo --join x=stamp.csv --expr v=x",
        "daily",
    );
    assert_eq!(
        dates[..4].iter().map(|(_, date)| date).collect::<Vec<_>>(),
        ["131", "228", "331", "428"]
    );
}

#[test]
fn an_asset_has_a_beta_of_one_on_its_own_daily_closes() {
    let json = case("benchmark-bar-length")
        .json("backtest --data months.csv --signal 1 --no-costs --benchmark index.csv");
    assert_abs_diff_eq!(json["tear_sheet"]["beta"].as_f64().unwrap(), 1.0, epsilon = 1e-9);
    assert_abs_diff_eq!(json["tear_sheet"]["alpha"].as_f64().unwrap(), 0.0, epsilon = 1e-9);
}

#[test]
fn values_dated_at_weekends_or_before_the_bars_are_kept() {
    case("join-drops-rows").backtest_gives(
        "--data prices.csv --join eps=eps.csv --signal eps>0",
        "trades",
        3.0,
        0.0,
    );
    let shell = case("join-weekend-values");
    shell
        .run("backtest --data p.csv --join eps=eps.csv --signal eps==2 --no-costs --out run")
        .unwrap();
    assert_eq!(shell.column("run/trades.csv", "entry_time"), ["2024-04-02"; 2]);
}

#[test]
fn a_monthly_statistic_waits_for_its_release() {
    let shell = case("join-release-delay");
    let line = "backtest --data P.csv --signal x==202303 --no-costs --out run --join x=CPI.csv";
    shell.refuses(line, "delay=");
    shell.run(&format!("{line},delay=12d")).unwrap();
    assert_eq!(shell.column("run/trades.csv", "entry_time"), ["2023-04-13"]);
}

#[test]
fn a_joined_file_has_its_own_settings() {
    let shell = case("join-settings-and-symbols");
    let line = "backtest --data bars.csv --signal x --join x=dmy.csv";
    shell.refuses(line, "`x=dmy.csv,KEY=VALUE`");
    assert!(!shell.notes(&format!("{line},date-order=dmy")).contains("no price"));
}

#[test]
fn symbols_match_whatever_their_case_and_punctuation() {
    let shell = case("join-settings-and-symbols");
    shell
        .run("backtest --data bars.csv --join score=scores.csv --signal score --top 1 --out run")
        .unwrap();
    assert_eq!(shell.column("run/trades.csv", "symbol"), ["A"]);
    let best = "--data p.csv --join score=s.csv --signal score --top 1 --no-costs";
    case("join-unmatched-symbols").backtest_gives(best, "total_return", 0.2544, 1e-4);
}

#[test]
fn joined_funding_is_paid_once() {
    // There are 30 payments of 0.1% on a flat price, and a little interest on them.
    for (name, flags) in [
        ("funding-join", "--data AAA.csv --join funding_rate=rate.csv"),
        ("funding-in-open", "--data AAA.csv --join funding_rate=AAA-8h-funding_rate.csv"),
        ("funding-join-stamps", "--data two.csv --join funding_rate=rates.csv"),
    ] {
        case(name).backtest_gives(
            &format!("{flags} --signal 1 {NO_FEES}"),
            "total_return",
            -0.03,
            2e-4,
        );
    }
}

#[test]
fn funding_is_known_by_the_exchanges_names() {
    let shell = case("funding-name");
    for name in ["funding_rate", "fundingRate", "capital", "last_funding_rate"] {
        shell.backtest_gives(
            &format!("--data {name}.csv --signal 1 {NO_FEES}"),
            "total_return",
            -0.003,
            5e-5,
        );
    }
}

#[test]
fn resampled_funding_is_paid_by_the_position_held_at_the_time() {
    let shell = case("funding-resampled");
    for flags in ["--signal hold_hour --volume-share 0", "--signal hold_day --resample 1d"] {
        shell.backtest_gives(
            &format!("--data bars.csv {flags} {NO_FEES}"),
            "total_return",
            -0.02,
            1e-5,
        );
    }
}
