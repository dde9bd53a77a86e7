use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::{Command, Output},
};

use quantkiln_data::{CsvWriter, Simulator};
use serde_json::Value;
use tempfile::TempDir;

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_quantkiln");

/// The error is what the program wrote on standard error.
pub type Result<T> = std::result::Result<T, String>;

pub fn case(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases").join(name)
}

/// What a program printed, and its error if it exited as bad input should make it.
pub fn outcome(output: Output) -> (String, Option<String>) {
    let [printed, errors] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(matches!(output.status.code(), Some(0..=2)), "{}: {errors}", output.status);
    let error = errors.rsplit_once("error: ").map_or("", |(_, error)| error);
    (printed, (!output.status.success()).then(|| error.to_owned()))
}

/// The cells under a heading of CSV text that has no quotes.
#[track_caller]
pub fn column(text: &str, heading: &str) -> Vec<String> {
    let mut lines = text.lines();
    let place = lines.next().unwrap().split(',').position(|name| name == heading).unwrap();
    lines.map(|line| line.split(',').nth(place).unwrap().to_owned()).collect()
}

/// The flags that leave funding and market impact as the only costs.
pub const NO_FEES: &str = "--fee-bps 0 --spread-bps 0 --slippage-bps 0 --borrow-rate 0";

/// A folder to run commands in.
pub struct Shell(TempDir);

impl Shell {
    /// With a copy of each of these cases' files, under its last name.
    pub fn with(cases: &[&str]) -> Self {
        let shell = Self(tempfile::tempdir().unwrap());
        for from in cases.iter().map(|name| case(name)) {
            fs::copy(&from, shell.0.path().join(from.file_name().unwrap())).unwrap();
        }
        shell
    }

    /// With a copy of each file in a case's folder.
    pub fn in_case(folder: &str) -> Self {
        let names = fs::read_dir(case(folder)).unwrap().map(|entry| entry.unwrap().file_name());
        let files: Vec<_> = names.map(|name| format!("{folder}/{}", name.display())).collect();
        Self::with(&files.iter().map(String::as_str).collect::<Vec<_>>())
    }

    /// With daily bars of two assets in `bars.csv`.
    pub fn with_bars(rows: usize) -> Self {
        let shell = Self::with(&[]);
        CsvWriter::default()
            .save(&Simulator::new(rows, 2).generate().unwrap(), shell.path("bars.csv"))
            .unwrap();
        shell
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        quantkiln_core::files::write_atomic(self.path(name), text.as_ref()).unwrap();
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(&self.0)
            .env("QUANTKILN_BACKEND", "cpu")
            .env("XDG_CACHE_HOME", self.path("cache"));
        command.env_remove("GPU_PROFILE").env("quantkiln", PROGRAM);
        command
    }

    pub fn words(&self, words: &[&str]) -> Result<String> {
        let (printed, error) = outcome(self.command(PROGRAM).args(words).output().unwrap());
        error.map_or(Ok(printed), Err)
    }

    /// No word of the line has a blank in it.
    pub fn run(&self, line: &str) -> Result<String> {
        self.words(&line.split(' ').collect::<Vec<_>>())
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{line} --json")).unwrap()).unwrap()
    }

    #[track_caller]
    pub fn refuses(&self, line: &str, cause: &str) {
        let message = self.run(line).unwrap_err();
        assert!(message.contains(cause), "{message}");
    }

    /// Runs a backtest with these flags, and checks one of its figures.
    #[track_caller]
    pub fn backtest_gives(&self, flags: &str, key: &str, expected: f64, tolerance: f64) {
        let found = self.json(&format!("backtest {flags}"))[key].as_f64().unwrap();
        assert!((found - expected).abs() <= tolerance, "{flags}: {key} is {found}, not {expected}");
    }

    /// The cells under a heading of a CSV file.
    #[track_caller]
    pub fn column(&self, file: &str, heading: &str) -> Vec<String> {
        column(&fs::read_to_string(self.path(file)).unwrap(), heading)
    }

    /// What a command that succeeds writes on standard error.
    #[track_caller]
    pub fn notes(&self, line: &str) -> String {
        let output = self.command(PROGRAM).args(line.split(' ')).output().unwrap();
        let notes = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success(), "{notes}");
        notes
    }

    /// The files right in a folder, with their content.
    pub fn files(&self, folder: &str) -> BTreeMap<String, Vec<u8>> {
        let entries = fs::read_dir(self.path(folder)).unwrap().map(std::result::Result::unwrap);
        entries
            .map(|entry| {
                (
                    entry.file_name().into_string().unwrap(),
                    fs::read(entry.path()).unwrap_or_default(),
                )
            })
            .collect()
    }

    pub fn listing(&self, folder: &str) -> String {
        self.files(folder).into_keys().collect::<Vec<_>>().join(" ")
    }
}
