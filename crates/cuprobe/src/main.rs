//! The cuprobe binary.

fn main() {}
