//! CUDA streams for kernels that are made at run time, as the factor engine's are.
//!
//! CubeCL's client compiles one kernel at a time, and orders its streams only by when a buffer was
//! allocated. Here any thread may compile, and the caller says what follows what.

use cubecl::{cuda::CudaDevice, prelude::KernelDefinition};
use cudarc::driver::{result, sys};

use super::{
    compile,
    driver::{Context, Event, Function, Pinned, Stream},
};
use crate::Result;

/// Numbered streams and events on one card, and one block of its memory.
pub struct Lanes {
    context: Context,
    streams: Vec<Stream>,
    events: Vec<Event>,
    block: Option<u64>,
}

/// A kernel that stays loaded on its card for the life of the process.
#[derive(Clone, Copy)]
pub struct Loaded {
    function: Function,
    threads: usize,
}

/// Pinned memory for one transfer at a time.
pub struct Staging {
    host: Pinned,
    done: Event,
}

impl Lanes {
    /// Opens `count` streams.
    pub fn new(device: &CudaDevice, count: usize) -> Result<Self> {
        let context = Context::of(device.index)?;
        let streams = (0..count).map(|_| Stream::new(context)).collect::<Result<_>>()?;
        Ok(Self { context, streams, events: Vec::new(), block: None })
    }

    /// Compiles a kernel whose scalars are all words, or takes it from the cache on disk. `key` and
    /// the kernel's body must together tell it from any other.
    pub fn load(&self, key: &str, kernel: KernelDefinition) -> Result<Loaded> {
        let threads = kernel.cube_dim.num_elems() as usize;
        Ok(Loaded { function: compile::function(self.context, key, kernel)?, threads })
    }

    /// The address of a block that lasts until [`finish`](Self::finish), if the card has room.
    pub fn reserve(&mut self, bytes: usize) -> Result<Option<u64>> {
        self.finish()?;
        // SAFETY: the context is current, and the block is freed once, in `finish`.
        self.block = match unsafe { result::malloc_sync(bytes.max(1)) } {
            Err(error) if error.0 == sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY => None,
            outcome => Some(outcome?),
        };
        Ok(self.block)
    }

    /// Waits for every stream, and frees the block.
    pub fn finish(&mut self) -> Result<()> {
        self.context.enter()?;
        let Some(block) = self.block else { return Ok(()) };
        self.streams.iter().try_for_each(Stream::wait)?;
        self.block = None;
        // SAFETY: it is the block of `reserve`, and no work on it is left.
        Ok(unsafe { result::free_sync(block) }?)
    }

    fn stream(&self, lane: usize) -> Result<&Stream> {
        self.context.enter().map(|()| &self.streams[lane])
    }

    /// Makes `event` stand for the lane's work so far.
    pub fn signal(&mut self, lane: usize, event: usize) -> Result<()> {
        while self.events.len() <= event {
            self.events.push(Event::new(self.context)?);
        }
        self.stream(lane)?.signal(&self.events[event])
    }

    /// The lane's later work comes after an event that has been signalled. The host does not wait.
    pub fn follow(&self, lane: usize, event: usize) -> Result<()> {
        self.stream(lane)?.follow(&self.events[event])
    }

    /// Queues a kernel.
    ///
    /// # Safety
    /// The arguments must be the kernel's, and its buffers must hold all that it indexes and last
    /// until [`finish`](Self::finish).
    pub unsafe fn launch(
        &self,
        lane: usize,
        kernel: Loaded,
        cubes: [usize; 3],
        addresses: Vec<u64>,
        scalars: &[u32],
    ) -> Result<()> {
        self.stream(lane)?.enqueue(kernel.function, cubes, kernel.threads, addresses, scalars)
    }

    /// Room for so many words.
    pub fn staging(&self, words: usize) -> Result<Staging> {
        Ok(Staging { host: Pinned::new(self.context, words)?, done: Event::new(self.context)? })
    }

    /// Queues a copy of the first `words` of `from`.
    ///
    /// # Safety
    /// `to` must have room for them until [`finish`](Self::finish).
    pub unsafe fn upload(
        &self,
        lane: usize,
        from: &mut Staging,
        to: u64,
        words: usize,
    ) -> Result<()> {
        let stream = self.stream(lane)?;
        // SAFETY: the sizes agree, and `from` waits for `done` before it is used again or freed.
        unsafe { result::memcpy_htod_async(to, &from.words()?[..words], stream.raw.0)? };
        stream.signal(&from.done)
    }

    /// Queues a copy into the first `words` of `to`.
    ///
    /// # Safety
    /// `from` must hold them until [`finish`](Self::finish).
    pub unsafe fn download(
        &self,
        lane: usize,
        from: u64,
        to: &mut Staging,
        words: usize,
    ) -> Result<()> {
        let stream = self.stream(lane)?;
        // SAFETY: the sizes agree, and `to` waits for `done` before it is used again or freed.
        unsafe { result::memcpy_dtoh_async(&mut to.words()?[..words], from, stream.raw.0)? };
        stream.signal(&to.done)
    }
}

impl Drop for Lanes {
    fn drop(&mut self) {
        let _ = self.finish();
    }
}

impl Staging {
    /// Its contents, once its last transfer has ended.
    pub fn words(&mut self) -> Result<&mut [u32]> {
        self.done.wait()?;
        // SAFETY: no transfer is under way, and none can begin while the slice is borrowed.
        Ok(unsafe { std::slice::from_raw_parts_mut(self.host.raw.0, self.host.words) })
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        let _ = self.done.wait();
    }
}
