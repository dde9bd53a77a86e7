//! Trading a bundle one bar at a time.

mod checks;
mod saved;
mod targets;

use std::fmt;

use factor_engine::{Dtype, Stream};
use quantkiln_data::{Bar, Panel, Zone};
use serde::{Deserialize, Serialize};
pub use targets::{Target, Targets};

use crate::{
    Bundle, Error, FORECAST, Ledger, OHLC, Ohlc, Result,
    book::Book,
    error::require,
    playbook::{Decider, LiveForecast},
};

/// Takes one bar at a time and gives target positions. It places no orders.
///
/// It keeps books as a backtest would, so replaying history gives the backtest's targets. Tell it of
/// a [real fill](Self::fill) or a [split](Self::split) before the bar in which that happened.
///
/// ```
/// use quantkiln_trading::{Bundle, Costs, Live, Market, Playbook, data::Simulator};
///
/// let history = Simulator::new(100, 1).generate()?;
/// let market = Market::new(&history, Costs::default())?;
/// let bundle = Bundle::new(&Playbook::signal("close > sma(close, 20)")?, &market)?;
/// let mut live = Live::warmed_up(&bundle, &history)?;
///
/// let (tomorrow, price) = (history.times()[99] + 86_400_000_000_000, [1e6]);
/// let bar = ["open", "high", "low", "close"].map(|name| (name, &price[..]));
/// let targets = live.push(tomorrow, &bar)?.expect("the bar is new");
/// assert_eq!(targets.assets[0].position, 1.0);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Live {
    bundle: Bundle,
    /// No rows: the symbols, groups and zone.
    layout: Panel,
    stream: Stream,
    decider: Decider,
    forecast: Option<Box<dyn LiveForecast>>,
    state: State,
    /// Whether a model failed halfway through a bar.
    broken: bool,
}

/// A row's time, and for each of the bundle's columns a value for each asset.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Row {
    time: i64,
    columns: Vec<Vec<Option<f64>>>,
}

#[derive(Clone, Serialize, Deserialize)]
struct State {
    book: Book,
    /// The product of each asset's splits. The factors go on in the prices from before them.
    splits: Vec<f64>,
    latest: Option<Row>,
    /// The row that [`Live::offer`] is filling, and the assets that it has.
    filling: Option<(Row, Vec<bool>)>,
}

impl Live {
    /// A session on these symbols with no history, in cash. It decides from its first bar.
    pub fn new(bundle: &Bundle, symbols: &[String]) -> Result<Self> {
        Self::on(bundle, bundle.accept(&bundle.layout(symbols)?)?)
    }

    /// A session on the symbols of `history`, which has taken in those bars without trading.
    pub fn warmed_up(bundle: &Bundle, history: &Panel) -> Result<Self> {
        let (history, playbook) = (bundle.accept(history)?, bundle.playbook());
        let mut live = Self::on(bundle, history.slice_rows(0..0)?)?;
        let forecasts =
            playbook.forecast.as_ref().map(|model| model.column(&history)).transpose()?;
        let columns = bundle
            .columns()
            .iter()
            .map(|name| history.require(name))
            .collect::<Result<Vec<_>, _>>()?;
        for (row, &time) in history.times().iter().enumerate() {
            let cells = row * history.assets()..(row + 1) * history.assets();
            let row = Row::new(time, columns.iter().map(|column| &column[cells.clone()]));
            live.take(row, forecasts.as_ref().map(|column| &column[cells]), false)?;
        }
        Ok(live)
    }

    fn on(bundle: &Bundle, layout: Panel) -> Result<Self> {
        let (playbook, assets) = (bundle.playbook(), layout.assets());
        require(assets > 0, "a live session needs at least one symbol")?;
        let intraday = bundle.interval().is_some_and(|interval| interval.is_intraday());
        require(
            !intraday || bundle.rules().knows_future_closes(layout.zone()),
            "the bars give only offsets, so the session's close would be missed after a change of clocks; \
            make the strategy with a zone in its hours, as in `09:30-16:00 America/New_York`",
        )?;
        let forecast =
            playbook.forecast.as_ref().map(|model| model.live(&layout, intraday)).transpose()?;
        let inputs = if forecast.is_some() {
            layout.clone().with_column(FORECAST, [])?
        } else {
            layout.clone()
        };
        let book = Book::new(assets, playbook.accounts(), bundle.costs(), bundle.rules())?;
        Ok(Self {
            stream: Stream::new(&playbook.formulas, &inputs, Dtype::F64)?,
            decider: Decider::new(playbook, assets)?,
            state: State { book, splits: vec![1.0; assets], latest: None, filling: None },
            bundle: bundle.clone(),
            broken: false,
            forecast,
            layout,
        })
    }

