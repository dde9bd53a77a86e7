//! A live session on disk.

use std::path::Path;

use factor_engine::{Stream, StreamState};
use quantkiln_core::files::Format;
use quantkiln_data::Zone;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Live, Row, State};
use crate::{Bundle, Error, Result};

const FORMAT: Format = Format::new("quantkiln-live", 1);

#[derive(Serialize, Deserialize)]
struct Saved {
    /// The checksum of the bundle's file.
    bundle: u32,
    symbols: Vec<String>,
    zone: Option<Zone>,
    accounts: State,
    factors: StreamState,
    policy: Option<Value>,
    forecast: Option<Value>,
}

impl Live {
    /// Writes all of the session to one file, whole or not at all.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        self.require_whole()?;
        let saved = Saved {
            bundle: self.bundle.checksum(),
            symbols: self.symbols().to_vec(),
            zone: self.layout.zone().cloned(),
            accounts: self.state.clone(),
            factors: self.stream.state(),
            policy: self.decider.pilot.as_ref().map(|pilot| pilot.state()),
            forecast: self.forecast.as_ref().map(|forecast| forecast.state()),
        };
        Ok(FORMAT.save(path, &saved)?)
    }

    /// Goes on from a file that [`save`](Self::save) wrote for the same bundle.
    pub fn load(bundle: &Bundle, path: impl AsRef<Path>) -> Result<Self> {
        let (path, saved): (_, Saved) = (path.as_ref(), FORMAT.load(&path)?);
        if saved.bundle != bundle.checksum() {
            return Err(Error::Invalid(format!(
                "{} is the state of another strategy; give that one, or start with a new state file",
                path.display()
            )));
        }
        let mut live = Self::on(bundle, bundle.layout(&saved.symbols)?.with_zone(saved.zone))?;
        live.stream = Stream::restore(&bundle.playbook().formulas, saved.factors)
            .map_err(|cause| FORMAT.malformed(path, cause))?;
        let (assets, State { book, splits, latest, filling }) =
            (saved.symbols.len(), &saved.accounts);
        let is_whole = |row: &Row| {
            row.columns.iter().map(Vec::len).eq(bundle.columns().iter().map(|_| assets))
        };
        let widths = |book: &crate::book::Book| {
            book.ledgers.iter().map(|own| own.holdings().len()).collect::<Vec<_>>()
        };
        let fits = widths(book) == widths(&live.state.book)
            && splits.len() == assets
            && live.stream.symbols() == saved.symbols
            && latest.iter().all(is_whole)
            && filling.iter().all(|(row, has)| is_whole(row) && has.len() == assets);
        if !fits {
            return Err(FORMAT.malformed(path, "its parts do not fit its symbols").into());
        }
        live.state = saved.accounts;
        if let Some(pilot) = &mut live.decider.pilot {
            pilot.restore(saved.policy.unwrap_or_default())?;
        }
        if let Some(forecast) = &mut live.forecast {
            forecast.restore(saved.forecast.unwrap_or_default())?;
        }
        Ok(live)
    }
}
