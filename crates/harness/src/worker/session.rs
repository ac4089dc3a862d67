//! The GPU that a worker keeps open from one job to the next.

use std::borrow::Cow;
use std::cell::RefCell;
use std::time::Instant;

use anyhow::{Context as _, Result};
use cuprobe_driver::{Context, ContextFlags, Driver};
use cuprobe_record::Disturbance;

use super::disturbance::{HostLoad, is_time_sliced};
use crate::instruments::{Gpu, Skip, WrongData};
use crate::lab::{Entry, Job, Lab, OtherGpus, Sample, Startup};
use crate::options::{Detail, Options};
use crate::scenario::Scenario;

/// The GPU under test, open in this process.
pub struct Session {
    driver: Driver,
    ptx: Cow<'static, str>,
    gpu: Gpu,
    others: OtherGpus,
    startup: Startup,
    /// Whether it was taking turns with another process when the last job ended.
    was_time_sliced: bool,
}

impl Session {
    pub(super) fn open(options: &Options, flags: Option<ContextFlags>) -> Result<Self> {
        let (driver, ptx, start) = (Driver::load()?, options.read_ptx()?, Instant::now());
        let device = *driver.devices()?.first().context("the GPU is no longer visible")?;
        let context = match flags {
            Some(flags) => Context::create(device, flags)?,
            None => Context::primary(device)?,
        };
        let (context_time, gpu) = (start.elapsed(), Gpu::open(context, &ptx)?);
        let startup = Startup { context: context_time, kernels: start.elapsed() - context_time };
        Ok(Self { driver, ptx, gpu, others: OtherGpus::new(), startup, was_time_sliced: false })
    }

    /// Runs a job in this process, with no deadline, in `session` if one is open. Its entries go to
    /// `report`, and the last says how it ended. After a failure, start a new process: some of CUDA's
    /// errors last for as long as the process does.
    pub fn run(
        session: &mut Option<Self>,
        scenarios: &[&Scenario],
        job: &Job,
        sampler: &mut dyn Sample,
        report: &dyn Fn(Entry),
    ) {
        let mut run = || {
            let scenario = scenarios.iter().find(|it| it.id == job.scenario);
            let scenario = scenario.context("no such scenario")?;
            let part = scenario.parts.iter().find(|it| it.name == job.part);
            // A blocking kernel needs mapped memory, which is what a part's own flags are to test.
            if let Some(flags) = part.context("no such part")?.context {
                return Self::open(&job.options, Some(flags))?.call(scenario, job, sampler, report);
            }
            match session {
                Some(session) => session,
                None => session.insert(Self::open(&job.options, None)?),
            }
            .call_and_watch(scenario, job, sampler, report)
        };
        report(match run() {
            Ok(()) => Entry::Finished,
            Err(error) if error.is::<Skip>() => Entry::Skipped(error.to_string()),
            Err(error) if error.is::<WrongData>() => Entry::WrongData(format!("{error:#}")),
            Err(error) => {
                if error.downcast_ref().is_some_and(cuprobe_driver::Error::is_out_of_memory) {
                    report(Entry::Disturbance(Disturbance::OutOfMemory));
                }
                Entry::Failed(format!("{error:#}"))
            }
        });
    }

    fn call_and_watch(
        &mut self,
        scenario: &Scenario,
        job: &Job,
        sampler: &mut dyn Sample,
        report: &dyn Fn(Entry),
    ) -> Result<()> {
        self.gpu.blocker.calibrate(&self.gpu.stream)?;
        if self.gpu.is_nearly_full()? {
            report(Entry::Disturbance(Disturbance::Shared));
        }
        let before = HostLoad::now();
        let outcome = self.call(scenario, job, sampler, report);
        // Pinned and managed memory are mapped into every context that the process has. So contexts
        // on other GPUs would change what those cost in the next scenario. `check` measures neither.
        if job.options.detail != Detail::OnlyHealth {
            self.others.take();
        }
        if outcome.as_ref().is_err_and(|error| !error.is::<Skip>()) {
            return outcome;
        }
        // A kernel's error comes back from some later call, which must not be the next scenario's.
        self.gpu.context.synchronize()?;
        // Both signs are read from times, and the simulator's mean nothing.
        if outcome.is_ok() && !self.driver.is_simulated() {
            let load = before.zip(HostLoad::now()).filter(|_| !job.options.together);
            if load.is_some_and(|(before, now)| now.is_busy_since(before)) {
                report(Entry::Disturbance(Disturbance::BusyHost));
            }
            let is_time_sliced = is_time_sliced(&self.gpu)?;
            if std::mem::replace(&mut self.was_time_sliced, is_time_sliced) || is_time_sliced {
                report(Entry::Disturbance(Disturbance::Shared));
            }
        }
        outcome
    }

    fn call(
        &self,
        scenario: &Scenario,
        job: &Job,
        sampler: &mut dyn Sample,
        report: &dyn Fn(Entry),
    ) -> Result<()> {
        let Self { driver, ptx, gpu, others, .. } = self;
        let (Job { machine, options, .. }, sampler) = (job, RefCell::new(sampler as _));
        let (driver, startup) = (*driver, self.startup);
        (scenario.run)(&Lab {
            gpu,
            driver,
            machine,
            options,
            ptx,
            startup,
            others,
            job,
            sampler,
            report,
        })
    }
}
