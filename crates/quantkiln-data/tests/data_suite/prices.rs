//! Columns that adjustment, rolls, funding and fills depend on.

use quantkiln_data::{BarParser, Panel, load};

use crate::support::*;

/// The values of a column in the bars of a live feed.
fn live(text: &str, settings: &[&str], name: &str) -> String {
    let mut parser = BarParser::new("feed", options(settings));
    let bars = text.lines().flat_map(|line| parser.push_line(line).unwrap());
    format!("{:?}", bars.map(|bar| bar.value(name).unwrap()).collect::<Vec<_>>())
}

/// Checks one asset's columns, from a file and from live lines.
#[track_caller]
fn assert_read(text: &str, columns: &[(&str, &[f64])]) -> Panel {
    let panel = read(text, &[]).into_panel();
    for (name, expected) in columns {
        assert_column(&panel, name, expected);
        assert_eq!(live(text, &[], name), format!("{expected:?}"), "live {name}");
    }
    panel
}

#[test]
fn crsp_returns_get_their_role_and_delisting_returns_survive() {
    let text = "PERMNO,date,PRC,VOL,RET,DLRET\n7,20240301,10,5,C,S\n7,20240304,-11,0,0.1,A\n7,20240305,0,0,,-0.3\n";
    assert_read(
        text,
        &[
            ("close", &[10., 11., NAN]),
            ("ret", &[NAN, 0.1, NAN]),
            ("holding_period_return", &[NAN, 0.1, NAN]),
            ("dlret", &[NAN, NAN, -0.3]),
        ],
    );
    let other = read("date,close,ret\n2024-03-01,1,0.5\n", &[]);
    assert!(other.panel().column("holding_period_return").is_none());
}

#[test]
fn crsp_ciz_goes_by_permno_and_has_no_prices_on_a_delisting_row() {
    let daily = "PERMNO,Ticker,SecInfoStartDt,DlyCalDt,DlyDelFlg,DlyPrc,DlyRet,DlyVol,DlyClose,DlyLow,DlyHigh,DlyOpen\n\
        7,AAA,2020-01-02,2024-03-01,N,100,0.01,900,100,98,101,99\n\
        7,BBB,2024-03-04,2024-03-04,N,102,0.02,0,,,,\n\
        7,,2024-03-05,2024-03-05,Y,51,-0.5,,,,,\n";
    let panel = assert_read(
        daily,
        &[
            ("open", &[99., NAN, NAN]),
            ("close", &[100., 102., NAN]),
            ("volume", &[900., 0., NAN]),
            ("dlyret", &[0.01, 0.02, -0.5]),
            ("holding_period_return", &[0.01, 0.02, NAN]),
            ("delisting_return", &[NAN, NAN, -0.5]),
        ],
    );
    assert_eq!((panel.symbols(), &*stamps(&panel)[0]), (&["7".to_owned()][..], "2024-03-01"));

    let monthly = "permno,ticker,cusip,yyyymm,mthcaldt,mthprc,mthret,mthvol,mthdelflg\n\
        7,A,12345610,202401,2024-01-31,10,0.1,5,N\n7,A,12345610,202402,2024-02-29,8,-0.2,6,N\n\
        7,A,12345610,202403,2024-03-28,,-0.4,,P\n";
    let panel = assert_read(
        monthly,
        &[
            ("close", &[10., 8., NAN]),
            ("mthprc", &[10., 8., NAN]),
            ("volume", &[5., 6., NAN]),
            ("holding_period_return", &[0.1, -0.2, NAN]),
            ("delisting_return", &[NAN, NAN, -0.4]),
        ],
    );
    assert_eq!(stamps(&panel), ["2024-01-31", "2024-02-29", "2024-03-28"]);
}

#[test]
fn sharadar_prices_are_restored_to_traded_ones() {
    let text = "ticker,date,open,high,low,close,volume,closeadj,closeunadj\n\
        A,2024-03-01,2.5,3,1.5,2,1000,1.9,20\nA,2024-03-04,2,2.5,1.5,2.25,800,2.2,2.25\n";
    assert_read(
        text,
        &[
            ("open", &[25., 2.]),
            ("high", &[30., 2.5]),
            ("low", &[15., 1.5]),
            ("close", &[20., 2.25]),
            ("volume", &[100., 800.]),
            ("adj_close", &[1.9, 2.2]),
        ],
    );
    assert_mentions(read(text, &[]).account(), &["restored to traded values"]);
    let bare = "date,close,closeunadj\n2024-03-01,0.333,0.999\n2024-03-04,0.34,0.34\n";
    assert_read(bare, &[("close", &[0.999, 0.34]), ("adj_close", &[0.333, 0.34])]);
}

