//! Watches what one call does to a running kernel's neighbours.

use std::fmt;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Instant;

use anyhow::Result;
use cuprobe_driver::Stream;
use cuprobe_record::Tally;

use super::{Proof, Trial, join};
use crate::diagnosis::Evidence;
use crate::lab::Lab;

/// A trial, the stream for its hold, and another stream.
pub(crate) struct Witness<'a> {
    pub(crate) trial: Trial<'a>,
    pub(crate) held: &'a Stream,
    pub(crate) other: &'a Stream,
}

/// What a call did for as long as the hold ran.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Effects {
    pub(crate) blocks_caller: bool,
    delays_stream: bool,
    stalls_thread: bool,
}

impl Witness<'_> {
    /// Makes the call during a hold, while a bystander thread launches on the other stream. What
    /// the call returns is dropped only after the hold.
    pub(crate) fn watch<T>(self, call: impl FnOnce() -> Result<T>) -> Result<Effects> {
        let Self { trial, held, other } = self;
        let (is_ready, has_returned) = (AtomicBool::new(false), AtomicBool::new(false));
        let entered = OnceLock::<Instant>::new();
        // A call that has not returned by then has had the time to reach whatever it waits for.
        let head_start = trial.patience() / 4;
        let bystander = || -> Result<bool> {
            let bound = other.synchronize();
            is_ready.store(true, SeqCst);
            let is_due = || entered.get().is_some_and(|at| at.elapsed() > head_start);
            while !has_returned.load(SeqCst) && !is_due() {
                std::thread::yield_now();
            }
            bound?;
            trial.launch(other)?;
            let is_stalled = !trial.wait_until(|| Ok(true))?;
            // Windows keeps a launch in a batch until it is asked about it.
            other.is_done().map(|_| is_stalled).map_err(Into::into)
        };
        let (kept, blocks_caller, stalls_thread) = std::thread::scope(|scope| -> Result<_> {
            let named = std::thread::Builder::new().name("bystander".into());
            let bystander = named.spawn_scoped(scope, bystander)?;
            while !is_ready.load(SeqCst) {
                std::thread::yield_now();
            }
            let hold = trial.start(held);
            entered.get_or_init(Instant::now);
            let (hold, kept) = (hold?, call()?);
            let blocks_caller = trial.has_ended(hold);
            has_returned.store(true, SeqCst);
            Ok((kept, blocks_caller, join(bystander)?))
        })?;
        trial.release_when_running(2)?;
        let delays_stream = !trial.finish()?.overlapped();
        drop(kept);
        Ok(Effects { blocks_caller, delays_stream, stalls_thread })
    }
}

impl Effects {
    const IDS: [&str; 3] = ["blocks-caller", "delays-stream", "stalls-thread"];

    pub(crate) fn any(self) -> bool {
        self.blocks_caller || self.delays_stream || self.stalls_thread
    }

    pub(crate) fn observe(self, lab: &Lab, call: &str) {
        let facts = [self.blocks_caller, self.delays_stream, self.stalls_thread];
        for (id, happened) in Self::IDS.into_iter().zip(facts) {
            lab.observe(format!("{id}/{call}"), happened);
        }
    }

    /// What was mostly observed of a call.
    pub(crate) fn of(seen: &Evidence, call: &str) -> Option<Self> {
        let [blocks, delays, stalls] =
            Self::IDS.map(|id| seen.tally(&format!("{id}/{call}")).map(Tally::mostly));
        Some(Self { blocks_caller: blocks?, delays_stream: delays?, stalls_thread: stalls? })
    }
}

impl Proof for Effects {
    fn is_settled(&self) -> bool {
        !self.any()
    }
}

/// The rest of a sentence that begins with the call.
impl fmt::Display for Effects {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let others = match (self.stalls_thread, self.delays_stream) {
            (true, _) => "stalled another thread's launch",
            (false, true) => "delayed another stream",
            (false, false) => "",
        };
        match (self.blocks_caller, others) {
            (false, "") => write!(f, "held nothing up"),
            (true, "") => write!(f, "blocked until an unrelated kernel had ended"),
            (true, _) => write!(f, "blocked until an unrelated kernel had ended, and {others}"),
            (false, _) => write!(f, "returned, but {others} until an unrelated kernel had ended"),
        }
    }
}
