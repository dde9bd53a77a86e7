//! What runs a program: the CUDA driver itself, or a CubeCL client on any backend.

#[cfg(feature = "cuda")]
mod native;
#[cfg(feature = "cuda")]
mod order;
mod portable;

use std::ops::Range;

use cubecl::{server::Handle, stream_id::StreamId};
use quantkiln_kernels::without_source;
use quantkiln_runtime::nn;

use super::{host::Host, passes::Piece};
use crate::{Error, Result};

/// A transfer moves at most so many words, which bounds the pinned memory.
const TRANSFER_WORDS: usize = 1 << 24;

pub(super) trait Executor: Send + Sync {
    /// The streams that it has for kernels.
    fn streams(&self) -> usize;
    /// In bytes.
    fn largest_buffer(&self) -> u64;
    /// Readies the kernels of these pieces.
    fn prepare(&self, _: &[&Piece]) -> Result<()> {
        Ok(())
    }
    /// Runs a piece to its end, and frees its memory. What it leaves on the device is returned, and
    /// belongs to CubeCL's stream `owner`.
    fn run(&self, piece: &Piece, host: &mut Host, owner: StreamId) -> Result<Vec<Handle>>;
    /// Hands back what was left for `owner` and has since been dropped.
    fn release(&self, owner: StreamId);
}

/// None if the backend is the CPU, or is not compiled in.
pub(super) fn open(handle: &nn::Handle) -> Result<Option<Box<dyn Executor>>> {
    Ok(Some(match handle {
        #[cfg(feature = "cuda")]
        nn::Handle::Cuda(device) if native::is_wanted()? => Box::new(native::Native::new(device)?),
        #[cfg(feature = "cuda")]
        nn::Handle::Cuda(device) => portable::on::<cubecl::cuda::CudaRuntime>(device),
        #[cfg(feature = "rocm")]
        nn::Handle::Rocm(device) => portable::on::<cubecl::hip::HipRuntime>(device),
        #[cfg(feature = "wgpu")]
        nn::Handle::Wgpu(device) => portable::on::<cubecl::wgpu::WgpuRuntime>(device),
        _ => return Ok(None),
    }))
}

/// The transfers that move a buffer.
fn transfers(words: usize) -> impl Iterator<Item = Range<usize>> {
    (0..words).step_by(TRANSFER_WORDS).map(move |start| start..words.min(start + TRANSFER_WORDS))
}

/// How many transfers of so many words may be under way. Only then does the host wait, for the
/// oldest, while the device has the work of the others before it.
fn transfers_ahead(words: usize) -> usize {
    (2 * TRANSFER_WORDS / words.min(TRANSFER_WORDS)).min(16)
}

fn failed(cause: impl ToString) -> Error {
    Error::Device(format!("the GPU failed: {}", without_source(&cause.to_string())))
}