#[test]
fn a_contract_beside_a_symbol_becomes_a_number() {
    // The CRC-32 of `abc` and of `a`.
    let ids = [891_568_578., 891_568_578., 3_904_355_907.];
    let rows = "2024-03-01,OIL,80,abc\n2024-03-04,OIL,80,abc\n2024-03-05,OIL,84,a\n";
    for name in ["contract", "Contract Month", "expiry", "mapping_ts_code"] {
        let panel =
            assert_read(&format!("date,symbol,close,{name}\n{rows}"), &[("contract_id", &ids)]);
        assert_eq!(panel.symbols(), ["OIL"]);
    }
    let named = read(&format!("date,symbol,close,front\n{rows}"), &["column=front:contract"]);
    assert_column(named.panel(), "contract_id", &ids);

    let months = [202_404., 202_405.];
    let numeric =
        "date,symbol,close,contract\n2024-03-01,OIL,80,202404\n2024-03-04,OIL,84,202405\n";
    assert_read(numeric, &[("contract", &months), ("contract_id", &months)]);
    let days_left = "date,symbol,close,expiry\n2024-03-01,OIL,80,20\n2024-03-04,OIL,84,17\n";
    assert!(read(days_left, &[]).panel().column("contract_id").is_none());
}

#[test]
fn databento_instruments_are_contracts_only_under_a_continuous_symbol() {
    let bars = "ts_event,rtype,publisher_id,instrument_id,open,high,low,close,volume,symbol\n\
        2024-03-01T00:00:00Z,35,1,11,8.0,8.0,8.0,8.0,1,CL.c.0\n2024-03-04T00:00:00Z,35,1,12,9.0,9.0,9.0,9.0,1,CL.c.0\n";
    assert_read(bars, &[("instrument_id", &[11., 12.]), ("contract_id", &[11., 12.])]);
    assert!(read(&bars.replace("CL.c.0", "BRK.B"), &[]).panel().column("contract_id").is_none());
    let trades = "ts_event,rtype,publisher_id,instrument_id,price,size,symbol\n\
        2024-03-01T15:00:00.1Z,0,1,11,8.0,1,CL.v.0\n2024-03-04T15:00:00.1Z,0,1,12,9.0,1,CL.v.0\n";
    assert_column(read(trades, &[]).panel(), "contract_id", &[11., 12.]);
}

#[test]
fn contracts_with_no_symbol_are_one_series_unless_they_overlap() {
    let chained = "date,contract,close\n2024-03-05,a,84\n2024-03-04,abc,81\n2024-03-01,abc,80\n";
    let panel = read(chained, &[]).into_panel();
    assert_eq!(panel.symbols(), ["A"]);
    assert_column(&panel, "close", &[80., 81., 84.]);
    assert_column(&panel, "contract_id", &[891_568_578., 891_568_578., 3_904_355_907.]);
    assert_eq!(
        live(chained, &["symbol=A"], "contract_id"),
        "[3904355907.0, 891568578.0, 891568578.0]"
    );
    assert_eq!(read(chained, &["column=contract:symbol"]).panel().symbols(), ["a", "abc"]);
    assert_eq!(read(&format!("{chained}2024-03-04,a,83\n"), &[]).panel().symbols(), ["a", "abc"]);
}

