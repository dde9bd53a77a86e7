//! Compiled kernels on disk, in a folder for each card, driver, toolkit and version of quantkiln.
//!
//! Every byte is checked before it is used. A cache that cannot be read or written only costs time.

#[cfg(feature = "cuda")]
pub(crate) mod entry;
#[cfg(any(feature = "cuda", feature = "rocm"))]
mod sealed;

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    path::PathBuf,
};

use crate::backend::Handle;

/// Where quantkiln keeps what it can make again.
pub fn home() -> Option<PathBuf> {
    Some(dirs::cache_dir()?.join("quantkiln"))
}

/// Opens a device with CubeCL's own kernels cached. WGPU's drivers keep a cache themselves.
pub fn open(handle: &Handle) {
    match handle {
        #[cfg(feature = "cuda")]
        Handle::Cuda(device) => {
            if let Ok(toolchain) = crate::program::native::toolchain(device.index) {
                sealed::open::<cubecl::cuda::CudaRuntime>(device, &toolchain);
            }
        }
        #[cfg(feature = "rocm")]
        Handle::Rocm(device) => {
            if let Ok(toolchain) = rocm_toolchain(device.index) {
                sealed::open::<cubecl::hip::HipRuntime>(device, &toolchain);
            }
        }
        _ => {}
    }
}

/// Lets later runs use what CubeCL has compiled so far. It is cheap when that is nothing new.
pub fn save() {
    #[cfg(any(feature = "cuda", feature = "rocm"))]
    sealed::seal_all();
}

/// Its kernels are machine code, so no driver has a part in them.
#[cfg(feature = "rocm")]
fn rocm_toolchain(card: usize) -> crate::Result<String> {
    use crate::toolkit::{installed_rocm, rocm};
    let (architecture, headers) = (rocm::card(card)?.architecture, rocm::headers()?);
    let version = std::fs::read_to_string(headers.join("hip/hip_version.h")).ok();
    Ok(format!("{architecture}, {:?}, {headers:?} of {version:?}", installed_rocm()))
}

/// All that compiled code depends on beside its kernel.
fn identity(toolchain: &str) -> String {
    format!("quantkiln-kernels {}, cache format 1, {toolchain}", env!("CARGO_PKG_VERSION"))
}

fn folder(identity: &str) -> Option<PathBuf> {
    Some(home()?.join("kernels").join(short(identity)))
}

/// A hash in hexadecimal.
pub(crate) fn short(value: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}
