mod calendar;

use std::{ops::Range, sync::Arc};

use calendar::Calendar;
use quantkiln_data::{Panel, next_adjustment};

use crate::{
    Costs, Error, FUNDING, Fill, Ledger, OHLC, Ohlc, Result, Rules, error::require, rules::Phase,
};

/// The prices that trades fill at, what they cost, and the account's rules. Clones share the prices.
#[derive(Clone, Debug)]
pub struct Market {
    bars: Panel,
    /// As traded, laid out like a column. An environment reads a bar's four prices at once.
    prices: Arc<[Ohlc]>,
    /// The bars' prices over those; empty if they are the same.
    scales: Arc<[f64]>,
    calendar: Arc<Calendar>,
    costs: Costs,
    rules: Rules,
    /// For each row; empty unless the rules flatten.
    phases: Arc<[Phase]>,
    /// For each asset, the row from which it is gone.
    gone_from: Arc<[Option<usize>]>,
    /// Assets, and from when they were declared gone.
    delistings: Vec<(usize, i64)>,
    periods_per_year: f64,
    has_funding: bool,
}

impl Market {
    /// A market on the `open` and `close` columns of `bars`, which should be [adjusted](Panel::adjusted).
    /// Stops and targets also see `high` and `low`, and nothing fills in a bar with no `volume` and no
    /// move. Bars of different lengths are refused.
    pub fn new(bars: &Panel, costs: Costs) -> Result<Self> {
        bars.require("open")?;
        bars.require("close")?;
        require(bars.assets() > 0, "a market needs at least one asset")?;
        Rules::default().validate(costs)?;
        bars.require_one_length()?;
        let bars = bars.cleaned();
        let (prices, scales) = quotes(&bars);
        let calendar = Calendar::new(&prices, bars.assets());
        Ok(Self {
            gone_from: (0..bars.assets())
                .map(|asset| calendar.end_of(asset, bars.times()))
                .collect(),
            calendar: calendar.into(),
            periods_per_year: bars.periods_per_year(),
            has_funding: bars.column(FUNDING).is_some(),
            prices: prices.into(),
            scales: scales.into(),
            bars,
            costs,
            rules: Rules::default(),
            phases: Arc::default(),
            delistings: Vec::new(),
        })
    }

    /// Sets the cash, the units, the leverage cap and what closes a position.
    pub fn with_rules(self, rules: Rules) -> Result<Self> {
        rules.validate(self.costs)?;
        let (bars, mut phases) = (&self.bars, Arc::default());
        if let Some(session) = rules.session() {
            let interval = bars.interval();
            if !bars.is_daily() {
                session.require_zone(bars.zone())?;
                require(
                    interval.is_some(),
                    "flattening needs bars of one length, to know which ends the session",
                )?;
            }
            phases =
                bars.times().iter().map(|&time| rules.phase(time, interval, bars.zone())).collect();
        }
        Ok(Self { rules, phases, ..self })
    }

    /// Declares that an asset is gone from `time` on. A position is then closed at its last price, as
    /// it is where an asset's data ends and the others' goes on.
    pub fn with_delisting(mut self, symbol: &str, time: i64) -> Result<Self> {
        let asset = self.bars.symbols().iter().position(|known| known == symbol);
        let asset =
            asset.ok_or_else(|| Error::Invalid(format!("the market has no symbol `{symbol}`")))?;
        self.delistings.push((asset, time));
        let (row, gone) = (self.bars.row_at(time), &mut Arc::make_mut(&mut self.gone_from)[asset]);
        *gone = Some(gone.map_or(row, |ended| ended.min(row)));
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

    /// The bars, [cleaned](Panel::cleaned).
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

    pub(crate) fn with_costs(self, costs: Costs) -> Self {
        Self { costs, ..self }
    }

    /// With the same rows and prices, and other columns beside them.
    pub(crate) fn showing(&self, bars: Panel) -> Self {
        Self { bars, ..self.clone() }
    }

    /// With rules that it only has to show.
    pub(crate) fn keeping(self, rules: &Rules) -> Self {
        Self { rules: rules.clone(), ..self }
    }

    /// The costs that its account pays, to show and to know a run by.
    pub(crate) fn costs_in_effect(&self) -> Costs {
        self.costs.settled(self.rules.terms.cash).in_effect(self.has_funding)
    }

    /// If the bars have them, and they are paid.
    pub(crate) fn funding_rates(&self) -> Option<&[f64]> {
        (self.has_funding && self.costs.pays_funding()).then(|| self.bars.column(FUNDING))?
    }

    /// The bars' columns that those costs depend on.
    pub(crate) fn cost_columns(&self) -> impl Iterator<Item = &'static str> + use<> {
        let has_volume = self.bars.column("volume").is_some();
        let volume = (has_volume && self.costs_in_effect().minds_size()).then_some("volume");
        volume.into_iter().chain(self.funding_rates().map(|_| FUNDING))
    }

