use cubecl::{Runtime, hip::HipRuntime};

use super::{Found, require_card};
use crate::nn::Handle;

pub(super) fn locate(card: usize) -> Result<Found, String> {
    if !cubecl_hip_sys::is_available() {
        return Err("ROCm was not found (libamdhip64 and libhiprtc); install it or set ROCM_PATH, or use the cpu backend".into());
    }
    require_card(card, HipRuntime::enumerate_devices(0, &()).len())?;
    // Kernels are compiled at run time, with the headers that hipconfig points to.
    cubecl_hip_sys::get_hip_include_path().map_err(|error| {
        format!("`hipconfig` did not run ({error}); put ROCm's bin folder on PATH")
    })?;
    let handle = Handle::Rocm(cubecl::hip::AmdDevice::new(card));
    Ok(Found { name: format!("AMD card {card}"), software: false, handle })
}
