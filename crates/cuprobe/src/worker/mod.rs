//! Workers: the short-lived processes that do everything that touches CUDA.
//!
//! A worker and its supervisor share a temporary folder. The task is a file in it, the replies are
//! lines appended to another, and a third shows the call that each thread is in. So everything
//! that a worker said can still be read after it has crashed or been killed.

mod child;
mod probe;
mod process;

use std::path::PathBuf;

use cuprobe_record::Machine;
use cuprobe_scenarios::{Entry, Job, Options};
use serde::{Deserialize, Serialize};

pub(crate) use self::child::serve;
pub(crate) use self::process::{Ending, Launcher, Outcome};

const TASK_FILE: &str = "task.json";
const REPLY_FILE: &str = "replies.jsonl";
const BOARD_FILE: &str = "calls";

#[derive(Serialize, Deserialize)]
pub(crate) enum Task {
    /// List the GPUs, without creating a context on any.
    Enumerate,
    /// Describe the machine, and see that the kernels load.
    Describe(Options),
    Measure(Box<Job>),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Reply {
    Devices { simulated: bool, devices: Vec<Listed> },
    Described { machine: Box<Machine>, cublas: Option<PathBuf> },
    Entry(Entry),
    NoGpu(String),
    BadInput(String),
}

/// A visible GPU.
#[derive(Serialize, Deserialize)]
pub(crate) struct Listed {
    pub(crate) name: String,
    /// Why it cannot run the kernels, if it cannot.
    pub(crate) obstacle: Option<String>,
}
