//! Checks of the machine and its settings, made before anything is measured.

mod settings;

use cuprobe_driver::Attribute;
use cuprobe_driver::cublas::NotFound;
use cuprobe_record::Stance::{Allows, Forbids};
use cuprobe_record::{Finding, Iommu, Machine, Platform};

use self::settings::{FORCED_JIT, LAUNCH_BLOCKING};
pub use self::settings::{SETTINGS, Setting};
use crate::Lab;
use crate::diagnosis::{Verdict, has_attribute, hazard, note};
use crate::instruments::limits;

/// What else the GPU under test was going through.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Disturbance {
    /// The number of other processes that had work on it.
    pub other_processes: usize,
    /// Why its clocks were held down, such as `heat`.
    pub throttled_by: Vec<&'static str>,
}

/// Something about the surroundings, and the scenarios that it distorts.
pub struct Condition {
    /// What to tell the user.
    pub finding: Finding,
    caveat: String,
    /// Prefixes of scenario ids.
    distorts: &'static [&'static str],
}

impl Condition {
    fn new(
        id: &str,
        verdict: Verdict,
        caveat: impl Into<String>,
        distorts: &'static [&'static str],
    ) -> Self {
        Self { finding: verdict.about(id), caveat: caveat.into(), distorts }
    }

    /// What to say beside a scenario's figures, if this distorts them.
    pub fn caveat_for(&self, scenario: &str) -> Option<&str> {
        self.distorts.iter().any(|prefix| scenario.starts_with(prefix)).then_some(&self.caveat)
    }
}

const EVERYTHING: &[&str] = &[""];
const LINK: &[&str] = &["memcpy/", "zero-copy/", "managed/migration", "peer/"];

pub(crate) const IOMMU_FIX: &str = "Boot with iommu=pt, or turn the IOMMU off in the firmware.";

/// Everything about the machine that a reader of its results should know.
pub fn check(machine: &Machine) -> Vec<Condition> {
    let others = [platform(machine), link(machine), iommu(machine), mig(machine)];
    SETTINGS.iter().map(|setting| setting.condition(machine)).chain(others).flatten().collect()
}

impl Disturbance {
    /// The same as [`check`], for what can change during a run.
    pub fn conditions(&self) -> Vec<Condition> {
        let busy = (self.other_processes > 0).then(|| {
            let summary = format!("Other processes are using this GPU ({}).", self.other_processes);
            let verdict = hazard("busy", Allows, summary)
                .cause("Processes take turns on a GPU, so times grow and rates fall.")
                .fix("Find them with nvidia-smi, and run again when it is idle.");
            Condition::new(
                "other-processes",
                verdict.headline(),
                "another process was using the GPU",
                EVERYTHING,
            )
        });
        let throttled = (!self.throttled_by.is_empty()).then(|| {
            let caveat = format!("the GPU was throttled by {}", self.throttled_by.join(" and "));
            let verdict = hazard("throttled", Allows, format!("While idle, {caveat}.")).fix(
                "Check its cooling and power; `nvidia-smi -q -d PERFORMANCE` has the details.",
            );
            Condition::new("throttling", verdict.headline(), caveat, EVERYTHING)
        });
        busy.into_iter().chain(throttled).collect()
    }
}

pub(crate) fn sets_launch_blocking(machine: &Machine) -> bool {
    LAUNCH_BLOCKING.on(machine).is_some()
}

/// Why cuBLAS cannot be used, and the cure, if it cannot.
pub(crate) fn cublas_obstacle(machine: &Machine) -> Option<String> {
    match FORCED_JIT.iter().find(|setting| setting.on(machine).is_some()) {
        Some(setting) => {
            Some(format!("cuBLAS would take minutes to start under {}; unset it", setting.name))
        }
        None => machine.cublas.is_none().then(|| NotFound::Anywhere.to_string()),
    }
}

/// Whether this is the kind of machine that tests of peer access have crashed. One that cannot be
/// shown to be virtual counts as bare metal.
pub(crate) fn is_peer_access_risky(machine: &Machine) -> bool {
    machine.platform == Some(Platform::Linux)
        && machine.virtual_machine != Some(true)
        && machine.gpus.iter().any(|gpu| gpu.iommu == Some(Iommu::Translating))
}

/// Says so if the variants with peer access are being left out.
pub(crate) fn peer_access_caveat(lab: &Lab) {
    if is_peer_access_risky(lab.machine) && !lab.options.peer {
        lab.caveat("cudaDeviceEnablePeerAccess was not tried, as the IOMMU is translating; --peer tries it");
    }
}

fn platform(machine: &Machine) -> Option<Condition> {
    const BATCHED: &[&str] = &["streams/", "threads/", "cublas/", "managed/"];
    let (verdict, summary, caveat, distorts) = match machine.platform? {
        Platform::Linux => return None,
        Platform::Windows if has_attribute(machine, Attribute::TccDriver) => return None,
        Platform::Jetson => (
            "jetson",
            "This is a Jetson: the CPU and the GPU share one memory, so copies cross no link, and \
             figures follow the power mode (see nvpmodel)."
                .into(),
            "a Jetson's CPU and GPU share one memory",
            &["memcpy/", "zero-copy/", "managed/"][..],
        ),
        Platform::Wsl => (
            "wsl",
            "This is WSL: launches pass through the Windows driver, and pinned and managed memory \
             are limited."
                .into(),
            "WSL passes work through the Windows driver",
            EVERYTHING,
        ),
        Platform::Windows => (
            "wddm",
            format!(
                "Windows schedules this GPU, and may keep launches in batches. Hardware-accelerated \
                 GPU scheduling is {}.",
                machine.hardware_scheduling.map_or("unknown", |on| if on { "on" } else { "off" })
            ),
            "Windows may keep launches in batches",
            BATCHED,
        ),
    };
    Some(Condition::new("platform", note(verdict, Allows, summary), caveat, distorts))
}

