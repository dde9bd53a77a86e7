//! The matrix product. On the CPU, the other operations call `gemm` themselves.

#[cfg(feature = "gpu")]
pub(crate) mod gpu;
#[cfg(all(test, feature = "gpu"))]
mod tests;

use burn::prelude::*;

use crate::{
    Precision,
    backend::is_ours,
    cast, cast_like,
    program::{Buffer, Product, Spec, Step, launch},
};

/// The rows and the columns of the result that a cube computes.
const TILE: usize = 64;
/// How much of the depth it holds at a time.
const DEPTH: usize = 16;

/// The matrix product, right on any backend.
///
/// Burn 0.21's fused backends can tune to a kernel that misreads a matrix beside a single row or
/// column, forwards or backwards. There such a product is a multiplication and a sum.
pub fn matmul<B: Backend>(left: Tensor<B, 2>, right: Tensor<B, 2>) -> Tensor<B, 2> {
    let ([rows, depth], [_, columns]) = (left.dims(), right.dims());
    if is_ours::<B>() || ![rows, depth, columns].contains(&1) {
        return left.matmul(right);
    }
    let terms = cast(left.clone(), Precision::F32).reshape([rows, depth, 1])
        * cast(right, Precision::F32).reshape([1, depth, columns]);
    cast_like(terms.sum_dim(1).reshape([rows, columns]), &left)
}

/// A matrix within a buffer, in values.
#[derive(Clone, Copy)]
pub(super) struct View<'a> {
    pub buffer: &'a Buffer,
    pub offset: usize,
    pub strides: [usize; 2],
}

impl<'a> View<'a> {
    pub fn row_major(buffer: &'a Buffer, offset: usize, columns: usize) -> Self {
        Self { buffer, offset, strides: [columns, 1] }
    }

    pub fn transposed(self) -> Self {
        Self { strides: [self.strides[1], self.strides[0]], ..self }
    }
}

/// A product by our own kernel, which needs no tensor cores and no alignment.
pub(super) struct Tiled<'a> {
    pub left: View<'a>,
    pub right: View<'a>,
    /// `m`, `n` and `k`.
    pub sizes: [usize; 3],
}

impl Tiled<'_> {
    /// In f32, over the start of `out`.
    pub fn write(self, out: &Buffer) -> Step {
        self.step(Spec::F32, out, 0, 1, false)
    }

    /// In f32, added to `out` from its value `offset` on.
    pub fn add_to(self, out: &Buffer, offset: usize) -> Step {
        self.step(Spec::F32, out, offset, 1, true)
    }

    /// The result is `[parts, m, n]`, each over a part of `k`.
    fn step(self, spec: Spec, out: &Buffer, offset: usize, parts: usize, adds: bool) -> Step {
        let Self { left, right, sizes: [m, n, k] } = self;
        let ([left_row, left_depth], [right_depth, right_column]) = (left.strides, right.strides);
        launch!(
            gpu::multiply,
            spec,
            [n.div_ceil(TILE), m.div_ceil(TILE), parts],
            [left.buffer, right.buffer],
            [out],
            [
                m,
                n,
                k,
                k.div_ceil(parts),
                left.offset,
                left_row,
                left_depth,
                right.offset,
                right_column,
                right_depth,
                offset,
                adds
            ]
        )
    }
}

/// A program's product, for an executor that has nothing faster.
pub(crate) fn tiled_step(product: &Product, parts: usize) -> Step {
    let ([left, right, out], [m, n, k]) = (&product.buffers, product.sizes);
    let view = |buffer, [rows, columns]: [usize; 2], transposed| match transposed {
        true => View::row_major(buffer, 0, rows).transposed(),
        false => View::row_major(buffer, 0, columns),
    };
    let (left, right) =
        (view(left, [m, k], product.transposed[0]), view(right, [k, n], product.transposed[1]));
    let spec = Spec { output: product.result(), ..Spec::of(product.precision) };
    Tiled { left, right, sizes: product.sizes }.step(spec, out, 0, parts, false)
}
