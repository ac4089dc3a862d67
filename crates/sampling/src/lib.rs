//! Sampling a timed operation with criterion.
//!
//! It stands apart from the harness so that a test of kernels does not wait for criterion to compile.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::Duration;

use anyhow::Result;
use criterion::{Criterion, SamplingMode, Throughput};
use cuprobe_harness::Sample;
use cuprobe_harness::keys::Point;

/// The fewest that criterion takes.
const SAMPLES: u32 = 10;

/// Decides how often to run a timed operation, and keeps what it took.
pub struct Sampler {
    criterion: Criterion,
    /// Absent where criterion's own settings decide.
    effort: Option<Effort>,
    /// How often each measurement has been sampled.
    repeats: BTreeMap<String, u32>,
}

#[derive(Clone, Copy)]
struct Effort {
    /// How long a measurement is sampled. A key or headline one gets five times as long.
    time: Duration,
    /// How many samples an operation gets however slow it is.
    fewest: usize,
}

impl Sampler {
    /// A sampler for a worker. Criterion writes files under `CRITERION_HOME`, and prints to
    /// standard output.
    pub fn brief(quick: bool) -> Self {
        // Only the raw samples are used, so criterion's own analysis gets the least that it takes.
        let criterion = Criterion::default().sample_size(SAMPLES as usize).nresamples(1001);
        let (milliseconds, fewest) = if quick { (4, 2) } else { (12, 3) };
        let effort = Some(Effort { time: Duration::from_millis(milliseconds), fewest });
        Self { effort, ..Self::thorough(criterion.without_plots()) }
    }

    /// A sampler for `cargo bench`, which leaves every choice to this criterion.
    pub fn thorough(criterion: Criterion) -> Self {
        Self { criterion, effort: None, repeats: BTreeMap::new() }
    }
}

impl Sample for Sampler {
    fn sample(
        &mut self,
        scenario: &str,
        point: &Point,
        mut timer: &mut dyn FnMut(u64) -> Result<Duration>,
    ) -> Result<Vec<f64>> {
        let repeat = self.repeats.entry(format!("{scenario}/{}", point.id())).or_default();
        *repeat += 1;
        let mut group = self.criterion.benchmark_group(scenario);
        let name = match self.effort {
            Some(Effort { time, fewest }) => {
                let time = if point.is_prominent() { 5 * time } else { time };
                if let Some(seconds) = sample_if_slow(2 * time, fewest, &mut timer)? {
                    return Ok(seconds);
                }
                group.warm_up_time(time / 4).measurement_time(time);
                // Under one name, criterion would compare a repeat with the one before it.
                format!("{repeat} {}", point.id())
            }
            None if *repeat == 1 => point.id().to_owned(),
            // Criterion has been thorough once, which is enough.
            None => return timer(1).map(|_| Vec::new()),
        };
        group.sampling_mode(SamplingMode::Flat);
        match point.work_of_a_rate() {
            Some((bytes, "GB/s")) => _ = group.throughput(Throughput::BytesDecimal(bytes)),
            Some((operations, _)) => _ = group.throughput(Throughput::Elements(operations)),
            None => {}
        }

        let (mut seconds, mut failure) = (Vec::new(), None);
        let sampled = catch_unwind(AssertUnwindSafe(|| {
            group.bench_function(name, |bencher| {
                bencher.iter_custom(|iterations| {
                    let time = timer(iterations).unwrap_or_else(|error| {
                        // Criterion has no other way to stop.
                        failure = Some(error);
                        resume_unwind(Box::new(()))
                    });
                    // It would drop the measurement on a zero, without a word.
                    let time = time.max(Duration::from_nanos(1));
                    seconds.push(time.as_secs_f64() / iterations as f64);
                    time
                });
            });
        }));
        match (failure, sampled) {
            (Some(error), _) => Err(error),
            (None, Err(panic)) => resume_unwind(panic),
            // What `cargo bench` filtered out still has to leave its data for the check.
            (None, Ok(())) if seconds.is_empty() => timer(1).map(|_| seconds),
            // The calls before the samples were the warm-up.
            (None, Ok(())) => Ok(seconds.split_off(seconds.len().saturating_sub(SAMPLES as usize))),
        }
    }
}

/// Criterion takes ten samples however long they last. An operation too slow for ten to fit in
/// `allowed` gets those that do fit, after one iteration to warm up. Absent for any other.
fn sample_if_slow(
    allowed: Duration,
    fewest: usize,
    mut timer: impl FnMut(u64) -> Result<Duration>,
) -> Result<Option<Vec<f64>>> {
    let is_slow = |time: &Duration| *time * SAMPLES > allowed;
    if !is_slow(&timer(1)?) {
        return Ok(None);
    }
    let Some(first) = Some(timer(1)?).filter(is_slow) else { return Ok(None) };
    let mut times = vec![first];
    while times.len() < fewest.max(allowed.div_duration_f64(first) as usize) {
        times.push(timer(1)?);
    }
    Ok(Some(times.iter().map(Duration::as_secs_f64).collect()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_operation_that_stays_slow_gets_fewer_samples() {
        for (warm_up, later, samples) in
            [(1, 1, None), (900, 10, None), (900, 20, Some(5)), (900, 800, Some(3))]
        {
            let mut times = [warm_up].into_iter().chain(std::iter::repeat(later));
            let timer = |_| Ok(Duration::from_millis(times.next().unwrap()));
            let seconds = sample_if_slow(Duration::from_millis(100), 3, timer).unwrap();
            assert_eq!(seconds, samples.map(|count| vec![later as f64 / 1e3; count]));
        }
    }
}
