use std::{fs::File, io};

use quantkiln_core::Progress;
use quantkiln_trading::{Bundle, Costs, Live, Market, Playbook, Session, SessionConfig, backtest};

use crate::support::{PROGRAM, Shell, outcome};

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
fn model() -> (Shell, Vec<f64>) {
    let folder = Shell::with(&[]);
    folder.write("A.csv", format!("{HEADER}{}", BARS.concat()));
    let bars = quantkiln_data::load(folder.path("A.csv")).unwrap().panel().adjusted().unwrap();
    let market = Market::new(&bars, Costs::default()).unwrap();
    let playbook = Playbook::signal("close > delay(close, 1)").unwrap();
    Bundle::new(&playbook, &market).unwrap().save(folder.path("")).unwrap();
    (folder, backtest(&market, 0..7, &mut playbook.strategy()).unwrap().targets().to_vec())
}

/// What `live` prints for this input, with the folder's own strategy, and any error.
pub fn live(folder: &Shell, words: &[&str], input: impl AsRef<[u8]>) -> (String, Option<String>) {
    folder.write("input", input);
    let mut command = folder.command(PROGRAM);
    command.args(["live", "--model", ".", "--state", "state"]).args(words);
    outcome(command.stdin(File::open(folder.path("input")).unwrap()).output().unwrap())
}

/// The positions printed for these lines, and any error.
fn feed(folder: &Shell, lines: &[&str]) -> (Vec<f64>, Option<String>) {
    let (output, error) = live(folder, &[], format!("{HEADER}{}", lines.concat()));
    (output.lines().map(|line| line.split(',').nth(2).unwrap().parse().unwrap()).collect(), error)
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
    let (folder, expected) = model();
    let (mut room, quiet) = (2_usize, Progress::default());
    let mut full = |_: &_, _: &_| {
        room.checked_sub(1).map(|left| room = left).ok_or(io::ErrorKind::StorageFull.into())
    };
    let mut session = Session::open(
        &SessionConfig::new(folder.path(""), folder.path("state")),
        &mut full,
        &quiet,
    )
    .unwrap();
    assert!(session.run(File::open(folder.path("A.csv")).unwrap()).is_err());
    drop(session);
    let (positions, error) = feed(&folder, &BARS);
    // The two that were printed may or may not have been saved.
    assert!(error.is_none() && positions.ends_with(&expected[2..]), "{positions:?}");
}

#[test]
fn a_feed_may_be_in_utf_16_and_the_state_may_have_a_folder() {
    let (folder, expected) = model();
    std::fs::create_dir(folder.path("state")).unwrap();
    let text = format!("\u{feff}{HEADER}{}", BARS[..4].concat());
    let (output, error) =
        live(&folder, &[], text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    assert_eq!((output.lines().count(), error), (4, None));
    assert_eq!(feed(&folder, &BARS), (expected[4..].to_vec(), None));
    folder.refuses("backtest --data A.csv --signal 1 --out state", "it holds a live session");
}

#[test]
fn a_bar_between_two_others_is_held_back() {
    let (folder, bar) = (Shell::with(&[]), |time: &str| format!("2024-01-02 {time},1,1\n"));
    let feed = |times: &[&str]| {
        format!("time,open,close\n{}", times.iter().map(|time| bar(time)).collect::<String>())
    };
    folder.write("A.csv", feed(&["09:00", "09:30", "10:00", "10:30"]));
    let market =
        Market::new(quantkiln_data::load(folder.path("A.csv")).unwrap().panel(), Costs::NONE)
            .unwrap();
    Bundle::new(&Playbook::signal("1").unwrap(), &market).unwrap().save(folder.path("")).unwrap();
    let (output, error) = live(&folder, &[], feed(&["10:30", "11:07", "11:30"]));
    assert!(output.lines().count() == 2 && !output.contains("11:07"), "{output}");
    assert!(error.unwrap().starts_with("1 of the bars were rejected"));
}

#[test]
fn an_unfinished_last_bar_is_left_out_of_the_history() {
    let last_bar = |minutes: &[&str]| {
        let (folder, lines) =
            (Shell::with(&[]), minutes.iter().map(|time| format!("2024-01-{time},1,1\n")));
        folder.write("A.csv", format!("time,open,close\n{}", lines.collect::<String>()));
        let bars = quantkiln_data::load(folder.path("A.csv"))
            .unwrap()
            .panel()
            .resample("3m".parse().unwrap())
            .unwrap();
        let bundle =
            Bundle::new(&Playbook::signal("1").unwrap(), &Market::new(&bars, Costs::NONE).unwrap())
                .unwrap();
        bundle.save(folder.path("")).unwrap();
        assert_eq!(live(&folder, &["--history", "A.csv", "--resample", "3m"], "").1, None);
        quantkiln_data::format_time(
            Live::load(&bundle, folder.path("state")).unwrap().last_time().unwrap(),
        )[8..16]
            .to_owned()
    };
    let day = ["02 10:00", "02 10:01", "02 10:02", "02 10:03", "02 10:04"];
    assert_eq!(last_bar(&day), "02T10:00");
    // The day before ended at the same minute, so that is the close.
    let next = ["03 10:00", "03 10:01", "03 10:02", "03 10:03", "03 10:04"];
    assert_eq!(
        [last_bar(&[day, next].concat()), last_bar(&[&day, &next[..4]].concat())],
        ["03T10:03", "03T10:00"]
    );
}

#[test]
fn bars_of_another_length_are_refused_at_once() {
    let (positions, error) = feed(&model().0, &["2024-01-02 09:30,200,202,198,200,100\n"]);
    assert!(positions.is_empty() && error.unwrap().contains("1d"));
}
