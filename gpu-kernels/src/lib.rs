//! Every GPU kernel of cuprobe, written once and built three ways.
//!
//! | build | [`device`] is | gives |
//! |---|---|---|
//! | rustc, for `nvptx64-nvidia-cuda` | this crate's | the committed PTX, [`ptx::TEXT`] |
//! | rust-cuda, with the `cuda-std` feature | `cuda_std`, and this crate's additions | PTX to compare |
//! | the host | served by [`host::GridRun`] | typed [`host::Kernel`]s that also run on the CPU |
//!
//! `docs/writing-a-kernel.md` is the guide.

#![cfg_attr(target_arch = "nvptx64", feature(asm_experimental_arch))]
// rust-cuda adds `no_std` and the kernel ABI by itself.
#![cfg_attr(
    all(target_arch = "nvptx64", not(feature = "cuda-std")),
    no_std,
    feature(abi_ptx, core_float_math, stdarch_nvptx)
)]

pub mod device;
#[cfg(not(target_arch = "nvptx64"))]
pub mod host;
mod kernels;
mod launch;
#[cfg(not(target_arch = "nvptx64"))]
pub mod ptx;

pub use kernels::*;

#[cfg(all(target_arch = "nvptx64", not(feature = "cuda-std")))]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // SAFETY: a trap has no preconditions. It ends the grid, and the host sees a failed launch.
    unsafe { core::arch::nvptx::trap() }
}
