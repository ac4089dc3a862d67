//! What the hardware of the GPU under test allows at most.

use cuprobe_driver::Attribute;
use cuprobe_record::{Link, Machine};

use crate::diagnosis::has_attribute;

/// GB/s one way between host and device, after line coding and before packet overhead.
pub(crate) fn link(machine: &Machine) -> Option<f64> {
    // These GPUs reach host memory directly or over NVLink, whatever PCIe link they report.
    let off_pcie = [Attribute::Integrated, Attribute::HostPageTables];
    if off_pcie.into_iter().any(|attribute| has_attribute(machine, attribute)) {
        return None;
    }
    let Link { generation, width } = machine.gpus.first()?.link?;
    let lane = match generation {
        1 | 2 => 0.25 * f64::from(generation),
        3..=5 => f64::from(1 << (generation - 3)) * 128.0 / 130.0,
        6 => 8.0 * 242.0 / 256.0,
        _ => return None,
    };
    known(lane * f64::from(width))
}

/// The link under load and the best that the GPU can do, if they differ and the link matters.
pub(crate) fn degraded_link(machine: &Machine) -> Option<(Link, Link)> {
    let gpu = link(machine).and(machine.gpus.first())?;
    let (link, best) = (gpu.link?, gpu.best_link?);
    (link.width < best.width || link.generation < best.generation).then_some((link, best))
}

/// GB/s of device memory, reads and writes together.
pub(crate) fn memory(machine: &Machine) -> Option<f64> {
    let gpu = machine.gpus.first()?;
    // An integrated GPU reports a clock that is not its memory's data rate.
    if has_attribute(machine, Attribute::Integrated) {
        return None;
    }
    known(2.0 * f64::from(gpu.memory_clock_mhz?) * f64::from(gpu.memory_bus_bits?) / 8e3)
}

/// GFLOP/s of FP32 fused multiply-adds at the peak clock, without tensor cores.
pub(crate) fn fp32(machine: &Machine) -> Option<f64> {
    let gpu = machine.gpus.first()?;
    let lanes = match gpu.compute_capability.as_deref()? {
        "7.0" | "7.2" | "7.5" | "8.0" => 64.0,
        _ => 128.0,
    };
    known(2.0 * lanes * f64::from(gpu.multiprocessors?) * f64::from(gpu.clock_mhz?) / 1e3)
}

fn known(limit: f64) -> Option<f64> {
    (limit > 0.0).then_some(limit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_match_the_datasheet_of_an_h100() {
        let gpu = cuprobe_record::Gpu {
            compute_capability: Some("9.0".into()),
            multiprocessors: Some(132),
            clock_mhz: Some(1980),
            memory_clock_mhz: Some(2619),
            memory_bus_bits: Some(5120),
            link: Some(Link { generation: 5, width: 16 }),
            ..Default::default()
        };
        let mut machine = Machine { gpus: vec![gpu], ..Default::default() };
        let limits = [link, memory, fp32].map(|limit| limit(&machine).map(f64::round));
        assert_eq!(limits, [Some(63.0), Some(3352.0), Some(66908.0)]);
        machine.gpus[0].attributes.insert(Attribute::HostPageTables.name().into(), 1);
        assert_eq!(link(&machine), None);
    }
}
