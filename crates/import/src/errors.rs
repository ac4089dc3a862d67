//! The errors in a log, and which of them show that the machine is at fault.

use cuprobe_record::{Finding, Run, ScenarioResult, Severity};

use crate::paste::Line;

/// How the tools, the driver, shells and launchers say that a program has ended badly.
const ENDINGS: &[&str] = &[
    " in expression ",
    "CUDA error",
    "cudaGetDeviceCount returned",
    "cudaGetDeviceProperties returned",
    "NVRM: Xid",
    "Test NCCL failure",
    "Test CUDA failure",
    "Segmentation fault",
    "Bus error",
    "Killed",
    "Terminated",
    "Aborted",
    "terminate called",
    "CANCELLED",
    "Out Of Memory",
    "Node failure",
    "xited with exit code",
    "exited with code",
    "command timeout",
    "ssh: connect to host",
    "Error response from daemon",
    "exited on signal",
    "exited with non-zero status",
];

/// In the last lines of a log with no result, these words are enough to show an error.
const WORDS: [&str; 8] =
    ["error", "failed", "fatal", "denied", "cancelled", "killed", "not found", "no such file"];
const LAST_LINES: usize = 10;

const NO_FABRIC: &str = "an NVSwitch fabric that did not start";

/// What a copy test cannot get on a sound machine: each fault, and how it is spelt once all but the
/// letters are dropped. A lack of memory, of a GPU or of a new enough driver is none of these.
const FAULTS: [(&str, &[&str]); 6] = [
    ("an uncorrectable ECC error", &["erroreccuncorrectable", "uncorrectableeccerrorencountered"]),
    ("an uncorrectable NVLink error", &["errornvlinkuncorrectable", "uncorrectablenvlinkerror"]),
    ("a GPU that was lost", &["gpuislost", "fallenoffthebus", "unabletodeterminethedevicehandle"]),
    (NO_FABRIC, &["errorsystemnotready", "systemnotyetinitialized"]),
    ("an unknown error of the driver", &["cudaerrorunknown"]),
    (
        "a kernel that failed on the GPU",
        &[
            "errorlaunchfail",
            "unspecifiedlaunchfailure",
            "errorillegaladdress",
            "errorillegalinstruction",
            "errorhardwarestack",
            "errorcontained",
        ],
    ),
];

/// How many of those no program of any kind can cause.
const OF_THE_MACHINE: usize = 4;

/// What went wrong in one invocation of a program. The log's own words are not kept, since they
/// name paths and hosts.
#[derive(Clone, Default)]
pub(crate) struct Errors {
    pub(crate) has_stopped: bool,
    /// The rest of the sentence "The output shows".
    pub(crate) fault: Option<&'static str>,
}

impl Errors {
    /// The errors in lines that have no result. Where they are all that a program printed, any
    /// wording counts.
    pub(crate) fn of(lines: &[Line], is_all: bool) -> Self {
        let mut errors = Self::default();
        lines.iter().for_each(|(_, line)| errors.note(line));
        if is_all {
            let has_word = |(_, line): &Line| {
                let line = line.to_lowercase().replace("errors", "");
                WORDS.iter().any(|word| line.contains(word))
            };
            errors.fault = lines.iter().find_map(|(_, line)| fault(line, &FAULTS));
            errors.has_stopped |=
                lines.iter().rev().take(LAST_LINES).any(has_word) || errors.is_any();
        }
        errors
    }

    /// The errors in what was pasted beside a kernel's log. A program's own bug is no fault.
    pub(crate) fn of_any_program(lines: &[&str]) -> Self {
        let mut errors = Self::default();
        lines.iter().filter(|line| !line.contains("grep ")).for_each(|line| errors.note(line));
        errors.fault = lines.iter().find_map(|line| fault(line, &FAULTS[..OF_THE_MACHINE]));
        errors
    }

    /// Takes note of a line among a tool's results. It may be somebody's remark about an error, so
    /// only a program's own form of words counts.
    pub(crate) fn note(&mut self, line: &str) {
        if ENDINGS.iter().any(|ending| line.contains(ending)) && !line.ends_with("code 0") {
            self.has_stopped = true;
            self.fault = self.fault.or(fault(line, &FAULTS));
        }
    }

    pub(crate) fn is_any(&self) -> bool {
        self.has_stopped || self.fault.is_some()
    }

    /// The run, with how it ended.
    pub(crate) fn end(&self, mut run: Run) -> Run {
        run.interrupted = self.has_stopped;
        if let Some(fault) = self.fault {
            let summary = format!("The output shows {fault}, on this GPU or another beside it.");
            let fix = match fault {
                NO_FABRIC => {
                    "On that machine, see `systemctl status nvidia-fabricmanager`. That service must run, and have the driver's version."
                }
                _ => "Look for Xid errors in dmesg on that machine, and run `cuprobe check` there.",
            };
            let finding = Finding::new("error", "reported", Severity::Fault, summary);
            let (id, findings) = (run.label.clone(), vec![finding.explained("", fix)]);
            run.scenarios.push(ScenarioResult { id, findings, ..Default::default() });
        }
        run
    }
}

fn fault(line: &str, among: &[(&'static str, &[&str])]) -> Option<&'static str> {
    let letters = line.to_lowercase().replace(|c: char| !c.is_ascii_alphabetic(), "");
    let is_named = |spellings: &[&str]| spellings.iter().any(|it| letters.contains(it));
    among.iter().find(|(_, spellings)| is_named(spellings)).map(|(fault, _)| *fault)
}
