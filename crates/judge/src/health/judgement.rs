//! From checks to the answer.

use cuprobe_record::{Gpu, Kind, Run, Status, text};
use serde::Serialize;

use super::check::{Check, Subject, Unchecked};
use super::doubt::Doubt;
use super::expectations::Expectations;
use super::uplink::Copies;
use super::{all_reduce, answers, census, faults, imported, infiniband, pairs, rates, speeds, xid};
use crate::{Evidence, Grade};

/// Whether one GPU is good.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Judgement {
    /// The name under which it is shown: the run's label, unless the caller gives another.
    pub name: String,
    /// Whether the simulator stood in for the GPU, so that this says nothing of any real one.
    pub simulated: bool,
    /// When the run began.
    pub started: String,
    /// The GPU's product name.
    pub gpu: String,
    /// The number by which `--device` selects it.
    pub index: u32,
    /// Its PCI address.
    pub pci_bus_id: Option<String>,
    /// Its UUID, if the run has it.
    pub uuid: Option<String>,
    /// Pass, fail or inconclusive. Never low.
    pub result: Grade,
    /// The result and the reason for it, as a sentence.
    pub summary: String,
    /// For another tool's output: which tool, and what was assumed about the card.
    pub assumed: Option<String>,
    /// Whether it is of all the GPUs in a log or a collective, and so has no number of its own.
    #[serde(skip)]
    pub is_of_a_node: bool,
    /// The checks that were made.
    pub checks: Vec<Check>,
    /// The checks that could not be made.
    pub unchecked: Vec<Unchecked>,
    #[serde(skip)]
    pub(crate) doubts: Vec<Doubt>,
    #[serde(skip)]
    pub(super) copies: Option<Copies>,
    /// What it would be if its slow copies were not put down to an older link that cannot be seen.
    #[serde(skip)]
    pub(super) strict: Option<Box<Judgement>>,
}

const SPEEDS: [Subject; 8] = [
    Subject::HostToDevice,
    Subject::DeviceToHost,
    Subject::BothWays,
    Subject::AllGpus,
    Subject::DeviceMemory,
    Subject::Fp32,
    Subject::TensorCores,
    Subject::Soak,
];

/// Judges the GPU under test on the measurements that a run has.
pub fn judge(run: &Run, expectations: &Expectations) -> Judgement {
    let run = &*expectations.complete(run);
    let copies = Copies::of(run);
    let strict = judge_as(run, expectations, false);
    let is_slow = strict.failed().any(|check| check.id.is_one_way_copy());
    if is_slow && copies.as_ref().is_some_and(Copies::fit_an_older_link) {
        Judgement { copies, strict: Some(strict.into()), ..judge_as(run, expectations, true) }
    } else {
        Judgement { copies, ..strict }
    }
}

fn judge_as(run: &Run, expectations: &Expectations, has_older_link: bool) -> Judgement {
    let unknown = Gpu::default();
    let gpu = run.machine.gpus.first().unwrap_or(&unknown);
    let mut outcomes = vec![faults::pcie_link(run)];
    outcomes.extend(SPEEDS.map(|it| speeds::check(it, run, expectations, has_older_link)));
    outcomes.extend([pairs::nvlinks(&run.machine), pairs::peers(run, expectations)]);
    outcomes.push(all_reduce::check(run, expectations));
    outcomes.extend([answers::memory_patterns(run), answers::arithmetic(run)]);
    outcomes.extend([faults::data(run), faults::ecc(gpu), faults::row_remaps(gpu)]);
    outcomes.extend([faults::slowdowns(run, gpu), xid::check(run)]);
    outcomes.extend([census::check(run, expectations.gpus()), infiniband::check(run)]);
    // A check that does not apply is listed only if it was asked for.
    for &id in Subject::ALL.iter().filter(|&&id| expectations.demands(id)) {
        let is_it =
            |it: &Result<Check, Unchecked>| it.as_ref().map_or_else(|it| it.id, |it| it.id) == id;
        if !outcomes.iter().flatten().any(is_it) {
            outcomes.push(Some(Err(Unchecked { id, reason: "this machine does not have it" })));
        }
    }
    let (mut checks, mut unchecked) = (Vec::new(), Vec::new());
    for outcome in outcomes.into_iter().flatten() {
        match outcome {
            Ok(check) => checks.push(check),
            Err(Unchecked { id, .. }) if run.import.is_some() && id.rate(run).is_none() => {
                unchecked.push(Unchecked { id, reason: "not in the file" });
            }
            Err(Unchecked { id, .. }) if is_left_alone(run) && id <= Subject::Data => {
                unchecked.push(Unchecked { id, reason: "the GPU is in use" });
            }
            Err(missing) => unchecked.push(missing),
        }
    }

    let doubts = doubts(run, expectations, &checks, &unchecked);
    let is_spoiled = doubts.iter().any(Doubt::spoils_speeds);
    for check in checks.iter_mut().filter(|check| check.floor.is_some()) {
        let is_about = |it: &&Doubt| matches!(it, Doubt::Rate(it) if it.subject == Some(check.id));
        let doubt = doubts.iter().find(is_about).filter(|_| check.result != Grade::Fail);
        let untold = || Check { result: Grade::Inconclusive, ..check.clone() };
        if is_spoiled {
            *check = untold().explained("", "");
        } else if let Some(doubt) = doubt {
            let fix = "Run it again on an idle machine. If it stays, look for Xid errors in dmesg.";
            *check = untold().explained(format!("{doubt}."), fix);
        }
    }
    let evidence = Evidence::from_iter(checks.iter().map(|check| check.result));
    let result = Evidence { skipped: evidence.skipped + doubts.len(), ..evidence }.answer();
    Judgement {
        name: run.label.clone(),
        simulated: run.simulated,
        started: run.started.clone(),
        gpu: gpu.name.clone(),
        index: gpu.index,
        pci_bus_id: gpu.pci_bus_id.clone(),
        uuid: gpu.uuid.clone(),
        result,
        summary: summary(result, &checks, &doubts),
        assumed: all_reduce::assumptions(run).or_else(|| imported::assumptions(run)),
        is_of_a_node: run.is_kernel_log() || all_reduce::is_in(run),
        checks,
        unchecked,
        doubts,
        ..Judgement::default()
    }
}

