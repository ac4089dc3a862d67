//! Building the product's packages, and handing this process over to the binary.

use std::env::{self, consts};
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use cargo_metadata::Message;
use xshell::{Cmd, Shell, cmd};

use crate::workspace::Workspace;

/// The Cargo profile of everything that the forwarded verbs build.
pub(crate) fn profile() -> String {
    env::var("CUPROBE_PROFILE").unwrap_or_else(|_| "release".to_owned())
}

/// Builds `cuprobe`, and prepares to run it in the user's directory with the checkout's results.
pub(crate) fn command(workspace: &Workspace) -> Result<Command> {
    let binary = artefact(build(&workspace.shell()?), &format!("cuprobe{}", consts::EXE_SUFFIX))?;
    let mut command = Command::new(binary);
    if env::var_os("CUPROBE_RESULTS").is_none() {
        command.env("CUPROBE_RESULTS", workspace.root.join("results"));
    }
    Ok(command)
}

/// Builds the library that stands in for the driver. Alone, it would get other features than
/// `cuprobe` does, and the kernels would be compiled a second time.
pub(crate) fn simulator(workspace: &Workspace) -> Result<PathBuf> {
    artefact(build(&workspace.shell()?).arg("--package=cuprobe-simulator"), &simulator_file())
}

/// The same library, built with the features of the tests, so that nothing is compiled twice.
pub(crate) fn simulator_of_tests(workspace: &Workspace) -> Result<PathBuf> {
    of_tests(workspace, &simulator_file())
}

/// A program or a library that is built for the tests.
pub(crate) fn of_tests(workspace: &Workspace, file_name: &str) -> Result<PathBuf> {
    let sh = crate::toolchain::shell(workspace)?;
    artefact(cmd!(sh, "cargo test --workspace --tests --locked --no-run"), file_name)
}

fn simulator_file() -> String {
    format!("{}cuprobe_simulator{}", consts::DLL_PREFIX, consts::DLL_SUFFIX)
}

fn build(sh: &Shell) -> Cmd<'_> {
    cmd!(sh, "cargo build --package=cuprobe --profile").arg(profile())
}

/// Runs a `cargo build`, with its progress on the terminal, and says where it put `file_name`.
pub(crate) fn artefact(build: Cmd, file_name: &str) -> Result<PathBuf> {
    let messages = build
        .arg("--message-format=json-render-diagnostics")
        .read()
        .ok()
        .with_context(|| format!("{file_name} did not build; see the errors above"))?;
    Message::parse_stream(messages.as_bytes())
        .flat_map(|message| match message {
            Ok(Message::CompilerArtifact(artifact)) => artifact.filenames,
            _ => Vec::new(),
        })
        .map(PathBuf::from)
        .find(|path| path.ends_with(file_name))
        .with_context(|| format!("Cargo did not say where it put {file_name}"))
}

/// Ends this process as `command` ends, and leaves Ctrl-C to it. Returns only if it cannot start.
pub(crate) fn become_process(command: &mut Command) -> Result<()> {
    let error = cfg_select! {
        unix => std::os::unix::process::CommandExt::exec(command),
        // The console sends Ctrl-C to the child as well, which saves its results by itself.
        _ => match command.status() {
            Ok(status) => std::process::exit(status.code().unwrap_or(1)),
            Err(error) => error,
        },
    };
    Err(error).with_context(|| format!("cannot start {}", command.get_program().display()))
}
