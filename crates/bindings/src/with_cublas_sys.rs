//! cublas-sys: plain declarations of the C library.

use anyhow::{Result, bail};
use cublas_sys::{
    cublasCreate_v2, cublasHandle_t, cublasSdot_v2, cublasSetStream_v2, cublasStatus_t,
};

use crate::raw_cudarc::Operands;
use crate::tasks::{Cublas, DOT_FLOATS};

pub struct Blas {
    handle: cublasHandle_t,
    operands: Operands,
}

impl Blas {
    pub fn new() -> Result<Self> {
        let (mut handle, operands) = (std::ptr::null_mut(), Operands::new()?);
        // SAFETY: a context is current, and neither the handle nor the stream is ever destroyed.
        unsafe {
            succeeded("cublasCreate", cublasCreate_v2(&mut handle))?;
            succeeded("cublasSetStream", cublasSetStream_v2(handle, operands.stream.cast()))?;
        }
        Ok(Self { handle, operands })
    }
}

impl Cublas for Blas {
    fn write_operands(&mut self, x: &[f32], y: &[f32]) -> Result<()> {
        self.operands.write(x, y)
    }

    fn sdot(&mut self) -> Result<f32> {
        let (Operands { x, y, .. }, mut dot) = (&self.operands, f32::NAN);
        // SAFETY: both vectors are this long, and the call writes `dot` before it returns.
        let status =
            unsafe { cublasSdot_v2(self.handle, DOT_FLOATS as i32, *x, 1, *y, 1, &mut dot) };
        succeeded("cublasSdot", status).map(|()| dot)
    }
}

fn succeeded(call: &str, status: cublasStatus_t) -> Result<()> {
    match status as u32 {
        0 => Ok(()),
        code => bail!("{call} failed with status {code}"),
    }
}
