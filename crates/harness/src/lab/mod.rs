//! Where a scenario runs: its GPU, its sampler, and the record of what it finds.

mod gpus;
mod job;

use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use cuprobe_device::host::{Arguments, Kernel};
use cuprobe_device::ptx::Gpu as Target;
use cuprobe_driver::Driver;
use cuprobe_driver::Memory;
use cuprobe_driver::cublas::Cublas;
use cuprobe_driver::{Function, Module};
use cuprobe_kernels::ptx;
use cuprobe_machine::limits;
use cuprobe_record::{Machine, Tally, Timeline, TimelineBar};

pub(crate) use self::gpus::OtherGpus;
pub use self::job::{Entry, Job};
use crate::diagnosis::LAUNCHES_BLOCK;
use crate::instruments::{Bar, Gpu, Skip};
use crate::keys::{Case, Point, rounded};
use crate::options::{Detail, Options};
use crate::part::Part;

/// Set when the supervisor no longer wants this process's results.
pub(crate) static IS_STOPPING: AtomicBool = AtomicBool::new(false);

/// How long each step took when a process opened its GPU. Only in a
/// [`SecondProcess`](crate::SecondProcess) is it certain that nothing had done them before.
#[derive(Clone, Copy, Debug)]
pub struct Startup {
    /// Creating the context.
    pub context: Duration,
    /// [`Gpu::open`], which compiles the PTX unless the driver's cache has it.
    pub kernels: Duration,
}

/// What decides how often to run a timed operation.
pub trait Sample {
    /// The time of one iteration in each sample. `timer` runs as many iterations as it is asked to,
    /// and says how long they took.
    fn sample(
        &mut self,
        scenario: &str,
        point: &Point,
        timer: &mut dyn FnMut(u64) -> Result<Duration>,
    ) -> Result<Vec<f64>>;
}

/// Everything that a scenario's `run` works with.
pub struct Lab<'a> {
    /// The GPU under test.
    pub gpu: &'a Gpu,
    /// The driver.
    pub driver: Driver,
    /// The machine, as it was described before the run.
    pub machine: &'a Machine,
    /// The run's choices.
    pub options: &'a Options,
    /// The PTX of the built-in kernels.
    pub ptx: &'a str,
    /// How long this process took to open the GPU.
    pub startup: Startup,
    pub(crate) others: &'a OtherGpus,
    pub(crate) job: &'a Job,
    pub(crate) sampler: RefCell<&'a mut dyn Sample>,
    pub(crate) report: &'a dyn Fn(Entry),
}

/// The circumstances.
impl Lab<'_> {
    /// Whether this call of `run` is for that part.
    pub fn is(&self, part: &Part) -> bool {
        self.job.part == part.name
    }

    /// Whether this is the round for work that is too slow to repeat even under `--rounds`.
    pub fn is_first_round(&self) -> bool {
        self.job.round == 0
    }

    /// Whether to take the measurements that are not key in this round.
    pub fn wants_detail(&self) -> bool {
        match self.options.detail {
            Detail::Once => self.is_first_round(),
            Detail::EveryRound => true,
            Detail::OnlyHealth => false,
        }
    }

    /// Whether to take only the measurements that have a role, for `cuprobe check`.
    pub fn is_health_check(&self) -> bool {
        self.options.detail == Detail::OnlyHealth
    }

    /// How often to repeat something that is repeated this often in a default run.
    pub fn repeats(&self, by_default: usize) -> usize {
        if self.options.quick { by_default.div_ceil(3) } else { by_default }
    }

    /// Whether the run has been stopped. A loop that lasts many seconds should then end.
    pub fn is_stopping() -> bool {
        IS_STOPPING.load(Relaxed)
    }

    /// Whether a launch waits for its kernel. The answer is also recorded, for
    /// [`Evidence::launches_block`](crate::Evidence::launches_block).
    pub fn launches_block(&self) -> bool {
        let they_block = self.gpu.blocker.launches_block();
        self.observe(LAUNCHES_BLOCK, they_block);
        they_block
    }

    /// Skips a scenario that has to act while a kernel runs, if launches wait for their kernels.
    pub fn need_asynchronous_launches(&self) -> Result<()> {
        let reason = "launches wait for their kernels here, so nothing can be done while one runs. \
                      Unset CUDA_LAUNCH_BLOCKING, and run without a profiler or a debugger";
        ensure!(!self.gpu.blocker.launches_block(), Skip(reason.into()));
        Ok(())
    }

    /// The size for copies between host and device: `wanted`, halved until `copies` of it fit on
    /// each side and the link can carry it in a moment.
    pub fn transfer_bytes(&self, wanted: usize, copies: usize) -> Result<usize> {
        const LONGEST_SECONDS: f64 = 0.15;
        let carried =
            limits::link(self.machine).map_or(f64::MAX, |rate| rate * 1e9 * LONGEST_SECONDS);
        let wanted = wanted.min(1 << (carried as usize).ilog2());
        self.gpu.fit(Memory::Pinned, self.gpu.fit(Memory::Device, wanted, copies)?, copies)
    }

    /// A built-in kernel that names its targets, from the newest PTX that this GPU can load. If there is
    /// none, the error is a [`Skip`]. PTX from `--ptx` takes its place.
    pub fn best_kernel<A: Arguments>(&self, kernel: &Kernel<A>) -> Result<Function<A>> {
        let versions = [self.gpu.context.device().capability()?, self.driver.version()?];
        let [compute_capability, driver] = versions.map(|it| (it.major, it.minor));
        let image = ptx::IMAGES.best(kernel.entry(), Target { compute_capability, driver });
        let image = image.map_err(|why| Skip(why.to_string()))?;
        let given = self.options.replacement()?;
        let text = given.as_ref().map_or(image.text, |it| it.text(kernel.entry(), image));
        if text == self.ptx {
            return self.gpu.kernel(kernel);
        }
        Ok(Module::from_ptx(&self.gpu.context, text)?.function(kernel)?)
    }

    /// cuBLAS, for a scenario that has [`Need::Cublas`](crate::Need::Cublas).
    pub fn cublas(&self) -> Result<Cublas> {
        Ok(Cublas::load(self.driver, self.options.cublas.as_deref())?)
    }
}

