//! A strategy's accounts: one for all assets, or one for each.

use serde::{Deserialize, Serialize};

use crate::{Accounts, Costs, Ledger, Order, Result, Rules, ledger::Holding};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Book {
    pub ledgers: Vec<Ledger>,
    /// The rows that have been decided on.
    pub turns: u64,
}

impl Book {
    /// Separate accounts share the cash among the assets that are `funded`.
    pub fn new(funded: &[bool], accounts: Accounts, costs: Costs, rules: &Rules) -> Result<Self> {
        let costs = costs.settled(rules.terms.cash);
        if accounts == Accounts::Shared {
            return Ok(Self { ledgers: vec![Ledger::new(funded.len(), costs, rules)?], turns: 0 });
        }
        let share = rules.terms.cash / funded.iter().filter(|&&is| is).count().max(1) as f64;
        let mut ledgers =
            vec![Ledger::new(1, costs, &rules.clone().with_cash(share))?; funded.len()];
        let unfunded = ledgers.iter_mut().zip(funded).filter(|(_, is)| !**is);
        unfunded.for_each(|(ledger, _)| ledger.deposit(-share));
        Ok(Self { ledgers, turns: 0 })
    }

    /// The assets in each ledger.
    pub fn width(&self) -> usize {
        self.ledgers[0].holdings().len()
    }

    pub fn assets(&self) -> usize {
        self.ledgers.len() * self.width()
    }

    /// An asset's ledger, and its place there.
    fn place_of(&self, asset: usize) -> (usize, usize) {
        if self.ledgers.len() == 1 { (0, asset) } else { (asset, 0) }
    }

    pub fn ledger_of(&mut self, asset: usize) -> (&mut Ledger, usize) {
        let (ledger, place) = self.place_of(asset);
        (&mut self.ledgers[ledger], place)
    }

    pub fn holding(&self, asset: usize) -> &Holding {
        let (ledger, place) = self.place_of(asset);
        &self.ledgers[ledger].holdings()[place]
    }

    pub fn holdings(&self) -> impl Iterator<Item = &Holding> {
        self.ledgers.iter().flat_map(Ledger::holdings)
    }

    pub fn weight(&self, asset: usize) -> f64 {
        let (ledger, place) = self.place_of(asset);
        self.ledgers[ledger].weight(place, self.ledgers[ledger].equity())
    }

    pub fn total(&self, figure: impl Fn(&Ledger) -> f64) -> f64 {
        self.ledgers.iter().map(figure).sum()
    }

    pub fn is_flat(&self) -> bool {
        self.holdings().all(|holding| holding.units == 0.0 && holding.order.is_none())
    }

    /// The order's levels are adjusted prices, as a strategy sees them.
    pub fn order(&mut self, asset: usize, order: Order) -> Result<()> {
        let order = order.split(self.holding(asset).scale);
        let (ledger, place) = self.ledger_of(asset);
        ledger.place(place, order)
    }

    pub fn hold(&mut self, asset: usize, weight: f64) -> Result<()> {
        let (order, stance) = (Order::to(weight), self.holding(asset).stance);
        order.validate()?;
        let (ledger, place) = self.ledger_of(asset);
        ledger.hold(place, stance, order);
        Ok(())
    }

    /// If `is_due`, orders each asset's `weight`: now, or on its next bar if its market is closed.
    pub fn rebalance(&mut self, is_due: bool, weight: impl Fn(usize) -> f64) -> Result<()> {
        for asset in 0..self.assets() {
            let (ledger, place) = self.ledger_of(asset);
            if ledger.takes_turn(place, is_due) {
                ledger.place(place, Order::to(weight(asset)))?;
            }
        }
        Ok(())
    }

    pub fn resize(&mut self, asset: usize, size: f64) {
        let (ledger, place) = self.ledger_of(asset);
        ledger.resize(place, size);
    }

    /// Each asset's weight and units after the next open, at the last prices.
    pub fn aims(&self) -> impl Iterator<Item = (f64, f64)> {
        self.ledgers.iter().flat_map(|ledger| {
            let solution = ledger.solve();
            (0..ledger.holdings().len()).map(move |asset| ledger.aim(asset, solution))
        })
    }
}
