//! The strategies that any other has to beat.

use rand::{RngExt, SeedableRng};

use crate::{Accounts, Backtest, Generator, Result, Strategy, Turn};

fn open_assets(turn: &Turn<'_>) -> Vec<usize> {
    (0..turn.symbols().len()).filter(|&asset| turn.has_bar(asset)).collect()
}

/// Never trades.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cash;

impl Strategy for Cash {
    fn decide(&mut self, _: &mut Turn<'_>) -> Result<()> {
        Ok(())
    }

    fn rests_until(&self, _: &Turn<'_>) -> usize {
        usize::MAX
    }
}

/// Buys every asset at its first chance, with an equal share of the capital, and keeps it.
#[derive(Clone, Copy, Debug, Default)]
pub struct BuyAndHold;

impl Strategy for BuyAndHold {
    fn decide(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        open_assets(turn).into_iter().try_for_each(|asset| turn.hold(asset, 1.0))
    }

    fn accounts(&self) -> Accounts {
        Accounts::Separate
    }
}

/// Holds the listed assets in equal weights.
#[derive(Clone, Debug)]
pub struct EqualWeight {
    bars: u64,
    /// As of the last rebalancing.
    listed: Vec<bool>,
    share: f64,
}

impl EqualWeight {
    /// Trades back to equal weights after this many bars, and at least one.
    pub fn every(bars: usize) -> Self {
        Self { bars: bars.max(1) as u64, listed: Vec::new(), share: 0.0 }
    }
}

impl Strategy for EqualWeight {
    fn decide(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        let is_due = turn.book.turns.is_multiple_of(self.bars);
        if is_due {
            let is_listed = |asset| !turn.value("close", asset, 0).is_nan();
            self.listed = (0..turn.symbols().len()).map(is_listed).collect();
            self.share = 1.0 / self.listed.iter().filter(|&&is| is).count().max(1) as f64;
        }
        turn.book.rebalance(is_due, |asset| if self.listed[asset] { self.share } else { 0.0 })
    }

    fn accounts(&self) -> Accounts {
        Accounts::Shared
    }
}

/// Holds each asset while it is above its close of some of its own bars ago.
#[derive(Clone, Debug)]
pub struct Momentum {
    /// For each asset, over again if there are more.
    bars: Vec<usize>,
}

impl Momentum {
    /// Looks back this many bars, and at least one.
    pub fn over(bars: usize) -> Self {
        Self::over_each(vec![bars])
    }

    pub(crate) fn over_each(bars: Vec<usize>) -> Self {
        Self { bars }
    }
}

impl Strategy for Momentum {
    fn decide(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        for asset in open_assets(turn) {
            let bars = self.bars[asset % self.bars.len()].max(1);
            let gain = turn.value("close", asset, 0) - turn.value("close", asset, bars);
            if !gain.is_nan() {
                turn.hold(asset, f64::from(gain > 0.0))?;
            }
        }
        Ok(())
    }
}

/// Enters and leaves at random, about as often, as long, as much and on the same sides as another
/// strategy.
#[derive(Clone, Debug)]
pub struct Random {
    rng: Generator,
    /// The chances of leaving on a bar, of entering on a flat one, and that an entry is short.
    chances: [f64; 3],
    /// The chance of entering on an asset's first bar. One that began flat would take long to catch up
    /// with a strategy that seldom trades.
    held_share: f64,
    has_begun: Vec<bool>,
    weight: f64,
    accounts: Accounts,
}

impl Random {
    /// Takes its habits from a backtest.
    pub fn like(other: &Backtest, seed: u64) -> Self {
        let count =
            |test: fn(f64) -> bool| other.own_targets().filter(|&aim| test(aim)).count() as f64;
        let (held, trades) = (count(|aim| aim != 0.0), other.metrics().trades as f64);
        let enter = trades / count(|aim| aim == 0.0).max(1.0);
        let chances = [trades / held.max(1.0), enter, count(|aim| aim < 0.0) / held.max(1.0)];
        let weight = other.own_targets().map(f64::abs).sum::<f64>() / held.max(1.0);
        let is_shared = other.account_returns().len() == 1;
        let accounts = if is_shared { Accounts::Shared } else { Accounts::Separate };
        let (rng, held_share) = (Generator::seed_from_u64(seed), held / count(|_| true));
        Self { rng, chances, held_share, has_begun: Vec::new(), weight, accounts }
    }
}

impl Strategy for Random {
    fn decide(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        self.has_begun.resize(turn.symbols().len(), false);
        for asset in open_assets(turn) {
            let mut chances = self.chances;
            if !std::mem::replace(&mut self.has_begun[asset], true) {
                chances[1] = self.held_share;
            }
            let [leave, enter, short] = chances.map(|chance| self.rng.random::<f64>() < chance);
            let flat = turn.position(asset) == 0.0;
            if flat && enter {
                turn.hold(asset, if short { -self.weight } else { self.weight })?;
            } else if !flat && leave {
                turn.hold(asset, 0.0)?;
            }
        }
        Ok(())
    }

    fn accounts(&self) -> Accounts {
        self.accounts
    }
}
