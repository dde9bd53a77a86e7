use quantkiln_data::load;

use crate::support::*;

#[test]
fn a_folder_of_symbols_is_ragged_and_takes_its_sectors() {
    let folder = folder(&[
        ("prices/BRK-B.csv", "date,close\n2024-01-02,1\n2024-01-03,2\n"),
        ("prices/7203.T.CSV", "Date;Close;Volume\n03.01.2024;3,5;9\n"),
        ("prices/._BRK-B.csv", "\0\0"),
        ("sectors.tsv", "Sector\tSymbol\nFinance\t$BRK.B\n"),
        ("README.md", "notes"),
    ]);
    let loaded = load(&folder).unwrap();
    assert_eq!(loaded.panel().symbols(), ["7203.T", "BRK-B"]);
    assert_column(loaded.panel(), "close", &[NAN, 1., 3.5, 2.]);
    assert_column(loaded.panel(), "volume", &[NAN, NAN, 9., NAN]);
    assert_eq!(loaded.panel().group("sector").unwrap(), [None, Some("Finance".into())]);
    assert_mentions(loaded.account(), &["README.md", "does not list (7203.T)"]);
}

#[test]
fn a_folder_of_days_joins_up_and_shares_its_date_order() {
    let folder = folder(&[
        ("SPY/2024-01-12.csv", "time,close\n12/01/2024 10:00,1\n12/01/2024 11:00,2\n"),
        ("SPY/2024-01-15.csv", "time,close\n15/01/2024 10:00,3\n"),
        ("QQQ_20240115.csv", "time,close\n2024-01-15 10:00,4\n"),
        ("CL_202406.csv", "time,close\n2024-01-15 10:00,5\n"),
        ("symbol=IWM/part-0.csv", "time,close\n2024-01-15 10:00,6\n"),
    ]);
    let panel = load(&folder).unwrap().into_panel();
    assert_eq!(panel.symbols(), ["CL_202406", "QQQ", "SPY", "IWM"]);
    assert_column(&panel.select_assets(&[2]).unwrap(), "close", &[1., 2., 3.]);
}

#[test]
fn groups_come_from_a_column_or_a_table() {
    let text =
        "date,symbol,close,Sector\n2024-01-02,A,1,Energy\n2024-01-02,B,1,\n2024-01-03,A,1,Tech\n";
    let table = folder(&[("groups.csv", "ticker,Size Class\nA,large\nB,small\n")]);
    let loaded = read(text, &[&format!("groups={}", table.path().join("groups.csv").display())]);
    assert_eq!(loaded.panel().group("sector").unwrap(), [Some("Energy".into()), None]);
    assert_eq!(
        loaded.panel().group("size_class").unwrap(),
        [Some("large".into()), Some("small".into())]
    );
    assert_mentions(loaded.account(), &["`sector` changes over time"]);
}

#[test]
fn a_bad_file_stops_the_folder_unless_it_is_skipped_and_reported() {
    let files = folder(&[("A.csv", "date,close\n2024-01-02,1\n"), ("B.csv", "<html>Busy</html>")]);
    assert_mentions(load(&files).unwrap_err(), &["B.csv", "web page", "`skip-damaged"]);
    let loaded = options(&["skip-damaged"]).load(&files).unwrap();
    assert_eq!(loaded.panel().symbols(), ["A"]);
    assert_mentions(loaded.account(), &["B.csv", "web page"]);
    assert_mentions(load(folder(&[])).unwrap_err(), &["no data files"]);

    let rivals = folder(&[
        ("A.csv", "date,close\n2024-01-02,1\n"),
        ("A.txt", "date,close\n\n2024-01-02,2\n"),
    ]);
    assert_mentions(load(&rivals).unwrap_err(), &["A.txt, line 3", "A.csv line 2"]);
}

#[test]
fn files_named_for_their_kind_take_their_folders_symbols() {
    let ticks = "time,price,size\n2024-01-02 10:00:00.1,1,1\n2024-01-02 10:00:00.2,1,1\n";
    let names = ["AAPL/trades_20240102.csv", "7203/ticks/2024-01-02.csv", "nyse/DATA.csv"];
    let files = folder(&names.map(|name| (name, ticks)));
    assert_eq!(load(&files).unwrap().panel().symbols(), ["7203", "AAPL", "DATA"]);
    let store = quantkiln_data::TickStore::scan(&files).unwrap();
    assert_eq!(store.read_day(store.dates()[0]).unwrap().instruments().len(), 3);

    let files = folder(&[("a/X.csv", ticks), ("b/X.csv", &ticks.replace(",1,1", ",2,1"))]);
    assert_mentions(quantkiln_data::TickStore::scan(&files).unwrap().account(), &["overlap"]);
}
