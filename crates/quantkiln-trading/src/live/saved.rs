//! A live session on disk.

use std::path::Path;

use quantkiln_core::{RunFolder, files::Format, run_folder::names::LIVE_STATE};
use quantkiln_data::Zone;
use serde::{Deserialize, Serialize};

use super::{Live, State, StateLock, adjustment::Adjustment, feed::Feed, mind::Memory, quote::Row};
use crate::{
    Bundle, Error, Ledger, OwnCode, Result,
    book::{Allocation, Book},
    bundle::Code,
};

const FORMAT: Format = Format::new("quantkiln-live", 4);

#[derive(Serialize, Deserialize)]
struct Saved {
    /// The checksum of the bundle's file.
    bundle: u32,
    /// That file; version 1 has none.
    strategy: Option<String>,
    symbols: Vec<String>,
    zone: Option<Zone>,
    session: Option<State>,
    /// In place of `session` in version 1.
    #[serde(skip_serializing)]
    accounts: Option<FirstState>,
    #[serde(flatten)]
    memory: Memory,
}

#[derive(Deserialize)]
struct Carried {
    strategy: Option<String>,
}

#[derive(Deserialize)]
struct FirstState {
    book: Book,
    splits: Vec<f64>,
    latest: Option<Row>,
    filling: Option<(Row, Vec<bool>)>,
}

impl FirstState {
    fn migrated(self, bundle: &Bundle, zone: Option<&Zone>) -> Option<State> {
        let Self { mut book, splits, latest, mut filling } = self;
        let (last_time, mut feeds) = (latest.map(|row| row.time), Vec::new());
        let date =
            last_time.and_then(|time| bundle.rules().phase(time, bundle.interval(), zone).date);
        let mut splits = splits.into_iter();
        for ledger in &mut book.ledgers {
            for place in 0..ledger.holdings().len() {
                let holding = ledger.holding_mut(place);
                holding.scale = splits.next()?;
                // A real fill has just opened it, for the bar to come.
                holding.date = date.filter(|_| !holding.order_is_booked);
                let mut feed = Feed {
                    last_time: last_time.filter(|_| holding.priced),
                    last_close: Some(holding.last_price).filter(|&price| price != 0.0),
                    adjustment: Adjustment::in_adjusted_prices(holding.scale),
                    ..Feed::default()
                };
                let waiting =
                    filling.as_ref().filter(|(_, has)| has.get(feeds.len()) == Some(&true));
                feed.repeats.forget(waiting.map(|(row, _)| row.time).or(last_time));
                feeds.push(feed);
            }
        }
        filling.iter_mut().for_each(|(row, has)| row.volumes = vec![None; has.len()]);
        Some(State { last_time, filling, ..State::new(book, feeds) })
    }
}

impl Live {
    /// Writes all of the session, with its bundle, to one file, whole or not at all. It is refused
    /// while a [`StateLock`] holds the file.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        StateLock::take(path)?.save(self)
    }

    pub(super) fn write(&self, path: &Path) -> Result<()> {
        self.require_whole()?;
        let saved = Saved {
            bundle: self.bundle.checksum(),
            strategy: Some(self.bundle.text()),
            symbols: self.symbols().to_vec(),
            zone: self.layout.zone().cloned(),
            session: Some(self.state.clone()),
            accounts: None,
            memory: self.mind.memory(),
        };
        Ok(FORMAT.save(path, &saved)?)
    }

    /// The bundle that a saved session trades. A file of version 1 does not carry it.
    pub fn saved_bundle(path: impl AsRef<Path>) -> Result<Option<Bundle>> {
        let Carried { strategy } =
            FORMAT.load(RunFolder::find(&path, &[LIVE_STATE], "live session")?)?;
        strategy
            .map(|text| {
                Bundle::decode(text.into_bytes(), path.as_ref(), Code::Given(&OwnCode::default()))
            })
            .transpose()
    }

    /// Goes on from a file that [`save`](Self::save) wrote for the same bundle.
    pub fn load(bundle: &Bundle, path: impl AsRef<Path>) -> Result<Self> {
        let (path, saved): (_, Saved) =
            (path.as_ref(), FORMAT.load(RunFolder::find(&path, &[LIVE_STATE], "live session")?)?);
        if saved.bundle != bundle.checksum() {
            let remedy = match saved.strategy {
                Some(_) => "load it with `Live::saved_bundle`, and let the new one take over",
                None => "give that one, or start a new state file and set its positions",
            };
            let path = path.display();
            return Err(Error::Invalid(format!(
                "{path} is the state of another strategy; {remedy}"
            )));
        }
        let mut live = Self::on(bundle, bundle.layout(&saved.symbols)?.with_zone(saved.zone))?;
        live.mind.restore(bundle, saved.memory).map_err(|cause| FORMAT.malformed(path, cause))?;
        let mut state = saved.session.or_else(|| saved.accounts?.migrated(bundle, live.zone()));
        // Up to version 3 every account had its cash from the start, and keeps it.
        if let Some(State { book, .. }) =
            state.as_mut().filter(|state| state.book.allocations.is_empty())
        {
            let is_funded =
                |ledger: &Ledger| !ledger.holdings().iter().all(|holding| holding.delisted);
            book.allocations = book
                .ledgers
                .iter()
                .map(|ledger| Allocation::new(is_funded(ledger), ledger.equity()))
                .collect();
        }
        live.state = (state.filter(|state| live.fits(state)))
            .ok_or_else(|| FORMAT.malformed(path, "its parts do not fit its symbols"))?;
        live.count_awaited();
        Ok(live)
    }

    fn fits(&self, State { book, feeds, filling, .. }: &State) -> bool {
        let widths =
            |book: &Book| book.ledgers.iter().map(|own| own.holdings().len()).collect::<Vec<_>>();
        let is_whole = |(row, has): &(Row, Vec<bool>)| {
            let mut lengths = row.columns.iter().chain([&row.volumes]).map(Vec::len);
            row.columns.len() == self.bundle.columns().len()
                && has.len() == feeds.len()
                && lengths.all(|length| length == feeds.len())
        };
        widths(book) == widths(&self.state.book)
            && book.allocations.len() == book.ledgers.len()
            && feeds.len() == self.symbols().len()
            && filling.iter().all(is_whole)
    }
}
