//! Panels as files.

pub(crate) mod csv;
#[cfg(feature = "parquet")]
pub(crate) mod parquet;

use std::path::Path;

use crate::{CsvWriter, Panel, Result};

impl Panel {
    /// Saves it as Parquet if the name ends so, and otherwise by `csv`.
    pub fn save(&self, path: impl AsRef<Path>, csv: CsvWriter) -> Result<()> {
        match path.as_ref().extension().is_some_and(|ending| ending == "parquet") {
            #[cfg(feature = "parquet")]
            true => parquet::save_parquet(self, path),
            #[cfg(not(feature = "parquet"))]
            true => crate::error::invalid!("writing Parquet needs the `parquet` feature"),
            false => csv.save(self, path),
        }
    }
}

/// The value columns' headers, none of which repeats `time` or `symbol`.
fn titles(panel: &Panel) -> Vec<String> {
    let title = |(title, _): (&str, _)| {
        let mut title = title.to_owned();
        if ["time", "symbol"].contains(&title.to_lowercase().as_str()) {
            title.push_str("_value");
            while panel.column(&title.to_lowercase()).is_some() {
                title.push('_');
            }
        }
        title
    };
    panel.titled_columns().map(title).collect()
}
