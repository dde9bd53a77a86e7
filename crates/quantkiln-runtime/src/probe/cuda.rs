use std::{env, fs, path::PathBuf};

use cudarc::driver::{DriverError, result as driver};

use super::{Found, require_card};
use crate::nn::Handle;

pub(super) fn locate(card: usize) -> Result<Found, String> {
    let (driver_library, compiler_library) =
        if cfg!(windows) { ("nvcuda.dll", "nvrtc64_") } else { ("libcuda.so", "libnvrtc.so") };
    if !loader_can_find(driver_library) {
        return Err(format!(
            "no NVIDIA driver was found ({driver_library}); install it, or use the cpu backend"
        ));
    }
    let refused = |error: DriverError| {
        format!("the NVIDIA driver answered {:?}; see what `nvidia-smi` says", error.0)
    };
    driver::init().map_err(refused)?;
    require_card(card, driver::device::get_count().map_err(refused)? as usize)?;
    let name =
        driver::device::get(card as i32).and_then(driver::device::get_name).map_err(refused)?;

    // Kernels are compiled at run time, which takes NVRTC and the toolkit's headers.
    if !loader_can_find(compiler_library) {
        return Err(format!(
            "{name} is present but NVRTC is not; install the CUDA toolkit and put its libraries on the loader's path"
        ));
    }
    let toolkit = cubecl::cuda::install::cuda_path();
    if !toolkit.is_some_and(|path| path.join("include/cuda_runtime.h").exists()) {
        return Err(format!(
            "{name} is present but the CUDA headers are not; install the CUDA toolkit, or set CUDA_PATH to it"
        ));
    }
    Ok(Found { name, software: false, handle: Handle::Cuda(cubecl::cuda::CudaDevice::new(card)) })
}

/// Looks where the dynamic loader does, because cudarc panics when it cannot load a library.
fn loader_can_find(prefix: &str) -> bool {
    let in_cache = fs::read("/etc/ld.so.cache")
        .is_ok_and(|cache| cache.windows(prefix.len()).any(|bytes| bytes == prefix.as_bytes()));
    let search_path =
        env::var_os(if cfg!(windows) { "PATH" } else { "LD_LIBRARY_PATH" }).unwrap_or_default();
    let multiarch = format!("/usr/lib/{}-linux-gnu", env::consts::ARCH);
    let system =
        ["/usr/lib", "/usr/lib64", &multiarch, "/run/opengl-driver/lib"].map(PathBuf::from);
    in_cache
        || env::split_paths(&search_path)
            .chain(system)
            .filter_map(|folder| fs::read_dir(folder).ok())
            .flatten()
            .flatten()
            .any(|entry| entry.file_name().to_string_lossy().starts_with(prefix))
}
