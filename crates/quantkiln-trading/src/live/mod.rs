//! Trading a bundle one bar at a time.

mod adjustment;
mod assumed;
mod bookings;
mod checks;
mod feed;
mod intake;
mod lock;
mod mind;
mod own;
mod quote;
mod repeats;
mod saved;
mod session;
mod takeover;
mod targets;
mod timetable;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fmt,
};

use assumed::Assumed;
pub use bookings::Booking;
use feed::{Feed, Split};
pub use lock::StateLock;
use mind::Mind;
use quantkiln_data::{Panel, Zone};
use quote::{Row, is_a_price_column};
use serde::{Deserialize, Serialize};
pub use session::{BarCounts, Notice, Session, SessionConfig};
pub use targets::{Target, Targets};

use crate::{
    Bundle, FUNDING, Ledger, OHLC, Ohlc, Result,
    book::Book,
    error::require,
    ledger::{Holding, traded},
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
    /// Each symbol's place, also by its lower case.
    places: HashMap<String, usize>,
    mind: Mind,
    /// The bundle's, once it has been needed.
    #[cfg(feature = "agents")]
    pub(crate) encoder: Option<tcn_rv::ticks::BarEncoder>,
    state: State,
    /// The symbols that the row being filled still waits for.
    awaited: usize,
    /// The times whose bars are not doubted.
    confirmed: BTreeSet<i64>,
    /// Whether a model failed halfway through a bar.
    broken: bool,
}

#[derive(Clone, Serialize, Deserialize)]
struct State {
    book: Book,
    feeds: Vec<Feed>,
    last_time: Option<i64>,
    /// The row that [`Live::offer`] is filling, and the assets that it has.
    filling: Option<(Row, Vec<bool>)>,
    /// By their identities.
    booked: BTreeMap<String, Booking>,
}

impl Live {
    /// A session on these symbols with no history, in cash. It decides from its first bar.
    pub fn new(bundle: &Bundle, symbols: &[String]) -> Result<Self> {
        Self::on(bundle, bundle.accept(&bundle.layout(symbols)?)?)
    }

    /// A session on the symbols of `history`, which has taken in those bars without trading.
    pub fn warmed_up(bundle: &Bundle, history: &Panel) -> Result<Self> {
        Self::warmed_up_after(bundle, history, &[])
    }

