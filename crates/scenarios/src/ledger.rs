//! Gathers what a scenario's workers report into its result.

use cuprobe_record::{
    Better, Finding, Machine, Measurement, Observation, ScenarioResult, Severity, Status,
    ThreadCall,
};

use crate::diagnosis::{Verdict, fault};
use crate::{Entry, Scenario};

/// What to do about data that CUDA got wrong.
pub(crate) const REPORT_IT: &str = "Look for Xid errors in dmesg and ECC errors in `nvidia-smi -q`, \
    try another driver, and send NVIDIA the output of nvidia-bug-report.sh.";

impl Scenario {
    /// A result with nothing in it yet.
    pub fn blank_result(&self) -> ScenarioResult {
        ScenarioResult { id: self.id.into(), revision: self.revision, ..Default::default() }
    }

    /// Adds one worker's entries to the result, as a round of their own.
    pub fn absorb(&self, result: &mut ScenarioResult, entries: Vec<Entry>) {
        let mut round = self.blank_result();
        for entry in entries {
            match entry {
                Entry::Measurement(new) => add_samples(&mut round.measurements, new),
                Entry::Take(new) => keep_best(&mut round.measurements, new),
                Entry::Observation(new) => add_counts(&mut round.observations, new),
                Entry::Timeline(new) => {
                    if result.timelines.iter().all(|known| known.title != new.title) {
                        result.timelines.push(new);
                    }
                }
                Entry::Caveat(caveat) => add_caveat(result, caveat),
                Entry::Skipped(reason) => end(result, Status::Skipped, reason),
                Entry::Failed(reason) => end(result, Status::Failed, reason),
                Entry::WrongData(reason) => {
                    let finding = fault("corrupt", format!("{reason}. No call failed."))
                        .cause("Suspected: the driver, the link or the memory.")
                        .fix(REPORT_IT);
                    result.findings.push(finding.about("data"));
                    end(result, Status::Failed, reason);
                }
                Entry::Finished => {}
            }
        }
        for new in round.measurements {
            match result.measurements.iter_mut().find(|known| known.id == new.id) {
                None => result.measurements.push(new),
                Some(known) if known.params == new.params => known.rounds.extend(new.rounds),
                Some(_) => add_caveat(
                    result,
                    "free memory changed during the run, and rounds at other sizes were dropped"
                        .into(),
                ),
            }
        }
        for new in round.observations {
            match result.observations.iter_mut().find(|known| known.id == new.id) {
                None => result.observations.push(new),
                Some(known) => {
                    known.rounds.extend(new.rounds);
                    known.detail = known.detail.take().or(new.detail);
                }
            }
        }
    }

    /// Works the findings out afresh from the evidence so far.
    ///
    /// A step that did not finish can add only faults: half an experiment can prove that something
    /// is broken, but not that it is sound. What earlier steps found still stands.
    pub fn conclude(&self, machine: &Machine, result: &mut ScenarioResult) {
        let mut earlier = std::mem::take(&mut result.findings);
        let judged = self.diagnose.iter().filter_map(|diagnosis| diagnosis.of(machine, result));
        if result.status == Status::Ran {
            result.findings = judged.collect();
            return;
        }
        let hang = hang(result).map(|verdict| verdict.about(PROGRESS));
        let is_fault =
            |finding: &Finding| finding.severity == Severity::Fault && finding.id != PROGRESS;
        let faults: Vec<_> = judged.filter(is_fault).chain(hang).collect();
        earlier.retain(|it| it.id != PROGRESS && faults.iter().all(|fault| fault.id != it.id));
        result.findings = [faults, earlier].concat();
    }
}

const PROGRESS: &str = "progress";

