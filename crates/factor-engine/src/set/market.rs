//! A set on a market whose assets join, leave and close.

use std::borrow::Cow;

use quantkiln_data::{IN_UNIVERSE, Panel};

use super::FactorSet;
use crate::{Expr, Result};

impl FactorSet {
    /// The set as it runs on these bars: limited to their [universe](crate::Universe), if they have one.
    /// It then reads their column `in_universe`. An engine or a stream does this itself.
    ///
    /// # Errors
    ///
    /// None that the set has not given already.
    pub fn within(&self, bars: &Panel) -> Result<Cow<'_, Self>> {
        if self.settings.in_universe || bars.column(IN_UNIVERSE).is_none() {
            return Ok(Cow::Borrowed(self));
        }
        let mut set = self.clone();
        set.settings.in_universe = true;
        set.rebuilt().map(Cow::Owned)
    }

    /// Sets whether the factors are a strategy's (off). Functions across assets then use an asset's
    /// last value while its market is closed, until it is [delisted](Panel::with_delisting), so that a
    /// weekend causes no trades. Assets outside the bars' universe keep their other factors.
    ///
    /// # Errors
    ///
    /// None that the set has not given already.
    pub fn for_strategy(mut self, for_strategy: bool) -> Result<Self> {
        if std::mem::replace(&mut self.settings.for_strategy, for_strategy) == for_strategy {
            return Ok(self);
        }
        self.rebuilt()
    }

    /// The condition of [`with_universe`](Self::with_universe), if it has one.
    pub fn universe(&self) -> Option<&Expr> {
        self.settings.universe.as_ref()
    }
}
