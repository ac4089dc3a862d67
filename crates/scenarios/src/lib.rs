//! cuprobe's experiments.
//!
//! A [`Scenario`] is one file and one line in the [`catalogue`]. Its `run` measures in a [`Lab`],
//! and its diagnoses turn the evidence into findings. Processes, deadlines and files are the
//! caller's business.

pub mod catalogue;
mod diagnosis;
mod instruments;
mod lab;
mod ledger;
mod manual;
mod scenario;
pub mod surroundings;

mod baseline;
mod bindings;
mod cublas;
mod kernels;
mod managed;
mod memcpy;
mod peer;
mod streams;
mod threads;
mod zero_copy;

pub use diagnosis::Diagnosis;
pub use lab::{Entry, Job, Lab, Options, Sampler};
pub use manual::{Section, reference};
pub use scenario::{Need, Part, Scenario};

/// What a scenario file needs.
mod prelude {
    pub(crate) use std::time::{Duration, Instant};

    pub(crate) use anyhow::{Result, ensure};
    pub(crate) use cuprobe_driver::{Attribute, Buffer, Launch, Memory, Span, Stream, StreamKind};
    pub(crate) use cuprobe_record::Stance::{Allows, Forbids, Promises};
    pub(crate) use cuprobe_record::text::{bytes as size, number};

    pub(crate) use crate::diagnosis::{Diagnosis, Evidence, Verdict, fault, hazard, note, ok};
    pub(crate) use crate::instruments::*;
    pub(crate) use crate::lab::{Entrant, Figure, Lab, Sighting, Work, sized_id};
    pub(crate) use crate::scenario::{Need, Part, Scenario, source};

    pub(crate) const KIB: usize = 1 << 10;
    pub(crate) const MIB: usize = 1 << 20;
}
