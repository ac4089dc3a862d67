//! What Linux knows about a PCI device.

use std::fs;
use std::path::{Path, PathBuf};

use cuprobe_record::Iommu;

pub(crate) struct PciDevice(PathBuf);

impl PciDevice {
    pub(crate) fn find(bus_id: &str) -> Option<Self> {
        let folder = Path::new("/sys/bus/pci/devices").join(bus_id.to_lowercase());
        folder.is_dir().then_some(Self(folder))
    }

    /// A machine without NUMA says -1, which is none.
    pub(crate) fn numa_node(&self) -> Option<u32> {
        fs::read_to_string(self.0.join("numa_node")).ok()?.trim().parse().ok()
    }

    /// A group whose mode cannot be read counts as translating, which is the cautious answer.
    pub(crate) fn iommu(&self) -> Iommu {
        let group = self.0.join("iommu_group");
        match fs::read_to_string(group.join("type")) {
            Ok(mode) if mode.trim() == "identity" => Iommu::Passthrough,
            _ if group.exists() => Iommu::Translating,
            _ => Iommu::Off,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_iommu_mode_and_the_node_are_read() {
        let folder = tempfile::tempdir().unwrap();
        let device = PciDevice(folder.path().into());
        assert_eq!(device.iommu(), Iommu::Off);
        fs::create_dir(folder.path().join("iommu_group")).unwrap();
        for (mode, expected) in [
            ("identity\n", Iommu::Passthrough),
            ("DMA\n", Iommu::Translating),
            ("DMA-FQ\n", Iommu::Translating),
        ] {
            fs::write(folder.path().join("iommu_group/type"), mode).unwrap();
            assert_eq!(device.iommu(), expected);
        }
        for (text, node) in [("-1\n", None), ("1\n", Some(1))] {
            fs::write(folder.path().join("numa_node"), text).unwrap();
            assert_eq!(device.numa_node(), node);
        }
    }
}
