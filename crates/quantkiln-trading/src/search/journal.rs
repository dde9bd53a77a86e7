//! The scores so far, on disk. A resumed search proposes the same candidates and finds them here.

use std::{collections::HashMap, path::Path};

use quantkiln_core::files::Format;
use serde::{Deserialize, Serialize};

use super::{Candidate, proposer::key};
use crate::{Error, Result};

const FORMAT: Format = Format::new("quantkiln-search", 1);

#[derive(Serialize, Deserialize)]
struct Saved<C> {
    /// A checksum of all that decides a candidate's score.
    identity: u32,
    candidates: C,
}

pub(super) struct Journal<'a> {
    path: &'a Path,
    identity: u32,
    known: HashMap<Vec<u64>, Candidate>,
}

impl<'a> Journal<'a> {
    pub fn open(path: &'a Path, identity: u32) -> Result<Self> {
        let saved: Saved<Vec<Candidate>> = match path.exists() {
            true => FORMAT.load(path)?,
            false => Saved { identity, candidates: Vec::new() },
        };
        if saved.identity != identity {
            return Err(Error::Invalid(format!(
                "{} is of another search: the formulas, parameters, objective, costs or data have changed; restore them, or delete it",
                path.display()
            )));
        }
        let known =
            saved.candidates.into_iter().map(|candidate| (key(&candidate.values), candidate));
        Ok(Self { path, identity, known: known.collect() })
    }

    pub fn find(&self, values: &[f64]) -> Option<Candidate> {
        self.known.get(&key(values)).cloned()
    }

    pub fn add(&mut self, candidates: &[Candidate]) -> Result<()> {
        let before = self.known.len();
        self.known
            .extend(candidates.iter().map(|candidate| (key(&candidate.values), candidate.clone())));
        if self.known.len() == before {
            return Ok(());
        }
        let mut candidates: Vec<_> = self.known.iter().collect();
        candidates.sort_by_key(|&(key, _)| key);
        let candidates: Vec<_> = candidates.into_iter().map(|(_, candidate)| candidate).collect();
        Ok(FORMAT.save(self.path, &Saved { identity: self.identity, candidates })?)
    }
}
