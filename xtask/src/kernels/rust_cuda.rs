//! Compiling the kernels with rust-cuda, using the `cargo` and `rustc` of the user's environment.

use anyhow::{Context, Result, bail};
use xshell::{Shell, cmd};

use super::Compiled;
use crate::toolchain::Toolchain;
use crate::toolkit::{self, Toolkit};
use crate::workspace::Workspace;

const GLUE: &str = "gpu-kernels/rust-cuda";

/// cuda_std accepts any later glam, and does not compile with all of them.
const GLAM: &str = "0.30.10";

pub(super) fn compile(workspace: &Workspace) -> Result<Compiled> {
    let sh = workspace.shell()?;
    sh.change_dir(GLUE);
    sh.set_var("CARGO_TARGET_DIR", workspace.target.join("rust-cuda"));
    let toolchain = Toolchain::current(&sh)?;
    let toolkit = Toolkit::find();

    let mut missing = missing_from_toolchain(&sh, &toolchain)?;
    missing.extend(toolkit.is_none().then(|| toolkit::MISSING.to_owned()));
    for (package, dependency) in [("builder", "cuda_builder"), ("device", "cuda_std")] {
        let _inside = sh.push_dir(package);
        cmd!(sh, "cargo update --quiet --workspace").quiet().run()?;
        if cmd!(sh, "cargo pkgid {dependency}").read()?.starts_with("registry+") {
            missing.push(format!(
                "{dependency} is the published release, which is too old; patch it to a current \
                 rust-cuda in {GLUE}/.cargo/config.toml"
            ));
        }
    }
    let (Some(toolkit), []) = (toolkit, &missing[..]) else {
        bail!(
            "rust-cuda is not set up:\n  - {}\ndocs/writing-a-kernel.md has the steps.",
            missing.join("\n  - ")
        );
    };

    sh.set_var("CUDA_PATH", &toolkit.root);
    cmd!(sh, "cargo update --manifest-path device/Cargo.toml glam --precise {GLAM}").run()?;
    let code = cmd!(sh, "cargo run --release --manifest-path builder/Cargo.toml")
        .arg("--features=cuda_builder/rustc_codegen_nvvm")
        .read()
        .context("rust-cuda failed; it needs LLVM 7, libclang and the nightly that it pins")?;
    Ok(Compiled { compiler: format!("rust-cuda (rustc {})", toolchain.version), code: code + "\n" })
}

fn missing_from_toolchain(sh: &Shell, toolchain: &Toolchain) -> Result<Vec<String>> {
    let version = &toolchain.version;
    if !version.contains("nightly") {
        return Ok(vec![format!(
            "Rust {version} is not the nightly that rust-cuda pins; run this as \
             `cargo +NIGHTLY xtask kernels --compiler rust-cuda`"
        )]);
    }
    let libraries = sh.read_dir(cmd!(sh, "rustc --print target-libdir").read()?)?;
    let has_rustc_dev =
        libraries.iter().any(|file| file.to_string_lossy().contains("rustc_middle"));
    Ok([("rustc-dev", has_rustc_dev), ("rust-src", toolchain.library().is_dir())]
        .into_iter()
        .filter(|(_, present)| !present)
        .map(|(name, _)| format!("Rust {version} lacks {name}; add it with `rustup component add`"))
        .collect())
}
