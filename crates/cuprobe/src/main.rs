//! The cuprobe binary.

mod exit;
mod output;
mod views;

use std::process::ExitCode;

use clap::Parser;

use crate::exit::Exit;

/// Measures how CUDA behaves on a machine, explains it, and compares machines
#[derive(Parser)]
#[command(version)]
enum Verb {
    Report(views::ReportArgs),
    Compare(views::CompareArgs),
}

fn main() -> ExitCode {
    let outcome = match Verb::parse() {
        Verb::Report(args) => views::report(args),
        Verb::Compare(args) => views::compare(args),
    };
    let exit = outcome.unwrap_or_else(|error| {
        output::warn(&format!("error: {error:#}"));
        Exit::Usage
    });
    exit.into()
}
