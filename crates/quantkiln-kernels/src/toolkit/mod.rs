//! The CUDA and ROCm toolkits, which compile kernels at run time, and what each card can do with them.

pub mod cuda;
#[cfg(feature = "rocm")]
pub mod rocm;

use std::{
    env, fmt, fs,
    path::{Path, PathBuf},
};

use serde::Serialize;

use crate::{Precision, backend::Handle, error::NOT_COMPILED};

/// A toolkit in this machine.
#[derive(Clone, Debug, Serialize)]
pub struct Installed {
    name: &'static str,
    path: PathBuf,
    version: String,
    /// Whether it is in use, or what keeps it from that.
    note: Option<String>,
}

impl fmt::Display for Installed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} in {}", self.name, self.version, self.path.display())?;
        self.note.iter().try_for_each(|note| write!(f, " ({note})"))
    }
}

/// Every toolkit that is found. Ask after opening the cards, to learn which is in use.
pub fn installed() -> Vec<Installed> {
    cuda::installed().into_iter().chain(installed_rocm()).collect()
}

pub(crate) fn installed_rocm() -> Option<Installed> {
    let named = env::var_os("ROCM_PATH");
    let path = named.as_deref().map_or(Path::new("/opt/rocm"), Path::new);
    let version = fs::read_to_string(path.join(".info/version")).ok()?.trim().into();
    Some(Installed { name: "ROCm", path: path.into(), version, note: None })
}

/// False for a format that CubeCL claims and the card has no arithmetic for.
pub fn has_arithmetic(handle: &Handle, precision: Precision) -> bool {
    match (handle, precision) {
        #[cfg(feature = "cuda")]
        (Handle::Cuda(device), Precision::Bf16 | Precision::F16) => {
            let least = if precision == Precision::Bf16 { 80 } else { 53 };
            cuda::capability(device.index).is_ok_and(|capability| capability >= least)
        }
        _ => true,
    }
}

/// Why an opened AMD card multiplies without matrix cores, if it does.
pub fn without_matrix_cores(handle: &Handle) -> Option<String> {
    match handle {
        #[cfg(feature = "rocm")]
        Handle::Rocm(device) => rocm::without_matrix_cores(device.index),
        _ => None,
    }
}

/// What an opened device would be faster with, and how to install that.
pub fn shortfall(handle: &Handle) -> Option<String> {
    match handle {
        #[cfg(feature = "cuda")]
        Handle::Cuda(device) => crate::program::native::without_cublas(device.index)
            .map(|cause| format!("the slower portable executor would run, as {cause}")),
        _ => None,
    }
}

/// A device's failure with its remedy, if it is that a kernel did not compile.
pub fn compile_failure(handle: &Handle, cause: &str) -> Option<String> {
    let cause = &cause[cause.find(NOT_COMPILED)?..];
    let remedy = match handle {
        #[cfg(feature = "cuda")]
        Handle::Cuda(_) => cuda::in_use().map(|loaded| loaded.toolkit.renewal()),
        #[cfg(feature = "rocm")]
        Handle::Rocm(_) => Some("install the hip-dev package of this ROCm release".into()),
        _ => None,
    };
    Some(format!("{cause}; {}", remedy.unwrap_or_else(|| String::from("update the driver"))))
}
