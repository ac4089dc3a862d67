//! cuda_builder finds its back end through a build script's environment, so it is called from one.

use std::path::Path;
use std::{env, fs, process};

use cuda_builder::CudaBuilder;

fn main() {
    // The kernels' own Cargo run decides what is stale; a path that never exists always lets it.
    println!("cargo::rerun-if-changed=always");
    let variable = |name| env::var(name).expect("Cargo or cuprobe-build sets it");
    let output = Path::new(&variable("OUT_DIR")).join("kernels.ptx");
    let Ok(architecture) = variable("CUPROBE_NVVM_ARCHITECTURE").parse() else {
        return fs::write(output, "").expect("OUT_DIR can be written");
    };
    let built = CudaBuilder::new("../device")
        .arch(architecture)
        .build_args(&Vec::from_iter(variable("CUPROBE_CARGO_ARGUMENTS").lines()))
        .copy_to(output)
        .build();
    if let Err(error) = built {
        eprintln!("error: rust-cuda could not compile the kernels: {error}");
        process::exit(1);
    }
}
