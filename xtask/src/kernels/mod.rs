//! `cargo xtask kernels`: compiles the kernels to PTX.

mod rustc;
mod stamp;

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use crate::workspace::Workspace;

pub(crate) use rustc::device_cargo;

/// The committed PTX, which the binary embeds.
pub(crate) const PTX: &str = "gpu-kernels/kernels.ptx";

pub(crate) fn run(workspace: &Workspace, mut arguments: pico_args::Arguments) -> Result<()> {
    if arguments.contains("--check") { check(workspace) } else { build(workspace) }
}

/// Fails unless the committed PTX was compiled from the sources as they are now.
pub(crate) fn check(workspace: &Workspace) -> Result<()> {
    ensure!(
        is_current(workspace)?,
        "{PTX} does not match the kernels' sources; run `cargo xtask kernels` and commit it"
    );
    Ok(())
}

/// Compiles the committed PTX again if its sources have changed.
pub(crate) fn refresh(workspace: &Workspace) -> Result<()> {
    if is_current(workspace)? { Ok(()) } else { build(workspace) }
}

fn is_current(workspace: &Workspace) -> Result<bool> {
    let ptx = std::fs::read_to_string(workspace.root.join(PTX)).unwrap_or_default();
    Ok(stamp::matches(&ptx, &stamp::sources(&workspace.root)?))
}

fn build(workspace: &Workspace) -> Result<()> {
    let compiled = rustc::compile(workspace)?;
    save(workspace, &compiled, &workspace.root.join(PTX))
}

/// What a compiler made of the kernels.
struct Compiled {
    /// The compiler's name and version.
    compiler: String,
    code: String,
}

fn save(workspace: &Workspace, compiled: &Compiled, path: &Path) -> Result<()> {
    // Nothing links this PTX, so the driver would refuse the whole module for one such call.
    if let Some(line) = compiled.code.lines().find(|line| line.starts_with(".extern .func")) {
        bail!(
            "a kernel calls a function that does not exist on the GPU:\n  {line}\n\
             128-bit division and slice comparison are the usual causes; write them out by hand."
        );
    }
    let entries = compiled.code.matches(".entry ").count();
    ensure!(entries > 0, "{} made PTX without any kernel in it", compiled.compiler);

    let text = stamp::apply(&compiled.code, &compiled.compiler, &stamp::sources(&workspace.root)?);
    // Rewriting the same text would make Cargo rebuild everything that embeds it.
    if std::fs::read_to_string(path).ok().as_ref() != Some(&text) {
        std::fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))?;
    }
    eprintln!("{entries} kernels in {} ({})", path.display(), compiled.compiler);
    Ok(())
}
