//! Runs steps on a CUDA stream of our own: the same kernels, cuBLAS for the products, and a
//! recording as one graph. The memory is CubeCL's, which shares the card's primary context.
#![allow(unsafe_code, reason = "it calls the driver")]

mod blas;
mod compile;
mod driver;
pub mod lanes;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use blas::Blas;
pub(crate) use blas::without_cublas;
pub(crate) use compile::toolchain;
use cubecl::{
    cuda::{CudaDevice, CudaRuntime},
    future::block_on,
    prelude::*,
    server::Handle,
};
use driver::{Context, Event, Pinned, Stream};

use super::{Buffer, Executor, PIECE_WORDS, PIECES_AHEAD, Recording, Step, portable::exact, words};
use crate::{Error, Result};

/// What NVIDIA advises for Hopper. With its own, cuBLAS allocates nothing inside a graph.
const WORKSPACE_BYTES: usize = 32 << 20;

pub(crate) struct Native {
    memory: Source,
    /// A capture takes in whatever is put on the stream meanwhile, so one thread at a time uses it.
    queue: Mutex<Queue>,
}

struct Source {
    client: ComputeClient<CudaRuntime>,
    stream: Arc<Stream>,
}

struct Queue {
    blas: Blas,
    /// Uploads have a stream apart, so that they overlap the work before them.
    uploads: Stream,
    /// Used in turn.
    slots: Vec<Slot>,
}

/// Where a piece of an upload waits on each side.
struct Slot {
    host: Pinned,
    staged: Buffer,
    arrived: Event,
    used: Event,
}

struct Memory {
    address: u64,
    stream: Arc<Stream>,
    _handle: Handle,
}

impl Drop for Memory {
    /// CubeCL does not know our stream, and would hand out memory that is still being worked on.
    fn drop(&mut self) {
        let _ = self.stream.wait();
    }
}

fn address(buffer: &Buffer) -> u64 {
    buffer.memory::<Memory>().address
}

impl Source {
    fn adopt(&self, handle: Handle) -> Result<Buffer> {
        let address =
            self.client.get_resource(handle.clone()).map_err(Error::failed)?.resource().ptr;
        // Even its allocation is only queued on CubeCL's stream.
        block_on(self.client.sync()).map_err(Error::failed)?;
        let (bytes, stream) = (handle.size_in_used() as usize, self.stream.clone());
        Ok(Buffer::new(bytes, Memory { address, stream, _handle: handle }))
    }

    fn allocate(&self, bytes: usize) -> Result<Buffer> {
        self.adopt(exact(&self.client, bytes)?)
    }
}

impl Native {
    pub fn new(device: &CudaDevice) -> Result<Self> {
        let (library, client) = (blas::library(device.index)?, CudaRuntime::client(device));
        let context = Context::of(device.index)?;
        let memory = Source { client, stream: Arc::new(Stream::new(context)?) };
        let slot = |_| {
            Ok(Slot {
                host: Pinned::new(context, PIECE_WORDS)?,
                staged: memory.allocate(4 * PIECE_WORDS)?,
                arrived: Event::new(context)?,
                used: Event::new(context)?,
            })
        };
        let queue = Queue {
            blas: Blas::new(library, &memory.stream, memory.allocate(WORKSPACE_BYTES)?)?,
            uploads: Stream::new(context)?,
            slots: (0..PIECES_AHEAD).map(slot).collect::<Result<_>>()?,
        };
        Ok(Self { memory, queue: Mutex::new(queue) })
    }

    fn stream(&self) -> &Stream {
        &self.memory.stream
    }

    fn queue(&self) -> Result<MutexGuard<'_, Queue>> {
        self.stream().context.enter()?;
        Ok(self.queue.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn enqueue(&self, blas: &Blas, steps: &[Step], functions: &compile::Functions) -> Result<()> {
        steps.iter().try_for_each(|step| match step {
            Step::Launch(launch) => {
                let addresses = launch.buffers.iter().map(address).collect();
                self.stream().launch(functions.of(&launch.kernel), launch, addresses)
            }
            Step::Multiply(product) => {
                blas.multiply(product, product.buffers.each_ref().map(address))
            }
        })
    }
}

impl Drop for Native {
    fn drop(&mut self) {
        let _ = self.stream().wait();
    }
}

impl Executor for Native {
    fn allocate(&self, bytes: usize) -> Result<Buffer> {
        self.memory.allocate(bytes)
    }

    fn adopt(&self, handle: Handle) -> Result<Buffer> {
        self.memory.adopt(handle)
    }

    fn release(&self) {
        self.memory.client.memory_cleanup();
    }

    fn upload(&self, to: &Buffer, words: &[u32]) -> Result<()> {
        let Queue { blas, uploads, slots } = &mut *self.queue()?;
        for (index, piece) in words.chunks(PIECE_WORDS).enumerate() {
            slots.rotate_left(1);
            let slot = &mut slots[0];
            let copy = [words::copy(&slot.staged, to, index * PIECE_WORDS, piece.len())];
            let functions = compile::functions(self.stream().context, &copy)?;
            slot.used.wait()?;
            // SAFETY: `used` follows the slot's last upload, and its buffer holds a whole piece.
            unsafe { uploads.upload(&mut slot.host, piece, address(&slot.staged))? };
            uploads.signal(&slot.arrived)?;
            self.stream().follow(&slot.arrived)?;
            self.enqueue(blas, &copy, &functions)?;
            self.stream().signal(&slot.used)?;
        }
        Ok(())
    }

    fn download(&self, from: &Buffer) -> Result<Vec<u32>> {
        let _queue = self.queue()?;
        // SAFETY: the size is the buffer's own.
        unsafe { self.stream().download(address(from), from.bytes / 4) }
    }

    fn run(&self, steps: &[Step]) -> Result<()> {
        let queue = self.queue()?;
        self.enqueue(&queue.blas, steps, &compile::functions(self.stream().context, steps)?)
    }

    fn record(self: Arc<Self>, steps: Vec<Step>) -> Result<Recording> {
        let graph = {
            let queue = self.queue()?;
            let functions = compile::functions(self.stream().context, &steps)?;
            self.stream().capture(|| self.enqueue(&queue.blas, &steps, &functions))?
        };
        Ok(Box::new(move || {
            // The graph holds only the addresses of the steps' buffers.
            let (_buffers, _queue) = (&steps, self.queue()?);
            self.stream().replay(&graph)
        }))
    }

    fn wait(&self) -> Result<()> {
        let _queue = self.queue()?;
        self.stream().wait()
    }

    fn parts(&self) -> usize {
        1
    }
}
