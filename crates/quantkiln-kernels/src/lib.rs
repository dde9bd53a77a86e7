//! The fused operations of quantkiln's models, and the GPU backends that it opens.
//!
//! This crate serves the others, and is the only one that asks which backend a tensor is on. What
//! users need of it, `quantkiln_runtime::nn` exports; the rest may change in any release.
//!
//! - [`ops`] has a folder for each operation: its plain Burn reference, its CPU code, its GPU
//!   kernels, and the test that holds them together.
//! - [`program`] runs fixed lists of kernels on a GPU, through CubeCL or natively on CUDA.
//! - [`tick`], [`series`] and [`policy`] are the three networks as such programs, each around a [`model`].
//! - [`backend`] has the Burn backends, in which no kernel is chosen by timing.
//! - [`toolkit`] finds the CUDA or ROCm toolkit that compiles the kernels.

#![cfg_attr(docsrs, feature(doc_cfg))]
// Without a GPU backend, programs are only built to count their memory.
#![cfg_attr(not(feature = "gpu"), allow(dead_code))]

pub mod backend;
pub mod cache;
mod cpu;
mod error;
pub mod model;
pub mod ops;
pub mod policy;
pub mod program;
pub mod series;
mod tensor;
#[doc(hidden)]
pub mod testing;
pub mod tick;
pub mod toolkit;

pub use cpu::keep_freed_pages;
pub use error::{Error, Result, without_source};
pub use gpu_profiles::Precision;
#[cfg(feature = "cuda")]
pub use program::native::lanes;
pub use tensor::{cast, cast_like, dtype, upload};
