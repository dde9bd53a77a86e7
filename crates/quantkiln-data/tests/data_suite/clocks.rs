//! Offsets, summer time and local dates.

use quantkiln_data::{Interval, write_csv};

use crate::support::*;

fn series(times: &[&str]) -> String {
    times
        .iter()
        .enumerate()
        .fold("time,x\n".into(), |text, (at, time)| text + &format!("{time},{at}\n"))
}

#[test]
fn daily_bars_of_all_zones_meet_on_their_local_dates() {
    // Thursday and Friday before New York's clocks change, and the Monday after.
    let folder = folder(&[
        (
            "new_york.csv",
            &series(&[
                "2024-03-07 00:00:00-05:00",
                "2024-03-08 00:00:00-05:00",
                "2024-03-11 00:00:00-04:00",
            ]),
        ),
        (
            "sydney.csv",
            &series(&[
                "2024-03-07T10:00:00+11:00",
                "2024-03-08T10:00:00+11:00",
                "2024-03-11T10:00:00+11:00",
            ]),
        ),
        (
            "tokyo_in_utc.csv",
            &series(&["2024-03-06T15:00:00Z", "2024-03-07T15:00:00Z", "2024-03-10T15:00:00Z"]),
        ),
        ("epoch_at_the_open.csv", &series(&["1709821800", "1709908200", "1710163800"])),
        ("dates.csv", &series(&["2024-03-07", "2024-03-08", "2024-03-11"])),
    ]);
    let panel = options(&[]).load(&folder).unwrap().into_panel();
    assert_eq!(stamps(&panel), ["2024-03-07", "2024-03-08", "2024-03-11"]);
    assert_column(&panel, "x", &[[0.0; 5], [1.0; 5], [2.0; 5]].concat());
}

#[test]
fn the_zone_and_the_daily_guess_can_be_set() {
    let text = series(&["2024-03-05T15:00:00Z", "2024-03-06T15:00:00Z"]);
    assert_eq!(stamps(read(&text, &["zone=Asia/Tokyo"]).panel()), ["2024-03-06", "2024-03-07"]);
    assert_eq!(stamps(read(&text, &["daily=false"]).panel())[0], "2024-03-05T15:00:00");
    let dates = series(&["2018-11-03", "2018-11-04"]);
    assert_eq!(
        stamps(read(&dates, &["zone=America/Sao_Paulo"]).panel()),
        ["2018-11-03", "2018-11-04"]
    );
}

#[test]
fn intraday_offsets_become_utc_and_still_give_local_days() {
    let local = [
        "2024-04-05T10:00:00+11:00",
        "2024-04-05T15:00:00+11:00",
        "2024-04-08T09:00:00+10:00",
        "2024-04-08T15:00:00+10:00",
    ];
    let panel = read(&series(&local), &[]).into_panel();
    assert_eq!(stamps(&panel)[..2], ["2024-04-04T23:00:00", "2024-04-05T04:00:00"]);
    assert_eq!(stamps(&panel.resample(Interval::DAY).unwrap()), ["2024-04-05", "2024-04-08"]);
    let mut text = Vec::new();
    write_csv(&panel, &mut text).unwrap();
    assert_mentions(String::from_utf8(text).unwrap(), &local);
}

#[test]
fn the_repeated_hour_is_told_apart_by_order_and_the_skipped_one_refused() {
    let mut local =
        ["00:30", "01:00", "01:30", "01:00", "01:30", "02:00"].map(|at| format!("2024-11-03 {at}"));
    let utc = ["04:30", "05:00", "05:30", "06:00", "06:30", "07:00"]
        .map(|at| format!("2024-11-03T{at}:00"));
    let zone = ["zone=America/New_York"];
    let forwards = series(&local.each_ref().map(String::as_str));
    assert_eq!(stamps(read(&forwards, &zone).panel()), utc);
    assert_column(read(&forwards, &zone).panel(), "x", &[0., 1., 2., 3., 4., 5.]);
    assert_mentions(options(&[]).load_bytes("A", forwards.as_bytes()).unwrap_err(), &["`zone"]);
    local.reverse();
    assert_column(
        read(&series(&local.each_ref().map(String::as_str)), &zone).panel(),
        "x",
        &[5., 4., 3., 2., 1., 0.],
    );

    let skipped = series(&["2024-03-10 01:30", "2024-03-10 02:30"]);
    assert_mentions(
        options(&zone).load_bytes("A", skipped.as_bytes()).unwrap_err(),
        &["line 3", "never happened"],
    );
}