/// The verdict on a scenario that timed out with threads stuck in calls. One that was merely slow,
/// with its calls still returning, has none.
pub(crate) fn hang(result: &ScenarioResult) -> Option<Verdict> {
    /// These compile or set things up, and can take many seconds on a healthy machine. No other
    /// call waits for longer than a hold.
    const SLOW_CALLS: [&str; 6] =
        ["cuInit", "Ctx", "cuModule", "cublasCreate", "cuMemHostAlloc", "cuMemHostRegister"];
    let stuck_after = |call: &str| {
        let is_slow =
            SLOW_CALLS.iter().any(|slow| call.contains(slow)) && !call.contains("Synchronize");
        if is_slow { 30.0 } else { 1.5 }
    };
    let describe = |thread: &ThreadCall| {
        let call = thread.call.as_ref().filter(|call| thread.seconds >= stuck_after(call))?;
        Some(format!("{} in {call} for {:.0} s", thread.thread, thread.seconds))
    };
    let stuck: Vec<String> = result.threads.iter().filter_map(describe).collect();
    (result.status == Status::TimedOut && !stuck.is_empty()).then(|| {
        fault("hung", format!("Calls did not return: {}.", stuck.join("; ")))
            .cause("Suspected: a deadlock in the driver or in cuBLAS, or a kernel that never ends.")
            .fix(
                "Try a newer driver and cuBLAS. Until then, make these calls from one thread. To \
                 rule out a slow machine, raise --timeout.",
            )
    })
}

fn end(result: &mut ScenarioResult, status: Status, reason: String) {
    (result.status, result.reason) = (status, Some(reason));
}

fn add_caveat(result: &mut ScenarioResult, caveat: String) {
    if !result.caveats.contains(&caveat) {
        result.caveats.push(caveat);
    }
}

fn add_samples(round: &mut Vec<Measurement>, new: Measurement) {
    match round.iter_mut().find(|known| known.id == new.id) {
        Some(known) => known.rounds = vec![[known.rounds.concat(), new.rounds.concat()].concat()],
        None => round.push(new),
    }
}

fn keep_best(round: &mut Vec<Measurement>, new: Measurement) {
    let Some(known) = round.iter_mut().find(|known| known.id == new.id) else {
        return round.push(new);
    };
    if (new.median() > known.median()) == (new.better == Better::Higher) {
        *known = new;
    }
}

fn add_counts(round: &mut Vec<Observation>, new: Observation) {
    match round.iter_mut().find(|known| known.id == new.id) {
        Some(known) => {
            known.rounds = vec![[known.total(), new.total()].into_iter().sum()];
            known.detail = known.detail.take().or(new.detail);
        }
        None => round.push(new),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalogue::SCENARIOS;

    fn figure(bytes: u64, samples: &[f64]) -> Entry {
        let params = [("bytes".into(), bytes.into())].into();
        let rounds = vec![samples.to_vec()];
        Entry::Measurement(Measurement { id: "f".into(), params, rounds, ..Default::default() })
    }

    #[test]
    fn each_worker_is_one_round_and_other_sizes_stay_out() {
        let mut result = SCENARIOS[0].blank_result();
        SCENARIOS[0].absorb(&mut result, vec![figure(8, &[1.0]), figure(8, &[2.0])]);
        SCENARIOS[0].absorb(&mut result, vec![figure(8, &[3.0])]);
        assert!(result.caveats.is_empty());
        SCENARIOS[0].absorb(&mut result, vec![figure(4, &[9.0])]);
        assert_eq!(result.measurements[0].rounds, [vec![1.0, 2.0], vec![3.0]]);
        assert_eq!(result.caveats.len(), 1);
    }

    #[test]
    fn only_the_best_take_of_a_round_is_kept() {
        for (better, kept) in [(Better::Higher, 9.0), (Better::Lower, 2.0)] {
            let take = |it| {
                Entry::Take(Measurement { better, rounds: vec![vec![it]], ..Default::default() })
            };
            let mut result = SCENARIOS[0].blank_result();
            SCENARIOS[0].absorb(&mut result, [5.0, 9.0, 2.0, 4.0].map(take).into());
            assert_eq!(result.measurements[0].rounds, [[kept]]);
        }
    }

    #[test]
    fn a_slow_scenario_is_not_called_hung() {
        for (call, seconds, verdict) in [
            ("cuMemFree_v2", 0.1, None),
            ("cuMemFree_v2", 3.0, Some("hung")),
            ("cublasCreate_v2", 3.0, None),
            ("cublasCreate_v2", 50.0, Some("hung")),
        ] {
            let call = Some(call.into());
            let mut result = SCENARIOS[0].blank_result();
            result.status = Status::TimedOut;
            result.threads = vec![ThreadCall { thread: "main".into(), call, seconds }];
            SCENARIOS[0].conclude(&Machine::default(), &mut result);
            assert_eq!(result.finding("progress").map(|it| it.verdict.as_str()), verdict);
        }
    }
}
