//! Matrix products by cuBLAS, which is loaded at run time so that a program starts without it.

use std::{
    ffi::{c_int, c_void},
    path::PathBuf,
    ptr::null_mut,
    sync::OnceLock,
};

use super::{
    address,
    driver::{Raw, Stream},
};
use crate::{
    Error, Precision, Result,
    program::{Buffer, Product},
    toolkit::cuda,
};

type Pointer = *mut c_void;
#[rustfmt::skip]
type Gemm = unsafe extern "C" fn(
    Pointer, c_int, c_int, c_int, c_int, c_int, *const f32, u64, c_int, c_int, u64, c_int, c_int,
    *const f32, u64, c_int, c_int, c_int, c_int,
) -> c_int;

/// Sums in f32, and for f32 operands that is true f32 and not TF32.
const COMPUTE_32F: c_int = 68;
/// cuBLAS then picks a kernel by its rules, and not by timing.
const DEFAULT_ALGORITHM: c_int = -1;

pub(super) struct Library {
    create: unsafe extern "C" fn(*mut Pointer) -> c_int,
    destroy: unsafe extern "C" fn(Pointer) -> c_int,
    set_stream: unsafe extern "C" fn(Pointer, Pointer) -> c_int,
    set_workspace: unsafe extern "C" fn(Pointer, u64, usize) -> c_int,
    gemm: Gemm,
    _loaded: [libloading::Library; 2],
}

/// That of the toolkit which compiles the card's kernels.
pub(super) fn library(card: usize) -> Result<&'static Library> {
    static LIBRARY: OnceLock<Result<Library>> = OnceLock::new();
    let toolkit = &cuda::open(card)?.toolkit;
    let found = LIBRARY.get_or_init(|| {
        let fault = match toolkit.cublas.as_ref().map(load) {
            Some(Ok(library)) => return Ok(library),
            Some(Err(error)) => {
                let cause = std::error::Error::source(&error).unwrap_or(&error);
                format!("does not load ({cause})")
            }
            None => "was not found".into(),
        };
        Err(Error::Invalid(format!("cuBLAS {fault}; run `{}`", toolkit.install_cublas())))
    });
    found.as_ref().map_err(Error::clone)
}

/// Why cuBLAS cannot be used, with the remedy.
pub(crate) fn without_cublas(card: usize) -> Option<Error> {
    library(card).err()
}

fn load([needed, cublas]: &[PathBuf; 2]) -> Result<Library, libloading::Error> {
    // SAFETY: the types are those of NVIDIA's header, and the library is kept beside its functions.
    unsafe {
        let needed = libloading::Library::new(needed)?;
        let loaded = libloading::Library::new(cublas)?;
        Ok(Library {
            create: *loaded.get("cublasCreate_v2")?,
            destroy: *loaded.get("cublasDestroy_v2")?,
            set_stream: *loaded.get("cublasSetStream_v2")?,
            set_workspace: *loaded.get("cublasSetWorkspace_v2")?,
            gemm: *loaded.get("cublasGemmEx")?,
            _loaded: [loaded, needed],
        })
    }
}

fn succeeded(status: c_int) -> Result<()> {
    match status {
        0 => Ok(()),
        3 => Err(Error::failed("cuBLAS ran out of memory")),
        _ => Err(Error::failed(format_args!("cuBLAS answered with status {status}"))),
    }
}

pub(super) struct Blas {
    library: &'static Library,
    handle: Raw<c_void>,
    workspace: Buffer,
}

impl Blas {
    pub fn new(library: &'static Library, stream: &Stream, workspace: Buffer) -> Result<Self> {
        stream.context.enter()?;
        let mut handle = null_mut();
        // SAFETY: the handle is used only once it exists, and the workspace keeps the stream alive.
        unsafe {
            succeeded((library.create)(&mut handle))?;
            let blas = Self { library, handle: Raw(handle), workspace };
            // Setting the stream forgets the workspace, so it comes first.
            succeeded((library.set_stream)(handle, stream.raw.0.cast()))?;
            let (at, bytes) = (address(&blas.workspace), blas.workspace.bytes);
            succeeded((library.set_workspace)(handle, at, bytes)).map(|()| blas)
        }
    }

    pub fn multiply(&self, product: &Product, [left, right, out]: [u64; 3]) -> Result<()> {
        let data_type = |precision| match precision {
            Precision::F16 => 2,
            Precision::Bf16 => 14,
            _ => 0,
        };
        let [m, n, k] = product.sizes.map(|size| size as c_int);
        let [left_turned, right_turned] = product.transposed;
        let (operands, result) = (data_type(product.precision), data_type(product.result()));
        // cuBLAS is column-major, so it is asked for the transpose: right x left.
        // SAFETY: whoever made the step sized its buffers for these shapes.
        #[rustfmt::skip]
        let status = unsafe { (self.library.gemm)(
            self.handle.0, right_turned.into(), left_turned.into(), n, m, k, &1.0,
            right, operands, if right_turned { k } else { n },
            left, operands, if left_turned { m } else { k },
            &0.0, out, result, n, COMPUTE_32F, DEFAULT_ALGORITHM,
        ) };
        succeeded(status)
    }
}

impl Drop for Blas {
    fn drop(&mut self) {
        // SAFETY: it is ours alone.
        unsafe { (self.library.destroy)(self.handle.0) };
    }
}
