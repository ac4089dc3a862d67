//! The environment variables that change what CUDA does.

use cuprobe_record::Machine;
use cuprobe_record::Stance::Allows;

use super::{Condition, EVERYTHING};
use crate::diagnosis::{hazard, note};

const QUEUED: &[&str] = &["streams/", "memcpy/", "cublas/", "threads/"];
const CUBLAS: &[&str] = &["cublas/", "kernels/sgemm", "bindings/", "streams/hidden-sync"];

/// An environment variable that changes what CUDA does.
#[derive(Clone, Copy)]
pub struct Setting {
    /// Its name.
    pub name: &'static str,
    effect: &'static str,
    /// Whether 0 is the same as leaving it unset.
    is_switch: bool,
    distorts: &'static [&'static str],
}

const fn switch(
    name: &'static str,
    effect: &'static str,
    distorts: &'static [&'static str],
) -> Setting {
    Setting { name, effect, is_switch: true, distorts }
}

const fn value(
    name: &'static str,
    effect: &'static str,
    distorts: &'static [&'static str],
) -> Setting {
    Setting { is_switch: false, ..switch(name, effect, distorts) }
}

pub(super) const LAUNCH_BLOCKING: Setting =
    switch("CUDA_LAUNCH_BLOCKING", "makes every launch wait for its kernel", EVERYTHING);

/// Under these, cuBLAS compiles its kernels as it starts, which takes minutes or fails.
pub(super) const FORCED_JIT: [Setting; 2] = [
    switch(
        "CUDA_FORCE_PTX_JIT",
        "makes libraries compile their kernels, so cuBLAS is left out",
        &[],
    ),
    switch("CUDA_FORCE_JIT", "makes libraries compile their kernels, so cuBLAS is left out", &[]),
];

/// The only variables that a result records.
pub const SETTINGS: &[Setting] = &[
    LAUNCH_BLOCKING,
    value(
        "CUDA_DEVICE_MAX_CONNECTIONS",
        "sets how many streams have a queue to themselves",
        QUEUED,
    ),
    value("CUDA_DEVICE_MAX_COPY_CONNECTIONS", "sets the number of copy queues", &["memcpy/"]),
    value("CUDA_SCALE_LAUNCH_QUEUES", "sets how many launches can be queued", &["streams/launch"]),
    value("CUDA_MODULE_LOADING", "sets when kernels are loaded", CUBLAS),
    value("CUDA_MODULE_DATA_LOADING", "sets when a module's data is loaded", CUBLAS),
    switch("CUDA_CACHE_DISABLE", "makes every worker compile the kernels again", &[]),
    FORCED_JIT[0],
    FORCED_JIT[1],
    switch("CUDA_MANAGED_FORCE_DEVICE_ALLOC", "keeps managed memory on the device", &["managed/"]),
    value("CUDA_AUTO_BOOST", "sets whether clocks rise under load", &["kernels/"]),
    switch(
        "CUDA_DISABLE_PERF_BOOST",
        "keeps the GPU from its highest performance state",
        EVERYTHING,
    ),
    value("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", "limits the share of the GPU under MPS", EVERYTHING),
    value("CUBLAS_WORKSPACE_CONFIG", "sets cuBLAS's workspaces", CUBLAS),
    switch("CUBLAS_EMULATE_SINGLE_PRECISION", "lets cuBLAS emulate FP32 on tensor cores", CUBLAS),
    value("NVIDIA_TF32_OVERRIDE", "turns TF32 off in cuBLAS when it is 0", &[]),
];

impl Setting {
    /// Its value on a machine where it has an effect.
    pub(super) fn on<'a>(&self, machine: &'a Machine) -> Option<&'a str> {
        let value = machine.environment.get(self.name)?.trim();
        Some(value).filter(|&value| !(value.is_empty() || self.is_switch && value == "0"))
    }

    pub(super) fn condition(&self, machine: &Machine) -> Option<Condition> {
        let setting = format!("{}={}", self.name, self.on(machine)?);
        let summary = format!("{setting} is set, which {}.", self.effect);
        let verdict = match self.name == LAUNCH_BLOCKING.name {
            true => hazard("set", Allows, summary).headline(),
            false => note("set", Allows, summary),
        };
        let verdict = verdict.fix("Unset it to see what CUDA does by default.");
        Some(Condition::new(self.name, verdict, format!("{setting} was set"), self.distorts))
    }
}
