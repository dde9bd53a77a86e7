//! From files to the bars that every command works on.

use std::path::Path;

use quantkiln_core::Progress;

use crate::{
    Interval, Join, LoadOptions, Panel, Result,
    error::{invalid, list},
};

/// The grouping that a reader leaves where the assets' currencies differ.
const CURRENCY: &str = "currency";

impl Panel {
    /// The bars as every command takes them: [adjusted](Self::adjusted), resampled if that is asked
    /// for, and [joined](Self::join). A joined dividend or split counts in the adjustment.
    ///
    /// # Errors
    ///
    /// The assets are in different currencies, or one of those steps fails.
    pub fn prepared(
        mut self,
        resampling: Option<Interval>,
        joins: &[Join],
        progress: &Progress,
    ) -> Result<Self> {
        self.require_one_currency()?;
        let (before, after): (Vec<&Join>, Vec<_>) =
            joins.iter().partition(|join| join.adjusts_prices());
        self = before.into_iter().try_fold(self, |bars, join| bars.join(join, progress))?;
        self.adjustment_note().inspect(|note| progress.note(note));
        self = self.adjusted()?;
        if let Some(interval) = resampling {
            self = self.resample(interval)?;
        }
        after.into_iter().try_fold(self, |bars, join| bars.join(join, progress))
    }

    /// A sentence on how [`adjusted`](Self::adjusted) changes these prices, if it does.
    pub fn adjustment_note(&self) -> Option<String> {
        match self.adjusting_columns() {
            columns if columns.is_empty() => None,
            columns if columns.contains(&"adj_close") => Some(
                "Prices are adjusted for splits and dividends, from the adjusted close.".into(),
            ),
            columns => Some(format!("Prices are adjusted, from `{}`.", columns.join("` and `"))),
        }
    }

    /// Refuses assets whose prices are in different currencies, as their returns cannot be added up.
    ///
    /// # Errors
    ///
    /// The grouping `currency` has more than one label.
    pub fn require_one_currency(&self) -> Result<()> {
        let first = self.group(CURRENCY).unwrap_or_default().iter().flatten().map(String::as_str);
        let mut currencies: Vec<&str> =
            first.chain(self.group_moves(CURRENCY).map(|(.., label)| label)).collect();
        currencies.sort_unstable();
        currencies.dedup();
        if currencies.len() > 1 {
            invalid!(
                "the prices are in different currencies ({}); convert them to one, or if they are converted \
                already, read them with the setting `converted=true`",
                list(currencies)
            );
        }
        Ok(())
    }
}

impl LoadOptions {
    /// Bars to trade on: [read](Self::read) and then [prepared](Panel::prepared), with no join.
    ///
    /// # Errors
    ///
    /// As those two.
    pub fn read_bars(
        &self,
        path: impl AsRef<Path>,
        resampling: Option<Interval>,
        progress: &Progress,
    ) -> Result<Panel> {
        self.read(path, progress)?.prepared(resampling, &[], progress)
    }
}
