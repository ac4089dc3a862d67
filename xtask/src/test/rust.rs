//! The checks that need only Rust.

use std::path::Path;
use std::thread;

use anyhow::{Result, bail, ensure};
use xshell::cmd;

use super::Skipped;
use crate::workspace::Workspace;
use crate::{kernels, product, toolchain};

pub(super) const DENY_WARNINGS: [&str; 2] = ["--", "--deny=warnings"];

/// Each other platform, and what is checked for it.
/// The example has no code for any one platform, and its build script would compile its kernels again.
const PLATFORMS: [(&str, &[&str]); 3] = [
    ("x86_64-pc-windows-msvc", &["--workspace", "--exclude=attention"]),
    ("aarch64-unknown-linux-gnu", &["--workspace", "--exclude=attention", "--exclude=xtask"]),
    ("aarch64-unknown-linux-gnu", &["--package=cuprobe-tracer", "--features=injected"]),
];

pub(super) fn format(workspace: &Workspace) -> Result<()> {
    let sh = workspace.shell()?;
    cmd!(sh, "cargo fmt --all --check").run()?;
    cmd!(sh, "cargo fmt --check --manifest-path crates/bindings/Cargo.toml").run()?;
    let mut templates = sh.read_dir("crates/build/rust-cuda")?;
    templates.extend(sh.read_dir("crates/build/tests/rust_cuda")?);
    cmd!(sh, "rustfmt --check --edition=2024 {templates...}").run()?;
    Ok(())
}

pub(super) fn clippy(workspace: &Workspace) -> Result<()> {
    let sh = toolchain::shell(workspace)?;
    Ok(cmd!(sh, "cargo clippy --workspace --all-targets --locked {DENY_WARNINGS...}").run()?)
}

pub(super) fn device(workspace: &Workspace) -> Result<()> {
    kernels::build_of(workspace, "guards")?.clippy(&["--deny=warnings"])
}

pub(super) fn cuda_std(workspace: &Workspace) -> Result<()> {
    let sh = workspace.shell()?;
    let build =
        cmd!(sh, "cargo clippy --package cuprobe-kernels --features cuda-std,guards --locked");
    Ok(build.args(DENY_WARNINGS).run()?)
}

/// A test that lacks a program passes, after printing `skipped:` and why.
pub(super) fn tests(workspace: &Workspace) -> Result<()> {
    // Building first keeps the progress on the terminal, since the run itself is captured.
    product::simulator_of_tests(workspace)?;
    let run = |kind| -> Result<_> {
        // Many tests spend their time waiting, as for a deadline.
        let threads = format!("--test-threads={}", 2 * thread::available_parallelism()?.get());
        let sh = toolchain::shell(workspace)?;
        let test = cmd!(sh, "cargo test --workspace {kind} --locked --no-fail-fast");
        Ok(test.args(["--", "--show-output", &threads]).ignore_status().output()?)
    };
    let outputs = thread::scope(|scope| {
        let examples = scope.spawn(|| run("--doc"));
        anyhow::Ok([run("--tests")?, examples.join().expect("it only starts Cargo")?])
    })?;
    let texts = outputs.iter().flat_map(|output| [&output.stdout, &output.stderr]);
    let text = String::from_iter(texts.map(|bytes| String::from_utf8_lossy(bytes)));
    ensure!(outputs.iter().all(|output| output.status.success()), "some tests failed\n{text}");

    let passed = text.lines().filter(|line| line.ends_with("... ok")).count();
    eprintln!("{passed} tests passed");
    let mut reasons = Vec::from_iter(text.lines().filter_map(|it| it.strip_prefix("skipped: ")));
    reasons.dedup();
    if !reasons.is_empty() {
        bail!(Skipped(format!("the rest passed, but {}", reasons.join("; "))));
    }
    Ok(())
}

pub(super) fn platforms(workspace: &Workspace) -> Result<()> {
    let sh = workspace.shell()?;
    for (platform, packages) in PLATFORMS {
        let mut check = cmd!(sh, "cargo check {packages...} --locked --target {platform}");
        let library = cmd!(sh, "rustc --print target-libdir --target {platform}").read()?;
        if !Path::new(&library).is_dir() {
            let target = workspace.target.join("checks/platforms");
            let source = toolchain::library_source(workspace)?;
            check = cuprobe_build::build_std(check, "std", &source).arg("--target-dir").arg(target);
        }
        check.run()?;
    }
    Ok(())
}
