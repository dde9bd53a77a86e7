//! Runs programs on CUDA streams of our own, in one block of memory, with transfers beside the
//! kernels.
#![allow(unsafe_code, reason = "it calls the driver")]

use std::{
    collections::{HashMap, HashSet, VecDeque},
    ops::Range,
    sync::{LazyLock, Mutex, MutexGuard, PoisonError},
};

use cubecl::{
    cuda::{CudaDevice, CudaRuntime},
    future::block_on,
    prelude::*,
    server::Handle,
    stream_id::StreamId,
};
use quantkiln_kernels::{
    lanes::{Lanes, Loaded, Staging},
    program::ExecutorKind,
};
use rayon::prelude::*;

use super::{
    Executor, TRANSFER_WORDS, failed,
    order::{self, LANES, STREAMS},
    portable::exact,
    transfers, transfers_ahead,
};
use crate::{
    Error, Result,
    gpu::{host::Host, kernels::Kernel, passes::Piece, program::Op},
    plan::StepId,
};

/// Unless the environment asks for the portable executor.
pub(super) fn is_wanted() -> Result<bool> {
    let kind = ExecutorKind::from_env().map_err(|error| Error::Invalid(error.to_string()))?;
    Ok(kind != Some(ExecutorKind::Portable))
}

/// The kernels of each card.
type Kernels = HashMap<usize, HashMap<Kernel, Loaded>>;

fn loaded() -> MutexGuard<'static, Kernels> {
    static LOADED: LazyLock<Mutex<Kernels>> = LazyLock::new(Mutex::default);
    LOADED.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) struct Native {
    card: usize,
    client: ComputeClient<CudaRuntime>,
    state: Mutex<State>,
}

struct State {
    lanes: Lanes,
    /// Kept between runs, as pinning memory takes longer than filling it. Oldest transfer first.
    slots: VecDeque<Slot>,
    slot_words: usize,
}

struct Slot {
    staging: Staging,
    /// The download that is on its way into it.
    awaited: Option<(StepId, Range<usize>)>,
}

impl Slot {
    fn deliver(&mut self, piece: &Piece, host: &mut Host) -> Result<()> {
        let Some((id, part)) = self.awaited.take() else { return Ok(()) };
        host.take(piece, id, part.start, &self.staging.words().map_err(failed)?[..part.len()])
    }
}

impl Native {
    pub fn new(device: &CudaDevice) -> Result<Self> {
        let lanes = Lanes::new(device, LANES).map_err(failed)?;
        let state = Mutex::new(State { lanes, slots: VecDeque::new(), slot_words: 0 });
        Ok(Self { card: device.index, client: CudaRuntime::client(device), state })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Buffers of CubeCL's, with their addresses, that its stream has finished with.
    fn lend(&self, words: impl Iterator<Item = usize>) -> Result<Vec<(Handle, u64)>> {
        let handles: Vec<_> = words
            .map(|words| exact(&self.client, || self.client.empty(4 * words)))
            .collect::<Result<_>>()?;
        if !handles.is_empty() {
            block_on(self.client.sync()).map_err(failed)?;
        }
        let with_address = |handle: Handle| {
            let address = self.client.get_resource(handle.clone()).map_err(failed)?.resource().ptr;
            Ok((handle, address))
        };
        handles.into_iter().map(with_address).collect()
    }
}

impl State {
    /// A slot for a new transfer: a new one, or else the oldest once its download is taken in.
    fn next_slot(&mut self, piece: &Piece, host: &mut Host) -> Result<(&Lanes, &mut Slot)> {
        if self.slots.len() < transfers_ahead(self.slot_words) {
            let staging = self.lanes.staging(self.slot_words).map_err(failed)?;
            self.slots.push_front(Slot { staging, awaited: None });
        }
        self.slots[0].deliver(piece, host)?;
        self.slots.rotate_left(1);
        Ok((&self.lanes, self.slots.back_mut().expect("there is at least one")))
    }

