//! From one bar's factors to orders. Backtests and live sessions share it, so they cannot disagree.

use quantkiln_data::Panel;

use super::{Controller, Logic, Playbook, Rebalance, SIZE, STOP, Style, TARGET};
use crate::{Order, Result, book::Book};

/// It knows a factor by its place in the playbook's set.
pub(crate) struct Decider {
    style: Option<Style>,
    pub controller: Option<Box<dyn Controller>>,
    /// The signal, the weight or the entry; or a policy's features.
    inputs: Vec<usize>,
    stop: Option<usize>,
    target: Option<usize>,
    size: Option<usize>,
    pub longest_hold: Option<u32>,
}

/// 1, -1, or 0 for zero and NaN.
pub(crate) fn side(value: f64) -> f64 {
    f64::from(i8::from(value > 0.0) - i8::from(value < 0.0))
}

impl Decider {
    pub fn new(playbook: &Playbook, like: &Panel) -> Result<Self> {
        let place = |wanted: &str| playbook.formulas.names().position(|name| name == wanted);
        let style = if let Logic::Formulas(style) = playbook.logic { Some(style) } else { None };
        let [stop, target] = [STOP, TARGET].map(|name| style.and(place(name)));
        let others = [stop, target, place(SIZE)];
        let inputs: Vec<usize> = (0..playbook.formulas.len())
            .filter(|&factor| !others.contains(&Some(factor)))
            .collect();
        let controller = match &playbook.logic {
            Logic::Policy(policy) => Some(policy.controller(like, inputs.len())?),
            Logic::Formulas(_) | Logic::Own(_) => None,
        };
        Ok(Self {
            style,
            controller,
            inputs,
            stop,
            target,
            size: place(SIZE),
            longest_hold: playbook.longest_hold()?,
        })
    }

    /// The factor whose first value other than zero ends a flat book's rest, if there is one.
    pub fn alarm(&self, book: &Book) -> Option<usize> {
        let rests = match self.style? {
            Style::Entries => true,
            Style::Signal => book.holdings().all(|holding| holding.stance == 0.0),
            Style::Weights(_) => false,
        };
        rests.then(|| self.inputs[0])
    }

    /// Takes in a row, as history or before deciding on it.
    pub fn observe(
        &mut self,
        time: i64,
        value: &impl Fn(usize, usize) -> f64,
        has_close: &dyn Fn(usize) -> bool,
    ) {
        if let Some(controller) = &mut self.controller {
            controller.observe(
                time,
                &|feature, asset| value(self.inputs[feature], asset),
                has_close,
            );
        }
    }

    /// `value(factor, asset)` is this row's. An asset whose market is closed is left as it is.
    pub fn decide(
        &mut self,
        time: i64,
        value: &impl Fn(usize, usize) -> f64,
        book: &mut Book,
    ) -> Result<()> {
        self.observe(time, value, &|asset| book.holding(asset).priced);
        match self.style {
            None => {
                self.controller.as_mut().map_or(Ok(()), |controller| controller.decide(book))?
            }
            Some(Style::Weights(rebalance)) => self.rebalance(rebalance, value, book)?,
            Some(_) => {}
        }
        for asset in 0..book.assets() {
            if !book.holding(asset).is_tradable() {
                continue;
            }
            let weight = || side(value(self.inputs[0], asset));
            match self.style {
                Some(Style::Signal) => book.hold(asset, weight())?,
                Some(Style::Entries) if weight() != 0.0 && book.holding(asset).units == 0.0 => {
                    // A position is never opened without the exits that it should have.
                    if let Some(exits) = self.exits(value, asset) {
                        book.order(asset, Order { weight: weight(), ..exits })?;
                    }
                }
                _ => {}
            }
        }
        if let Some(size) = self.size {
            book.resize(|asset, holding| holding.is_tradable().then(|| value(size, asset)));
        }
        Ok(())
    }

    /// Whether only a stop, a target or time closes its positions.
    pub fn needs_exits(&self) -> bool {
        self.style == Some(Style::Entries)
    }

    /// The exits of a position that opened now, unless one of them is missing.
    pub fn exits(&self, value: &impl Fn(usize, usize) -> f64, asset: usize) -> Option<Order> {
        let [stop, target] = [self.stop, self.target].map(|factor| Some(value(factor?, asset)));
        let exits = Order { stop, target, longest_hold: self.longest_hold, ..Order::to(0.0) };
        stop.into_iter().chain(target).all(f64::is_finite).then_some(exits)
    }

    fn rebalance(
        &self,
        rule: Rebalance,
        value: &impl Fn(usize, usize) -> f64,
        book: &mut Book,
    ) -> Result<()> {
        let or_zero = |value: f64| if value.is_finite() { value } else { 0.0 };
        let weight = |asset| or_zero(value(self.inputs[0], asset));
        let is_due = match rule {
            Rebalance::Every(bars) => book.turns.is_multiple_of(bars as u64),
            Rebalance::Drift(drift) => {
                let (ledger, assets) = (&book.ledgers[0], 0..book.assets());
                let sized = |asset| {
                    weight(asset) * self.size.map_or(1.0, |size| or_zero(value(size, asset)))
                };
                // A closed market has no weight today, and keeps its share.
                let share = |asset| match book.holding(asset) {
                    holding if holding.is_tradable() => sized(asset).abs(),
                    holding => (holding.held_stance() * holding.size).abs(),
                };
                let gross: f64 = assets.clone().map(share).sum();
                let (scale, equity) = ((ledger.leverage() / gross).min(1.0), ledger.equity());
                let gap = |asset| (scale * sized(asset) - ledger.weight(asset, equity)).abs();
                // Many small weights would otherwise never be bought at all.
                let allowed = if book.is_flat() { 0.0 } else { drift };
                let tradable = assets.filter(|&asset| book.holding(asset).is_tradable());
                tradable.map(gap).any(|gap| gap > allowed)
            }
        };
        book.rebalance(is_due, weight)
    }
}
