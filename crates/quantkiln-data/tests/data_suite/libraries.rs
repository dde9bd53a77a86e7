//! Files from research libraries, exchanges and backtesters.

use quantkiln_data::load;

use crate::{support::*, vendor_cases::case};

/// The settings that a message gives in backticks.
fn advised(message: &str) -> Vec<&str> {
    message.split('`').skip(1).step_by(2).filter(|quoted| quoted.contains('=')).collect()
}

#[test]
fn frenchs_monthly_factors_end_before_the_yearly_table() {
    let loaded = load(case("sources").join("factors.CSV")).unwrap();
    let (panel, dates) = (loaded.panel(), stamps(loaded.panel()));
    assert_eq!((dates.len(), &*dates[0], &*dates[35]), (36, "2018-01-01", "2020-12-01"));
    assert_eq!([0, 35].map(|row| panel.require("mkt_rf").unwrap()[row]), [1.86, 1.72]);
    assert_mentions(loaded.account(), &["in percent", "tables under the first", "(line 43)"]);

    let years = options(&["title-lines=42"]).load(case("sources").join("factors.CSV")).unwrap();
    assert_column(years.panel(), "mkt_rf", &[-6.93, 0.05, -0.97]);
}

#[test]
fn frenchs_portfolios_have_long_titles_codes_and_tables_with_the_same_dates() {
    let file = |first: &str, second: &str| {
        let table = |a, b| {
            format!(
                ",Lo 30,Dec 2 ,Hi 30\r\n{first}, {a}, -99.99, 1.00\r\n{second}, {b}, 0.50, -999\r\n"
            )
        };
        format!(
            "This file was created by CMPT_ME_RETS using the 202401 CRSP database.\r\n\
             It contains value weighted returns for low, high and size portfolios, at the close of June.\r\n\r\n\
             Missing data are indicated by -99.99 or -999.\r\n\r\n\r\n  Average Value Weighted Returns\r\n{}\r\n\r\n\
             \x20 Average Equal Weighted Returns\r\n{}\r\nCopyright 2024 Kenneth R. French\r\n",
            table(0.32, -1.5),
            table(7.0, 8.0),
        )
    };
    for (text, dates) in [
        (file("192607", "192608"), ["1926-07-01", "1926-08-01"]),
        (file("19260701", "19260702"), ["1926-07-01", "1926-07-02"]),
    ] {
        let mut archive = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
        archive.start_file("Portfolios.CSV", zip::write::SimpleFileOptions::default()).unwrap();
        std::io::Write::write_all(&mut archive, text.as_bytes()).unwrap();
        for bytes in [archive.finish().unwrap().into_inner(), text.into_bytes()] {
            let panel = read(&bytes, &[]).into_panel();
            assert_eq!(stamps(&panel), dates);
            assert_column(&panel, "lo_30", &[0.32, -1.5]);
            assert_column(&panel, "dec_2", &[NAN, 0.5]);
            assert_column(&panel, "hi_30", &[1.0, NAN]);
        }
    }
    let of_pandas = read(",date,Mkt-RF\n0,2024-01-02,0.01\n1,2024-01-03,0.02\n", &[]);
    assert!(!of_pandas.account().to_string().contains("percent"));
}

#[test]
fn json_times_may_have_any_key() {
    let coinbase = load(case("sources").join("coinbase.json")).unwrap().into_panel();
    assert_eq!(
        stamps(&coinbase),
        ["08", "09", "10"].map(|hour| format!("2024-07-03T{hour}:00:00"))
    );
    assert_column(&coinbase, "close", &[10.3, 10.4, 10.5]);
    assert_column(&coinbase, "open", &[10.; 3]);

    let records = r#"[{"Fixed":"2024-03-01","close":1.5},{"Fixed":"2024-03-04","close":2.5}]"#;
    assert_mentions(refusal(records, &[]), &["`column=NAME:time`"]);
    for text in [records.to_owned(), format!(r#"{{"data":{records}}}"#)] {
        let panel = read(&text, &["column=fixed:time"]).into_panel();
        assert_eq!(stamps(&panel), ["2024-03-01", "2024-03-04"]);
        assert_column(&panel, "close", &[1.5, 2.5]);
    }
}

#[test]
fn the_advice_for_leans_minutes_works() {
    let path = case("sources").join("20240305_trade.zip");
    let message = load(&path).unwrap_err().to_string();
    assert_mentions(&message, &["Lean's intraday bars"]);
    let panel = options(&advised(&message)).load(&path).unwrap().into_panel();
    assert_eq!(stamps(&panel), [30, 31, 32].map(|minute| format!("2024-03-05T09:{minute}:00")));
    assert_column(&panel, "close", &[123.45, 123.46, 123.47]);
    assert_column(&panel, "volume", &[500., 501., 502.]);
    assert!(panel.zone().is_none());

    let quotes = "34200000,100100,100300,100000,100200,5,100200,100400,100100,100300,6\n";
    let message = refusal(quotes, &[]);
    let settings = [advised(&message), vec!["date=2024-03-06", "zone=America/New_York"]].concat();
    let panel = read(quotes, &settings).into_panel();
    assert_eq!(stamps(&panel), ["2024-03-06T14:30:00"]);
    assert_column(&panel, "close", &[10.02]);
}

#[test]
fn leans_daily_stocks_are_scaled_and_its_futures_are_not() {
    let stock = load(case("sources").join("lean_daily.zip")).unwrap();
    assert_eq!(stock.panel().require("close").unwrap()[..2], [150.0, 150.01]);
    assert_mentions(stock.account(), &["divided by 10000", "`price-divisor=1`"]);
    let future = read("20240301 00:00,39000,39112,38950,39087,9000\n", &[]);
    assert_column(future.panel(), "close", &[39_087.]);
    assert_mentions(future.account(), &["`price-divisor=10000`"]);
    let won = "date,open,high,low,close,volume\n20240301 00:00,73000,74000,72000,73400,9\n";
    assert_column(read(won, &[]).panel(), "close", &[73_400.]);
}

#[test]
fn the_advice_for_b3s_history_works() {
    let path = case("sources").join("COTAHIST_D15032023.TXT");
    let message = load(&path).unwrap_err().to_string();
    assert_mentions(&message, &["COTAHIST", "start with 01", "010 at characters 25-27"]);
    let ranges = message.split('`').nth(1).unwrap().split(',').map(|range| {
        let (first, last) = range.split_once('-').unwrap();
        first.parse::<usize>().unwrap() - 1..last.parse().unwrap()
    });
    let text = std::fs::read_to_string(path).unwrap();
    let csv: String = text
        .lines()
        .filter(|line| line.starts_with("01") && &line[24..27] == "010")
        .map(|line| ranges.clone().map(|range| &line[range]).collect::<Vec<_>>().join(",") + "\n")
        .collect();
    let panel = read(&csv, &advised(&message)).into_panel();
    assert_eq!(panel.symbols(), ["AAAA3", "BBBB4", "CCCC3"]);
    assert_eq!(stamps(&panel), ["2023-03-15"]);
    assert_column(&panel, "open", &[10.1, 15.1, 20.1]);
    assert_column(&panel, "close", &[10.15, 15.15, 20.15]);
    assert_column(&panel, "volume", &[30_000.; 3]);
}
