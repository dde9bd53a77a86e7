use std::{ops::Range, sync::Arc};

use quantkiln_data::Panel;

use crate::{Costs, Error, Fill, Ledger, OHLC, Ohlc, Result, Rules, error::require, rules::Phase};

/// The prices that trades fill at, what they cost, and the account's rules. Clones share the prices.
#[derive(Clone, Debug)]
pub struct Market {
    bars: Panel,
    /// Laid out like a column. An environment reads a bar's four prices at once.
    prices: Arc<[Ohlc]>,
    costs: Costs,
    rules: Rules,
    /// For each row; empty unless the rules flatten.
    phases: Arc<[Phase]>,
    /// Assets, and from when they are gone.
    delistings: Vec<(usize, i64)>,
    periods_per_year: f64,
}

impl Market {
    /// A market on the `open` and `close` columns of `bars`, which should be adjusted prices. Stops
    /// and targets also see `high` and `low`, where there are any.
    pub fn new(bars: &Panel, costs: Costs) -> Result<Self> {
        bars.require("open")?;
        bars.require("close")?;
        require(bars.assets() > 0, "a market needs at least one asset")?;
        Rules::default().validate(costs)?;
        let columns = OHLC.map(|name| bars.column(name));
        let at = |cell: usize| {
            let [open, high, low, close] =
                columns.map(|prices| prices.map_or(f64::NAN, |p| p[cell]));
            Ohlc::new(open, high, low, close)
        };
        Ok(Self {
            prices: (0..bars.rows() * bars.assets()).map(at).collect(),
            periods_per_year: bars.periods_per_year(),
            bars: bars.clone(),
            costs,
            rules: Rules::default(),
            phases: Arc::default(),
            delistings: Vec::new(),
        })
    }

    /// Sets the cash, the units, the leverage cap and what closes a position.
    pub fn with_rules(self, rules: Rules) -> Result<Self> {
        rules.validate(self.costs)?;
        let (times, mut phases) = (self.bars.times(), Arc::default());
        if rules.flattens() {
            let interval = self.bars.interval();
            require(
                interval.is_some() || self.bars.is_daily(),
                "flattening needs bars of one length, to know which ends the session",
            )?;
            let before = |row: usize| Some(times[row.checked_sub(1)?]);
            let phase =
                |row: usize| rules.phase(times[row], before(row), interval, self.bars.zone());
            phases = (0..times.len()).map(phase).collect();
        }
        Ok(Self { rules, phases, ..self })
    }

    /// Declares that an asset is gone from `time` on. A position is then closed at its last price.
    pub fn with_delisting(mut self, symbol: &str, time: i64) -> Result<Self> {
        let asset = self.bars.symbols().iter().position(|known| known == symbol);
        let unknown = || Error::Invalid(format!("the market has no symbol `{symbol}`"));
        self.delistings.push((asset.ok_or_else(unknown)?, time));
        Ok(self)
    }

    /// The same market with nothing from row `end` on.
    pub fn before(&self, end: usize) -> Result<Self> {
        if end == self.bars.rows() {
            return Ok(self.clone());
        }
        let bars = self.bars.slice_rows(0..end)?;
        Ok(Self { periods_per_year: bars.periods_per_year(), bars, ..self.clone() })
    }

    /// The bars.
    pub fn bars(&self) -> &Panel {
        &self.bars
    }

    /// The costs.
    pub fn costs(&self) -> Costs {
        self.costs
    }

    /// The rules.
    pub fn rules(&self) -> &Rules {
        &self.rules
    }

    pub(crate) fn delistings(&self) -> &[(usize, i64)] {
        &self.delistings
    }

    pub(crate) fn periods_per_year(&self) -> f64 {
        self.periods_per_year
    }

    pub(crate) fn require_rows(&self, rows: &Range<usize>) -> Result<()> {
        require(rows.end <= self.bars.rows(), "the rows reach past the end of the bars")?;
        require(
            rows.len() >= 2,
            "at least two rows are needed: one to decide on and one to fill in",
        )
    }

    #[inline]
    pub(crate) fn prices(&self, row: usize, assets: Range<usize>) -> &[Ohlc] {
        &self.prices[row * self.bars.assets()..][assets]
    }

    /// Takes a ledger, whose assets start at `first`, through one row, and shows `see` its fills.
    #[inline]
    pub(crate) fn step(
        &self,
        ledger: &mut Ledger,
        first: usize,
        row: usize,
        mut see: impl FnMut(Fill),
    ) {
        let (width, time) = (ledger.holdings().len(), self.bars.times()[row]);
        let mut show = |fills: &[Fill]| {
            fills.iter().for_each(|&fill| see(Fill { time, asset: first + fill.asset, ..fill }))
        };
        for &(asset, from) in &self.delistings {
            if from <= time && (first..first + width).contains(&asset) {
                let shown = ledger.latest_fills().len();
                ledger.strike_off(asset - first);
                show(&ledger.latest_fills()[shown..]);
            }
        }
        let prices = self.prices(row, first..first + width);
        ledger.step(time, prices, self.phases.get(row).copied().unwrap_or_default());
        show(ledger.latest_fills());
    }
}
