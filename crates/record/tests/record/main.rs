//! The format and the statistics, through the public interface.

mod frozen;
mod properties;
mod reading;