    /// With the splits that an earlier session was told of, by symbol.
    fn warmed_up_after(bundle: &Bundle, history: &Panel, splits: &[(&str, Split)]) -> Result<Self> {
        let (history, playbook) = (bundle.accept(history)?, bundle.playbook());
        let mut live = Self::on(bundle, history.slice_rows(0..0)?)?;
        let adjusted = if bundle.is_adjusted() { history.adjusted()? } else { history.clone() };
        // Forecasts made in bulk would not know of those splits.
        let model = playbook.forecast.as_ref().filter(|_| splits.is_empty());
        let forecasts = model.map(|model| model.column(&adjusted)).transpose()?;
        let splits: Vec<_> = splits
            .iter()
            .filter_map(|&(symbol, split)| Some((live.asset(symbol).ok()?, split)))
            .collect();
        for (row, &time) in history.times().iter().enumerate() {
            let cells = row * history.assets()..(row + 1) * history.assets();
            let quotes = live.quotes(|name| Some(&history.column(name)?[cells.clone()]))?;
            for &(asset, split) in &splits {
                live.state.feeds[asset].recall(split, time, &quotes[asset]);
            }
            let row = live.accept_all(time, &quotes);
            live.take(&row, forecasts.as_ref().map(|column| &column[cells]), false)?;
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
        if let Some(session) = bundle.rules().session().filter(|_| intraday) {
            session.require_zone(layout.zone())?;
        }
        let symbols = layout.symbols().iter().cloned().zip(0..assets);
        let lower =
            symbols.clone().rev().map(|(symbol, asset)| (symbol.to_ascii_lowercase(), asset));
        let state = State {
            book: Book::new(
                &vec![true; assets],
                playbook.accounts(),
                bundle.costs(),
                bundle.rules(),
            )?,
            feeds: vec![Feed::default(); assets],
            last_time: None,
            filling: None,
            booked: BTreeMap::new(),
        };
        Ok(Self {
            mind: Mind::new(bundle, &layout, intraday)?,
            #[cfg(feature = "agents")]
            encoder: None,
            places: lower.chain(symbols).collect(),
            bundle: bundle.clone(),
            awaited: 0,
            confirmed: BTreeSet::new(),
            broken: false,
            state,
            layout,
        })
    }

    /// The strategy that it trades.
    pub fn bundle(&self) -> &Bundle {
        &self.bundle
    }

    /// The assets, in the order of a bar's values and of the targets.
    pub fn symbols(&self) -> &[String] {
        self.layout.symbols()
    }

    /// Whether this is one of its symbols, in any case.
    pub fn trades(&self, symbol: &str) -> bool {
        self.asset(symbol).is_ok()
    }

    /// The zone of its bars, if their times are UTC. It is the history's, or else the bundle's.
    pub fn zone(&self) -> Option<&Zone> {
        self.layout.zone()
    }

    /// The time of the latest bar.
    pub fn last_time(&self) -> Option<i64> {
        self.state.last_time
    }

    fn decide(&mut self, row: &Row) -> Result<Targets> {
        self.take(row, None, true)?;
        self.confirmed.remove(&row.time);
        let State { book, feeds, .. } = &self.state;
        let target = |(((position, units), holding), feed): (((f64, f64), &Holding), &Feed)| {
            let (stop, target) = match () {
                _ if units == 0.0 => (None, None),
                _ if units * holding.units > 0.0 => (holding.stop, holding.target),
                _ => self.bundle.rules().terms.levels(holding.last_price, units.signum()),
            };
            let stop = holding.order.and_then(|order| order.stop).or(stop);
            let target = holding.order.and_then(|order| order.target).or(target);
            let skipped_bars = if feed.last_time == Some(row.time) { feed.skipped_bars } else { 0 };
            Target { position, units, held: holding.units, stop, target, skipped_bars }
        };
        let assets: Vec<_> = book.aims().zip(book.holdings()).zip(feeds).map(target).collect();
        let skipped_bars = assets.iter().map(|own| own.skipped_bars).max().unwrap_or(0);
        Ok(Targets { time: row.time, assets, equity: book.total(Ledger::equity), skipped_bars })
    }

    /// Takes in a row whose bars the feeds have accepted.
    fn take(&mut self, row: &Row, known_forecast: Option<&[f64]>, trades: bool) -> Result<()> {
        self.require_whole()?;
        self.broken = true;
        let places =
            OHLC.map(|wanted| self.bundle.columns().iter().position(|name| name == wanted));
        let of_asset = |asset: usize| {
            places.map(|place| place.and_then(|at| row.columns[at][asset]).unwrap_or(f64::NAN))
        };
        let prices: Vec<[f64; 4]> = (0..self.symbols().len()).map(of_asset).collect();
        self.compute(row, &prices, known_forecast)?;
        self.keep_books(row, &prices);

        let book = &mut self.state.book;
        if book.holdings().any(|holding| holding.priced) {
            self.mind.decide(&self.bundle, &self.layout, row.time, book, trades)?;
            book.turns += u64::from(trades);
        }
        (self.state.last_time, self.broken) = (Some(row.time), false);
        Ok(())
    }

    /// Gives the models and the factors a row, in adjusted prices.
    fn compute(
        &mut self,
        row: &Row,
        prices: &[[f64; 4]],
        known_forecast: Option<&[f64]>,
    ) -> Result<()> {
        let adjustments = self.state.feeds.iter().map(|feed| feed.adjustment);
        let scales: Vec<f64> = adjustments.clone().map(|own| own.scale / own.given).collect();
        let mut columns: Vec<(&str, Vec<f64>)> = Vec::new();
        for (name, values) in self.bundle.columns().iter().zip(&row.columns) {
            let cells = values.iter().map(|value| value.unwrap_or(f64::NAN)).zip(&scales);
            let values = match name.as_str() {
                "volume" => cells.map(|(volume, scale)| volume / scale).collect(),
                name if is_a_price_column(name) => {
                    cells.map(|(price, scale)| price * scale).collect()
                }
                _ => cells.map(|(value, _)| value).collect(),
            };
            columns.push((name, values));
        }
        for name in self.bundle.derived_prices() {
            let closes = prices.iter().map(|own| own[3]);
            let values = match name {
                "raw_close" => closes
                    .zip(adjustments.clone())
                    .map(|(close, own)| traded(close, own.given))
                    .collect(),
                _ => closes.zip(&scales).map(|(close, scale)| close * scale).collect(),
            };
            columns.push((name, values));
        }
        self.mind.compute(&self.bundle, row.time, columns, known_forecast)
    }

    /// Takes the accounts through a row, in traded prices.
    fn keep_books(&mut self, row: &Row, prices: &[[f64; 4]]) {
        let (State { book, feeds, .. }, mut bars) = (&mut self.state, Vec::new());
        let rates = self.bundle.columns().iter().position(|name| name == FUNDING);
        let rates = rates.filter(|_| self.bundle.costs().pays_funding());
        for (asset, feed) in feeds.iter_mut().enumerate() {
            let (ledger, place) = book.ledger_of(asset);
            ledger.rescale(place, feed.adjustment.scale);
            if feed.last_time == Some(row.time) {
                feed.assumed.clear();
            }
            let volume = row.volumes[asset].unwrap_or(f64::NAN);
            let bar =
                Ohlc::quoted(prices[asset], feed.adjustment.given, volume, &mut feed.has_volume);
            rates.and_then(|at| row.columns[at][asset]).inspect(|&rate| ledger.fund(place, rate));
            if ledger.minds_size() {
                ledger.quote(place, &bar, volume * feed.adjustment.given);
            }
            bars.push(bar);
        }
        let phase = self.bundle.rules().phase(row.time, self.bundle.interval(), self.layout.zone());
        let width = book.width();
        for ((ledger, bars), feeds) in
            book.ledgers.iter_mut().zip(bars.chunks(width)).zip(feeds.chunks_mut(width))
        {
            ledger.step(row.time, bars, phase);
            for fill in ledger.latest_fills() {
                feeds[fill.asset]
                    .assumed
                    .push(Assumed::new(fill, ledger.holdings()[fill.asset].stance));
            }
        }
    }

    fn require_whole(&self) -> Result<()> {
        require(
            !self.broken,
            "a model failed within an earlier bar; load the session's last saved state",
        )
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
