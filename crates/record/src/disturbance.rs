//! What happened beside an experiment, where a decision depends on it.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Slowdown;

/// Something that disturbed a scenario while it ran.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case", tag = "kind")]
pub enum Disturbance {
    /// Another process was using the GPU.
    Shared,
    /// Other processes kept the host's processors busy.
    BusyHost,
    /// The run was suspended in every attempt.
    Suspended,
    /// It failed because it could not get the memory that it needed.
    OutOfMemory,
    /// The GPU's clocks were down for a second or more.
    Throttled {
        /// Why.
        by: Vec<Slowdown>,
    },
    /// A disturbance that only a later version knows.
    #[serde(other)]
    Unknown,
}

impl fmt::Display for Disturbance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Shared => f.write_str("another process was using the GPU"),
            Self::BusyHost => f.write_str("other processes kept the host's processors busy"),
            Self::Suspended => f.write_str("the run was suspended again and again"),
            Self::OutOfMemory => f.write_str("there was too little free memory"),
            Self::Throttled { by } => {
                write!(f, "for a second or more, the GPU was throttled by {}", Slowdown::list(by))
            }
            Self::Unknown => f.write_str("something disturbed the run"),
        }
    }
}
