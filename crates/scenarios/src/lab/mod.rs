//! Where a scenario runs: its GPU, its sampler, and the book that it writes in.

mod figure;
mod job;
mod sampler;
mod turns;

use std::borrow::Cow;
use std::cell::RefCell;
use std::time::Duration;

use anyhow::{Context as _, Result};
use cuprobe_driver::cublas::Cublas;
use cuprobe_driver::{Attribute, Context, ContextFlags, Driver, Memory};
use cuprobe_record::{Activity, Machine, Tally, Timeline, TimelineBar};

use self::figure::rounded;
pub(crate) use self::figure::{Figure, Sighting, Work, sized_id};
pub use self::job::{Entry, Job, Options};
pub use self::sampler::Sampler;
pub(crate) use self::turns::Entrant;
use crate::instruments::{Gpu, LAUNCHES_BLOCK, WrongData, limits};
use crate::{Part, catalogue};

/// Everything that a scenario's `run` works with.
pub struct Lab<'a> {
    /// The GPU under test.
    pub(crate) gpu: Gpu,
    pub(crate) driver: Driver,
    pub(crate) machine: &'a Machine,
    pub(crate) options: &'a Options,
    pub(crate) ptx: Cow<'static, str>,
    job: &'a Job,
    sampler: RefCell<&'a mut Sampler>,
    report: &'a dyn Fn(Entry),
}

/// The error with which a scenario says that it cannot run here.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Skip(pub(crate) String);

impl<'a> Lab<'a> {
    /// Runs a job in this process. Its entries go to `report`, and the last says how it ended.
    pub fn run(job: &'a Job, sampler: &'a mut Sampler, report: &'a dyn Fn(Entry)) {
        let run = move |sampler| {
            let scenario = catalogue::find(&job.scenario).context("no such scenario")?;
            let part = scenario.parts.iter().find(|part| part.name == job.part);
            (scenario.run)(&Self::open(job, part.context("no such part")?, sampler, report)?)
        };
        report(match run(sampler) {
            Ok(()) => Entry::Finished,
            Err(error) if error.is::<Skip>() => Entry::Skipped(error.to_string()),
            Err(error) if error.is::<WrongData>() => Entry::WrongData(format!("{error:#}")),
            Err(error) => Entry::Failed(format!("{error:#}")),
        });
    }

    fn open(
        job: &'a Job,
        part: &Part,
        sampler: &'a mut Sampler,
        report: &'a dyn Fn(Entry),
    ) -> Result<Self> {
        let Job { machine, options, .. } = job;
        let ptx = options.read_ptx()?;
        let driver = Driver::load()?;
        let device = *driver.devices()?.first().context("the GPU is no longer visible")?;
        let context = match part.context {
            Some(flags) => Context::create(device, flags)?,
            None => Context::primary(device)?,
        };
        let mut gpu = Gpu::open(context, &ptx)?;
        // A hold needs mapped memory, which is the very thing that a part's own flags are to test.
        if part.context.is_none() {
            gpu.hold.calibrate(&gpu.stream)?;
        }
        Ok(Self { gpu, driver, machine, options, ptx, job, sampler: sampler.into(), report })
    }
}

