//! From files to the bars that every command works on.

use std::path::Path;

use quantkiln_core::Progress;

use crate::{Interval, LoadOptions, Panel, Result};

impl Panel {
    /// [Adjusted](Self::adjusted) if that is asked for and it has an adjusted close, and then resampled.
    pub fn prepared(
        mut self,
        adjust: bool,
        resampling: Option<Interval>,
        progress: &Progress,
    ) -> Result<Self> {
        if adjust {
            if self.column("adj_close").is_some() {
                progress
                    .note("Prices are adjusted for splits and dividends, from the adjusted close.");
            }
            self = self.adjusted()?;
        }
        match resampling {
            Some(interval) => self.resample(interval),
            None => Ok(self),
        }
    }
}

impl LoadOptions {
    /// Bars to trade on: [read](Self::read), [adjusted](Panel::adjusted) and then resampled.
    pub fn read_bars(
        &self,
        path: impl AsRef<Path>,
        resampling: Option<Interval>,
        progress: &Progress,
    ) -> Result<Panel> {
        self.read(path, progress)?.prepared(true, resampling, progress)
    }
}
