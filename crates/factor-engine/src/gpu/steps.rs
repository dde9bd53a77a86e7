//! Runs steps on a rectangle of the panel that fits on the device.

use std::{
    collections::{HashMap, HashSet},
    ops::Range,
};

use cubecl::server::Handle;

use super::{
    kernels::Kind,
    queue::{Launch, Queue},
};
use crate::{
    Error, Result,
    ops::{Across, AcrossKind, Recurrence, Summary, Ties, Window, WindowKind, with_summary},
    plan::{Grouping, Groups, Plan, Step, StepId, Task},
};

/// A thread walks at most this many rows in one launch, which keeps it clear of watchdogs.
const ROWS_PER_LAUNCH: usize = 16_384;

/// CubeCL makes a stream wait for the values that it reads, but lets the stream that made them reuse
/// their buffer before that read has run. So this many spent buffers that other streams have read
/// are held, and then all streams are waited for.
pub(super) const MOST_HELD: usize = 8;

/// Values on the device, with the stream that makes them.
#[derive(Clone)]
pub(super) struct Resident {
    pub handle: Handle,
    pub stream: usize,
}

pub(super) struct Piece<'a> {
    queue: &'a dyn Queue,
    groups: &'a Groups,
    rows: usize,
    assets: usize,
    /// For each stream, the counter that its kernels raise, and its launches.
    counters: Vec<(Handle, u32)>,
    /// The stream of the step being launched.
    stream: usize,
    tables: HashMap<Option<String>, Handle>,
}

impl<'a> Piece<'a> {
    pub(super) fn new(
        queue: &'a dyn Queue,
        groups: &'a Groups,
        rows: usize,
        assets: usize,
        streams: usize,
    ) -> Self {
        let counters = (0..streams).map(|stream| (queue.upload(stream, &[0; 4]), 0)).collect();
        Self { queue, groups, rows, assets, counters, stream: 0, tables: HashMap::new() }
    }

    /// Launches `steps`, uploading through `fetch` each input that they do not make, once.
    /// Gives the values of the steps that `keep` picks.
    pub(super) fn run(
        mut self,
        plan: &Plan,
        steps: &[StepId],
        fetch: impl Fn(StepId) -> Vec<f32>,
        keep: impl Fn(StepId) -> bool,
    ) -> Result<HashMap<StepId, Resident>> {
        let last_reader: HashMap<StepId, StepId> = steps
            .iter()
            .flat_map(|&id| plan.steps[id].inputs.iter().map(move |&input| (input, id)))
            .collect();
        let mut values: HashMap<StepId, Resident> = HashMap::new();
        let (mut branches, mut lent, mut held) = (0, HashSet::<StepId>::new(), Vec::new());
        for &id in steps {
            let step = &plan.steps[id];
            // A chain stays on its stream; a second reader of a value starts a branch.
            let continues = |input: &&StepId| plan.steps[**input].readers[0] == id;
            self.stream =
                match step.inputs.iter().filter(continues).find_map(|input| values.get(input)) {
                    Some(input) => input.stream,
                    None => {
                        branches += 1;
                        (branches - 1) % self.counters.len()
                    }
                };
            for &input in &step.inputs {
                values.entry(input).or_insert_with(|| Resident {
                    handle: self.queue.upload(self.stream, bytemuck::cast_slice(&fetch(input))),
                    stream: self.stream,
                });
            }
            lent.extend(step.inputs.iter().filter(|input| values[input].stream != self.stream));
            let inputs: Vec<&Handle> =
                step.inputs.iter().map(|input| &values[input].handle).collect();
            let handle = self.step(step, &inputs);
            values.insert(id, Resident { handle, stream: self.stream });
            for input in
                step.inputs.iter().filter(|&&input| last_reader[&input] == id && !keep(input))
            {
                held.extend(values.remove(input).filter(|_| lent.contains(input)));
            }
            if held.len() >= MOST_HELD {
                self.verify()?;
                held.clear();
            }
        }
        self.verify()?;
        Ok(values)
    }

    /// A copy of `values` that is complete on return, so that the original may be dropped.
    pub(super) fn copy(&mut self, values: &Handle) -> Result<Handle> {
        let copy = self.map(Kind::Delay, &[values], &[1]);
        self.verify().map(|()| copy)
    }

