use burn::{module::Param, prelude::*};
pub(super) use quantkiln_kernels::ops::encoder::KERNEL;
use quantkiln_kernels::ops::{Affine, encoder::convolve};
use quantkiln_runtime::nn::{init, upload};
use rand::Rng;

/// A convolution over time, channels last. The weight has PyTorch's layout.
#[derive(Module, Debug)]
pub(super) struct DilatedConv<B: Backend> {
    /// `[outputs, inputs, KERNEL]`
    weight: Param<Tensor<B, 3>>,
    bias: Param<Tensor<B, 1>>,
    dilation: usize,
}

impl<B: Backend> DilatedConv<B> {
    pub fn new(
        inputs: usize,
        outputs: usize,
        dilation: usize,
        rng: &mut dyn Rng,
        device: &B::Device,
    ) -> Self {
        let fan_in = inputs * KERNEL;
        let weight =
            upload(init::uniform(outputs * fan_in, fan_in, rng), [outputs, inputs, KERNEL], device);
        let bias = upload(init::uniform(outputs, fan_in, rng), [outputs], device);
        Self { weight: Param::from_tensor(weight), bias: Param::from_tensor(bias), dilation }
    }

    /// Maps `[batch, time, inputs]` to `[batch, time - 2 * dilation, outputs]`, in the number
    /// format of the input.
    pub fn forward(&self, input: Tensor<B, 3>) -> Tensor<B, 3> {
        convolve(input, &self.tensors(), self.dilation)
    }

    pub fn tensors(&self) -> Affine<B, 3> {
        Affine { weight: self.weight.val(), bias: self.bias.val() }
    }
}

#[cfg(test)]
mod tests {
    use burn::{
        backend::Flex,
        tensor::{module::conv1d, ops::ConvOptions},
    };
    use quantkiln_runtime::nn::download;
    use rand::SeedableRng;

    use super::*;

    #[test]
    fn it_equals_burns_conv1d() {
        let (rng, device) = (&mut crate::Generator::seed_from_u64(1), &Default::default());
        let conv = DilatedConv::<Flex>::new(5, 4, 2, rng, device);
        let input = upload(init::uniform(2 * 11 * 5, 1, rng), [2, 11, 5], device);
        let options = ConvOptions::new([1], [0], [2], 1);
        let expected = conv1d(
            input.clone().swap_dims(1, 2),
            conv.weight.val(),
            Some(conv.bias.val()),
            options,
        );
        let [found, expected] =
            [conv.forward(input), expected.swap_dims(1, 2)].map(|output| download(output).unwrap());
        approx::assert_abs_diff_eq!(found[..], expected[..], epsilon = 1e-5);
    }
}
