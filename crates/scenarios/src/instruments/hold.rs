//! The host's side of the hold: a kernel that runs until it is released, or its deadline passes.
//!
//! What happens while a hold is still running is proved by an order of events, which a busy CPU
//! cannot fake. What fails to happen in time may only have been slow, so [`Hold::patiently`] tries
//! again for longer before it believes that.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicUsize, fence};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use cuprobe_driver::{Buffer, Context, Function, Launch, Memory, Module, Stream};
use cuprobe_kernels::hold::{Gate, IN_TIME, Report, WORDS};
use cuprobe_record::Activity;

use super::time;

/// The observation that a launch returned only after its kernel had ended.
pub(crate) const LAUNCHES_BLOCK: &str = "launches-block";

/// A display's watchdog fires at two seconds.
const LONGEST: Duration = Duration::from_secs(1);
const MOST_PATIENCE: Duration = Duration::from_millis(100);
const MOST_HOLDS: usize = 512;

pub(crate) struct Hold {
    context: Context,
    kernel: Function<(*mut u64, *mut u64)>,
    gate: Buffer<u64>,
    reports: Buffer<u64>,
    /// Held by the one trial in progress.
    turn: Mutex<()>,
    patience: Duration,
    launches_block: bool,
}

/// The result of an attempt that either settles its question or may only have been slow.
pub(crate) trait Proof {
    fn is_settled(&self) -> bool;
}

impl Proof for bool {
    fn is_settled(&self) -> bool {
        *self
    }
}

impl Hold {
    pub(super) fn new(module: &Module, context: &Context) -> Result<Self> {
        let reports = Buffer::new(context, Memory::MAPPED, WORDS * MOST_HOLDS)?;
        (0..WORDS * MOST_HOLDS).for_each(|word| reports.all().write(word, 0));
        Ok(Self {
            context: context.clone(),
            kernel: module.function(&cuprobe_kernels::hold::hold)?,
            gate: Buffer::new(context, Memory::MAPPED, WORDS)?,
            reports,
            turn: Mutex::default(),
            patience: MOST_PATIENCE,
            launches_block: false,
        })
    }

    /// Finds out how much patience this machine needs, and whether its launches block.
    pub(crate) fn calibrate(&mut self, stream: &Stream) -> Result<()> {
        let round_trip = || {
            let trial = self.trial(Duration::ZERO);
            trial.launch(stream)?;
            trial.finish().map(drop)
        };
        round_trip()?;
        let three_round_trips = time(|| (0..3).try_for_each(|_| round_trip()))?;
        // With few processors, a thread can wait a long time for one.
        let processors = std::thread::available_parallelism().map_or(1, usize::from);
        let least = Duration::from_millis(if processors > 4 { 8 } else { 40 });
        self.patience = (8 * three_round_trips).clamp(least, MOST_PATIENCE);

        self.launches_block = !self.patiently(|trial| {
            let held = trial.launch(stream)?;
            let is_early = !trial.has_ended(held);
            trial.finish().map(|_| is_early)
        })?;
        Ok(())
    }

    /// Whether a launch waits for its kernel, so that its own thread cannot release a hold.
    pub(crate) fn launches_block(&self) -> bool {
        self.launches_block
    }

    /// Begins a trial whose holds together last at most `patience`.
    pub(crate) fn trial(&self, patience: Duration) -> Trial<'_> {
        let turn = self.turn.lock().unwrap_or_else(PoisonError::into_inner);
        let gate = self.gate.all();
        (0..WORDS).for_each(|word| gate.write(word, 0));
        gate.write(Gate::Patience as usize, patience.min(LONGEST).as_nanos() as u64);
        Trial { hold: self, launched: AtomicUsize::new(0), _turn: turn }
    }

    /// Makes an attempt and, unless that settles it, another with four times the patience.
    pub(crate) fn patiently<P: Proof>(&self, attempt: impl FnMut(Trial) -> Result<P>) -> Result<P> {
        self.patiently_for(Duration::ZERO, attempt)
    }

    /// The same, for work that takes `own_time` even when nothing is in its way.
    pub(crate) fn patiently_for<P: Proof>(
        &self,
        own_time: Duration,
        mut attempt: impl FnMut(Trial) -> Result<P>,
    ) -> Result<P> {
        let patience = self.patience + 2 * own_time;
        let first = attempt(self.trial(patience))?;
        if first.is_settled() { Ok(first) } else { attempt(self.trial(4 * patience)) }
    }
}

/// Holds that share a gate and a deadline. Threads may share it.
pub(crate) struct Trial<'a> {
    hold: &'a Hold,
    launched: AtomicUsize,
    _turn: MutexGuard<'a, ()>,
}

/// One hold of a trial.
#[derive(Clone, Copy)]
pub(crate) struct Held(usize);

