use quantkiln_data::Zone;
use serde::{Deserialize, Serialize};

use super::{GroupMove, States, Stream, VERSION, state::StepMemory};
use crate::{Dtype, Error, FactorSet, Result};

/// Everything that a [`Stream`] has taken in, to store beside other state. It restores on any CPU.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StreamState {
    version: u32,
    set: serde_json::Value,
    dtype: Dtype,
    symbols: Vec<String>,
    groups: Vec<(String, Vec<Option<String>>)>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    zones: Vec<Option<Zone>>,
    /// Assets, and the times after which they are delisted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    delisted: Vec<(usize, i64)>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    group_moves: Vec<GroupMove>,
    last_time: Option<i64>,
    latest: Vec<Vec<Option<f64>>>,
    steps: Vec<StepMemory>,
    /// Of the values in the steps. Each asset may have another number, so only this shows a loss.
    #[serde(default)]
    count: Option<usize>,
}

fn count_of(steps: &[StepMemory]) -> usize {
    steps.iter().flatten().flatten().map(Vec::len).sum()
}

impl Stream {
    /// A copy of the state, from which [`restore`](Self::restore) continues with the same bits.
    pub fn state(&self) -> StreamState {
        let labels = |name: &str| Some((name.to_owned(), self.layout.group(name)?.to_vec()));
        let present = |row: &Vec<f64>| row.iter().map(|&v| v.is_finite().then_some(v)).collect();
        let steps = match &self.states {
            States::F32(state) => state.memories(),
            States::F64(state) => state.memories(),
        };
        StreamState {
            version: VERSION,
            set: serde_json::to_value(&self.set).unwrap_or_default(),
            dtype: self.dtype(),
            symbols: self.symbols().to_vec(),
            groups: self.layout.group_names().filter_map(labels).collect(),
            zones: self.zones.clone(),
            delisted: self
                .last_times
                .iter()
                .copied()
                .enumerate()
                .filter(|&(_, time)| time < i64::MAX)
                .collect(),
            group_moves: self.moves.clone(),
            last_time: self.last_time,
            latest: self.latest.iter().map(present).collect(),
            count: Some(count_of(&steps)),
            steps,
        }
    }

    /// Continues from a state. Refuses one that comes from another set, or that is damaged.
    pub fn restore(set: &FactorSet, state: StreamState) -> Result<Self> {
        let StreamState {
            version,
            set: saved_set,
            dtype,
            symbols,
            groups,
            zones,
            delisted,
            group_moves,
            last_time,
            latest,
            steps,
            count,
        } = state;
        if version > VERSION {
            return Err(Error::Invalid(format!(
                "the stream's state has version {version}, and this release reads up to {VERSION}"
            )));
        }
        let set = set.as_saved(&saved_set).ok_or_else(|| {
            Error::Invalid("the stream's state was saved for other formulas or settings".into())
        })?;
        let mut stream = Self::empty(&set, symbols, groups, zones, dtype)?;
        let recalled = match &mut stream.states {
            States::F32(state) => state.restore(&set, &stream.layout, &steps, version < 3),
            States::F64(state) => state.restore(&set, &stream.layout, &steps, version < 3),
        };
        let assets = stream.symbols().len();
        if recalled.is_none()
            || delisted.iter().any(|&(asset, _)| asset >= assets)
            || group_moves
                .iter()
                .any(|(_, name, asset, _)| *asset >= assets || stream.layout.group(name).is_none())
            || stream.zones.len() != set.zones(&stream.layout).len()
            || count.is_some_and(|count| count != count_of(&steps))
            || !latest.iter().map(Vec::len).eq(stream.latest.iter().map(Vec::len))
        {
            return Err(Error::Invalid(
                "the stream's state is damaged: it does not fit its formulas".into(),
            ));
        }
        delisted.into_iter().for_each(|(asset, time)| stream.last_times[asset] = time);
        (stream.last_time, stream.moves) = (last_time, group_moves);
        stream.latest =
            latest.iter().map(|row| row.iter().map(|v| v.unwrap_or(f64::NAN)).collect()).collect();
        Ok(stream)
    }
}
