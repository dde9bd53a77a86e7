//! What a session remembers of one asset's bars.

use quantkiln_data::Panel;
use serde::{Deserialize, Serialize};

use super::{
    adjustment::Adjustment, assumed::Assumed, quote::Quote, repeats::Repeats, timetable::Timetable,
};
use crate::{Bundle, ledger::traded};

/// One that was declared.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Split {
    /// The time of the last bar before it.
    after: Option<i64>,
    ratio: f64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Feed {
    pub last_time: Option<i64>,
    /// As traded.
    pub last_close: Option<f64>,
    pub adjustment: Adjustment,
    /// The last split that was declared, until a bar has followed it.
    pub split: Option<f64>,
    /// All of them, for a history that a new bundle warms up on.
    pub splits: Vec<Split>,
    pub assumed: Vec<Assumed>,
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

    /// The last close, and a new bar's first price and close, all as that bar is traded.
    pub fn moves(&self, quote: &Quote) -> Option<[f64; 3]> {
        let next = self.adjustment_at(quote);
        let last = self.last_close? * self.adjustment.scale / next.scale;
        Some([last, quote.first_price() / next.given, quote.close() / next.given])
    }

    /// Declares a split again if it comes before this bar, and the prices are not adjusted for it.
    pub fn recall(&mut self, split: Split, time: i64, quote: &Quote) {
        let is_next = self.last_time <= split.after && split.after < Some(time);
        let shows = |[last, first, _]: [f64; 3]| {
            (first * split.ratio / last).ln().abs() < (first / last).ln().abs()
        };
        if is_next && self.moves(quote).is_some_and(shows) {
            self.declare_split(split.ratio);
        }
    }

    pub fn declare_split(&mut self, ratio: f64) {
        self.adjustment.scale *= ratio;
        self.splits.push(Split { after: self.last_time, ratio });
        self.assumed.clear();
        (self.last_close, self.split) = (self.last_close.map(|price| price / ratio), Some(ratio));
    }
}
