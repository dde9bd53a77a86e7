//! Groupings whose labels change over time, as when a company moves to another sector.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Panel, Result, error::invalid};

/// An asset's move to another group.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupChange {
    /// The time of the first row that has the new label.
    pub time: i64,
    /// The asset.
    pub symbol: String,
    /// The new label.
    pub label: String,
}

impl Panel {
    /// Sets the changes to a [grouping](Self::with_group), whose own labels hold until then.
    pub fn with_group_changes(mut self, name: &str, mut changes: Vec<GroupChange>) -> Result<Self> {
        let name = name.to_lowercase();
        if self.group(&name).is_none() {
            invalid!("there is no grouping `{name}` to change");
        }
        changes.sort_by_key(|change| change.time);
        Arc::make_mut(&mut self.details).group_changes.insert(name, changes);
        Ok(self)
    }

    /// The changes to a grouping, in time order.
    pub fn group_changes(&self, name: &str) -> &[GroupChange] {
        self.details.group_changes.get(name).map_or(&[], Vec::as_slice)
    }
}
