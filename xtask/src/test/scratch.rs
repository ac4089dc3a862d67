//! A copy of the checkout that a check may change.

use std::path::PathBuf;

use anyhow::{Result, bail};
use xshell::{Shell, cmd};

use super::{Skipped, need};
use crate::workspace::Workspace;

/// Copies what git tracks or would add, edits included, and returns a shell in the copy.
///
/// Cargo cannot tell a copy's packages from the originals, so copies build in a target directory of
/// their own. They use the dev profile there, which keeps the checks short.
pub(super) fn copy_of(workspace: &Workspace) -> Result<Shell> {
    let (sh, git) = (workspace.shell()?, need("git")?);
    if !sh.path_exists(".git") {
        bail!(Skipped("this is not a git checkout".to_owned()));
    }
    // Always the same place, since Cargo rebuilds less when paths stay.
    let copy = folder(workspace).join("tree");
    sh.remove_path(&copy)?;
    let files = cmd!(sh, "{git} ls-files -z --cached --others --exclude-standard").read()?;
    for file in files.split('\0').filter(|file| workspace.root.join(file).is_file()) {
        sh.write_file(copy.join(file), sh.read_binary_file(file)?)?;
    }
    sh.change_dir(copy);
    sh.set_var("CARGO_TARGET_DIR", folder(workspace).join("target"));
    sh.set_var("CARGO_INCREMENTAL", "0");
    sh.set_var("CUPROBE_PROFILE", "dev");
    // Only dependencies may carry over: `cargo install --git` would take an earlier copy's build as
    // its own, without looking at a source file.
    cmd!(sh, "cargo clean --quiet --workspace").run()?;
    Ok(sh)
}

fn folder(workspace: &Workspace) -> PathBuf {
    workspace.target.join("checks")
}
