//! Trades and quotes: a day at a time, or as bars.

pub(crate) mod bars;
mod cursor;
mod day;
mod outliers;
mod pending;
mod scan;
mod store;

pub use day::{TickDay, Ticks};
pub use outliers::tick_outliers;
pub use store::{TickStore, TickStream};

use crate::{
    Zone,
    read::{
        batch::{Batch, zone_of},
        plan::{Plan, Reading},
    },
};

/// The zone whose midnight divides a batch's ticks into days.
fn zone_for(batch: &Batch, plan: &Plan) -> Option<Zone> {
    plan.zone.clone().or_else(|| zone_of(batch.stamps()))
}

/// How many ticks are far from the one before them, of the same symbol.
pub(crate) fn jumps(batch: &Batch, plan: &Plan) -> usize {
    let columns = TickColumns::of(plan);
    let is_jump = |&row: &usize| {
        let (a, b) = (columns.price(batch, row - 1), columns.price(batch, row));
        batch.id(row - 1) == batch.id(row) && a.min(b) > 0.0 && a.max(b) > 1.5 * a.min(b)
    };
    (1..batch.len()).filter(is_jump).count()
}

/// Which of a batch's columns give a tick's price and size.
#[derive(Clone, Copy)]
struct TickColumns {
    /// The price twice, or the bid and the ask.
    price: [usize; 2],
    size: Option<usize>,
    contract: Option<usize>,
}

impl TickColumns {
    fn of(plan: &Plan) -> Self {
        let column = |name: &str| plan.values.iter().position(|value| value.name == name);
        let side = |name| column("price").or(column(name)).unwrap_or(0);
        let contract = plan.values.iter().position(|value| value.reading == Reading::Contract);
        Self { price: [side("bid"), side("ask")], size: column("size"), contract }
    }

    #[inline]
    fn price(self, batch: &Batch, row: usize) -> f64 {
        f64::midpoint(batch.values[self.price[0]][row], batch.values[self.price[1]][row])
    }

    #[inline]
    fn size(self, batch: &Batch, row: usize) -> Option<f64> {
        self.size.map(|column| batch.values[column][row])
    }
}
