//! Test data for anything that moves words, and the checks of it.

use std::fmt;
use std::sync::{Mutex, PoisonError};

use anyhow::Result;
use cuprobe_driver::{Buffer, Function, Memory, Module, Span, Stream};
use cuprobe_kernels::pattern::{check_words, fill_words, transform_words, word_at};

use super::Gpu;
use super::crowd::in_chunks;

/// Words that go up by a fixed odd step, so that none repeats and a misplaced one shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Pattern {
    first: u32,
    step: u32,
}

impl Pattern {
    /// What a destination holds beforehand. As a float, it is not a number.
    pub(crate) const POISON: Self = Self::constant(0xffc0_dead);

    /// One that no earlier trial has left behind.
    pub(crate) fn fresh() -> Self {
        Self { first: fastrand::u32(1..), step: fastrand::u32(..) | 1 }
    }

    pub(crate) const fn constant(word: u32) -> Self {
        Self { first: word, step: 0 }
    }

    pub(crate) fn at(self, index: usize) -> u32 {
        word_at(self.first, self.step, index)
    }

    /// The pattern of a slice that begins at `index`.
    pub(crate) fn skipping(self, index: usize) -> Self {
        Self { first: self.at(index), ..self }
    }

    /// The pattern of every `stride`th word.
    pub(crate) fn every(self, stride: usize) -> Self {
        Self { step: self.step.wrapping_mul(stride as u32), ..self }
    }

    /// What [`Gpu::queue_add`] makes of it.
    pub(crate) fn plus(self, addend: u32) -> Self {
        Self { first: self.first.wrapping_add(addend), ..self }
    }

    /// What [`Gpu::queue_churn`] makes of it.
    pub(crate) fn churned(self, repeats: u32) -> Self {
        (0..repeats).fold(self, |Self { first, step }, _| Self {
            first: first.wrapping_mul(CHURN_FACTOR).wrapping_add(1),
            step: step.wrapping_mul(CHURN_FACTOR),
        })
    }

    /// Writes it into ordinary memory.
    pub(crate) fn write(self, words: &mut [u32]) {
        in_chunks(words, |offset, chunk| {
            chunk.iter_mut().zip(offset..).for_each(|(word, index)| *word = self.at(index));
        });
    }

    /// Compares ordinary memory with it.
    pub(crate) fn compare(self, words: &mut [u32]) -> Option<Mismatch> {
        let len = words.len();
        let mismatches = in_chunks(words, |offset, chunk| {
            let bad =
                || chunk.iter().zip(offset..).filter(|&(&word, index)| word != self.at(index));
            let count = bad().count();
            let (&found, index) = (count > 0).then(|| bad().next())??;
            Some(Mismatch { index, found, expected: self.at(index), count, len })
        });
        let merge =
            |first: Mismatch, next: Mismatch| Mismatch { count: first.count + next.count, ..first };
        mismatches.into_iter().flatten().reduce(merge)
    }
}

const CHURN_FACTOR: u32 = 0x0019_660d;

/// How words differ from their pattern.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Mismatch {
    /// The first word that differs.
    pub(crate) index: usize,
    pub(crate) found: u32,
    pub(crate) expected: u32,
    /// How many differ.
    pub(crate) count: usize,
    pub(crate) len: usize,
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { index, found, expected, count, len } = *self;
        let hint = match found {
            0 => ", zeros",
            _ if found == Pattern::POISON.first => ", never written",
            _ if (found ^ expected).is_power_of_two() => ", one bit flipped",
            _ => "",
        };
        write!(
            f,
            "{count} of {len} words wrong; word {index} is {found:#010x}, not {expected:#010x}{hint}"
        )
    }
}

/// The error for data that CUDA was to deliver unchanged, and did not.
#[derive(Debug, thiserror::Error)]
#[error("the data arrived corrupt ({0})")]
pub(crate) struct WrongData(pub(crate) Mismatch);

impl WrongData {
    pub(crate) fn unless_none(mismatch: Option<Mismatch>) -> Result<()> {
        mismatch.map_or(Ok(()), |mismatch| Err(Self(mismatch).into()))
    }
}

type CheckArguments = (*const u32, usize, u32, u32, *mut u64, *mut u32);

pub(super) struct PatternKernels {
    fill: Function<(*mut u32, usize, u32, u32)>,
    transform: Function<(*mut u32, usize, u32, u32, u32)>,
    check: Function<CheckArguments>,
    /// The first bad word, its index and the count. They are left clear, so that a check can start
    /// the moment that it is asked for.
    findings: Mutex<Buffer<u32>>,
}

impl PatternKernels {
    pub(super) fn new(module: &Module, stream: &Stream) -> Result<Self> {
        let findings = Buffer::new(stream.context(), Memory::Device, 3)?;
        clear(stream, findings.all())?;
        Ok(Self {
            fill: module.function(&fill_words)?,
            transform: module.function(&transform_words)?,
            check: module.function(&check_words)?,
            findings: Mutex::new(findings),
        })
    }
}

