use std::fmt;

use crate::Baseline;

/// A forecast in an [`Evaluation`](crate::Evaluation).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Model {
    /// One of the standard forecasts.
    Baseline(Baseline),
    /// The series model with its network turned off: the linear base alone.
    Linear,
    /// The whole model.
    Tcn,
}

impl Model {
    /// A name for JSON keys and column headers, such as `log_har`.
    pub fn key(self) -> &'static str {
        self.names().0
    }

    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Baseline(Baseline::Constant) => ("constant", "Constant"),
            Self::Baseline(Baseline::Naive) => ("naive", "Naive"),
            Self::Baseline(Baseline::Ewma) => ("ewma", "EWMA"),
            Self::Baseline(Baseline::Garch) => ("garch", "GARCH(1,1)"),
            Self::Baseline(Baseline::Har) => ("har", "HAR"),
            Self::Baseline(Baseline::LogHar) => ("log_har", "log-HAR"),
            Self::Baseline(Baseline::Harq) => ("harq", "HARQ"),
            Self::Linear => ("linear", "Linear base (TCN off)"),
            Self::Tcn => ("tcn", "TCN"),
        }
    }
}

impl fmt::Display for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.names().1)
    }
}
