//! Where a thread is in its grid, and how it waits for others.

#[cfg(target_arch = "nvptx64")]
use core::arch::{asm, nvptx};
#[cfg(not(target_arch = "nvptx64"))]
use {
    crate::host::running::{self, Wait},
    std::sync::atomic::{Ordering, fence},
};

macro_rules! coordinates {
    ($($doc:literal $field:ident: $($name:ident = $register:ident[$axis:literal]),*;)*) => {$($(
        #[doc = $doc]
        #[inline(always)]
        pub fn $name() -> u32 {
            cfg_select! {
                // SAFETY: every thread may read its special registers.
                target_arch = "nvptx64" => unsafe { nvptx::$register() as u32 },
                _ => running::place().$field[$axis],
            }
        }
    )*)*};
}

coordinates! {
    "This thread's index in its block, along one axis." thread:
        thread_idx_x = _thread_idx_x[0],
        thread_idx_y = _thread_idx_y[1],
        thread_idx_z = _thread_idx_z[2];
    "This block's index in the grid, along one axis." block:
        block_idx_x = _block_idx_x[0],
        block_idx_y = _block_idx_y[1],
        block_idx_z = _block_idx_z[2];
    "Threads in a block, along one axis." block_size:
        block_dim_x = _block_dim_x[0],
        block_dim_y = _block_dim_y[1],
        block_dim_z = _block_dim_z[2];
    "Blocks in the grid, along one axis." grid_size:
        grid_dim_x = _grid_dim_x[0],
        grid_dim_y = _grid_dim_y[1],
        grid_dim_z = _grid_dim_z[2];
}

/// A position in two dimensions. Use only its fields: `cuda_std` returns another type with them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Index2 {
    /// Along the fastest axis.
    pub x: u32,
    /// Along the second axis.
    pub y: u32,
}

/// A position in three dimensions. Use only its fields, as with [`Index2`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Index3 {
    /// Along the fastest axis.
    pub x: u32,
    /// Along the second axis.
    pub y: u32,
    /// Along the slowest axis.
    pub z: u32,
}

/// This thread's position in the whole grid, along x.
#[inline(always)]
pub fn index_1d() -> u32 {
    block_idx_x() * block_dim_x() + thread_idx_x()
}

/// This thread's position in the whole grid, along x and y.
#[inline(always)]
pub fn index_2d() -> Index2 {
    Index2 { x: index_1d(), y: block_idx_y() * block_dim_y() + thread_idx_y() }
}

/// This thread's position in the whole grid.
#[inline(always)]
pub fn index_3d() -> Index3 {
    let Index2 { x, y } = index_2d();
    Index3 { x, y, z: block_idx_z() * block_dim_z() + thread_idx_z() }
}

/// Waits until every thread of the block has called it or exited, and makes their earlier writes
/// visible to each other.
#[inline(always)]
pub fn sync_threads() {
    cfg_select! {
        // SAFETY: a barrier only waits.
        target_arch = "nvptx64" => unsafe { nvptx::_syncthreads() },
        _ => _ = running::wait(Wait::Barrier),
    }
}

/// Orders this thread's earlier accesses before its later ones, for every thread on this GPU.
#[inline(always)]
pub fn device_fence() {
    cfg_select! {
        // SAFETY: a fence only orders accesses.
        target_arch = "nvptx64" => unsafe { asm!("membar.gl;", options(nostack)) },
        _ => fence(Ordering::SeqCst),
    }
}

/// Like [`device_fence`], and for the CPU and other GPUs too.
#[inline(always)]
pub fn system_fence() {
    cfg_select! {
        // SAFETY: a fence only orders accesses.
        target_arch = "nvptx64" => unsafe { asm!("membar.sys;", options(nostack)) },
        _ => fence(Ordering::SeqCst),
    }
}

/// Suspends this thread for roughly `nanoseconds`, a millisecond at most.
///
/// Call it in every loop that waits for someone else: on the CPU nothing else runs until you do.
#[inline(always)]
pub fn nanosleep(nanoseconds: u32) {
    cfg_select! {
        // SAFETY: sleeping has no preconditions.
        target_arch = "nvptx64" => unsafe {
            asm!("nanosleep.u32 {};", in(reg32) nanoseconds, options(nostack))
        },
        _ => {{
            // Whoever steps the grid decides how long a sleep is.
            let _ = nanoseconds;
            running::wait(Wait::Sleep);
        }}
    }
}
