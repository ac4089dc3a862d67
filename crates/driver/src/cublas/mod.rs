//! cuBLAS 11 to 13, found at run time.

mod search;

use std::ffi::c_int;
use std::path::{Path, PathBuf};
use std::ptr::null_mut;

use cudarc::cublas::sys::{
    cublasHandle_t, cublasOperation_t, cublasPointerMode_t, libraryPropertyType,
};

use crate::api::{self, BLAS, BlasTable, output};
use crate::{Context, Driver, Error, Result, Span, Stream, library};

/// Proof that cuBLAS is loaded.
#[derive(Clone, Debug)]
pub struct Cublas {
    path: PathBuf,
}

/// Why there is no cuBLAS.
#[derive(Debug, thiserror::Error)]
pub enum NotFound {
    /// None of the usual places has one that this driver can run.
    #[error(
        "no cuBLAS 11 to 13 that suits this driver and GPU was found. Install it (the CUDA toolkit, \
         `pip install nvidia-cublas-cu12` or `conda install libcublas`), or name it with --cublas"
    )]
    Anywhere,
    /// The library that the user named is no good.
    #[error("this is not a cuBLAS library that can be loaded: {0}")]
    AtPath(String),
}

impl Cublas {
    /// Loads the library at `path`, which may also be the folder that holds it. Without a path it
    /// tries the loader's own path, then toolkits, conda and pip.
    pub fn load(driver: Driver, path: Option<&Path>) -> std::result::Result<Self, NotFound> {
        let capability = driver.devices().ok().and_then(|gpus| gpus.first()?.capability().ok());
        let newest = search::newest_usable(driver.version().ok(), capability);
        let candidates = match path {
            Some(folder) if folder.is_dir() => search::in_folder(folder, newest),
            Some(file) => vec![file.to_owned()],
            None if driver.is_simulated() => vec![Driver::path().into()],
            None => search::everywhere(newest),
        };
        let mut reason = String::from("the folder holds none that suits this driver");
        for path in candidates {
            match open(&path) {
                Ok(table) => {
                    BLAS.get_or_init(|| table);
                    return Ok(Self { path });
                }
                Err(why) => reason = why,
            }
        }
        Err(if path.is_some() { NotFound::AtPath(reason) } else { NotFound::Anywhere })
    }

    /// What was given to the loader: a path, or a bare name.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The library's version, such as `13.1.0`.
    pub fn version(&self) -> Result<String> {
        Ok(format!(
            "{}.{}.{}",
            property(libraryPropertyType::MAJOR_VERSION)?,
            property(libraryPropertyType::MINOR_VERSION)?,
            property(libraryPropertyType::PATCH_LEVEL)?
        ))
    }

    /// `cublasCreate`
    pub fn handle(&self, context: &Context) -> Result<Handle> {
        context.enter()?;
        // SAFETY: the pointer is to a live handle.
        let raw = output(null_mut(), |raw| unsafe { api::cublasCreate_v2(raw) })?;
        Ok(Handle { raw, context: context.clone() })
    }
}

fn property(property: libraryPropertyType) -> Result<c_int> {
    // SAFETY: the pointer is to a live integer.
    output(0, |value| unsafe { api::cublasGetProperty(property, value) })
}

fn open(path: &Path) -> std::result::Result<BlasTable, String> {
    // Outside the loader's path, cuBLAS finds its companion only if that is already loaded.
    let companion = search::companion(path).and_then(|path| library::open(path.as_os_str()).ok());
    let library = library::open(path.as_os_str())?;
    drop(companion);
    type GetProperty = unsafe extern "C" fn(libraryPropertyType, *mut c_int) -> u32;
    let mut major = 0;
    // SAFETY: this is the function's signature, and the pointer is to a live integer.
    let answers = unsafe {
        let get = library.get::<GetProperty>("cublasGetProperty");
        get.is_ok_and(|get| get(libraryPropertyType::MAJOR_VERSION, &raw mut major) == 0)
    };
    if !answers || major < 11 {
        return Err("it is another library, a stub, or older than cuBLAS 11".into());
    }
    Ok(BlasTable::resolve(library))
}

