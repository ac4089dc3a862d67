//! What host threads do to each other inside the driver.

pub(crate) mod launch_contention;
