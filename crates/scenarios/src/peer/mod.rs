//! Data that goes from one GPU to another.

pub(crate) mod integrity;
