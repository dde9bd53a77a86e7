//! The results as text, as JSON and as files.

use std::{fmt, path::Path};

use quantkiln::{
    Device,
    trading::{Bundle, Comparison, Found, Market, Playbook, agents::Agent},
};
use serde::{Serialize, Serializer};

use crate::common::Result;

#[derive(Serialize)]
pub struct Results {
    #[serde(rename = "backend", serialize_with = "backend")]
    pub device: Device,
    #[serde(flatten)]
    pub comparison: Comparison,
    /// One for each fold.
    pub searches: Vec<Found>,
    /// On all the rows, for the bundle.
    pub last_search: Option<Found>,
    #[serde(skip)]
    pub playbook: Playbook,
}

fn backend<S: Serializer>(device: &Device, serializer: S) -> std::result::Result<S::Ok, S::Error> {
    serializer.serialize_str(device.backend())
}

/// Makes the folder now, so that a bad path does not cost a whole search.
pub fn prepare(out: &Path, model: Option<&Path>) -> Result {
    std::fs::create_dir_all(out)
        .map_err(|cause| format!("cannot create the output folder {}: {cause}", out.display()))?;
    let holds_policy = Bundle::load(out).is_ok_and(|bundle| Agent::of(bundle.playbook()).is_some());
    if holds_policy && model.is_none() {
        return Err(format!("{} holds a trained policy; give another --out", out.display()).into());
    }
    Ok(())
}

impl Results {
    /// A saved `model` is not saved again unless a search changed it, and never over itself.
    pub fn save(&self, out: &Path, market: &Market, model: Option<&Path>) -> Result {
        let run = self.comparison.median();
        run.save_trades(out.join("trades.csv"))?;
        run.save_equity(out.join("equity.csv"))?;
        let searches = self.searches.iter().enumerate();
        let report = searches.fold(self.comparison.report(), |report, (fold, found)| {
            report.paragraph(format!("Fold {}: {found}", fold + 1))
        });
        report.save(out.join("report.html"))?;

        let folder = match (model, &self.last_search) {
            (None, _) => out.to_owned(),
            (Some(_), Some(_)) => out.join("optimized"),
            (Some(_), None) => return Ok(()),
        };
        Ok(Bundle::new(&self.playbook, market)?.save(folder)?)
    }
}

impl fmt::Display for Results {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.comparison)?;
        self.last_search.iter().try_for_each(|found| write!(f, "\n\nOn all the bars, {found}"))
    }
}
