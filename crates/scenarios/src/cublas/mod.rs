//! cuBLAS from many threads.

pub(crate) mod shared_handle;
pub(crate) mod soak;
pub(crate) mod threads;
