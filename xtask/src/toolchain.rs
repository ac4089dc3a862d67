//! The Rust toolchain in use, and the source of its standard library.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use xshell::{Cmd, Shell, cmd};

use crate::workspace::Workspace;

const LIBRARY: &str = "lib/rustlib/src/rust/library";

/// The Rust that the user's environment gives.
pub(crate) struct Toolchain {
    pub(crate) version: String,
    pub(crate) sysroot: PathBuf,
}

impl Toolchain {
    pub(crate) fn current(sh: &Shell) -> Result<Self> {
        let banner = cmd!(sh, "rustc --version").read()?;
        let version = banner.split(' ').nth(1).context("rustc printed no version")?.to_owned();
        Ok(Self { version, sysroot: cmd!(sh, "rustc --print sysroot").read()?.into() })
    }

    /// Where its `rust-src` component is, if it is installed.
    pub(crate) fn library(&self) -> PathBuf {
        self.sysroot.join(LIBRARY)
    }
}

/// Makes a `cargo` command build `crates` of the standard library, for a target that lacks them.
pub(crate) fn building_std<'a>(
    workspace: &Workspace,
    cargo: Cmd<'a>,
    crates: &str,
) -> Result<Cmd<'a>> {
    Ok(cargo
        .arg(format!("-Zbuild-std={crates}"))
        // This is unstable, as the kernel ABI is; the pinned toolchain keeps both still.
        .env("RUSTC_BOOTSTRAP", "1")
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", library_source(workspace)?))
}

/// The standard library's source, which is fetched if this toolchain lacks it.
fn library_source(workspace: &Workspace) -> Result<PathBuf> {
    let sh = workspace.shell()?;
    let toolchain = Toolchain::current(&sh)?;
    let (version, in_toolchain) = (&toolchain.version, toolchain.library());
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
