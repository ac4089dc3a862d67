//! A thread's or a team's share of some numbers, in a form that compiles to short loops.

use super::Team;

/// Every so many numbers, up to an end.
#[derive(Clone, Debug)]
pub struct Share {
    next: usize,
    /// Stands in for `next` if the turns are narrow.
    narrow: u32,
    pub(super) end: usize,
    step: usize,
    turns: Turns,
}

/// What is known of a loop over a share. It is a constant wherever the loop is compiled.
#[derive(Clone, Copy, Debug)]
pub enum Turns {
    /// Nothing. ptxas unrolls such a loop if its step is a constant.
    Any,
    /// It mostly has one turn or none, as it does for a share of the grid's.
    Few,
    /// Its numbers are under 2³¹, and counting in 32 bits takes half the instructions.
    Narrow,
}

impl Share {
    #[inline(always)]
    pub(super) fn new(first: usize, end: usize, step: usize, turns: Turns) -> Self {
        Self { next: first, narrow: first as u32, end, step, turns }
    }

    /// This team's share of `0..len`, if the teams take the numbers in turn.
    #[inline(always)]
    pub(super) fn of_team<T: Team>(len: usize) -> Self {
        Self::new(T::index(), len, T::count(), Turns::Few)
    }

    /// As [`Team::share`], for a row or an array in shared memory. Those have under 2³¹ elements.
    #[inline(always)]
    pub(super) fn of_row<T: Team>(len: u32) -> Self {
        Self::new(T::rank(), len as usize, T::size(), T::TURNS_IN_A_ROW)
    }

    /// Whether a number is in a share of which none has been taken.
    #[inline(always)]
    pub(super) fn has(&self, number: usize) -> bool {
        number < self.end && (number == self.next || number % self.step == self.next)
    }
}

impl Iterator for Share {
    type Item = usize;

    /// An output has under 2⁶³ elements and a launch under 2⁶² threads, so for those nothing wraps.
    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        // With a branch after the last test, the caller's loop would test the result again.
        let (own, is_over) = match self.turns {
            Turns::Narrow => (self.narrow as usize, self.narrow >= self.end as u32),
            _ => (self.next, self.next >= self.end),
        };
        let next = self.next.wrapping_add(self.step);
        let next = if matches!(self.turns, Turns::Few) { opaque_usize(next) } else { next };
        let narrow = opaque_u32(self.narrow.wrapping_add(self.step as u32));
        if is_over {
            return None;
        }
        (self.next, self.narrow) = (next, narrow);
        Some(own)
    }
}

macro_rules! opaque {
    ($($name:ident $type:ty, $move:literal $register:ident;)*) => {$(
        /// The same number, without its history. LLVM would carry each address that follows from a
        /// counter through its loop, in registers of its own, which takes longer to set up than a
        /// few turns do to run. And it would widen a narrowed length again, and keep its bounds checks.
        #[inline(always)]
        pub(super) fn $name(number: $type) -> $type {
            cfg_select! {
                target_arch = "nvptx64" => {{
                    let same;
                    // SAFETY: it only copies a register.
                    unsafe {
                        core::arch::asm!($move, out($register) same, in($register) number, options(pure, nomem, nostack));
                    }
                    same
                }}
                _ => number,
            }
        }
    )*};
}

opaque! {
    opaque_u32 u32, "mov.b32 {}, {};" reg32;
    opaque_usize usize, "mov.b64 {}, {};" reg64;
}
