//! Real market data, from the folder named by `QUANTKILN_MARKET_DATA`.

use std::path::PathBuf;

use quantkiln_data::{LoadOptions, Panel, Session, TickStore, format_time, load};

fn data(name: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("QUANTKILN_MARKET_DATA").expect("QUANTKILN_MARKET_DATA is set"))
        .join(name)
}

fn present(panel: &Panel, column: &str) -> usize {
    panel.require(column).unwrap().iter().filter(|value| !value.is_nan()).count()
}

#[test]
#[ignore = "needs QUANTKILN_MARKET_DATA"]
fn every_row_of_every_file_loads() {
    // The counts are the files' own lines of data.
    for (name, column, rows, first) in [
        ("bars/spy_1min_2023_2025.csv.gz", "close", 194_105, "2023-11-06T09:30:00"),
        ("bars/tqqq_5min_2020_2026.csv.gz", "close", 102_120, "2020-07-27T09:30:00"),
        ("realized/oxford_man.csv.gz", "rv", 111_349, "2000-01-04"),
        ("realized/vix_daily.csv", "close", 9_235, "1990-01-02"),
        ("vendor/mt4_EURUSD60.csv", "close", 3_728, "2019-02-15T14:00:00"),
        ("vendor/polygon_aggs_AAPL.json", "vwap", 2, "2005-04-01"),
        ("vendor/yahoo_GOOGL.csv", "adj_close", 2_643, "2010-01-04"),
        ("vendor/yfinance_history_CALM.csv", "dividends", 662, "2022-01-03"),
        ("vendor/yfinance_multiheader_SPY.csv", "close", 6_288, "2000-01-03"),
    ] {
        let panel = load(data(name)).unwrap().into_panel();
        assert_eq!(
            (present(&panel, column), format_time(panel.times()[0]).as_str()),
            (rows, first),
            "{name}"
        );
    }
    for name in ["bars", "realized", "vendor"] {
        assert!(load(data(name)).unwrap().panel().assets() > 1);
    }
}

#[test]
#[ignore = "needs QUANTKILN_MARKET_DATA"]
fn stocks_load_with_their_sectors_and_adjust() {
    let options = LoadOptions::default().with_groups(data("daily/stocknet88_sectors.tsv"));
    let loaded = options.load(data("daily/stocknet88")).unwrap();
    let panel = loaded.panel();
    assert_eq!((panel.rows(), panel.assets()), (1258, 88));
    assert!(panel.group("sector").unwrap().iter().all(Option::is_some));
    assert!((panel.periods_per_year() - 252.0).abs() < 0.5);
    let (adjusted, last) = (panel.adjusted().unwrap(), 1257 * 88);
    let (close, vendors) =
        (adjusted.require("close").unwrap(), panel.require("adj_close").unwrap());
    assert_eq!((close[0], vendors[0]), (panel.require("close").unwrap()[0], 87.12114));
    assert!((close[last] / close[0] - vendors[last] / vendors[0]).abs() < 1e-12);
    assert!(loaded.account().to_string().lines().count() <= 4);
}

#[test]
#[ignore = "needs QUANTKILN_MARKET_DATA"]
fn minutes_resample_to_the_sessions_quarter_hours() {
    let minutes = load(data("bars/spy_1min_2023_2025.csv.gz")).unwrap().into_panel();
    let bars =
        minutes.resample_in("15m".parse().unwrap(), &Session::us_equities().unwrap()).unwrap();
    let volume = |panel: &Panel| panel.require("volume").unwrap().iter().sum::<f64>();
    assert_eq!(volume(&bars), volume(&minutes));
    assert_eq!(bars.require("close").unwrap()[0], minutes.require("close").unwrap()[14]);
    assert_eq!(bars.resample("1d".parse().unwrap()).unwrap().rows(), 500);
}

#[test]
#[ignore = "needs QUANTKILN_MARKET_DATA"]
fn streamed_ticks_agree_with_their_daily_bars() {
    let store = TickStore::scan(data("ticks")).unwrap();
    assert_eq!((store.dates().len(), store.tick_counts()[0]), (5, 250_601));
    let options =
        LoadOptions::default().with_interval("1d".parse().unwrap()).with_keep_outliers(true);
    let bars = options.load(data("ticks")).unwrap().into_panel();
    assert_eq!(bars.times(), store.dates());
    for (row, day) in store.stream(store.dates(), 1).enumerate() {
        let ticks = day.unwrap().instruments()[0].clone();
        assert_eq!(
            ticks.sizes().unwrap().iter().sum::<f64>(),
            bars.require("volume").unwrap()[row]
        );
        assert_eq!(ticks.prices().last(), bars.require("close").unwrap().get(row));
    }
}
