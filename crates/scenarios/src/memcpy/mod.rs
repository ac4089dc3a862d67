//! Copies between host and device.

pub(crate) mod asynchronous;
pub(crate) mod bandwidth;
pub(crate) mod ordering;
pub(crate) mod pipeline;
pub(crate) mod staged;
