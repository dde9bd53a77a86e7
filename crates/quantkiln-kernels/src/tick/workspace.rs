//! The buffers for batches up to one size, and the steps over them that have been recorded.

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::Arc,
};

use super::NetworkPlan;
use crate::{
    Result,
    ops::{
        CHUNK_TICKS,
        adamw::FlatAdamW,
        encoder::{Encoder, EncoderPlan, Flat},
        head::Head,
    },
    program::{Allocate, Buffer, Executor, Recording},
};

/// A part of a step. The encoder's are for one count of rows.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Part {
    LayOut,
    Encode(usize),
    Predict,
    /// The loss, and back through the head.
    Score,
    Learn(usize),
}

pub(super) struct Workspace {
    pub encoder: Encoder,
    pub head: Head,
    recordings: HashMap<Part, Recording>,
}

impl Workspace {
    /// For batches of up to `chunks`, on an executor with these `parts`.
    pub fn new(
        plan: &NetworkPlan,
        chunks: usize,
        parts: usize,
        allocate: Allocate,
    ) -> Result<Self> {
        let (size, slice) = (plan.size, plan.slice.min(chunks));
        let parts = plan.learning.is_some_and(|learning| !learning.frozen).then_some(parts);
        let (precision, rows) = (plan.precision, slice * CHUNK_TICKS);
        Ok(Self {
            encoder: Encoder::new(
                EncoderPlan { size, precision, chunks: slice, rows, parts },
                allocate,
            )?,
            head: Head::new(size, chunks, allocate)?,
            recordings: HashMap::new(),
        })
    }

    /// The parts that go backwards need the optimiser.
    pub fn run(
        &mut self,
        part: Part,
        executor: &Arc<dyn Executor>,
        weights: &Buffer,
        optimizer: Option<&FlatAdamW>,
    ) -> Result<()> {
        let Self { encoder, head, recordings } = self;
        let vacant = match recordings.entry(part) {
            Entry::Occupied(recorded) => return recorded.get()(),
            Entry::Vacant(vacant) => vacant,
        };
        let optimizer = || optimizer.expect("the network was planned to learn");
        let steps = match part {
            Part::LayOut => encoder.lay_out(weights),
            Part::Encode(rows) => encoder.forward(rows, &head.chunk_sums),
            Part::Predict => head.forward(weights),
            Part::Score => head.backward(weights, optimizer(), encoder.plan.parts.is_none()),
            Part::Learn(rows) => {
                let of = Flat { parameters: &optimizer().gradient, sums: &head.of_chunk_sums };
                encoder.backward(rows, of)
            }
        };
        vacant.insert(executor.clone().record(steps)?)()
    }
}
