//! Shuffles, votes and reductions within a warp.
//!
//! Every lane that has not exited must make the same call. What comes from an exited lane is
//! garbage, so a reduction needs a whole warp.

use crate::Word;
#[cfg(target_arch = "nvptx64")]
use crate::convergent::convergent_asm;
#[cfg(not(target_arch = "nvptx64"))]
use crate::host::running;

/// Threads in a warp.
pub const SIZE: u32 = 32;

/// The mask of every lane.
pub const ALL_LANES: u32 = u32::MAX;

/// `cuda_std`'s name for [`lane`].
pub use lane as lane_id;

/// This thread's position in its warp.
#[inline(always)]
pub fn lane() -> u32 {
    cfg_select! {
        target_arch = "nvptx64" => {{
            let lane: u32;
            // SAFETY: every thread may read its special registers.
            unsafe {
                core::arch::asm!("mov.u32 {}, %laneid;", out(reg32) lane, options(pure, nomem, nostack));
            }
            lane
        }}
        _ => running::place().rank % SIZE,
    }
}

/// One shuffle: the PTX mode and its clamp, and for the CPU the lane that they select.
macro_rules! shuffle {
    ($value:ident, $operand:ident, $mode:literal, $clamp:literal, $source:expr) => {
        cfg_select! {
            target_arch = "nvptx64" => {{
                let received: u32;
                // SAFETY: a shuffle touches only registers.
                unsafe {
                    convergent_asm!(
                        concat!("shfl.sync.", $mode, ".b32 {}, {}, {}, ", $clamp, ", 0xffffffff;"),
                        out(reg32) received,
                        in(reg32) $value.to_word(),
                        in(reg32) $operand,
                        options(nostack),
                    );
                }
                Word::from_word(received)
            }}
            _ => {{
                // The hardware reads five bits of the operand.
                let $operand = $operand % SIZE;
                let source = $source.filter(|&source| source < SIZE).unwrap_or_else(lane);
                Word::from_word(running::exchange("a shuffle", [$value.to_word()])[source as usize][0])
            }}
        }
    };
}

/// The `value` of lane `source`.
#[inline(always)]
pub fn shuffle<T: Word>(value: T, source: u32) -> T {
    shuffle!(value, source, "idx", 31, Some(source))
}

/// The `value` of the lane `distance` below this one, or its own where there is none.
#[inline(always)]
pub fn shuffle_up<T: Word>(value: T, distance: u32) -> T {
    shuffle!(value, distance, "up", 0, lane().checked_sub(distance))
}

/// The `value` of the lane `distance` above this one, or its own where there is none.
#[inline(always)]
pub fn shuffle_down<T: Word>(value: T, distance: u32) -> T {
    shuffle!(value, distance, "down", 31, Some(lane() + distance))
}

/// The `value` of lane `lane() ^ mask`.
#[inline(always)]
pub fn shuffle_xor<T: Word>(value: T, mask: u32) -> T {
    shuffle!(value, mask, "bfly", 31, Some(lane() ^ mask))
}

/// Waits for the lanes in `mask`, and makes their earlier writes visible to each other.
///
/// # Safety
/// This lane must be in `mask`, and each of the others must make the call with the same mask.
#[inline(always)]
pub unsafe fn sync_warp(mask: u32) {
    cfg_select! {
        // SAFETY: the caller vouches for the mask.
        target_arch = "nvptx64" => unsafe {
            convergent_asm!("bar.warp.sync {};", in(reg32) mask, options(nostack));
        },
        _ => {{
            assert!(mask >> lane() & 1 == 1, "this lane is not in the mask {mask:#x} of its sync_warp");
            if mask == ALL_LANES {
                running::exchange("sync_warp", []);
            } else {
                running::note_own_ordering();
                running::wait(running::Wait::Lanes(mask));
            }
        }}
    }
}

/// A bit for each lane that has not exited and whose `predicate` is true.
#[inline(always)]
pub fn vote_ballot(predicate: bool) -> u32 {
    cfg_select! {
        target_arch = "nvptx64" => {{
            let ballot: u32;
            // SAFETY: a vote touches only registers.
            unsafe {
                convergent_asm!(
                    "{{ .reg .pred yes;",
                    "setp.ne.u32 yes, {1}, 0;",
                    "vote.sync.ballot.b32 {0}, yes, 0xffffffff; }}",
                    out(reg32) ballot, in(reg32) u32::from(predicate),
                    options(nostack),
                );
            }
            ballot
        }}
        _ => {{
            let votes = running::exchange("a vote", [predicate.into()]);
            votes.iter().rev().fold(0, |ballot, vote| ballot << 1 | u32::from(vote[0] == 1))
        }}
    }
}

/// Whether `predicate` is true in any lane.
#[inline(always)]
pub fn vote_any(predicate: bool) -> bool {
    vote_ballot(predicate) != 0
}

/// Whether `predicate` is true in every lane that has not exited.
#[inline(always)]
pub fn vote_all(predicate: bool) -> bool {
    !vote_any(!predicate)
}

/// Combines the `value` of all 32 lanes, and gives each of them the result, as in
/// `reduce(x, f32::max)`. The order of its operands must not matter to `combine`.
#[inline(always)]
pub fn reduce<T: Word>(mut value: T, combine: impl Fn(T, T) -> T) -> T {
    for step in 0..SIZE.ilog2() {
        value = combine(value, shuffle_xor(value, 1 << step));
    }
    value
}

/// Gives lane 0 the combination of the values of lanes 0 to `last`. No later lane needs to exist.
#[inline(always)]
pub(crate) fn reduce_to_first<T: Word>(mut value: T, last: u32, combine: impl Fn(T, T) -> T) -> T {
    for step in 0..SIZE.ilog2() {
        let (other, counts) = cfg_select! {
            // The instruction itself says whether it read a lane up to `last`, which saves a comparison.
            target_arch = "nvptx64" => {{
                let (received, counts): (u32, u32);
                // SAFETY: a shuffle touches only registers.
                unsafe {
                    convergent_asm!(
                        "{{ .reg .pred counts;",
                        "shfl.sync.down.b32 {0}|counts, {2}, {3}, {4}, 0xffffffff;",
                        "selp.b32 {1}, 1, 0, counts; }}",
                        out(reg32) received, out(reg32) counts,
                        in(reg32) value.to_word(), in(reg32) 1 << step, in(reg32) last,
                        options(nostack),
                    );
                }
                (T::from_word(received), counts != 0)
            }}
            _ => (shuffle_down(value, 1 << step), lane() + (1 << step) <= last),
        };
        value = if counts { combine(value, other) } else { value };
    }
    value
}

/// The sum of `value` over all 32 lanes.
#[inline(always)]
pub fn reduce_add<T: Word + core::ops::Add<Output = T>>(value: T) -> T {
    reduce(value, T::add)
}
