//! What a scenario declares about itself.

use std::time::Duration;

use anyhow::Result;
use cuprobe_driver::{Attribute, ContextFlags, WaitPolicy};
use cuprobe_record::Machine;

use crate::diagnosis::{Diagnosis, has_attribute};
use crate::{Lab, Options, surroundings};

/// A controlled experiment.
pub struct Scenario {
    /// Its name, as `area/topic`.
    pub id: &'static str,
    /// Raised when a change of method makes its figures unlike earlier ones.
    pub revision: u32,
    /// What it answers.
    pub question: &'static str,
    /// How it finds out.
    pub method: &'static str,
    /// What CUDA's documentation says.
    pub rule: &'static str,
    /// The pages that say so.
    pub sources: &'static [&'static str],
    /// What the machine must have.
    pub needs: &'static [Need],
    /// The fresh processes that one round takes.
    pub parts: &'static [Part],
    /// Measures, and checks the data.
    pub run: fn(&Lab) -> Result<()>,
    /// The pure functions from what was measured to findings.
    pub diagnose: &'static [Diagnosis],
}

impl Scenario {
    /// Why it cannot run on this machine, and the cure, if it cannot.
    pub fn obstacle(&self, machine: &Machine, options: &Options) -> Option<String> {
        self.needs.iter().find_map(|need| need.lack(machine, options))
    }

    /// The time that the user asked it to spend, which its deadline must allow for.
    pub fn extra_time(&self, options: &Options) -> Duration {
        if self.id == crate::cublas::soak::SCENARIO.id { options.soak } else { Duration::ZERO }
    }
}

/// Something that a scenario cannot do without.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// A cuBLAS library.
    Cublas,
    /// Two visible GPUs.
    TwoGpus,
    /// Managed memory.
    ManagedMemory,
    /// The `cuprobe-bindings` program.
    Bindings,
}

impl Need {
    fn lack(self, machine: &Machine, options: &Options) -> Option<String> {
        let (is_met, reason) = match self {
            Self::Cublas => return surroundings::cublas_obstacle(machine),
            Self::TwoGpus => (
                machine.gpus.len() >= 2,
                "it needs a second GPU. Where there is one, run without --device N".into(),
            ),
            Self::ManagedMemory => (
                has_attribute(machine, Attribute::ManagedMemory),
                "this GPU has no managed memory (on a virtual GPU, the host can turn it on)".into(),
            ),
            Self::Bindings => (
                options.bindings.is_some(),
                "cust and cublas-sys link at build time, so it needs the cuprobe-bindings program. \
                 `cargo xtask bench` builds that where there is a CUDA toolkit; or name it with \
                 --bindings"
                    .into(),
            ),
        };
        (!is_met).then_some(reason)
    }
}

/// One fresh process of a scenario, for a setting that holds for a whole process.
#[derive(Clone, Copy, Debug)]
pub struct Part {
    /// What the scenario's `run` knows it by.
    pub name: &'static str,
    /// The environment variables that it sets.
    pub environment: &'static [(&'static str, &'static str)],
    /// The flags of a context of its own, in place of the primary context.
    pub context: Option<ContextFlags>,
    /// Whether it is to run on this machine.
    pub applies: fn(&Machine, &Options) -> bool,
    /// Whether it waits until everything else is saved, because it could take the machine down.
    pub runs_last: bool,
    /// How many processes it gets in each round of a full run, for figures that need many.
    pub per_round: u32,
}

impl Part {
    /// The whole of an ordinary scenario.
    pub const MAIN: Self = Self::named("main");

    /// The control that shows whether `CUDA_LAUNCH_BLOCKING` is the cause of a symptom.
    pub(crate) const UNBLOCKED: Self = Self {
        environment: &[("CUDA_LAUNCH_BLOCKING", "0")],
        applies: |machine, _| surroundings::sets_launch_blocking(machine),
        ..Self::named("unblocked")
    };

    /// Work with peer access turned on.
    pub(crate) const PEER_ACCESS: Self = Self {
        applies: |machine, options| {
            machine.gpus.len() >= 2
                && (options.peer || !surroundings::is_peer_access_risky(machine))
        },
        runs_last: true,
        ..Self::named("peer-access")
    };

    pub(crate) const fn named(name: &'static str) -> Self {
        Self {
            name,
            environment: &[],
            context: None,
            applies: |_, _| true,
            runs_last: false,
            per_round: 1,
        }
    }

    /// How many processes it gets in each round of this run.
    pub fn visits(&self, machine: &Machine, options: &Options) -> u32 {
        let wanted = if options.quick { 1 } else { self.per_round };
        if (self.applies)(machine, options) { wanted } else { 0 }
    }

    pub(crate) const fn with_map_host(self, map_host: bool) -> Self {
        Self { context: Some(ContextFlags { wait: WaitPolicy::Auto, map_host }), ..self }
    }
}

/// The pages that the rules come from.
pub(crate) mod source {
    pub(crate) const COPIES: &str =
        "https://docs.nvidia.com/cuda/cuda-driver-api/api-sync-behavior.html";
    pub(crate) const STREAMS: &str =
        "https://docs.nvidia.com/cuda/cuda-driver-api/stream-sync-behavior.html";
    pub(crate) const EXECUTION: &str =
        "https://docs.nvidia.com/cuda/cuda-programming-guide/02-basics/asynchronous-execution.html";
    pub(crate) const MULTI_GPU: &str =
        "https://docs.nvidia.com/cuda/cuda-programming-guide/03-advanced/multi-gpu-systems.html";
    pub(crate) const MANAGED: &str =
        "https://docs.nvidia.com/cuda/cuda-programming-guide/04-special-topics/unified-memory.html";
    pub(crate) const LOADING: &str =
        "https://docs.nvidia.com/cuda/cuda-programming-guide/04-special-topics/lazy-loading.html";
    pub(crate) const VARIABLES: &str = "https://docs.nvidia.com/cuda/cuda-programming-guide/05-appendices/environment-variables.html";
    pub(crate) const PRACTICES: &str = "https://docs.nvidia.com/cuda/cuda-c-best-practices-guide/";
    pub(crate) const ADDRESSING: &str =
        "https://docs.nvidia.com/cuda/cuda-driver-api/group__CUDA__UNIFIED.html";
    pub(crate) const ATOMICS: &str =
        "https://nvidia.github.io/cccl/libcudacxx/extended_api/memory_model.html";
    pub(crate) const CUBLAS: &str = "https://docs.nvidia.com/cuda/cublas/index.html";
}
