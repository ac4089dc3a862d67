//! `Build::rust_cuda` from end to end, with real Cargo runs and a stand-in for rust-cuda.

#![cfg(unix)]

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::{env, fs};

use anyhow::Result;
use cuprobe_build::{Build, Toolchain};
use xshell::Shell;

const PATCH: &str = "kernels/rust-cuda/.cargo/config.toml";

/// Writes the kernels' crate, the stand-in's two crates, a toolkit, and a rustc that has `rustc-dev`.
fn write_files(sh: &Shell) -> Result<()> {
    let root = sh.current_dir();
    let features = "cuda-std = []\nblackwell = []\ncopied = []\n[dependencies]\ncuda_std = '0.2'";
    for (name, version, features, source) in [
        ("kernels", "0.1.0", features, include_str!("kernels.rs")),
        ("cuda_builder", "0.3.0", "rustc_codegen_nvvm = []", include_str!("cuda_builder.rs")),
        ("cuda_std", "0.2.2", "", ""),
    ] {
        let package = format!("name = '{name}'\nversion = '{version}'\nedition = '2024'");
        let manifest = format!("[workspace]\n[package]\n{package}\n[features]\n{features}");
        sh.write_file(format!("{name}/Cargo.toml"), manifest)?;
        sh.write_file(format!("{name}/src/lib.rs"), source)?;
    }
    let patches = ["cuda_builder", "cuda_std"].map(|it| format!("{it}.path = {:?}", root.join(it)));
    sh.write_file(PATCH, format!("[patch.crates-io]\n{}", patches.join("\n")))?;

    sh.write_file("cuda/include/cuda.h", "")?;
    sh.write_file("sysroot/lib/librustc_middle.rmeta", "")?;
    sh.write_file(format!("sysroot/{}/core/Cargo.toml", Toolchain::LIBRARY), "")?;
    let rustc = format!(
        "case \"$*\" in\n\
         '--print sysroot') echo {sysroot:?};;\n\
         '--print target-libdir') echo {sysroot:?}/lib;;\n\
         *) echo \"$*\" >> {log:?}; exec {real:?} \"$@\";;\n\
         esac",
        sysroot = root.join("sysroot"),
        log = root.join("rustc.log"),
        real = Toolchain::current(sh)?.sysroot.join("bin/rustc"),
    );
    for (program, text) in [("cuda/bin/nvcc", ""), ("cuda/bin/ptxas", ""), ("rustc", &rustc)] {
        sh.write_file(program, format!("#!/bin/sh\n{text}\n"))?;
        fs::set_permissions(root.join(program), fs::Permissions::from_mode(0o755))?;
    }
    Ok(())
}

/// This is the only test of its program, since it changes the environment.
#[test]
fn every_target_is_compiled_and_what_cannot_be_is_refused() -> Result<()> {
    let (sh, root) = (Shell::new()?, tempfile::tempdir()?);
    let root = root.path();
    sh.change_dir(root);
    write_files(&sh)?;
    for (name, value) in [
        ("CARGO_HOME", &*root.join("cargo")),
        ("CARGO_NET_OFFLINE", Path::new("true")),
        ("CUDA_PATH", &root.join("cuda")),
        ("RUSTC", &root.join("rustc")),
    ] {
        // SAFETY: the only other thread waits for this test.
        unsafe { env::set_var(name, value) };
    }
    let compile = |features: &str| {
        let (folder, target_folder) = (root.join("kernels"), root.join("target"));
        let (package, features) = ("kernels".into(), features.into());
        Build { package, folder, target_folder, features, library_source: None }.rust_cuda()
    };

    let images = compile("")?;
    let targets = Vec::from_iter(images.iter().map(|image| image.target.name));
    assert_eq!(targets, ["sm_70", "sm_80", "sm_90a"]);
    for (image, architecture) in images.iter().zip(["sm_75", "sm_80", "sm_90a"]) {
        let (code, target) = (&image.code, image.target.name);
        assert!(image.compiler.starts_with("rust-cuda (rustc 1."), "{}", image.compiler);
        assert!(code.contains(&format!(".target {architecture}\n")), "{code}");
        assert!(code.contains(&format!("is asked for {target}\n")), "{code}");
        assert!(code.contains(".entry sum()\n.maxntid 128\n{ barrier.sync 0;"), "{code}");
        assert_eq!(code.contains("from_ampere_on"), target != "sm_70", "{code}");
    }

    let error = compile("blackwell").unwrap_err().to_string();
    assert!(error.starts_with("this rust-cuda has no target for sm_120"), "{error}");

    let flags = ["--crate-name kernels", "=-JumpThreading", "no-prepopulate-passes"];
    let cure = |line: &str| flags.iter().all(|flag| line.contains(flag));
    assert!(!sh.read_file("rustc.log")?.lines().any(cure));
    let error = compile("copied").unwrap_err().to_string();
    assert!(error.starts_with("the kernel copied has `barrier.sync.aligned` in both"), "{error}");
    assert!(sh.read_file("rustc.log")?.lines().any(cure));
    Ok(())
}
