//! Any bytes give a panel or an error, and a panel can be adjusted, resampled and saved.
//! `docs/data.md` has the command.

#![no_main]

use libfuzzer_sys::fuzz_target;
use quantkiln_data::{BarParser, Limits, LoadOptions, Panel, write_csv};

/// The input's length picks one, so that files serve as seeds just as they are.
const SETTINGS: [&[&str]; 8] = [
    &[],
    &[],
    &[],
    &["zone=America/New_York", "date-order=dmy", "conflicts=keep-last"],
    &["interval=1w", "session=18:00-17:00 America/Chicago"],
    &["ticks", "epoch-unit=ms", "price-divisor=100"],
    &["wide=close", "decimal-comma", "daily"],
    &["header=time,symbol,close", "title-lines=1", "end-stamps=5m", "newest-first"],
];

/// libFuzzer stops at any panic, but the readers turn those of the Arrow and Parquet decoders into
/// errors. One that gets out of a reader still stops the run.
fn allow_decoders_to_panic() {
    let stop = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if panic.location().is_none_or(|place| place.file().contains("quantkiln-data")) {
            stop(panic);
        }
    }));
}

fn use_panel(panel: &Panel) {
    assert!(panel.rows() > 0 && panel.assets() > 0);
    assert!(panel.periods_per_year() > 0.0);
    let adjusted = panel.adjusted().unwrap_or_else(|_| panel.cleaned());
    if let Ok(months) = adjusted.resample("1mo".parse().expect("an interval")) {
        assert!(months.rows() <= panel.rows());
    }
    write_csv(panel, std::io::sink()).expect("any panel can be written");
}

fuzz_target!(init: allow_decoders_to_panic(), |bytes: &[u8]| {
    let options = LoadOptions::default().with_limits(Limits::default().with_cells(1 << 22));
    let options = SETTINGS[bytes.len() % SETTINGS.len()]
        .iter()
        .fold(options, |options, setting| options.with_setting(setting).expect("a setting"));
    match options.load_bytes("A.csv", bytes) {
        Ok(loaded) => use_panel(loaded.panel()),
        Err(error) => assert!(!error.to_string().is_empty()),
    }
    let mut parser = BarParser::new("A.csv", options);
    for line in String::from_utf8_lossy(bytes).lines().take(4) {
        if let Err(error) = parser.push_line(line) {
            assert!(error.to_string().starts_with("A.csv, line"));
        }
    }
});
