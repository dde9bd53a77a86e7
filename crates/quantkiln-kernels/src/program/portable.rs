//! Runs steps through a CubeCL client, on any of its runtimes.
#![allow(unsafe_code, reason = "kernels are launched without checks of their indices")]

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, PoisonError},
};

use cubecl::{
    future::{DynFut, block_on},
    prelude::*,
    server::{Handle, ServerError},
};

use super::{
    Buffer, Executor, Launch, MOST_PARTS, PIECE_WORDS, PIECES_AHEAD, Recording, Step, words,
};
use crate::{Error, Precision, Result, ops::product};

type Fence = DynFut<Result<(), ServerError>>;

pub(crate) struct Portable<R: Runtime> {
    client: ComputeClient<R>,
    /// Without them, products are our own kernel's.
    tensor_cores: bool,
    /// One after each upload that may not have been reached yet.
    fences: Mutex<VecDeque<Fence>>,
}

impl<R: Runtime> Portable<R> {
    pub fn new(client: ComputeClient<R>, tensor_cores: bool) -> Self {
        Self { client, tensor_cores, fences: Mutex::default() }
    }

    /// Adds a fence, and waits until no more than `most` are ahead of the device.
    fn stay_within(&self, most: usize) -> Result<()> {
        let mut fences = self.fences.lock().unwrap_or_else(PoisonError::into_inner);
        fences.push_back(self.client.sync());
        let passed = fences.len().saturating_sub(most);
        fences.drain(..passed).try_for_each(|fence| block_on(fence).map_err(Error::failed))
    }
}

/// A buffer for [`enqueue`].
pub(crate) fn buffer(handle: Handle) -> Buffer {
    Buffer::new(handle.size_in_used() as usize, handle)
}

/// A buffer outside CubeCL's pools, whose pages can be many times as large as what is in them.
pub(super) fn exact<R: Runtime>(client: &ComputeClient<R>, bytes: usize) -> Result<Handle> {
    let largest = client.properties().memory.max_page_size.min(super::MOST_BYTES);
    if bytes as u64 > largest {
        let [bytes, largest] = [bytes as u64, largest].map(|size| size >> 20);
        return Err(Error::Invalid(format!(
            "the model needs a buffer of {bytes} MB, and the device allocates at most {largest} MB at once; use a smaller model or micro-batch"
        )));
    }
    client.memory_persistent_allocation((), |()| client.empty(bytes)).map_err(Error::failed)
}

pub(crate) fn enqueue<R: Runtime>(client: &ComputeClient<R>, step: &Step, tensor_cores: bool) {
    match step {
        Step::Launch(Launch { kernel, cubes, buffers, scalars }) => {
            let mut launcher = KernelLauncher::<R>::new(kernel.settings());
            for buffer in buffers {
                let (handle, words) = (buffer.memory::<Handle>().clone(), buffer.bytes / 4);
                // SAFETY: the length is the buffer's own.
                let array = unsafe { ArrayArg::from_raw_parts(handle, words) };
                launcher.register_array(array, u32::as_type_native_unchecked());
            }
            scalars.iter().for_each(|&scalar| launcher.register_scalar(scalar));
            let [x, y, z] = cubes.map(|count| count as u32);
            // SAFETY: whoever made the step sized its buffers for its scalars and tables.
            unsafe { launcher.launch_unchecked(CubeCount::Static(x, y, z), *kernel, client) };
        }
        Step::Multiply(product) => {
            let handles =
                product.buffers.each_ref().map(|buffer| buffer.memory::<Handle>().clone());
            let parts = if product.of_weight { MOST_PARTS } else { 1 };
            let tensor_cores = tensor_cores && product.precision != Precision::F32;
            if !(tensor_cores && product::gpu::on_tensor_cores(client, product, handles, parts)) {
                enqueue(client, &product::tiled_step(product, parts), false);
            }
        }
    }
}

impl<R: Runtime> Executor for Portable<R> {
    fn allocate(&self, bytes: usize) -> Result<Buffer> {
        exact(&self.client, bytes).map(buffer)
    }

    fn adopt(&self, handle: Handle) -> Result<Buffer> {
        Ok(buffer(handle))
    }

    fn release(&self) {
        // A dropped buffer is free only once the work on it is done. A failed device has nothing to give.
        if self.wait().is_ok() {
            self.client.memory_cleanup();
        }
    }

    fn upload(&self, to: &Buffer, words: &[u32]) -> Result<()> {
        for (index, piece) in words.chunks(PIECE_WORDS).enumerate() {
            let staged = buffer(self.client.create_from_slice(bytemuck::cast_slice(piece)));
            self.run(&[words::copy(&staged, to, index * PIECE_WORDS, piece.len())])?;
            self.stay_within(PIECES_AHEAD)?;
        }
        Ok(())
    }

    fn download(&self, from: &Buffer) -> Result<Vec<u32>> {
        self.wait()?;
        let bytes = self.client.read_one(from.memory::<Handle>().clone()).map_err(Error::failed)?;
        Ok(bytes[..from.bytes].as_chunks().0.iter().copied().map(u32::from_ne_bytes).collect())
    }

    fn run(&self, steps: &[Step]) -> Result<()> {
        steps.iter().for_each(|step| enqueue(&self.client, step, self.tensor_cores));
        Ok(())
    }

    fn record(self: Arc<Self>, steps: Vec<Step>) -> Result<Recording> {
        Ok(Box::new(move || self.run(&steps)))
    }

    fn submit(&self) -> Result<()> {
        self.client.flush().map_err(Error::failed)
    }

    fn wait(&self) -> Result<()> {
        self.stay_within(0)
    }

    fn parts(&self) -> usize {
        MOST_PARTS
    }
}
