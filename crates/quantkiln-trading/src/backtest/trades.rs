//! From fills to round trips.

use serde::Serialize;

use super::Backtest;
use crate::Reason;

/// A position from its opening to its close.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Trade {
    /// The asset's place among the symbols.
    pub asset: usize,
    /// The time of the bar that opened it.
    pub entry_time: i64,
    /// The mean price of what was added to it.
    pub entry_price: f64,
    /// All the units that were added to it; negative for a short.
    pub units: f64,
    /// The time of the bar that closed it, and why; `None` if it is still open.
    pub exit: Option<(i64, Reason)>,
    /// The mean price of what was taken out, with any rest at the last close.
    pub exit_price: f64,
    /// Its fees, spread and slippage. The cost of borrowing is the account's, and is not in here.
    pub costs: f64,
    /// What it earned after those.
    pub profit: f64,
}

impl Backtest {
    /// Each position that was opened, in that order.
    pub fn trades(&self) -> Vec<Trade> {
        // The prices hold sums of value until the end.
        let (mut trades, mut open) =
            (Vec::<Trade>::new(), vec![None::<(usize, f64)>; self.last_prices.len()]);
        for fill in self.fills() {
            let (mut added, cost_a_unit) = (fill.units, fill.cost / fill.units.abs());
            if let Some((index, held)) =
                open[fill.asset].filter(|(_, held)| held * fill.units < 0.0)
            {
                let closes = fill.held * held <= 0.0;
                let (trade, taken) = (&mut trades[index], if closes { held } else { -fill.units });
                trade.exit_price += taken * fill.price;
                trade.costs += taken.abs() * cost_a_unit;
                trade.exit = closes.then_some((fill.time, fill.reason));
                open[fill.asset] = (!closes).then_some((index, fill.held));
                added = if closes { fill.held } else { 0.0 };
            }
            if added == 0.0 {
                continue;
            }
            let index = open[fill.asset].map_or(trades.len(), |(index, _)| index);
            if index == trades.len() {
                trades.push(Trade {
                    asset: fill.asset,
                    entry_time: fill.time,
                    entry_price: 0.0,
                    units: 0.0,
                    exit: None,
                    exit_price: 0.0,
                    costs: 0.0,
                    profit: 0.0,
                });
            }
            let trade = &mut trades[index];
            trade.units += added;
            trade.entry_price += added * fill.price;
            trade.costs += added.abs() * cost_a_unit;
            open[fill.asset] = Some((index, fill.held));
        }
        for (index, held) in open.into_iter().flatten() {
            trades[index].exit_price += held * self.last_prices[trades[index].asset];
        }
        for trade in &mut trades {
            trade.profit = trade.exit_price - trade.entry_price - trade.costs;
            trade.entry_price /= trade.units;
            trade.exit_price /= trade.units;
        }
        trades
    }
}
