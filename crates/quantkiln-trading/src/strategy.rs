//! The trait for a strategy of your own.

use std::ops::Range;

use crate::{FORECAST, Market, Order, Result, book::Book, error::require, ledger::is_price};

/// How a strategy's capital is divided.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Accounts {
    /// Each asset has its own account with an equal part of the capital. Money moves between them
    /// only when an asset lists, joins the universe or leaves.
    #[default]
    Separate,
    /// All assets are held in one account.
    Shared,
    /// Separate accounts, for a strategy that does not say. A backtest refuses it if its weights look
    /// like shares of one account, as each would be a share of a share.
    Unstated,
}

impl Accounts {
    /// A closure as a strategy, with its capital divided in this way.
    ///
    /// ```
    /// use quantkiln_trading::{Accounts, Costs, Market, Turn, backtest, data::Simulator};
    ///
    /// let market = Market::new(&Simulator::new(50, 4).generate()?, Costs::NONE)?;
    /// let quarters = |turn: &mut Turn<'_>| (0..4).try_for_each(|asset| turn.hold(asset, 0.25));
    /// assert!(backtest(&market, 0..50, &mut Accounts::Shared.of(quarters))?.metrics().exposure > 0.99);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn of<F: FnMut(&mut Turn<'_>) -> Result<()>>(self, decide: F) -> Divided<F> {
        Divided(self, decide)
    }
}

/// A closure with its [`Accounts`].
#[derive(Clone, Debug)]
pub struct Divided<F>(Accounts, F);

impl<F: FnMut(&mut Turn<'_>) -> Result<()>> Strategy for Divided<F> {
    fn decide(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        self.1(turn)
    }

    fn accounts(&self) -> Accounts {
        self.0
    }
}

/// Places orders on each bar's close. A closure over a [`Turn`] is one.
///
/// ```
/// use quantkiln_trading::{Costs, Market, Turn, backtest, data::Simulator};
///
/// let market = Market::new(&Simulator::new(100, 1).generate()?, Costs::default())?;
/// let mut follow_yesterday = |turn: &mut Turn<'_>| {
///     let rose = turn.value("close", 0, 0) > turn.value("close", 0, 1);
///     turn.hold(0, if rose { 1.0 } else { -1.0 })
/// };
/// assert!(backtest(&market, 0..100, &mut follow_yesterday)?.metrics().trades > 10);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub trait Strategy {
    /// Decides on one row, in which some asset has a close.
    fn decide(&mut self, turn: &mut Turn<'_>) -> Result<()>;

    /// Is called once before `rows` are traded, to compute in bulk. The market ends with those rows,
    /// so here, unlike in a [`Turn`], it is up to you to use no row early.
    fn start(&mut self, _market: &Market, _rows: Range<usize>) -> Result<()> {
        Ok(())
    }

    /// What its weights are shares of.
    fn accounts(&self) -> Accounts {
        Accounts::Unstated
    }

    /// The time of the last bar that it was fitted on, if it was. A result up to there is in sample.
    fn last_seen(&self) -> Option<i64> {
        None
    }

    /// Is asked after a decision that leaves nothing held or ordered. It may promise to open nothing
    /// before the row that it returns, and is then not shown the bars in between.
    fn rests_until(&self, _turn: &Turn<'_>) -> usize {
        0
    }

    /// What it remembers between bars, in any text. A [live session](crate::Playbook::own) saves that.
    fn state(&self) -> String {
        String::new()
    }

    /// Goes on from a [`state`](Self::state) that was not empty.
    fn restore(&mut self, _state: &str) -> Result<()> {
        Ok(())
    }
}

impl<F: FnMut(&mut Turn<'_>) -> Result<()>> Strategy for F {
    fn decide(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        self(turn)
    }
}

/// One bar's close: the past, the positions, and where orders go. It shows no later bar.
#[derive(Debug)]
pub struct Turn<'a> {
    pub(crate) market: &'a Market,
    pub(crate) row: usize,
    pub(crate) book: &'a mut Book,
}

