//! What to compile, and what comes of it.

use std::env;
use std::path::PathBuf;

use anyhow::Result;
use xshell::Shell;

use crate::{Target, ptx};

/// A crate of kernels to compile, with [`rustc`](Self::rustc) or [`rust_cuda`](Self::rust_cuda).
#[derive(Clone, Debug, Default)]
pub struct Build {
    /// The package's name.
    pub package: String,
    /// The absolute path of the folder that holds its `Cargo.toml`.
    pub folder: PathBuf,
    /// The absolute path of a Cargo target folder that no running Cargo is using.
    pub target_folder: PathBuf,
    /// The features to enable, separated by commas. The default features are not implied.
    pub features: String,
    /// The standard library's source, where that is not the toolchain's `rust-src` component.
    pub library_source: Option<PathBuf>,
}

/// The PTX of one crate for one target.
#[derive(Clone, Debug)]
pub struct Image {
    /// The architecture that it was compiled for.
    pub target: Target,
    /// The compiler's name and version.
    pub compiler: String,
    /// The PTX text.
    pub code: String,
}

impl Build {
    /// A shell in the package's folder, without the settings that are meant for the host's build.
    pub(crate) fn shell(&self) -> Result<Shell> {
        let sh = Shell::new()?;
        sh.change_dir(&self.folder);
        // Sharing either folder with the Cargo that runs a build script would wait for its lock.
        sh.set_var("CARGO_TARGET_DIR", &self.target_folder);
        sh.set_var("CARGO_BUILD_BUILD_DIR", &self.target_folder);
        // Under `cargo clippy` this would lint the kernels in place of compiling them.
        sh.set_var("RUSTC_WORKSPACE_WRAPPER", "");
        Ok(sh)
    }
}

/// Compiles the baseline and then each other target that a kernel names, and checks the images.
pub(crate) fn every_target(compile: impl Fn(Target) -> Result<Image>) -> Result<Vec<Image>> {
    let mut images = vec![compile(Target::BASELINE)?];
    for target in ptx::other_targets(&images[0].code)? {
        images.push(compile(target)?);
    }
    ptx::check(&images)?;
    Ok(images)
}

/// Runs the Cargo that started this program, without the variables that describe the host's build.
pub(crate) fn cargo(sh: &Shell) -> xshell::Cmd<'_> {
    const HOST_SETTINGS: [&str; 5] =
        ["CARGO_CFG_", "CARGO_ENCODED_RUSTFLAGS", "CARGO_FEATURE_", "CARGO_PROFILE_", "RUSTFLAGS"];
    env::vars_os()
        .map(|(name, _)| name)
        .filter(|name| HOST_SETTINGS.iter().any(|start| name.to_string_lossy().starts_with(start)))
        .fold(sh.cmd(env::var_os("CARGO").unwrap_or("cargo".into())), |cargo, name| {
            cargo.env_remove(name)
        })
}
