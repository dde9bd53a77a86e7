//! The gradients of convolutions are left to the trait, which builds them from the operations
//! here. Burn's own would ask for the default strategy.

use burn_backend::ops::{
    AttentionModuleOptions, ConvOptions, ConvTransposeOptions, DeformConv2dBackward,
    DeformConvOptions, InterpolateOptions, MaxPool2dBackward, MaxPool2dWithIndices, ModuleOps,
    attention::attention_fallback,
};
use burn_cubecl::{
    BoolElement, CubeRuntime,
    kernel::conv::{ConvStrategy, ConvTranspose2dStrategy, conv_forward, conv_transpose2d},
};

use super::{Fixed, Inner, T};

type Pair = [usize; 2];

const ALWAYS: &str = "the direct convolution runs on every device";

impl<R: CubeRuntime, B: BoolElement> ModuleOps<Self> for Fixed<R, B> {
    delegate! {
        (x: T<R>, weight: T<R>, bias: Option<T<R>>, options: ConvTransposeOptions<3>) -> T<R>:
            conv_transpose3d;
        (x: T<R>, offset: T<R>, weight: T<R>, mask: Option<T<R>>, bias: Option<T<R>>,
            options: DeformConvOptions<2>) -> T<R>: deform_conv2d;
        (x: T<R>, size: Pair, stride: Pair, padding: Pair, padded: bool, ceil: bool) -> T<R>:
            avg_pool2d;
        (x: T<R>, grad: T<R>, size: Pair, stride: Pair, padding: Pair, padded: bool, ceil: bool)
            -> T<R>: avg_pool2d_backward;
        (x: T<R>, size: Pair, stride: Pair, padding: Pair, dilation: Pair, ceil: bool) -> T<R>:
            max_pool2d;
        (x: T<R>, size: Pair) -> T<R>: adaptive_avg_pool2d;
        (x: T<R>, grad: T<R>) -> T<R>: adaptive_avg_pool2d_backward;
        (x: T<R>, size: Pair, options: InterpolateOptions) -> T<R>: interpolate;
        (x: T<R>, grad: T<R>, size: Pair, options: InterpolateOptions) -> T<R>: interpolate_backward;
        (signal: T<R>, dim: usize, n: Option<usize>) -> (T<R>, T<R>): rfft;
        (real: T<R>, imaginary: T<R>, dim: usize, n: Option<usize>) -> T<R>: irfft;
    }

    fn conv2d(x: T<R>, weight: T<R>, bias: Option<T<R>>, options: ConvOptions<2>) -> T<R> {
        conv_forward(x, weight, bias, options, ConvStrategy::Direct).expect(ALWAYS)
    }

    fn conv3d(x: T<R>, weight: T<R>, bias: Option<T<R>>, options: ConvOptions<3>) -> T<R> {
        conv_forward(x, weight, bias, options, ConvStrategy::Direct).expect(ALWAYS)
    }

    fn conv_transpose2d(
        x: T<R>,
        weight: T<R>,
        bias: Option<T<R>>,
        options: ConvTransposeOptions<2>,
    ) -> T<R> {
        conv_transpose2d(x, weight, bias, options, ConvTranspose2dStrategy::Direct).expect(ALWAYS)
    }

    fn attention(
        query: T<R>,
        key: T<R>,
        value: T<R>,
        mask: Option<T<R>>,
        bias: Option<T<R>>,
        options: AttentionModuleOptions,
    ) -> T<R> {
        attention_fallback::<Self>(query, key, value, mask, bias, options)
    }

    fn deform_conv2d_backward(
        x: T<R>,
        offset: T<R>,
        weight: T<R>,
        mask: Option<T<R>>,
        bias: Option<T<R>>,
        grad: T<R>,
        options: DeformConvOptions<2>,
    ) -> DeformConv2dBackward<Self> {
        let of =
            Inner::<R, B>::deform_conv2d_backward(x, offset, weight, mask, bias, grad, options);
        let (mask, bias) = (of.mask_grad, of.bias_grad);
        DeformConv2dBackward::new(of.x_grad, of.offset_grad, of.weight_grad, mask, bias)
    }

    fn max_pool2d_with_indices(
        x: T<R>,
        size: Pair,
        stride: Pair,
        padding: Pair,
        dilation: Pair,
        ceil: bool,
    ) -> MaxPool2dWithIndices<Self> {
        let pooled =
            Inner::<R, B>::max_pool2d_with_indices(x, size, stride, padding, dilation, ceil);
        MaxPool2dWithIndices::new(pooled.output, pooled.indices)
    }

    fn max_pool2d_with_indices_backward(
        x: T<R>,
        size: Pair,
        stride: Pair,
        padding: Pair,
        dilation: Pair,
        ceil: bool,
        grad: T<R>,
        indices: T<R>,
    ) -> MaxPool2dBackward<Self> {
        let of = Inner::<R, B>::max_pool2d_with_indices_backward(
            x, size, stride, padding, dilation, ceil, grad, indices,
        );
        MaxPool2dBackward::new(of.x_grad)
    }
}
