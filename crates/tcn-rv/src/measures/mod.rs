//! From ticks or bars to a panel of measures.

mod cleaning;
mod join;
mod measure;
mod range;
mod realized;
pub(crate) mod session_guess;
mod table;

pub(crate) use cleaning::Cleaned;
pub use cleaning::Removed;
pub use join::join_series;
use quantkiln_core::files::Format;
use quantkiln_data::{Interval, Panel, Session};
pub use range::{RangeEstimator, yang_zhang};
pub(crate) use realized::Path;
use serde::{Deserialize, Serialize};

use crate::Result;

const FORMAT: Format = Format::new("tcn-measuring", 1);

/// How ticks or bars become measures. Save it beside a model, to measure later data the same way.
///
/// | Data | Columns |
/// | --- | --- |
/// | Ticks and intraday bars | For each day `rv`, `return`, `rv_subsampled`, `bipower`, `medrv`, `rs_up`, `rs_down`, `rq`, `kernel`, `overnight` and `samples` |
/// | Daily bars, or any bars one by one | `rv`, `return`, `parkinson`, `garman_klass`, `rogers_satchell`, `yang_zhang`, and the bars' own columns |
/// | Data that has `rv`, or has no close | Its own |
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Measuring {
    sampling: Option<Interval>,
    session: Option<String>,
    overnight: bool,
    remove_outliers: bool,
    estimator: RangeEstimator,
    resampling: Option<Interval>,
    each_bar: bool,
}

impl Default for Measuring {
    fn default() -> Self {
        Self {
            sampling: "5m".parse().ok(),
            session: None,
            overnight: false,
            remove_outliers: true,
            estimator: RangeEstimator::GarmanKlass,
            resampling: None,
            each_bar: false,
        }
    }
}

impl Measuring {
    /// Sets the time between sampled prices (5 minutes). With `None` every tick or bar counts.
    pub fn with_sampling(self, sampling: Option<Interval>) -> Self {
        Self { sampling, ..self }
    }

    /// Sets the trading hours. Without this they are 09:30 to 16:00 if the data's activity shows
    /// the US open and close, and otherwise the whole day.
    pub fn with_session(self, session: &Session) -> Self {
        Self { session: Some(session.to_string()), ..self }
    }

    /// Adds the squared move from the previous close to the open to each variance (off).
    pub fn with_overnight(self, overnight: bool) -> Self {
        Self { overnight, ..self }
    }

    /// Removes ticks that are far from their neighbours (on).
    pub fn with_outlier_removal(self, remove_outliers: bool) -> Self {
        Self { remove_outliers, ..self }
    }

    /// Sets the estimator that gives a single bar's `rv` (Garman-Klass).
    pub fn with_estimator(self, estimator: RangeEstimator) -> Self {
        Self { estimator, ..self }
    }

    /// Makes bars of this length first.
    pub fn with_resampling(self, interval: Interval) -> Self {
        Self { resampling: Some(interval), ..self }
    }

    /// Measures each intraday bar from its range, and not each day from its returns (off).
    pub fn with_each_bar(self, each_bar: bool) -> Self {
        Self { each_bar, ..self }
    }

    /// Writes the settings as versioned JSON.
    pub fn save(&self, path: impl AsRef<std::path::Path>) -> Result<()> {
        Ok(FORMAT.save(path, self).map_err(quantkiln_runtime::Error::from)?)
    }

    /// Reads what [`save`](Self::save) wrote.
    pub fn load(path: impl AsRef<std::path::Path>) -> Result<Self> {
        Ok(FORMAT.load(path).map_err(quantkiln_runtime::Error::from)?)
    }
}

/// A panel of measures, with an account of how it was made.
#[derive(Clone, Debug)]
pub struct Measured {
    panel: Panel,
    notes: Vec<String>,
    removed: Removed,
    measuring: Measuring,
}

impl Measured {
    /// The measures.
    pub fn panel(&self) -> &Panel {
        &self.panel
    }

    /// The measures alone.
    pub fn into_panel(self) -> Panel {
        self.panel
    }

    /// What was guessed, removed or found doubtful, a line each.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// What cleaning removed; nothing unless the data was ticks.
    pub fn removed(&self) -> Removed {
        self.removed
    }

    /// The settings, with the session that was used.
    pub fn measuring(&self) -> &Measuring {
        &self.measuring
    }
}
