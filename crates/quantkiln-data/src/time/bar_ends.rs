//! When bars end.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Error, Result, error::invalid};

/// Which end of a week, a month or a longer period its date stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Stamps {
    /// The period's first day.
    Start,
    /// The period's last day.
    End,
}

impl FromStr for Stamps {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim() {
            "start" => Ok(Self::Start),
            "end" => Ok(Self::End),
            _ => invalid!("stamps must be start or end"),
        }
    }
}
