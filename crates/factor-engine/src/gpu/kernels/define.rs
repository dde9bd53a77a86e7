//! A kind of kernel as CubeCL knows it.

use cubecl::prelude::*;

use super::{
    Kind, Thread,
    trace::{self, Tracer, word_type},
};

/// The threads of a cube: the most that WGPU guarantees.
pub(in crate::gpu) const THREADS: u32 = 256;

/// Everything that a kernel's code depends on. Its scalars are the threads, the rows, the assets
/// and then the settings.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(in crate::gpu) struct Kernel {
    pub kind: Kind,
    pub inputs: usize,
    pub outputs: usize,
    pub settings: usize,
    /// Whether it adds one to a last buffer, which shows later that it really ran.
    pub counted: bool,
}

impl Kernel {
    pub fn options() -> KernelSettings {
        KernelSettings::default().cube_dim(CubeDim::new_1d(THREADS)).kernel_name("factor")
    }
}

impl KernelMetadata for Kernel {
    fn id(&self) -> KernelId {
        KernelId::new::<Self>().cube_dim(CubeDim::new_1d(THREADS)).info(self.clone())
    }

    fn address_type(&self) -> StorageType {
        AddressType::U32.unsigned_type()
    }
}

impl CubeKernel for Kernel {
    fn define(&self) -> KernelDefinition {
        let mut builder = KernelBuilder::new();
        AddressType::U32.register(&mut builder.scope);
        let mut arrays: Vec<_> =
            (0..self.inputs).map(|_| *builder.input_array(word_type())).collect();
        let outputs = self.outputs + usize::from(self.counted);
        arrays.extend((0..outputs).map(|_| *builder.output_array(word_type())));
        let scalars: Vec<_> =
            (0..3 + self.settings).map(|_| *builder.scalar(word_type().storage_type())).collect();

        let tracer = Tracer::new(std::mem::replace(&mut builder.scope, Scope::root(false)));
        let mut buffers: Vec<_> =
            arrays.into_iter().map(|array| trace::Array(array, &tracer)).collect();
        let scalars: Vec<_> = scalars.into_iter().map(|scalar| tracer.scalar(scalar)).collect();
        let (index, first) = (tracer.thread(), tracer.word(0));
        if let Some(counter) = buffers.pop_if(|_| self.counted) {
            tracer.when(index.equals(first), || {
                counter.set_word(first, counter.word(first) + tracer.word(1))
            });
        }
        let (rows, assets, settings) = (scalars[1], scalars[2], &scalars[3..]);
        let thread = Thread { tracer: &tracer, index, rows, assets, buffers: &buffers, settings };
        if self.kind.cooperates() {
            thread.trace(&self.kind);
        } else {
            tracer.when(index.below(scalars[0]), || thread.trace(&self.kind));
        }
        builder.scope = tracer.finish();
        builder.build(Self::options())
    }
}
