//! Compiling kernels with rustc's own NVPTX back end.

use std::time::UNIX_EPOCH;

use anyhow::{Context, Result};
use xshell::{Cmd, Shell};

use crate::{Build, Image, Target, Toolchain, build, build_std, copies, lines, ptx};

/// A panic becomes a bare trap, which keeps formatting code and file paths out of the PTX.
///
/// The last flag keeps LLVM from copying a short block into the branches around it. It does that
/// before inlining, when it cannot know that a call holds a barrier. [`copies`] deals with the copies
/// that rustc makes itself.
const FLAGS: [&str; 3] = [
    "-Zunstable-options",
    "-Cpanic=immediate-abort",
    "-Cllvm-args=-simplifycfg-max-small-block-size=0",
];

/// LLVM would merge the stores that end the arms of a branch into one, through a choice of address. For
/// the `Some` and the `None` of an iterator such as `zip`, that keeps the item in local memory.
const NO_SINKING: &str = "-Cllvm-args=-sink-common-insts=false";

const PROFILE: [(&str, &str); 4] = [
    ("CARGO_PROFILE_RELEASE_LTO", "fat"),
    ("CARGO_PROFILE_RELEASE_CODEGEN_UNITS", "1"),
    ("CARGO_PROFILE_RELEASE_OPT_LEVEL", "3"),
    ("CARGO_PROFILE_RELEASE_DEBUG", "false"),
];

/// The crates under the device API. They make no call of it and do not ask for the target, and they are
/// slow to compile. So all targets share one build of them, which becomes PTX only after linking.
const LIBRARIES: [&str; 5] = ["core", "compiler_builtins", "half", "libm", "zerocopy"];

/// Cargo's arguments that give rustc this target and these flags for all of the GPU's crates but the
/// [`LIBRARIES`].
fn for_own_crates(Target { name, ptx_version }: Target, flags: &[&str]) -> Vec<String> {
    let config =
        |table: &str, flags: &[&str]| format!("--config=profile.{table}.rustflags={flags:?}");
    let target = [format!("-Ctarget-cpu={name}"), format!("-Ctarget-feature=+ptx{ptx_version}")];
    let own = [&[&*target[0], &target[1]], flags].concat();
    let exempt = LIBRARIES.into_iter().map(|name| format!("release.package.{name}"));
    let exempt = exempt.chain(["release.build-override".into()]).map(|table| config(&table, &[]));
    exempt.chain([config("release", &own), "-Zprofile-rustflags".into()]).collect()
}

impl Build {
    /// Compiles with rustc: the baseline first, then each other target that a kernel names.
    pub fn rustc(&self) -> Result<Vec<Image>> {
        build::every_target(|target| self.rustc_for(target))
    }

    /// Compiles the kernels of one target with rustc, which is kept from copying into branches any
    /// instruction that threads must execute together.
    pub fn rustc_for(&self, target: Target) -> Result<Image> {
        copies::avoid(|flags| self.rustc_with(target, flags))
    }

    /// Compiles them once, with these flags for the kernels' crate and the crates of its helpers.
    /// Nothing has checked the result, so it must not be run.
    pub fn rustc_with(&self, target: Target, flags: &[&str]) -> Result<Image> {
        let sh = self.shell()?;
        // A new path each time makes Cargo run rustc, so the file is never left from another build.
        let (directory, now) = (sh.create_temp_dir()?, UNIX_EPOCH.elapsed()?.as_nanos());
        let output = directory.path().join(format!("{now}.ptx"));
        self.device_cargo(&sh, "rustc", target, flags)?
            .args(["--quiet", "--crate-type=staticlib", "--"])
            .args(lines::FLAGS)
            .arg(NO_SINKING)
            .arg(format!("--emit=asm={}", output.display()))
            .quiet()
            .run()
            .ok()
            .context("the kernels do not compile for the GPU; see the errors above")?;

        let compiler = format!("rustc {}", Toolchain::current(&sh)?.version);
        let code = lines::annotated(&sh.read_file(output)?, |file| self.has_file(file));
        let code = ptx::with_unaligned_barriers(&ptx::with_launch_bounds(&code));
        Ok(Image { target, compiler, code })
    }

    /// Whether a file is the package's. rustc names those from the root of the workspace, and others in full.
    fn has_file(&self, file: &str) -> bool {
        let mut paths = self.folder.ancestors().map(|root| root.join(file));
        paths.any(|path| path.starts_with(&self.folder) && path.is_file())
    }

    /// Runs clippy over the crate as GPU code, with these arguments for its lints.
    pub fn clippy(&self, lints: &[&str]) -> Result<()> {
        let sh = self.shell()?;
        Ok(self.device_cargo(&sh, "clippy", Target::BASELINE, &[])?.arg("--").args(lints).run()?)
    }

    fn device_cargo<'a>(
        &self,
        sh: &'a Shell,
        verb: &str,
        target: Target,
        flags: &[&str],
    ) -> Result<Cmd<'a>> {
        let library = match &self.library_source {
            Some(library) => library.clone(),
            None => Toolchain::current(sh)?.library_source()?,
        };
        // The host's build shows the kernels' warnings.
        let common = FLAGS.into_iter().chain((verb == "rustc").then_some("--allow=warnings"));
        let cargo = build::cargo(sh)
            .args([verb, "--package", &self.package, "--lib", "--release"])
            .args(["--no-default-features", "--features", &self.features])
            .arg("--target=nvptx64-nvidia-cuda")
            .args(for_own_crates(target, flags))
            // This form reaches every dependency, and outranks the flags in Cargo's configuration.
            .env("CARGO_ENCODED_RUSTFLAGS", Vec::from_iter(common).join("\x1f"))
            // `#[kernel]` reads this, to leave out the kernels of other targets.
            .env("CUPROBE_KERNEL_TARGET", target.name)
            .envs(PROFILE);
        Ok(build_std(cargo, "core", &library))
    }
}
