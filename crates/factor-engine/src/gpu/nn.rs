//! Factors that stay on the GPU, as Burn tensors.

use std::any::Any;

pub use burn;
use burn::tensor::{DType, Shape, Tensor, TensorPrimitive, backend::Backend};
use burn_cubecl::{BoolElement, CubeBackend, CubeRuntime, IntElement, tensor::CubeTensor};
use burn_fusion::{Fusion, NoOp, get_client, stream::OperationStreams};
use burn_ir::{BackendIr, InitOperationIr, OperationIr, OperationOutput};
use quantkiln_data::Panel;
use quantkiln_runtime::nn::Handle;

use super::Card;
use crate::{Engine, Error, FactorSet, Result, engine::check_width};

/// Burn's `Cuda`, `Rocm` or `Wgpu` backend, in f32.
pub trait GpuBackend: sealed::Adopt {}

impl<B: sealed::Adopt> GpuBackend for B {}

mod sealed {
    use super::*;

    pub trait Adopt: Backend {
        /// Wraps a buffer on `device` without copying it.
        fn adopt(
            buffer: cubecl::server::Handle,
            shape: Shape,
            device: &Self::Device,
        ) -> Tensor<Self, 2>;
    }

    impl<R: CubeRuntime, I: IntElement, B: BoolElement> Adopt for Fusion<CubeBackend<R, f32, I, B>> {
        fn adopt(
            buffer: cubecl::server::Handle,
            shape: Shape,
            device: &R::Device,
        ) -> Tensor<Self, 2> {
            let tensor = CubeTensor::new_contiguous(
                R::client(device),
                device.clone(),
                shape.clone(),
                buffer,
                DType::F32,
            );
            let handle = CubeBackend::<R, f32, I, B>::float_tensor_handle(tensor);
            let client = get_client::<CubeBackend<R, f32, I, B>>(device);
            let init = InitOperationIr::create(shape, DType::F32, || {
                client.register_tensor_handle(handle)
            });
            let nothing = NoOp::<CubeBackend<R, f32, I, B>>::new();
            let fused = client
                .register(OperationStreams::default(), OperationIr::Init(init), nothing)
                .output();
            Tensor::from_primitive(TensorPrimitive::Float(fused))
        }
    }
}

impl Engine {
    /// Computes `set` on the engine's GPU and leaves it there: a `[rows, assets]` tensor for each
    /// factor, in the set's order, with NaN for missing. `B` must be that GPU's backend.
    pub fn run_to_tensors<B: GpuBackend>(
        &self,
        set: &FactorSet,
        panel: &Panel,
    ) -> Result<Vec<Tensor<B, 2>>> {
        set.check_inputs(panel)?;
        check_width(panel.assets())?;
        let refuse = |why: &str| Error::Device(format!("cannot leave factors on a GPU: {why}"));
        if let Some(need) = self.cpu_only(set) {
            return Err(refuse(&format!("only the CPU has {need}")));
        }
        if panel.rows() * panel.assets() == 0 {
            return Err(refuse("the panel is empty"));
        }
        let gpu = self.gpus.opened()?.as_ref().map_err(|_| refuse("the engine has none"))?;
        let card: &Card = gpu.as_any().downcast_ref().expect("every GPU is a card");
        let device: &dyn Any = match card.opened.handle() {
            #[cfg(feature = "cuda")]
            Handle::Cuda(device) => device,
            #[cfg(feature = "rocm")]
            Handle::Rocm(device) => device,
            #[cfg(feature = "wgpu")]
            Handle::Wgpu(device) => device,
            _ => &(),
        };
        let device = device.downcast_ref::<B::Device>().ok_or_else(|| {
            refuse(&format!("the engine is on {}, which is another backend", gpu.device()))
        })?;
        let shape = Shape::new([panel.rows(), panel.assets()]);
        let buffers = card.run_resident(set.plan(), panel, self.limits_on(card)?)?;
        let tensors: Vec<_> =
            buffers.into_iter().map(|buffer| B::adopt(buffer, shape.clone(), device)).collect();
        Ok(set.plan().factors.iter().map(|&result| tensors[result].clone()).collect())
    }
}
