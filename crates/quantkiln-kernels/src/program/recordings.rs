use std::{
    collections::{HashMap, hash_map::Entry},
    hash::Hash,
    sync::Arc,
};

use super::{Executor, Recording, Step};
use crate::Result;

/// Lists of steps by name, each recorded when it first runs.
pub(crate) struct Recordings<K>(HashMap<K, Recording>);

impl<K> Default for Recordings<K> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<K: Eq + Hash> Recordings<K> {
    pub fn run(
        &mut self,
        executor: &Arc<dyn Executor>,
        name: K,
        steps: impl FnOnce() -> Vec<Step>,
    ) -> Result<()> {
        match self.0.entry(name) {
            Entry::Occupied(recorded) => recorded.get()(),
            Entry::Vacant(vacant) => vacant.insert(executor.clone().record(steps())?)(),
        }
    }
}