/// Everything that keeps the run from passing, even if no check fails. The first is the one to tell.
fn doubts(
    run: &Run,
    expectations: &Expectations,
    checks: &[Check],
    unchecked: &[Unchecked],
) -> Vec<Doubt> {
    let speeds = || checks.iter().filter(|check| check.floor.is_some());
    let shared = if is_left_alone(run) { Doubt::InUse } else { Doubt::Shared };
    let mut doubts = Vec::from_iter(run.was_shared().then_some(shared));
    doubts.extend(expectations.mismatch(run));
    if let Some(import) = &run.import {
        let is_slow = speeds().any(|check| check.result != Grade::Pass);
        doubts.extend((import.small_buffer && is_slow).then_some(Doubt::SmallBuffer));
        doubts.extend(import.skipped.iter().copied().map(Doubt::Unread));
        doubts.extend(imported::missing_pairs(run).map(Doubt::Unread));
    }
    doubts.extend(run.interrupted.then_some(Doubt::Interrupted));
    doubts.extend(rates::suspects(run, checks).into_iter().map(Doubt::Rate));
    let demanded = unchecked.iter().filter(|missing| expectations.demands(missing.id));
    doubts.extend(demanded.cloned().map(Doubt::Demanded));
    let lacks_speeds = speeds().count() == 0 && !run.is_kernel_log();
    doubts.extend(lacks_speeds.then(|| Doubt::NoSpeed(why_no_speed(run, expectations))));
    doubts
}

/// Whether nothing was run, since another process had the GPU.
fn is_left_alone(run: &Run) -> bool {
    run.was_shared() && run.scenarios.iter().all(|it| it.status == Status::Skipped)
}

fn why_no_speed(run: &Run, expectations: &Expectations) -> String {
    if let Some(obstacle) =
        all_reduce::obstacle(run, expectations).or_else(|| imported::obstacle(run))
    {
        return obstacle;
    }
    let reason = match SPEEDS.iter().any(|subject| subject.rate(run).is_some()) {
        _ if run.kind == Kind::Watch => "the run is of a program, and does not judge a machine",
        true if run.machine.confidential_computing == Some(true) => {
            "copies are encrypted, and no other speed was measured"
        }
        true => "nothing says how fast this GPU should be",
        false => {
            "the run has none of the measurements that judge a machine, which `cuprobe check` takes"
        }
    };
    reason.into()
}

fn summary(result: Grade, checks: &[Check], doubts: &[Doubt]) -> String {
    let named = |grade| {
        let of_grade = checks.iter().filter(|check| check.result == grade);
        Vec::from_iter(of_grade.map(|check| check.id.name())).join(", ")
    };
    match (result, doubts.first()) {
        (Grade::Fail, Some(doubt @ (Doubt::Shared | Doubt::InUse))) => {
            format!("Fail: {}. Also, {doubt}.", named(result))
        }
        (Grade::Fail, _) => format!("Fail: {}.", named(result)),
        (_, Some(doubt)) => format!("Inconclusive: {doubt}."),
        (Grade::Inconclusive, None) => format!("Inconclusive: {}.", named(result)),
        _ if named(Grade::Low).is_empty() => {
            format!("Pass: {}, and none is low.", text::count(checks.len(), "check"))
        }
        _ => format!("Pass, but low: {}.", named(Grade::Low)),
    }
}

impl Judgement {
    /// The judgement of a GPU that is broken or gone, and so has no run.
    pub fn broken(name: String, index: u32, reason: &str) -> Self {
        let summary = format!("Fail: {}.", reason.trim_end_matches('.'));
        Self { name, index, result: Grade::Fail, summary, ..Self::default() }
    }

    /// The judgement where nothing could be seen, as of a GPU that is taken or a file that cannot
    /// be read.
    pub fn unseen(name: String, index: u32, reason: &str) -> Self {
        let summary = format!("Inconclusive: {}.", reason.trim_end_matches('.'));
        Self { name, index, result: Grade::Inconclusive, summary, ..Self::default() }
    }

    /// The same judgement under another name.
    pub fn named(self, name: &str) -> Self {
        let strict = self.strict.map(|strict| Box::new(strict.named(name)));
        Self { name: name.into(), strict, ..self }
    }

    /// The checks that fail.
    pub fn failed(&self) -> impl Iterator<Item = &Check> {
        self.checks.iter().filter(|check| check.result == Grade::Fail)
    }

    /// Whether it fails only on copies, of which a burst of other traffic can spoil one round.
    pub fn may_be_unlucky(&self) -> bool {
        let is_copy = |id: Subject| id.unit() == Some("GB/s") && id != Subject::DeviceMemory;
        self.failed().count() > 0 && self.failed().all(|check| is_copy(check.id))
    }

    /// Drops the checks that did not fail, to save memory where there are thousands of runs.
    pub(crate) fn only_failures(self) -> Self {
        let checks = self.failed().cloned().collect();
        let strict = self.strict.map(|strict| Box::new(strict.only_failures()));
        Self { checks, unchecked: Vec::new(), assumed: None, strict, ..self }
    }
}