    /// Waits for every stream. CubeCL only logs some failures, such as a refused allocation, and
    /// leaves stale values behind.
    fn verify(&self) -> Result<()> {
        for (stream, (counter, launched)) in self.counters.iter().enumerate() {
            let ran =
                self.queue.download(stream, counter, 1)?.first().map_or(0, |word| word.to_bits());
            if ran != *launched {
                return Err(Error::Device(format!(
                    "the GPU ran {ran} of {launched} kernels, most likely for lack of memory; \
                     give the engine a smaller memory budget in a new process"
                )));
            }
        }
        Ok(())
    }

    fn cells(&self) -> usize {
        self.rows * self.assets
    }

    fn allocate(&self, words: usize) -> Handle {
        self.queue.allocate(self.stream, words)
    }

    fn launch(
        &mut self,
        kind: Kind,
        threads: usize,
        inputs: &[&Handle],
        outputs: &[&Handle],
        settings: &[u32],
    ) {
        let (counter, launched) = &mut self.counters[self.stream];
        let launch = Launch {
            kind,
            threads,
            rows: self.rows,
            assets: self.assets,
            inputs,
            outputs,
            settings,
        };
        self.queue.launch(self.stream, launch, counter);
        *launched += 1;
    }

    /// A kernel with a thread for each cell, and one output.
    fn map(&mut self, kind: Kind, inputs: &[&Handle], settings: &[u32]) -> Handle {
        let out = self.allocate(self.cells());
        self.launch(kind, self.cells(), inputs, &[&out], settings);
        out
    }

    fn stretches(&self) -> impl Iterator<Item = Range<u32>> + use<> {
        let rows = self.rows;
        (0..rows)
            .step_by(ROWS_PER_LAUNCH)
            .map(move |start| start as u32..rows.min(start + ROWS_PER_LAUNCH) as u32)
    }

    fn step(&mut self, step: &Step, inputs: &[&Handle]) -> Handle {
        let pair = || [inputs[0], inputs[inputs.len() - 1]];
        match &step.task {
            Task::Fused(program) => {
                let constants: Vec<u32> = program.constants.iter().copied().map(bits).collect();
                self.map(Kind::Fused(program.instructions.clone()), inputs, &constants)
            }
            Task::Window(window) if window.own_rows => self.window_over_own_rows(*window, pair()),
            Task::Window(window) => self.window(*window, pair()),
            Task::Recurrence(op) => self.recurrence(*op, inputs[0]),
            Task::Across(across) => self.across(across, pair()),
            Task::Column(_) => unreachable!("columns are uploaded, not run"),
        }
    }

    fn window(&mut self, window: Window, inputs: [&Handle; 2]) -> Handle {
        let (rows, least) = (window.rows as u32, window.min_values as u32);
        match window.kind {
            WindowKind::Delay => self.map(Kind::Delay, &inputs[..1], &[rows]),
            WindowKind::Rank(style) => self.map(Kind::Scan(Some(style)), &inputs, &[rows, least]),
            WindowKind::MeanDistance => self.map(Kind::Scan(None), &inputs, &[rows, least]),
            WindowKind::Quantile(q) => {
                self.map(Kind::Quantile, &inputs, &[rows, least, bits(q.get())])
            }
            WindowKind::Summary(statistic) | WindowKind::Timed(statistic) => {
                let kind =
                    Kind::Merged { statistic, timed: matches!(window.kind, WindowKind::Timed(_)) };
                let planes = with_summary!(statistic, S => S::WORDS + 1);
                let (out, suffixes) =
                    (self.allocate(self.cells()), self.allocate(planes * self.cells()));
                // A window longer than the piece is one block, however long.
                let block = window.rows.min(self.rows);
                let threads = self.rows.div_ceil(block) * self.assets;
                self.launch(kind, threads, &inputs, &[&out, &suffixes], &[block as u32, least]);
                out
            }
            WindowKind::Custom(_) => unreachable!("the engine keeps custom functions on the CPU"),
        }
    }

