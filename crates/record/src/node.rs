//! What concerns a whole node, and no one measurement: its GPUs, its kernel's log and its network.

use serde::{Deserialize, Serialize};

/// What the operating system and the driver said of the node before the run. Whatever could not be
/// read is absent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Node {
    /// How many GPUs it has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpus: Option<Census>,
    /// The Xid errors in the kernel's log.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub xids: Option<Vec<Xid>>,
    /// Its InfiniBand ports.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub infiniband: Option<Vec<Port>>,
}

/// A node's GPUs, as each layer counts them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Census {
    /// Those on the PCI bus. Empty where the bus does not show them, as under WSL.
    pub bus: Vec<BusGpu>,
    /// How many answer NVML.
    pub nvml: Option<u32>,
    /// How many CUDA lists. Absent with MIG, where it lists instances.
    pub cuda: Option<u32>,
    /// Whether CUDA was told to list only some, by `CUDA_VISIBLE_DEVICES` or by MPS.
    pub is_narrowed: bool,
}

/// A GPU on the PCI bus.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct BusGpu {
    /// Its PCI address.
    pub pci_bus_id: String,
    /// What has become of it.
    pub state: Presence,
}

/// What has become of a GPU that the PCI bus lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Presence {
    /// The driver has it, and it answers.
    Working,
    /// It is kept from this process on purpose, as by a container, or given to a virtual machine.
    Hidden,
    /// NVIDIA's driver has not taken it.
    Driverless,
    /// It does not answer.
    Lost,
    /// A state that only a later version knows.
    #[serde(other)]
    Unknown,
}

/// The Xid errors of one number on one GPU. Their text is not kept, since it names processes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Xid {
    /// Its number in NVIDIA's catalogue.
    pub code: u32,
    /// The GPU's PCI address.
    pub pci_bus_id: Option<String>,
    /// How often the log has it.
    pub count: u32,
    /// Whether its text says that the GPU can go on, as some of NVLink's and the recovery action do.
    pub is_nonfatal: bool,
    /// When it last happened, if the log says.
    pub last: Option<Moment>,
}

/// When a line of the kernel's log was written.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Moment {
    /// This many seconds before the run.
    Ago(f64),
    /// This many seconds after the node started.
    AfterBoot(f64),
    /// The date and the time, as the log has them.
    Clock(String),
}

/// An InfiniBand port. Its counters are since its driver was loaded, and 0 if they cannot be read.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Port {
    /// Its adapter and its number, such as `mlx5_0:1`.
    pub name: String,
    /// The adapter's model.
    pub board: String,
    /// Its logical state, such as `ACTIVE`, `INIT` or `DOWN`.
    pub state: String,
    /// Its rate in Gb/s.
    pub gigabits: f64,
    /// Its lanes.
    pub lanes: u32,
    /// Whether it has ever received data.
    pub has_carried_data: bool,
    /// How often its link went down.
    pub drops: u64,
    /// Its bad symbols, bad packets and recoveries of the link, together.
    pub errors: u64,
}
