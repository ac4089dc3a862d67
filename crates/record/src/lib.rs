//! The result format, its statistics and its one migration. Nothing here calls CUDA or judges.

mod disturbance;
mod facts;
mod finding;
pub mod json;
mod machine;
mod node;
mod problem;
mod read;
mod run;
mod scenario;
#[cfg(test)]
mod schema;
pub mod stats;
pub mod text;
mod upgrade;
pub mod watched;

pub use disturbance::Disturbance;
pub use facts::Fact;
pub use finding::{Finding, INCONCLUSIVE, Severity, Stance};
pub use machine::{Gpu, Iommu, Link, Machine, NvLinks, Platform, RowRemaps, Slowdown};
pub use node::{BusGpu, Census, Moment, Node, Port, Presence, Xid};
pub use problem::{Problem, READABLE};
pub use read::{MAX_FILE_BYTES, ReadError, load, parse, read};
pub use run::{
    ALL_REDUCE, ARITHMETIC, FORMAT, Import, KERNEL_LOG, Kind, MEMORY_PATTERNS, OTHER_PROCESSES,
    Ptx, Run, SURROUNDINGS, Settings, Skipped, WATCH,
};
pub use scenario::{
    Activity, Axes, Better, Measurement, Observation, Params, Role, ScenarioResult, Status, Tally,
    ThreadCall, Timeline, TimelineBar,
};
