//! Steady-state sampling, by criterion.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::Duration;

use anyhow::Result;
use criterion::{Criterion, SamplingMode, Throughput};

/// The fewest that criterion takes.
const SAMPLES: usize = 10;

/// Decides how often to run a timed routine, and keeps what it took.
pub struct Sampler {
    criterion: Criterion,
    /// How long an ordinary figure is sampled, unless criterion's own settings decide that.
    budget: Option<Duration>,
    /// How often each figure has been sampled.
    takes: BTreeMap<String, u32>,
}

impl Sampler {
    /// A sampler for a worker. Criterion writes files under `CRITERION_HOME`, and prints to
    /// standard output.
    pub fn brief(quick: bool) -> Self {
        // Only the raw samples are used, so criterion's own analysis gets the least that it takes.
        let criterion = Criterion::default().sample_size(SAMPLES).nresamples(1001).without_plots();
        let budget = Duration::from_millis(if quick { 8 } else { 12 });
        Self { criterion, budget: Some(budget), takes: BTreeMap::new() }
    }

    /// A sampler for `cargo bench`, which leaves every choice to this criterion.
    pub fn thorough(criterion: Criterion) -> Self {
        Self { criterion, budget: None, takes: BTreeMap::new() }
    }

    /// How long figures that take turns are sampled, unless criterion is to sample each alone.
    pub(super) fn time_for_laps(&self) -> Option<Duration> {
        self.budget.map(|budget| 40 * budget)
    }

    /// The time of one iteration in each sample. `routine` runs as many iterations as it is asked
    /// to, and says how long they took. `effort` multiplies the budget.
    pub(super) fn sample(
        &mut self,
        (group, figure): (&str, &str),
        throughput: Option<Throughput>,
        effort: u32,
        mut routine: impl FnMut(u64) -> Result<Duration>,
    ) -> Result<Vec<f64>> {
        let take = self.takes.entry(format!("{group}/{figure}")).or_default();
        *take += 1;
        if *take > 1 && self.budget.is_none() {
            // Criterion has been thorough once, which is enough.
            return routine(1).map(|_| Vec::new());
        }
        let mut group = self.criterion.benchmark_group(group);
        group.sampling_mode(SamplingMode::Flat);
        let mut figure = figure.to_owned();
        if let Some(budget) = self.budget {
            group.warm_up_time(budget * effort / 4).measurement_time(budget * effort);
            // A figure that is sampled twice would be compared with its first self.
            figure = format!("{take} {figure}");
        }
        if let Some(throughput) = throughput {
            group.throughput(throughput);
        }

        let (mut seconds, mut failure) = (Vec::new(), None);
        let sampled = catch_unwind(AssertUnwindSafe(|| {
            group.bench_function(figure, |bencher| {
                bencher.iter_custom(|iterations| {
                    let time = routine(iterations).unwrap_or_else(|error| {
                        // Criterion has no other way to stop.
                        failure = Some(error);
                        resume_unwind(Box::new(()))
                    });
                    // It would drop the figure on a zero, without a word.
                    let time = time.max(Duration::from_nanos(1));
                    seconds.push(time.as_secs_f64() / iterations as f64);
                    time
                });
            });
        }));
        match (failure, sampled) {
            (Some(error), _) => Err(error),
            (None, Err(panic)) => resume_unwind(panic),
            // A figure that `cargo bench` filtered out still has to leave its data for the check.
            (None, Ok(())) if seconds.is_empty() => routine(1).map(|_| seconds),
            // The calls before the samples were the warm-up.
            (None, Ok(())) => Ok(seconds.split_off(seconds.len().saturating_sub(SAMPLES))),
        }
    }
}
