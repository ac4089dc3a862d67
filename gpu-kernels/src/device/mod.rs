//! What a kernel can call. A kernel file begins `use crate::device::*;`.
//!
//! `kernel`, `thread`, `shared` and `GpuFloat` have `cuda_std`'s names, and are `cuda_std`'s own
//! items under the `cuda-std` feature. The other modules are inline PTX under both compilers.

pub mod atomic;
pub mod matrix;
pub mod timer;
#[cfg(feature = "tour")]
pub mod tour;
pub mod vector;
pub mod warp;
mod word;

#[cfg(not(feature = "cuda-std"))]
mod float;
#[cfg(not(feature = "cuda-std"))]
pub mod shared;
#[cfg(not(feature = "cuda-std"))]
pub mod thread;

#[cfg(feature = "cuda-std")]
pub use cuda_std::{GpuFloat, kernel, shared, thread};
#[cfg(not(feature = "cuda-std"))]
pub use {cuprobe_kernel_macros::kernel, float::GpuFloat};

pub use crate::launch::Launch;
pub use word::Word;
