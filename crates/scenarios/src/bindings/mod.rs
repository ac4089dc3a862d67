//! What the Rust bindings to CUDA cost.

pub(crate) mod overhead;
