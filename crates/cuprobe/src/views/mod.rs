//! The verbs that need only result files.

mod compare;
mod inputs;
mod presentation;
mod report;

pub(crate) use compare::{CompareArgs, compare};
pub(crate) use report::{ReportArgs, report};