/// The circumstances.
impl Lab<'_> {
    /// Whether this process is that part of the scenario.
    pub(crate) fn is(&self, part: &Part) -> bool {
        self.job.part == part.name
    }

    /// Whether this is the round for work that is too slow to repeat.
    pub(crate) fn is_first_round(&self) -> bool {
        self.job.round == 0
    }

    /// How many takes to make of a figure that has this many in a full run.
    pub(crate) fn takes(&self, in_full: usize) -> usize {
        if self.options.quick { in_full.div_ceil(3) } else { in_full }
    }

    /// Whether a launch waits for its kernel, which is also put on record.
    pub(crate) fn launches_block(&self) -> bool {
        let they_block = self.gpu.hold.launches_block();
        self.observe(LAUNCHES_BLOCK, they_block);
        they_block
    }

    /// Skips a scenario that has to act while a kernel runs, if launches wait for their kernels.
    pub(crate) fn need_asynchronous_launches(&self) -> Result<()> {
        if !self.gpu.hold.launches_block() {
            return Ok(());
        }
        let reason = "launches wait for their kernels here, so nothing can be done while one runs. \
                      Unset CUDA_LAUNCH_BLOCKING, and run without a profiler or a debugger";
        Err(Skip(reason.into()).into())
    }

    /// The size for copies between host and device: `wanted`, halved until `copies` of it fit on
    /// each side and the link can carry it in a moment.
    pub(crate) fn transfer_bytes(&self, wanted: usize, copies: usize) -> Result<usize> {
        const LONGEST_SECONDS: f64 = 0.15;
        let carried =
            limits::link(self.machine).map_or(f64::MAX, |rate| rate * 1e9 * LONGEST_SECONDS);
        let wanted = wanted.min(1 << (carried as usize).ilog2());
        self.gpu.fit(Memory::Pinned, self.gpu.fit(Memory::Device, wanted, copies)?, copies)
    }

    pub(crate) fn cublas(&self) -> Result<Cublas> {
        Ok(Cublas::load(self.driver, self.options.cublas.as_deref())?)
    }

    /// Whether the GPU's compute mode allows one context only.
    pub(crate) fn is_exclusive(&self) -> bool {
        self.gpu.has(Attribute::ComputeMode)
    }

    /// Another context on the GPU under test, if it allows one.
    pub(crate) fn second_context(&self, flags: ContextFlags) -> Result<Option<Gpu>> {
        if self.is_exclusive() {
            self.caveat("the GPU is in exclusive mode, so nothing was tried in a second context");
            return Ok(None);
        }
        Gpu::open(Context::create(self.gpu.context.device(), flags)?, &self.ptx).map(Some)
    }

    /// The other GPUs with their numbers, each opened when it is asked for. One that is full or
    /// taken says nothing about the GPU under test, and is left out with a caveat.
    pub(crate) fn other_gpus(&self) -> Result<impl Iterator<Item = (u32, Gpu)>> {
        let others = self.machine.gpus.iter().zip(self.driver.devices()?).skip(1);
        Ok(others.filter_map(|(&cuprobe_record::Gpu { index, .. }, device)| {
            let opened = Context::primary(device)
                .map_err(Into::into)
                .and_then(|it| Gpu::open(it, &self.ptx));
            let left_out =
                |error: &anyhow::Error| self.caveat(&format!("GPU {index} was left out: {error}"));
            Some((index, opened.inspect_err(left_out).ok()?))
        }))
    }

    /// The number of the GPU under test.
    pub(crate) fn own_number(&self) -> u32 {
        self.machine.gpus.first().map_or(0, |gpu| gpu.index)
    }

    /// Calls `test` for each ordered pair of GPUs, with a name such as `0-to-1`.
    pub(crate) fn each_pair(
        &self,
        mut test: impl FnMut(&str, &Gpu, &Gpu) -> Result<()>,
    ) -> Result<()> {
        let others: Vec<_> = self.other_gpus()?.collect();
        let others = others.iter().map(|(number, gpu)| (*number, gpu));
        let gpus: Vec<_> = std::iter::once((self.own_number(), &self.gpu)).chain(others).collect();
        let sources = if self.options.pairs_from_first { 1 } else { gpus.len() };
        for (from_number, from) in &gpus[..sources] {
            for (to_number, to) in gpus.iter().filter(|(number, _)| number != from_number) {
                test(&format!("{from_number}-to-{to_number}"), from, to)?;
            }
        }
        Ok(())
    }
}

/// Measuring and recording.
impl Lab<'_> {
    /// Samples a steady-state figure, and records it if `check` then finds its data right.
    pub(crate) fn measure(
        &self,
        figure: Figure,
        timer: impl FnMut(u64) -> Result<Duration>,
        check: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let name = (self.job.scenario.as_str(), figure.id());
        let seconds =
            self.sampler.borrow_mut().sample(name, figure.throughput(), figure.effort(), timer);
        let seconds = seconds.and_then(|seconds| check().map(|()| seconds));
        let seconds = seconds.with_context(|| figure.id().to_owned())?;
        self.record_seconds(figure, &seconds);
        Ok(())
    }

    /// Records the time of one shot. Its data must have been checked.
    pub(crate) fn record(&self, figure: Figure, time: Duration) {
        self.record_seconds(figure, &[time.as_secs_f64()]);
    }

    fn record_seconds(&self, figure: Figure, seconds: &[f64]) {
        let entry = if figure.keeps_best_take { Entry::Take } else { Entry::Measurement };
        figure.with_seconds(seconds).into_iter().map(entry).for_each(self.report);
    }

    /// Records a value that is already in the figure's unit.
    pub(crate) fn record_value(&self, figure: Figure, value: f64) {
        (self.report)(Entry::Measurement(figure.with_values([value])));
    }

    /// Records one trial, and whether the event happened in it.
    pub(crate) fn observe(&self, event: impl Into<Sighting>, happened: bool) {
        self.observe_many(event, Tally { hits: happened.into(), trials: 1 });
    }

    pub(crate) fn observe_many(&self, event: impl Into<Sighting>, tally: Tally) {
        (self.report)(Entry::Observation(event.into().with_count(tally)));
    }

    /// Records a timeline from each bar's stream, kind, start and end on any one clock.
    pub(crate) fn draw(&self, title: &str, bars: Vec<(String, Activity, Duration, Duration)>) {
        let origin = bars.iter().map(|&(_, _, start, _)| start).min().unwrap_or_default();
        let micros = |time: Duration| rounded(time.saturating_sub(origin).as_secs_f64() * 1e6);
        let bars = bars.into_iter().map(|(stream, activity, start, end)| TimelineBar {
            stream,
            activity,
            start_us: micros(start),
            end_us: micros(end),
        });
        (self.report)(Entry::Timeline(Timeline { title: title.into(), bars: bars.collect() }));
    }

    pub(crate) fn caveat(&self, caveat: &str) {
        (self.report)(Entry::Caveat(caveat.into()));
    }
}