/// A cuBLAS handle, in the default math mode, which keeps SGEMM off TF32.
pub struct Handle {
    raw: cublasHandle_t,
    context: Context,
}

// SAFETY: cuBLAS documents its functions as thread-safe, even on one handle.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

/// The sizes of a product of an `m`×`k` matrix and a `k`×`n` matrix.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    /// The rows of the result.
    pub m: usize,
    /// The columns of the result.
    pub n: usize,
    /// The length of each sum.
    pub k: usize,
}

impl Shape {
    /// A product of square matrices.
    pub const fn square(n: usize) -> Self {
        Self { m: n, n, k: n }
    }
}

impl Handle {
    fn enter(&self) -> Result<cublasHandle_t> {
        self.context.enter().map(|()| self.raw)
    }

    /// `cublasSetStream`. Set another before using the handle once the stream is gone.
    pub fn set_stream(&self, stream: &Stream) -> Result<()> {
        // SAFETY: both handles are alive.
        unsafe { api::cublasSetStream_v2(self.enter()?, stream.enter()?.cast()) }
    }

    /// `cublasSdot` with the result on the host, which waits for it.
    pub fn sdot(&self, x: Span<f32>, y: Span<f32>) -> Result<f32> {
        // SAFETY: the pointer is to a live float, and the call returns only once it is written.
        output(f32::NAN, |result| unsafe { self.raw_sdot(result, x, y) })
    }

    /// `cublasSdot` with the result in memory that the GPU reaches, which does not wait. It sets
    /// the pointer mode and restores it, so no other thread may use the handle meanwhile.
    pub fn sdot_into(&self, result: Span<f32>, x: Span<f32>, y: Span<f32>) -> Result<()> {
        use cublasPointerMode_t::{CUBLAS_POINTER_MODE_DEVICE, CUBLAS_POINTER_MODE_HOST};
        result.bytes_shared_with(1)?;
        // SAFETY: the handle is alive, and the result's buffer outlives queued work.
        unsafe {
            api::cublasSetPointerMode_v2(self.enter()?, CUBLAS_POINTER_MODE_DEVICE)?;
            let queued = self.raw_sdot(result.ptr(), x, y);
            api::cublasSetPointerMode_v2(self.raw, CUBLAS_POINTER_MODE_HOST).and(queued)
        }
    }

    unsafe fn raw_sdot(&self, result: *mut f32, x: Span<f32>, y: Span<f32>) -> Result<()> {
        x.bytes_shared_with(y.len())?;
        let n = dimension(x.len())?;
        // SAFETY: both vectors are this long, and the caller vouches for the result.
        unsafe { api::cublasSdot_v2(self.enter()?, n, x.const_ptr(), 1, y.const_ptr(), 1, result) }
    }

    /// `cublasSgemm`, arranged so that `c = alpha · a · b` holds for row-major matrices.
    pub fn sgemm(
        &self,
        shape: Shape,
        alpha: f32,
        c: Span<f32>,
        a: Span<f32>,
        b: Span<f32>,
    ) -> Result<()> {
        a.bytes_shared_with(shape.m * shape.k)?;
        b.bytes_shared_with(shape.k * shape.n)?;
        c.bytes_shared_with(shape.m * shape.n)?;
        let (m, n, k) = (dimension(shape.m)?, dimension(shape.n)?, dimension(shape.k)?);
        let (a, b, c) = (a.const_ptr(), b.const_ptr(), c.ptr());
        let (handle, plain) = (self.enter()?, cublasOperation_t::CUBLAS_OP_N);
        // SAFETY: the sizes were checked. cuBLAS is column-major, where this is cᵀ = bᵀ · aᵀ.
        unsafe {
            api::cublasSgemm_v2(handle, plain, plain, n, m, k, &alpha, b, n, a, k, &0.0, c, n)
        }
    }
}

fn dimension(size: usize) -> Result<c_int> {
    size.try_into().map_err(|_| Error::Invalid(format!("{size} elements are too many for cuBLAS")))
}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: the handle is not used again.
        self.context.release(|| unsafe { api::cublasDestroy_v2(self.raw) });
    }
}
