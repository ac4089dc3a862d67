//! The two ways to get `cuprobe` without a checkout, each tried as a user would.

use std::env::consts;
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use flate2::read::GzDecoder;
use xshell::{Shell, TempDir, cmd};

use super::{Skipped, need, scratch};
use crate::dist::OldGlibc;
use crate::workspace::{Workspace, files_under};
use crate::{dist, product};

/// A scenario that launches kernels, so that a binary without its PTX would fail.
const SCENARIO: &str = "kernels/transpose";

/// Optimising the archives would add minutes, and they are linked in the same way without it.
const PROFILE: &str = "dev";

pub(super) fn from_git(workspace: &Workspace) -> Result<()> {
    let sh = scratch::copy_of(workspace)?;
    cmd!(sh, "git init --quiet").run()?;
    cmd!(sh, "git add --all").run()?;
    cmd!(sh, "git -c user.name=xtask -c user.email=xtask -c commit.gpgsign=false")
        .args(["commit", "--quiet", "--no-verify", "--message=Copy the checkout"])
        .run()?;

    let root = sh.create_temp_dir()?;
    let path = sh.current_dir().display().to_string().replace('\\', "/");
    let url = format!("file:///{}", path.trim_start_matches('/'));
    cmd!(sh, "cargo install --git {url} cuprobe --locked --debug --root").arg(root.path()).run()?;
    try_out(workspace, &root.path().join("bin"))
}

pub(super) fn from_archive(workspace: &Workspace) -> Result<()> {
    let (_unpacked, folder) = unpack(&dist::build(workspace, consts::ARCH, PROFILE, None)?)?;
    try_out(workspace, &folder)?;
    if cfg!(target_os = "linux") {
        try_on_old_glibc(workspace, &folder, consts::ARCH, None)?;
    }
    Ok(())
}

pub(super) fn from_arm_archive(workspace: &Workspace) -> Result<()> {
    let qemu = need("qemu-aarch64")?;
    OldGlibc::fetch(workspace, "aarch64").map_err(|error| Skipped(format!("{error:#}")))?;
    let native = product::of_tests(workspace, "cuprobe")?;
    let (_unpacked, folder) = unpack(&dist::build(workspace, "aarch64", PROFILE, Some(native))?)?;
    try_on_old_glibc(workspace, &folder, "aarch64", Some(qemu))
}

/// Judges and compares the archive's own results, with the oldest glibc that it is meant for.
fn try_on_old_glibc(
    workspace: &Workspace,
    folder: &Path,
    arch: &str,
    emulator: Option<PathBuf>,
) -> Result<()> {
    let glibc = OldGlibc::fetch(workspace, arch).map_err(|error| Skipped(format!("{error:#}")))?;
    let sh = Shell::new()?;
    sh.change_dir(folder);
    let launcher = Vec::from_iter(emulator.into_iter().chain(glibc.loader()?));
    let (program, arguments) = (&launcher[0], &launcher[1..]);
    for (verb, expected) in [("check h100", "Pass"), ("compare h100 h200", "triad")] {
        let command = cmd!(sh, "{program} {arguments...} ./cuprobe").env_remove("CUPROBE_RESULTS");
        let printed = command.args(verb.split(' ')).read()?;
        ensure!(printed.contains(expected), "`cuprobe {verb}` lacks {expected}\n{printed}");
    }
    Ok(())
}

/// Unpacks an archive and checks its contents. Returns the folder to keep, and the one in it.
fn unpack(archive: &Path) -> Result<(TempDir, PathBuf)> {
    let sh = Shell::new()?;
    let unpacked = sh.create_temp_dir()?;
    tar::Archive::new(GzDecoder::new(File::open(archive)?)).unpack(unpacked.path())?;

    let folder = sh.read_dir(unpacked.path())?.pop().context("the archive is empty")?;
    for expected in ["README.md", "LICENSE-MIT", "docs/writing-a-kernel.md", "completions/_cuprobe"]
    {
        ensure!(folder.join(expected).is_file(), "the archive lacks {expected}");
    }
    for file in files_under(&folder)? {
        let is_library = file.extension().is_some_and(|end| end == consts::DLL_EXTENSION);
        ensure!(!is_library, "the archive must not ship {}", file.display());
    }
    Ok((unpacked, folder))
}

/// Benches over the simulator, reports and compares, in an empty folder outside the checkout.
fn try_out(workspace: &Workspace, installed: &Path) -> Result<()> {
    let cuprobe = installed.join(format!("cuprobe{}", consts::EXE_SUFFIX));
    let sh = Shell::new()?;
    let elsewhere = sh.create_temp_dir()?;
    sh.change_dir(elsewhere.path());
    sh.set_var("CUPROBE_DRIVER", product::simulator_of_tests(workspace)?);

    for label in ["before", "after"] {
        cmd!(sh, "{cuprobe} bench {SCENARIO} --quick --label {label} --out {label}.json").read()?;
    }
    for (verb, expected) in [
        (&["--version"][..], env!("CARGO_PKG_VERSION")),
        (&["report", "before.json"], SCENARIO),
        (&["compare", "before.json", "after.json", "--format", "csv"], SCENARIO),
    ] {
        let printed = cmd!(sh, "{cuprobe} {verb...}").read()?;
        ensure!(printed.contains(expected), "`cuprobe {}` lacks {expected}\n{printed}", verb[0]);
    }
    if cfg!(target_os = "linux") {
        let bench = ["bench", SCENARIO, "--quick", "--out", "watched.json"];
        let report = cmd!(sh, "{cuprobe} watch -- {cuprobe} {bench...}").read_stderr()?;
        ensure!(report.contains("CUDA calls"), "`cuprobe watch` saw no CUDA call\n{report}");
    }
    Ok(())
}
