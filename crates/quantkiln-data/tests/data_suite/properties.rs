//! Seeded properties: what is written reads back, and no bytes cause a panic.
//! `QUANTKILN_PROPERTY_TIMES=20` runs twenty times as many cases.

use proptest::{
    collection::{btree_set, vec},
    prelude::*,
    sample::{Index, select},
    test_runner::{Config, RngAlgorithm, TestRng, TestRunner},
};
use quantkiln_data::{BarParser, LoadOptions, Panel, write_csv};

use crate::{support::*, vendor_cases::case};

fn check<S: Strategy>(cases: u32, strategy: S, property: impl Fn(S::Value)) {
    let times = std::env::var("QUANTKILN_PROPERTY_TIMES").map_or(1, |times| times.parse().unwrap());
    let config = Config { cases: cases * times, failure_persistence: None, ..Config::default() };
    let mut runner =
        TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let outcome = runner.run(&strategy, |value| {
        property(value);
        Ok(())
    });
    outcome.unwrap();
}

fn panels() -> impl Strategy<Value = Panel> {
    let steps = select(vec![1, 1_000_000, 60_000_000_000, 86_400_000_000_000_i64]);
    let times =
        (-20_000..20_000_i64, steps, btree_set(0..600_i64, 1..30)).prop_map(|(day, step, rows)| {
            rows.iter().map(|row| day * 86_400_000_000_000 + row * step).collect::<Vec<_>>()
        });
    let symbols = btree_set("[A-Z0-9=+@'\"#<é-]([A-Za-z0-9 ,;|\t\n\"'=.>/中-]{0,5}[A-Z\"])?", 1..4);
    let names = proptest::sample::subsequence(vec!["open", "close", "volume", "x", "RSI_14"], 1..4);
    let zone = select(vec![None, Some("UTC"), Some("America/New_York"), Some("+05:30")]);
    let value = prop_oneof![
        any::<f64>(),
        -1e4..1e4,
        (0..99_999).prop_map(|n| f64::from(n) / 1000.0),
        Just(NAN)
    ];
    (times, symbols, names, zone, vec(value, 90 * 3)).prop_map(
        |(times, symbols, names, zone, values)| {
            let panel = Panel::new(times, symbols.into_iter().rev().collect()).unwrap();
            let zone = zone.filter(|_| !panel.is_daily()).map(|zone| zone.parse().unwrap());
            let columns = names.iter().zip(values.chunks(panel.rows() * panel.assets()));
            columns.fold(panel.with_zone(zone), |panel, (name, values)| {
                // A negative volume, and a price of zero with no volume, are read as missing.
                let is_traded = names.contains(&"volume");
                let sound = |&value: &f64| match *name {
                    "volume" => value.abs(),
                    "open" | "close" if is_traded && value == 0.0 => 1.0,
                    _ => value,
                };
                panel.with_column(name, values.iter().map(sound).collect::<Vec<_>>()).unwrap()
            })
        },
    )
}

fn assert_same(found: &Panel, written: &Panel) {
    assert_eq!((found.times(), found.symbols()), (written.times(), written.symbols()));
    assert!(found.column_names().eq(written.column_names()));
    written
        .column_names()
        .for_each(|name| assert_column(found, name, written.require(name).unwrap()));
}

#[test]
fn csv_reads_back() {
    check(600, panels(), |panel| {
        let mut text = Vec::new();
        write_csv(&panel, &mut text).unwrap();
        assert_same(options(&[]).load_bytes("A", &text).unwrap().panel(), &panel);
    });
}

#[test]
fn blanks_that_force_the_general_path_change_nothing() {
    let cell = "[-+]?[0-9]{0,4}(\\.[0-9]{0,18})?(e-?[0-9]{1,3})?|nan|inf|x";
    check(500, vec(cell, 1..6), |cells| {
        let [plain, padded] = ["", " "].map(|pad| {
            let rows =
                cells.iter().enumerate().map(|(day, cell)| format!("2024-01-1{day},{pad}{cell}\n"));
            let text = format!("date,close\n{}", rows.collect::<String>());
            format!(
                "{:?}",
                options(&[]).load_bytes("A", text.as_bytes()).map(|loaded| loaded.into_panel())
            )
        });
        assert_eq!(plain, padded);
    });
}

/// One of `files` with a few bytes replaced, put in or cut out, and maybe cut short.
fn damaged(files: Vec<Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    let byte = prop_oneof![any::<u8>(), select(b"\0\xff\x7f019,;.:-/\"\n\r \t".to_vec())];
    (select(files), vec((any::<Index>(), byte, 0..20_u8), 1..5)).prop_map(|(mut bytes, edits)| {
        for (place, byte, kind) in edits {
            let at = place.index(bytes.len());
            match kind {
                0 => bytes.truncate(at + 1),
                1 => bytes.insert(at, byte),
                2 if bytes.len() > 1 => _ = bytes.remove(at),
                _ => bytes[at] = byte,
            }
        }
        bytes
    })
}

fn assert_panel_or_error(bytes: &[u8]) {
    match LoadOptions::default().load_bytes("A.csv", bytes) {
        Ok(loaded) => assert!(loaded.panel().rows() > 0 && loaded.panel().times().is_sorted()),
        Err(error) => assert_mentions(error, &["A.csv"]),
    }
}

#[test]
fn no_text_causes_a_panic() {
    let mut files: Vec<_> = case("same")
        .read_dir()
        .unwrap()
        .map(|f| std::fs::read(f.unwrap().path()).unwrap())
        .collect();
    files.sort();
    files.push(
        br#"{"ticker":"A","results":[{"t":1709078400000,"o":1,"h":2,"l":1,"c":2}]}"#.to_vec(),
    );
    files.push(b"timestamp,price,size\n2024-01-02 09:30:00.100-05:00,1,2\n2024-01-02 09:30:00.200-05:00,1,2\n".to_vec());
    files.push(gzip(&files[0]));
    check(1500, prop_oneof![4 => damaged(files), 1 => vec(any::<u8>(), 0..200)], |bytes| {
        assert_panel_or_error(&bytes);
        let mut parser = BarParser::new("A.csv", LoadOptions::default());
        let text = String::from_utf8_lossy(&bytes);
        text.lines()
            .take(6)
            .filter_map(|line| parser.push_line(line).err())
            .for_each(|e| assert_mentions(e, &["line"]));
    });
}

#[cfg(feature = "parquet")]
#[test]
fn parquet_reads_back_with_its_groups_zone_and_label() {
    check(200, (panels(), any::<bool>()), |(panel, synthetic)| {
        let labels =
            (0..panel.assets()).map(|asset| (asset != 1).then(|| format!("={asset}"))).collect();
        let panel = panel.with_synthetic(synthetic).with_group("sector", labels).unwrap();
        let mut bytes = Vec::new();
        quantkiln_data::write_parquet(&panel, &mut bytes).unwrap();
        let found = options(&[]).load_bytes("A", &bytes).unwrap().into_panel();
        assert_same(&found, &panel);
        assert_eq!((found.zone(), found.group("sector")), (panel.zone(), panel.group("sector")));
        assert_eq!(found.is_synthetic(), synthetic);
    });
}

#[cfg(feature = "parquet")]
#[test]
fn no_damaged_parquet_or_arrow_causes_a_panic() {
    let mut files: Vec<_> = case("polars")
        .read_dir()
        .unwrap()
        .map(|f| std::fs::read(f.unwrap().path()).unwrap())
        .collect();
    files.sort();
    check(6000, damaged(files), |bytes| assert_panel_or_error(&bytes));
}