impl Turn<'_> {
    /// The bar's row in the market.
    pub fn row(&self) -> usize {
        self.row
    }

    /// The bar's time.
    pub fn time(&self) -> i64 {
        self.market.bars().times()[self.row]
    }

    /// The assets' symbols. An asset is known by its place among them.
    pub fn symbols(&self) -> &[String] {
        self.market.bars().symbols()
    }

    /// A column up to and with this bar, row by row.
    pub fn history(&self, column: &str) -> Result<&[f64]> {
        Ok(&self.market.bars().require(column)?[..(self.row + 1) * self.market.bars().assets()])
    }

    /// Whether the asset has a close in this row, and is in the universe. While its market is closed an
    /// order for it waits, and outside the universe one is dropped.
    pub fn has_bar(&self, asset: usize) -> bool {
        self.has(asset).is_ok() && self.book.holding(asset).is_tradable()
    }

    /// An asset's value so many of its own bars before its latest, or NaN if there is none or the asset
    /// is delisted. While its market is closed, the latest is that of an earlier row.
    pub fn value(&self, column: &str, asset: usize, bars_ago: usize) -> f64 {
        if self.has(asset).is_err() || self.book.holding(asset).delisted {
            return f64::NAN;
        }
        let (bars, row) =
            (self.market.bars(), self.market.calendar().row_before(asset, self.row, bars_ago));
        row.zip(bars.column(column))
            .map_or(f64::NAN, |(row, values)| values[row * bars.assets() + asset])
    }

    /// The weight that was ordered for what is now held; 0 if nothing is.
    pub fn position(&self, asset: usize) -> f64 {
        if self.has(asset).is_ok() { self.book.holding(asset).held_stance() } else { 0.0 }
    }

    /// What is held as a share of its account, after drift.
    pub fn weight(&self, asset: usize) -> f64 {
        if self.has(asset).is_ok() { self.book.weight(asset) } else { 0.0 }
    }

    /// The equity of all accounts.
    pub fn equity(&self) -> f64 {
        self.book.total(crate::Ledger::equity)
    }

    /// Places an order for the next open. It trades from the drifted weight. Its levels are on the scale of
    /// the bars, adjusted or not.
    pub fn order(&mut self, asset: usize, order: Order) -> Result<()> {
        self.has(asset)?;
        self.book.order(asset, order)
    }

    /// Orders `weight` only if the last order that filled was for another. The units then stay as they
    /// are, and a position that a stop, a target or the longest hold has closed stays closed.
    pub fn hold(&mut self, asset: usize, weight: f64) -> Result<()> {
        self.has(asset)?;
        self.book.hold(asset, weight)
    }

    /// Moves the stop of what is held, from the next bar on.
    pub fn move_stop(&mut self, asset: usize, price: f64) -> Result<()> {
        self.has(asset)?;
        require(price.is_finite(), "a stop must be a finite price")?;
        let (ledger, place) = self.book.ledger_of(asset);
        ledger.move_stop(place, price);
        Ok(())
    }

    fn has(&self, asset: usize) -> Result<()> {
        require(asset < self.market.bars().assets(), "there is no such asset")
    }
}

/// Sizes a strategy of your own to a yearly volatility, by the market's column `forecast`. A
/// [`Playbook`](crate::Playbook::with_volatility_target) has this built in.
///
/// Each weight is multiplied by the target over the forecast, and again when what is held is a fifth
/// away from that. With no forecast, nothing is opened.
#[derive(Clone, Debug)]
pub struct VolatilityTarget<S> {
    strategy: S,
    target: f64,
}

impl<S: Strategy> VolatilityTarget<S> {
    /// `target` is a fraction, such as 0.1.
    pub fn new(strategy: S, target: f64) -> Result<Self> {
        require_volatility(target)?;
        Ok(Self { strategy, target })
    }
}

pub(crate) fn require_volatility(target: f64) -> Result<()> {
    require(is_price(target), "the volatility target must be a fraction above 0, such as 0.1")
}

impl<S: Strategy> Strategy for VolatilityTarget<S> {
    fn decide(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        self.strategy.decide(turn)?;
        let sizes: Vec<f64> = (0..turn.symbols().len())
            .map(|asset| self.target / turn.value(FORECAST, asset, 0))
            .collect();
        turn.book.resize(|asset, _| Some(sizes[asset]));
        Ok(())
    }

    fn start(&mut self, market: &Market, rows: Range<usize>) -> Result<()> {
        market.bars().require(FORECAST)?;
        self.strategy.start(market, rows)
    }

    fn accounts(&self) -> Accounts {
        self.strategy.accounts()
    }

    fn last_seen(&self) -> Option<i64> {
        self.strategy.last_seen()
    }

    fn rests_until(&self, turn: &Turn<'_>) -> usize {
        self.strategy.rests_until(turn)
    }

    fn state(&self) -> String {
        self.strategy.state()
    }

    fn restore(&mut self, state: &str) -> Result<()> {
        self.strategy.restore(state)
    }
}
