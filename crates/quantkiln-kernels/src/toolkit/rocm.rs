//! What HIP says of a card, and whether CubeCL can use it and its matrix cores.
#![allow(unsafe_code, reason = "it calls the driver")]

use std::{ffi::c_char, path::PathBuf, sync::OnceLock};

use crate::{Error, Result};

/// How the architectures that CubeCL opens begin, and whether they have matrix cores. It claims
/// those for gfx10 too, and fails an assertion on any architecture that is not here.
const ARCHITECTURES: [(&str, bool); 6] = [
    ("gfx908", true),
    ("gfx90a", true),
    ("gfx94", true),
    ("gfx10", false),
    ("gfx11", true),
    ("gfx12", true),
];
const ROCWMMA: &str = "rocwmma/rocwmma.hpp";

/// An AMD card, in HIP's words.
#[derive(Clone, Debug)]
pub struct Card {
    /// Its name and architecture.
    pub name: String,
    pub(crate) architecture: String,
    has_matrix_cores: bool,
}

/// The card, if CubeCL can use it. HIP must be installed.
pub fn card(number: usize) -> Result<Card> {
    // SAFETY: the properties are plain numbers, for which zeros are valid and which HIP fills in.
    let (status, properties) = unsafe {
        let mut properties: cubecl_hip_sys::hipDeviceProp_tR0600 = std::mem::zeroed();
        (cubecl_hip_sys::hipGetDevicePropertiesR0600(&mut properties, number as i32), properties)
    };
    if status != cubecl_hip_sys::HIP_SUCCESS {
        return Err(Error::failed(format_args!("HIP answered {status}; see what `rocminfo` says")));
    }
    let text = |text: &[c_char]| -> String {
        text.iter().take_while(|&&byte| byte != 0).map(|&byte| char::from(byte as u8)).collect()
    };
    let (model, architecture) = (text(&properties.name), text(&properties.gcnArchName));
    let family = architecture.split(':').next().unwrap_or_default();
    let name = format!("{} ({family})", if model.is_empty() { "AMD GPU" } else { &model });
    match ARCHITECTURES.iter().find(|(start, _)| family.starts_with(start)) {
        Some(&(_, has_matrix_cores)) => Ok(Card { name, architecture, has_matrix_cores }),
        None => Err(Error::Invalid(format!(
            "CubeCL has no kernels for {name}; use the wgpu or the cpu backend"
        ))),
    }
}

/// The folder of HIP's headers, which kernels are compiled with.
pub fn headers() -> Result<&'static PathBuf> {
    static HEADERS: OnceLock<Result<PathBuf>> = OnceLock::new();
    let find = || {
        let folder = PathBuf::from(cubecl_hip_sys::get_hip_include_path().map_err(|error| {
            Error::Invalid(format!(
                "`hipconfig` did not run ({error}); put ROCm's bin folder on PATH"
            ))
        })?);
        match folder.join("hip/hip_runtime.h").is_file() {
            true => Ok(folder),
            false => Err(Error::Invalid(format!(
                "HIP's headers are not in {}; install ROCm's hip-dev package",
                folder.display()
            ))),
        }
    };
    HEADERS.get_or_init(find).as_ref().map_err(Error::clone)
}

pub(super) fn without_matrix_cores(number: usize) -> Option<String> {
    let (Card { name, has_matrix_cores, .. }, headers) = (card(number).ok()?, headers().ok()?);
    if !has_matrix_cores {
        return Some(format!("{name} has no matrix cores"));
    }
    (!headers.join(ROCWMMA).is_file()).then(|| {
        format!("the matrix cores of {name} need {ROCWMMA}; install ROCm's rocwmma-dev package")
    })
}
