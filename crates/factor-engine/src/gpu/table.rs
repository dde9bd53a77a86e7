//! A grouping of the assets, as the kernels read it.

use super::kernels::THREADS;
use crate::plan::Grouping;

/// The members that each thread of a team reads, at least.
const MEMBERS_A_THREAD: usize = 4;

/// A row is laid out group by group, with the assets in no group as a last one. The first three
/// columns have a word for each position in it.
#[derive(Clone, Copy)]
pub(super) enum Column {
    Asset,
    /// Where the position's group starts.
    Start,
    /// Where it ends.
    End,
    /// Where each group starts, and then where the last ends.
    Bounds,
}

pub(super) struct Table {
    pub words: Vec<u32>,
    pub groups: usize,
    /// The assets that are in a group.
    pub grouped: usize,
    pub largest: usize,
}

impl Table {
    pub fn new(grouping: &Grouping) -> Self {
        let groups = grouping.members.iter().chain([&grouping.ungrouped]);
        let (mut columns, mut largest) = ([vec![], vec![], vec![], vec![0]], 0);
        let [assets, starts, ends, bounds] = &mut columns;
        for members in groups.filter(|members| !members.is_empty()) {
            let (start, end) = (assets.len(), assets.len() + members.len());
            assets.extend(members.iter().map(|&asset| asset as u32));
            starts.resize(end, start as u32);
            ends.resize(end, end as u32);
            bounds.push(end as u32);
            largest = largest.max(members.len());
        }
        let (groups, grouped) = (bounds.len() - 1, assets.len() - grouping.ungrouped.len());
        Self { words: columns.concat(), groups, grouped, largest }
    }

    /// A summary has `1 << bits` threads for each group: enough for the largest, unless many small
    /// ones would leave most threads idle.
    pub fn team_bits(&self) -> u32 {
        let assets = self.words[self.words.len() - 1] as usize;
        let threads = (self.largest / MEMBERS_A_THREAD).min(2 * assets / self.groups);
        threads.clamp(1, THREADS as usize).ilog2()
    }
}
