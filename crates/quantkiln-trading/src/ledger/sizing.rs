//! From orders to units.

use super::{Ledger, Reason};

/// Each pass is exact but for the sides of the trades and the cap, so two or three do.
const MOST_PASSES: usize = 32;

/// What the waiting orders come to at the last prices.
#[derive(Clone, Copy)]
pub(crate) struct Solution {
    /// The equity after their costs.
    equity: f64,
    /// What the leverage cap leaves of each.
    scale: f64,
}

impl Ledger {
    /// Solves `after = equity - rate * sum |weight * after - held|` over the orders.
    #[inline(always)]
    pub(crate) fn solve(&self) -> Solution {
        let (mut kept, mut wanted) = (0.0, 0.0);
        for holding in &self.holdings {
            match holding.order {
                Some(order) => wanted += order.sized().abs(),
                None if holding.has_expired() => {}
                None => kept += holding.value().abs(),
            }
        }
        let (equity, rate) = (self.equity(), self.costs.per_trade());
        let (mut solution, mut fraction) = (Solution { equity, scale: 1.0 }, (equity, 1.0));
        for _ in 0..MOST_PASSES {
            if solution.equity <= 0.0 {
                return Solution { equity: 0.0, scale: 0.0 };
            }
            let (cap, asked) = (self.terms.leverage, wanted * solution.equity + kept);
            solution.scale = match wanted > 0.0 && asked > cap * solution.equity {
                true => ((cap - kept / solution.equity) / wanted).clamp(0.0, 1.0),
                false => 1.0,
            };
            let (mut above, mut below) = (equity, 1.0);
            for holding in &self.holdings {
                let Some(order) = holding.order else { continue };
                let (weight, held) = (order.sized() * solution.scale, holding.value());
                let rate = rate.copysign(weight * solution.equity - held);
                (above, below) = (above + rate * held, below + rate * weight);
            }
            if std::mem::replace(&mut fraction, (above, below)) == (above, below) {
                break;
            }
            let before = std::mem::replace(&mut solution.equity, above / below);
            if (solution.equity - before).abs() <= 1e-15 * equity {
                break;
            }
        }
        solution
    }

    /// The weight and the units that an asset will have after the next open, at its last price.
    #[inline(always)]
    pub(crate) fn aim(&self, asset: usize, solution: Solution) -> (f64, f64) {
        let holding = &self.holdings[asset];
        let Some(order) = holding.order else {
            return if holding.has_expired() {
                (0.0, 0.0)
            } else {
                (holding.position, holding.units)
            };
        };
        let weight = order.sized() * solution.scale;
        let mut units = weight * solution.equity / holding.last_price;
        if self.terms.whole_units {
            // Rounding must not lose a share that the cash exactly pays for.
            units = (units * (1.0 + 1e-13)).trunc();
        }
        // Asking again for the weight already held leaves only rounding, which is no trade.
        let same = weight != 0.0 && (units - holding.units).abs() <= 1e-12 * units.abs();
        (weight, if same { holding.units } else { units })
    }

    #[inline(always)]
    pub(super) fn fill_orders(&mut self) {
        let solution = self.solve();
        self.capped_bars += u64::from(solution.equity > 0.0 && solution.scale < 1.0 - 1e-9);
        for asset in 0..self.holdings.len() {
            let (weight, units) = self.aim(asset, solution);
            let holding = &mut self.holdings[asset];
            let Some(order) = holding.order.take() else { continue };
            let (before, price) = (holding.units, holding.last_price);
            self.trade(asset, units, price, None, Reason::Order);
            self.holdings[asset].adopt(order, weight, before, price, &self.terms);
        }
    }
}
