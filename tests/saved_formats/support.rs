use std::{
    fs,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use quantkiln::{Event, Progress, data::Panel};
use tempfile::TempDir;

pub type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

pub const DAY: i64 = 86_400_000_000_000;
/// 1 January 2024.
pub const FIRST_DAY: i64 = 19_723 * DAY;
const RECORDED: &str = "recorded.json";

/// A copy of a committed folder, which a test may change.
pub struct Sample(TempDir);

impl Sample {
    /// `save` is how the folder was made. It gives what its objects computed before they were saved.
    pub fn open(name: &str, save: impl FnOnce(&Path) -> Result<Vec<f64>>) -> Result<Self> {
        let kept =
            Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/saved_formats/files").join(name);
        if !kept.exists() && std::env::var_os("QUANTKILN_SAVE_SAMPLES").is_some() {
            let fresh = tempfile::tempdir()?;
            let values = save(fresh.path())?;
            if !values.is_empty() {
                fs::write(fresh.path().join(RECORDED), serde_json::to_string(&values)?)?;
            }
            copy(fresh.path(), &kept)?;
        }
        let folder = tempfile::tempdir()?;
        copy(&kept, folder.path()).map_err(|error| format!("{}: {error}", kept.display()))?;
        Ok(Self(folder))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Another processor may round a network's sums differently.
    pub fn assert_gives(&self, values: &[f64]) -> Result {
        let recorded: Vec<f64> = serde_json::from_slice(&fs::read(self.path(RECORDED))?)?;
        approx::assert_relative_eq!(values, &recorded[..], epsilon = 1e-6, max_relative = 1e-4);
        Ok(())
    }
}

fn copy(from: &Path, to: &Path) -> std::io::Result<()> {
    let entries = fs::read_dir(from)?;
    fs::create_dir_all(to)?;
    for entry in entries {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            copy(&entry.path(), &to.join(entry.file_name()))?;
        } else if entry.metadata()?.len() > 0 {
            fs::copy(entry.path(), to.join(entry.file_name()))?;
        }
    }
    Ok(())
}

/// A progress line, and all the notes that it has had.
pub fn listening() -> (Progress, impl Fn() -> String) {
    let notes = Arc::new(Mutex::new(String::new()));
    let heard = Arc::clone(&notes);
    let progress = Progress::new(move |event| {
        if let Event::Note(text) = event {
            heard.lock().unwrap().push_str(text);
        }
    });
    (progress, move || notes.lock().unwrap().clone())
}

/// From 0 to 1 in steps of 1/64. Unlike the simulator's, these inputs can never change.
pub fn scattered(index: usize) -> f64 {
    ((index as u64).pow(2).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 58) as f64 / 64.0
}

/// Synthetic daily bars of two assets, with a variance `rv`.
pub fn bars(rows: usize) -> Result<Panel> {
    let times = (0..rows as i64).map(|row| FIRST_DAY + row * DAY).collect();
    let mut panel = Panel::new(times, vec!["A".into(), "B".into()])?.with_synthetic(true);
    let columns = [("open", 100.0, 2.0), ("high", 102.0, 2.0), ("low", 98.0, 2.0)];
    let columns = columns.into_iter().chain([("close", 100.0, 2.0), ("rv", 1e-4, 4e-4)]);
    for (column, (name, least, range)) in columns.enumerate() {
        let value = |cell| least + range * scattered(5 * cell + column);
        panel = panel.with_column(name, (0..2 * rows).map(value).collect::<Vec<_>>())?;
    }
    Ok(panel)
}
