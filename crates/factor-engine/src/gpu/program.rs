//! A piece of work as a fixed list of transfers and kernels over numbered buffers, so that its
//! memory is known to the byte before it runs.

use std::collections::{HashMap, VecDeque};

use super::kernels::{Kernel, THREADS};
use crate::{plan::StepId, timeline::Axis};

/// WGPU allows 65,535 cubes along an axis.
const CUBES_AN_AXIS: usize = 1 << 15;
/// In bytes. No backend aligns its buffers to more.
const ALIGNMENT: usize = 512;

pub(super) type BufferId = usize;

/// What the host can upload.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Source {
    /// A column, or what an earlier pass kept.
    Step(StepId),
    Table(Option<String>),
    /// The two sides of the piece's [`Timeline`](crate::timeline::Timeline).
    Sources(Axis),
    Places(Axis),
}

pub(super) struct Launch {
    pub kernel: Kernel,
    #[cfg_attr(not(feature = "cuda"), expect(dead_code))]
    pub stream: usize,
    /// The inputs, then the outputs, which it may also read.
    pub buffers: Vec<BufferId>,
    pub scalars: Vec<u32>,
}

impl Launch {
    pub fn cubes(&self) -> [usize; 3] {
        let cubes = self.scalars[0].div_ceil(THREADS) as usize;
        let layers = cubes.div_ceil(CUBES_AN_AXIS);
        [cubes.div_ceil(layers), layers, 1]
    }
}

pub(super) enum Op {
    /// Always the first use of its buffer.
    Upload(Source, BufferId),
    Launch(Launch),
    Download(StepId, BufferId),
}

#[derive(Default)]
pub(super) struct Program {
    /// The words of each buffer.
    pub buffers: Vec<usize>,
    /// Done in this order, they give the right results.
    pub ops: Vec<Op>,
    /// The buffers that outlive the run, with the plan's results in their order.
    pub left: Vec<BufferId>,
    /// The most loop iterations of one thread.
    pub longest_loop: usize,
}

impl Program {
    /// The bytes that a buffer takes.
    pub fn size(&self, buffer: BufferId) -> usize {
        (4 * self.buffers[buffer]).next_multiple_of(ALIGNMENT)
    }

    pub fn bytes(&self) -> u64 {
        (0..self.buffers.len()).map(|buffer| self.size(buffer) as u64).sum()
    }
}

/// Hands out buffers, and uses spent ones again in a way that seldom makes a stream wait.
pub(super) struct Buffers {
    pub words: Vec<usize>,
    cells: usize,
    /// Buffers of a value for each cell, oldest first, with the stream that last used each.
    spent: VecDeque<(BufferId, Option<usize>)>,
    /// So many are left for other streams and downloads to finish with.
    resting: usize,
    scratch: HashMap<(usize, usize), BufferId>,
}

impl Buffers {
    pub fn new(cells: usize, streams: usize) -> Self {
        let (words, spent, scratch) = Default::default();
        Self { words, cells, spent, resting: 2 * streams, scratch }
    }

    pub fn fresh(&mut self, words: usize) -> BufferId {
        self.words.push(words);
        self.words.len() - 1
    }

    /// A buffer with a word for each cell.
    pub fn plane(&mut self, stream: usize) -> BufferId {
        let own = self.spent.iter().rposition(|&(_, last)| last == Some(stream));
        let rested = (self.spent.len() > self.resting).then_some(0);
        match own.or(rested).and_then(|index| self.spent.remove(index)) {
            Some((buffer, _)) => buffer,
            None => self.fresh(self.cells),
        }
    }

    /// Takes back a plane that was last used on `stream`, or else by a download.
    pub fn release(&mut self, plane: BufferId, stream: Option<usize>) {
        self.spent.push_back((plane, stream));
    }

    /// One of a stream's buffers for use within a step, which is as large as any step needs it.
    pub fn scratch(&mut self, stream: usize, number: usize, words: usize) -> BufferId {
        let buffer = *self.scratch.entry((stream, number)).or_insert(self.words.len());
        if buffer == self.words.len() {
            self.fresh(1);
        }
        self.words[buffer] = self.words[buffer].max(words);
        buffer
    }
}
