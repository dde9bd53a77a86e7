//! The results as text, as JSON and as files.

use std::{fmt, path::Path};

use quantkiln::{
    Device,
    trading::{Bundle, Comparison, Found, Market, Playbook},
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
    let names = ["policy.safetensors", "synthetic-policy.safetensors"];
    if names.iter().any(|name| out.join(name).exists()) && !holds(out, model) {
        return Err(format!("{} holds a trained policy; give another --out", out.display()).into());
    }
    Ok(())
}

/// Whether the model, which may be given as its file, lies in this folder.
fn holds(out: &Path, model: Option<&Path>) -> bool {
    let model = model.and_then(|model| model.canonicalize().ok());
    let folder =
        model.as_deref().and_then(|own| if own.is_file() { own.parent() } else { Some(own) });
    folder.is_some() && folder == out.canonicalize().ok().as_deref()
}

impl Results {
    /// The bundle is never written over the `model` that was read.
    pub fn save(&self, out: &Path, market: &Market, model: Option<&Path>) -> Result {
        let run = self.comparison.median();
        run.save_trades(out.join("trades.csv"))?;
        run.save_equity(out.join("equity.csv"))?;
        let searches = self.searches.iter().enumerate();
        let report = searches.fold(self.comparison.report(), |report, (fold, found)| {
            report.paragraph(format!("Fold {}: {found}", fold + 1))
        });
        report.save(out.join("report.html"))?;

        let folder = if holds(out, model) { out.join("as-tested") } else { out.to_owned() };
        Ok(Bundle::new(&self.playbook, market)?.save(folder)?)
    }
}

impl fmt::Display for Results {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.comparison)?;
        self.last_search.iter().try_for_each(|found| write!(f, "\n\nOn all the bars, {found}"))
    }
}
