//! Every verdict of every diagnosis, from a real H100's evidence and from changes to it.

mod cases;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use cuprobe_record::{
    Finding, Machine, Measurement, Observation, Run, ScenarioResult, Severity, Stance, Tally,
};
use cuprobe_scenarios::catalogue;

use crate::cases::{CASES, WORDING};

/// The first run on an H100 that is kept in `results/`.
fn recorded() -> Run {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../results/h100");
    let first = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).min().unwrap();
    cuprobe_record::read(&first).unwrap()
}

/// One scenario's evidence, to be changed.
struct Evidence {
    machine: Machine,
    result: ScenarioResult,
}

type Change = fn(Evidence) -> Evidence;

impl Evidence {
    /// Sets the count of every observation under a prefix, or adds one of that name.
    fn count(mut self, prefix: &str, hits: u64) -> Self {
        let observations = &mut self.result.observations;
        if !observations.iter().any(|seen| seen.id.starts_with(prefix)) {
            observations.push(Observation { id: prefix.into(), ..Observation::default() });
        }
        let matching = observations.iter_mut().filter(|seen| seen.id.starts_with(prefix));
        matching.for_each(|seen| seen.rounds = vec![Tally { hits, trials: 4 }]);
        self
    }

    fn never(self, prefix: &str) -> Self {
        self.count(prefix, 0)
    }

    fn always(self, prefix: &str) -> Self {
        self.count(prefix, 4)
    }

    /// Makes an observation one that never succeeded, with an error as its detail.
    fn fails(self, id: &str) -> Self {
        let mut this = self.never(id);
        let seen = this.result.observations.iter_mut().find(|seen| seen.id == id);
        seen.unwrap().detail = Some("an illegal address".into());
        this
    }

    /// Sets a figure, or adds it.
    fn set(mut self, id: &str, value: f64) -> Self {
        let figures = &mut self.result.measurements;
        match figures.iter_mut().find(|figure| figure.id == id) {
            Some(figure) => figure.rounds = vec![vec![value]],
            None => figures.push(Measurement {
                id: id.into(),
                params: [("bytes".into(), 4096.into())].into(),
                rounds: vec![vec![value]],
                ..Default::default()
            }),
        }
        self
    }

    fn attribute(mut self, name: &str, value: i64) -> Self {
        self.machine.gpus[0].attributes.insert(name.into(), value);
        self
    }

    fn two_gpus(mut self) -> Self {
        self.machine.gpus.push(self.machine.gpus[0].clone());
        self
    }

    fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }
}

/// The finding that `SCENARIO FINDING` gives once the evidence is changed.
fn diagnose(run: &Run, question: &str, change: Change) -> Finding {
    let (scenario, id) = question.split_once(' ').unwrap();
    let scenario = catalogue::find(scenario).unwrap();
    let result = run.scenario(scenario.id).cloned().unwrap_or_else(|| scenario.blank_result());
    let Evidence { machine, result } = change(Evidence { machine: run.machine.clone(), result });
    let diagnosis = scenario.diagnose.iter().find(|diagnosis| diagnosis.id == id).unwrap();
    diagnosis.of(&machine, &result).unwrap_or_else(|| panic!("{question} has no finding"))
}

#[test]
fn each_change_gives_its_verdict() {
    let run = recorded();
    for &(line, severity, change) in CASES {
        let (question, verdict) = line.split_once(": ").unwrap();
        let finding = diagnose(&run, question, change);
        assert_eq!((finding.verdict.as_str(), finding.severity), (verdict, severity), "{line}");
        assert!(finding.cuda.is_some() && finding.summary.ends_with('.'), "{finding:?}");
        assert!(
            severity < Severity::Hazard || !(finding.cause.is_empty() || finding.fix.is_empty()),
            "{finding:?}"
        );
        assert!(severity < Severity::Fault || finding.cuda == Some(Stance::Forbids), "{finding:?}");
    }
}

#[test]
fn a_binding_that_is_slow_in_only_some_processes_is_named_and_not_blamed() {
    let finding = diagnose(&recorded(), "bindings/overhead binding-cost", |evidence| {
        evidence.with(|evidence| {
            for figure in &mut evidence.result.measurements {
                let slow = if figure.id == "copy-safe" { 44.0 } else { 8.0 };
                figure.rounds = vec![vec![slow], vec![8.0], vec![slow]];
            }
        })
    });
    assert_eq!(finding.verdict, "under-double");
    assert!(finding.summary.ends_with("In 2 of 3 processes, copy-safe took over double."));
}

#[test]
fn a_cause_is_named_only_when_its_control_worked() {
    let run = recorded();
    for &(question, start_of_cause, change) in WORDING {
        let cause = diagnose(&run, question, change).cause;
        assert!(cause.starts_with(start_of_cause), "{question}: {cause}");
    }
}

/// `SCENARIO FINDING` and its verdict, for every finding of a run.
fn verdicts(run: &Run) -> BTreeMap<String, String> {
    let findings = run.scenarios.iter().flat_map(|result| {
        result.findings.iter().map(|it| (format!("{} {}", result.id, it.id), it.verdict.clone()))
    });
    findings.collect()
}

/// The run as today's diagnoses see its evidence.
fn diagnosed_again(mut run: Run) -> Run {
    for result in &mut run.scenarios {
        catalogue::find(&result.id).unwrap().conclude(&run.machine, result);
    }
    run
}

#[test]
fn the_recorded_verdicts_follow_from_the_recorded_evidence() {
    let (saved, again) = (verdicts(&recorded()), verdicts(&diagnosed_again(recorded())));
    let in_both: Vec<_> = saved.keys().filter(|question| again.contains_key(*question)).collect();
    assert!(in_both.len() >= 50, "only {} questions are still asked", in_both.len());
    for question in in_both {
        assert_eq!(again[question], saved[question], "{question}");
    }
}

#[test]
fn every_verdict_is_reached_and_none_is_undeclared() {
    let run = diagnosed_again(recorded());
    let of_run =
        verdicts(&run).into_iter().map(|(question, verdict)| format!("{question}: {verdict}"));
    let mut reached: BTreeSet<_> =
        of_run.chain(CASES.iter().map(|case| case.0.to_owned())).collect();
    reached.extend(cases::hidden_sync_verdicts(&run));
    let declared = catalogue::all().flat_map(|scenario| {
        scenario.diagnose.iter().flat_map(|it| {
            it.verdicts.iter().map(|verdict| format!("{} {}: {verdict}", scenario.id, it.id))
        })
    });
    let declared: BTreeSet<_> = declared.collect();
    let odd: Vec<_> = declared.symmetric_difference(&reached).collect();
    assert!(odd.is_empty(), "give each of these a case, or declare it: {odd:#?}");
}

#[test]
fn no_evidence_gives_no_hazard_and_no_all_clear() {
    for scenario in catalogue::all() {
        let mut result = scenario.blank_result();
        scenario.conclude(&Machine::default(), &mut result);
        assert!(
            result.findings.iter().all(|it| it.severity == Severity::Note),
            "{:?}",
            result.findings
        );
    }
}
