//! A run without its samples.

use serde::Serialize;

use super::rounds::Evidence;
use crate::{
    Better, Fact, Finding, Measurement, Run, SURROUNDINGS, ScenarioResult, Status, stats, text,
};

/// All that a comparison needs of one run, in a fraction of the run's memory.
#[derive(Clone, Debug)]
pub struct Digest {
    pub(super) file: String,
    pub(super) label: String,
    pub(super) gpu: String,
    pub(super) device: u32,
    pub(super) multiprocessors: Option<u32>,
    pub(super) started: String,
    pub(super) simulated: bool,
    pub(super) interrupted: bool,
    pub(super) rounds: usize,
    pub(super) facts: Vec<Fact>,
    /// The scenarios, and then the surroundings as if they were one more.
    pub(super) scenarios: Vec<Scenario>,
}

impl Digest {
    /// Boils a run down. `file` is how messages refer to where it came from.
    pub fn new(run: &Run, file: impl Into<String>) -> Self {
        let gpu = run.machine.gpus.first();
        let surroundings = ScenarioResult {
            id: SURROUNDINGS.to_owned(),
            findings: run.surroundings.clone(),
            ..ScenarioResult::default()
        };
        Self {
            file: file.into(),
            label: run.label.clone(),
            gpu: gpu.map_or("unknown GPU", |gpu| &gpu.name).to_owned(),
            device: gpu.map_or(0, |gpu| gpu.index),
            multiprocessors: gpu.and_then(|gpu| gpu.multiprocessors),
            started: run.started.clone(),
            simulated: run.simulated,
            interrupted: run.interrupted,
            rounds: rounds_done(run),
            facts: run.facts(),
            scenarios: run.scenarios.iter().chain([&surroundings]).map(Scenario::new).collect(),
        }
    }
}

/// Some figures get several processes in each round, so theirs is not the run's count. The rounds
/// asked for bound it, and in a run that stopped early so do the other figures of their scenario.
fn rounds_done(run: &Run) -> usize {
    let done = run.scenarios.iter().filter_map(|scenario| {
        let counts = scenario.measurements.iter().map(|figure| figure.rounds.len());
        if run.interrupted { counts.min() } else { counts.max() }
    });
    let done = done.max().unwrap_or(0);
    if run.settings.rounds > 0 { done.min(run.settings.rounds as usize) } else { done }
}

/// How a scenario ended in one run.
#[derive(Clone, Debug, Serialize)]
pub struct Ending {
    /// The version of its method.
    pub revision: u32,
    /// Whether it ran.
    pub status: Status,
    /// Why it did not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// What distorted its figures.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub caveats: Vec<String>,
}

#[derive(Clone, Debug)]
pub(super) struct Scenario {
    pub(super) id: String,
    pub(super) ending: Ending,
    pub(super) findings: Vec<Finding>,
    pub(super) figures: Vec<Figure>,
}

impl Scenario {
    fn new(result: &ScenarioResult) -> Self {
        Self {
            id: result.id.clone(),
            ending: Ending {
                revision: result.revision,
                status: result.status,
                reason: result.reason.clone(),
                caveats: result.caveats.clone(),
            },
            findings: result.findings.clone(),
            figures: result.measurements.iter().map(Figure::new).collect(),
        }
    }

    pub(super) fn ran(&self) -> bool {
        self.ending.status == Status::Ran
    }
}

#[derive(Clone, Debug)]
pub(super) struct Figure {
    pub(super) id: Box<str>,
    pub(super) unit: Box<str>,
    params: Box<str>,
    pub(super) better: Better,
    pub(super) headline: bool,
    pub(super) median: Option<f64>,
    /// The value of every sample, if they are all equal.
    pub(super) constant: Option<f64>,
    pub(super) evidence: Option<Evidence>,
}

impl Figure {
    fn new(measurement: &Measurement) -> Self {
        let range = stats::range(measurement.rounds.iter().flatten().copied());
        Self {
            id: measurement.id.as_str().into(),
            unit: measurement.unit.as_str().into(),
            params: text::params(&measurement.params).into(),
            better: measurement.better,
            headline: measurement.headline,
            median: measurement.median(),
            constant: range.filter(|(low, high)| low == high).map(|(value, _)| value),
            evidence: Evidence::of(measurement),
        }
    }

    /// What has to be equal for two figures with one id to be compared.
    pub(super) fn conditions(&self) -> (&str, &str, Better) {
        (&self.unit, &self.params, self.better)
    }
}