    fn window_over_own_rows(&mut self, window: Window, inputs: [&Handle; 2]) -> Handle {
        let [x, y, places] = std::array::from_fn(|_| self.allocate(self.cells()));
        let (state, both) = (self.allocate(self.assets), window.needs_both_inputs());
        for rows in self.stretches() {
            self.launch(
                Kind::Pack { both },
                self.assets,
                &inputs,
                &[&x, &y, &places, &state],
                &[rows.start, rows.end],
            );
        }
        let packed = self.window(window, [&x, &y]);
        self.map(Kind::Unpack, &[&packed, &places], &[])
    }

    fn recurrence(&mut self, op: Recurrence, x: &Handle) -> Handle {
        let (out, state) = (self.allocate(self.cells()), self.allocate(2 * self.assets));
        let [alpha, seed] = op.parameters().map(bits);
        for rows in self.stretches() {
            self.launch(
                Kind::recurrence(op),
                self.assets,
                &[x],
                &[&out, &state],
                &[rows.start, rows.end, alpha, seed],
            );
        }
        out
    }

    fn across(&mut self, across: &Across, [x, y]: [&Handle; 2]) -> Handle {
        let grouping = self.groups.get(&across.group);
        let upload = || {
            self.queue
                .upload(self.stream, bytemuck::cast_slice(&group_table(grouping, self.assets)))
        };
        let table = &self.tables.entry(across.group.clone()).or_insert_with(upload).clone();
        match across.kind {
            AcrossKind::Summary(statistic) => {
                let (out, groups) = (self.allocate(self.cells()), grouping.members.len() + 1);
                self.launch(
                    Kind::AcrossSummary(statistic),
                    self.rows * groups,
                    &[x, y, table],
                    &[&out],
                    &[groups as u32],
                );
                out
            }
            AcrossKind::Rank(style) => {
                let distinct =
                    (style.ties == Ties::Dense).then(|| self.map(Kind::Distinct, &[x, table], &[]));
                self.map(Kind::AcrossRank(style), &[x, distinct.as_ref().unwrap_or(x), table], &[])
            }
            AcrossKind::Quantile(q) => {
                let sorted = self.map(Kind::Sort, &[x, table], &[]);
                self.map(Kind::AcrossQuantile, &[x, &sorted, table], &[bits(q.get())])
            }
        }
    }
}

fn bits(value: f64) -> u32 {
    (value as f32).to_bits()
}

/// Four columns of a word for each asset: the assets group by group, and for each asset where in
/// that list its group starts, where it is, and where its group ends. Then the groups' bounds, with
/// the assets in no group as a last one. Those assets' own entries are an empty range.
fn group_table(grouping: &Grouping, assets: usize) -> Vec<u32> {
    let mut table = vec![0; 4 * assets + 1];
    let mut start = 0;
    for (index, members) in grouping.members.iter().chain([&grouping.ungrouped]).enumerate() {
        let end = start + members.len();
        for (place, &asset) in (start..).zip(members) {
            table[place] = asset as u32;
            if index < grouping.members.len() {
                for (column, value) in [(1, start), (2, place), (3, end)] {
                    table[column * assets + asset] = value as u32;
                }
            }
        }
        table.push(end as u32);
        start = end;
    }
    table
}

/// The buffers of a piece's size that a step takes beside its inputs, and the largest of them.
pub(super) fn planes(step: &Step) -> (usize, usize) {
    match &step.task {
        Task::Window(window) => {
            let suffixes = match window.kind {
                WindowKind::Summary(s) | WindowKind::Timed(s) => {
                    with_summary!(s, S => S::WORDS + 1)
                }
                _ => 0,
            };
            (1 + suffixes + if window.own_rows { 4 } else { 0 }, suffixes.max(1))
        }
        Task::Across(_) => (2, 1),
        _ => (1, 1),
    }
}

/// The most loop iterations that one thread of a step makes.
pub(super) fn longest_loop(step: &Step, rows: usize, assets: usize) -> usize {
    match &step.task {
        Task::Window(window) => {
            let len = window.rows.min(rows);
            match window.kind {
                WindowKind::Delay => 0,
                WindowKind::Quantile(_) => 35 * (len + 2),
                WindowKind::Rank(style) if style.ties == Ties::Dense => len * (len + 7) / 2,
                _ => 2 * len,
            }
        }
        Task::Across(_) => 2 * assets,
        _ => 0,
    }
}
