use std::path::{Path, PathBuf};

use quantkiln_data::{Error, load};

use crate::support::assert_mentions;

pub fn case(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases").join(name)
}

#[test]
fn every_export_gives_the_same_bars() {
    let clean = std::fs::read_to_string(case("clean.csv")).unwrap();
    let rows: Vec<Vec<&str>> = clean.lines().map(|line| line.split(',').collect()).collect();
    let files: Vec<_> =
        case("same").read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    assert_eq!(files.len(), 13);
    for file in files.iter().chain([&case("clean.csv")]) {
        let panel = load(file).unwrap().into_panel();
        let dates: Vec<&str> = rows[1..].iter().map(|row| row[0]).collect();
        assert_eq!(crate::support::stamps(&panel), dates, "{file:?}");
        for column in 1..6 {
            let expected: Vec<f64> =
                rows[1..].iter().map(|row| row[column].parse().unwrap()).collect();
            assert_eq!(panel.require(rows[0][column]).unwrap(), expected, "{file:?}");
        }
    }
}

#[test]
fn refusals_name_the_file_line_cause_and_remedy() {
    for (name, at, why, fix) in [
        ("cut_short.csv", 7, "3 fields where 6", "download the file again"),
        ("day_or_month_unclear.csv", 2, "`03/02/2024` could be day first", "`date-order"),
        ("error_page.csv", 1, "web page", "download the data again"),
        ("header_only.csv", 1, "no rows", "export it again"),
        ("same_time_different_prices.csv", 7, "1166.31 here and 1181.89 in line 6", "remove one"),
        ("text_in_a_price.csv", 7, "`12O9.00` in column `high`", "correct"),
    ] {
        let error = load(case("refused").join(name)).unwrap_err();
        assert_mentions(&error, &[name, &format!("line {at}:"), why, fix]);
        assert!(matches!(error, Error::File { line, .. } if line == Some(at)));
    }
}
