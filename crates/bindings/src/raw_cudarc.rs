//! cudarc's `result` and `sys` layers, which add nothing to the C calls.
//!
//! What is allocated here lasts as long as the process.

use std::ffi::CString;

use anyhow::Result;
use cudarc::cublas;
use cudarc::driver::result::{self, stream::StreamKind};
use cudarc::driver::sys::{CUdeviceptr, CUfunction, CUstream};

use crate::tasks::{COPY_WORDS, Cublas, DOT_FLOATS, Driver, KERNEL};

pub struct Work {
    stream: CUstream,
    kernel: CUfunction,
    counter: CUdeviceptr,
    source: &'static mut [u32],
    destination: CUdeviceptr,
}

impl Work {
    pub fn new(ptx: &str) -> Result<Self> {
        let ptx = CString::new(ptx)?;
        // SAFETY: a context is current, the PTX ends in a nul, and the pinned memory is this long,
        // initialised before it is borrowed, and never freed.
        unsafe {
            let module = result::module::load_data(ptx.as_ptr().cast())?;
            let source = result::malloc_host(4 * COPY_WORDS, 0)?.cast::<u32>();
            source.write_bytes(0, COPY_WORDS);
            Ok(Self {
                stream: result::stream::create(StreamKind::NonBlocking)?,
                kernel: result::module::get_function(module, CString::new(KERNEL)?)?,
                counter: result::malloc_sync(4)?,
                source: std::slice::from_raw_parts_mut(source, COPY_WORDS),
                destination: result::malloc_sync(4 * COPY_WORDS)?,
            })
        }
    }
}

impl Driver for Work {
    fn launch(&mut self) -> Result<()> {
        let (one, mut parameters) = ((1, 1, 1), [(&raw mut self.counter).cast()]);
        // SAFETY: the kernel takes one pointer, to one word.
        Ok(unsafe {
            result::launch_kernel(self.kernel, one, one, 0, self.stream, &mut parameters)
        }?)
    }

    fn copy(&mut self) -> Result<()> {
        // SAFETY: both are the same size, and the source changes only while the stream is idle.
        Ok(unsafe { result::memcpy_htod_async(self.destination, self.source, self.stream) }?)
    }

    fn synchronize(&mut self) -> Result<()> {
        // SAFETY: the stream is never destroyed.
        Ok(unsafe { result::stream::synchronize(self.stream) }?)
    }

    fn read_counter(&mut self) -> Result<u32> {
        let mut counter = [0];
        // SAFETY: the counter is one word.
        unsafe { result::memcpy_dtoh_sync(&mut counter, self.counter) }?;
        Ok(counter[0])
    }

    fn read_destination(&mut self) -> Result<Vec<u32>> {
        let mut words = vec![0; COPY_WORDS];
        // SAFETY: both are the same size.
        unsafe { result::memcpy_dtoh_sync(&mut words, self.destination) }?;
        Ok(words)
    }

    fn write_source(&mut self, words: &[u32]) -> Result<()> {
        self.source.copy_from_slice(words);
        Ok(())
    }
}

/// A stream and the two vectors of a dot product. cublas-sys has no way to make them, so it borrows
/// this one.
pub struct Operands {
    pub stream: CUstream,
    pub x: *const f32,
    pub y: *const f32,
}

impl Operands {
    pub fn new() -> Result<Self> {
        // SAFETY: a context is current.
        let vector = || unsafe { result::malloc_sync(4 * DOT_FLOATS) }.map(|at| at as *const f32);
        let stream = result::stream::create(StreamKind::NonBlocking)?;
        Ok(Self { stream, x: vector()?, y: vector()? })
    }

    pub fn write(&mut self, x: &[f32], y: &[f32]) -> Result<()> {
        // SAFETY: each vector has room for these floats, which outlive the wait for their copy.
        unsafe {
            result::memcpy_htod_async(self.x as CUdeviceptr, &x[..DOT_FLOATS], self.stream)?;
            result::memcpy_htod_async(self.y as CUdeviceptr, &y[..DOT_FLOATS], self.stream)?;
            Ok(result::stream::synchronize(self.stream)?)
        }
    }
}

pub struct Blas {
    handle: cublas::sys::cublasHandle_t,
    operands: Operands,
}

impl Blas {
    pub fn new() -> Result<Self> {
        let (handle, operands) = (cublas::result::create_handle()?, Operands::new()?);
        // SAFETY: neither the handle nor the stream is ever destroyed.
        unsafe { cublas::result::set_stream(handle, operands.stream.cast()) }?;
        Ok(Self { handle, operands })
    }
}

impl Cublas for Blas {
    fn write_operands(&mut self, x: &[f32], y: &[f32]) -> Result<()> {
        self.operands.write(x, y)
    }

    fn sdot(&mut self) -> Result<f32> {
        // SAFETY: the handle and the vectors last as long as the process.
        unsafe { sdot(self.handle, self.operands.x, self.operands.y) }
    }
}

/// # Safety
/// The handle must be live, and `x` and `y` must each be [`DOT_FLOATS`] of device memory.
pub unsafe fn sdot(
    handle: cublas::sys::cublasHandle_t,
    x: *const f32,
    y: *const f32,
) -> Result<f32> {
    let mut dot = f32::NAN;
    // SAFETY: the caller vouches for the operands, and the call writes `dot` before it returns.
    unsafe { cublas::sys::cublasSdot_v2(handle, DOT_FLOATS as i32, x, 1, y, 1, &mut dot) }
        .result()?;
    Ok(dot)
}
