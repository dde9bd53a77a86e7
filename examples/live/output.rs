//! Targets as lines of CSV, or as one JSON object that is written as they come.

use std::io::{BufWriter, Write};

use quantkiln::{
    data::{csv_text, format_time},
    trading::{Target, Targets},
};
use serde::Serialize;

use crate::common::Result;

const OPENING: &str = "{\n  \"backend\": \"cpu\",\n  \"targets\": [";

pub struct Output<'a> {
    writer: BufWriter<&'a mut dyn Write>,
    json: bool,
    has_begun: bool,
    /// Whether something was decided and not printed. A save then would lose it.
    pub owes_lines: bool,
}

#[derive(Serialize)]
struct Line<'a> {
    time: &'a str,
    symbol: &'a str,
    #[serde(flatten)]
    target: &'a Target,
}

impl<'a> Output<'a> {
    pub fn new(writer: &'a mut dyn Write, json: bool) -> Self {
        Self { writer: BufWriter::new(writer), json, has_begun: false, owes_lines: false }
    }

    pub fn print(&mut self, symbols: &[String], targets: &Targets) -> Result {
        self.owes_lines = true;
        let time = &format_time(targets.time);
        for (symbol, own) in symbols.iter().zip(&targets.assets) {
            if self.json {
                let before =
                    if std::mem::replace(&mut self.has_begun, true) { "," } else { OPENING };
                let line = serde_json::to_string(&Line { time, symbol, target: own })?;
                write!(self.writer, "{before}\n    {line}")?;
                continue;
            }
            let Target { position, units, held, stop, target, .. } = own;
            let [stop, target] =
                [stop, target].map(|price| price.map(|p| p.to_string()).unwrap_or_default());
            let symbol = csv_text(symbol);
            writeln!(self.writer, "{time},{symbol},{position},{units},{held},{stop},{target}")?;
        }
        self.writer.flush()?;
        self.owes_lines = false;
        Ok(())
    }

    /// Closes the JSON. A run that failed before any target prints none.
    pub fn end(&mut self, counts: &impl Serialize, has_failed: bool) -> Result {
        if self.json && !self.owes_lines && (self.has_begun || !has_failed) {
            let opening = if self.has_begun { "" } else { OPENING };
            writeln!(
                self.writer,
                "{opening}\n  ],\n  \"bars\": {}\n}}",
                serde_json::to_string(counts)?
            )?;
            self.writer.flush()?;
        }
        Ok(())
    }
}
