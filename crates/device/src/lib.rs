//! All that a crate of GPU kernels depends on. A kernel is written once, and built three ways.
//!
//! | build | the device API is | gives |
//! |---|---|---|
//! | rustc, for `nvptx64-nvidia-cuda` | this crate's | PTX |
//! | rust-cuda, with the `cuda-std` feature | `cuda_std`, and this crate's additions | PTX |
//! | the host | served by [`host::GridRun`] | typed [`host::Kernel`]s that also run on the CPU |
//!
//! A kernel file begins `use cuprobe_device::prelude::*;`. `cuprobe-build` makes the PTX, and
//! `docs/writing-a-kernel.md` is the guide.

#![cfg_attr(target_arch = "nvptx64", feature(asm_experimental_arch, stdarch_nvptx))]
// rust-cuda adds `no_std` and the kernel ABI by itself.
#![cfg_attr(
    all(target_arch = "nvptx64", not(feature = "cuda-std")),
    no_std,
    feature(abi_ptx, core_float_math, link_llvm_intrinsics),
    allow(internal_features)
)]

// `#[kernel]` refers to this crate by its name.
#[cfg(feature = "tour")]
extern crate self as cuprobe_device;

mod address;
pub mod async_copy;
pub mod atomic;
pub mod cluster;
#[cfg(target_arch = "nvptx64")]
mod convergent;
pub mod fast;
#[cfg(not(feature = "cuda-std"))]
mod float;
mod formats;
#[cfg(not(target_arch = "nvptx64"))]
pub mod host;
mod launch;
pub mod matrix;
pub mod mbarrier;
pub mod mma;
#[cfg(not(feature = "cuda-std"))]
mod position;
#[cfg(target_arch = "nvptx64")]
#[doc(hidden)]
pub mod print;
#[cfg(not(target_arch = "nvptx64"))]
pub mod ptx;
pub mod safe;
pub mod shared;
pub mod thread;
pub mod timer;
pub mod tma;
#[cfg(feature = "tour")]
pub mod tour;
pub mod vector;
pub mod warp;
pub mod wgmma;
mod word;

#[cfg(feature = "cuda-std")]
#[doc(hidden)]
pub use cuda_std::kernel as cuda_std_kernel;
#[cfg(feature = "cuda-std")]
pub use {cuda_std::GpuFloat, cuprobe_kernel_macros::kernel_for_rust_cuda as kernel};
#[cfg(not(feature = "cuda-std"))]
pub use {cuprobe_kernel_macros::kernel, float::GpuFloat};

pub use cuprobe_kernel_macros::Plain;
pub use formats::{Float, Half};
pub use half::{bf16, f16};
pub use launch::Launch;
pub use safe::Plain;
pub use word::Word;

/// Everything that a kernel can call.
pub mod prelude {
    pub use crate::safe::{Atomics, Chunks, Elements, Reducer, Rows, Shared, Tiles};
    pub use crate::safe::{Block, Grid, Team, Thread, Warp};
    pub use crate::{Float, GpuFloat, Half, Launch, Plain, Word, bf16, f16, kernel};
    pub use crate::{async_copy, cluster, mbarrier, mma, tma, wgmma};
    pub use crate::{atomic, fast, matrix, shared, thread, timer, vector, warp};
    #[cfg(target_arch = "nvptx64")]
    pub use crate::{print, println};
}

#[cfg(all(target_arch = "nvptx64", not(feature = "cuda-std")))]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // SAFETY: a trap has no preconditions. It ends the grid, and the host sees a failed launch.
    unsafe { core::arch::nvptx::trap() }
}
