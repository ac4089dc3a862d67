//! A block's shared memory on the CPU, made to expose the mistakes that a GPU would punish.

/// What uninitialised memory and exited lanes hold. As a float it is a NaN, so it spreads.
pub(super) const GARBAGE: u32 = 0xffc0_dead;

/// How far past the end a stray write is noticed.
const GUARD_BYTES: usize = 1024;

#[derive(Clone, Copy, PartialEq)]
#[repr(align(16))]
struct Line([u32; 4]);

const UNTOUCHED: Line = Line([GARBAGE; 4]);

pub(super) struct SharedMemory {
    lines: Vec<Line>,
    guard_from: usize,
}

impl SharedMemory {
    pub(super) fn new(bytes: u32) -> Self {
        let guard_from = (bytes as usize).div_ceil(size_of::<Line>());
        Self { lines: vec![UNTOUCHED; guard_from + GUARD_BYTES / size_of::<Line>()], guard_from }
    }

    pub(super) fn start(&mut self) -> *mut u8 {
        self.lines.as_mut_ptr().cast()
    }

    /// Whether anything was written past the end.
    pub(super) fn was_overrun(&self) -> bool {
        self.lines[self.guard_from..].iter().any(|line| *line != UNTOUCHED)
    }

    /// Hides what one block left from the next.
    pub(super) fn scramble(&mut self) {
        self.lines[..self.guard_from].fill(UNTOUCHED);
    }
}
