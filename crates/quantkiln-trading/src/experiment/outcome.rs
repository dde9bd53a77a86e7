use std::{fmt, path::Path};

use quantkiln_core::{Device, run_folder::names};
use serde::{Serialize, Serializer};

use crate::{Bundle, Comparison, Found, Market, Playbook, Result};

/// What an [`Experiment`](crate::Experiment) gave. It displays and serialises as its comparison and searches.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Outcome {
    /// Where the factors were computed.
    #[serde(rename = "backend", serialize_with = "backend")]
    pub device: Device,
    /// The strategy beside the baselines.
    #[serde(flatten)]
    pub comparison: Comparison,
    /// One for each fold.
    pub searches: Vec<Found>,
    /// The one on all the rows.
    pub last_search: Option<Found>,
    /// The strategy as it was traded, or as the last search found it.
    #[serde(skip)]
    pub playbook: Playbook,
}

fn backend<S: Serializer>(device: &Device, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(device.backend())
}

impl Outcome {
    pub(super) fn save(&self, folder: &Path, market: &Market) -> Result<()> {
        self.comparison.median().save_trades(folder.join(names::TRADES))?;
        self.comparison.median().save_equity(folder.join(names::EQUITY))?;
        let folds = (1..).zip(&self.searches).map(|(fold, found)| format!("Fold {fold}: {found}"));
        folds
            .fold(self.comparison.report(), |report, line| report.paragraph(line))
            .save(folder.join(names::REPORT))?;
        Bundle::new(&self.playbook, market)?.save_with_models(folder)
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.comparison)?;
        self.last_search.iter().try_for_each(|found| write!(f, "\n\nOn all the bars, {found}"))
    }
}
