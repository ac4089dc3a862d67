//! Many threads at once.

use std::panic::resume_unwind;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use cuprobe_record::{Better, stats};

use crate::lab::{Figure, Lab};

/// The crowds that contention is measured at.
pub(crate) const THREAD_COUNTS: [usize; 5] = [1, 2, 4, 10, MOST_THREADS];
pub(crate) const MOST_THREADS: usize = 16;

/// Gives each state a thread, runs `prepare` on it, and starts `work` once all are prepared. The
/// threads are named, so that a hang report can tell them apart.
pub(crate) fn in_threads<S: Send, R: Send>(
    states: impl IntoIterator<Item = S>,
    prepare: impl Fn(&mut S) -> Result<()> + Sync,
    work: impl Fn(&mut S) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    /// Counts its thread as ready when it is dropped, so that no failure leaves the rest waiting.
    struct Preparing<'a>(&'a AtomicUsize);
    impl Drop for Preparing<'_> {
        fn drop(&mut self) {
            self.0.fetch_sub(1, SeqCst);
        }
    }

    let states: Vec<S> = states.into_iter().collect();
    let unready = AtomicUsize::new(states.len());
    let states: Vec<_> = states.into_iter().map(|state| (state, Preparing(&unready))).collect();
    let run = |(mut state, preparing): (S, Preparing)| {
        prepare(&mut state)?;
        drop(preparing);
        // Polling starts the threads within microseconds, where a barrier wakes them one by one.
        while unready.load(SeqCst) > 0 {
            thread::yield_now();
        }
        work(&mut state)
    };
    thread::scope(|scope| {
        let threads = states.into_iter().zip(1..).map(|(state, number)| {
            let named = thread::Builder::new().name(format!("thread {number}"));
            named.spawn_scoped(scope, || run(state))
        });
        let threads = threads.collect::<Result<Vec<_>, _>>()?;
        threads.into_iter().map(join).collect()
    })
}

/// Splits a long slice between a few threads. `work` gets each chunk and its first index.
pub(super) fn in_chunks<T: Send, R: Send>(
    items: &mut [T],
    work: impl Fn(usize, &mut [T]) -> R + Sync,
) -> Vec<R> {
    const WORTH_A_THREAD: usize = 1 << 18;
    if items.len() < 4 * WORTH_A_THREAD {
        return vec![work(0, items)];
    }
    let threads = thread::available_parallelism().map_or(1, usize::from).min(16);
    let length = items.len().div_ceil(threads).max(WORTH_A_THREAD);
    thread::scope(|scope| {
        let (chunks, work) = (items.chunks_mut(length).enumerate(), &work);
        let threads: Vec<_> = chunks
            .map(|(number, chunk)| scope.spawn(move || work(number * length, chunk)))
            .collect();
        threads.into_iter().map(join).collect()
    })
}

/// The sum of `term` over `0..len`.
pub(crate) fn sum_in_parallel(len: usize, term: impl Fn(usize) -> f64 + Sync) -> f64 {
    let sum = |first: usize, chunk: &mut [()]| (first..first + chunk.len()).map(&term).sum::<f64>();
    in_chunks(&mut vec![(); len], sum).into_iter().sum()
}

/// Waits for a thread, and passes its panic on.
pub(crate) fn join<R>(thread: thread::ScopedJoinHandle<R>) -> R {
    thread.join().unwrap_or_else(|panic| resume_unwind(panic))
}

/// The calls that a crowd of threads made together.
pub(crate) struct Burst {
    threads: usize,
    seconds_in_calls: Vec<f64>,
    wall_time: Duration,
}

impl Burst {
    /// Has each thread time `calls` calls, after one that is not timed. `finish` waits for
    /// whatever they left queued, and counts towards throughput only.
    pub(crate) fn run<S: Send>(
        states: impl IntoIterator<Item = S>,
        calls: usize,
        call: impl Fn(&mut S, usize) -> Result<()> + Sync,
        finish: impl Fn(&mut S) -> Result<()> + Sync,
    ) -> Result<Self> {
        let warm_up = |state: &mut S| call(state, 0).and_then(|()| finish(state));
        let threads = in_threads(states, warm_up, |state| {
            let mut marks = Vec::with_capacity(calls + 1);
            marks.push(Instant::now());
            for index in 0..calls {
                call(state, index)?;
                marks.push(Instant::now());
            }
            finish(state).map(|()| (marks, Instant::now()))
        })?;
        let start = threads.iter().map(|(marks, _)| marks[0]).min();
        let end = threads.iter().map(|&(_, end)| end).max();
        let calls = threads.iter().flat_map(|(marks, _)| marks.windows(2));
        Ok(Self {
            threads: threads.len(),
            seconds_in_calls: calls.map(|call| (call[1] - call[0]).as_secs_f64()).collect(),
            wall_time: end.zip(start).map(|(end, start)| end - start).unwrap_or_default(),
        })
    }

    /// The time within which this share of the calls returned.
    pub(crate) fn quantile(&self, share: f64) -> Duration {
        Duration::from_secs_f64(stats::quantile(&self.seconds_in_calls, share).unwrap_or_default())
    }

    /// Records `NAME-rate/THREADS`, where each call counts `per_call` times.
    pub(crate) fn record_rate(&self, lab: &Lab, name: &str, per_call: usize) {
        let figure = self.figure(name, "rate", |id| Figure::new(id, "calls/ms", Better::Higher));
        let done = (self.seconds_in_calls.len() * per_call) as f64;
        lab.record_value(figure, done / (self.wall_time.as_secs_f64() * 1e3));
    }

    /// Records the rate, and `NAME-p50/THREADS` and `NAME-p99/THREADS`. A median alone would hide
    /// an unfair lock, behind which most calls are as fast as ever.
    pub(crate) fn record(&self, lab: &Lab, name: &str) {
        self.record_rate(lab, name, 1);
        lab.record(self.figure(name, "p50", Figure::microseconds), self.quantile(0.5));
        lab.record(self.figure(name, "p99", Figure::microseconds), self.quantile(0.99));
    }

    fn figure(&self, name: &str, what: &str, new: impl Fn(String) -> Figure) -> Figure {
        let series = format!("{name}-{what}");
        new(format!("{series}/{}", self.threads)).series(series).param("threads", self.threads)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_that_fails_to_prepare_does_not_strand_the_others() {
        let prepare = |number: &mut u32| {
            anyhow::ensure!(*number != 2, "no stream");
            Ok(())
        };
        let error = in_threads(1..=3, prepare, |number| Ok(*number)).unwrap_err();
        assert_eq!(error.to_string(), "no stream");
        assert_eq!(in_threads(3..=4, prepare, |number| Ok(*number)).unwrap(), [3, 4]);
    }
}