    /// Queues every operation, and takes in every download.
    fn perform(
        &mut self,
        card: usize,
        piece: &Piece,
        host: &mut Host,
        addresses: &[u64],
    ) -> Result<()> {
        let (program, waits) = (&piece.program, order::waits(&piece.program));
        let awaited: HashSet<_> = waits.iter().flatten().collect();
        for (index, op) in program.ops.iter().enumerate() {
            let lane = order::lane(op);
            waits[index].iter().try_for_each(|&op| self.lanes.follow(lane, op)).map_err(failed)?;
            match op {
                Op::Launch(launch) => {
                    let (kernel, cubes) = (loaded()[&card][&launch.kernel], launch.cubes());
                    let buffers = launch.buffers.iter().map(|&buffer| addresses[buffer]).collect();
                    // SAFETY: the program sized its buffers for its kernels, and `run` keeps them
                    // until the lanes have finished.
                    unsafe { self.lanes.launch(lane, kernel, cubes, buffers, &launch.scalars) }
                        .map_err(failed)?;
                }
                Op::Upload(source, buffer) => {
                    for part in transfers(program.buffers[*buffer]) {
                        let (lanes, Slot { staging, .. }) = self.next_slot(piece, host)?;
                        let staged = &mut staging.words().map_err(failed)?[..part.len()];
                        host.fill(piece, source, part.start, staged);
                        let to = addresses[*buffer] + 4 * part.start as u64;
                        // SAFETY: the part lies in the buffer, which is kept as above.
                        unsafe { lanes.upload(lane, staging, to, part.len()) }.map_err(failed)?;
                    }
                }
                Op::Download(id, buffer) => {
                    for part in transfers(program.buffers[*buffer]) {
                        let (lanes, Slot { staging, awaited }) = self.next_slot(piece, host)?;
                        let from = addresses[*buffer] + 4 * part.start as u64;
                        // SAFETY: as for an upload.
                        unsafe { lanes.download(lane, from, staging, part.len()) }
                            .map_err(failed)?;
                        *awaited = Some((*id, part));
                    }
                }
            }
            if awaited.contains(&index) {
                self.lanes.signal(lane, index).map_err(failed)?;
            }
        }
        self.slots.iter_mut().try_for_each(|slot| slot.deliver(piece, host))
    }
}

impl Executor for Native {
    fn streams(&self) -> usize {
        STREAMS
    }

    fn largest_buffer(&self) -> u64 {
        self.client.properties().memory.max_page_size
    }

    /// Those that are new to the card are compiled on all cores.
    fn prepare(&self, pieces: &[&Piece]) -> Result<()> {
        let mut missing = HashSet::new();
        for op in pieces.iter().flat_map(|piece| &piece.program.ops) {
            if let Op::Launch(launch) = op
                && !loaded().entry(self.card).or_default().contains_key(&launch.kernel)
            {
                missing.insert(&launch.kernel);
            }
        }
        let lanes = &self.state().lanes;
        missing.into_iter().par_bridge().try_for_each(|kernel| {
            let function = lanes.load(&format!("{kernel:?}"), kernel.define()).map_err(failed)?;
            loaded().entry(self.card).or_default().insert(kernel.clone(), function);
            Ok(())
        })
    }

    fn run(&self, piece: &Piece, host: &mut Host, owner: StreamId) -> Result<Vec<Handle>> {
        let (state, program) = (&mut *self.state(), &piece.program);
        let moved = program.ops.iter().filter_map(|op| match op {
            Op::Upload(_, buffer) | Op::Download(_, buffer) => Some(program.buffers[*buffer]),
            Op::Launch(_) => None,
        });
        let slot_words = moved.max().unwrap_or(0).min(TRANSFER_WORDS);
        if slot_words > state.slot_words {
            (state.slots, state.slot_words) = (VecDeque::new(), slot_words);
        }
        // A run that failed may have left some.
        state.slots.iter_mut().for_each(|slot| slot.awaited = None);

        let left = owner
            .executes(|| self.lend(program.left.iter().map(|&buffer| program.buffers[buffer])))?;
        let lent: HashMap<_, _> =
            program.left.iter().zip(&left).map(|(&id, (_, at))| (id, *at)).collect();
        let ours = || (0..program.buffers.len()).filter(|buffer| !lent.contains_key(buffer));
        let bytes = ours().map(|buffer| program.size(buffer)).sum();
        let mut next = state.lanes.reserve(bytes).map_err(failed)?.ok_or_else(|| {
            Error::Memory(format!("the GPU has no {bytes} bytes free; lower the memory cap"))
        })?;
        let address = |buffer| {
            lent.get(&buffer).copied().unwrap_or_else(|| {
                next += program.size(buffer) as u64;
                next - program.size(buffer) as u64
            })
        };
        let addresses: Vec<_> = (0..program.buffers.len()).map(address).collect();
        let performed = state.perform(self.card, piece, host, &addresses);
        performed.and(state.lanes.finish().map_err(failed))?;
        Ok(left.into_iter().map(|(handle, _)| handle).collect())
    }

    fn release(&self, owner: StreamId) {
        super::portable::release(&self.client, owner);
    }
}
