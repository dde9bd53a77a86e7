//! What a column of volume counts.

use std::{str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{
    Error, Panel, Result,
    error::{excerpt, invalid},
};

/// What one unit of the column `volume` stands for, parsed from `shares`, `ticks` or a lot size.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum VolumeUnit {
    /// A lot of this many shares, coins or other units that the price is quoted for.
    Lot(f64),
    /// A price change or a trade, which says nothing of how much was traded.
    Ticks,
}

impl FromStr for VolumeUnit {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match (text.trim(), text.trim().parse::<f64>()) {
            ("shares" | "units", _) => Ok(Self::Lot(1.0)),
            ("ticks", _) => Ok(Self::Ticks),
            (_, Ok(size)) if size > 0.0 && size.is_finite() => Ok(Self::Lot(size)),
            _ => invalid!(
                "`{}` is not a unit of volume; give shares, ticks, or a lot size such as 100",
                excerpt(text)
            ),
        }
    }
}

impl Panel {
    /// States what the column `volume` counts. Its values stay as they are.
    #[must_use]
    pub fn with_volume_unit(mut self, unit: VolumeUnit) -> Self {
        Arc::make_mut(&mut self.details).volume_unit = Some(unit);
        self
    }
}
