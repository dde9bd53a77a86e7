use serde::Serialize;

/// What a [`Live`](crate::Live) session wants held after the next open.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Targets {
    /// The time of the bar that they were decided on.
    pub time: i64,
    /// One for each symbol.
    pub assets: Vec<Target>,
    /// The equity of the session's books at that close.
    pub equity: f64,
    /// The most [bars that any asset has skipped](Target::skipped_bars).
    pub skipped_bars: u64,
}

/// One asset's part of the [`Targets`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Target {
    /// The share of its account to hold, as in [`Backtest::targets`](crate::Backtest::targets).
    pub position: f64,
    /// That in units, at the last close. While it equals `held`, there is nothing to trade.
    pub units: f64,
    /// The units that the session takes to be held now.
    pub held: f64,
    /// The price at which to cut the loss. Until the order has filled, one from the rules is measured
    /// from the last close.
    pub stop: Option<f64>,
    /// The price at which to take the gain, likewise.
    pub target: Option<f64>,
    /// The bars that should have come since its last, and did not, by the times of the week at which
    /// it has traded. A holiday counts too.
    pub skipped_bars: u64,
}
