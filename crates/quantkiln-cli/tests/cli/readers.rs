//! Layouts that are read as they come, or by the advice that their refusal gives. The files are synthetic.

use crate::support::{Shell, column};

/// The first and last time, the number of bars, and the last value in a column.
fn summary(shell: &Shell, data: &str, name: &str) -> String {
    let text = shell.run(&format!("factors --data {data} --expr v={name} --out -")).unwrap();
    let [times, values] = ["time", "v"].map(|heading| column(&text, heading));
    let last = times.len() - 1;
    format!("{} to {}, {} bars, {}", times[0], times[last], times.len(), values[last])
}

#[test]
fn workbooks_and_exchange_replies_are_read() {
    let of = |case, data| summary(&Shell::in_case(case), data, "close");
    assert_eq!(of("readers/excel-workbook", "AAA.xlsx"), "2024-03-01 to 2024-03-28, 20 bars, 119");
    assert_eq!(
        of("readers/exchange-json-times", "AAA-USD.json"),
        "2024-07-03T08:00:00Z to 2024-07-03T10:00:00Z, 3 bars, 10.5"
    );
}

#[test]
fn the_yearly_table_of_a_french_file_is_dropped_and_noted() {
    let shell = Shell::in_case("readers/french-annual-table");
    let report = shell.run("inspect factors.CSV").unwrap();
    assert!(report.contains("36 rows of 1mo from 1 file, 2018-01-01 to 2020-12-01"), "{report}");
    assert!(report.contains("dropped: tables under the first"), "{report}");
}

#[test]
fn the_advice_for_leans_minute_files_works() {
    let shell = Shell::in_case("readers/lean-minutes/aaa");
    let settings =
        ["header=time,open,high,low,close,volume", "epoch-unit=ms", "price-divisor=10000"];
    settings.iter().for_each(|setting| shell.refuses("inspect 20240305_trade.zip", setting));
    let data = format!("20240305_trade.zip --read {}", settings.join(" --read "));
    assert_eq!(
        summary(&shell, &data, "close"),
        "2024-03-05T09:30:00 to 2024-03-05T09:32:00, 3 bars, 123.47"
    );
}

#[test]
fn leans_daily_prices_are_scaled() {
    let shell = Shell::in_case("readers/lean-scaled-prices");
    shell.run("backtest --data aaa.zip --signal 1 --no-costs --whole-units --out run").unwrap();
    assert_eq!(shell.column("run/trades.csv", "units"), ["666"]);
}

#[test]
fn the_advice_for_b3s_history_works() {
    let (shell, file) = (Shell::in_case("readers/b3-cotahist"), "COTAHIST_D15032023.TXT");
    let advice = shell.run(&format!("inspect {file}")).unwrap_err();
    let [ranges, header, divisor] =
        advice.split('`').skip(1).step_by(2).take(3).collect::<Vec<_>>()[..]
    else {
        panic!("{advice}")
    };
    let as_csv = |line: &str| {
        let cell = |range: &str| {
            let (first, last) = range.split_once('-').unwrap();
            line[first.parse::<usize>().unwrap() - 1..last.parse().unwrap()].to_owned()
        };
        ranges.split(',').map(cell).collect::<Vec<_>>().join(",") + "\n"
    };
    let text = std::fs::read_to_string(shell.path(file)).unwrap();
    shell.write(
        "b3.csv",
        text.lines().filter(|line| line.starts_with("01")).map(as_csv).collect::<String>(),
    );
    let data = format!("b3.csv --read {header} --read {divisor}");
    assert_eq!(summary(&shell, &data, "close"), "2023-03-15 to 2023-03-15, 3 bars, 20.15");
}
