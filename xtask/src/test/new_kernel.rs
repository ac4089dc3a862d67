//! Makes kernels with `new-kernel` in a copy of the checkout, breaks some of them, and runs them all.

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xshell::{Shell, cmd};

use super::scratch;
use crate::new_kernel::KERNELS;
use crate::workspace::Workspace;

const CONFIG: &str = ".cargo/config.toml";

/// The line of the template that each mistake replaces.
const CORRECT: &str = "*out = a[i].mul_add(b[i], a[i]);";

struct Mistake {
    kernel: &'static str,
    line: &'static str,
    /// Words that the reason for its failure must have.
    reason: &'static str,
}

const MISTAKES: [Mistake; 3] = [
    Mistake {
        kernel: "trial_arithmetic",
        line: "*out = a[i].mul_add(b[i], if i < 77 { a[i] } else { a[i] + 1.0 });",
        reason: "out[77] is ",
    },
    Mistake {
        kernel: "trial_panic",
        line: "assert!(i != 77); *out = a[i].mul_add(b[i], a[i]);",
        reason: "assertion failed: i != 77",
    },
    Mistake {
        kernel: "trial_address",
        line: "unsafe { (&raw mut *out).with_addr(4).write_volatile(a[i] + b[i]) };",
        reason: "outside every buffer",
    },
];

/// This one is never broken, and runs after those that are.
const BYSTANDER: &str = "trial_sound";

pub(super) fn check(workspace: &Workspace) -> Result<()> {
    let sh = scratch::copy_of(workspace)?;
    // These kernels are over in a moment.
    let unoptimised = ["device", "interpreter", "kernels", "simulator"]
        .map(|name| format!("profile.dev.package.cuprobe-{name}.opt-level = 0\n"));
    sh.write_file(CONFIG, unoptimised.concat() + &sh.read_file(CONFIG)?)?;
    for kernel in MISTAKES.iter().map(|mistake| mistake.kernel).chain([BYSTANDER]) {
        cmd!(sh, "cargo xtask new-kernel {kernel}").read()?;
    }
    cmd!(sh, "cargo fmt --check --package cuprobe-kernels --package cuprobe-scenarios").run()?;

    for Mistake { kernel, line, .. } in MISTAKES {
        let file = format!("{KERNELS}/{kernel}.rs");
        sh.write_file(&file, sh.read_file(&file)?.replace(CORRECT, line))?;
    }
    let run = bench(&sh)?;
    for Mistake { kernel, reason, .. } in MISTAKES {
        expect(&run, kernel, "failed", reason)?;
    }
    let measurements = &expect(&run, BYSTANDER, "ran", "")?["measurements"];
    let units = [&measurements[0]["unit"], &measurements[1]["unit"]];
    ensure!(units == ["GB/s", "GFLOP/s"], "{BYSTANDER} was measured in {units:?}");
    let report = cmd!(sh, "cargo xtask report trial.json --format csv").read()?;
    ensure!(report.contains(&id(BYSTANDER)), "the report leaves the new kernel out\n{report}");

    // With nothing changed, compiling again must work, and must give the same PTX.
    let ptx = sh.read_file(crate::kernels::PTX)?;
    cmd!(sh, "cargo xtask kernels").run()?;
    ensure!(sh.read_file(crate::kernels::PTX)? == ptx, "the same sources gave other PTX");
    Ok(())
}

fn id(kernel: &str) -> String {
    format!("kernels/{}", kernel.replace('_', "-"))
}

/// Runs the new kernels over the simulator, and returns the result file.
fn bench(sh: &Shell) -> Result<Value> {
    let bench = cmd!(sh, "cargo xtask bench kernels/trial- --simulated --quick --out trial.json");
    let status = std::process::Command::from(bench).status()?;
    ensure!(status.code() == Some(1), "the new kernels ended with {status}");
    Ok(serde_json::from_str(&sh.read_file("trial.json")?)?)
}

fn expect<'a>(run: &'a Value, kernel: &str, status: &str, reason: &str) -> Result<&'a Value> {
    let mut scenarios = run["scenarios"].as_array().into_iter().flatten();
    let scenario = scenarios
        .find(|scenario| scenario["id"] == id(kernel))
        .with_context(|| format!("{kernel} is not in the result"))?;
    let (found, why) = (&scenario["status"], scenario["reason"].as_str().unwrap_or_default());
    ensure!(found == status && why.contains(reason), "{kernel} is {found}, not {status}: {why}");
    Ok(scenario)
}
