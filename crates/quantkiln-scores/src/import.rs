//! A model that was trained in Python.

use std::{path::Path, sync::Arc};

use factor_engine::FactorSet;
use hessboost::prelude::ModelFormat;
use quantkiln_core::files;

use crate::{Error, Fit, Result, Scorer, error::require, features::Features, learners::Forest};

impl Scorer {
    /// From the text file of LightGBM's `save_model`. It reads the factors as they are, with no ranking,
    /// and finds them by its features' names, or in the set's order if it has none.
    ///
    /// `last_seen` is the time of the last bar that any of its labels covers; no earlier row gets a score.
    /// The `horizon` is that of its rank IC.
    pub fn from_lightgbm(
        path: impl AsRef<Path>,
        features: FactorSet,
        horizon: usize,
        last_seen: i64,
    ) -> Result<Self> {
        require(horizon > 0, "the horizon must be at least 1 bar")?;
        let path = path.as_ref();
        let refusal = |cause: &dyn std::fmt::Display| {
            Error::Invalid(format!(
                "{} cannot be used as a LightGBM model: {cause}",
                path.display()
            ))
        };
        // Its header counts each tree's bytes, with the line ends that LightGBM wrote.
        let text = files::read_text(path)?.replace("\r\n", "\n");
        let given = text.lines().find_map(|line| line.strip_prefix("feature_names="));
        let given = given
            .ok_or_else(|| refusal(&"it has no `feature_names`; write it with `save_model`"))?;
        let given: Vec<&str> = given.split_whitespace().collect();
        let is_unnamed = (0..).zip(&given).all(|(place, name)| *name == format!("Column_{place}"));
        if is_unnamed && given.len() != features.len() {
            let (wanted, found) = (given.len(), features.len());
            return Err(refusal(&format!(
                "it has {wanted} features with no names, and {found} are given"
            )));
        }
        let named = |name: &&str| {
            let own = features.names().find(|own| own.eq_ignore_ascii_case(name));
            own.ok_or_else(|| refusal(&format!("its feature `{name}` is not among those given")))
        };
        let names: Vec<&str> = match is_unnamed {
            true => features.names().collect(),
            false => given.iter().map(named).collect::<Result<_>>()?,
        };
        let forest = Forest::decode(text.as_bytes(), ModelFormat::LightgbmText, names.len());
        let model = Arc::new(forest.map_err(|cause| refusal(&cause))?);
        let set = features.clone().only(names.iter().copied())?;
        let features =
            Features { set, names: names.into_iter().map(str::to_owned).collect(), ranked: false };
        Ok(Self {
            features,
            horizon,
            synthetic: false,
            fits: vec![Fit { first_seen: None, last_seen, model }],
        })
    }
}
