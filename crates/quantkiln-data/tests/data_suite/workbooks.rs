//! The workbooks are written by `cases/make_workbooks.py`.

use std::io::{Cursor, Write};

use quantkiln_data::load;

use crate::{support::*, vendor_cases::case};

const BOOKS: [&str; 5] = ["A.xlsx", "B.xlsm", "D.xls", "E.ods", "F.xlsb"];

fn bytes(name: &str) -> Vec<u8> {
    std::fs::read(case("workbooks").join(name)).unwrap()
}

#[test]
fn every_format_gives_the_same_bars() {
    for name in BOOKS {
        let loaded = load(case("workbooks").join(name)).unwrap();
        assert_eq!(loaded.panel().symbols(), [&name[..1]]);
        for loaded in
            [loaded, read(&bytes(name), &[]), read(&gzip(&bytes(name)), &["decimal-comma"])]
        {
            let panel = loaded.panel();
            assert_eq!(stamps(panel), ["2024-03-01T09:30:00", "2024-03-01T09:31:00"], "{name}");
            assert_column(panel, "close", &[1.234, 1234.5]);
            assert_column(panel, "volume", &[1000., 2000.]);
        }
    }
    assert_mentions(read(&bytes("A.xlsx"), &[]).account(), &["the sheet `Bars`", "1 title line"]);
}

#[test]
fn one_of_several_tables_must_be_chosen() {
    let book = bytes("two_tables.xlsx");
    assert_mentions(refusal(&book, &[]), &["Oil, Gold", "`sheet=NAME`"]);
    assert_column(read(&book, &["sheet=gold"]).panel(), "close", &[7., 8.]);
    assert_mentions(refusal(&book, &["sheet=Tin"]), &["no sheet `Tin`", "Oil, Gold"]);
    assert_mentions(refusal(&book, &["sheet=Bad"]), &["line 6", "`shut`"]);
}

#[test]
fn a_folder_reads_workbooks_unless_they_were_saved_as_text() {
    let files = folder(&[("D.csv", "time,close\n2024-03-01 09:30,5\n2024-03-01 09:31,6\n")]);
    for name in ["A.xlsx", "D.xls", "sectors.xlsx"] {
        std::fs::write(files.path().join(name), bytes(name)).unwrap();
    }
    let panel = load(&files).unwrap().into_panel();
    assert_column(&panel, "close", &[1.234, 5., 1234.5, 6.]);
    assert_eq!(panel.group("sector").unwrap(), [Some("Oil, gas".into()), None]);
}

#[test]
fn damage_gives_an_error_or_a_panel() {
    for name in BOOKS {
        let book = bytes(name);
        assert_mentions(refusal(&book[..book.len() / 2], &[]), &["damaged or cut short"]);
        for at in (4..book.len()).step_by(61) {
            let mut damaged = book.clone();
            damaged[at] ^= 0x55;
            match options(&[]).load_bytes(name, &damaged) {
                Ok(loaded) => assert!(loaded.panel().rows() <= 2),
                Err(error) => assert!(error.to_string().starts_with(name)),
            }
        }
    }
}

#[test]
fn a_workbook_unpacks_only_within_the_limits() {
    let mut archive = zip::ZipWriter::new_append(Cursor::new(bytes("A.xlsx"))).unwrap();
    archive.start_file("xl/media/blank.bin", zip::write::SimpleFileOptions::default()).unwrap();
    archive.write_all(&vec![0; 65 << 20]).unwrap();
    let book = archive.finish().unwrap().into_inner();
    assert_mentions(refusal(&book, &["expansion=10"]), &["10 times its size"]);
    assert_mentions(refusal(&book, &["file-bytes=2000000"]), &["`file-bytes`"]);
    assert_mentions(refusal(bytes("A.xlsx"), &["columns=3"]), &["`columns`"]);
}
