//! The verbs that need only result files.

mod compare;
mod report;

pub(crate) use compare::{CompareArgs, compare};
pub(crate) use report::{ReportArgs, report};
