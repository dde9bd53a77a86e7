//! What a playbook needs of a policy, a portfolio or a forecast.

use std::{any::Any, fmt::Debug, path::Path};

use quantkiln_data::Panel;
use serde_json::Value;

use crate::{Accounts, Result, book::Book};

pub(crate) trait PolicyModel: Any + Debug + Send + Sync {
    fn accounts(&self) -> Accounts;

    /// Whether it can trade only the symbols that it was made on.
    fn needs_its_symbols(&self) -> bool;

    /// What it is, for a report.
    fn describe(&self) -> String;

    /// The bars in an observation.
    fn lookback(&self) -> usize;

    fn controller(&self, like: &Panel, features: usize) -> Result<Box<dyn Controller>>;

    /// Its settings, and its weights.
    fn encode(&self) -> Result<(Value, Vec<u8>)>;

    /// Writes it in a run's folder, with `label` before its file's name.
    fn save(&self, folder: &Path, label: &str) -> Result<()>;
}

/// A policy at work.
pub(crate) trait Controller: Send {
    /// Takes in the `value(feature, asset)` of a row in which some asset has a close.
    fn observe(
        &mut self,
        time: i64,
        value: &dyn Fn(usize, usize) -> f64,
        has_close: &dyn Fn(usize) -> bool,
    );

    fn decide(&mut self, book: &mut Book) -> Result<()>;

    fn state(&self) -> Value;

    fn restore(&mut self, state: Value) -> Result<()>;
}

pub(crate) trait ForecastModel: Any + Debug + Send + Sync {
    /// The yearly volatility that is forecast on each bar's close, laid out like a column.
    fn column(&self, bars: &Panel) -> Result<Vec<f64>>;

    fn last_seen(&self) -> i64;

    /// Whether it forecasts the move from one close to the next open too.
    fn includes_overnight(&self) -> bool;

    /// The columns that it reads beside the prices.
    fn inputs(&self) -> Vec<&str>;

    /// `like` has the symbols and the zone of the bars to come.
    fn live(&self, like: &Panel, intraday: bool) -> Result<Box<dyn LiveForecast>>;

    /// Its settings, and its weights.
    fn encode(&self) -> Result<(Value, Vec<u8>)>;

    /// Writes it in a run's folder, with `label` before its file's name.
    fn save(&self, folder: &Path, label: &str) -> Result<()>;
}

/// A forecast a bar at a time.
pub(crate) trait LiveForecast: Send {
    /// Takes a row of the prices and its inputs. Forecasts that are `known` are not made again.
    fn push(
        &mut self,
        time: i64,
        columns: &[(&str, &[f64])],
        known: Option<&[f64]>,
    ) -> Result<Vec<f64>>;

    fn state(&self) -> Value;

    fn restore(&mut self, state: Value) -> Result<()>;
}
