//! Finding, choosing and describing the GPUs.

use std::time::Duration;

use anyhow::{Result, bail};
use cuprobe_record::Machine;
use cuprobe_scenarios::Options;

use super::args::Device;
use crate::worker::{Ending, Launcher, Listed, Reply, Task};

/// A driver can take many seconds to start, and to compile the kernels, whatever `--timeout` says.
const LEAST_PATIENCE: Duration = Duration::from_secs(60);

/// The error for a machine on which nothing can be measured.
#[derive(Debug, thiserror::Error)]
#[error(
    "{0}.\nWithout a GPU, `cargo xtask bench --simulated` runs on a simulator, and `cargo xtask \
     compare` shows the saved results."
)]
pub(crate) struct NoGpu(String);

/// The error for a run that was stopped before it began.
#[derive(Debug, thiserror::Error)]
#[error("interrupted")]
pub(super) struct Interrupted;

pub(super) struct Devices {
    pub(super) are_simulated: bool,
    listed: Vec<Listed>,
    launcher: Launcher,
    patience: Duration,
}

impl Devices {
    pub(super) fn find(launcher: Launcher, timeout: Duration) -> Result<Self> {
        let patience = timeout.max(LEAST_PATIENCE);
        let Reply::Devices { simulated, devices } = ask(&launcher, &Task::Enumerate, patience)?
        else {
            bail!("a worker gave the wrong kind of answer");
        };
        Ok(Self { are_simulated: simulated, listed: devices, launcher, patience })
    }

    /// The GPUs of each run: the one under test, and then those that it is paired with.
    pub(super) fn groups(&self, choice: Option<Device>) -> Result<Vec<Vec<usize>>> {
        let usable =
            || (0..self.listed.len()).filter(|&number| self.listed[number].obstacle.is_none());
        let led_by =
            |first| [first].into_iter().chain(usable().filter(|&it| it != first)).collect();
        Ok(match choice {
            None => vec![led_by(0)],
            Some(Device::All) => (0..self.listed.len()).map(led_by).collect(),
            Some(Device::Number(number)) if number < self.listed.len() => vec![vec![number]],
            Some(Device::Number(number)) => {
                let names =
                    self.listed.iter().enumerate().map(|(it, gpu)| format!("{it} ({})", gpu.name));
                bail!(
                    "there is no GPU {number}. --device takes {} or all",
                    names.collect::<Vec<_>>().join(", ")
                );
            }
        })
    }

    /// A launcher whose workers see only this group, what they see, and the options with the
    /// cuBLAS that they found.
    pub(super) fn describe(
        &self,
        group: &[usize],
        options: &Options,
    ) -> Result<(Launcher, Machine, Options)> {
        if let Some(obstacle) = &self.listed[group[0]].obstacle {
            bail!(NoGpu(obstacle.clone()));
        }
        let (launcher, task) = (self.launcher.narrowed_to(group), Task::Describe(options.clone()));
        let Reply::Described { mut machine, cublas } = ask(&launcher, &task, self.patience)? else {
            bail!("a worker gave the wrong kind of answer");
        };
        machine.gpus.iter_mut().zip(group).for_each(|(gpu, &number)| gpu.index = number as u32);
        Ok((launcher, *machine, Options { cublas, ..options.clone() }))
    }
}

fn ask(launcher: &Launcher, task: &Task, patience: Duration) -> Result<Reply> {
    let mut outcome = launcher.run(task, &[], patience)?;
    let call = outcome.threads.iter().find_map(|thread| thread.call.clone());
    let place = call.map(|call| format!(" in {call}")).unwrap_or_default();
    let advice = "Check that nvidia-smi works, and look for Xid errors in dmesg";
    match (outcome.ending, outcome.replies.pop()) {
        (Ending::Interrupted, _) => bail!(Interrupted),
        (_, Some(Reply::NoGpu(why))) => bail!(NoGpu(why)),
        (_, Some(Reply::BadInput(why))) => bail!(why),
        (Ending::Exited(status), None | Some(Reply::Entry(_))) => {
            let said = outcome.last_words.join(" ");
            bail!(NoGpu(format!(
                "the driver crashed{place} as it started ({status}) {said}. {advice}"
            )))
        }
        (Ending::TimedOut, None) => {
            bail!(NoGpu(format!("the driver hung{place} for {patience:?}. {advice}")))
        }
        (_, Some(reply)) => Ok(reply),
    }
}
