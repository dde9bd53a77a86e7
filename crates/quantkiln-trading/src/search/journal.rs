//! The scores so far, on disk. A resumed search proposes the same candidates and finds them here.

use std::{collections::BTreeMap, path::Path, time::Instant};

use quantkiln_core::{
    Progress,
    files::{self, Format},
};
use serde::{Deserialize, Serialize};

use super::{Candidate, proposer::key};
use crate::{Error, Result};

const FORMAT: Format = Format::new("quantkiln-search", 3);

#[derive(Serialize, Deserialize)]
struct Saved<C> {
    /// A checksum of all that decides a candidate's score.
    identity: u32,
    /// Whether windows and orders kept to each asset's calendar, as in version 1 they did not.
    #[serde(default)]
    own_calendars: bool,
    /// Whether fills kept to the volume at any capital, and capital followed listings, as up to version 2 they did not.
    #[serde(default)]
    point_in_time: bool,
    candidates: C,
}

pub(super) struct Journal<'a> {
    path: &'a Path,
    identity: u32,
    known: BTreeMap<Vec<u64>, Candidate>,
    /// How many of them the file has, and when it is next to be written.
    saved: usize,
    due: Instant,
}

impl<'a> Journal<'a> {
    /// `first` is the identity under version 1, if that version's scores still hold for this search.
    pub fn open(
        path: &'a Path,
        identity: u32,
        first: Option<u32>,
        progress: &Progress,
    ) -> Result<Self> {
        let mut saved: Saved<Vec<Candidate>> = match path.exists() {
            true => FORMAT.load(path)?,
            false => {
                Saved { identity, own_calendars: true, point_in_time: true, candidates: Vec::new() }
            }
        };
        let (version, expected) =
            if saved.own_calendars { ("v2", Some(identity)) } else { ("v1", first) };
        if !(saved.own_calendars && saved.point_in_time)
            && Some(std::mem::replace(&mut saved.identity, identity)) != expected
        {
            let copy = path.with_added_extension(version);
            files::write_atomic(&copy, &files::read(path)?)?;
            progress.warn(&format!(
                "The journal's scores are of other data or of earlier rules for fills and closed markets, so they are \
                made again. The old ones are in {}.",
                copy.display()
            ));
            saved.candidates.clear();
        }
        if saved.identity != identity {
            return Err(Error::Invalid(format!(
                "{} is of another search: the formulas, parameters, objective, costs or data have changed; restore them, or delete it",
                path.display()
            )));
        }
        let known =
            saved.candidates.into_iter().map(|candidate| (key(&candidate.values), candidate));
        let known: BTreeMap<_, _> = known.collect();
        Ok(Self { path, identity, saved: known.len(), known, due: Instant::now() })
    }

    pub fn find(&self, values: &[f64]) -> Option<Candidate> {
        self.known.get(&key(values)).cloned()
    }

    pub fn add(&mut self, candidates: &[Candidate]) -> Result<()> {
        self.known
            .extend(candidates.iter().map(|candidate| (key(&candidate.values), candidate.clone())));
        if Instant::now() >= self.due { self.save() } else { Ok(()) }
    }

    pub fn save(&mut self) -> Result<()> {
        if self.known.len() > self.saved {
            let (started, candidates) = (Instant::now(), self.known.values().collect::<Vec<_>>());
            FORMAT.save(
                self.path,
                &Saved {
                    identity: self.identity,
                    own_calendars: true,
                    point_in_time: true,
                    candidates,
                },
            )?;
            // The file is written whole, so saving is held to a twentieth of the search's time.
            (self.saved, self.due) = (self.known.len(), started + 20 * started.elapsed());
        }
        Ok(())
    }
}
