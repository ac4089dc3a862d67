//! The one call that a kernel crate's build script makes.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result};
use xshell::Shell;

use crate::Build;

/// Names the standard library's source, for a toolchain that cannot install `rust-src`.
const LIBRARY_VARIABLE: &str = "CUPROBE_RUST_SRC";

/// What compiles the kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compiler {
    /// rustc's own back end, which needs only the `rust-src` component.
    Rustc,
    /// rust-cuda, which has to be set up first: see [`Build::rust_cuda`].
    RustCuda,
}

/// Compiles the calling package's library to PTX, for `cuprobe_device::include_images!()`.
///
/// Call it from `build.rs`. If the kernels cannot be compiled, it fails the build with the reason.
pub fn embed(compiler: Compiler) {
    embed_with(compiler, |build| build);
}

/// As [`embed`], with a [`Build`] that `change` has adjusted. Crates that give it the same
/// `target_folder` compile `core` only once between them.
pub fn embed_with(compiler: Compiler, change: impl FnOnce(Build) -> Build) {
    // Compiling the package for the GPU runs its build script again.
    if env::var("CARGO_CFG_TARGET_ARCH").is_ok_and(|arch| arch == "nvptx64") {
        return;
    }
    if let Err(error) = write_images(compiler, change) {
        // Cargo shows a script's standard error, which has rustc's messages, only if it fails.
        eprintln!("error: {error:#}");
        std::process::exit(1);
    }
}

fn write_images(compiler: Compiler, change: impl FnOnce(Build) -> Build) -> Result<()> {
    let variable = |name| {
        env::var(name).with_context(|| format!("cannot read {name}; call this from a build.rs"))
    };
    let out = PathBuf::from(variable("OUT_DIR")?);
    let build = change(Build {
        package: variable("CARGO_PKG_NAME")?,
        folder: variable("CARGO_MANIFEST_DIR")?.into(),
        target_folder: out.join("target"),
        features: variable("CARGO_CFG_FEATURE")?,
        library_source: env::var_os(LIBRARY_VARIABLE).map(PathBuf::from),
    });
    println!("cargo::rerun-if-env-changed={LIBRARY_VARIABLE}");
    // `#[kernel]` expands to a macro of the inventory crate, which names this system.
    println!("cargo::rustc-check-cfg=cfg(target_os, values(\"qnx\"))");
    let sh = Shell::new()?;
    let (images, sources) = match compiler {
        Compiler::Rustc => (build.rustc()?, sources(&sh, &build)?),
        // Cargo always runs a script that depends on a file that does not exist.
        Compiler::RustCuda => (build.rust_cuda()?, vec![out.join("always")]),
    };
    let lock_file = build.folder.ancestors().map(|up| up.join("Cargo.lock")).find(|it| it.exists());
    for file in sources.into_iter().chain(lock_file).chain([build.folder.join("Cargo.toml")]) {
        println!("cargo::rerun-if-changed={}", file.display());
    }

    let mut list = String::new();
    for image in images {
        let file = out.join(format!("kernels.{}.ptx", image.target.name));
        sh.write_file(&file, format!("// compiler: {}\n{}", image.compiler, image.code))?;
        list += &format!("include_str!({file:?}),");
    }
    Ok(sh.write_file(out.join("images.rs"), format!("&[{list}]\n"))?)
}

/// The files that went into the PTX, those of path dependencies too, from Cargo's dep-info file.
fn sources(sh: &Shell, build: &Build) -> Result<Vec<PathBuf>> {
    let built = sh.read_dir(build.target_folder.join("nvptx64-nvidia-cuda/release"))?;
    // Other packages may build in the folder too, and a library need not have its package's name.
    let rules = built.iter().filter(|file| file.extension().is_some_and(|ending| ending == "d"));
    let lists = rules.filter_map(|file| Some(prerequisites(&sh.read_file(file).ok()?)));
    let is_own = |files: &Vec<PathBuf>| files.iter().any(|file| file.starts_with(&build.folder));
    let own = lists.filter(is_own).reduce(|one, other| [one, other].concat());
    own.context("Cargo wrote no dep-info file")
}

/// What a Makefile rule, `TARGET: FILE FILE`, depends on.
fn prerequisites(rule: &str) -> Vec<PathBuf> {
    let rule = rule.trim_end().replace("\\ ", "\0");
    rule.split(' ').skip(1).map(|file| file.replace('\0', " ").into()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_with_spaces_stay_whole() {
        let found = prerequisites("/my\\ crate/libk.a: /my\\ crate/lib.rs C:\\k\\b.rs\n");
        assert_eq!(found, ["/my crate/lib.rs", "C:\\k\\b.rs"].map(PathBuf::from));
    }
}