fn clear(stream: &Stream, findings: Span<u32>) -> Result<()> {
    stream.memset(findings.slice(0..2), u32::MAX)?;
    stream.memset(findings.slice(2..3), 0)?;
    Ok(stream.synchronize()?)
}

/// Work that is queued, and not waited for.
impl Gpu {
    pub(crate) fn queue_fill(
        &self,
        stream: &Stream,
        words: Span<u32>,
        with: Pattern,
    ) -> Result<()> {
        let arguments = (words.ptr(), words.len(), with.first, with.step);
        // SAFETY: the kernel stays inside the span.
        Ok(unsafe { stream.launch(&self.patterns.fill, self.striding(words.len()), arguments) }?)
    }

    pub(crate) fn queue_add(&self, stream: &Stream, words: Span<u32>, addend: u32) -> Result<()> {
        self.queue_transform(stream, words, (1, addend, 1))
    }

    /// Gives each word `repeats` multiplications to do.
    pub(crate) fn queue_churn(
        &self,
        stream: &Stream,
        words: Span<u32>,
        repeats: u32,
    ) -> Result<()> {
        self.queue_transform(stream, words, (CHURN_FACTOR, 1, repeats))
    }

    fn queue_transform(
        &self,
        stream: &Stream,
        words: Span<u32>,
        (factor, addend, repeats): (u32, u32, u32),
    ) -> Result<()> {
        let arguments = (words.ptr(), words.len(), factor, addend, repeats);
        let shape = self.striding(words.len());
        // SAFETY: the kernel stays inside the span.
        Ok(unsafe { stream.launch(&self.patterns.transform, shape, arguments) }?)
    }
}

/// Work that is waited for.
impl Gpu {
    /// Writes a pattern, from the side that the memory is on.
    pub(crate) fn fill(&self, words: Span<u32>, with: Pattern) -> Result<()> {
        if !matches!(words.memory(), Memory::Device | Memory::Managed) {
            return self.fill_on_cpu(words, with);
        }
        self.context.synchronize()?;
        self.queue_fill(&self.stream, words, with)?;
        Ok(self.stream.synchronize()?)
    }

    pub(crate) fn fill_on_cpu(&self, words: Span<u32>, with: Pattern) -> Result<()> {
        self.context.synchronize()?;
        // SAFETY: the context is idle, and a scenario shares no pattern between threads.
        with.write(unsafe { words.on_host() }?);
        Ok(())
    }

    /// Fails with [`WrongData`] unless the words hold the pattern once all queued work is done.
    pub(crate) fn check(&self, words: Span<u32>, against: Pattern) -> Result<()> {
        self.context.synchronize()?;
        WrongData::unless_none(match words.memory() {
            Memory::Device | Memory::Managed | Memory::WriteCombined => {
                self.compare_on(&self.stream, words, against)?
            }
            _ => self.compare_on_cpu(words, against)?,
        })
    }

    pub(crate) fn compare_on_cpu(
        &self,
        words: Span<u32>,
        with: Pattern,
    ) -> Result<Option<Mismatch>> {
        self.context.synchronize()?;
        // SAFETY: the context is idle, and a scenario shares no pattern between threads.
        Ok(with.compare(unsafe { words.on_host() }?))
    }

    /// What a kernel sees if it is launched on `stream` now, whatever else is in flight.
    pub(crate) fn compare_on(
        &self,
        stream: &Stream,
        words: Span<u32>,
        with: Pattern,
    ) -> Result<Option<Mismatch>> {
        let findings = self.patterns.findings.lock().unwrap_or_else(PoisonError::into_inner);
        let (first_bad, count) = (findings.slice(0..2).cast().ptr(), findings.slice(2..3).ptr());
        let arguments = (words.const_ptr(), words.len(), with.first, with.step, first_bad, count);
        // SAFETY: the kernel stays inside the span and the findings.
        unsafe { stream.launch(&self.patterns.check, self.striding(words.len()), arguments) }?;
        let mut found = [0; 3];
        stream.download(&mut found, findings.all())?;
        let [found, index, count] = found;
        if count == 0 {
            return Ok(None);
        }
        clear(stream, findings.all())?;
        let (index, count) = (index as usize, count as usize);
        Ok(Some(Mismatch { index, found, expected: with.at(index), count, len: words.len() }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_comparison_gives_the_first_bad_word_and_counts_them_all() {
        let pattern = Pattern { first: 7, step: 0x0101_0101 };
        let mut words = vec![0; 3 << 20];
        pattern.write(&mut words);
        assert_eq!(pattern.compare(&mut words), None);
        assert_eq!(pattern.skipping(5).compare(&mut words[5..]), None);
        words[9] ^= 4;
        words[(3 << 20) - 1] = 0;
        let mismatch = pattern.compare(&mut words).unwrap();
        assert_eq!((mismatch.index, mismatch.count), (9, 2));
        assert!(mismatch.to_string().ends_with("one bit flipped"), "{mismatch}");
    }
}
