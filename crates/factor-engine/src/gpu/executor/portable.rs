//! Runs programs through a CubeCL client. That takes one stream: CubeCL orders its streams by when
//! a buffer was allocated, which says nothing about a buffer that is used again.
#![allow(unsafe_code, reason = "a kernel's arguments are raw buffers")]

use std::collections::{HashSet, VecDeque};

use cubecl::{
    bytes::Bytes,
    future::block_on,
    prelude::*,
    server::{Handle, ServerError},
    stream_id::StreamId,
};

use super::{Executor, failed, transfers, transfers_ahead};
use crate::{
    Error, Result,
    gpu::{
        host::Host,
        kernels::{Kernel, word_type},
        passes::Piece,
        program::{Launch, Op},
    },
    plan::StepId,
};

/// Clear of the numbers that CubeCL gives to the first threads. Each stream has its own pools.
const STREAM: StreamId = StreamId { value: 96 };

struct Portable<R: Runtime> {
    client: ComputeClient<R>,
}

pub(super) fn on<R: Runtime>(device: &R::Device) -> Box<dyn Executor> {
    Box::new(Portable { client: R::client(device) })
}

/// Allocates outside CubeCL's pools, whose pages can be many times as large as what is in them.
pub(super) fn exact<R: Runtime>(
    client: &ComputeClient<R>,
    allocate: impl FnOnce() -> Handle + Send,
) -> Result<Handle> {
    client.memory_persistent_allocation((), |()| allocate()).map_err(failed)
}

/// Hands a stream's dropped buffers back to the driver. A failed device has nothing to give.
pub(super) fn release<R: Runtime>(client: &ComputeClient<R>, stream: StreamId) {
    stream.executes(|| {
        if block_on(client.sync()).is_ok() {
            client.memory_cleanup();
            // The driver frees them in the stream's order, and another may need the room.
            let _ = block_on(client.sync());
        }
    });
}

/// Waits for a read of a step's values from some word on, and hands them to the host.
fn deliver(
    piece: &Piece,
    host: &mut Host,
    (id, first, read): (StepId, usize, impl Future<Output = Result<Vec<Bytes>, ServerError>>),
) -> Result<()> {
    let bytes = block_on(read).map_err(failed)?;
    host.take(piece, id, first, bytemuck::try_cast_slice(&bytes[0]).map_err(failed)?)
}

impl<R: Runtime> Portable<R> {
    fn launch(&self, launch: &Launch, buffers: Vec<Handle>) {
        let mut launcher = KernelLauncher::<R>::new(Kernel::options());
        for handle in buffers {
            let words = handle.size_in_used() as usize / size_of::<u32>();
            // SAFETY: the length is the buffer's own, and the launch below checks indices against it.
            launcher
                .register_array(unsafe { ArrayArg::from_raw_parts(handle, words) }, word_type());
        }
        launch.scalars.iter().for_each(|&scalar| launcher.register_scalar(scalar));
        let [x, y, z] = launch.cubes().map(|count| count as u32);
        let kernel = Kernel { counted: true, ..launch.kernel.clone() };
        launcher.launch(CubeCount::Static(x, y, z), kernel, &self.client);
    }

    fn perform(&self, piece: &Piece, host: &mut Host) -> Result<Vec<Handle>> {
        let (client, program) = (&self.client, &piece.program);
        let create =
            |words: &[u32]| exact(client, || client.create_from_slice(bytemuck::cast_slice(words)));
        let uploaded: HashSet<_> = (program.ops.iter())
            .filter_map(|op| if let Op::Upload(_, buffer) = op { Some(*buffer) } else { None })
            .collect();
        let (counter, mut launched) = (create(&[0])?, 0);
        // CubeCL uploads only into a new buffer, so until then the counter holds its place.
        let allocate = |(buffer, &words): (usize, &usize)| match uploaded.contains(&buffer) {
            true => Ok(counter.clone()),
            false => exact(client, || client.empty(4 * words)),
        };
        let mut buffers: Vec<_> =
            program.buffers.iter().enumerate().map(allocate).collect::<Result<_>>()?;

        let mut reads = VecDeque::new();
        for op in &program.ops {
            match op {
                Op::Upload(source, buffer) => {
                    let mut words = vec![0; program.buffers[*buffer]];
                    host.fill(piece, source, 0, &mut words);
                    buffers[*buffer] = create(&words)?;
                }
                Op::Launch(launch) => {
                    let handles = launch.buffers.iter().map(|&buffer| &buffers[buffer]);
                    self.launch(launch, handles.chain([&counter]).cloned().collect());
                    launched += 1;
                }
                Op::Download(id, buffer) => {
                    let words = program.buffers[*buffer];
                    for part in transfers(words) {
                        if reads.len() == transfers_ahead(words) {
                            reads.drain(..1).try_for_each(|read| deliver(piece, host, read))?;
                        }
                        let handle = buffers[*buffer].clone().offset_start(4 * part.start as u64);
                        let handle = handle.offset_end(4 * (words - part.end) as u64);
                        // The copy is queued now, before anything can overwrite the buffer.
                        reads.push_back((*id, part.start, client.read_async(vec![handle])));
                    }
                }
            }
        }
        reads.into_iter().try_for_each(|read| deliver(piece, host, read))?;

        // CubeCL only logs some failures, such as a refused allocation, and leaves stale values behind.
        let counted = client.read_one(counter).map_err(failed)?;
        let ran = counted.first_chunk().map_or(0, |&word| u32::from_ne_bytes(word));
        if ran != launched {
            return Err(Error::Device(format!(
                "the GPU ran {ran} of {launched} kernels, most likely for lack of memory; \
                 give the engine a smaller memory budget in a new process"
            )));
        }
        Ok(program.left.iter().map(|&buffer| buffers[buffer].clone()).collect())
    }
}

impl<R: Runtime> Executor for Portable<R> {
    fn streams(&self) -> usize {
        1
    }

    fn largest_buffer(&self) -> u64 {
        self.client.properties().memory.max_page_size
    }

    fn run(&self, piece: &Piece, host: &mut Host, owner: StreamId) -> Result<Vec<Handle>> {
        let stream = if piece.program.left.is_empty() { STREAM } else { owner };
        let left = stream.executes(|| self.perform(piece, host));
        release(&self.client, stream);
        left
    }

    fn release(&self, owner: StreamId) {
        release(&self.client, owner);
    }
}
