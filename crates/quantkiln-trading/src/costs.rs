use std::fmt;

use crate::{Result, error::require};

const BASIS_POINT: f64 = 1e-4;

/// What trading costs. The default, 5 basis points a trade in all, suits liquid shares.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Costs {
    fee_bps: f64,
    spread_bps: f64,
    slippage_bps: f64,
    borrow_rate: f64,
    margin_rate: f64,
}

impl Default for Costs {
    fn default() -> Self {
        Self {
            fee_bps: 1.0,
            spread_bps: 4.0,
            slippage_bps: 2.0,
            borrow_rate: 0.01,
            margin_rate: 0.05,
        }
    }
}

impl Costs {
    /// Free trading, to see what the costs took.
    pub const NONE: Self = Self {
        fee_bps: 0.0,
        spread_bps: 0.0,
        slippage_bps: 0.0,
        borrow_rate: 0.0,
        margin_rate: 0.0,
    };

    /// Sets the fee, in basis points of the value traded (1).
    pub fn with_fee_bps(self, fee_bps: f64) -> Self {
        Self { fee_bps, ..self }
    }

    /// Sets the whole bid-ask spread, of which a trade pays half (4).
    pub fn with_spread_bps(self, spread_bps: f64) -> Self {
        Self { spread_bps, ..self }
    }

    /// Sets how far the price moves against a trade (2).
    pub fn with_slippage_bps(self, slippage_bps: f64) -> Self {
        Self { slippage_bps, ..self }
    }

    /// Sets the yearly cost of a short position, as a fraction of its value (0.01).
    pub fn with_borrow_rate(self, borrow_rate: f64) -> Self {
        Self { borrow_rate, ..self }
    }

    /// Sets the yearly interest on borrowed cash, which only leverage needs (0.05).
    pub fn with_margin_rate(self, margin_rate: f64) -> Self {
        Self { margin_rate, ..self }
    }

    /// The fraction of a trade's value that it costs.
    pub(crate) fn per_trade(self) -> f64 {
        (self.fee_bps + self.spread_bps / 2.0 + self.slippage_bps) * BASIS_POINT
    }

    /// The cost of a year with this much sold short and this much cash borrowed.
    pub(crate) fn of_a_year(self, short: f64, borrowed: f64) -> f64 {
        short * self.borrow_rate + borrowed * self.margin_rate
    }

    pub(crate) fn validate(self) -> Result<()> {
        let parts =
            [self.fee_bps, self.spread_bps, self.slippage_bps, self.borrow_rate, self.margin_rate];
        require(
            parts.iter().all(|part| part.is_finite() && *part >= 0.0),
            "costs must be finite and not negative",
        )?;
        require(
            self.per_trade() < 1.0,
            "a trade cannot cost all of its value; a basis point is 0.01%",
        )
    }
}

impl fmt::Display for Costs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if *self == Self::NONE {
            return f.write_str("no costs");
        }
        let Self { fee_bps, spread_bps, slippage_bps, .. } = self;
        let [borrow, margin] = [self.borrow_rate, self.margin_rate].map(|rate| rate * 100.0);
        write!(
            f,
            "a fee of {fee_bps} bp, half of a {spread_bps} bp spread and {slippage_bps} bp of slippage on each trade, {borrow:.2}% a year on shorts and {margin:.2}% on borrowed cash"
        )
    }
}
