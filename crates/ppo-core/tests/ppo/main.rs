//! Environments, training, saving and acting, through the public API.

mod details;
mod environments;
mod fitting;
mod learning;
#[cfg(feature = "gpu")]
mod on_a_gpu;
mod runs;
mod support;
