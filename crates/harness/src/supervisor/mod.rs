//! The supervisor: the process that starts workers and gathers what they report. It never loads
//! CUDA, so it outlives any hang or crash.
//!
//! [`Supervisor::start`] finds the GPUs, [`Supervisor::prepare`] describes those of one run, and
//! [`Runner::run`] runs scenarios on them. The program must also be its own [`worker`](crate::worker).

mod outcome;
mod plan;
mod process;
mod runner;
mod scratch;
mod second_process;
mod signals;
mod together;
mod underway;

use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail};
use cuprobe_record::{FORMAT, Node, Ptx, Run};

use self::process::{Ending, Worker};
pub use self::runner::{Observer, Runner};
use self::scratch::Scratch;
pub use self::scratch::temporary_folder;
pub use self::second_process::SecondProcess;
pub use self::together::{Copies, Member, run_together, side_by_side};
use crate::options::{Detail, Options};
use crate::replacement;
pub use crate::worker::protocol::Unusable;
use crate::worker::protocol::{Listed, Reply, Task};

/// A driver can take many seconds to start, and to compile the kernels, whatever the timeout is.
const SHORTEST_START_TIMEOUT: Duration = Duration::from_secs(60);
const VISIBLE_DEVICES: &str = "CUDA_VISIBLE_DEVICES";

/// The error for a machine on which nothing can be measured.
#[derive(Debug, thiserror::Error)]
#[error(
    "{reason}.\nWithout a GPU, `cargo xtask bench --simulated` runs on a simulator, and `cargo xtask \
     compare` shows the saved results."
)]
pub struct NoGpu {
    /// What kind of trouble it is.
    pub cause: Unusable,
    /// What happened, and the next step.
    pub reason: String,
}

/// The error for a run that was stopped before it began.
#[derive(Debug, thiserror::Error)]
#[error("interrupted")]
pub struct Interrupted;

/// Which GPUs to measure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Device {
    /// The first, paired with all the others.
    First,
    /// This one alone.
    Number(usize),
    /// Each in turn, paired with the others.
    All,
}

/// The GPUs of one run, by number: the one under test, and then those that it is paired with.
pub type Group = Vec<usize>;

/// Finds GPUs, and prepares runs on them.
pub struct Supervisor {
    options: Options,
    timeout: Duration,
    ptx: Ptx,
    listed: Vec<Listed>,
    node: Box<Node>,
    simulator_faults: Option<Vec<String>>,
    /// The worker that listed the GPUs, which sees them all.
    spare: Mutex<Option<Worker>>,
    scratch: Scratch,
}

impl Supervisor {
    /// Checks the kernels and lists the GPUs. Each job will get `timeout`. From now on, Ctrl-C and the
    /// termination signals stop the run, and not the process.
    pub fn start(mut options: Options, timeout: Duration) -> Result<Self> {
        signals::catch()?;
        let given = options.replacement()?;
        let scratch = Scratch::new(&mut options, given.as_ref())?;
        let origin = given.map_or_else(replacement::inspect_built_in, |it| it.inspect())?;
        let ptx = Ptx { compiler: origin.compiler, fingerprint: origin.fingerprint };

        let mut worker = Worker::start::<&str>(&scratch, &[])?;
        let task = Task::Enumerate { asks_for_users: options.detail == Detail::OnlyHealth };
        let Reply::Devices { devices: listed, node, simulator_faults } =
            ask(&mut worker, &scratch, &task, timeout)?
        else {
            bail!("a worker gave the wrong kind of answer");
        };
        Ok(Self {
            options,
            timeout,
            ptx,
            listed,
            node,
            simulator_faults,
            spare: Some(worker).into(),
            scratch,
        })
    }

    /// The names of the faults that the simulator can have, if the driver is the simulator.
    pub fn simulator_faults(&self) -> Option<&[String]> {
        self.simulator_faults.as_deref()
    }

    /// Takes every GPU to be in use, whatever NVML says.
    pub fn leave_all_alone(&mut self) {
        self.listed.iter_mut().for_each(|gpu| gpu.is_in_use = true);
    }

    /// How many runs may be under way at once. NVML would show the runs of a card's MIG instances
    /// to each other as strangers.
    pub fn most_at_once(&self) -> usize {
        if self.listed.iter().any(|gpu| gpu.uuid.is_some()) { 1 } else { self.listed.len() }
    }

