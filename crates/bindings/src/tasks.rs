//! The work that is timed and checked, which is the same whichever binding makes the calls.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;

/// The kernel that is launched: one thread that adds one to a word.
pub const KERNEL: &str = "count";
pub const COPY_WORDS: usize = 1024;
pub const DOT_FLOATS: usize = 65_536;

/// Few enough launches that the driver's queue never fills and makes one wait.
const BATCH: u64 = 256;
const POISON: u32 = u32::MAX;

/// A stream, [`KERNEL`] with its counter, and [`COPY_WORDS`] of pinned and of device memory.
pub trait Driver {
    /// Queues the kernel.
    fn launch(&mut self) -> Result<()>;
    /// Queues a copy from the pinned memory to the device memory.
    fn copy(&mut self) -> Result<()>;
    fn synchronize(&mut self) -> Result<()>;
    /// These three are called only while the stream is idle.
    fn read_counter(&mut self) -> Result<u32>;
    fn read_destination(&mut self) -> Result<Vec<u32>>;
    fn write_source(&mut self, words: &[u32]) -> Result<()>;
}

/// A cuBLAS handle on its own stream, and two vectors of [`DOT_FLOATS`].
pub trait Cublas {
    fn write_operands(&mut self, x: &[f32], y: &[f32]) -> Result<()>;
    /// The dot product, which cuBLAS waits for and returns to the host.
    fn sdot(&mut self) -> Result<f32>;
}

pub trait Task {
    /// How long `count` runs take.
    fn time(&mut self, count: u64) -> Result<Duration>;
    /// Runs on fresh data, and describes the first wrong result.
    fn check(&mut self) -> Result<Option<String>>;
}

/// The time spent in launch calls, without the time that the kernels take.
pub struct Launching<D>(pub D);

impl<D: Driver> Task for Launching<D> {
    fn time(&mut self, count: u64) -> Result<Duration> {
        let mut total = Duration::ZERO;
        for done in (0..count).step_by(BATCH as usize) {
            total += repeat(BATCH.min(count - done), || self.0.launch())?;
            self.0.synchronize()?;
        }
        Ok(total)
    }

    fn check(&mut self) -> Result<Option<String>> {
        let before = self.0.read_counter()?;
        self.time(BATCH)?;
        let ran = u64::from(self.0.read_counter()?.wrapping_sub(before));
        Ok((ran != BATCH).then(|| format!("the counter rose by {ran} in {BATCH} launches")))
    }
}

/// A small copy to the device, and the wait for it.
pub struct Copying<D>(pub D);

impl<D: Driver> Task for Copying<D> {
    fn time(&mut self, count: u64) -> Result<Duration> {
        repeat(count, || self.0.copy().and_then(|()| self.0.synchronize()))
    }

    fn check(&mut self) -> Result<Option<String>> {
        let pattern = fresh_pattern(COPY_WORDS);
        for words in [&[POISON; COPY_WORDS], &pattern[..]] {
            self.0.write_source(words)?;
            self.time(1)?;
        }
        let arrived = self.0.read_destination()?;
        let first_bad = (0..COPY_WORDS).find(|&i| arrived[i] != pattern[i]);
        Ok(first_bad.map(|i| format!("word {i} is {:#x}, not {:#x}", arrived[i], pattern[i])))
    }
}

/// A dot product, with its result on the host.
pub struct Dot<B>(pub B);

impl<B: Cublas> Task for Dot<B> {
    fn time(&mut self, count: u64) -> Result<Duration> {
        repeat(count, || self.0.sdot().map(drop))
    }

    fn check(&mut self) -> Result<Option<String>> {
        // Integers from 1 to 8 keep every partial sum exact, whatever the order of additions.
        let operand = || -> Vec<f32> {
            fresh_pattern(DOT_FLOATS).iter().map(|word| (1 + (word >> 28)) as f32).collect()
        };
        let (x, y) = (operand(), operand());
        let expected: f32 = x.iter().zip(&y).map(|(x, y)| x * y).sum();
        self.0.write_operands(&x, &y)?;
        let found = self.0.sdot()?;
        Ok((found != expected).then(|| format!("the dot product is {found}, not {expected}")))
    }
}

fn repeat(count: u64, mut call: impl FnMut() -> Result<()>) -> Result<Duration> {
    let start = Instant::now();
    for _ in 0..count {
        call()?;
    }
    Ok(start.elapsed())
}

/// Non-zero 31-bit words that differ from call to call.
fn fresh_pattern(words: usize) -> Vec<u32> {
    static USED: AtomicU32 = AtomicU32::new(0);
    let first = USED.fetch_add(words as u32, Ordering::Relaxed);
    (0..words as u32).map(|i| first.wrapping_add(i).wrapping_mul(0x9e37_79b9) >> 1 | 1).collect()
}
