//! What a Parquet file from this crate says of its panel. Nothing in such a file is guessed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Zone;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Saved {
    pub synthetic: bool,
    pub daily: bool,
    pub zone: Option<Zone>,
    /// By symbol, where the assets' clocks differ.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub own_zones: BTreeMap<String, Zone>,
    /// Labels by group and symbol.
    pub groups: BTreeMap<String, BTreeMap<String, String>>,
}

#[cfg(feature = "parquet")]
mod metadata {
    use std::path::Path;

    use quantkiln_core::{Error, files::Format};

    use super::Saved;
    use crate::{Panel, Result, error::Fault};

    const FORMAT: Format = Format::new("quantkiln-panel", 1);

    impl Saved {
        /// Its key in the file's metadata.
        pub const KEY: &str = "quantkiln";

        pub fn encode(panel: &Panel) -> Result<String> {
            let group = |name: &str| {
                let labels = panel.symbols().iter().zip(panel.group(name).unwrap_or_default());
                (
                    name.into(),
                    labels
                        .filter_map(|(symbol, label)| Some((symbol.clone(), label.clone()?)))
                        .collect(),
                )
            };
            let saved = Self {
                synthetic: panel.is_synthetic(),
                daily: panel.is_daily(),
                zone: panel.zone().cloned(),
                own_zones: panel.own_zones().clone(),
                groups: panel.group_names().map(group).collect(),
            };
            Ok(FORMAT.encode(Path::new(Self::KEY), &saved)?)
        }

        pub fn decode(json: &str) -> Result<Self, Fault> {
            FORMAT.decode(Path::new("its metadata"), json.as_bytes()).map_err(|error| match error {
                Error::NewerVersion { found, .. } => Fault::new(
                    format!("it has version {found} of the panel format"),
                    "upgrade quantkiln",
                ),
                other => Fault::damaged(other),
            })
        }
    }
}
