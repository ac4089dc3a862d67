//! cuprobe's command line, for any list of scenarios.
//!
//! ```no_run
//! fn main() -> std::process::ExitCode {
//!     cuprobe::main(&cuprobe_harness::registered())
//! }
//! ```

mod bench;
mod exit;
mod explain;
mod files;
mod list;
mod output;
mod views;
#[cfg(feature = "watch")]
mod watch;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use clap_complete::Shell;
use cuprobe_harness::supervisor::{Interrupted, NoGpu};
use cuprobe_harness::{Scenario, worker};

use crate::exit::Exit;

const AFTER_HELP: &str = "\
Examples:
  cuprobe bench --quick            a first look at this machine
  cuprobe explain stale data       the cause and fix of a symptom, a finding or an error
  cuprobe report run.json          every finding and measurement of a saved run
  cuprobe compare old.json new.json

Exit status:
  0  fine (a healthy machine has hazards)
  1  a fault, a failed check, a scenario that did not finish, a regression or a race
  2  bad usage or input
  3  no usable GPU
  4  inconclusive: check, compare --fail-on-regression or watch --fail-on-race could not tell";

/// Measures how CUDA behaves on a machine, explains it, and compares machines
#[derive(Parser)]
#[command(name = "cuprobe", version, after_help = AFTER_HELP)]
enum Verb {
    Check(views::CheckArgs),
    Bench(bench::Args),
    /// Lists the scenarios, and the question that each answers
    List {
        /// Only scenarios whose id starts with one of these
        #[arg(value_name = "FILTER")]
        filters: Vec<String>,
    },
    /// Explains a scenario, a finding, a CUDA error or a symptom
    Explain {
        /// Such as memcpy/async, stale-read, cudaErrorIllegalAddress, or a few words
        #[arg(value_name = "NAME", required = true)]
        words: Vec<String>,
    },
    Report(views::ReportArgs),
    Compare(views::CompareArgs),
    #[cfg(feature = "watch")]
    Watch(watch::Args),
    /// Prints the kernels as a Python module that runs them on PyTorch tensors
    #[command(after_help = "Example:\n  cargo run --release -- python > kernels.py")]
    Python {
        /// Only the crate of the benchmarks whose id starts with this
        filter: Option<String>,
    },
    /// Prints a completion script for a shell
    #[command(after_help = "Example:\n  source <(cuprobe completions bash)")]
    Completions {
        /// The shell
        shell: Shell,
    },
    /// Does one task for a supervisor
    #[command(hide = true)]
    Worker {
        folder: PathBuf,
    },
}

/// Reads the program's arguments and does what they ask. The program is started again for each
/// worker, so it must call this with the same scenarios every time, and do little before.
pub fn main(scenarios: &[&'static Scenario]) -> ExitCode {
    // Past `ulimit -f`, a write then fails with an error that can be explained. Programs that this one
    // starts do not inherit a handler.
    #[cfg(unix)]
    let _ = signal_hook::flag::register(signal_hook::consts::SIGXFSZ, Default::default());
    let verb = Verb::try_parse().unwrap_or_else(|error| {
        let arguments = Vec::from_iter(std::env::args_os().skip(1));
        if error.use_stderr() && arguments.first().is_some_and(|verb| verb == "check") {
            views::withdraw_check(&arguments);
        }
        error.exit()
    });
    let outcome = match verb {
        Verb::Check(args) => views::check(args, scenarios),
        Verb::Bench(args) => bench::run(args, scenarios),
        Verb::List { filters } => list::list(scenarios, &filters),
        Verb::Explain { words } => explain::explain(scenarios, &words.join(" ")),
        Verb::Report(args) => views::report(args),
        Verb::Compare(args) => views::compare(args),
        #[cfg(feature = "watch")]
        Verb::Watch(args) => watch::run(&args),
        Verb::Python { filter } => python(scenarios, &filter.unwrap_or_default()),
        Verb::Completions { shell } => Ok(completions(shell)),
        Verb::Worker { folder } => {
            worker::serve(&folder, scenarios, cuprobe_sampling::Sampler::brief).map(|()| Exit::Fine)
        }
    };
    let exit = outcome.unwrap_or_else(|error| {
        if error.is::<Interrupted>() {
            return Exit::Interrupted;
        }
        match error.downcast_ref() {
            Some(NoGpu { reason, .. })
                if cuprobe_benchmark::of(scenarios).len() == scenarios.len() =>
            {
                output::warn(&format!(
                    "error: {reason}.\nWithout a GPU, `cargo test` checks the kernels."
                ));
            }
            _ => output::warn(&format!("error: {error:#}")),
        }
        if error.is::<NoGpu>() { Exit::NoGpu } else { Exit::Usage }
    });
    exit.into()
}

fn python(scenarios: &[&'static Scenario], filter: &str) -> anyhow::Result<Exit> {
    let mut benchmarks = cuprobe_benchmark::of(scenarios);
    benchmarks.retain(|it| it.id.starts_with(filter));
    output::print(&cuprobe_benchmark::python_module(&benchmarks)?);
    Ok(Exit::Fine)
}

fn completions(shell: Shell) -> Exit {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Verb::command(), "cuprobe", &mut script);
    output::print(&String::from_utf8_lossy(&script));
    Exit::Fine
}
