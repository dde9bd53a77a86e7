use std::any::Any;

use burn::{backend::Autodiff, prelude::*, tensor::backend::AutodiffBackend};

/// Burn's value for an opened device. The variants follow the Cargo features.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Handle {
    /// The processor, through Burn's `flex` backend.
    Cpu,
    /// An NVIDIA card.
    #[cfg(feature = "cuda")]
    Cuda(cubecl::cuda::CudaDevice),
    /// An AMD card.
    #[cfg(feature = "rocm")]
    Rocm(cubecl::hip::AmdDevice),
    /// A WGPU adapter.
    #[cfg(feature = "wgpu")]
    Wgpu(cubecl::wgpu::WgpuDevice),
}

/// Code that is generic over the backend, to be run by `Opened::run` on one that is chosen at run
/// time. It is a trait because a closure cannot be generic.
pub trait Job {
    /// What the job gives back.
    type Output;

    /// Does the work. `B::InnerBackend` is the same backend without gradients.
    fn run<B: AutodiffBackend>(self, device: &B::Device) -> Self::Output;
}

/// Gives `Some` of an expression in the CubeCL client of a handle, or `None` for the CPU.
macro_rules! with_client {
    ($handle:expr, $client:ident => $value:expr) => {
        match $handle {
            $crate::backend::Handle::Cpu => None,
            #[cfg(feature = "cuda")]
            $crate::backend::Handle::Cuda(device) => {
                let $client = <cubecl::cuda::CudaRuntime as cubecl::Runtime>::client(device);
                Some($value)
            }
            #[cfg(feature = "rocm")]
            $crate::backend::Handle::Rocm(device) => {
                let $client = <cubecl::hip::HipRuntime as cubecl::Runtime>::client(device);
                Some($value)
            }
            #[cfg(feature = "wgpu")]
            $crate::backend::Handle::Wgpu(device) => {
                let $client = <cubecl::wgpu::WgpuRuntime as cubecl::Runtime>::client(device);
                Some($value)
            }
        }
    };
}
pub(crate) use with_client;

#[doc(hidden)]
impl Handle {
    pub fn run<J: Job>(&self, job: J) -> J::Output {
        match self {
            Self::Cpu => job.run::<Autodiff<burn_flex::Flex>>(&Default::default()),
            #[cfg(feature = "cuda")]
            Self::Cuda(device) => job.run::<Autodiff<super::Cuda>>(device),
            #[cfg(feature = "rocm")]
            Self::Rocm(device) => job.run::<Autodiff<super::Rocm>>(device),
            #[cfg(feature = "wgpu")]
            Self::Wgpu(device) => job.run::<Autodiff<super::Wgpu>>(device),
        }
    }

    /// Its device, if that is one of `B`'s.
    pub fn device<B: Backend>(&self) -> Option<&B::Device> {
        let device: &dyn Any = match self {
            Self::Cpu => &burn_flex::FlexDevice,
            #[cfg(feature = "cuda")]
            Self::Cuda(device) => device,
            #[cfg(feature = "rocm")]
            Self::Rocm(device) => device,
            #[cfg(feature = "wgpu")]
            Self::Wgpu(device) => device,
        };
        device.downcast_ref()
    }

    /// What the calling thread has reserved on a GPU.
    pub fn reserved_bytes(&self) -> Option<u64> {
        with_client!(self, client => client.memory_usage().ok()?.bytes_reserved)
    }

    /// The largest of those that a program can use.
    pub(crate) fn largest_buffer(&self) -> Option<u64> {
        self.largest_allocation().map(|bytes| bytes.min(crate::program::MOST_BYTES))
    }

    /// The largest buffer that a GPU allocates.
    pub fn largest_allocation(&self) -> Option<u64> {
        with_client!(self, client => client.properties().memory.max_page_size)
    }
}