#[test]
fn every_spelling_of_funding_is_also_funding_rate() {
    for name in ["fundingRate", "FundingRate", "last_funding_rate", "Funding Rate"] {
        let text =
            format!("open_time,close,{name}\n1704067200000,100,0.0001\n1704070800000,100,\n");
        assert_read(&text, &[("funding_rate", &[0.0001, NAN])]);
    }
    for text in [
        "calc_time,funding_interval_hours,last_funding_rate\n1704067200000,8,0.0001\n1704096000000,8,-0.0002\n",
        r#"[{"symbol":"BTC","fundingTime":1704067200000,"fundingRate":"0.0001"},
            {"symbol":"BTC","fundingTime":1704096000000,"fundingRate":"-0.0002"}]"#,
        r#"{"retCode":0,"retMsg":"OK","time":1704100000000,"result":{"category":"linear","list":[
            {"symbol":"BTC","fundingRate":"-0.0002","fundingRateTimestamp":"1704096000000"},
            {"symbol":"BTC","fundingRate":"0.0001","fundingRateTimestamp":"1704067200000"}]}}"#,
    ] {
        let panel = read(text, &[]).into_panel();
        assert_eq!(stamps(&panel), ["2024-01-01", "2024-01-01T08:00:00"], "{text}");
        assert_column(&panel, "funding_rate", &[0.0001, -0.0002]);
    }
}

#[test]
fn text_among_funding_rates_or_crsps_returns_is_refused() {
    for header in
        ["date,symbol,close,fundingRate", "date,PERMNO,PRC,RET", "DlyCalDt,PERMNO,DlyPrc,DlyRet"]
    {
        let text = format!("{header}\n2024-03-01,7,10,0.01\n2024-03-04,7,10,about 0.02\n");
        assert_mentions(refusal(text, &[]), &["line 3", "`about 0.02`"]);
    }
}

#[test]
fn placeholder_rows_are_no_bars() {
    let text = "date,open,high,low,close,volume,open_interest,dividends\n2024-03-01,10,11,9,10,5,7,0\n\
        2024-03-04,-0.001,-0.001,-0.001,0,0,7,0\n2024-03-05,-1,-1,-1,-1,,7,0\n\
        2024-03-06,0,0,0,0,0,7,0.5\n2024-03-07,-999,-999,-999,-999,-1,7,0\n2024-03-08,10,12,9,11,5,7,0\n";
    let panel = assert_read(
        text,
        &[
            ("open", &[10., NAN, NAN, NAN, NAN, 10.]),
            ("close", &[10., NAN, NAN, NAN, NAN, 11.]),
            ("dividends", &[0., 0., 0., 0.5, 0., 0.]),
        ],
    );
    let lone_price = "date,price,volume\n2024-03-01,10,-1\n2024-03-04,-1,0\n";
    assert_read(lone_price, &[("close", &[10., NAN]), ("volume", &[NAN, 0.])]);
    assert_eq!(panel.calendar().cells(), [true, false, false, false, false, true]);
    assert_mentions(read(text, &[]).account(), &["placeholder rows", "for prices (4)"]);
}

#[test]
fn real_negative_prices_stay() {
    let oil = "date,open,high,low,close,volume\n2020-04-20,17.73,17.85,-40.32,-37.63,247947\n\
        2020-04-21,-37.63,-37.63,-37.63,-37.63,0\n2020-04-22,-1,-1,-1,-1,0\n";
    assert_read(oil, &[("close", &[-37.63, -37.63, -1.])]);
    let power = "time,close\n2024-05-01 11:00,3\n2024-05-01 12:00,-1\n2024-05-01 13:00,0\n";
    assert_read(power, &[("close", &[3., -1., 0.])]);
    assert_read("date,close,volume\n2024-05-01,-1,20\n", &[("close", &[-1.])]);
}

#[test]
fn interactive_brokers_minus_one_is_missing() {
    for (heading, name) in [("wap", "vwap"), ("average", "average")] {
        let text = format!(
            "date,open,high,low,close,volume,{heading},barCount\n\
             2024-04-01,1.1,1.2,1,1.1,-1,-1,-1\n2024-04-02,1.1,1.2,1,1.1,40,1.15,3\n"
        );
        assert_read(
            &text,
            &[("volume", &[NAN, 40.]), (name, &[NAN, 1.15]), ("trades", &[NAN, 3.])],
        );
    }
}

#[test]
fn databentos_small_whole_prices_are_billionths_too() {
    let file = |time: &str, price: u32| {
        format!(
            "ts_event,rtype,publisher_id,instrument_id,close\n{time}000000000,33,1,42,{price}\n"
        )
    };
    let [dear, cheap] = [file("1709303400", 10_050_000), file("1709562600", 9_950_000)];
    let files = folder(&[("a.csv", &dear), ("b.csv", &cheap)]);
    assert_column(load(&files).unwrap().panel(), "close", &[0.01005, 0.00995]);
}
