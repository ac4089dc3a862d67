//! The choices that hold for a whole run.

use std::borrow::Cow;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::replacement::{self, Replacement};

/// The choices that hold for a whole run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Options {
    /// Whether to sample briefly.
    pub quick: bool,
    /// When to take the measurements that are not key.
    pub detail: Detail,
    /// How long a hunt for a rare hang lasts.
    pub soak: Duration,
    /// How long to hold the GPU at full load, if the user asked for that.
    pub sustain: Option<Duration>,
    /// Whether to turn peer access on even where that has crashed machines.
    pub peer: bool,
    /// Whether to test only the pairs that begin at the first GPU.
    pub pairs_from_first: bool,
    /// Whether every GPU of the node is being measured at once. Other workers then load the host,
    /// and one job with several GPUs measures for all of them.
    pub together: bool,
    /// The cuBLAS library.
    pub cublas: Option<PathBuf>,
    /// PTX to use in place of the built-in kernels.
    pub ptx: Option<PathBuf>,
    /// The `cuprobe-bindings` program.
    pub bindings: Option<PathBuf>,
    /// The folder that holds the compiled CUDA C++ twins.
    pub baseline: Option<PathBuf>,
    /// The axes of benchmarks that were given other values, by name.
    pub axes: Vec<(String, Vec<String>)>,
}

/// When to take the measurements that are not key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Detail {
    /// In the first round.
    #[default]
    Once,
    /// In every round, as `--rounds` asks.
    EveryRound,
    /// Never: take only what `cuprobe check` judges.
    OnlyHealth,
}

impl Options {
    /// The kernels for sm_70: the file that was named, or the built-in ones.
    pub fn read_ptx(&self) -> Result<Cow<'static, str>> {
        let Some(path) = &self.ptx else { return Ok(cuprobe_kernels::ptx::TEXT.into()) };
        Ok(replacement::read(path)?.into())
    }

    /// The kernels of every target, if a file was named.
    pub fn replacement(&self) -> Result<Option<Replacement>> {
        self.ptx.as_deref().map(Replacement::read).transpose()
    }
}
