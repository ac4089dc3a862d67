//! Everything that a scenario is built on. It knows no scenario of its own.
//!
//! A [`Scenario`] is a controlled experiment. Its `run` measures in a [`Lab`] with the
//! [`instruments`], and records under [`keys`]. Its [`Diagnosis`] functions turn what was recorded
//! into findings. The [`supervisor`] runs it in [`worker`] processes, so a hang or a crash costs
//! only that scenario.
//!
//! ```
//! use cuprobe_harness::prelude::*;
//!
//! register!(SCENARIO);
//! static SCENARIO: Scenario = Scenario {
//!     id: "mine/upload",
//!     question: "How fast is an upload, by size?",
//!     run,
//!     diagnose: &[Diagnosis::new("small-uploads", &["slower", "level"], small_uploads)],
//!     ..Scenario::DEFAULT
//! };
//!
//! const UPLOAD: Metric<usize> = Metric::bandwidth("upload/{bytes}");
//!
//! fn run(lab: &Lab) -> Result<()> {
//!     let gpu = lab.gpu;
//!     for bytes in [4 * KIB, 64 * KIB, MIB] {
//!         let (to, from) = (gpu.words(Memory::Device, bytes)?, gpu.words(Memory::Pinned, bytes)?);
//!         let copy = Transfer::new(gpu, to.all(), from.all())?;
//!         let timer = gpu.device_timer(&gpu.stream, || copy.queue(&gpu.stream))?;
//!         lab.measure(UPLOAD.at(bytes).bytes(bytes), timer, || copy.check())?;
//!     }
//!     Ok(())
//! }
//!
//! fn small_uploads(seen: &Evidence) -> Option<Verdict> {
//!     let ratio = seen.ratio(UPLOAD.at(MIB), UPLOAD.at(4 * KIB))?;
//!     let summary = format!("1 MiB went {ratio:.1} times as fast as 4 KiB.");
//!     Some(if ratio > 2.0 { note("slower", Allows, summary) } else { ok("level", Allows, summary) })
//! }
//!
//! // Diagnoses are pure, so their tests need no GPU.
//! Verdicts::of(&SCENARIO)
//!     .given(|e| e.set(UPLOAD.at(MIB), 40.0))
//!     .note("small-uploads: slower", |e| e.set(UPLOAD.at(4 * KIB), 2.0))
//!     .ok("small-uploads: level", |e| e.set(UPLOAD.at(4 * KIB), 30.0))
//!     .are_all();
//! ```
//!
//! `cuprobe::main(&registered())` then gives a program the whole command line.

mod diagnosis;
mod external;
pub mod instruments;
pub mod keys;
mod lab;
mod manual;
mod options;
mod part;
mod replacement;
mod results;
mod scenario;
pub mod supervisor;
pub mod testing;
pub mod worker;

pub use diagnosis::{
    Diagnosis, Evidence, REPORT_IT, Verdict, fault, hazard, inconclusive, note, ok, promise,
};
pub use external::ExternalProgram;
#[doc(hidden)]
pub use inventory;
pub use lab::{Entry, Job, Lab, Sample, Startup};
pub use manual::Section;
pub use options::{Detail, Options};
pub use part::Part;
pub use replacement::Replacement;
pub use results::hang;
pub use scenario::{Need, Registration, Scenario, registered, source};
pub use supervisor::SecondProcess;
pub use worker::Session;

/// What a scenario file needs.
pub mod prelude {
    pub use std::time::{Duration, Instant};

    pub use anyhow::{Context as _, Result, ensure};
    pub use cuprobe_advice as advice;
    pub use cuprobe_driver::{Attribute, Buffer, Launch, Memory, Span, Stream, StreamKind};
    pub use cuprobe_machine::environment::{self, Aspect};
    pub use cuprobe_machine::limits;
    pub use cuprobe_record::Stance::{Allows, Forbids, Promises};
    pub use cuprobe_record::text::{bytes as size, number};
    pub use cuprobe_record::{Better, Role, Severity, Tally};

    pub use crate::instruments::*;
    pub use crate::keys::{Axis, Case, Measured, Metric, Observable, Point, Size, Work};
    pub use crate::testing::{Given, Verdicts};
    pub use crate::{
        Diagnosis, Evidence, Lab, Need, Part, REPORT_IT, Scenario, SecondProcess, Verdict, axis,
        fault, hazard, inconclusive, note, ok, promise, register, source,
    };

    /// A kibibyte.
    pub const KIB: usize = 1 << 10;
    /// A mebibyte.
    pub const MIB: usize = 1 << 20;
}
