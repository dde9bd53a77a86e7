//! The few things that the executor asks of a CubeCL client, without its runtime's type, so that
//! the executor is compiled once for all backends.
#![allow(unsafe_code)]

use cubecl::{Runtime, prelude::*, server::Handle, stream_id::StreamId};
use quantkiln_kernels::without_source;

use super::{
    kernels::{Kind, Thread},
    trace::{self, Tracer, word_type},
};
use crate::{Error, Result};

const THREADS_PER_CUBE: u32 = 64;
/// WGPU allows 65,535 cubes along an axis.
const CUBES_PER_AXIS: u32 = 32_768;
/// Clear of the numbers that CubeCL gives to the first threads. Each stream has its own pools, so
/// these few are all that the engine ever uses.
const FIRST_STREAM: u64 = 96;

pub(super) struct Launch<'a> {
    pub kind: Kind,
    pub threads: usize,
    pub rows: usize,
    pub assets: usize,
    pub inputs: &'a [&'a Handle],
    pub outputs: &'a [&'a Handle],
    pub settings: &'a [u32],
}

pub(super) trait Queue: Send + Sync {
    /// A queue whose first stream is the one that Burn uses on this thread.
    fn of_this_thread(&self) -> Box<dyn Queue>;
    fn upload(&self, stream: usize, words: &[u8]) -> Handle;
    fn allocate(&self, stream: usize, words: usize) -> Handle;
    /// The kernel adds one to `counter`, which shows later that it really ran.
    fn launch(&self, stream: usize, launch: Launch, counter: &Handle);
    /// Waits for the stream's work.
    fn download(&self, stream: usize, buffer: &Handle, words: usize) -> Result<Vec<f32>>;
    /// The largest buffer, in bytes.
    fn largest_buffer(&self) -> u64;
}

pub(super) fn of<R: Runtime>(device: &R::Device) -> Box<dyn Queue> {
    Box::new(Streams { client: R::client(device), first: FIRST_STREAM })
}

struct Streams<R: Runtime> {
    client: ComputeClient<R>,
    first: u64,
}

impl<R: Runtime> Streams<R> {
    fn on<T>(&self, stream: usize, work: impl FnOnce() -> T) -> T {
        StreamId { value: self.first + stream as u64 }.executes(work)
    }
}

impl<R: Runtime> Queue for Streams<R> {
    fn of_this_thread(&self) -> Box<dyn Queue> {
        Box::new(Self { client: self.client.clone(), first: StreamId::current().value })
    }

    fn upload(&self, stream: usize, words: &[u8]) -> Handle {
        self.on(stream, || self.client.create_from_slice(words))
    }

    fn allocate(&self, stream: usize, words: usize) -> Handle {
        self.on(stream, || self.client.empty(words * size_of::<u32>()))
    }

    fn launch(&self, stream: usize, launch: Launch, counter: &Handle) {
        let Launch { kind, threads, rows, assets, inputs, outputs, settings } = launch;
        let kernel =
            Traced { kind, inputs: inputs.len(), outputs: outputs.len(), settings: settings.len() };
        let mut launcher = KernelLauncher::<R>::new(kernel_settings());
        for &handle in inputs.iter().chain(outputs).chain([&counter]) {
            let words = handle.size_in_used() as usize / size_of::<u32>();
            // SAFETY: the length is the buffer's own, and the launch below checks indices against it.
            launcher.register_array(
                unsafe { ArrayArg::from_raw_parts(handle.clone(), words) },
                word_type(),
            );
        }
        for &setting in [threads as u32, rows as u32, assets as u32].iter().chain(settings) {
            launcher.register_scalar(setting);
        }
        let cubes = (threads as u32).div_ceil(THREADS_PER_CUBE);
        let count = CubeCount::Static(cubes.min(CUBES_PER_AXIS), cubes.div_ceil(CUBES_PER_AXIS), 1);
        self.on(stream, || launcher.launch(count, kernel, &self.client));
    }

    fn download(&self, stream: usize, buffer: &Handle, words: usize) -> Result<Vec<f32>> {
        let bytes = self
            .on(stream, || self.client.read_one(buffer.clone()))
            .map_err(|cause| without_source(&cause.to_string()))
            .map_err(|cause| Error::Device(format!("the GPU failed: {cause}")))?;
        quantkiln_kernels::cache::save();
        let values = bytes.as_chunks().0.iter().take(words);
        Ok(values.map(|&word| f32::from_ne_bytes(word)).collect())
    }

    fn largest_buffer(&self) -> u64 {
        self.client.properties().memory.max_page_size
    }
}

fn kernel_settings() -> KernelSettings {
    KernelSettings::default().cube_dim(CubeDim::new_1d(THREADS_PER_CUBE)).kernel_name("factor")
}

/// Everything that a kernel's code depends on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Traced {
    kind: Kind,
    inputs: usize,
    outputs: usize,
    settings: usize,
}

impl KernelMetadata for Traced {
    fn id(&self) -> KernelId {
        KernelId::new::<Self>().cube_dim(CubeDim::new_1d(THREADS_PER_CUBE)).info(self.clone())
    }

    fn address_type(&self) -> StorageType {
        AddressType::U32.unsigned_type()
    }
}

impl CubeKernel for Traced {
    fn define(&self) -> KernelDefinition {
        let mut builder = KernelBuilder::new();
        AddressType::U32.register(&mut builder.scope);
        let mut arrays: Vec<_> =
            (0..self.inputs).map(|_| *builder.input_array(word_type())).collect();
        arrays.extend((0..=self.outputs).map(|_| *builder.output_array(word_type())));
        let scalars: Vec<_> =
            (0..3 + self.settings).map(|_| *builder.scalar(word_type().storage_type())).collect();

        let tracer = Tracer::new(std::mem::replace(&mut builder.scope, Scope::root(false)));
        let mut buffers: Vec<_> =
            arrays.into_iter().map(|array| trace::Array(array, &tracer)).collect();
        let scalars: Vec<_> = scalars.into_iter().map(|scalar| tracer.scalar(scalar)).collect();
        let (index, first) = (tracer.thread(), tracer.word(0));
        if let Some(counter) = buffers.pop() {
            tracer.when(index.equals(first), || {
                counter.set_word(first, counter.word(first) + tracer.word(1))
            });
        }
        let (rows, assets, settings) = (scalars[1], scalars[2], &scalars[3..]);
        let thread = Thread { tracer: &tracer, index, rows, assets, buffers: &buffers, settings };
        tracer.when(index.below(scalars[0]), || thread.trace(&self.kind));
        builder.scope = tracer.finish();
        builder.build(kernel_settings())
    }
}
