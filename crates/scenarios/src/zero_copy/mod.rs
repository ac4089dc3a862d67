//! Kernels that work on host memory directly.

pub(crate) mod access;
pub(crate) mod atomics;
pub(crate) mod flags;
pub(crate) mod pinning;
