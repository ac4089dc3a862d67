//! Compiling kernels with rust-cuda, using the `cargo` and `rustc` of the user's environment.
//!
//! rust-cuda needs its own toolchain and the user's `[patch]`, so two small packages are written to
//! the target folder, each a workspace of its own. `device` is the kernels as a cdylib, and
//! `builder` gives that to `cuda_builder` and prints the PTX.

use std::env;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use xshell::Shell;

use crate::build::{cargo, every_target};
use crate::{Build, Image, Target, Toolchain, Toolkit, copies, ptx};

/// The Cargo configuration, in the kernels' folder, that points at the user's rust-cuda.
const PATCH: &str = "rust-cuda/.cargo/config.toml";

/// cuda_std accepts any later glam, and does not compile with all of them.
const GLAM: &str = "0.30.10";

/// The slow crates under the device API. They make no call of it, so they need none of our flags.
const LIBRARIES: [&str; 8] =
    ["alloc", "compiler_builtins", "core", "glam", "half", "libm", "vek", "zerocopy"];

/// rust-cuda optimises with LLVM 7, and then with NVVM. LLVM 7 copies assembly into branches, and calls
/// that it has not inlined, and takes no option against that. So this leaves all the work to NVVM.
const NO_COPIES: &[&str] = &["-Cno-prepopulate-passes"];

impl Build {
    /// Compiles with rust-cuda: the baseline first, then each other target that a kernel names. The
    /// baseline's kernels are compiled for `sm_75`, since CUDA 13 has nothing older.
    ///
    /// The package needs a `cuda-std` feature that enables `cuprobe-device`'s. An error lists whatever
    /// is not set up.
    pub fn rust_cuda(&self) -> Result<Vec<Image>> {
        let sh = self.shell()?;
        let toolchain = Toolchain::current(&sh)?;
        sh.change_dir(sh.create_dir(&self.target_folder)?);
        self.write_packages(&sh)?;
        self.set_up(&sh, &toolchain)?;

        let compiler = format!("rust-cuda (rustc {})", toolchain.version);
        every_target(|target| {
            copies::avoid_with(NO_COPIES, |flags| {
                let code = self.rust_cuda_with(&sh, target, flags)?;
                Ok(Image { target, compiler: compiler.clone(), code })
            })
        })
    }

    /// Compiles the kernels of one target once, with these flags for rustc.
    fn rust_cuda_with(&self, sh: &Shell, target: Target, flags: &[&str]) -> Result<String> {
        let code = cargo(sh)
            .args(["run", "--quiet", "--release", "--manifest-path=builder/Cargo.toml"])
            .arg("--features=cuda_builder/rustc_codegen_nvvm")
            .env("CUPROBE_NVVM_ARCHITECTURE", architecture(target))
            .env("CUPROBE_CARGO_ARGUMENTS", self.cargo_arguments(target, flags).join("\n"))
            // `#[kernel]` reads this, to leave out the kernels of other targets.
            .env("CUPROBE_KERNEL_TARGET", target.name)
            .read()
            .ok()
            .with_context(|| {
                format!(
                    "rust-cuda failed for {}; see the errors above. Its back end needs LLVM 7, \
                     libclang and the nightly that it pins, and a CUDA toolkit that has the target",
                    target.name
                )
            })?;
        ensure!(
            !code.is_empty(),
            "this rust-cuda has no target for {}. Take it out of the kernels' `targets`, or use a \
             later rust-cuda, or rustc.",
            target.name
        );
        Ok(ptx::with_unaligned_barriers(&ptx::with_launch_bounds(&code)) + "\n")
    }

    /// The arguments of the Cargo that cuda_builder starts for the kernels.
    fn cargo_arguments(&self, target: Target, flags: &[&str]) -> Vec<String> {
        // The builder's Cargo has its own folders locked while it waits for this one. An argument
        // outranks the variables that would be inherited, and any configuration file.
        let folder = self.target_folder.join("kernels");
        let folders = ["target-dir", "build-dir"].map(|key| format!("build.{key}={folder:?}"));

        // cuda_builder sets RUSTFLAGS itself, so ours go in the profile. It names its own features
        // `compute_80` and so on, and kernels ask for rustc's.
        let features = Vec::from_iter(target.features().map(|name| format!("+{name}"))).join(",");
        let features = format!("-Ctarget-feature={features}");
        let own = format!("rustflags={:?}", [&[&*features], flags].concat());
        let exempt = LIBRARIES.map(|name| format!("package.{name}.rustflags=[]"));
        // With several units, LLVM 7 could not inline from one into another.
        let profile = [own, "build-override.rustflags=[]".into(), "codegen-units=1".into()];
        let profile = profile.into_iter().chain(exempt).map(|it| format!("profile.release.{it}"));

        let settings = folders.into_iter().chain(profile);
        settings.map(|it| format!("--config={it}")).chain(["-Zprofile-rustflags".into()]).collect()
    }

