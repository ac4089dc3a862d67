//! Memory that the threads of a block share.

#[cfg(target_arch = "nvptx64")]
core::arch::global_asm!(".extern .shared .align 16 .b8 dynamic_shared_memory[];");

/// The start of the block's shared memory: 16-byte aligned, as long as the launch asked for, and
/// holding garbage until it is written.
#[inline(always)]
pub fn dynamic_shared_mem<T>() -> *mut T {
    cfg_select! {
        target_arch = "nvptx64" => {{
            let start: *mut T;
            // SAFETY: it only takes the address of the array declared above.
            unsafe {
                core::arch::asm!(
                    "cvta.shared.u64 {}, dynamic_shared_memory;",
                    out(reg64) start,
                    options(pure, nomem, nostack),
                );
            }
            #[cfg(not(feature = "cuda-std"))]
            let start = known_as_shared(start);
            start
        }}
        _ => crate::host::running::place().shared.cast(),
    }
}

/// Lets LLVM turn the accesses through a pointer into those of shared memory, whose addresses take one
/// register and not two.
#[cfg(all(target_arch = "nvptx64", not(feature = "cuda-std")))]
#[inline(always)]
fn known_as_shared<T>(start: *mut T) -> *mut T {
    unsafe extern "C" {
        #[link_name = "llvm.nvvm.isspacep.shared"]
        safe fn is_shared(pointer: *mut u8) -> bool;
    }
    let it_is = is_shared(start.cast());
    let zero: usize;
    // SAFETY: the assembly only sets a register, and the one caller gives the start of shared memory.
    unsafe {
        // LLVM drops an assumption that nothing else uses, before the pass that needs this one.
        core::arch::asm!(
            "mov.b64 {}, 0; // {}",
            out(reg64) zero, in(reg32) u32::from(it_is),
            options(pure, nomem, nostack),
        );
        core::hint::assert_unchecked(it_is);
    }
    start.wrapping_byte_add(zero)
}