    pub(crate) fn delistings(&self) -> &[(usize, i64)] {
        &self.delistings
    }

    pub(crate) fn calendar(&self) -> &Calendar {
        &self.calendar
    }

    pub(crate) fn gone_from(&self, asset: usize) -> Option<usize> {
        self.gone_from[asset]
    }

    /// Whether each asset has a close in these rows.
    pub(crate) fn takes_part(&self, rows: &Range<usize>) -> Vec<bool> {
        let bars = |asset, row| self.calendar.bars_before(asset, row);
        (0..self.bars.assets())
            .map(|asset| bars(asset, rows.end) > bars(asset, rows.start))
            .collect()
    }

    #[inline]
    pub(crate) fn has_close(&self, row: usize, asset: usize) -> bool {
        !self.prices[row * self.bars.assets() + asset].close.is_nan()
    }

    pub(crate) fn periods_per_year(&self) -> f64 {
        self.periods_per_year
    }

    pub(crate) fn require_rows(&self, rows: &Range<usize>) -> Result<()> {
        require(rows.end <= self.bars.rows(), "the rows reach past the end of the bars")?;
        require(
            rows.len() >= 2 && self.calendar.open_rows(rows.clone()) >= 2,
            "at least two rows with prices are needed: one to decide on and one to fill in",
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
        for (place, gone_from) in self.gone_from[first..][..width].iter().enumerate() {
            if gone_from.is_some_and(|from| from <= row) && !ledger.holdings()[place].delisted {
                let shown = ledger.latest_fills().len();
                ledger.strike_off(place);
                show(&ledger.latest_fills()[shown..]);
            }
        }
        if !self.scales.is_empty() {
            let scales = &self.scales[row * self.bars.assets() + first..][..width];
            scales.iter().enumerate().for_each(|(place, &scale)| ledger.rescale(place, scale));
        }
        let prices = self.prices(row, first..first + width);
        if self.has_funding || ledger.minds_size() {
            self.quote(ledger, row * self.bars.assets() + first, prices);
        }
        ledger.step(time, prices, self.phases.get(row).copied().unwrap_or_default());
        show(ledger.latest_fills());
    }

    /// Gives a ledger the funding and the volume of the cells from `first` on.
    #[cold]
    fn quote(&self, ledger: &mut Ledger, first: usize, prices: &[Ohlc]) {
        let rates = self.funding_rates();
        let volumes = self.bars.column("volume").filter(|_| ledger.minds_size());
        for ((place, bar), cell) in prices.iter().enumerate().zip(first..) {
            rates.inspect(|rates| ledger.fund(place, rates[cell]));
            volumes.inspect(|own| {
                ledger.quote(place, bar, own[cell] * self.scales.get(cell).unwrap_or(&1.0))
            });
        }
    }
}

/// Each cell's traded prices, and its scale unless all are 1.
fn quotes(bars: &Panel) -> (Vec<Ohlc>, Vec<f64>) {
    let columns = OHLC.map(|name| bars.column(name));
    let [volume, raw_close] = ["volume", "raw_close"].map(|name| bars.column(name));
    let (mut prices, mut scales) = (Vec::with_capacity(bars.rows() * bars.assets()), Vec::new());
    let mut assets = vec![(1.0, false); bars.assets()];
    for cell in 0..bars.rows() * bars.assets() {
        let at = |column: Option<&[f64]>| column.map_or(f64::NAN, |values| values[cell]);
        let (given, (scale, has_volume)) = (columns.map(at), &mut assets[cell % bars.assets()]);
        *scale = next_adjustment(*scale, given[3] / at(raw_close));
        prices.push(Ohlc::quoted(given, *scale, at(volume), has_volume));
        scales.extend(raw_close.map(|_| *scale));
    }
    (prices, if scales.iter().all(|&scale| scale == 1.0) { Vec::new() } else { scales })
}