#[test]
fn times_of_day_in_their_own_column() {
    for (morning, afternoon) in [
        ("09:30", "13:05"),
        ("930", "1305"),
        ("093000", "130500"),
        ("9:30 AM", "1:05:00 pm"),
        ("0.3958333", "0.5451389"),
    ] {
        let text = format!("Date,Time,x\n2024-01-02,{morning},1\n2024-01-02,{afternoon},2\n");
        assert_eq!(
            stamps(read(&text, &[]).panel()),
            ["2024-01-02T09:30:00", "2024-01-02T13:05:00"],
            "{text}"
        );
    }
    let parts =
        read("year,month,day,hour,minute,x\n2024,1,2,9,30,1\n2024,1,2,13,5,2\n", &[]).into_panel();
    assert_eq!(stamps(&parts), ["2024-01-02T09:30:00", "2024-01-02T13:05:00"]);
    assert_eq!(
        stamps(read("Year,Month,x\n2024,1,1\n2024,2,2\n", &[]).panel()),
        ["2024-01-01", "2024-02-01"]
    );
    assert_eq!(
        stamps(read(&series(&["-86400000", "0", "1709078400000"]), &[]).panel())[0],
        "1969-12-31"
    );
}

#[test]
fn midnight_in_london_keeps_its_date_through_summer_time() {
    let utc = ["2024-03-29T00:00:00Z", "2024-03-31T00:00:00Z", "2024-03-31T23:00:00Z"];
    assert_eq!(
        stamps(read(&series(&utc), &[]).panel()),
        ["2024-03-29", "2024-03-31", "2024-04-01"]
    );
}

#[test]
fn a_market_that_trades_on_sundays_keeps_them() {
    let riyadh = series(&["2024-03-03T15:00:00+03:00", "2024-03-04T15:00:00+03:00"]);
    let in_utc = series(&["2024-03-03T12:00:00Z", "2024-03-04T12:00:00Z"]);
    for loaded in [read(&riyadh, &[]), read(&in_utc, &["zone=Asia/Riyadh"])] {
        assert_eq!(stamps(loaded.panel()), ["2024-03-03", "2024-03-04"]);
    }
    let currencies = series(&["2024-03-03T17:00:00-05:00", "2024-03-04T17:00:00-05:00"]);
    assert_eq!(stamps(read(&currencies, &[]).panel()), ["2024-03-04", "2024-03-05"]);
}

#[test]
fn other_spellings_of_morning_and_afternoon() {
    for (header, morning, afternoon) in [
        ("time", "2024/1/2 上午 09:30:00", "2024/1/2 下午 01:05:00"),
        ("time", "2024-01-02 오전 9:30", "2024-01-02 오후 1:05"),
        ("time", "20240102-09:30:00", "20240102-13:05:00"),
        ("date,time", "20240102,93000000", "20240102,130500000"),
        ("DATE,TIME_M", "20240102,9:30:00.000", "20240102,13:05:00.000"),
        ("UTC+8", "2024-01-02 09:30", "2024-01-02 13:05"),
    ] {
        let panel = read(&format!("{header},x\n{morning},1\n{afternoon},2\n"), &[]).into_panel();
        assert_eq!(stamps(&panel), ["2024-01-02T09:30:00", "2024-01-02T13:05:00"], "{morning}");
        assert_eq!(panel.zone(), None);
    }
}

#[test]
fn an_epoch_column_shows_that_the_times_beside_it_are_utc() {
    let text = "Timestamp,Gmtoffset,Datetime,Close\n1704204000,0,2024-01-02 14:00:00,1\n\
        1704207600,0,2024-01-02 15:00:00,2\n";
    assert_column(read(text, &["session=09:30-16:00 America/New_York"]).panel(), "close", &[2.]);
}

#[test]
fn months_and_years_with_short_years_keep_their_order() {
    for (header, dates, last) in [
        ("date", &["12/31/21", "12/31/22"][..], "2022-12-31"),
        ("date", &["15-Nov-23", "15-Dec-23", "15-Jan-24"], "2024-01-15"),
        ("date", &["30/11/23", "31/12/23", "31/01/24", "29/02/24"], "2024-02-29"),
        ("date", &["01.01.2024", "01.02.2024"], "2024-02-01"),
        ("Date (DD/MM/YYYY)", &["01/02/2024"], "2024-02-01"),
    ] {
        let panel = read(&series(dates).replace("time", header), &[]).into_panel();
        assert_eq!(stamps(&panel).last().unwrap(), last);
    }
}