impl Trial<'_> {
    /// How long its holds may last.
    pub(crate) fn patience(&self) -> Duration {
        Duration::from_nanos(self.hold.gate.all().read(Gate::Patience as usize))
    }

    /// Queues a one-thread hold.
    pub(crate) fn launch(&self, stream: &Stream) -> Result<Held> {
        self.launch_grid(stream, Launch::new(1, 1))
    }

    pub(crate) fn launch_grid(&self, stream: &Stream, shape: Launch) -> Result<Held> {
        let index = self.launched.fetch_add(1, SeqCst);
        ensure!(index < MOST_HOLDS, "a trial has room for {MOST_HOLDS} holds");
        let report = self.hold.reports.slice(index * WORDS..(index + 1) * WORDS);
        fence(SeqCst);
        // SAFETY: the gate and the report are `WORDS` long, and are only accessed as volatile.
        unsafe { stream.launch(&self.hold.kernel, shape, (self.hold.gate.ptr(), report.ptr())) }?;
        Ok(Held(index))
    }

    /// Launches a hold, and waits until it is running.
    pub(crate) fn start(&self, stream: &Stream) -> Result<Held> {
        let held = self.launch(stream)?;
        // The query also makes Windows submit the launch.
        self.wait_until(|| Ok(stream.is_done()? || self.has_started(held)))?;
        Ok(held)
    }

    fn read(&self, held: Held, word: Report) -> u64 {
        fence(SeqCst);
        self.hold.reports.all().read(held.0 * WORDS + word as usize)
    }

    pub(crate) fn has_started(&self, held: Held) -> bool {
        self.read(held, Report::Started) != 0
    }

    pub(crate) fn has_ended(&self, held: Held) -> bool {
        self.read(held, Report::Ended) != 0
    }

    /// Polls, and says whether the condition came true before any hold had ended.
    pub(crate) fn wait_until(&self, mut condition: impl FnMut() -> Result<bool>) -> Result<bool> {
        let start = Instant::now();
        loop {
            let is_true = condition()?;
            fence(SeqCst);
            if self.hold.gate.all().read(Gate::AnyEnded as usize) != 0 {
                return Ok(false);
            }
            if is_true {
                return Ok(true);
            }
            ensure!(start.elapsed() < 20 * LONGEST, "a one-block kernel did not start in 20 s");
            std::thread::yield_now();
        }
    }

    /// Releases the holds once `count` of them run, and for long enough to show on a timeline.
    pub(crate) fn release_when_running(&self, count: usize) -> Result<()> {
        let running =
            || (0..self.launched.load(SeqCst)).filter(|&i| self.has_started(Held(i))).count();
        if self.wait_until(|| Ok(running() >= count))? {
            std::thread::sleep(Duration::from_micros(200));
        }
        self.release();
        Ok(())
    }

    pub(crate) fn release(&self) {
        self.hold.gate.all().write(Gate::Released as usize, 1);
        fence(SeqCst);
    }

    /// Releases the holds, waits for the whole context, and says what they saw.
    pub(crate) fn finish(self) -> Result<Outcome> {
        self.release();
        self.hold.context.synchronize()?;
        let holds = (0..self.launched.load(SeqCst)).map(Held).map(|held| Stamp {
            is_in_time: self.read(held, Report::Started) == IN_TIME,
            start: Duration::from_nanos(self.read(held, Report::StartTime)),
            end: Duration::from_nanos(self.read(held, Report::EndTime)),
        });
        Ok(Outcome { holds: holds.collect(), expected: self.launched.load(SeqCst) })
    }
}

impl Drop for Trial<'_> {
    /// Leaves no hold running and every report clear, also after an error.
    fn drop(&mut self) {
        self.release();
        let launched = self.launched.load(SeqCst).min(MOST_HOLDS);
        if !(0..launched).all(|index| self.has_ended(Held(index))) {
            let _ = self.hold.context.synchronize();
        }
        (0..launched * WORDS).for_each(|word| self.hold.reports.all().write(word, 0));
    }
}

/// What the holds of a trial saw, in the order of their launches.
pub(crate) struct Outcome {
    holds: Vec<Stamp>,
    expected: usize,
}

struct Stamp {
    is_in_time: bool,
    start: Duration,
    end: Duration,
}

impl Outcome {
    /// Says that only `count` of the holds could have run at once.
    pub(crate) fn expecting(self, count: usize) -> Self {
        Self { expected: count, ..self }
    }

    /// How many had started before any ended.
    pub(crate) fn at_once(&self) -> usize {
        self.holds.iter().filter(|hold| hold.is_in_time).count()
    }

    pub(crate) fn overlapped(&self) -> bool {
        self.at_once() >= self.expected
    }

    /// The time from the first start to the last.
    pub(crate) fn start_gap(&self) -> Duration {
        let starts = || self.holds.iter().map(|hold| hold.start);
        starts().max().unwrap_or_default() - starts().min().unwrap_or_default()
    }

    /// The bars of a timeline. `stream_of` names the stream of the hold with each number.
    pub(crate) fn bars(
        &self,
        stream_of: impl Fn(usize) -> String,
    ) -> Vec<(String, Activity, Duration, Duration)> {
        let holds = self.holds.iter().enumerate();
        holds
            .map(|(index, hold)| (stream_of(index), Activity::Kernel, hold.start, hold.end))
            .collect()
    }
}

impl Proof for Outcome {
    fn is_settled(&self) -> bool {
        self.overlapped()
    }
}