fn link(machine: &Machine) -> Option<Condition> {
    let (link, best) = limits::degraded_link(machine)?;
    let verdict = note(
        "degraded",
        Allows,
        format!("Under load the link runs at {link}, and the GPU can do {best}."),
    )
    .fix("Run memcpy/bandwidth to see what that costs.");
    Some(Condition::new("link", verdict, format!("the link ran at {link}, not {best}"), LINK))
}

fn iommu(machine: &Machine) -> Option<Condition> {
    (machine.gpus.len() >= 2 && is_peer_access_risky(machine)).then(|| {
        let summary = "The IOMMU is translating on this bare-metal machine, where PCIe peer access \
                       can corrupt data silently. NVLink is not affected.";
        let verdict = hazard("translating", Forbids, summary).headline().fix(format!(
            "{IOMMU_FIX} --peer tests peer access anyway, last, since that has crashed such machines."
        ));
        Condition::new("iommu", verdict, "the IOMMU was translating", &["peer/", "managed/coherence"])
    })
}

fn mig(machine: &Machine) -> Option<Condition> {
    machine.gpus.first()?.mig?.then(|| {
        let verdict = note(
            "on",
            Allows,
            "This is a MIG instance, which has a share of the GPU and of its link.",
        );
        Condition::new("mig", verdict, "this is a MIG instance", &["kernels/", "memcpy/"])
    })
}

#[cfg(test)]
mod tests {
    use cuprobe_record::{Gpu, Link};

    use super::*;

    fn verdicts(conditions: &[Condition]) -> Vec<String> {
        conditions.iter().map(|it| format!("{}: {}", it.finding.id, it.finding.verdict)).collect()
    }

    fn set(machine: &mut Machine, name: &str, value: &str) {
        machine.environment.insert(name.into(), value.into());
    }

    #[test]
    fn each_condition_is_found_only_where_it_holds() {
        type Change = fn(&mut Machine);
        let cases: [(Change, &[&str]); 13] = [
            (|_| (), &[]),
            (|it| set(it, "CUDA_LAUNCH_BLOCKING", "1"), &["CUDA_LAUNCH_BLOCKING: set"]),
            (|it| set(it, "CUDA_LAUNCH_BLOCKING", "0"), &[]),
            (|it| set(it, "CUDA_MODULE_LOADING", "EAGER"), &["CUDA_MODULE_LOADING: set"]),
            (|it| it.platform = Some(Platform::Wsl), &["platform: wsl"]),
            (|it| it.platform = Some(Platform::Jetson), &["platform: jetson"]),
            (|it| it.platform = Some(Platform::Windows), &["platform: wddm"]),
            (
                |it| {
                    it.platform = Some(Platform::Windows);
                    it.gpus[0].attributes.insert("tccDriver".into(), 1);
                },
                &[],
            ),
            (|it| it.gpus[0].link = Some(Link { generation: 4, width: 8 }), &["link: degraded"]),
            (|it| it.gpus[0].mig = Some(true), &["mig: on"]),
            (|it| it.gpus[1].iommu = Some(Iommu::Translating), &["iommu: translating"]),
            (|it| it.gpus[1].iommu = Some(Iommu::Passthrough), &[]),
            (
                |it| {
                    (it.gpus[1].iommu, it.virtual_machine) = (Some(Iommu::Translating), Some(true))
                },
                &[],
            ),
        ];
        for (change, expected) in cases {
            let link = Some(Link { generation: 4, width: 16 });
            let gpus = vec![Gpu { link, best_link: link, ..Gpu::default() }; 2];
            let mut machine =
                Machine { gpus, platform: Some(Platform::Linux), ..Machine::default() };
            change(&mut machine);
            assert_eq!(verdicts(&check(&machine)), expected);

            let applies = |peer| {
                (crate::Part::PEER_ACCESS.applies)(
                    &machine,
                    &crate::Options { peer, ..Default::default() },
                )
            };
            assert_eq!((applies(false), applies(true)), (expected != ["iommu: translating"], true));
        }
    }

    #[test]
    fn a_caveat_goes_only_to_the_scenarios_that_are_distorted() {
        let mut machine = Machine::default();
        set(&mut machine, "CUDA_DEVICE_MAX_CONNECTIONS", "1");
        let condition = &check(&machine)[0];
        assert_eq!(
            condition.caveat_for("streams/launch"),
            Some("CUDA_DEVICE_MAX_CONNECTIONS=1 was set")
        );
        assert_eq!(condition.caveat_for("kernels/stream"), None);
    }

    #[test]
    fn cublas_is_left_out_where_it_would_stall_the_run() {
        let mut machine = Machine { cublas: Some("13.1.0".into()), ..Machine::default() };
        set(&mut machine, "CUDA_FORCE_PTX_JIT", "0");
        assert_eq!(cublas_obstacle(&machine), None);
        set(&mut machine, "CUDA_FORCE_PTX_JIT", "1");
        assert!(cublas_obstacle(&machine).unwrap().contains("CUDA_FORCE_PTX_JIT"));
    }

    #[test]
    fn disturbances_are_found() {
        assert!(Disturbance::default().conditions().is_empty());
        let conditions =
            Disturbance { other_processes: 1, throttled_by: vec!["heat"] }.conditions();
        assert_eq!(verdicts(&conditions), ["other-processes: busy", "throttling: throttled"]);
    }
}
