//! Managed memory, on one GPU and across several.

pub(crate) mod coherence;
pub(crate) mod concurrent_access;
pub(crate) mod granularity;
pub(crate) mod migration;