    /// The assets, in the order of a bar's values and of the targets.
    pub fn symbols(&self) -> &[String] {
        self.layout.symbols()
    }

    /// The zone of its bars, if their times are UTC. It is the history's, or else the bundle's.
    pub fn zone(&self) -> Option<&Zone> {
        self.layout.zone()
    }

    /// The time of the latest bar.
    pub fn last_time(&self) -> Option<i64> {
        self.state.latest.as_ref().map(|row| row.time)
    }

    /// Takes a finished bar: for each of the [bundle's columns](Bundle::columns), a value for every
    /// asset, with NaN for one that has none.
    ///
    /// The latest bar over again gives `None`. One with other values, an earlier one, one of another
    /// length and one with impossible prices are each an error, and change nothing.
    pub fn push(&mut self, time: i64, columns: &[(&str, &[f64])]) -> Result<Option<Targets>> {
        require(self.state.filling.is_none(), "offered bars are waiting; flush them first")?;
        let find = |name: &String| match columns
            .iter()
            .find(|(given, _)| given.eq_ignore_ascii_case(name))
        {
            Some(&(_, values)) if values.len() == self.symbols().len() => Ok(values),
            _ => Err(Error::Rejected(format!(
                "the bar needs the column `{name}`, with a value for each symbol"
            ))),
        };
        let columns: Vec<&[f64]> = self.bundle.columns().iter().map(find).collect::<Result<_>>()?;
        for asset in 0..self.symbols().len() {
            self.check_values(
                time,
                asset,
                &columns.iter().map(|column| column[asset]).collect::<Vec<_>>(),
            )?;
        }
        let row = Row::new(time, columns.into_iter());
        if self.state.latest.as_ref() == Some(&row) {
            return Ok(None);
        }
        self.check_time(time, self.last_time())?;
        self.decide(row).map(Some)
    }

    /// Takes one asset's bar, as from a [`BarParser`](quantkiln_data::BarParser), and gives the
    /// targets of each row that this completes. A row is complete when every symbol has come, or when
    /// a later bar does. Repeats and refusals are as for [`push`](Self::push).
    pub fn offer(&mut self, bar: &Bar) -> Result<Vec<Targets>> {
        let (time, (asset, values)) = (bar.time(), self.read(bar)?);
        let given: Vec<_> = values.iter().map(|&value| present(value)).collect();
        let is_repeat = |row: &Row| {
            row.time == time && row.columns.iter().map(|own| own[asset]).eq(given.clone())
        };
        let (mut done, assets) = (Vec::new(), self.symbols().len());
        match &self.state.filling {
            _ if self.state.latest.as_ref().is_some_and(is_repeat) => return Ok(done),
            Some((row, has)) if has[asset] && is_repeat(row) => return Ok(done),
            Some((row, has)) if row.time == time && !has[asset] => {}
            filling => {
                self.check_time(
                    time,
                    filling.as_ref().map(|(row, _)| row.time).or(self.last_time()),
                )?;
                done.extend(self.flush()?);
            }
        }
        let empty =
            || (Row { time, columns: vec![vec![None; assets]; given.len()] }, vec![false; assets]);
        let (row, has) = self.state.filling.get_or_insert_with(empty);
        row.columns.iter_mut().zip(&given).for_each(|(column, &value)| column[asset] = value);
        has[asset] = true;
        if has.iter().zip(self.state.book.holdings()).all(|(&has, holding)| has || holding.delisted)
        {
            done.extend(self.flush()?);
        }
        Ok(done)
    }

    /// Decides on the row that [`offer`](Self::offer) is filling, without the symbols that it lacks.
    pub fn flush(&mut self) -> Result<Option<Targets>> {
        self.state.filling.take().map(|(row, _)| self.decide(row)).transpose()
    }

    /// Books a real purchase, or with negative `units` a sale, in place of the one that the session
    /// would assume at the next open. `fee` is all of its costs. With 0 units, the order failed.
    pub fn fill(&mut self, symbol: &str, units: f64, price: f64, fee: f64) -> Result<()> {
        let (ledger, place) = self.state.book.ledger_of(self.asset(symbol)?);
        ledger.book_fill(place, units, price, fee)
    }

    /// Says that each unit becomes `ratio` units from the next bar on. The books change to the new
    /// prices, and the factors go on in the old, so that they see no jump.
    pub fn split(&mut self, symbol: &str, ratio: f64) -> Result<()> {
        let asset = self.asset(symbol)?;
        let is_waiting = self.state.filling.as_ref().is_some_and(|(_, has)| has[asset]);
        require(!is_waiting, "a bar from before the split is waiting; flush it first")?;
        let (ledger, place) = self.state.book.ledger_of(asset);
        ledger.split(place, ratio)?;
        self.state.splits[asset] *= ratio;
        Ok(())
    }

