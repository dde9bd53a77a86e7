use quantkiln_data::{CsvWriter, Interval, Panel, Session, Simulator, parse_time, write_csv};

use crate::support::*;

fn every(text: &str) -> Interval {
    text.parse().unwrap()
}

/// One asset whose `close` counts its rows from 1 and whose `volume` is 1.
fn counting(start: &str, step: &str, rows: i64) -> Panel {
    let times =
        (0..rows).map(|row| parse_time(start).unwrap() + row * every(step).nanos()).collect();
    let panel = Panel::new(times, vec!["A".into()]).unwrap();
    let close: Vec<f64> = (1..=rows).map(|row| row as f64).collect();
    panel
        .with_column("volume", vec![1.0; close.len()])
        .unwrap()
        .with_column("close", close)
        .unwrap()
}

#[test]
fn rows_and_assets_are_selected_with_their_groups() {
    let whole =
        panel(&["2024-01-02", "2024-01-03"], &["A", "B", "C"], &[("x", &[1., 2., 3., 4., 5., 6.])]);
    let whole = whole.with_group("sector", vec![Some("a".into()), None, Some("c".into())]).unwrap();
    let part = whole.select_assets(&[2, 0]).unwrap().slice_rows(1..2).unwrap();
    assert_column(&part, "x", &[6.0, 4.0]);
    assert_eq!(part.group("sector").unwrap(), [Some("c".into()), Some("a".into())]);
    assert!(whole.slice_rows(1..3).is_err());
    assert!(whole.select_assets(&[3]).is_err() && whole.select_assets(&[1, 1]).is_err());
    assert_mentions(whole.require("close").unwrap_err(), &["`close`", "columns: x"]);
}

#[test]
fn adjusting_undoes_a_split_once_and_changes_nothing_before_it() {
    let dates = ["2024-01-02", "2024-01-03", "2024-01-04"];
    let columns: [(&str, &[f64]); 4] = [
        ("open", &[96., 10., 102., 11., 52., 12.]),
        ("close", &[100., 10., 104., 11., 51., 12.]),
        ("adj_close", &[50., NAN, NAN, NAN, 51., NAN]),
        ("volume", &[10., 1., 20., 1., 50., 1.]),
    ];
    let once = panel(&dates, &["SPLIT", "NONE"], &columns).adjusted().unwrap();
    for adjusted in [&once, &once.adjusted().unwrap()] {
        assert_column(adjusted, "open", &[96., 10., 102., 11., 104., 12.]);
        assert_column(adjusted, "close", &[100., 10., 104., 11., 102., 12.]);
        assert_column(adjusted, "volume", &[10., 1., 20., 1., 25., 1.]);
        assert_column(adjusted, "raw_close", &[100., 10., 104., 11., 51., 12.]);
    }
}

#[test]
fn the_year_is_counted_in_the_datas_own_calendar() {
    let weekdays = |rows| Simulator::new(rows, 1).generate().unwrap().periods_per_year();
    assert!((weekdays(2600) - 365.25 * 5.0 / 7.0).abs() < 0.3);
    assert_eq!(weekdays(20), 252.0);
    assert_eq!(counting("2024-01-01", "1d", 30).periods_per_year(), 365.25);
    assert_eq!(counting("2024-01-01T13:00:00", "1h", 300).periods_per_year(), 24.0 * 365.25);
    assert_eq!(counting("2024-01-01", "1w", 30).periods_per_year(), 365.25 / 7.0);
    let quarters = Simulator::new(260, 1).with_interval(every("15m")).generate().unwrap();
    assert_eq!(quarters.periods_per_year(), 26.0 * 252.0);
}

#[test]
fn a_resampled_bar_holds_its_start_and_not_its_end() {
    let minutes =
        ["09:43", "09:44", "09:45", "09:46", "10:30"].map(|at| format!("2024-01-02T{at}:00"));
    let columns: [(&str, &[f64]); 6] = [
        ("open", &[NAN, 2., 3., 4., 5.]),
        ("high", &[NAN, 9., 7., 8., 5.]),
        ("low", &[NAN, 1., 2., 3., 5.]),
        ("close", &[NAN, 3., 4., 6., 5.]),
        ("volume", &[NAN, 10., 10., 30., NAN]),
        ("vwap", &[NAN, 2., 4., 8., NAN]),
    ];
    let bars = panel(&minutes.each_ref().map(String::as_str), &["A"], &columns)
        .resample(every("15m"))
        .unwrap();
    assert_eq!(
        stamps(&bars),
        ["2024-01-02T09:30:00", "2024-01-02T09:45:00", "2024-01-02T10:30:00"]
    );
    assert_column(&bars, "open", &[2., 3., 5.]);
    assert_column(&bars, "high", &[9., 8., 5.]);
    assert_column(&bars, "low", &[1., 2., 5.]);
    assert_column(&bars, "close", &[3., 6., 5.]);
    assert_column(&bars, "volume", &[10., 40., NAN]);
    assert_column(&bars, "vwap", &[2., 7., NAN]);
}

