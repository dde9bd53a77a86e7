use burn::{module::Param, prelude::*};
use quantkiln_kernels::ops::{Affine, Normed};

/// The gain and shift of each channel after a normalisation, named as in PyTorch.
#[derive(Module, Debug)]
pub(super) struct Norm<B: Backend> {
    weight: Param<Tensor<B, 1>>,
    bias: Param<Tensor<B, 1>>,
}

impl<B: Backend> Norm<B> {
    pub fn new(channels: usize, device: &B::Device) -> Self {
        Self {
            weight: Param::from_tensor(Tensor::ones([channels], device)),
            bias: Param::from_tensor(Tensor::zeros([channels], device)),
        }
    }

    /// Its tensors, with those of the layer before it.
    pub fn after<const D: usize>(&self, linear: Affine<B, D>) -> Normed<B, D> {
        Normed { linear, norm: Affine { weight: self.weight.val(), bias: self.bias.val() } }
    }
}
