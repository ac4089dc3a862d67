//! The command line of `bench`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cuprobe_harness::supervisor::Device;
use cuprobe_harness::{Detail, Options};

pub(super) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

const AFTER_HELP: &str = "\
Examples:
  cuprobe bench --quick                       everything, once
  cuprobe bench streams memcpy/async          the scenarios whose id starts so
  cuprobe bench cublas/soak --soak 600        hunt for a rare hang
  cuprobe bench --device all --out fleet/     one file for each GPU
  cargo xtask bench --simulated[=FAULT]       without a GPU, in a checkout";

/// Runs scenarios on a GPU, prints the findings and saves a result file
#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub(crate) struct Args {
    /// Only scenarios whose id starts with one of these
    #[arg(value_name = "FILTER")]
    pub(super) filters: Vec<String>,
    /// One round of brief samples: enough for verdicts, and to show a large change
    #[arg(long)]
    pub(super) quick: bool,
    /// Use only this GPU, or run on each in turn [default: the first, and all for pairs]
    #[arg(long, value_name = "N|all", value_parser = device, allow_negative_numbers = true)]
    pub(super) device: Option<Device>,
    /// The name of the run [default: from the GPU's name]
    #[arg(long, value_name = "NAME", value_parser = label)]
    pub(super) label: Option<String>,
    /// The result file, or a folder for it [default: results/LABEL/]
    #[arg(long, value_name = "FILE|DIR/")]
    pub(super) out: Option<PathBuf>,
    /// How long one round of a scenario may take [default: 60]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub(super) timeout: Option<Duration>,
    /// How often to repeat everything in fresh processes [default: 5 for key measurements and
    /// fewer for the rest, or 1 with --quick]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1000))]
    rounds: Option<u32>,
    /// How long cublas/soak lasts in each round, and cublas/tensor holds its load once
    /// [default: 0.5, and no lasting load]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    soak: Option<Duration>,
    /// Give an axis of a kernel's benchmark these values, as in columns=1024,4096 or variant=warp.
    /// `list` shows the axes
    #[arg(long = "axis", short, value_name = "NAME=VALUES", value_parser = axis)]
    axes: Vec<(String, Vec<String>)>,
    /// Launch each variant of a kernel's benchmark once and nothing else, for a profiler such as ncu
    #[arg(long, conflicts_with_all = ["quick", "rounds", "out", "label", "timeout"])]
    pub(super) profile: bool,
    /// Test peer access even under a translating IOMMU, where it has crashed machines
    #[arg(long)]
    peer: bool,
    /// The cuBLAS library, or its folder [default: CUPROBE_CUBLAS, or search for one]
    #[arg(long, value_name = "PATH")]
    cublas: Option<PathBuf>,
    /// Run this NAME.ptx, and each NAME.TARGET.ptx beside it, in place of the built-in kernels
    #[arg(long, value_name = "FILE")]
    ptx: Option<PathBuf>,
    /// The cuprobe-bindings program [default: the one beside cuprobe]
    #[arg(long, value_name = "FILE")]
    bindings: Option<PathBuf>,
    /// Add the races against the CUDA C++ that `cargo xtask baseline` built into this folder
    #[arg(long, value_name = "DIR")]
    baseline: Option<PathBuf>,
    /// Only so that its error can say where the simulator is
    #[arg(long, hide = true, num_args = 0..=1, require_equals = true)]
    simulated: Option<Option<String>>,
}

impl Args {
    /// The rounds that everything gets, unless each part is to get those that it needs.
    pub(super) fn rounds(&self) -> Option<u32> {
        self.rounds.or(self.quick.then_some(1))
    }

    /// What workers need to know, with every path checked.
    pub(super) fn options(&self) -> Result<Options> {
        ensure!(
            self.simulated.is_none(),
            "the simulator is not part of this binary. In a checkout, run `cargo xtask bench --simulated`. \
             For a crate of your own, see \"On the simulator\" in docs/your-own-crate.md"
        );
        Ok(Options {
            quick: self.quick,
            detail: if self.rounds.is_some() { Detail::EveryRound } else { Detail::Once },
            soak: self.soak.unwrap_or(Duration::from_millis(500)),
            sustain: self.soak,
            peer: self.peer,
            pairs_from_first: self.device == Some(Device::All),
            together: false,
            cublas: existing("--cublas", &self.cublas)?
                .map_or_else(cublas_from_variable, |it| Ok(Some(it)))?,
            ptx: existing("--ptx", &self.ptx)?,
            bindings: existing("--bindings", &self.bindings)?.or_else(bindings_beside_us),
            baseline: existing("--baseline", &self.baseline)?,
            axes: self.axes.clone(),
        })
    }
}

fn existing(name: &str, path: &Option<PathBuf>) -> Result<Option<PathBuf>> {
    let check = |path: &PathBuf| {
        std::fs::metadata(path)
            .and_then(|_| std::path::absolute(path))
            .with_context(|| format!("{name}: cannot find {}", path.display()))
    };
    path.as_ref().map(check).transpose()
}

pub(super) fn cublas_from_variable() -> Result<Option<PathBuf>> {
    const NAME: &str = "CUPROBE_CUBLAS";
    existing(NAME, &std::env::var_os(NAME).filter(|path| !path.is_empty()).map(PathBuf::from))
}

fn bindings_beside_us() -> Option<PathBuf> {
    let name = Path::new("cuprobe-bindings").with_extension(std::env::consts::EXE_EXTENSION);
    Some(std::env::current_exe().ok()?.with_file_name(name)).filter(|path| path.is_file())
}

pub(super) fn device(text: &str) -> Result<Device, &'static str> {
    match text {
        "all" => Ok(Device::All),
        _ => text.parse().map(Device::Number).map_err(|_| "give a GPU's number, from 0, or `all`"),
    }
}

fn axis(text: &str) -> Result<(String, Vec<String>), &'static str> {
    let (name, values) = text.split_once('=').unwrap_or_default();
    let values = values.trim().trim_start_matches('[').trim_end_matches(']').split(',');
    let values: Vec<String> = values.map(|value| value.trim().into()).collect();
    let is_whole = !name.trim().is_empty() && values.iter().all(|value| !value.is_empty());
    is_whole.then(|| (name.trim().into(), values)).ok_or("write it as in columns=1024,4096")
}

pub(super) fn label(text: &str) -> Result<String, &'static str> {
    let is_fine =
        !text.trim().is_empty() && text.chars().count() <= 100 && !text.contains(char::is_control);
    is_fine.then(|| text.to_owned()).ok_or("give 1 to 100 characters, with no control codes")
}

pub(super) fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.001..=1e7).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("give a number of seconds, from 0.001 to 10000000")
}