#[test]
fn no_resampled_bar_holds_one_that_ends_after_it() {
    assert_mentions(
        counting("2024-01-02", "5m", 50).resample(every("7m")).unwrap_err(),
        &["multiple of 5m"],
    );
    assert!(counting("2024-01-02", "1d", 50).resample(every("15m")).is_err());
    let bars = counting("2024-01-02T09:30:00", "1h", 4).resample(every("2h")).unwrap();
    assert_eq!(
        stamps(&bars),
        ["2024-01-02T08:30:00", "2024-01-02T10:30:00", "2024-01-02T12:30:00"]
    );
    assert_column(&bars, "close", &[1., 3., 4.]);
}

#[test]
fn weeks_start_on_monday_and_months_on_the_first() {
    let days = counting("2024-01-31", "1d", 31);
    let weeks = days.resample(every("1w")).unwrap();
    assert_eq!(stamps(&weeks)[..2], ["2024-01-29", "2024-02-05"]);
    assert_column(&weeks, "volume", &[5., 7., 7., 7., 5.]);
    assert_column(&days.resample(every("1mo")).unwrap(), "volume", &[1., 29., 1.]);
}

#[test]
fn days_and_sessions_follow_summer_time() {
    // New York's clocks went forward on 10 March 2024.
    let hours =
        counting("2024-03-09T05:00:00Z", "1h", 71).with_zone("America/New_York".parse().ok());
    let days = hours.resample(Interval::DAY).unwrap();
    assert_eq!(stamps(&days), ["2024-03-09", "2024-03-10", "2024-03-11"]);
    assert_column(&days, "volume", &[24., 23., 24.]);

    let in_utc = counting("2024-03-09", "30m", 96).with_zone("UTC".parse().ok());
    let session = in_utc.resample_in(every("4h"), &Session::us_equities().unwrap()).unwrap();
    let starts =
        ["09T14:30", "09T18:30", "10T13:30", "10T17:30"].map(|at| format!("2024-03-{at}:00"));
    assert_eq!(stamps(&session), starts);
    assert_column(&session, "volume", &[8., 5., 8., 5.]);
}

#[test]
fn an_overnight_session_belongs_to_the_day_it_closes() {
    let (hours, session) =
        (counting("2024-01-07T16:00:00", "1h", 28), "18:00-17:00".parse().unwrap());
    let days = hours.resample_in(Interval::DAY, &session).unwrap();
    assert_eq!(stamps(&days), ["2024-01-07", "2024-01-08", "2024-01-09"]);
    assert_column(&days, "volume", &[1., 23., 2.]);
    assert_eq!(hours.in_session(&session).unwrap().rows(), 26);
    assert_eq!(hours.trading_dates(&session)[1..3], [None, parse_time("2024-01-08").ok()]);
}

#[test]
fn intervals_print_as_they_parse() {
    for text in ["250ms", "10s", "15m", "1h", "90m", "1d", "2w", "3mo"] {
        assert_eq!(every(text).to_string(), text);
    }
    for text in ["", "0m", "1M", "-5m", "1.5h", "25h", "99999999999999999999d", "15x", "15"] {
        assert!(text.parse::<Interval>().is_err(), "{text}");
    }
}

#[test]
fn csv_keeps_case_and_text_and_leaves_missing_values_empty() {
    let columns: [(&str, &[f64]); 2] = [("RSI", &[1.0, NAN]), ("@x", &[0.1_f32.into(), 1e300])];
    let factors = panel(&["2024-01-02"], &["=1+1", "a,\"b\""], &columns);
    let mut text = Vec::new();
    write_csv(&factors, &mut text).unwrap();
    let expected = "time,symbol,RSI,'@x\n2024-01-02,'=1+1,1,0.10000000149011612\n2024-01-02,\"a,\"\"b\"\"\",,1e+300\n";
    assert_eq!(String::from_utf8(text).unwrap(), expected);
    let mut text = Vec::new();
    CsvWriter::default().with_f32_precision(true).write(&factors, &mut text).unwrap();
    assert_mentions(String::from_utf8(text).unwrap(), &[",1,0.1\n"]);
}
