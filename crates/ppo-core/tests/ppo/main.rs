//! Environments, training, saving and acting, through the public API.

mod details;
mod environments;
mod fitting;
mod learning;
mod runs;
mod support;
