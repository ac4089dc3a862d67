//! Every kernel, with `cuda_std` as its device API. rust-cuda links them from the dependency.

pub use cuprobe_kernels::*;
