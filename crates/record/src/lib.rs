//! The result format, its statistics and the comparison of runs. Nothing here calls CUDA.

mod finding;
mod machine;
mod run;
mod scenario;

pub use finding::{Finding, Severity, Stance};
pub use machine::{Gpu, Iommu, Link, Machine, Platform};
pub use run::{FORMAT, Ptx, Run, Settings};
pub use scenario::{
    Activity, Better, Measurement, Observation, Params, ScenarioResult, Status, Tally, ThreadCall,
    Timeline, TimelineBar,
};