    /// Gives the shell what rust-cuda needs, or lists all that is missing.
    fn set_up(&self, sh: &Shell, toolchain: &Toolchain) -> Result<()> {
        let toolkit = Toolkit::find();
        let mut missing = missing_from_toolchain(sh, toolchain)?;
        missing.extend(missing_from_toolkit(toolkit.as_ref()));
        for (package, dependency) in [("builder", "cuda_builder"), ("device", "cuda_std")] {
            let _inside = sh.push_dir(package);
            cargo(sh).args(["update", "--quiet", "--workspace"]).quiet().run()?;
            if cargo(sh).args(["pkgid", dependency]).read()?.starts_with("registry+") {
                missing.push(format!(
                    "{dependency} is the published release, which is too old; patch it to a current \
                     rust-cuda in {}",
                    self.folder.join(PATCH).display()
                ));
            }
        }
        let (Some(toolkit), []) = (toolkit, &missing[..]) else {
            bail!(
                "rust-cuda is not set up:\n  - {}\ncuprobe's docs/rust-cuda.md has the steps.",
                missing.join("\n  - ")
            );
        };

        sh.set_var("CUDA_PATH", &toolkit.root);
        add_to_loader_path(sh, &toolkit.root.join("nvvm"))?;
        // What matters is that the back end was written for this Rust, and not its channel.
        sh.set_var("RUSTC_BOOTSTRAP", "1");

        let _inside = sh.push_dir("device");
        let glam = cargo(sh).args(["pkgid", "glam"]).ignore_stderr().read();
        if glam.is_ok_and(|id| !id.ends_with(GLAM)) {
            cargo(sh).args(["update", "--quiet", "glam", "--precise", GLAM]).quiet().run()?;
        }
        Ok(())
    }

    fn write_packages(&self, sh: &Shell) -> Result<()> {
        let manifest = |name: &str, rest: &str| {
            let head = format!("[workspace]\n[package]\nname = \"cuprobe-rust-cuda-{name}\"");
            sh.write_file(
                format!("{name}/Cargo.toml"),
                format!("{head}\nedition = \"2024\"\n{rest}\n"),
            )
        };
        manifest("builder", "[build-dependencies]\ncuda_builder = \"0.3\"")?;
        sh.write_file("builder/build.rs", include_str!("../rust-cuda/build.rs"))?;
        sh.write_file("builder/src/main.rs", include_str!("../rust-cuda/main.rs"))?;

        let Self { package, folder, .. } = self;
        let features: Vec<_> = self.features.split_terminator(',').chain(["cuda-std"]).collect();
        let device = format!(
            "[lib]\ncrate-type = [\"cdylib\", \"rlib\"]\n[dependencies.kernels]\n\
             package = {package:?}\npath = {folder:?}\n\
             default-features = false\nfeatures = {features:?}"
        );
        manifest("device", &device)?;
        sh.write_file("device/src/lib.rs", "pub use kernels::*;\n")?;

        let patch = folder.join(PATCH);
        let patch = if patch.exists() { sh.read_file(patch)? } else { String::new() };
        Ok(sh.write_file(".cargo/config.toml", patch)?)
    }
}

/// NVVM's name for the architecture that a target's kernels are compiled for.
fn architecture(target: Target) -> String {
    let name = if target == Target::BASELINE { "sm_75" } else { target.name };
    name.replace("sm_", "compute_")
}

fn missing_from_toolchain(sh: &Shell, toolchain: &Toolchain) -> Result<Vec<String>> {
    let version = &toolchain.version;
    let libraries = sh.read_dir(&toolchain.host_libraries)?;
    let has_rustc_dev =
        libraries.iter().any(|file| file.to_string_lossy().contains("rustc_middle"));
    Ok([("rustc-dev", has_rustc_dev), ("rust-src", toolchain.library_source().is_ok())]
        .into_iter()
        .filter(|(_, present)| !present)
        .map(|(name, _)| {
            format!(
                "Rust {version} lacks {name}; use the nightly that rust-cuda pins, as in \
                 `cargo +NIGHTLY ...`, and give it that with `rustup component add`"
            )
        })
        .collect())
}

fn missing_from_toolkit(toolkit: Option<&Toolkit>) -> Option<String> {
    let Some(Toolkit { root }) = toolkit else { return Some(Toolkit::MISSING.to_owned()) };
    (!root.join("include/cuda.h").is_file()).then(|| {
        format!(
            "the CUDA toolkit in {} has no include/cuda.h, where rust-cuda looks for it (conda \
             keeps it under targets/); set CUDA_PATH to a toolkit from NVIDIA's installer",
            root.display()
        )
    })
}

/// rust-cuda's back end loads libnvvm, which no installer puts on the loader's path.
fn add_to_loader_path(sh: &Shell, nvvm: &Path) -> Result<()> {
    let (variable, folders): (_, &[_]) =
        if cfg!(windows) { ("PATH", &["bin", "bin/x64"]) } else { ("LD_LIBRARY_PATH", &["lib64"]) };
    let inherited = env::var_os(variable);
    let all = folders
        .iter()
        .map(|folder| nvvm.join(folder))
        .chain(inherited.iter().flat_map(env::split_paths));
    sh.set_var(variable, env::join_paths(all)?);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_toolkit_laid_out_by_conda_is_refused() {
        let (sh, root) = (Shell::new().unwrap(), tempfile::tempdir().unwrap());
        let toolkit = Toolkit { root: root.path().into() };
        sh.write_file(root.path().join("targets/x86_64-linux/include/cuda.h"), "").unwrap();
        assert!(missing_from_toolkit(Some(&toolkit)).unwrap().contains("no include/cuda.h"));
        sh.write_file(root.path().join("include/cuda.h"), "").unwrap();
        assert_eq!(missing_from_toolkit(Some(&toolkit)), None);
    }
}
