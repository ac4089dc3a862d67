//! Output as launchers and containers keep it: with a prefix on each line, mixed, and with errors.

use cuprobe_import::{Problem, parse};
use cuprobe_record::{Run, Severity};

use crate::{JSON, SAMPLE, TEXT, runs, values};

/// Each takes the task and the line's number.
pub(crate) const PREFIXES: [fn(usize, usize) -> String; 9] = [
    |task, _| format!("{task:2}: "),
    |task, _| format!("[1,{task}]<stdout>:"),
    |task, _| format!("[prterun-head-4242@1,{task}]<stdout>: "),
    |task, _| format!("[{task}] "),
    |task, _| format!("gpu-node{task}: "),
    |task, line| format!("2026-03-01T10:{:02}:59.{line}Z {task}: ", line / 10),
    |task, line| format!("bench-{task}  | 2026-03-01T10:00:{:02}.5Z ", line % 60),
    |task, line| format!("Mar  1 10:00:{:02} node{task} job[77]: ", line % 60),
    |task, line| format!("[pod/check-{task}/main] [{line:5}.25] "),
];

pub(crate) fn prefixed(text: &str, prefix: impl Fn(usize) -> String) -> Vec<String> {
    (0..).zip(text.lines()).map(|(number, line)| format!("{}{line}\n", prefix(number))).collect()
}

fn has_fault(run: &Run) -> bool {
    run.scenarios.iter().flat_map(|it| &it.findings).any(|it| it.severity == Severity::Fault)
}

#[test]
fn a_prefix_changes_nothing() {
    let ours = runs(SAMPLE)[0].to_json();
    let counters: [fn(usize, usize) -> String; 2] = [
        |_, line| format!("{line:6}\t"),
        |_, line| format!("2026-03-01T10:00:00.{line}Z stdout F "),
    ];
    for text in [TEXT, JSON, SAMPLE, &ours] {
        for prefix in PREFIXES.into_iter().chain(counters) {
            let log = prefixed(text, |line| prefix(0, line)).concat();
            assert_eq!(runs(&log), runs(text), "{log}");
        }
    }
}

#[test]
fn tasks_that_write_at_once_are_taken_apart() {
    let slow = TEXT.replace("52.40", "12.40");
    for prefix in PREFIXES {
        let [good, bad] = [(9, TEXT), (10, &slow)].map(|it| prefixed(it.1, |n| prefix(it.0, n)));
        let mut log = String::from_iter(good.into_iter().zip(bad).map(|(a, b)| a + &b));
        log += &(prefix(11, 99) + "ssh: No route to host\n");
        log += "slurmstepd: error: could not chdir, going to /tmp instead\n";
        let found = runs(&log);
        let tasks = Vec::from_iter(found.iter().map(|run| run.import.as_ref().unwrap().task));
        assert_eq!(tasks.len(), 5, "{log}");
        assert!(tasks[0] == tasks[1] && tasks[1].is_some(), "{log}");
        let expected = [runs(TEXT), runs(&slow)].concat();
        assert!(found.iter().map(values).take(4).eq(expected.iter().map(values)), "{log}");
        assert!(found[4].is_without_result());
    }
}

#[test]
fn only_a_fabric_that_did_not_start_points_to_its_manager() {
    for (error, points) in [("SystemNotReady", true), ("ECCUncorrectable", false)] {
        let run = &runs(&format!("{SAMPLE}CUDA error at a.cu:9 code=1(cudaError{error})\n"))[0];
        let finding = &run.scenarios.last().unwrap().findings[0];
        assert_eq!(finding.fix.contains("nvidia-fabricmanager"), points, "{}", finding.fix);
    }
}

#[test]
fn an_error_stops_a_run_and_some_are_faults() {
    for (error, is_fault) in [
        (
            "CUDA error at a.cu:686 code=214(cudaErrorECCUncorrectable) \"cudaDeviceSynchronize()\"",
            true,
        ),
        (
            "[CUDA_ERROR_LAUNCH_FAILED] unspecified launch failure in expression cuCtxSynchronize()",
            true,
        ),
        ("NVML_ERROR: [GPU is lost] in expression nvmlInit() in main() : a.cpp:1", true),
        ("CUDA error at a.cu:686 code=2(cudaErrorMemoryAllocation) \"cudaMalloc()\"", false),
        ("slurmstepd: error: *** STEP 7.0 ON node2 CANCELLED DUE TO TIME LIMIT ***", false),
        ("Segmentation fault (core dumped)", false),
    ] {
        for text in [TEXT, JSON, SAMPLE] {
            for run in runs(&format!("{text}{error}\n")) {
                assert!(run.interrupted && has_fault(&run) == is_fault, "{error}");
                assert!(!run.to_json().contains("a.c"), "{error}");
            }
        }
        match parse(error.as_bytes()) {
            Ok(runs) => assert!(is_fault && has_fault(&runs[0]), "{error}"),
            Err(problem) => assert!(!is_fault && matches!(problem, Problem::Stopped(_)), "{error}"),
        }
    }
}
