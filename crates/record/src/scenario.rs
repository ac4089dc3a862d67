//! What one scenario measured.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Disturbance, Finding, stats};

/// The conditions of a measurement or an observation, such as `bytes` or `threads`.
pub type Params = BTreeMap<String, serde_json::Value>;

/// Where a measurement or an observation lies among the others of its quantity: the name and the
/// value of each axis, in the order in which the scenario declared them.
pub type Axes = Vec<(String, serde_json::Value)>;

/// The outcome of one scenario, over all its rounds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ScenarioResult {
    /// The scenario, such as `memcpy/bandwidth`.
    pub id: String,
    /// The version of its method. Measurements of different revisions are not compared.
    pub revision: u32,
    /// How it ended.
    pub status: Status,
    /// Why it did not run to the end. Present unless the status is `ran`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The time that all its rounds took.
    #[serde(default)]
    pub seconds: f64,
    /// What distorted it, such as a busy GPU. To be shown beside its measurements.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub caveats: Vec<String>,
    /// Those of its caveats that decisions depend on, in a form for programs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub disturbances: Vec<Disturbance>,
    /// What each thread was doing when it timed out or crashed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub threads: Vec<ThreadCall>,
    /// Its verdicts.
    #[serde(default)]
    pub findings: Vec<Finding>,
    /// Its measurements.
    #[serde(default)]
    pub measurements: Vec<Measurement>,
    /// Its counts of events.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub observations: Vec<Observation>,
    /// Pictures of what ran when, from its first round.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub timelines: Vec<Timeline>,
}

impl ScenarioResult {
    /// The measurement with this id.
    pub fn measurement(&self, id: &str) -> Option<&Measurement> {
        self.measurements.iter().find(|measurement| measurement.id == id)
    }

    /// The observation with this id.
    pub fn observation(&self, id: &str) -> Option<&Observation> {
        self.observations.iter().find(|observation| observation.id == id)
    }

    /// The finding with this id.
    pub fn finding(&self, id: &str) -> Option<&Finding> {
        self.findings.iter().find(|finding| finding.id == id)
    }

    /// Whether another process used the GPU while it ran.
    pub fn was_shared(&self) -> bool {
        self.disturbances.contains(&Disturbance::Shared)
    }

    /// Adds a caveat, unless it has that one.
    pub fn add_caveat(&mut self, caveat: String) {
        if !self.caveats.contains(&caveat) {
            self.caveats.push(caveat);
        }
    }

    /// Adds a disturbance, and the caveat that tells people of it.
    pub fn add_disturbance(&mut self, disturbance: Disturbance) {
        self.add_caveat(disturbance.to_string());
        if !self.disturbances.contains(&disturbance) {
            self.disturbances.push(disturbance);
        }
    }
}

/// How a scenario ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    /// It ran to the end.
    #[default]
    Ran,
    /// The machine lacks something that it needs.
    Skipped,
    /// A call failed, or data was wrong.
    Failed,
    /// Its process died.
    Crashed,
    /// It passed its deadline and was killed.
    TimedOut,
}

impl Status {
    /// Whether the scenario failed, crashed or timed out.
    pub fn is_failure(self) -> bool {
        !matches!(self, Self::Ran | Self::Skipped)
    }
}

impl std::fmt::Display for Status {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Ran => "ran",
            Self::Skipped => "skipped",
            Self::Failed => "failed",
            Self::Crashed => "crashed",
            Self::TimedOut => "timed-out",
        })
    }
}

/// The samples of one measurement.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Measurement {
    /// Its name, unique in its scenario.
    pub id: String,
    /// The unit of its samples. GB/s is decimal.
    pub unit: String,
    /// Which way is good.
    pub better: Better,
    /// Its conditions. Measurements whose conditions differ are never called better or worse.
    #[serde(default)]
    pub params: Params,
    /// The curve that it is a point of, against its `bytes` or `threads` parameter.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub series: Option<String>,
    /// What the hardware allows at most, in the same unit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limit: Option<f64>,
    /// Whether this is among the few measurements that a reader should see first.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub headline: bool,
    /// Whether this is one of the measurements that describe a machine. The rest are detail.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub key: bool,
    /// The part of the machine whose health it shows, if `cuprobe check` judges it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub role: Option<Role>,
    /// What is measured along `axes`. Those of one quantity make a set of curves, or a matrix.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub quantity: Option<String>,
    /// Its place among the measurements of its quantity.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub axes: Axes,
    /// The samples: a list for each process.
    pub rounds: Vec<Vec<f64>>,
}

impl Measurement {
    /// Its value: the median of the rounds' medians. Absent if there are no samples.
    pub fn median(&self) -> Option<f64> {
        stats::median(&self.round_medians())
    }

