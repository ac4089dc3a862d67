//! One result file.

use serde::{Deserialize, Serialize};

use crate::watched::Watched;
use crate::{Finding, Machine, ScenarioResult, json};

/// The format version that this build writes.
pub const FORMAT: u32 = 1;

/// The name under which [`Run::surroundings`] are shown and filtered, as if they were a scenario.
pub const SURROUNDINGS: &str = "surroundings";

/// The id of the scenario in which `cuprobe watch` saves what it found in a program.
pub const WATCH: &str = "watch";

/// The id of the finding in [`Run::surroundings`] that says that the GPU was shared.
pub const OTHER_PROCESSES: &str = "other-processes";

/// The id of a finding on whether memory keeps its data, and of its count of wrong words. That
/// observation's `bytes` is the memory that was tested.
pub const MEMORY_PATTERNS: &str = "memory-patterns";

/// The id of a finding on whether the multiprocessors agree, and of its count of those that do not
/// among those that were reached.
pub const ARITHMETIC: &str = "arithmetic";

/// The id of the finding that the sums of an all-reduce were wrong.
pub const ALL_REDUCE: &str = "all-reduce";

/// The [`Import::tool`] of a run that was read from the kernel's log.
pub const KERNEL_LOG: &str = "kernel log";

/// One run on one GPU.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Run {
    /// The version of the file format.
    #[cfg_attr(test, schemars(range(min = 1, max = 1)))]
    pub format: u32,
    /// What it is a run of.
    #[serde(default)]
    pub kind: Kind,
    /// The name under which the run is shown.
    pub label: String,
    /// Whether the simulator stood in for the driver. The timings of such a run mean nothing.
    pub simulated: bool,
    /// When the run began, as RFC 3339 in UTC.
    #[serde(default)]
    pub started: String,
    /// How long the run took.
    #[serde(default)]
    pub seconds: f64,
    /// Whether the run stopped early. Its scenarios may have fewer rounds than were asked for.
    #[serde(default)]
    pub interrupted: bool,
    /// The version of cuprobe that made the run.
    #[serde(default)]
    pub version: String,
    /// The other tool whose output this run was read from, if cuprobe did not make it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub import: Option<Import>,
    /// How much of the program was seen, if this is a run of `watch`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub watched: Option<Watched>,
    /// Where the kernels came from.
    #[serde(default)]
    pub ptx: Ptx,
    /// What the run was asked to do.
    #[serde(default)]
    pub settings: Settings,
    /// The machine that was measured.
    pub machine: Machine,
    /// What the checks of the environment found before anything was measured.
    #[serde(default)]
    pub surroundings: Vec<Finding>,
    /// The scenarios, in catalogue order.
    pub scenarios: Vec<ScenarioResult>,
}

impl Run {
    /// The scenario with this id.
    pub fn scenario(&self, id: &str) -> Option<&ScenarioResult> {
        self.scenarios.iter().find(|scenario| scenario.id == id)
    }

    /// Keeps the scenarios whose id starts with one of the filters, or everything if there are none.
    pub fn retain(&mut self, filters: &[String]) {
        let is_wanted = |id: &str| filters.is_empty() || filters.iter().any(|f| id.starts_with(f));
        self.scenarios.retain(|scenario| is_wanted(&scenario.id));
        if !is_wanted(SURROUNDINGS) {
            self.surroundings.clear();
        }
    }

    /// The text of the run's result file. Samples that JSON cannot hold (infinite, or not a
    /// number) are left out, so that the file can always be read back.
    pub fn to_json(&self) -> String {
        let mut run = self.clone();
        let measurements = run.scenarios.iter_mut().flat_map(|scenario| &mut scenario.measurements);
        for samples in measurements.flat_map(|measurement| &mut measurement.rounds) {
            samples.retain(|sample| sample.is_finite());
        }
        json::to_string(&run)
    }

    /// Whether it only stands for a node whose log has no result.
    pub fn is_without_result(&self) -> bool {
        self.import.as_ref().is_some_and(|import| import.skipped.contains(&Skipped::Everything))
    }

    /// Whether it was read from the kernel's log, and so measures nothing.
    pub fn is_kernel_log(&self) -> bool {
        self.import.as_ref().is_some_and(|import| import.tool == KERNEL_LOG)
    }

    /// Whether another process used the GPU before or during the run.
    pub fn was_shared(&self) -> bool {
        self.surroundings.iter().any(|finding| finding.id == OTHER_PROCESSES)
            || self.scenarios.iter().any(ScenarioResult::was_shared)
    }
}

/// What a run is of, which says what its optional fields can be.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// Scenarios that `bench` or `check` ran.
    #[default]
    Bench,
    /// A program that `watch` ran. It says nothing about the machine's health.
    Watch,
    /// Another tool's output, which `import` describes.
    Import,
    /// A kind that only a later version knows.
    #[serde(other)]
    Unknown,
}

/// The origin of a run that was read from another tool's output.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Import {
    /// `nvbandwidth`, `bandwidthTest`, `nccl-tests` or `kernel log`, or `log` for the log of a node that gave no result.
    pub tool: String,
    /// Its version, if it printed one.
    pub version: Option<String>,
    /// Whether it warned that its buffer was too small to reach the full rates.
    pub small_buffer: bool,
    /// GB/s of the fastest copy between the host and any GPU of this model in the same output,
    /// which shows what the host can do.
    pub fastest_copy: Option<f64>,
    /// The number in the prefix of its lines, where several tasks wrote to one log.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<u32>,
    /// What the output should have had, and could not be read from it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub skipped: Vec<Skipped>,
}

/// A part of another tool's output that could not be read. A run with one cannot pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Skipped {
    /// The log has no result at all.
    Everything,
    /// A test lacks rates of this GPU.
    MissingRates,
    /// A table of rates does not say which test it is of.
    UnnamedTable,
    /// An Xid error was cut off.
    CutXid,
    /// The kernel's log has other messages of the driver or the hardware that may be errors.
    OtherErrors,
    /// The kernel's log has no line of NVIDIA's driver.
    NoDriver,
    /// A part that only a later version knows.
    #[serde(other)]
    Unknown,
}

impl std::fmt::Display for Import {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.tool)?;
        self.version.iter().try_for_each(|version| write!(f, " {version}"))
    }
}

/// The origin of the kernels that a run used.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Ptx {
    /// The compiler that made the PTX, such as `rustc 1.95.0`.
    pub compiler: String,
    /// The fingerprint of the kernel sources. Empty for PTX that cuprobe did not build.
    pub fingerprint: String,
}

/// The options of a run that bear on its measurements.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Settings {
    /// Whether `--quick` shortened the sampling.
    pub quick: bool,
    /// How often each scenario was to be repeated in fresh processes.
    pub rounds: u32,
}
