use burn::tensor::{BoolDType, FloatDType, IndexingUpdateOp, IntDType};
use burn_backend::{
    Distribution, ExecutionError, Scalar, Shape, Slice, TensorData, ops::IntTensorOps,
};
use burn_cubecl::{BoolElement, CubeRuntime};

use super::{
    Fixed, Inner, T,
    reduce::{self, Reduction, reductions},
};
use crate::ops::product;

impl<R: CubeRuntime, B: BoolElement> IntTensorOps<Self> for Fixed<R, B> {
    delegate! {
        (a: T<R>) -> T<R>: int_abs int_sign bitwise_not;
        (a: T<R>, b: T<R>) -> T<R>: int_add int_sub int_mul int_div int_remainder int_gather_nd
            bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift;
        (a: T<R>, b: Scalar) -> T<R>: int_add_scalar int_sub_scalar int_mul_scalar int_div_scalar
            int_remainder_scalar bitwise_and_scalar bitwise_or_scalar bitwise_xor_scalar
            bitwise_left_shift_scalar bitwise_right_shift_scalar;
        (a: T<R>, b: T<R>, dtype: BoolDType) -> T<R>: int_equal int_greater int_greater_equal
            int_lower int_lower_equal;
        (a: T<R>, b: Scalar, dtype: BoolDType) -> T<R>: int_equal_elem int_greater_elem
            int_greater_equal_elem int_lower_elem int_lower_equal_elem;
        (a: T<R>, dim: usize) -> T<R>: int_cumsum int_cumprod int_cummin int_cummax;
        (a: T<R>, dim: usize, other: usize) -> T<R>: int_swap_dims int_repeat_dim;
        (a: T<R>, shape: Shape) -> T<R>: int_reshape int_expand;
        (a: T<R>, axes: &[usize]) -> T<R>: int_permute int_flip;
        (shape: Shape, device: &R::Device, dtype: IntDType) -> T<R>: int_empty int_zeros int_ones;
        (shape: Shape, value: Scalar, device: &R::Device, dtype: IntDType) -> T<R>: int_full;
        (shape: Shape, law: Distribution, device: &R::Device, dtype: IntDType) -> T<R>: int_random;
        (data: TensorData, device: &R::Device) -> T<R>: int_from_data;
        (a: &T<R>) -> R::Device: int_device;
        (a: T<R>, device: &R::Device) -> T<R>: int_to_device;
        (dim: usize, a: T<R>, indices: T<R>) -> T<R>: int_gather;
        (dim: usize, a: T<R>, indices: T<R>, values: T<R>) -> T<R>: int_scatter_add;
        (a: T<R>, indices: T<R>, values: T<R>, update: IndexingUpdateOp) -> T<R>: int_scatter_nd;
        (a: T<R>, dim: usize, indices: T<R>) -> T<R>: int_select;
        (a: T<R>, dim: usize, indices: T<R>, values: T<R>) -> T<R>: int_select_add;
        (a: T<R>, slices: &[Slice]) -> T<R>: int_slice;
        (a: T<R>, slices: &[Slice], values: T<R>) -> T<R>: int_slice_assign;
        (a: T<R>, mask: T<R>, values: T<R>) -> T<R>: int_mask_where;
        (a: T<R>, mask: T<R>, value: Scalar) -> T<R>: int_mask_fill;
        (a: T<R>, min: Scalar, max: Scalar) -> T<R>: int_clamp;
        (a: T<R>, dtype: FloatDType) -> T<R>: int_into_float;
        (a: T<R>, dtype: IntDType) -> T<R>: int_cast;
        (a: T<R>, dim: usize, size: usize, step: usize) -> T<R>: int_unfold;
    }

    reductions! {
        Sum: int_sum, int_sum_dim;
        Mean: , int_mean_dim;
        Prod: int_prod, int_prod_dim;
        Max: int_max, int_max_dim;
        Min: int_min, int_min_dim;
        MaxAbs: int_max_abs, int_max_abs_dim;
    }

    async fn int_into_data(tensor: T<R>) -> Result<TensorData, ExecutionError> {
        Inner::<R, B>::int_into_data(tensor).await
    }

    fn int_matmul(left: T<R>, right: T<R>) -> T<R> {
        product::gpu::by_cubek([left, right])
    }

    fn int_argmax(tensor: T<R>, dim: usize) -> T<R> {
        let dtype = Some(tensor.dtype);
        reduce::along(tensor, dim, Reduction::ArgMax, dtype)
    }

    fn int_argmin(tensor: T<R>, dim: usize) -> T<R> {
        let dtype = Some(tensor.dtype);
        reduce::along(tensor, dim, Reduction::ArgMin, dtype)
    }

    fn int_argtopk(tensor: T<R>, dim: usize, k: usize) -> T<R> {
        let dtype = Some(tensor.dtype);
        reduce::along(tensor, dim, Reduction::ArgTopK(k), dtype)
    }

    fn int_topk(tensor: T<R>, dim: usize, k: usize) -> T<R> {
        reduce::along(tensor, dim, Reduction::TopK(k), None)
    }
}
