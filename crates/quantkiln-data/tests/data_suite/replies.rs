//! JSON replies: their pages, their failures, and records within records.

use quantkiln_data::load;

use crate::{support::*, vendor_cases::case};

const MISSING: &str = "next page, which is missing";

/// Polygon's daily bars for the five days of a week of March 2024.
fn page(ticker: &str, week: i64, has_next: bool) -> String {
    let bar = |day: i64| {
        let time = 1_709_528_400_000 + (7 * week + day) * 86_400_000;
        format!(r#"{{"t":{time},"o":1,"h":2,"l":1,"c":2}}"#)
    };
    let (bars, next) = (
        (0..5).map(bar).collect::<Vec<_>>().join(","),
        if has_next { r#","next_url":"n""# } else { "" },
    );
    format!(r#"{{"ticker":"{ticker}","status":"OK","results":[{bars}]{next}}}"#)
}

#[test]
fn a_missing_page_is_reported_in_any_arrangement() {
    assert_mentions(
        load(case("sources").join("pg_list_partial.json")).unwrap().account(),
        &[MISSING],
    );
    for (pages, is_whole) in [
        (vec![("A", 0, true), ("A", 1, true), ("A", 2, false)], true),
        (vec![("A", 2, false), ("A", 0, true), ("A", 1, true)], true),
        (vec![("A", 0, true), ("A", 1, true)], false),
        (vec![("A", 0, true), ("A", 2, false)], false),
        (vec![("A", 0, true), ("B", 1, false)], false),
    ] {
        let pages: Vec<String> =
            pages.into_iter().map(|(ticker, week, next)| page(ticker, week, next)).collect();
        let files: Vec<_> = ["9.json", "10.json", "11.json"]
            .into_iter()
            .zip(pages.iter().map(String::as_str))
            .collect();
        for loaded in [
            read(&pages.join("\n"), &[]),
            read(&format!("[{}]", pages.join(",")), &[]),
            load(folder(&files).path()).unwrap(),
        ] {
            assert_eq!(!loaded.account().to_string().contains(MISSING), is_whole, "{pages:?}");
        }
    }
}

#[test]
fn pages_with_no_symbol_take_their_folders() {
    let trades = |second: i64, next: &str| {
        let trade = |second: i64| {
            format!(r#"{{"sip_timestamp":{}000000077,"price":5,"size":1}}"#, 1_709_303_400 + second)
        };
        format!(r#"{{"status":"OK","results":[{},{}]{next}}}"#, trade(second), trade(second + 1))
    };
    let files = folder(&[
        ("X/page1.json", &trades(0, r#","next_url":"n""#)),
        ("X/page2.json", &trades(2, "")),
    ]);
    let loaded = load(files.path()).unwrap();
    assert_eq!(loaded.panel().symbols(), ["X"]);
    assert!(!loaded.account().to_string().contains(MISSING));
    std::fs::remove_file(files.path().join("X/page2.json")).unwrap();
    assert_mentions(options(&[]).scan_ticks(files.path()).unwrap().account(), &[MISSING]);
}

#[test]
fn an_empty_day_is_no_error_and_a_failure_is_one() {
    let beside_data = |other: &str| {
        let (data, side) = (page("A", 0, false), r#"{"job_id":"X","files":[{"size":1}]}"#);
        let files = folder(&[("1.json", &data), ("2.json", other), ("manifest.json", side)]);
        let in_one = options(&[]).load_bytes("A.json", format!("{data}\n{other}").as_bytes());
        [load(files.path()), in_one].map(|loaded| loaded.map(|loaded| loaded.panel().rows()))
    };
    for empty in [
        r#"{"ticker":"A","queryCount":0,"resultsCount":0,"adjusted":true,"status":"OK"}"#,
        r#"{"results":[],"status":"DELAYED"}"#,
        r#"{"bars":null,"symbol":"A","next_page_token":null}"#,
        r#"{"bars":{},"next_page_token":null}"#,
        r#"{"retCode":0,"retMsg":"OK","result":{"list":[]},"time":1709528400000}"#,
        "[]",
    ] {
        assert_eq!(beside_data(empty).map(Result::unwrap), [5, 5], "{empty}");
    }
    for (failure, said) in [
        (r#"{"status":"ERROR","results":[],"error":"too many"}"#, "too many"),
        (r#"{"status":"NOT_AUTHORIZED","request_id":"a"}"#, "NOT_AUTHORIZED"),
        (r#"{"code":-1121,"msg":"Invalid symbol."}"#, "Invalid symbol"),
        (r#"{"timestamp":"2024-03-04","status":429,"message":"slow down"}"#, "slow down"),
        (r#"{"error":["EQuery:Unknown"],"result":{}}"#, "EQuery"),
        (r#"{"chart":{"result":null,"error":{"code":"Not Found"}}}"#, "Not Found"),
        (r#"{"retCode":10001,"retMsg":"params","result":{},"time":1709528400000}"#, "params"),
    ] {
        beside_data(failure)
            .into_iter()
            .for_each(|it| assert_mentions(it.unwrap_err(), &["error response", said]));
    }
}

#[test]
fn nested_records_read_as_flat_ones() {
    for record in [
        r#"{"hd":{"ts_event":"1709510400000000000","rtype":35},"open":"1.0","high":"2.5","low":"1.0","close":"2.5"}"#,
        r#"{"time":"2024-03-04","bid":{"o":1,"h":2,"l":1,"c":2},"mid":{"o":1,"h":2.5,"l":1,"c":2.5}}"#,
        r#"{"time_open":"2024-03-04","quote":{"USD":{"close":2.5,"timestamp":"2024-03-04"}}}"#,
        r#"{"date":{"$date":{"$numberLong":"1709510400000"}},"close":{"raw":2.5,"fmt":"2.50"}}"#,
        r#"{"date":"2024-03-04","data":{"close":2.5}}"#,
        r#"{"A":{"t":"2024-03-04","o":1,"h":2.5,"l":1,"c":2.5}}"#,
    ] {
        let panel = read(&format!("[{record}]"), &[]).into_panel();
        assert_eq!(stamps(&panel), ["2024-03-04"], "{record}");
        assert_column(&panel, "close", &[2.5]);
    }
    let quote = r#"{"ts_recv":"2024-03-04T14:30:00Z","hd":{"ts_event":"2024-03-04T14:00:00Z","rtype":196},
        "price":"9.0","size":1,"levels":[{"bid_px":"2.0","ask_px":"3.0"}]}"#;
    assert_column(read(quote, &[]).panel(), "close", &[2.5]);
}
