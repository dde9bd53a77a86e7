//! Corporate actions and membership of a universe. All files are synthetic.

use quantkiln_core::Progress;
use quantkiln_data::{IN_UNIVERSE, Membership, Panel};

use crate::support::*;

const DAYS: [&str; 4] = ["2024-03-04", "2024-03-05", "2024-03-06", "2024-03-07"];

fn bars(header: &str, rows: [&str; 4]) -> Panel {
    let lines: String = DAYS.iter().zip(rows).map(|(day, row)| format!("{day},{row}\n")).collect();
    read(&format!("date,{header}\n{lines}"), &[]).into_panel()
}

#[test]
fn every_source_of_adjustment_gives_the_total_return() {
    // A dividend of 5, a split of two for one, and then a rise of 20%.
    for (header, rows) in [
        ("close,adj_close", ["100,47.5", "95,47.5", "47.5,47.5", "57,57"]),
        ("close,divCash,splitFactor", ["100,0,1", "95,5,1", "47.5,0,2", "57,0,1"]),
        ("close,adj_factor", ["100,19", "95,20", "47.5,40", "57,40"]),
        ("close,pre_close", ["100,100", "95,95", "47.5,47.5", "57,47.5"]),
        ("PERMNO,PRC,RET,CFACPR", ["7,100,0,2", "7,95,0,2", "7,47.5,0,1", "7,57,0.2,1"]),
    ] {
        let adjusted = bars(header, rows).adjusted().unwrap();
        let close = adjusted.require("close").unwrap();
        assert_eq!(close[1..3], [close[0]; 2], "{header}");
        assert!((close[3] / close[2] - 1.2).abs() < 1e-12, "{header}: {close:?}");
        assert_column(&adjusted, "raw_close", &[100.0, 95.0, 47.5, 57.0]);
        assert_column(&adjusted.adjusted().unwrap(), "close", close);
    }
}

#[test]
fn the_reader_adjusts_before_it_resamples() {
    let file = "date,close,pre_close\n2024-03-01,100,100\n2024-03-04,50,50\n2024-03-05,60,50\n";
    assert_column(
        &read(file, &["interval=1w"]).panel().adjusted().unwrap(),
        "close",
        &[100.0, 120.0],
    );
}

#[test]
fn the_gap_between_two_contracts_is_no_return() {
    let rolled =
        bars("open,close,contract", ["80,80,CLH4", "80,80,CLH4", "84,84,CLJ4", "84,105,CLJ4"]);
    assert_eq!(rolled.rolls().unwrap(), [false, false, true, false]);
    let adjusted = rolled.adjusted().unwrap();
    let close = adjusted.require("close").unwrap();
    assert!(close[2] == close[0] && (close[3] / close[2] - 1.25).abs() < 1e-12, "{close:?}");
}

fn members(text: &str) -> quantkiln_data::Result<Panel> {
    let folder = folder(&[("members.txt", text)]);
    let bars = panel(&DAYS, &["A.B", "C"], &[("close", &[1.0; 8])]);
    Membership::load(folder.path().join("members.txt"))?.apply(&bars, &Progress::default())
}

#[test]
fn membership_includes_both_of_its_dates() {
    for text in [
        "symbol,start,end\nA.B,20240301,20240304.0\nA.B,20240307,\nC,20240305,20240306.0\n",
        "symbol,start,end\nA.B,45352,45355\nA.B,45358,\nC,45356,45357\n",
        "A.B,25/02/2024,04/03/2024\nA.B,07/03/2024,31/12/9999\nC,05/03/2024,06/03/2024\n",
        "a-b\t2024-03-01\t2024-03-04\nA.B\t2024-03-07\t2099-12-31\nC\t2024-03-05\t2024-03-06\n",
        "\u{feff}symbol,start,end\r\nA.B,2024-03-01,2024-03-04\r\nA.B,2024-03-07,\r\nC,2024-03-05,2024-03-06\r\n",
    ] {
        assert_column(
            &members(text).unwrap(),
            IN_UNIVERSE,
            &[1.0, 0.0, 0.0, 1.0, 0.0, 1.0, 1.0, 0.0],
        );
    }
}

#[test]
fn a_membership_that_ends_with_a_month_includes_all_of_it() {
    assert_column(
        &members("symbol,start,end\nC,2024-01,2024-03\n").unwrap(),
        IN_UNIVERSE,
        &[0.0, 1.0].repeat(4),
    );
}

#[test]
fn a_membership_file_that_cannot_be_right_is_refused() {
    assert_mentions(
        members("symbol,start,end\nC,2024-03-06,2024-03-05\n").unwrap_err(),
        &["line 2"],
    );
    assert_mentions(members("symbol,start,end\nZ,2024-03-01,2024-03-05\n").unwrap_err(), &["Z"]);
}