    /// Whether it moves too few bytes to show the rate of the device's memory. Such a copy is over
    /// too soon, or stays in the cache.
    pub fn is_small_copy(&self) -> bool {
        self.params.get("bytes").and_then(|it| it.as_u64()).is_some_and(|bytes| bytes < 256 << 20)
    }

    /// The median of each round that has samples.
    pub fn round_medians(&self) -> Vec<f64> {
        self.rounds.iter().filter_map(|samples| stats::median(samples)).collect()
    }
}

/// What a measurement says about a machine's health, whichever scenario or tool made it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    /// A large copy from pinned memory to the device, in GB/s.
    HostToDevice,
    /// A large copy from the device to pinned memory, in GB/s.
    DeviceToHost,
    /// Both of those at once, in GB/s of the two together.
    BothWays,
    /// A kernel that is bound by device memory, in GB/s read and written.
    DeviceMemory,
    /// cuBLAS's FP32 matrix product without tensor cores, in GFLOP/s.
    Fp32,
    /// cuBLAS's bf16 or f16 matrix product on tensor cores, in GFLOP/s.
    TensorCores,
    /// A direct copy to another GPU, in GB/s. The axes `from` and `to` have the GPUs' numbers.
    Peer,
    /// A large pinned copy to this GPU while every GPU copies, in GB/s.
    AllGpus,
    /// The bus rate of a large all-reduce, in GB/s. Its parameters are `bytes`, `ranks`, `checked`
    /// and, where that is known, `hosts`.
    AllReduce,
    /// A role that only a later version knows.
    #[serde(other)]
    Unknown,
}

/// The direction in which a measurement improves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Better {
    /// More is better.
    Higher,
    /// Less is better.
    Lower,
    /// The measurement describes a behaviour, and is never called better or worse.
    #[default]
    Neither,
}

impl std::fmt::Display for Better {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Higher => "higher",
            Self::Lower => "lower",
            Self::Neither => "neither",
        })
    }
}

/// How often something happened.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Observation {
    /// The event, unique in its scenario.
    pub id: String,
    /// Its conditions.
    #[serde(default, skip_serializing_if = "Params::is_empty")]
    pub params: Params,
    /// What is counted along `axes`. Those of one quantity make a matrix.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub quantity: Option<String>,
    /// Its place among the observations of its quantity.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub axes: Axes,
    /// What was seen the first time that there was more to say than a count.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// The counts: one for each process.
    pub rounds: Vec<Tally>,
}

impl Observation {
    /// The counts of all rounds together.
    pub fn total(&self) -> Tally {
        self.rounds.iter().copied().sum()
    }
}

/// A count of the trials in which something happened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Tally {
    /// The trials in which it happened.
    pub hits: u64,
    /// All trials.
    pub trials: u64,
}

impl Tally {
    /// Whether it happened at all.
    pub fn ever(self) -> bool {
        self.hits > 0
    }

    /// Whether it happened in more than half of the trials.
    pub fn mostly(self) -> bool {
        self.hits > self.trials / 2
    }
}

impl std::iter::Sum for Tally {
    fn sum<I: Iterator<Item = Self>>(tallies: I) -> Self {
        tallies.fold(Self::default(), |total, tally| Self {
            hits: total.hits.saturating_add(tally.hits),
            trials: total.trials.saturating_add(tally.trials),
        })
    }
}

impl std::fmt::Display for Tally {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} of {}", self.hits, self.trials)
    }
}

/// Where one thread of a worker was when the worker was lost.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ThreadCall {
    /// The thread's name.
    pub thread: String,
    /// The CUDA or cuBLAS call that it was in. Absent if it was in none.
    pub call: Option<String>,
    /// How long it had been there.
    pub seconds: f64,
}

/// Kernels and copies by stream, on the GPU's clock.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Timeline {
    /// What it shows.
    pub title: String,
    /// The pieces of work.
    pub bars: Vec<TimelineBar>,
}

/// One piece of work on a timeline.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct TimelineBar {
    /// The stream or the thread that it ran on.
    pub stream: String,
    /// What it was.
    pub activity: Activity,
    /// When it began, in microseconds from the timeline's start.
    pub start_us: f64,
    /// When it ended.
    pub end_us: f64,
    /// The kernel or the call, where that says more than its activity.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The id of a finding that is about it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub finding: Option<String>,
}

/// The kinds of work on a timeline.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Activity {
    /// A kernel. Named work that stays on the device, such as a memset, counts as one.
    Kernel,
    /// A copy from the host to the device.
    CopyToDevice,
    /// A copy from the device to the host.
    CopyToHost,
    /// A thread of the host, in a call of CUDA.
    Call,
    /// Such a thread, waiting for the GPU.
    Wait,
    /// Such a thread, in its own code.
    HostCode,
}