/// Measuring and recording.
impl Lab<'_> {
    /// Samples a steady-state measurement, and records it if `check` then finds its data right.
    ///
    /// Measuring it again in the same round adds samples. So a loop over several measurements
    /// interleaves them, and they share whatever drift the machine has.
    pub fn measure(
        &self,
        key: impl Into<Point>,
        timer: impl FnMut(u64) -> Result<Duration>,
        check: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        ensure!(!Self::is_stopping(), "the run was stopped");
        let point = key.into();
        let seconds = self.sampler.borrow_mut().sample(&self.job.scenario, &point, &mut { timer });
        let seconds = seconds.and_then(|seconds| check().map(|()| seconds));
        let seconds = seconds.with_context(|| point.id().to_owned())?;
        self.record_seconds(point, &seconds);
        Ok(())
    }

    /// Records the time of something that happens once, such as a page fault. Check its data first.
    pub fn record(&self, key: impl Into<Point>, time: Duration) {
        self.record_seconds(key.into(), &[time.as_secs_f64()]);
    }

    fn record_seconds(&self, point: Point, seconds: &[f64]) {
        let entry = if point.keeps_best { Entry::Take } else { Entry::Measurement };
        point.with_seconds(seconds).into_iter().map(entry).for_each(self.report);
    }

    /// Records a value that is already in the measurement's unit.
    pub fn record_value(&self, key: impl Into<Point>, value: f64) {
        (self.report)(Entry::Measurement(key.into().with_values([value])));
    }

    /// Records one trial, and whether the thing happened in it.
    pub fn observe(&self, key: impl Into<Case>, happened: bool) {
        self.observe_many(key, Tally { hits: happened.into(), trials: 1 });
    }

    /// Records many trials at once.
    pub fn observe_many(&self, key: impl Into<Case>, tally: Tally) {
        (self.report)(Entry::Observation(key.into().with_count(tally)));
    }

    /// Records a timeline, whose bars are on any one clock.
    pub fn draw(&self, title: &str, bars: Vec<Bar>) {
        let origin = bars.iter().map(|bar| bar.start).min().unwrap_or_default();
        let micros = |time: Duration| rounded(time.saturating_sub(origin).as_secs_f64() * 1e6);
        let bars = bars.into_iter().map(|Bar { stream, activity, start, end }| TimelineBar {
            stream: format!("stream {}", stream + 1),
            activity,
            start_us: micros(start),
            end_us: micros(end),
            name: None,
            finding: None,
        });
        (self.report)(Entry::Timeline(Timeline { title: title.into(), bars: bars.collect() }));
    }

    /// Records something that limits what the results mean, such as a part that was left out.
    pub fn caveat(&self, caveat: &str) {
        (self.report)(Entry::Caveat(caveat.into()));
    }
}
