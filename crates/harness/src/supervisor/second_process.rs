//! A worker that a scenario starts beside its own.

use std::ffi::OsStr;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use cuprobe_record::Disturbance;

use super::process::{Ending, Worker};
use super::scratch::Scratch;
use crate::instruments::Skip;
use crate::lab::{Entry, Job, Lab};
use crate::part::Part;
use crate::worker::protocol::{Reply, Task};

/// A fresh process on the GPU under test, which runs parts of the same scenario. What it records
/// joins this round. Count it in [`Part::child_processes`]. Dropping it ends it.
pub struct SecondProcess<'a> {
    job: &'a Job,
    report: &'a dyn Fn(Entry),
    worker: Worker,
    is_running: bool,
    _scratch: Scratch,
}

impl<'a> SecondProcess<'a> {
    /// Starts one with these variables set. It loads CUDA when it is given its first part.
    pub fn start(lab: &Lab<'a>, environment: &[(&str, &OsStr)]) -> Result<Self> {
        let skip = |why: &str| Skip(format!("it needs a second process, and {why}"));
        ensure!(crate::worker::is_serving(), skip("only `cuprobe bench` can start one"));
        ensure!(!lab.is_exclusive(), skip("the GPU is in exclusive mode"));
        let scratch = Scratch::new(&mut lab.options.clone(), None)?;
        let worker = Worker::start(&scratch, environment).map_err(|it| Skip(it.to_string()))?;
        Ok(Self { job: lab.job, report: lab.report, worker, is_running: false, _scratch: scratch })
    }

    /// Has it run a part to the end.
    pub fn run(&mut self, part: &Part) -> Result<()> {
        self.begin(part)?;
        self.wait()
    }

    /// Has it begin a part, and returns once that has recorded something.
    pub fn begin(&mut self, part: &Part) -> Result<()> {
        let job = Job { part: part.name.into(), ..self.job.clone() };
        self.worker.send(&Task::Measure(Box::new(job)))?;
        self.is_running = true;
        while self.pass_on_entries()? == 0 {}
        Ok(())
    }

    /// Makes [`Lab::is_stopping`] true in it, and waits for the part that it has begun.
    pub fn stop(mut self) -> Result<()> {
        self.worker.close_input();
        self.wait()
    }

    /// This has no deadline, since the scenario's own covers it.
    fn wait(&mut self) -> Result<()> {
        while self.is_running {
            self.pass_on_entries()?;
        }
        Ok(())
    }

    /// Waits a moment, and says how many entries came.
    fn pass_on_entries(&mut self) -> Result<usize> {
        let outcome = self.worker.wait(Duration::from_millis(1), &mut || ())?;
        let count = outcome.replies.len();
        for reply in outcome.replies {
            match reply {
                Reply::Entry(Entry::Finished) => self.is_running = false,
                Reply::Entry(Entry::Skipped(why)) | Reply::Refused(why) => bail!(Skip(why)),
                Reply::Entry(Entry::Failed(why) | Entry::WrongData(why)) => {
                    bail!("in its second process, {why}")
                }
                // To it, this process is a stranger.
                Reply::Entry(Entry::Disturbance(Disturbance::Shared | Disturbance::BusyHost)) => {}
                Reply::Entry(entry) => (self.report)(entry),
                _ => {}
            }
        }
        match outcome.ending {
            Ending::Died(status) => bail!("its second process ended early ({status})"),
            _ => Ok(count),
        }
    }
}
