//! cuda_builder finds its back end through a build script's environment, so it is called from one.

use cuda_builder::{CudaBuilder, NvvmArch};

fn main() {
    // The kernels' own Cargo run decides what is stale; a path that never exists always lets it.
    println!("cargo::rerun-if-changed=always");
    let ptx = CudaBuilder::new("../device")
        // The oldest architecture that CUDA 13 compiles for.
        .arch(NvvmArch::Compute75)
        .build()
        .unwrap_or_else(|error| panic!("rust-cuda could not compile the kernels: {error}"));
    println!("cargo::rustc-env=KERNELS_PTX={}", ptx.display());
}
