//! A step of training as a fixed list of kernels and matrix products, over buffers that are
//! allocated once. Whatever changes from step to step lies in a buffer, so a list can be recorded
//! and replayed. Two executors run the same lists: a portable one, and one that is native to CUDA.

mod choice;
mod kernel;
#[cfg(feature = "cuda")]
pub(crate) mod native;
#[cfg(feature = "gpu")]
pub(crate) mod portable;
mod recordings;
mod words;

use std::{any::Any, fmt, sync::Arc};

#[cfg(test)]
pub(crate) use choice::rounding;
pub use choice::{Chosen, ExecutorKind};
pub(crate) use choice::{Trial, choose};
pub(crate) use kernel::{Kernel, Launch, Spec, THREADS, Word, flat, launch};
#[cfg(feature = "gpu")]
pub(crate) use kernel::{Low, Output, declare};
pub(crate) use recordings::Recordings;
pub(crate) use words::zero;

use crate::{Error, Precision, Result, backend::Handle};

/// Memory on a GPU, which only the executor that made it can use.
#[derive(Clone)]
pub(crate) struct Buffer {
    pub bytes: usize,
    memory: Arc<dyn Any + Send + Sync>,
}

impl Buffer {
    pub fn new(bytes: usize, memory: impl Any + Send + Sync) -> Self {
        Self { bytes, memory: Arc::new(memory) }
    }

    fn memory<M: Any>(&self) -> &M {
        self.memory.downcast_ref().expect("a buffer stays with its executor")
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer of {} bytes", self.bytes)
    }
}

/// Gives a buffer of so many bytes, with any contents.
pub(crate) type Allocate<'a> = &'a mut dyn FnMut(usize) -> Result<Buffer>;

/// Refuses data that no smaller batch would make room for.
pub(crate) fn require_allocation(
    handle: &Handle,
    bytes: usize,
    what: &str,
    remedy: &str,
) -> Result<()> {
    let Some(largest) = handle.largest_buffer().filter(|&largest| bytes as u64 > largest) else {
        return Ok(());
    };
    let [bytes, largest] = [bytes as u64, largest].map(|size| size >> 20);
    Err(Error::Invalid(format!(
        "{what} take {bytes} MB, and the device allocates at most {largest} MB at once; {remedy}"
    )))
}

/// What a program takes on a device, counted from the allocations that `build` makes.
pub(crate) fn count_bytes<T>(build: impl FnOnce(Allocate) -> Result<T>) -> u64 {
    let mut total = EXECUTOR_BYTES;
    let built = build(&mut |bytes| {
        total += bytes as u64;
        Ok(Buffer::new(bytes, ()))
    });
    built.map(|_| total).expect("counting cannot fail")
}

/// `out[m, n] = left[m, k] x right[k, n]`, row-major. A transposed operand is stored the other way.
#[derive(Clone, Debug)]
pub(crate) struct Product {
    /// `left`, `right` and `out`.
    pub buffers: [Buffer; 3],
    /// `m`, `n` and `k`.
    pub sizes: [usize; 3],
    pub transposed: [bool; 2],
    pub precision: Precision,
    /// Whether it is a weight's gradient. That comes in f32, as [`Executor::parts`] sums over `k`.
    pub of_weight: bool,
}

impl Product {
    pub fn result(&self) -> Precision {
        if self.of_weight { Precision::F32 } else { self.precision }
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Step {
    Launch(Launch),
    Multiply(Product),
}

/// Steps that are ready to run again. It keeps their buffers alive.
pub(crate) type Recording = Box<dyn Fn() -> Result<()> + Send + Sync>;

/// Work is done in the order in which it is asked for, and only reads wait for it.
pub(crate) trait Executor: Send + Sync {
    /// A buffer that takes no more than its size, until it is dropped and [released](Self::release).
    fn allocate(&self, bytes: usize) -> Result<Buffer>;
    /// One of CubeCL's buffers, once what it is waiting for has been written.
    #[cfg(feature = "gpu")]
    fn adopt(&self, handle: cubecl::server::Handle) -> Result<Buffer>;
    /// Hands dropped buffers back to the driver.
    fn release(&self);
    /// Writes the start of a buffer. It waits only while several earlier uploads are still unused.
    fn upload(&self, to: &Buffer, words: &[u32]) -> Result<()>;
    fn download(&self, from: &Buffer) -> Result<Vec<u32>>;
    fn run(&self, steps: &[Step]) -> Result<()>;
    fn record(self: Arc<Self>, steps: Vec<Step>) -> Result<Recording>;
    /// Starts what has been asked for, if the executor would otherwise hold it until a read.
    fn submit(&self) -> Result<()> {
        Ok(())
    }
    fn wait(&self) -> Result<()>;
    /// A weight's gradient has too few tiles to fill a card, so it may be cut into partial sums.
    fn parts(&self) -> usize;

    fn download_floats(&self, from: &Buffer) -> Result<Vec<f32>> {
        Ok(self.download(from)?.into_iter().map(f32::from_bits).collect())
    }
}

/// Kernels index a buffer's values with one word.
pub(crate) const MOST_BYTES: u64 = u32::MAX as u64 * 2;
/// The most [parts](Executor::parts) of any executor.
pub(crate) const MOST_PARTS: usize = 8;
/// Uploads go in pieces of at most this many words, so that they need little memory in passing.
const PIECE_WORDS: usize = 1 << 20;
/// The pieces that may be on their way at once. A batch takes two, so the next one is prepared and
/// uploaded while this one runs, and the host is never far ahead when it is asked to stop.
const PIECES_AHEAD: usize = 4;
/// What an executor takes beside a program's buffers: pieces in passing, and cuBLAS's workspace.
const EXECUTOR_BYTES: u64 = 64 << 20;
