//! What a worker is told, and what it tells.

use std::borrow::Cow;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use cuprobe_record::{Machine, Measurement, Observation, Timeline};
use serde::{Deserialize, Serialize};

/// The choices that hold for a whole run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Options {
    /// Whether to sample briefly.
    pub quick: bool,
    /// How long `cublas/soak` lasts.
    pub soak: Duration,
    /// Whether to turn peer access on even where that has crashed machines.
    pub peer: bool,
    /// Whether to test only the pairs that begin at the first GPU.
    pub pairs_from_first: bool,
    /// The cuBLAS library.
    pub cublas: Option<PathBuf>,
    /// PTX to use in place of the built-in kernels.
    pub ptx: Option<PathBuf>,
    /// The `cuprobe-bindings` program.
    pub bindings: Option<PathBuf>,
    /// The folder that holds the compiled CUDA C++ twins.
    pub baseline: Option<PathBuf>,
}

impl Options {
    /// The kernels: the file that was named, or the built-in ones.
    pub fn read_ptx(&self) -> Result<Cow<'static, str>> {
        let Some(path) = &self.ptx else { return Ok(cuprobe_kernels::ptx::TEXT.into()) };
        let text = std::fs::read_to_string(path);
        Ok(text.with_context(|| format!("--ptx: cannot read {} as text", path.display()))?.into())
    }
}

/// One part of one round of a scenario.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    /// The scenario's id.
    pub scenario: String,
    /// The part's name.
    pub part: String,
    /// The round, from 0.
    pub round: u32,
    /// The run's choices.
    pub options: Options,
    /// The machine, as it was described before the run.
    pub machine: Machine,
}

/// One thing that a job reports. Each is sent when it is known, so a crash loses none.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Entry {
    /// Samples whose data was checked.
    Measurement(Measurement),
    /// The same, for a figure that is sampled several times, of which the best take is kept.
    Take(Measurement),
    /// A count of trials.
    Observation(Observation),
    /// A picture of what ran when.
    Timeline(Timeline),
    /// Something that limits what the figures mean.
    Caveat(String),
    /// The last entry of a job that found it could not run here.
    Skipped(String),
    /// The last entry of a job in which a call failed or a kernel's answer was wrong.
    Failed(String),
    /// The last entry of a job in which CUDA delivered wrong data.
    WrongData(String),
    /// The last entry of a job that ran to its end.
    Finished,
}

impl Entry {
    /// Whether a job sends nothing after it.
    pub fn is_last(&self) -> bool {
        matches!(self, Self::Skipped(_) | Self::Failed(_) | Self::WrongData(_) | Self::Finished)
    }
}
