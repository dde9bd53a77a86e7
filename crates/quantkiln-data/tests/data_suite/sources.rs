//! Exports whose cells can all be read, and mean something else than they seem to.

use quantkiln_data::{LoadOptions, load};

use crate::{support::*, vendor_cases::case};

#[test]
fn sampled_quotes_are_not_trades() {
    let header = "ts_recv,ts_event,rtype,publisher_id,instrument_id,side,price,size,bid_px_00,ask_px_00,symbol";
    for ([price, bid, ask], scale) in [([90, 100, 101], ".0"), ([90, 100, 101], "000000000")] {
        let row = |clock: &str, more: i32| {
            let prices = [price, bid + more, ask + more].map(|price| format!("{price}{scale}"));
            let [price, bid, ask] = prices;
            format!(
                "2024-03-01T{clock}Z,2024-03-01T14:00:00.5Z,195,2,38,A,{price},10,{bid},{ask},X"
            )
        };
        for [first, second] in [["14:30:01", "14:31:02"], ["14:30:00", "14:31:00"]] {
            let panel =
                read(&[header.into(), row(first, 0), row(second, 2)].join("\n"), &[]).into_panel();
            assert_eq!(stamps(&panel), ["2024-03-01T14:30:00", "2024-03-01T14:31:00"]);
            assert_column(&panel, "close", &[100.5, 102.5]);
        }
    }
    let store = LoadOptions::default().scan_ticks(case("sources").join("db_bbo.csv")).unwrap();
    let day = store.stream(store.dates(), 1).next().unwrap().unwrap();
    approx::assert_relative_eq!(
        day.instruments()[0].prices()[..2],
        [100.01, 100.02],
        max_relative = 1e-15
    );
}

#[test]
fn ofr_is_the_ask() {
    let panel = load(case("sources").join("quotes.csv")).unwrap().into_panel();
    approx::assert_relative_eq!(
        panel.require("close").unwrap(),
        &[20.10, 20.25][..],
        max_relative = 1e-15
    );
}

#[test]
fn crsp_signs_and_codes_are_no_values() {
    for settings in [&[][..], &["missing=C", "column=PRC:close"]] {
        let panel = options(settings).load(case("sources").join("crsp.csv")).unwrap().into_panel();
        let first: Vec<f64> = panel.require("close").unwrap().iter().step_by(2).copied().collect();
        assert_eq!(first, [20.0, 21.0, 22.05]);
        assert!(panel.require("ret").unwrap()[1].is_nan());
    }
    let text = "date,PERMNO,TICKER,BIDLO,ASKHI,PRC,VOL,RET\n19900102,1,C,-98,-100,-99,-99,-99\n19900103,1,C,0.5,2,1,7,-1\n";
    let panel = read(text, &[]).into_panel();
    assert_eq!(panel.symbols(), ["C"]);
    for (name, values) in [
        ("low", [98., 0.5]),
        ("high", [100., 2.]),
        ("close", [99., 1.]),
        ("volume", [NAN, 7.]),
        ("ret", [NAN, -1.]),
    ] {
        assert_column(&panel, name, &values);
    }
}

#[test]
fn groups_that_differ_only_in_case_or_spaces_are_one() {
    let labels = ["Real Estate", "real  estate", "RealEstate", "Energy"];
    let rows = |date: &str| -> String {
        ["A", "B", "C", "D"]
            .iter()
            .zip(labels)
            .map(|(symbol, label)| format!("{symbol},{label}{date}\n"))
            .collect()
    };
    let bars = format!("symbol,sector,date,close\n{}", rows(",2024-03-01,1"));
    let table = format!("symbol,industry\n{}", rows(""));
    let loaded = load(folder(&[("bars.csv", &bars), ("groups.csv", &table)]).path()).unwrap();
    let expected = [0, 0, 0, 3].map(|at| Some(labels[at].to_owned()));
    assert!(
        ["sector", "industry"].iter().all(|name| loaded.panel().group(name).unwrap() == expected)
    );
    assert_mentions(format!("{:#}", loaded.account()), &["`real  estate` is `Real Estate`"]);
}

#[cfg(feature = "parquet")]
#[test]
fn a_partitions_symbol_is_as_it_was_written() {
    let mut symbols = load(case("sources").join("pd_hive")).unwrap().panel().symbols().to_vec();
    symbols.sort();
    assert_eq!(symbols, ["AAPL", "BRK/B", "EURUSD=X", "^GSPC"]);
}

#[cfg(feature = "parquet")]
#[test]
fn a_pandas_period_is_stamped_at_its_start() {
    use std::sync::Arc;

    use arrow_array::{Float64Array, Int64Array, RecordBatch};
    use arrow_schema::{DataType, Field, Schema};

    let panel = load(case("sources").join("period_crypto.parquet")).unwrap().into_panel();
    assert_eq!((stamps(&panel)[0].as_str(), panel.rows()), ("2023-01-01", 300));

    let file = |frequency: &str, ordinal: i64| {
        let metadata = [
            ("name", "pandas.period".into()),
            ("metadata", format!(r#"{{"freq": "{frequency}"}}"#)),
        ];
        let metadata: std::collections::HashMap<_, _> =
            metadata.map(|(key, text)| (format!("ARROW:extension:{key}"), text)).into();
        let date = Field::new("date", DataType::Int64, false).with_metadata(metadata);
        let schema =
            Arc::new(Schema::new(vec![date, Field::new("close", DataType::Float64, false)]));
        let mut writer = arrow_ipc::writer::StreamWriter::try_new(Vec::new(), &schema).unwrap();
        let (dates, closes) = (Int64Array::from(vec![ordinal]), Float64Array::from(vec![1.0]));
        writer
            .write(&RecordBatch::try_new(schema, vec![Arc::new(dates), Arc::new(closes)]).unwrap())
            .unwrap();
        writer.into_inner().unwrap()
    };
    // pandas 3.1's `ordinal` and `start_time` for `Period("2023-05-17 10:35", frequency)`.
    for (frequency, ordinal, start) in [
        ("B", 13_924, "2023-05-17"),
        ("W-SUN", 2786, "2023-05-15"),
        ("W-FRI", 2785, "2023-05-13"),
        ("M", 640, "2023-05-01"),
        ("Q-DEC", 213, "2023-04-01"),
        ("Q-MAR", 216, "2023-04-01"),
        ("Y-JUN", 53, "2022-07-01"),
        ("h", 467_866, "2023-05-17T10:00:00"),
        ("5min", 28_071_995, "2023-05-17T10:35:00"),
    ] {
        assert_eq!(
            read(&file(frequency, ordinal), &[]).panel().times(),
            times(&[start]),
            "{frequency}"
        );
    }
    assert_mentions(refusal(file("X", 1), &[]), &["periods of `X`", "to_timestamp"]);
    assert!(options(&[]).load_bytes("A", &file("M", i64::MAX)).is_err());
}
