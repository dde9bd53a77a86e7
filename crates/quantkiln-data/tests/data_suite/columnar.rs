//! Files that Polars wrote; `scripts/make_data_fixtures.py` has their content.

use quantkiln_data::{CsvWriter, Simulator, TickStore, load, save_parquet};

use crate::{support::*, vendor_cases::case};

#[test]
fn polars_frames_load_from_files_and_from_bytes() {
    for name in ["bars.parquet", "bars.arrow", "bars_lz4.arrow", "bars_zstd.arrows"] {
        let path = case("polars").join(name);
        let bytes = std::fs::read(&path).unwrap();
        let from_memory = [&bytes, &gzip(&bytes)].map(|bytes| options(&[]).load_bytes(name, bytes));
        for loaded in from_memory.into_iter().chain([load(&path)]) {
            let panel = loaded.unwrap().into_panel();
            assert_eq!(stamps(&panel), ["2024-03-05", "2024-03-06"], "{name}");
            assert_eq!(panel.symbols(), ["7203", "6758"]);
            assert_column(&panel, "open", &[1.5, NAN, NAN, 3.5]);
            assert_column(&panel, "close", &[10.01, NAN, 10.02, 20.03]);
            assert_column(&panel, "volume", &[100., NAN, 200., 300.]);
            assert_column(&panel, "adj_close", &[1000.5, NAN, 2., 3.]);
            assert_column(&panel, "halted", &[0., NAN, 1., 0.]);
            assert_eq!(panel.group("sector").unwrap(), [Some("Cars".into()), Some("Games".into())]);
        }
        let cut = options(&[]).load_bytes(name, &bytes[..bytes.len() - 20]).unwrap_err();
        assert_mentions(cut, &[name, "damaged or cut short"]);
    }
}

#[test]
fn typed_dates_clocks_and_ticks() {
    let bars = load(case("polars/date_and_time.parquet")).unwrap().into_panel();
    assert_eq!(stamps(&bars), ["2024-03-05T09:30:00", "2024-03-05T09:31:00"]);
    let store = TickStore::scan(case("polars/ticks.parquet")).unwrap();
    let day = store.read_day(times(&["2024-01-02"])[0]).unwrap();
    assert_eq!(
        day.instruments()[0].times(),
        [1_704_205_800_000_000_001, 1_704_241_800_000_000_003]
    );
    assert_eq!(day.instruments()[0].sizes(), Some(&[5.0, 7.0][..]));
}

#[test]
fn saved_files_of_many_batches_load() {
    let (folder, panel) = (folder(&[]), Simulator::new(700, 100).generate().unwrap());
    let [parquet, csv] = ["a.parquet", "a.csv.gz"].map(|name| folder.path().join(name));
    save_parquet(&panel, &parquet).unwrap();
    CsvWriter::default().save(&panel, &csv).unwrap();
    for path in [&parquet, &csv] {
        assert!(load(path).unwrap().panel().column("low") == panel.column("low"));
    }
    assert_mentions(load(&parquet).unwrap().account(), &["synthetic"]);
    assert_mentions(options(&["cells=1000"]).load(&parquet).unwrap_err(), &["`cells"]);
}

#[test]
fn a_footer_that_claims_more_than_the_file_has_is_refused_before_allocating() {
    let mut bytes = std::fs::read(case("polars/bars.arrow")).unwrap();
    let end = bytes.len() - 10;
    let start = end - u32::from_le_bytes(*bytes[end..].first_chunk().unwrap()) as usize;
    let block =
        arrow_ipc::root_as_footer(&bytes[start..end]).unwrap().recordBatches().unwrap().get(0).0;
    let at = bytes.windows(block.len()).rposition(|found| found == block).unwrap();
    // A block ends with its body's length, which this raises by 4 GiB.
    bytes[at + 20] = 1;
    assert_mentions(options(&[]).load_bytes("A", &bytes).unwrap_err(), &["a message is not whole"]);
}
