//! What every quantkiln crate shares: the [`Device`] to run on, [`Progress`] events, and
//! versioned files that are written whole or not at all.
//!
//! ```
//! use quantkiln_core::Device;
//!
//! assert_eq!("cuda:1".parse::<Device>()?, Device::Cuda(1));
//! # Ok::<(), quantkiln_core::Error>(())
//! ```

mod device;
mod error;
pub mod files;
mod progress;
mod suggest;

pub use device::Device;
pub use error::{Error, Result};
pub use progress::{Event, Progress};
#[doc(hidden)]
pub use suggest::nearest_name;
