//! Shared memory that cannot be raced on.
//!
//! A GPU counts the threads at a barrier by its number, wherever in the code they are. So a thread
//! could answer the barrier that guards an array with some other `sync_threads`, and go on reading. Each
//! of these types therefore has barrier numbers that nothing else uses. Every thread passes those in the
//! same order, and threads that disagree wait for each other, which the CPU reports.

use core::ops::Deref;
use core::slice;

use super::outputs::Place;
use super::share::opaque_u32;
use super::{Atomic, Atomics, Block, Elements, Plain, Share, Team};
use crate::atomic::Scope;
use crate::{Word, warp};

/// The length of a [`Shared`] array that the launch gives.
pub const AT_LAUNCH: usize = usize::MAX;

/// An array of `N` elements in a block's shared memory. Without `N`, the launch gives its length.
///
/// The threads fill it together with [`write`](Self::write). Then it is a slice that all can read.
/// Until then that slice is empty, and an element that was never written holds garbage.
pub struct Shared<'a, T: Plain, const N: usize = AT_LAUNCH> {
    place: Place<'a, T>,
    len: u32,
    is_written: bool,
    /// For writing, and for atomics.
    barriers: [u32; 2],
}

impl<T: Plain, const N: usize> Shared<'_, T, N> {
    /// What it takes of shared memory, if its length is in its type.
    #[doc(hidden)]
    pub const BYTES: usize = (N * size_of::<T>()).next_multiple_of(16);

    /// # Safety
    /// The elements and the barriers must be used for nothing else, and each thread of the block must
    /// make this once.
    #[inline(always)]
    pub(super) unsafe fn new(start: *mut T, len: u32, barriers: [u32; 2]) -> Self {
        Self { place: Place::new(start), len, is_written: false, barriers }
    }

    /// Lets each thread write its own [`Elements`], which the block's threads take in turn.
    ///
    /// Every thread of the block must call it. It waits for all to finish reading, unless this is the
    /// first call, and afterwards for all to finish writing.
    #[inline(always)]
    #[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
    pub fn write<R>(&mut self, fill: impl FnOnce(Elements<'_, T>) -> R) -> R {
        if core::mem::take(&mut self.is_written) {
            sync_at(self.barriers[0]);
        }
        // SAFETY: no thread reads between these barriers, since each is in this same call.
        let result =
            fill(unsafe { Elements::new(self.place.start, Share::of_row::<Block>(self.len)) });
        sync_at(self.barriers[0]);
        self.is_written = true;
        result
    }
}

impl<T: Atomic, const N: usize> Shared<'_, T, N> {
    /// Lets any thread update any element. Every thread of the block must call it, after a
    /// [`write`](Self::write) has set the starting values. It waits for all before and after.
    #[inline(always)]
    #[track_caller]
    pub fn atomically<R>(&mut self, update: impl FnOnce(&Atomics<'_, T>) -> R) -> R {
        assert!(
            core::mem::take(&mut self.is_written),
            "call `write` first, to set the starting values"
        );
        sync_at(self.barriers[1]);
        // SAFETY: between these barriers every thread is in this same call, which has only atomics.
        let result =
            update(&unsafe { Atomics::new(self.place.start, self.len as usize, Scope::Block) });
        sync_at(self.barriers[1]);
        self.is_written = true;
        result
    }
}

impl<T: Plain, const N: usize> Deref for Shared<'_, T, N> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        // SAFETY: no thread can write until this one calls a method that needs the borrow to be over.
        unsafe {
            slice::from_raw_parts(
                self.place.start,
                if self.is_written { self.len as usize } else { 0 },
            )
        }
    }
}

/// Combines a value from each thread of a block, through shared memory of its own.
pub struct Reducer<'a> {
    /// A word for each warp, twice.
    place: Place<'a, u32>,
    /// Where the next call's words start. Taking the halves in turn saves a second barrier.
    half: usize,
    barrier: u32,
}

impl Reducer<'_> {
    const MOST_WARPS: usize = 32;

    /// What it takes of shared memory.
    #[doc(hidden)]
    pub const BYTES: usize = 2 * Self::MOST_WARPS * size_of::<u32>();

    /// # Safety
    /// As [`Shared::new`], for [`BYTES`](Self::BYTES).
    #[inline(always)]
    pub(super) unsafe fn new(start: *mut u32, barrier: u32) -> Self {
        Self { place: Place::new(start), half: 0, barrier }
    }

    /// Gives every thread the same combination of all their values, as in `reduce(x, f32::max)`.
    /// Every thread of the block must call it. The block may have any number of threads.
    #[inline(always)]
    #[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
    pub fn reduce<T: Word>(&mut self, value: T, combine: impl Fn(T, T) -> T) -> T {
        let (rank, size) = (Block::rank() as u32, Block::size() as u32);
        let (lane, last_warp) = (rank % warp::SIZE, (size - 1) / warp::SIZE);
        let last_lane = (size - 1 - (rank - lane)).min(warp::SIZE - 1);
        let value = warp::reduce_to_first(value, last_lane, &combine);
        let words = self.place.start.wrapping_add(self.half);
        self.half ^= Self::MOST_WARPS;
        if lane == 0 {
            // SAFETY: the word is this warp's. Its last readers have all passed the barrier of the call
            // in between.
            unsafe { *words.add((rank / warp::SIZE) as usize) = value.to_word() };
        }
        sync_at(self.barrier);

        // SAFETY: no thread writes these again before this one has reached the next call's barrier.
        let of_warp = |warp: u32| T::from_word(unsafe { *words.add(warp as usize) });
        if size.is_multiple_of(warp::SIZE) {
            let value = of_warp(lane.min(last_warp));
            warp::shuffle(warp::reduce_to_first(value, last_warp, &combine), 0)
        } else {
            // The last warp may have too few lanes, and all must round alike.
            core::hint::cold_path();
            let (mut value, mut next) = (of_warp(0), 0);
            while next < last_warp {
                // So it is not unrolled.
                next = opaque_u32(next + 1);
                value = combine(value, of_warp(next));
            }
            value
        }
    }

    /// The sum of `value` over the block, as [`reduce`](Self::reduce) gives it.
    #[inline(always)]
    #[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
    pub fn sum<T: Word + core::ops::Add<Output = T>>(&mut self, value: T) -> T {
        self.reduce(value, T::add)
    }
}

/// As `sync_threads`, which is barrier 0, at another of the sixteen.
#[inline(always)]
#[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
fn sync_at(barrier: u32) {
    cfg_select! {
        // SAFETY: a barrier only waits, and the prologue gives out no number above 15.
        target_arch = "nvptx64" => unsafe {
            // A warp arrives at a barrier as a whole, and PTX does not say at which if its lanes name
            // different ones. So they first meet in an instruction that nothing else has.
            crate::convergent::convergent_asm!(
                "{{ .reg .pred agree; .reg .b32 lanes;",
                "match.all.sync.b32 lanes|agree, {0}, 0xffffffff;",
                "@!agree trap;",
                "barrier.sync {0}; }}",
                in(reg32) barrier, options(nostack),
            );
        },
        _ => {{
            use crate::host::running::{Wait, wait};
            wait(Wait::Barrier(barrier, std::panic::Location::caller()));
        }}
    }
}
