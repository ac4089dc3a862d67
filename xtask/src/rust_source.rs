//! Getting the source of Rust's standard library, from which `core` is built for the GPU.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use xshell::cmd;

use crate::workspace::Workspace;

const LIBRARY: &str = "lib/rustlib/src/rust/library";

/// The standard library's `library` folder, which is fetched if this toolchain lacks it.
pub(crate) fn find_or_fetch(workspace: &Workspace) -> Result<PathBuf> {
    let sh = workspace.shell()?;
    let version = cmd!(sh, "rustc --version").read()?;
    let version = version.split(' ').nth(1).context("rustc printed no version")?;
    let in_toolchain = Path::new(&cmd!(sh, "rustc --print sysroot").read()?).join(LIBRARY);
    let prefix = workspace.target.join(format!("rust-src-{version}"));
    let found = || {
        [in_toolchain.clone(), prefix.join(LIBRARY)]
            .into_iter()
            .find(|library| library.join("core/Cargo.toml").is_file())
    };

    let installers = [
        cmd!(sh, "rustup component add rust-src"),
        cmd!(sh, "micromamba create -qy -p {prefix} -c conda-forge --no-deps rust-src={version}"),
    ];
    let mut failures = String::new();
    for installer in installers {
        if found().is_none()
            && let Err(error) = installer.run()
        {
            failures += &format!("\n  {error}");
        }
    }
    match found() {
        Some(library) => Ok(library),
        None => bail!(
            "compiling kernels needs rust-src for Rust {version}, which could not be fetched:\
             {failures}\nInstall it the way that you installed Rust, so that {} exists.",
            in_toolchain.display()
        ),
    }
}
