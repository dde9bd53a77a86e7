//! A `#[cube]` function with its arguments, as a value that any executor can compile and launch.

use super::Buffer;
use crate::Precision;

/// The threads of most cubes.
pub(crate) const THREADS: usize = 256;
/// WGPU allows 65,535 cubes along an axis.
const CUBES_AN_AXIS: usize = 1 << 15;

/// All that a kernel's code depends on, beside its function. Sizes are arguments, so that few
/// kernels are compiled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Spec {
    pub threads: usize,
    /// What `Low` stands for.
    pub low: Precision,
    /// What `Output` stands for.
    pub output: Precision,
}

impl Spec {
    pub const F32: Self = Self::of(Precision::F32);

    pub const fn of(precision: Precision) -> Self {
        Self { threads: THREADS, low: precision, output: precision }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Kernel {
    /// Unique in this crate.
    pub name: &'static str,
    pub spec: Spec,
    #[cfg(feature = "gpu")]
    pub expand: fn(&mut cubecl::prelude::KernelBuilder, &mut cubecl::prelude::Scope, usize),
}

#[derive(Clone, Debug)]
pub(crate) struct Launch {
    pub kernel: Kernel,
    pub cubes: [usize; 3],
    pub buffers: Vec<Buffer>,
    pub scalars: Vec<u32>,
}

/// The cubes for one thread a value.
pub(crate) fn flat(values: usize) -> [usize; 3] {
    let cubes = values.div_ceil(THREADS);
    [cubes.min(CUBES_AN_AXIS), cubes.div_ceil(CUBES_AN_AXIS), 1]
}

/// A scalar argument. All are 32-bit words, so that they lie in their order.
pub(crate) trait Word {
    fn word(self) -> u32;
}

impl Word for usize {
    fn word(self) -> u32 {
        u32::try_from(self).expect("buffers are refused before they have so many values")
    }
}

impl Word for bool {
    fn word(self) -> u32 {
        self.into()
    }
}

impl Word for f32 {
    fn word(self) -> u32 {
        self.to_bits()
    }
}

/// A launch of the function `module::name`, whose arguments are the buffers that it reads, those
/// that it writes, its scalars and, if that is named, its threads as a constant.
macro_rules! launch {
    (
        $module:ident::$name:ident, $spec:expr, $cubes:expr,
        [$($input:expr),*], [$($output:expr),*], [$($scalar:expr),*] $(, $threads:ident)?
    ) => {
        $crate::program::Step::Launch($crate::program::Launch {
            kernel: $crate::program::Kernel {
                name: stringify!($name),
                spec: $spec,
                #[cfg(feature = "gpu")]
                expand: |builder, scope, _threads| {
                    use $crate::program::declare;
                    $(let $threads = _threads;)?
                    $module::$name::expand(
                        scope,
                        $(declare::input(builder, stringify!($input)),)*
                        $(declare::output(builder, stringify!($output)),)*
                        $(declare::scalar(builder, stringify!($scalar)),)*
                        $($threads)?
                    );
                },
            },
            cubes: $cubes,
            buffers: vec![$($input.clone(),)* $($output.clone(),)*],
            scalars: vec![$($crate::program::Word::word($scalar)),*],
        })
    };
}
pub(crate) use launch;

#[cfg(feature = "gpu")]
pub(crate) use declare::{Low, Output};

/// Declares a kernel's arguments, with the types that its function has for them. The names only let
/// [`launch`] repeat a call for each argument.
#[cfg(feature = "gpu")]
pub(crate) mod declare {
    use cubecl::prelude::*;

    use super::Kernel;
    use crate::{Precision, dtype};

    pub(crate) struct LowMarker;
    pub(crate) struct OutputMarker;
    /// The number format of activations.
    pub(crate) type Low = DynamicScalar<LowMarker>;
    /// That of a product's result.
    pub(crate) type Output = DynamicScalar<OutputMarker>;

    pub fn input<T: CubePrimitive>(builder: &mut KernelBuilder, _: &str) -> NativeExpand<Array<T>> {
        builder.input_array(T::as_type(&builder.scope)).into()
    }

    pub fn output<T: CubePrimitive>(
        builder: &mut KernelBuilder,
        _: &str,
    ) -> NativeExpand<Array<T>> {
        builder.output_array(T::as_type(&builder.scope)).into()
    }

    /// `T` is `u32` or `usize`, which is as wide.
    pub fn scalar<T: Int>(builder: &mut KernelBuilder, _: &str) -> NativeExpand<T> {
        builder.scalar(AddressType::U32.unsigned_type()).into()
    }

    pub fn storage(precision: Precision) -> StorageType {
        dtype(precision).into()
    }

    impl Kernel {
        pub fn settings(&self) -> KernelSettings {
            let threads = CubeDim::new_1d(self.spec.threads as u32);
            KernelSettings::default().cube_dim(threads).kernel_name(self.name)
        }
    }

    impl KernelMetadata for Kernel {
        fn id(&self) -> KernelId {
            KernelId::new::<Self>().cube_dim(self.settings().cube_dim).info((self.name, self.spec))
        }

        fn address_type(&self) -> StorageType {
            AddressType::U32.unsigned_type()
        }
    }

    impl CubeKernel for Kernel {
        fn define(&self) -> KernelDefinition {
            let mut builder = KernelBuilder::new();
            AddressType::U32.register(&mut builder.scope);
            builder.scope.register_type::<Low>(storage(self.spec.low));
            builder.scope.register_type::<Output>(storage(self.spec.output));
            // Arguments are declared while the function is called, so it gets a scope apart.
            let mut scope = builder.scope.clone();
            (self.expand)(&mut builder, &mut scope, self.spec.threads);
            builder.scope = scope;
            builder.build(self.settings())
        }
    }
}
