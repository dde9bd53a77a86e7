//! Trading at size: market impact, and orders that one bar's volume cannot fill.

use super::{Ledger, Ohlc, Order, Reason, sizing::Solution};

/// What one asset's bar can take.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Liquidity {
    /// In traded units; zero if that is not known, which limits nothing.
    volume: f64,
    volatility: f64,
}

impl Ledger {
    /// Whether [`quote`](Self::quote) has any effect.
    #[inline]
    pub(crate) fn minds_size(&self) -> bool {
        self.costs.minds_size()
    }

    /// Gives an asset's volume in the bar to come.
    pub(crate) fn quote(&mut self, asset: usize, bar: &Ohlc, volume: f64) {
        // Parkinson's estimate needs no earlier bar, so a session that starts anywhere pays the same.
        let volatility = (bar.high / bar.low).ln() / (4.0 * std::f64::consts::LN_2).sqrt();
        let [volume, volatility] =
            [volume, volatility].map(|own| if own.is_finite() { own.max(0.0) } else { 0.0 });
        self.liquidity.resize(self.holdings.len(), Liquidity::default());
        self.liquidity[asset] = Liquidity { volume, volatility };
    }

    /// Pays a perpetual's funding on what is held into the bar. At a positive rate longs pay shorts.
    pub(crate) fn fund(&mut self, asset: usize, rate: f64) {
        if rate.is_finite() {
            self.pay(rate * self.holdings[asset].value());
        }
    }

    /// The fraction of its value that a trade of so many units costs.
    #[inline(always)]
    pub(super) fn cost_rate(&self, asset: usize, units: f64) -> f64 {
        let rate = self.costs.per_trade();
        match self.liquidity.get(asset) {
            Some(&Liquidity { volume, volatility }) if volume > 0.0 => {
                (rate + self.costs.impact() * volatility * (units.abs() / volume).sqrt()).min(1.0)
            }
            _ => rate,
        }
    }

    /// Fills what the volume allows of each order, and leaves the rest waiting. Sales come first, and what
    /// they could not free is not spent.
    #[cold]
    pub(super) fn fill_at_size(&mut self, solution: Solution) {
        let mut trades: Vec<_> =
            (0..self.holdings.len()).filter_map(|own| self.plan(own, solution)).collect();
        let share = self.affordable_share(&trades);
        let is_held_up = share < 1.0 && trades.iter().any(|own| own.is_cut);
        trades.sort_by_key(|own| own.added != 0.0);
        for planned in trades {
            let (asset, holding) = (planned.asset, self.holdings[planned.asset]);
            let units = planned.units(share);
            let units = if self.terms.whole_units && share < 1.0 { units.trunc() } else { units };
            self.trade(asset, units, holding.last_price, None, Reason::Order);
            let goes_on = planned.is_cut || is_held_up && planned.added != 0.0;
            let position = match goes_on {
                true => units * holding.last_price / solution.equity.max(f64::MIN_POSITIVE),
                false => planned.weight,
            };
            let (order, own) = (planned.order, &mut self.holdings[asset]);
            let has_turned = order.weight * units > 0.0;
            if has_turned || units == 0.0 {
                own.adopt(order, position, holding.units, holding.last_price, &self.terms);
            } else {
                // Neither the old stance nor the new one holds, so asking for either trades.
                (own.stance, own.position) = (position, position);
            }
            let longest_hold = order.longest_hold.filter(|_| !has_turned);
            own.order = goes_on.then_some(Order { longest_hold, ..order });
            self.mishaps.carried += u64::from(goes_on);
        }
    }

    fn plan(&self, asset: usize, solution: Solution) -> Option<Planned> {
        let holding = &self.holdings[asset];
        let (order, (weight, wanted)) =
            (holding.order.filter(|_| holding.is_open)?, self.aim(asset, solution));
        let volume = self.liquidity[asset].volume;
        let most = self
            .costs
            .volume_share()
            .filter(|_| volume > 0.0)
            .map_or(f64::INFINITY, |own| own * volume);
        let most = if self.terms.whole_units { most.trunc() } else { most };
        let is_cut = (wanted - holding.units).abs() > most;
        let units =
            if is_cut { holding.units + most.copysign(wanted - holding.units) } else { wanted };
        let kept = units.clamp(holding.units.min(0.0), holding.units.max(0.0));
        Some(Planned { asset, order, weight, kept, added: units - kept, is_cut })
    }

    /// How much of the additions leaves the account within its leverage cap after all costs.
    fn affordable_share(&self, trades: &[Planned]) -> f64 {
        let (equity, gross) = (self.equity(), self.gross_value());
        let fits = |share: f64| {
            let (mut equity, mut gross) = (equity, gross);
            for planned in trades {
                let (holding, units) = (&self.holdings[planned.asset], planned.units(share));
                let (traded, price) = (units - holding.units, holding.last_price.abs());
                equity -= traded.abs() * price * self.cost_rate(planned.asset, traded);
                gross += (units.abs() - holding.units.abs()) * price;
            }
            gross <= self.terms.leverage * equity * (1.0 + 1e-12)
        };
        if fits(1.0) {
            return 1.0;
        }
        let halve = |[low, high]: [f64; 2], _| match low.midpoint(high) {
            middle if fits(middle) => [middle, high],
            middle => [low, middle],
        };
        (0..40).fold([0.0, 1.0], halve)[0]
    }
}

/// One order in one bar.
struct Planned {
    asset: usize,
    order: Order,
    weight: f64,
    /// The units that are left of the position, and those that are added to them.
    kept: f64,
    added: f64,
    /// Whether the volume allows only a part.
    is_cut: bool,
}

impl Planned {
    fn units(&self, share: f64) -> f64 {
        self.kept + share * self.added
    }
}
