//! The help text, and the error for a command line that does not follow it.

use std::ffi::OsString;
use std::io::Write;

use anyhow::{Result, bail};
use pico_args::Arguments;

const HELP: &str = "\
Usage: cargo xtask VERB [ARGUMENTS]

cuprobe's own verbs, which build it first (each has a --help):
  bench [FILTER...]           run scenarios, after compiling any kernels that changed
  bench --simulated[=FAULT]   the same without a GPU, over the simulator
  check, list, explain, report, compare, watch, python, completions, help, --version

For kernels of your own:
  new-crate DIR               write a crate with three kernels and their benchmark
    --name NAME                 the package's name [default: the folder's]
    --git URL                   depend on cuprobe there, and not on this checkout
    --compiler rustc|rust-cuda  what compiles the kernels [default: rustc]

For working on cuprobe:
  new-kernel NAME             write a working kernel and its scenario
  kernels                     compile the kernels to PTX
    --check                     only say whether the committed PTX is current
    --compiler rustc|rust-cuda  rust-cuda's PTX goes under target/, for bench --ptx
  baseline [BENCH ARGUMENTS]  race the CUDA C++ twins, which needs nvcc
    --build-only                only compile them
  dist                        make the archive that users download
    --arch x86_64|aarch64       for that processor, on Linux
  test [CHECK...]             run the usual checks, or those named
    everyday                    the checks to run before a commit
    release                     the checks of the archives and of cargo install
    --list                      name the checks

Environment:
  CUDA_PATH                   the CUDA toolkit, if nvcc is not on PATH
  CUPROBE_PROFILE             the Cargo profile of the forwarded verbs [default: release]
  CUPROBE_REQUIRE_ALL=1       make test fail where it would skip a check
";

/// xtask's verbs, and then the product's.
const VERBS: &str = "baseline dist kernels new-crate new-kernel test --help \
    bench check list explain report compare watch python completions help --version -V";

/// A mistake in the command line, which ends with exit status 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct BadUsage(pub(crate) String);

pub(crate) fn print() -> Result<()> {
    // A reader that has left is no failure.
    let _ = std::io::stdout().write_all(HELP.as_bytes());
    Ok(())
}

pub(crate) fn is_asked_for(arguments: &[OsString]) -> bool {
    arguments.iter().any(|argument| argument == "-h" || argument == "--help")
}

/// Refuses whatever the verb has not taken.
pub(crate) fn finish(arguments: Arguments) -> Result<()> {
    if let Some(extra) = arguments.finish().first() {
        bail!(BadUsage(format!("unexpected argument {extra:?}; see `cargo xtask --help`")));
    }
    Ok(())
}

/// Refuses a verb that nothing has, which would otherwise cost a build of the product to learn.
pub(crate) fn check_verb(given: &str) -> Result<()> {
    if VERBS.split(' ').any(|verb| verb == given) {
        return Ok(());
    }
    let lower = given.to_lowercase();
    let distances = VERBS.split(' ').map(|verb| (strsim::osa_distance(verb, &lower), verb));
    let advice = match distances.min() {
        Some((distance, verb)) if distance <= 2 && distance < given.len() => {
            format!("did you mean `{verb}`?")
        }
        _ => "`cargo xtask --help` lists them".to_owned(),
    };
    bail!(BadUsage(format!("there is no verb {given:?}; {advice}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistyped_verb_is_refused_with_the_nearest() {
        for verb in ["check", "watch", "help", "--version"] {
            assert!(check_verb(verb).is_ok() && HELP.contains(verb), "{verb}");
        }
        for (given, advice) in [
            ("bnech", "`bench`?"),
            ("LIST", "`list`?"),
            ("new_kernel", "`new-kernel`?"),
            ("version", "`--version`?"),
            ("memcpy", "lists them"),
            ("", "lists them"),
        ] {
            let error = check_verb(given).unwrap_err();
            assert!(error.is::<BadUsage>() && error.to_string().ends_with(advice), "{error}");
        }
    }
}
