//! What a session remembers of one asset's bars.

use quantkiln_data::Panel;
use serde::{Deserialize, Serialize};

use super::{adjustment::Adjustment, quote::Quote, repeats::Repeats, timetable::Timetable};
use crate::{Bundle, ledger::traded};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Feed {
    pub last_time: Option<i64>,
    /// As traded.
    pub last_close: Option<f64>,
    pub adjustment: Adjustment,
    /// The last split that was declared, until a bar has followed it.
    pub split: Option<f64>,
    pub has_volume: bool,
    /// Before its latest bar.
    pub skipped_bars: u64,
    pub repeats: Repeats,
    pub timetable: Timetable,
    /// Whether a jump is held back, so that the bars which follow at its level are too.
    #[serde(skip)]
    pub is_in_doubt: bool,
}

impl Feed {
    pub fn adjustment_at(&self, quote: &Quote) -> Adjustment {
        self.adjustment.after(quote, self.last_close, self.split.is_some())
    }

    /// Takes in a bar that has passed the checks.
    pub fn accept(
        &mut self,
        time: i64,
        quote: &Quote,
        bundle: &Bundle,
        layout: &Panel,
        asset: usize,
    ) {
        if !quote.is_bar {
            return;
        }
        self.adjustment = self.adjustment_at(quote);
        if quote.close().is_finite() {
            self.last_close = Some(traded(quote.close(), self.adjustment.given));
            (self.split, self.is_in_doubt) = (None, false);
        }
        let last = self.last_time.replace(time);
        let add = |bar| self.timetable.add(last, time, bar, layout.zone_of(asset));
        self.skipped_bars = bundle.interval().map_or(0, add);
        self.repeats.add(time, quote.fingerprint(time, bundle.columns()), layout.assets());
    }

    /// Whether nothing is lost by passing over a bar whose time has gone.
    pub fn knows(&self, time: i64, quote: &Quote, names: &[String]) -> bool {
        match quote.is_bar {
            true => {
                self.repeats.has_forgotten(time)
                    || self.repeats.contains(quote.fingerprint(time, names))
            }
            false => self.last_time != Some(time),
        }
    }

    /// Takes its latest bar over again.
    pub fn repeat(&mut self, time: i64, quote: &Quote) {
        if self.last_time == Some(time) && self.split.is_none() && !self.repeats.has_forgotten(time)
        {
            self.adjustment.rebase(quote);
        }
    }

    pub fn declare_split(&mut self, ratio: f64) {
        self.adjustment.scale *= ratio;
        (self.last_close, self.split) = (self.last_close.map(|price| price / ratio), Some(ratio));
    }
}
