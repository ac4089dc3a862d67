//! `cargo xtask`: builds, packages and checks cuprobe, and forwards the product's own verbs to it.

mod kernels;
mod rust_source;
mod workspace;

use std::process::ExitCode;

fn main() -> ExitCode {
    let mut arguments = pico_args::Arguments::from_env();
    let _ = arguments.subcommand();
    match workspace::Workspace::find().and_then(|w| kernels::run(&w, arguments)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
