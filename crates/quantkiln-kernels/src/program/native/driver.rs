//! The CUDA driver's objects, each destroyed when it is dropped.
//!
//! Any thread may use them once it has entered their context, so they are `Send` and `Sync`.

use std::{
    ffi::{CString, c_void},
    ptr::null_mut,
    sync::{PoisonError, RwLock},
};

use cudarc::driver::{DriverError, result, sys};

use crate::{Error, Result, program::Launch};

/// Room for a kernel's last argument: its scalars, and then lengths that ours never read.
const INFO_WORDS: usize = 128;

impl From<DriverError> for Error {
    fn from(error: DriverError) -> Self {
        Self::failed(format_args!("the NVIDIA driver answered {:?}", error.0))
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Raw<T>(pub *mut T);

// SAFETY: these are the driver's handles, which are not tied to a thread.
unsafe impl<T> Send for Raw<T> {}
// SAFETY: as above. The driver locks what they stand for.
unsafe impl<T> Sync for Raw<T> {}

/// A card's primary context, which is kept for the life of the process.
#[derive(Clone, Copy)]
pub(super) struct Context {
    pub card: usize,
    raw: Raw<sys::CUctx_st>,
}

#[derive(Clone, Copy)]
pub(super) struct Function {
    raw: Raw<sys::CUfunc_st>,
    shared_bytes: u32,
}

impl Context {
    pub fn of(card: usize) -> Result<Self> {
        let device = result::device::get(card as i32)?;
        // SAFETY: the device is the driver's own.
        Ok(Self { card, raw: Raw(unsafe { result::primary_ctx::retain(device)? }) })
    }

    pub fn enter(self) -> Result<()> {
        // SAFETY: the context is never released.
        Ok(unsafe { result::ctx::set_current(self.raw.0) }?)
    }

    /// The module stays loaded for the life of the process.
    pub fn load(self, ptx: &[u8], name: &str, shared_bytes: u32) -> Result<Function> {
        self.enter()?;
        let [ptx, name] =
            [ptx, name.as_bytes()].map(|text| CString::new(text).map_err(Error::failed));
        let ptx = ptx?;
        // SAFETY: the text ends with a zero, and the module is the one just loaded.
        let raw = unsafe {
            result::module::get_function(result::module::load_data(ptx.as_ptr().cast())?, name?)?
        };
        Ok(Function { raw: Raw(raw), shared_bytes })
    }
}

pub(super) struct Stream {
    pub context: Context,
    pub raw: Raw<sys::CUstream_st>,
    /// Written during a capture, which a wait from another thread would ruin.
    capturing: RwLock<()>,
}

impl Stream {
    pub fn new(context: Context) -> Result<Self> {
        context.enter()?;
        let raw = Raw(result::stream::create(result::stream::StreamKind::NonBlocking)?);
        Ok(Self { context, raw, capturing: RwLock::default() })
    }

    pub fn wait(&self) -> Result<()> {
        self.context.enter()?;
        let _idle = self.capturing.read().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: the stream lives as long as `self`.
        Ok(unsafe { result::stream::synchronize(self.raw.0) }?)
    }

    pub fn signal(&self, event: &Event) -> Result<()> {
        // SAFETY: both live as long as their owners.
        Ok(unsafe { sys::cuEventRecord(event.0.0, self.raw.0) }.result()?)
    }

    /// Later work on this stream waits for the event's last signal.
    pub fn follow(&self, event: &Event) -> Result<()> {
        // SAFETY: both live as long as their owners.
        Ok(unsafe { sys::cuStreamWaitEvent(self.raw.0, event.0.0, 0) }.result()?)
    }

    /// `addresses` are those of the launch's buffers.
    pub fn launch(&self, function: Function, launch: &Launch, addresses: Vec<u64>) -> Result<()> {
        self.enqueue(function, launch.cubes, launch.kernel.spec.threads, addresses, &launch.scalars)
    }

    pub fn enqueue(
        &self,
        function: Function,
        cubes: [usize; 3],
        threads: usize,
        mut addresses: Vec<u64>,
        scalars: &[u32],
    ) -> Result<()> {
        let mut info = [0u32; INFO_WORDS];
        info[..scalars.len()].copy_from_slice(scalars);
        let buffers = addresses.iter_mut().map(|address| std::ptr::from_mut(address).cast());
        let mut arguments: Vec<*mut c_void> = buffers.chain([info.as_mut_ptr().cast()]).collect();
        let grid = cubes.map(|count| count as u32).into();
        let (block, shared) = ((threads as u32, 1, 1), function.shared_bytes);
        // SAFETY: the function was compiled from this launch's kernel, whose arguments are these, and
        // whoever made the step sized its buffers for its scalars and tables.
        Ok(unsafe {
            result::launch_kernel(function.raw.0, grid, block, shared, self.raw.0, &mut arguments)
        }?)
    }

    /// # Safety
    /// No earlier upload may still read `host`, and `to` must have room for the words.
    pub unsafe fn upload(&self, host: &mut Pinned, words: &[u32], to: u64) -> Result<()> {
        assert!(words.len() <= host.words);
        // SAFETY: the words fit on both sides.
        Ok(unsafe {
            host.raw.0.copy_from_nonoverlapping(words.as_ptr(), words.len());
            sys::cuMemcpyHtoDAsync_v2(to, host.raw.0.cast(), size_of_val(words), self.raw.0)
                .result()
        }?)
    }

    /// # Safety
    /// `from` must hold this many words.
    pub unsafe fn download(&self, from: u64, count: usize) -> Result<Vec<u32>> {
        let mut words = vec![0u32; count];
        // SAFETY: the sizes agree, and the copy has ended before `words` can move or be dropped.
        unsafe { result::memcpy_dtoh_async(&mut words, from, self.raw.0)? };
        self.wait().map(|()| words)
    }

    /// What `enqueue` puts on the stream, as a graph. Nothing of it runs.
    pub fn capture(&self, enqueue: impl FnOnce() -> Result<()>) -> Result<Graph> {
        let _capturing = self.capturing.write().unwrap_or_else(PoisonError::into_inner);
        let (mut graph, mut executable) = (null_mut(), null_mut());
        // Other threads, CubeCL's among them, may go on allocating.
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        // SAFETY: a capture that began is ended, and its graph is destroyed once, after its last use.
        unsafe {
            sys::cuStreamBeginCapture_v2(self.raw.0, mode).result()?;
            let enqueued = enqueue();
            let ended = sys::cuStreamEndCapture(self.raw.0, &mut graph).result();
            let made = enqueued.and(ended.map_err(Error::from)).and_then(|()| {
                Ok(sys::cuGraphInstantiateWithFlags(&mut executable, graph, 0).result()?)
            });
            if !graph.is_null() {
                sys::cuGraphDestroy(graph);
            }
            made.map(|()| Graph(Raw(executable)))
        }
    }

    pub fn replay(&self, graph: &Graph) -> Result<()> {
        // SAFETY: both live as long as their owners, and the caller keeps the graph's buffers.
        Ok(unsafe { sys::cuGraphLaunch(graph.0.0, self.raw.0) }.result()?)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: it is ours alone, and the driver finishes its work first.
        unsafe { sys::cuStreamDestroy_v2(self.raw.0) };
    }
}

pub(super) struct Graph(Raw<sys::CUgraphExec_st>);

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: it is ours alone, and the driver finishes a running replay first.
        unsafe { sys::cuGraphExecDestroy(self.0.0) };
    }
}

