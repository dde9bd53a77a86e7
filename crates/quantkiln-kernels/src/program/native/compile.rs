//! From a kernel to a loaded function: CubeCL's CUDA source, NVRTC's PTX, and the cache on disk.

use std::{
    collections::HashMap,
    ffi::CString,
    panic::resume_unwind,
    sync::{LazyLock, Mutex, PoisonError},
    thread,
};

use cubecl::{Compiler, cuda::CudaRuntime, prelude::*};
use cudarc::{driver::result::device, nvrtc::result as nvrtc};
use rayon::prelude::*;

use super::driver::{Context, Function};
use crate::{
    Error, Result, cache,
    program::{Kernel, Spec, Step},
    toolkit::cuda::{self, capability},
};

type Key = (&'static str, Spec);

pub(super) struct Functions(HashMap<Key, Function>);

impl Functions {
    pub fn of(&self, kernel: &Kernel) -> Function {
        self.0[&(kernel.name, kernel.spec)]
    }
}

/// The functions of these steps. Those that are new to the card are compiled on all cores.
pub(super) fn functions(context: Context, steps: &[Step]) -> Result<Functions> {
    static LOADED: LazyLock<Mutex<HashMap<(usize, Key), Function>>> = LazyLock::new(Mutex::default);
    let loaded = || LOADED.lock().unwrap_or_else(PoisonError::into_inner);
    let (mut functions, mut missing) = (HashMap::new(), HashMap::new());
    for step in steps {
        let Step::Launch(launch) = step else { continue };
        let key = (launch.kernel.name, launch.kernel.spec);
        match loaded().get(&(context.card, key)) {
            Some(&function) => drop(functions.insert(key, function)),
            None => drop(missing.insert(key, launch.kernel)),
        }
    }
    if !missing.is_empty() {
        let build = |(key, kernel): (Key, Kernel)| {
            Ok((key, function(context, &format!("{key:?}"), kernel.define())?))
        };
        // A rayon thread that waited here could take up a job that needs this executor's lock.
        let pool = rayon::ThreadPoolBuilder::new().build().map_err(Error::failed)?;
        let all =
            || pool.install(|| missing.into_par_iter().map(build).collect::<Result<Vec<_>>>());
        let built = thread::scope(|scope| scope.spawn(all).join());
        let built = built.unwrap_or_else(|panic| resume_unwind(panic))?;
        loaded().extend(built.iter().map(|&(key, function)| ((context.card, key), function)));
        functions.extend(built);
    }
    Ok(Functions(functions))
}

/// One kernel of any origin, which `key` and its body identify in the cache.
pub(super) fn function(context: Context, key: &str, kernel: KernelDefinition) -> Result<Function> {
    let name = kernel.options.kernel_name.clone();
    // CubeCL's source differs from run to run in the order of its declarations.
    let origin = format!("{key} {}", cache::short(&kernel.body));
    let code = cache::entry::get_or_build(&toolchain(context.card)?, &origin, || {
        let (source, shared_bytes) = source(kernel)?;
        Ok([&shared_bytes.to_le_bytes()[..], &ptx(&source, capability(context.card)?)?].concat())
    })?;
    let (shared_bytes, ptx) = code.split_first_chunk().expect("it was built so");
    context.load(ptx, &name, u32::from_le_bytes(*shared_bytes))
}

/// With the bytes of shared memory that it takes.
fn source(kernel: KernelDefinition) -> Result<(String, u32)> {
    type Cuda = <CudaRuntime as Runtime>::Compiler;
    let mut options = <Cuda as Compiler>::CompilationOptions::default();
    // Scalars then go with the launch, and need no upload.
    options.supports_features.grid_constants = true;
    let compiled = Cuda::default()
        .compile(kernel, &options, ExecutionMode::Unchecked, AddressType::U32.unsigned_type())
        .map_err(Error::failed)?;
    Ok((compiled.to_string(), compiled.shared_memory_size() as u32))
}

fn ptx(source: &str, capability: u32) -> Result<Vec<u8>> {
    let loaded = cuda::in_use().expect("a kernel's toolchain is asked for first");
    let include = loaded.include.display();
    let options = [
        format!("--gpu-architecture=compute_{capability}"),
        format!("--include-path={include}"),
        format!("--include-path={include}/cccl"),
    ];
    let source = CString::new(source).map_err(Error::failed)?;
    let program = nvrtc::create_program(&source, None).map_err(Error::failed)?;
    let text = |text: Vec<std::ffi::c_char>| -> Vec<u8> {
        text.into_iter().map(|byte| byte as u8).take_while(|&byte| byte != 0).collect()
    };
    // SAFETY: the program is destroyed once, after its last use, and its source outlives it.
    unsafe {
        let outcome = match nvrtc::compile_program(program, &options) {
            Ok(()) => nvrtc::get_ptx(program).map(text).map_err(Error::failed),
            Err(_) => {
                let log = nvrtc::get_program_log(program).map(text).unwrap_or_default();
                let log = String::from_utf8_lossy(&log);
                Err(Error::failed(format_args!("[Compilation Error]\n{log}")))
            }
        };
        nvrtc::destroy_program(program).map_err(Error::failed).and(outcome)
    }
}

/// The card, the driver and the toolkit, in words.
pub(crate) fn toolchain(card: usize) -> Result<String> {
    static DRIVER: LazyLock<Option<String>> =
        LazyLock::new(|| gpu_profiles::detect().nvidia_driver().map(String::from));
    let (name, capability) = (device::get_name(device::get(card as i32)?)?, capability(card)?);
    let loaded = cuda::open(card)?;
    let (version, headers) = (loaded.toolkit.version, loaded.include.display());
    let driver = DRIVER.as_deref().unwrap_or("unknown");
    Ok(format!("{name}, sm_{capability}, driver {driver}, NVRTC {version} with {headers}"))
}
