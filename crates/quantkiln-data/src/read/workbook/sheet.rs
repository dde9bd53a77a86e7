//! A sheet's cells as CSV.

use std::collections::{BTreeMap, BTreeSet};

use calamine::{Data, ExcelDateTime};

use crate::{LoadOptions, error::Fault};

pub(super) struct Cells<'a> {
    /// By row and column.
    texts: BTreeMap<(u32, u32), String>,
    bytes: u64,
    /// The size of the workbook.
    stored: u64,
    options: &'a LoadOptions,
}

impl<'a> Cells<'a> {
    pub fn new(stored: u64, options: &'a LoadOptions) -> Self {
        Self { texts: BTreeMap::new(), bytes: 0, stored, options }
    }

    pub fn add(&mut self, place: (u32, u32), value: &Data) -> Result<(), Fault> {
        let mut text = match value {
            Data::Float(number) if self.options.decimal_comma == Some(true) => {
                number.to_string().replace('.', ",")
            }
            Data::DateTime(time) => date_text(time),
            // OpenDocument writes a time of day as `PT09H30M00S`.
            Data::DurationIso(clock) => {
                clock.trim_start_matches("PT").trim_end_matches('S').replace(['H', 'M'], ":")
            }
            other => other.to_string().trim().replace(['\r', '\n'], " "),
        };
        if text.contains([',', '"']) {
            text = format!("\"{}\"", text.replace('"', "\"\""));
        }
        // Any number of cells can share one long string.
        self.bytes += text.len() as u64;
        if !text.is_empty() {
            self.texts.insert(place, text);
        }
        self.options.limits.check_size(self.bytes, self.stored)
    }

    /// Empty columns are left out. Empty rows stay, so that a message's line is the sheet's row.
    pub fn into_csv(self) -> Result<Vec<u8>, Fault> {
        let columns: BTreeSet<u32> = self.texts.keys().map(|&(_, column)| column).collect();
        let mut rows: Vec<u32> = self.texts.keys().map(|&(row, _)| row).collect();
        rows.dedup();
        let separators = (rows.len() as u64).saturating_mul(columns.len() as u64);
        let line_ends = rows.last().map_or(0, |&last| u64::from(last));
        self.options.limits.check_columns(columns.len())?;
        self.options.limits.check_size(self.bytes + separators + line_ends, self.stored)?;

        let (mut csv, mut line) = (Vec::new(), 0);
        let mut texts = self.texts.into_iter().peekable();
        for row in rows {
            csv.resize(csv.len() + (row - line) as usize, b'\n');
            line = row;
            for &column in &columns {
                let text = texts.next_if(|(place, _)| *place == (row, column));
                csv.extend(text.map(|(_, text)| text).unwrap_or_default().bytes());
                csv.push(b',');
            }
            csv.pop();
        }
        csv.push(b'\n');
        Ok(csv)
    }
}

fn date_text(time: &ExcelDateTime) -> String {
    let (year, month, day, hour, minute, second, milli) = time.to_ymd_hms_milli();
    let (date, mut clock) =
        (format!("{year:04}-{month:02}-{day:02}"), format!("{hour:02}:{minute:02}:{second:02}"));
    if milli > 0 {
        clock += &format!(".{milli:03}");
    }
    match time.as_f64() {
        0.0..1.0 => clock,
        // A negative date would be taken for the first day of 1900.
        days if time.is_duration() || days < 0.0 => days.to_string(),
        _ if clock == "00:00:00" => date,
        _ => format!("{date} {clock}"),
    }
}
