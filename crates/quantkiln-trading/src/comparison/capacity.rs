//! How a result falls as the capital grows.

use quantkiln_report::{Report, Table};
use serde::Serialize;

use super::{Comparison, presentation::percent};
use crate::{Backtest, Market, Result};

const CAPITALS: [(f64, &str); 6] = [
    (1e5, "100,000"),
    (1e6, "1 million"),
    (1e7, "10 million"),
    (1e8, "100 million"),
    (1e9, "1 billion"),
    (1e10, "10 billion"),
];

/// The same strategy with another starting capital.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct AtCapital {
    /// The starting cash.
    pub capital: f64,
    /// As in [`Metrics`](crate::Metrics).
    pub total_return: f64,
    /// Likewise.
    pub sharpe: f64,
    /// Likewise.
    pub costs_paid: f64,
    /// Likewise. It falls where orders cannot be filled.
    pub exposure: f64,
}

impl Comparison {
    /// Has `run` trade the market again with 100,000 to 10 billion. It pays the market's impact and keeps to
    /// its share of the volume, or else to the usual ones. Bars with no volume give nothing.
    pub fn with_capacity(
        self,
        market: &Market,
        mut run: impl FnMut(&Market) -> Result<Backtest>,
    ) -> Result<Self> {
        if !market.has_volume() {
            return Ok(self);
        }
        let costs = market.costs().at_size();
        let at = |(capital, _)| {
            let market = market.clone().with_costs(costs)?;
            let rules = market.rules().clone().with_cash(capital);
            let own = *run(&market.with_rules(rules)?)?.metrics();
            let crate::Metrics { total_return, sharpe, costs_paid, exposure, .. } = own;
            Ok(AtCapital { capital, total_return, sharpe, costs_paid, exposure })
        };
        Ok(Self { capacity: CAPITALS.into_iter().map(at).collect::<Result<_>>()?, ..self })
    }

    /// What [`with_capacity`](Self::with_capacity) found.
    pub fn capacity(&self) -> &[AtCapital] {
        &self.capacity
    }

    pub(super) fn add_capacity_to(&self, report: Report) -> Report {
        if self.capacity.is_empty() {
            return report;
        }
        let rows = self.capacity.iter().zip(CAPITALS).map(|(own, (_, name))| {
            let sharpe = format!("{:.2}", own.sharpe);
            [
                name.into(),
                percent(own.total_return),
                sharpe,
                percent(own.costs_paid),
                percent(own.exposure),
            ]
        });
        report
            .heading("With more capital")
            .paragraph(format!(
                "The same strategy with {}. The capital is in the prices' currency.",
                self.costs.at_size()
            ))
            .table(
                rows.fold(
                    Table::new(["Capital", "Return", "Sharpe", "Costs", "Exposure"]),
                    Table::row,
                ),
            )
    }
}
