//! The parts that use Burn's types, for people who write their own models.

mod backend;
#[doc(hidden)]
pub mod cpu;
mod dense;
pub mod init;
mod optimizer;
pub(crate) mod parameters;
mod precision;
mod product;
mod transfer;

pub use backend::{Handle, Job};
pub use dense::{Activation, Dense};
pub use optimizer::{AdamW, AdamWConfig, OptimizerState};
pub use parameters::{load_weights, read_weights};
pub(crate) use precision::Supports;
pub use precision::{cast, cast_like};
pub use product::matmul;
pub use rand;
pub use transfer::{download, upload};
