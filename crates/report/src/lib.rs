//! Views of records.
