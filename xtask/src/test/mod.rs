//! `cargo xtask test`: the checks of the project. It installs nothing outside `target`, and names what it skips.

mod barriers;
mod cuda;
mod installs;
mod new_crate;
mod new_kernel;
mod rust;
mod scratch;
mod scripts;

use std::path::PathBuf;
use std::thread;
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use pico_args::Arguments;

use crate::kernels;
use crate::usage::BadUsage;
use crate::workspace::Workspace;

type Check = (&'static str, fn(&Workspace) -> Result<()>, &'static str);

/// The checks to run before a commit. They come before all others that build the workspace.
const EVERYDAY: &[Check] = &[
    ("format", rust::format, "rustfmt would change nothing"),
    ("ptx", kernels::check, "the committed PTX matches its sources"),
    ("shellcheck", scripts::shellcheck, "the shell scripts pass shellcheck"),
    ("clippy", rust::clippy, "every target passes clippy"),
    ("tests", rust::tests, "cargo test passes"),
];

/// Cargo runs one build at a time in a target folder, and a build often leaves a processor idle. So
/// the others are in lanes that run side by side, and no two lanes build in one folder.
const LANES: [&[Check]; 3] = [IN_THE_CHECKOUT, FOR_THE_GPU, WITH_OTHER_TOOLS];

const IN_THE_CHECKOUT: &[Check] = &[
    ("slurm", scripts::slurm, "the batch script and the health check run under Slurm"),
    ("snippets", cuda::snippets, "the code that `explain` shows compiles without a warning"),
    ("cuda-std", rust::cuda_std, "the kernels type-check against the published cuda_std"),
    ("new-crate", new_crate::check, "a new crate runs; wrong kernels fail, or do not compile"),
    ("dist-arm", installs::from_arm_archive, "the archive for Arm runs under qemu, on glibc 2.28"),
    ("platforms", rust::platforms, "cuprobe type-checks for Windows, and the simulator for Arm"),
];

const FOR_THE_GPU: &[Check] = &[
    ("device", rust::device, "the kernels pass clippy as GPU code"),
    ("barriers", barriers::check, "no barrier or aligned instruction is copied into branches"),
    ("ptxas", cuda::ptxas, "the PTX and the whole device API assemble; nothing spills on Hopper"),
    ("new-kernel", new_kernel::check, "a new kernel runs, and a broken one fails alone"),
];

const WITH_OTHER_TOOLS: &[Check] = &[
    ("flake8", scripts::flake8, "the Python programs pass flake8"),
    ("mypy", scripts::mypy, "the module for PyTorch passes mypy"),
    ("nvcc", cuda::nvcc, "the C++ programs compile without a warning"),
    ("cppcheck", cuda::cppcheck, "the C++ programs pass cppcheck"),
    ("bindings", cuda::bindings, "cuprobe-bindings links, and passes clippy with its examples"),
];

/// Each of these builds all of cuprobe once more, so they run only when they are asked for.
const RELEASE: &[Check] = &[
    ("dist", installs::from_archive, "the archive gives a working cuprobe, on glibc 2.28 too"),
    ("install", installs::from_git, "cargo install --git gives a working cuprobe"),
];

const GROUPS: [(&str, &[Check]); 2] = [("everyday", EVERYDAY), ("release", RELEASE)];

/// Why a check, or a part of one, could not run on this machine.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Skipped(String);

/// Finds a program that a check cannot do without.
fn need(program: &str) -> Result<PathBuf> {
    // Debian keeps daemons off an ordinary user's PATH.
    let found = which::which(program).or_else(|_| which::which(format!("/usr/sbin/{program}")));
    Ok(found.map_err(|_| Skipped(format!("{program} is not installed")))?)
}

pub(crate) fn run(workspace: &Workspace, mut arguments: Arguments) -> Result<()> {
    let all = [EVERYDAY, &LANES.concat(), RELEASE].concat();
    if arguments.contains("--list") {
        all.iter().for_each(|(name, _, claim)| println!("{name:12}{claim}"));
        for (group, checks) in GROUPS {
            println!("{group:12}stands for {}", names(checks).join(", "));
        }
        return Ok(());
    }
    let mut chosen = arguments.finish();
    if chosen.is_empty() {
        chosen.extend(names(&[EVERYDAY, &LANES.concat()].concat()).into_iter().map(Into::into));
    }
    for (group, checks) in GROUPS {
        if chosen.extract_if(.., |asked| asked == group).count() > 0 {
            chosen.extend(names(checks).into_iter().map(Into::into));
        }
    }
    if let Some(unknown) = chosen.iter().find(|asked| all.iter().all(|check| **asked != check.0)) {
        let known = names(&all).join(", ");
        bail!(BadUsage(format!(
            "there is no check {unknown:?}; there are {known}, everyday and release"
        )));
    }
    let is_chosen = |check: &&Check| chosen.iter().any(|it| it == check.0);
    let run_lane = |lane: &[Check]| {
        Vec::from_iter(lane.iter().filter(is_chosen).map(|check| attempt(workspace, check)))
    };
    let outcomes = thread::scope(|scope| {
        // The tests spend a part of their time waiting, which this lane fills.
        let others = scope.spawn(|| run_lane(WITH_OTHER_TOOLS));
        let mut outcomes = run_lane(EVERYDAY);
        let lanes = [IN_THE_CHECKOUT, FOR_THE_GPU].map(|lane| scope.spawn(|| run_lane(lane)));
        let lanes = lanes.into_iter().chain([others]);
        outcomes.extend(lanes.flat_map(|lane| lane.join().expect("a check panicked")));
        outcomes.extend(run_lane(RELEASE));
        outcomes
    });

    eprintln!();
    outcomes.iter().for_each(|(summary, _)| eprintln!("{summary}"));
    let failed = Vec::from_iter(outcomes.iter().filter_map(|&(_, failed)| failed));
    ensure!(failed.is_empty(), "repeat what failed with `cargo xtask test {}`", failed.join(" "));
    Ok(())
}

fn names(checks: &[Check]) -> Vec<&'static str> {
    checks.iter().map(|check| check.0).collect()
}

/// Runs a check. Gives its line of the summary and, if it failed, its name.
fn attempt(workspace: &Workspace, &(name, check, claim): &Check) -> (String, Option<&'static str>) {
    let may_skip = std::env::var_os("CUPROBE_REQUIRE_ALL").is_none_or(|value| value != "1");
    eprintln!("\n== {name}: {claim}");
    let start = Instant::now();
    let (outcome, failed) = match check(workspace) {
        Ok(()) => (format!("ok       {name} ({} s)", start.elapsed().as_secs()), None),
        Err(why) if may_skip && why.is::<Skipped>() => (format!("skipped  {name}: {why}"), None),
        Err(error) => (format!("FAILED   {name}: {error:#}"), Some(name)),
    };
    eprintln!("{outcome}");
    (outcome.lines().next().unwrap_or_default().to_owned(), failed)
}
