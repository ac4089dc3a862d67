//! cuda_builder finds its back end through a build script's environment, so it is called from one.

use std::env;

use cuda_builder::CudaBuilder;

fn main() {
    // The kernels' own Cargo run decides what is stale; a path that never exists always lets it.
    println!("cargo::rerun-if-changed=always");
    let variable = |name| env::var(name).expect("cuprobe-build sets it");
    let architecture = variable("CUPROBE_NVVM_ARCHITECTURE");
    let Ok(architecture) = architecture.parse() else {
        eprintln!(
            "error: this rust-cuda has no target {architecture}. Take it out of the kernels' \
             `targets`, or use a later rust-cuda, or rustc."
        );
        std::process::exit(1);
    };
    let ptx = CudaBuilder::new("../device")
        .arch(architecture)
        .build_args(&Vec::from_iter(variable("CUPROBE_CARGO_ARGUMENTS").lines()))
        .build();
    match ptx {
        Ok(ptx) => println!("cargo::rustc-env=KERNELS_PTX={}", ptx.display()),
        Err(error) => {
            eprintln!("error: rust-cuda could not compile the kernels: {error}");
            std::process::exit(1);
        }
    }
}