pub(super) struct Event(Raw<sys::CUevent_st>);

impl Event {
    pub fn new(context: Context) -> Result<Self> {
        context.enter()?;
        Ok(Self(Raw(result::event::create(sys::CUevent_flags::CU_EVENT_DISABLE_TIMING)?)))
    }

    /// Returns at once if it has never been signalled.
    pub fn wait(&self) -> Result<()> {
        // SAFETY: the event lives as long as `self`.
        Ok(unsafe { sys::cuEventSynchronize(self.0.0) }.result()?)
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: it is ours alone.
        unsafe { sys::cuEventDestroy_v2(self.0.0) };
    }
}

/// Main memory that the card can read while the host goes on.
pub(super) struct Pinned {
    pub raw: Raw<u32>,
    pub words: usize,
}

impl Pinned {
    pub fn new(context: Context, words: usize) -> Result<Self> {
        context.enter()?;
        let mut raw = null_mut();
        // SAFETY: the driver writes one pointer.
        unsafe { sys::cuMemAllocHost_v2(&mut raw, 4 * words) }.result()?;
        Ok(Self { raw: Raw(raw.cast()), words })
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        // SAFETY: it is ours alone, and the executor has waited for its uploads.
        unsafe { sys::cuMemFreeHost(self.raw.0.cast()) };
    }
}
