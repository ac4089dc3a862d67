//! Keeping an instruction that threads must execute together at one place in the code.
//!
//! Rust has no notion of such an instruction. Between two tests of one condition, an optimiser may
//! copy it into both branches, and lanes that run different copies of an `.aligned` instruction can
//! hang the GPU. Two optimisers do this, and each needs its own deterrent:
//!
//! - rustc's jump threading does not cross the start of a loop, so the instruction follows an empty
//!   loop, which LLVM removes. That holds only where rustc has inlined the call by then, and
//!   `cuprobe-build` sees to the rest.
//! - LLVM does not copy a convergent call, which inline assembly is not. So one stands beside it.
//!
//! rust-cuda optimises with LLVM 7 before NVVM, and LLVM 7 has no convergent call that gives no
//! instruction. So there the call is a barrier, in a branch on a function of libdevice. Only NVVM can see
//! that the branch is never taken, and removes it.

/// As `asm!`, for an instruction that a warp must execute together.
macro_rules! convergent_asm {
    ($($assembly:tt)*) => {{
        $crate::convergent::stay_together();
        core::arch::asm!($($assembly)*)
    }};
}

pub(crate) use convergent_asm;

/// Keeps optimisers from giving this point a copy in each of the branches before it. It leaves no
/// machine code.
#[inline(always)]
pub(crate) fn stay_together() {
    let mut is_first = true;
    while is_first {
        is_first = false;
    }
    #[cfg(not(feature = "cuda-std"))]
    {
        unsafe extern "C" {
            #[link_name = "llvm.nvvm.activemask"]
            safe fn active_mask() -> u32;
        }
        active_mask();
    }
    #[cfg(feature = "cuda-std")]
    {
        unsafe extern "C" {
            #[link_name = "__nv_abs"]
            safe fn absolute(value: i32) -> i32;
        }
        if absolute(0) != 0 {
            // SAFETY: it is never reached.
            unsafe { core::arch::nvptx::_syncthreads() };
        }
    }
}