    /// Closes an asset at its last price, and neither trades it nor waits for its bars again.
    pub fn delist(&mut self, symbol: &str) -> Result<()> {
        let (ledger, place) = self.state.book.ledger_of(self.asset(symbol)?);
        ledger.delist(place)
    }

    fn decide(&mut self, row: Row) -> Result<Targets> {
        let (time, skipped_bars) = (row.time, self.skipped_bars(row.time));
        self.take(row, None, true)?;
        let book = &self.state.book;
        let target = |((position, units), holding): ((f64, f64), &crate::ledger::Holding)| {
            let (stop, target) = match () {
                _ if units == 0.0 => (None, None),
                _ if units * holding.units > 0.0 => (holding.stop, holding.target),
                _ => self.bundle.rules().terms.levels(holding.last_price, units.signum()),
            };
            let stop = holding.order.and_then(|order| order.stop).or(stop);
            let target = holding.order.and_then(|order| order.target).or(target);
            Target { position, units, held: holding.units, stop, target }
        };
        let assets = book.aims().zip(book.holdings()).map(target).collect();
        Ok(Targets { time, assets, equity: book.total(Ledger::equity), skipped_bars })
    }

    /// Takes in a row that has passed the checks.
    fn take(&mut self, row: Row, known_forecast: Option<&[f64]>, trades: bool) -> Result<()> {
        self.require_whole()?;
        self.broken = true;
        let (time, before, names) = (row.time, self.last_time(), self.bundle.columns());
        let State { book, splits, latest, .. } = &mut self.state;
        let places = OHLC.map(|wanted| names.iter().position(|name| name == wanted));
        let prices = |asset: usize| {
            places.map(|place| place.and_then(|at| row.columns[at][asset]).unwrap_or(f64::NAN))
        };

        let continued = |(name, column): (&String, &Vec<Option<f64>>)| -> Vec<f64> {
            let is_price = OHLC.contains(&name.as_str()) || name == "vwap";
            let power = i32::from(is_price) - i32::from(name == "volume");
            column
                .iter()
                .zip(&*splits)
                .map(|(value, split)| value.unwrap_or(f64::NAN) * split.powi(power))
                .collect()
        };
        let mut columns: Vec<Vec<f64>> = names.iter().zip(&row.columns).map(continued).collect();
        if let Some(forecast) = &mut self.forecast {
            let old_prices = splits
                .iter()
                .enumerate()
                .map(|(asset, split)| prices(asset).map(|price| price * split));
            columns.push(forecast.push(time, &old_prices.collect::<Vec<_>>(), known_forecast)?);
        }
        let names = names.iter().map(String::as_str).chain([FORECAST]);
        self.stream
            .push(time, &names.zip(columns.iter().map(Vec::as_slice)).collect::<Vec<_>>())?;

        let bar = |[open, high, low, close]: [f64; 4]| Ohlc::new(open, high, low, close);
        let bars: Vec<Ohlc> = (0..splits.len()).map(prices).map(bar).collect();
        let phase =
            self.bundle.rules().phase(time, before, self.bundle.interval(), self.layout.zone());
        let width = book.width();
        book.ledgers
            .iter_mut()
            .zip(bars.chunks(width))
            .for_each(|(ledger, bars)| ledger.step(time, bars, phase));

        let formulas = &self.bundle.playbook().formulas;
        let factors: Vec<&[f64]> =
            formulas.names().filter_map(|name| self.stream.values(name)).collect();
        let value = |factor: usize, asset: usize| factors[factor][asset];
        if trades {
            self.decider.decide(&value, |asset| splits[asset], book)?;
            book.turns += 1;
        } else {
            self.decider.observe(&value);
        }
        (*latest, self.broken) = (Some(row), false);
        Ok(())
    }

    fn require_whole(&self) -> Result<()> {
        require(
            !self.broken,
            "a model failed within an earlier bar; load the session's last saved state",
        )
    }
}

fn present(value: f64) -> Option<f64> {
    value.is_finite().then_some(value)
}

impl Row {
    fn new<'a>(time: i64, columns: impl Iterator<Item = &'a [f64]>) -> Self {
        Self {
            time,
            columns: columns.map(|values| values.iter().copied().map(present).collect()).collect(),
        }
    }
}

impl fmt::Debug for Live {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Live")
            .field("symbols", &self.symbols())
            .field("last_time", &self.last_time())
            .finish_non_exhaustive()
    }
}