    /// The GPUs of each run that a choice leads to.
    pub fn groups(&self, choice: Device) -> Result<Vec<Group>> {
        // A GPU that is in use is only described, so its group may hold others that are.
        let can_join = |first: &Listed, gpu: &Listed| {
            gpu.obstacle.is_none() && gpu.uuid.is_none() && (first.is_in_use || !gpu.is_in_use)
        };
        let led_by = |first: usize| {
            let joins =
                |&it: &usize| it != first && can_join(&self.listed[first], &self.listed[it]);
            [first].into_iter().chain((0..self.listed.len()).filter(joins)).collect()
        };
        Ok(match choice {
            Device::First => vec![led_by(0)],
            Device::All => (0..self.listed.len()).map(led_by).collect(),
            Device::Number(number) if number < self.listed.len() => vec![vec![number]],
            Device::Number(number) => {
                let names =
                    self.listed.iter().enumerate().map(|(it, gpu)| format!("{it} ({})", gpu.name));
                bail!(
                    "there is no GPU {number}. --device takes {} or all",
                    names.collect::<Vec<_>>().join(", ")
                );
            }
        })
    }

    /// Describes a group's machine. Gives a run with nothing measured yet, and what can fill it in.
    /// For `check`, a GPU that is in use is only described, and all of its scenarios are skipped.
    pub fn prepare(&self, group: &[usize]) -> Result<(Run, Runner<'_>)> {
        if let Some(obstacle) = &self.listed[group[0]].obstacle {
            bail!(NoGpu { cause: Unusable::Missing, reason: obstacle.clone() });
        }
        let (started, uuid) = (SystemTime::now(), self.listed[group[0]].uuid.clone());
        let is_everything = uuid.is_none() && group.iter().copied().eq(0..self.listed.len());
        let visible = uuid.unwrap_or_else(|| visible_devices(group));
        let spare = || self.spare.lock().ok()?.take();
        let mut worker = match is_everything.then(spare).flatten() {
            Some(worker) => worker,
            None => Worker::start(&self.scratch, &[(VISIBLE_DEVICES, &visible)])?,
        };
        let is_in_use = self.listed[group[0]].is_in_use;
        let task = if is_in_use {
            Task::DescribeFromOutside
        } else {
            Task::Describe(self.options.clone())
        };
        let Reply::Described { mut machine, cublas } =
            ask(&mut worker, &self.scratch, &task, self.timeout)?
        else {
            bail!("a worker gave the wrong kind of answer");
        };
        machine.gpus.iter_mut().zip(group).for_each(|(gpu, &number)| gpu.index = number as u32);
        machine.node = Some(*self.node.clone());
        cublas.iter().for_each(|library| self.scratch.watch(library.clone()));
        // Its context was made before it could keep to the GPU's NUMA node.
        let worker =
            Some(worker).filter(|_| !is_in_use && machine.numa_nodes.is_none_or(|nodes| nodes < 2));

        let run = Run {
            format: FORMAT,
            simulated: self.simulator_faults.is_some(),
            started: humantime::format_rfc3339_seconds(started).to_string(),
            version: env!("CARGO_PKG_VERSION").into(),
            ptx: self.ptx.clone(),
            machine: *machine,
            surroundings: if is_in_use { underway::sharing() } else { Vec::new() },
            ..Run::default()
        };
        let together = self.options.together && group.len() > 1;
        let options = Options { cublas, together, ..self.options.clone() };
        let visible = (VISIBLE_DEVICES, visible);
        Ok((run, Runner::new(&self.scratch, visible, options, self.timeout, started, worker)))
    }
}

/// What makes a worker see only these of the GPUs that we see, in this order.
fn visible_devices(group: &[usize]) -> String {
    let ours = std::env::var(VISIBLE_DEVICES).unwrap_or_default();
    let entry = |&device: &usize| match ours.split(',').nth(device).map(str::trim) {
        Some(entry) if !entry.is_empty() => entry.to_owned(),
        _ => device.to_string(),
    };
    group.iter().map(entry).collect::<Vec<_>>().join(",")
}

/// The answer to a task that comes before any scenario.
fn ask(worker: &mut Worker, scratch: &Scratch, task: &Task, timeout: Duration) -> Result<Reply> {
    let timeout = timeout.max(SHORTEST_START_TIMEOUT);
    worker.send(task)?;
    let mut outcome = worker.wait(timeout, &mut || ())?;
    let (place, said) = (outcome.place(), outcome.printed.join(" "));
    let problem = match (outcome.ending, outcome.replies.pop()) {
        (Ending::Interrupted, _) => bail!(Interrupted),
        (_, Some(Reply::NoGpu(cause, reason))) => bail!(NoGpu { cause, reason }),
        (_, Some(Reply::Refused(why))) => bail!(why),
        (Ending::TimedOut, _) => format!("hung{place} for {timeout:?}"),
        (Ending::Died(status), _) => format!("crashed{place} as it started ({status}) {said}"),
        (Ending::Answered, None | Some(Reply::Entry(_))) => format!("did not start{place}: {said}"),
        (Ending::Answered, Some(reply)) => return Ok(reply),
    };
    scratch.ensure_room()?;
    let advice = "Check that nvidia-smi works, and look for Xid errors in dmesg";
    let reason = format!("the driver {}. {advice}", problem.trim_end());
    bail!(NoGpu { cause: Unusable::Broken, reason })
}
