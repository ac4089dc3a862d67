//! What `#[kernel]` runs before a safe kernel's code: it makes the parameters of raw arguments.

use core::cell::Cell;

use super::share::opaque_u32;
use super::{AT_LAUNCH, Atomic, Atomics, Chunks, Elements, Grid, Plain};
use super::{Reducer, Rows, Shared, Team, Tiles};
use crate::atomic::Scope;

/// The parameters borrow it, so that none can be `'static`.
///
/// # Safety
/// For each method, the array must be valid, aligned and not null. If it is written, it must overlap no other
/// argument, and a matrix must have 1 to 2³¹ − 1 columns. Every thread must make the same calls with the same
/// values. The launch must have under 2⁵² blocks, and the shared memory that the parameters take. The host
/// checks all that once, where each thread would spend more on it than on a short row.
pub struct Prologue {
    /// How many of the parameters are in shared memory, which must be at most seven.
    all: u32,
    /// How many of those have been made, and their bytes.
    made: Cell<(u32, u32)>,
}

#[expect(missing_docs, clippy::missing_safety_doc, reason = "the type has the conditions")]
impl Prologue {
    #[inline(always)]
    pub fn new(all: u32) -> Self {
        assert!(all <= 7);
        Self { all, made: Cell::new((0, 0)) }
    }

    #[inline(always)]
    pub fn value<T: Plain>(&self, value: T) -> T {
        value
    }

    #[inline(always)]
    pub unsafe fn slice<T: Plain>(&self, start: *const T, len: usize) -> &[T] {
        // SAFETY: the caller vouches for it.
        unsafe { core::slice::from_raw_parts(start, len) }
    }

    #[inline(always)]
    pub unsafe fn elements<T: Plain>(&self, start: *mut T, len: usize) -> Elements<'_, T> {
        // SAFETY: the caller vouches for it.
        unsafe { Elements::new(start, Grid::share(len)) }
    }

    #[inline(always)]
    pub unsafe fn chunks<T: Plain, const N: usize>(
        &self,
        start: *mut T,
        len: usize,
    ) -> Chunks<'_, T, N> {
        // SAFETY: the caller vouches for it.
        unsafe { Chunks::new(start, len) }
    }

    #[inline(always)]
    pub unsafe fn atomics<T: Atomic>(&self, start: *mut T, len: usize) -> Atomics<'_, T> {
        // SAFETY: the caller vouches for it.
        unsafe { Atomics::new(start, len, Scope::Device) }
    }

    #[inline(always)]
    pub unsafe fn rows<T: Plain, W: Team>(
        &self,
        start: *mut T,
        rows: usize,
        columns: usize,
    ) -> Rows<'_, T, W> {
        // SAFETY: the caller vouches for it.
        unsafe { Rows::new(start, rows, columns) }
    }

    #[inline(always)]
    pub unsafe fn tiles<T: Plain, const H: usize, const W: usize, const N: usize>(
        &self,
        start: *mut T,
        rows: usize,
        columns: usize,
    ) -> Tiles<'_, T, H, W, N> {
        // SAFETY: the caller vouches for it.
        unsafe { Tiles::new(start, rows, columns) }
    }

    /// `len` counts only if the type has no length.
    #[inline(always)]
    pub unsafe fn shared<T: Plain, const N: usize>(&self, len: usize) -> Shared<'_, T, N> {
        const { assert!(size_of::<T>() > 0 && align_of::<T>() <= 16) };
        let len = if N == AT_LAUNCH { opaque_u32(len as u32) } else { N as u32 };
        let (start, barrier) = self.take::<T>(len);
        // SAFETY: no other parameter has this memory or these barriers.
        unsafe { Shared::new(start, len, [barrier, barrier + self.all]) }
    }

    #[inline(always)]
    pub unsafe fn reducer(&self) -> Reducer<'_> {
        let (start, barrier) = self.take::<u32>(Reducer::BYTES as u32 / 4);
        // SAFETY: no other parameter has this memory or this barrier.
        unsafe { Reducer::new(start, barrier) }
    }

    /// The next `len` elements of shared memory, and the next barrier.
    #[inline(always)]
    fn take<T>(&self, len: u32) -> (*mut T, u32) {
        let (count, used) = self.made.get();
        assert!(count < self.all);
        // It rounds up to 16 bytes, in fewer instructions than `next_multiple_of` does.
        self.made.set((count + 1, (used + len * size_of::<T>() as u32 + 15) & !15));
        (crate::shared::dynamic_shared_mem::<u8>().wrapping_add(used as usize).cast(), count + 1)
    }
}
