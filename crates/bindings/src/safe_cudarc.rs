//! cudarc's safe layer with its defaults, which records and waits for events around each use of a
//! buffer.

use std::sync::Arc;

use anyhow::Result;
use cudarc::cublas::CudaBlas;
use cudarc::driver::{
    CudaContext, CudaFunction, CudaSlice, CudaStream, DevicePtr, LaunchConfig, PinnedHostSlice,
    PushKernelArg,
};
use cudarc::nvrtc::Ptx;

use crate::raw_cudarc;
use crate::tasks::{COPY_WORDS, Cublas, DOT_FLOATS, Driver, KERNEL};

const ONE_THREAD: LaunchConfig =
    LaunchConfig { grid_dim: (1, 1, 1), block_dim: (1, 1, 1), shared_mem_bytes: 0 };

pub struct Work {
    stream: Arc<CudaStream>,
    kernel: CudaFunction,
    counter: CudaSlice<u32>,
    source: PinnedHostSlice<u32>,
    destination: CudaSlice<u32>,
}

impl Work {
    pub fn new(context: &Arc<CudaContext>, ptx: &str) -> Result<Self> {
        let stream = context.new_stream()?;
        Ok(Self {
            kernel: context.load_module(Ptx::from_src(ptx))?.load_function(KERNEL)?,
            counter: stream.alloc_zeros(1)?,
            // `alloc_pinned` would make it write-combined, unlike the other bindings' memory.
            // SAFETY: it is written before anything reads it.
            source: unsafe { context.alloc_pinned_with_flags(COPY_WORDS, 0) }?,
            destination: stream.alloc_zeros(COPY_WORDS)?,
            stream,
        })
    }

    fn read(&self, words: &CudaSlice<u32>) -> Result<Vec<u32>> {
        let copy = self.stream.clone_dtoh(words)?;
        self.stream.synchronize()?;
        Ok(copy)
    }
}

impl Driver for Work {
    fn launch(&mut self) -> Result<()> {
        let mut launch = self.stream.launch_builder(&self.kernel);
        // SAFETY: the kernel takes one pointer, to one word.
        unsafe { launch.arg(&mut self.counter).launch(ONE_THREAD) }?;
        Ok(())
    }

    fn copy(&mut self) -> Result<()> {
        Ok(self.stream.memcpy_htod(&self.source, &mut self.destination)?)
    }

    fn synchronize(&mut self) -> Result<()> {
        Ok(self.stream.synchronize()?)
    }

    fn read_counter(&mut self) -> Result<u32> {
        Ok(self.read(&self.counter)?[0])
    }

    fn read_destination(&mut self) -> Result<Vec<u32>> {
        self.read(&self.destination)
    }

    fn write_source(&mut self, words: &[u32]) -> Result<()> {
        self.source.as_mut_slice()?.copy_from_slice(words);
        Ok(())
    }
}

pub struct Blas {
    blas: CudaBlas,
    stream: Arc<CudaStream>,
    x: CudaSlice<f32>,
    y: CudaSlice<f32>,
}

impl Blas {
    pub fn new(context: &Arc<CudaContext>) -> Result<Self> {
        let stream = context.new_stream()?;
        let (x, y) = (stream.alloc_zeros(DOT_FLOATS)?, stream.alloc_zeros(DOT_FLOATS)?);
        Ok(Self { blas: CudaBlas::new(stream.clone())?, stream, x, y })
    }
}

impl Cublas for Blas {
    fn write_operands(&mut self, x: &[f32], y: &[f32]) -> Result<()> {
        self.stream.memcpy_htod(x, &mut self.x)?;
        self.stream.memcpy_htod(y, &mut self.y)?;
        Ok(self.stream.synchronize()?)
    }

    /// The safe layer has no SDOT, so this borrows the buffers the way that its GEMV does.
    fn sdot(&mut self) -> Result<f32> {
        let (x, _records_read_of_x) = self.x.device_ptr(&self.stream);
        let (y, _records_read_of_y) = self.y.device_ptr(&self.stream);
        // SAFETY: `self` owns the handle and both vectors.
        unsafe { raw_cudarc::sdot(*self.blas.handle(), x as *const f32, y as *const f32) }
    }
}
