//! What happens within one bar, in order.

use super::{Ledger, Ohlc, Reason};
use crate::{DAY, rules::Phase};

const YEAR: f64 = 365.25 * DAY as f64;

impl Ledger {
    pub(crate) fn step(&mut self, time: i64, bars: &[Ohlc], phase: Phase) {
        assert_eq!(bars.len(), self.holdings.len());
        // Most ledgers have one asset, and this copy of the step has no loops.
        match bars {
            [bar] => self.step_through(time, std::array::from_ref(bar), phase),
            _ => self.step_through(time, bars, phase),
        }
    }

    #[inline(always)]
    fn step_through(&mut self, time: i64, bars: &[Ohlc], phase: Phase) {
        self.latest.clear();
        self.pay_for_borrowing(time);
        let mut has_orders = false;
        for (asset, bar) in bars.iter().enumerate() {
            self.open(asset, bar.open, phase);
            has_orders |= self.holdings[asset].order.is_some();
        }
        if has_orders {
            self.fill_orders();
        }
        for (asset, bar) in bars.iter().enumerate() {
            self.close(asset, bar, phase);
        }
        if self.equity() <= 0.0 {
            (0..bars.len()).for_each(|asset| self.exit_at_last_price(asset, Reason::Ruin));
        }
    }

    #[inline(always)]
    fn pay_for_borrowing(&mut self, time: i64) {
        let last = self.time.replace(time).unwrap_or(time);
        let (mut long, mut short) = (0.0, 0.0);
        for value in self.holdings.iter().map(|holding| holding.value()) {
            (long, short) = (long + value.max(0.0), short - value.min(0.0));
        }
        // Being fully invested leaves rounding of either sign in the cash.
        let borrowed = if long > 0.0 && -self.cash > 1e-9 * long { -self.cash } else { 0.0 };
        let yearly = self.costs.of_a_year(short, borrowed);
        if yearly > 0.0 {
            self.pay(yearly * (time.abs_diff(last) as f64 / YEAR));
        }
    }

    #[inline(always)]
    fn open(&mut self, asset: usize, open: f64, phase: Phase) {
        let holding = &mut self.holdings[asset];
        if std::mem::take(&mut holding.order_is_booked) || open.is_nan() || phase.outside {
            holding.order = None;
        }
        if open.is_nan() {
            return;
        }
        holding.last_price = open;
        if holding.units == 0.0 {
            return;
        }
        let reason = match holding.touched(open, open) {
            Some((_, reason)) => reason,
            None if holding.has_expired() => Reason::LongestHold,
            None if phase.flatten_at_open => Reason::SessionEnd,
            None => return,
        };
        self.exit(asset, open, reason);
    }

    #[inline(always)]
    fn close(&mut self, asset: usize, bar: &Ohlc, phase: Phase) {
        let holding = &self.holdings[asset];
        // A position that has just been opened may be past a level already.
        if holding.units != 0.0
            && let Some((price, reason)) =
                holding.touched(bar.open, bar.open).or_else(|| holding.touched(bar.low, bar.high))
        {
            self.exit(asset, price, reason);
        }
        let holding = &mut self.holdings[asset];
        holding.priced = !bar.close.is_nan();
        if holding.priced {
            holding.last_price = bar.close;
        }
        let traded = holding.priced || !bar.open.is_nan();
        holding.missing_bars = if traded { 0 } else { holding.missing_bars.saturating_add(1) };
        holding.bars_left = holding.bars_left.map(|bars| bars.saturating_sub(1));
        if holding.missing_bars >= self.terms.missing_bars {
            self.exit_at_last_price(asset, Reason::Delisted);
        } else if phase.flatten_at_close && holding.priced {
            self.exit_at_last_price(asset, Reason::SessionEnd);
        }
    }

    pub(super) fn exit_at_last_price(&mut self, asset: usize, reason: Reason) {
        self.exit(asset, self.holdings[asset].last_price, reason);
    }

    #[cold]
    fn exit(&mut self, asset: usize, price: f64, reason: Reason) {
        let holding = &mut self.holdings[asset];
        if matches!(reason, Reason::Stop | Reason::Target | Reason::LongestHold) {
            let units = holding.units;
            holding.order.take_if(|order| order.weight * units > 0.0);
        } else {
            holding.stance = 0.0;
        }
        holding.clear();
        self.trade(asset, 0.0, price, None, reason);
    }
}
