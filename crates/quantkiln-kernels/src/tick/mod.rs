//! The tick model on a GPU: its whole training step as a program, and its encoder as one operation
//! in Burn's graph.

mod check;
mod layout;
mod network;
#[cfg(feature = "gpu")]
mod operation;
#[cfg(test)]
mod tests;
mod workspace;

use burn::prelude::*;
pub use network::{Learning, Network, NetworkPlan};

use crate::ops::{
    Chunk,
    encoder::{EncoderWeights, Method},
};

/// The last block's output summed over each chunk, `[chunks, channels]` in f32, in the fastest way
/// that the backend has.
///
/// # Panics
/// If there is no chunk, or a GPU fails.
pub fn chunk_sums<B: Backend>(
    weights: &EncoderWeights<B>,
    chunks: &[Chunk<'_>],
    method: Method,
) -> Tensor<B, 2> {
    assert!(!chunks.is_empty(), "there is no frame to encode");
    #[cfg(feature = "gpu")]
    if let Some(sums) =
        method.fused.then(|| operation::chunk_sums(weights, chunks, method)).flatten()
    {
        return sums;
    }
    weights.chunk_sums(chunks, method)
}
