//! Compiling the kernels with rustc's own NVPTX back end.

use anyhow::{Context, Result};
use xshell::{Cmd, Shell, cmd};

use super::Compiled;
use crate::toolchain::{self, Toolchain};
use crate::workspace::Workspace;

/// The flags that decide what code comes out, and so are part of the fingerprint.
pub(super) const FLAGS: [&str; 4] = [
    // PTX 7.0 for sm_70 loads on every CUDA 11 driver.
    "-Ctarget-cpu=sm_70",
    "-Ctarget-feature=+ptx70",
    // A panic becomes a bare trap, which keeps formatting code and file paths out of the PTX.
    "-Zunstable-options",
    "-Cpanic=immediate-abort",
];

const PROFILE: [(&str, &str); 4] = [
    ("CARGO_PROFILE_RELEASE_LTO", "fat"),
    ("CARGO_PROFILE_RELEASE_CODEGEN_UNITS", "1"),
    ("CARGO_PROFILE_RELEASE_OPT_LEVEL", "3"),
    ("CARGO_PROFILE_RELEASE_DEBUG", "false"),
];

/// Compiles the kernels crate with these Cargo features.
pub(crate) fn compile(workspace: &Workspace, features: &str) -> Result<Compiled> {
    let sh = workspace.shell()?;
    eprintln!("Compiling the kernels to PTX");
    // A new path each time makes Cargo run rustc, so the file is never left from another build.
    // The shell's own temporary folders would not do: every process numbers them from 0.
    let directory = tempfile::tempdir()?;
    let output = directory.path().join("kernels.ptx");
    device_cargo(workspace, &sh, "rustc")?
        .args(["--quiet", "--features", features, "--crate-type=staticlib", "--"])
        // The host build shows the kernels' warnings; this would add only that `ptx70` is unstable.
        .arg("--allow=warnings")
        .arg(format!("--emit=asm={}", output.display()))
        .quiet()
        .run()
        .ok()
        .context("the kernels do not compile for the GPU; see the errors above")?;

    let compiler = format!("rustc {}", Toolchain::current(&sh)?.version);
    Ok(Compiled { compiler, code: sh.read_file(output)? })
}

/// `cargo VERB` for the kernels crate on the GPU target.
pub(crate) fn device_cargo<'a>(
    workspace: &Workspace,
    sh: &'a Shell,
    verb: &str,
) -> Result<Cmd<'a>> {
    let target = workspace.target.join("kernels");
    let cargo = cmd!(sh, "cargo {verb} --package cuprobe-kernels --lib --release")
        .args(["--target=nvptx64-nvidia-cuda", "--target-dir"])
        .arg(target)
        // This form outranks any flags that the user has set for the host.
        .env("CARGO_ENCODED_RUSTFLAGS", FLAGS.join("\x1f"))
        .envs(PROFILE);
    toolchain::building_std(workspace, cargo, "core")
}
