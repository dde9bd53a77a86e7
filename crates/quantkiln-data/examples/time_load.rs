//! Loads a file or streams its ticks once, and prints the seconds taken and the rows read.
//! `scripts/bench_data.py` runs it beside Polars, and beside the usual crates.

use std::{process::ExitCode, time::Instant};

use jiff::fmt::temporal::DateTimeParser;
use quantkiln_data::{TickStore, load};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

fn count_bars(path: &str) -> Result<(usize, f64)> {
    let start = Instant::now();
    let panel = load(path)?.into_panel();
    let seconds = start.elapsed().as_secs_f64();
    Ok((panel.require("close")?.iter().filter(|close| !close.is_nan()).count(), seconds))
}

fn count_ticks(path: &str) -> Result<(usize, f64)> {
    let (start, mut rows) = (Instant::now(), 0);
    let store = TickStore::scan(path)?;
    for day in store.stream(store.dates(), 1) {
        rows += day?.instruments().iter().map(|ticks| ticks.times().len()).sum::<usize>();
    }
    Ok((rows, start.elapsed().as_secs_f64()))
}

/// One asset's bars through `csv`, `fast-float2` and `jiff`, with nothing guessed or checked.
fn count_with_crates(path: &str) -> Result<(usize, f64)> {
    let (start, mut reader, mut record) =
        (Instant::now(), csv::Reader::from_path(path)?, csv::ByteRecord::new());
    let (mut times, mut columns) =
        (Vec::new(), vec![Vec::<f64>::new(); reader.headers()?.len() - 1]);
    while reader.read_byte_record(&mut record)? {
        times.push(DateTimeParser::new().parse_datetime(&record[0])?);
        for (column, cell) in columns.iter_mut().zip(record.iter().skip(1)) {
            column.push(fast_float2::parse(cell)?);
        }
    }
    Ok((std::hint::black_box((times, columns)).0.len(), start.elapsed().as_secs_f64()))
}

fn main() -> ExitCode {
    let counted = match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [kind, path] if kind == "bars" => count_bars(path),
        [kind, path] if kind == "ticks" => count_ticks(path),
        [kind, path] if kind == "crates" => count_with_crates(path),
        _ => {
            eprintln!("usage: time_load bars|ticks|crates PATH");
            return ExitCode::from(2);
        }
    };
    match counted {
        Ok((rows, seconds)) => {
            println!("{seconds} {rows}");
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
