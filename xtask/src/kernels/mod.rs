//! `cargo xtask kernels`: compiles the kernels to PTX.

mod rust_cuda;
mod rustc;
mod stamp;

use std::path::Path;

use anyhow::{Result, bail, ensure};
use pico_args::Arguments;

use crate::usage::{self, BadUsage};
use crate::workspace::Workspace;

pub(crate) use rustc::{compile, device_cargo};

/// The committed PTX, which the binary embeds.
pub(crate) const PTX: &str = "gpu-kernels/kernels.ptx";

/// The functions that PTX may call without defining.
const DRIVER_FUNCTIONS: [&str; 4] = [" vprintf", " malloc", " free", " __assertfail"];

pub(crate) fn run(workspace: &Workspace, mut arguments: Arguments) -> Result<()> {
    let only_check = arguments.contains("--check");
    let compiler: Option<String> = arguments.opt_value_from_str("--compiler")?;
    usage::finish(arguments)?;
    match (compiler.as_deref().unwrap_or("rustc"), only_check) {
        ("rustc", true) => check(workspace),
        ("rustc", false) => build(workspace),
        ("rust-cuda", false) => {
            let path = workspace.target.join("rust-cuda/kernels.ptx");
            save(workspace, &rust_cuda::compile(workspace)?, &path)?;
            eprintln!("Run it with `cargo xtask bench kernels --ptx {}`", path.display());
            Ok(())
        }
        ("rust-cuda", true) => {
            bail!(BadUsage("--check is for the committed PTX, which comes from rustc".into()))
        }
        (other, _) => {
            bail!(BadUsage(format!("the compilers are rustc and rust-cuda, not {other:?}")))
        }
    }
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
    save(workspace, &compile(workspace, "")?, &workspace.root.join(PTX))
}

/// What a compiler made of the kernels.
pub(crate) struct Compiled {
    /// The compiler's name and version.
    compiler: String,
    pub(crate) code: String,
}

fn save(workspace: &Workspace, compiled: &Compiled, path: &Path) -> Result<()> {
    // Nothing links this PTX, so the driver would refuse the whole module for one such call.
    let is_unresolved = |line: &&str| {
        line.starts_with(".extern .func")
            && !DRIVER_FUNCTIONS.iter().any(|name| line.ends_with(name))
    };
    if let Some(line) = compiled.code.lines().find(is_unresolved) {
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
        workspace.shell()?.write_file(path, text)?;
    }
    eprintln!("{entries} kernels in {} ({})", path.display(), compiled.compiler);
    Ok(())
}
