use clap::Parser;
use quantkiln::trading::{Bundle, Costs, Market, Playbook, backtest};
use tempfile::TempDir;

use super::*;

const HEADER: &str = "Date,Open,High,Low,Close,Adj Close\n";
/// There is a split of two for one before the fifth.
const BARS: [&str; 7] = [
    "2024-01-02,200,202,198,200,100\n",
    "2024-01-03,200,222,200,220,110\n",
    "2024-01-04,220,226,208,210,105\n",
    "2024-01-05,210,218,200,212,106\n",
    "2024-01-08,106,121,99,120,120\n",
    "2024-01-09,120,121,99,101,101\n",
    "2024-01-10,101,121,99,102,102\n",
];

/// A folder with a strategy, and the targets of its backtest.
fn model() -> (TempDir, Vec<f64>) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("A.csv"), format!("{HEADER}{}", BARS.concat())).unwrap();
    let bars =
        quantkiln::data::load(folder.path().join("A.csv")).unwrap().panel().adjusted().unwrap();
    let market = Market::new(&bars, Costs::default()).unwrap();
    let playbook = Playbook::signal("close > delay(close, 1)").unwrap();
    Bundle::new(&playbook, &market).unwrap().save(folder.path()).unwrap();
    (folder, backtest(&market, 0..7, &mut playbook.strategy()).unwrap().targets().to_vec())
}

fn flags(folder: &TempDir, more: &[&str]) -> Flags {
    let (model, state) = (folder.path().to_str().unwrap(), folder.path().join("state.json"));
    Flags::parse_from(
        ["live", "--model", model, "--state", state.to_str().unwrap()].iter().chain(more),
    )
}

/// The positions printed for these lines, and any error.
fn feed(folder: &TempDir, lines: &[&str]) -> (Vec<f64>, Option<String>) {
    let (input, mut output) = (io::Cursor::new(format!("{HEADER}{}", lines.concat())), Vec::new());
    let outcome = run(&flags(folder, &[]), input, &mut output, &Progress::default());
    let position = |line: &str| line.split(',').nth(2).unwrap().parse().unwrap();
    let positions = String::from_utf8(output).unwrap().lines().map(position).collect();
    (positions, outcome.err().map(|error| error.to_string()))
}

#[test]
fn a_replay_gives_the_backtests_targets_across_a_restart_that_repeats_bars() {
    let (folder, expected) = model();
    assert_eq!(expected, [0.0, 1.0, 0.0, 1.0, 1.0, 0.0, 1.0]);
    assert_eq!(feed(&folder, &BARS[..4]), (expected[..4].to_vec(), None));
    assert_eq!(feed(&folder, &BARS), (expected[4..].to_vec(), None));
}

#[test]
fn a_bad_line_is_passed_over_and_fails_the_run_at_its_end() {
    let (folder, expected) = model();
    let lines = [&BARS[..3], &["2024-01-05,1,1,2,1,1\n", "2024-01-05,x,y\n"], &BARS[3..]].concat();
    let (positions, error) = feed(&folder, &lines);
    assert_eq!(positions, expected);
    assert!(error.unwrap().starts_with("2 of the bars were rejected"));
}

#[test]
fn a_line_that_could_not_be_printed_comes_on_the_next_run() {
    for more in [&[][..], &["--json"]] {
        let (folder, expected) = model();
        let input = io::Cursor::new(format!("{HEADER}{}", BARS.concat()));
        let mut full: &mut [u8] = &mut [0; 30];
        assert!(run(&flags(&folder, more), input, &mut full, &Progress::default()).is_err());
        let (positions, error) = feed(&folder, &BARS);
        // The first line of text fits, and may or may not have been saved.
        assert!(error.is_none() && positions.ends_with(&expected[1..]), "{positions:?}");
    }
}

#[test]
fn an_unfinished_last_bar_is_left_out_of_the_history() {
    let folder = tempfile::tempdir().unwrap();
    let rows = |minutes: &[&str]| {
        let lines: String = minutes.iter().map(|time| format!("2024-01-{time},1\n")).collect();
        let path = folder.path().join("A.csv");
        std::fs::write(&path, format!("time,close\n{lines}")).unwrap();
        history::load(&path, &Default::default(), "3m".parse().ok(), &Progress::default())
            .unwrap()
            .rows()
    };
    let day = ["02 10:00", "02 10:01", "02 10:02", "02 10:03", "02 10:04"];
    assert_eq!([rows(&day[..3]), rows(&day)], [1, 1]);
    // The day before ended at the same minute, so that is the close.
    let next = ["03 10:00", "03 10:01", "03 10:02", "03 10:03", "03 10:04"];
    assert_eq!([rows(&[day, next].concat()), rows(&[&day, &next[..4]].concat())], [4, 3]);
}

#[test]
fn bars_of_another_length_are_refused_at_once() {
    let (positions, error) = feed(&model().0, &["2024-01-02 09:30,200,202,198,200,100\n"]);
    assert!(positions.is_empty() && error.unwrap().contains("1d"));
}
