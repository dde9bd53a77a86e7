use burn::tensor::{BoolDType, FloatDType, IndexingUpdateOp, IntDType};
use burn_backend::{
    Distribution, ExecutionError, Scalar, Shape, Slice, TensorData,
    ops::{FloatTensorOps, GridSampleOptions},
};
use burn_cubecl::{BoolElement, CubeRuntime};

use super::{
    Fixed, Inner, T,
    reduce::{self, Reduction, reductions},
};
use crate::ops::product;

impl<R: CubeRuntime, B: BoolElement> FloatTensorOps<Self> for Fixed<R, B> {
    delegate! {
        (a: T<R>) -> T<R>: float_exp float_log float_log1p float_sqrt float_abs float_sign float_cos
            float_sin float_tan float_cosh float_sinh float_tanh float_acos float_acosh float_asin
            float_asinh float_atan float_atanh float_round float_floor float_ceil float_trunc
            float_erf float_recip;
        (a: T<R>, b: T<R>) -> T<R>: float_add float_sub float_mul float_div float_remainder
            float_atan2 float_powf float_gather_nd;
        (a: T<R>, b: Scalar) -> T<R>: float_add_scalar float_sub_scalar float_mul_scalar
            float_div_scalar float_remainder_scalar float_powf_scalar_impl;
        (a: T<R>, b: T<R>, dtype: BoolDType) -> T<R>: float_equal float_greater float_greater_equal
            float_lower float_lower_equal;
        (a: T<R>, b: Scalar, dtype: BoolDType) -> T<R>: float_equal_elem float_greater_elem
            float_greater_equal_elem float_lower_elem float_lower_equal_elem;
        (a: T<R>, dtype: BoolDType) -> T<R>: float_is_nan float_is_inf;
        (a: T<R>, dim: usize) -> T<R>: float_cumsum float_cumprod float_cummin float_cummax;
        (a: T<R>, dim: usize, other: usize) -> T<R>: float_swap_dims float_repeat_dim;
        (a: T<R>, shape: Shape) -> T<R>: float_reshape float_expand;
        (a: T<R>, axes: &[usize]) -> T<R>: float_permute float_flip;
        (shape: Shape, device: &R::Device, dtype: FloatDType) -> T<R>: float_empty float_zeros
            float_ones;
        (shape: Shape, value: Scalar, device: &R::Device, dtype: FloatDType) -> T<R>: float_full;
        (shape: Shape, law: Distribution, device: &R::Device, dtype: FloatDType) -> T<R>: float_random;
        (data: TensorData, device: &R::Device) -> T<R>: float_from_data;
        (a: &T<R>) -> R::Device: float_device;
        (a: T<R>, device: &R::Device) -> T<R>: float_to_device;
        (a: T<R>, b: T<R>, dim: usize) -> T<R>: float_cross;
        (dim: usize, a: T<R>, indices: T<R>) -> T<R>: float_gather;
        (dim: usize, a: T<R>, indices: T<R>, values: T<R>) -> T<R>: float_scatter_add;
        (a: T<R>, indices: T<R>, values: T<R>, update: IndexingUpdateOp) -> T<R>: float_scatter_nd;
        (a: T<R>, dim: usize, indices: T<R>) -> T<R>: float_select;
        (a: T<R>, dim: usize, indices: T<R>, values: T<R>) -> T<R>: float_select_add;
        (a: T<R>, slices: &[Slice]) -> T<R>: float_slice;
        (a: T<R>, slices: &[Slice], values: T<R>) -> T<R>: float_slice_assign;
        (a: T<R>, mask: T<R>, values: T<R>) -> T<R>: float_mask_where;
        (a: T<R>, mask: T<R>, value: Scalar) -> T<R>: float_mask_fill;
        (a: T<R>, min: Scalar, max: Scalar) -> T<R>: float_clamp;
        (a: T<R>, dtype: IntDType) -> T<R>: float_into_int;
        (a: T<R>, dtype: FloatDType) -> T<R>: float_cast;
        (a: T<R>, dim: usize, size: usize, step: usize) -> T<R>: float_unfold;
        (a: T<R>, grid: T<R>, options: GridSampleOptions) -> T<R>: float_grid_sample_2d;
    }

    reductions! {
        Sum: float_sum, float_sum_dim;
        Mean: float_mean, float_mean_dim;
        Prod: float_prod, float_prod_dim;
        Max: float_max, float_max_dim;
        Min: float_min, float_min_dim;
        MaxAbs: float_max_abs, float_max_abs_dim;
    }

    async fn float_into_data(tensor: T<R>) -> Result<TensorData, ExecutionError> {
        Inner::<R, B>::float_into_data(tensor).await
    }

    fn float_matmul(left: T<R>, right: T<R>) -> T<R> {
        let dtype = left.dtype;
        let parts = match product::gpu::partial_products(left, right) {
            Ok(parts) => parts,
            Err(unsuited) => return product::gpu::by_cubek(*unsuited),
        };
        let [count, rows, columns] = parts.meta.shape().dims();
        let sum = if count > 1 { Self::float_sum_dim(parts, 0) } else { parts };
        Self::float_cast(Self::float_reshape(sum, [rows, columns].into()), dtype.into())
    }

    fn float_argmax(tensor: T<R>, dim: usize, dtype: IntDType) -> T<R> {
        reduce::along(tensor, dim, Reduction::ArgMax, Some(dtype.into()))
    }

    fn float_argmin(tensor: T<R>, dim: usize, dtype: IntDType) -> T<R> {
        reduce::along(tensor, dim, Reduction::ArgMin, Some(dtype.into()))
    }

    fn float_argtopk(tensor: T<R>, dim: usize, k: usize, dtype: IntDType) -> T<R> {
        reduce::along(tensor, dim, Reduction::ArgTopK(k), Some(dtype.into()))
    }

    fn float_topk(tensor: T<R>, dim: usize, k: usize) -> T<R> {
        reduce::along(tensor, dim, Reduction::TopK(k), None)
    }
}
