//! The ways in which the simulated machine can differ from a healthy one.

use std::sync::LazyLock;

/// What the simulated machine behaves like.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Windows without hardware scheduling: launch-then-sync from two threads does not overlap.
    SerialLaunch,
    /// A GPU reads zeros where another one wrote, and no call fails.
    PeerZeros,
    /// Two threads deadlock inside a launch and a cuBLAS call.
    LaunchDeadlock,
    /// A host-to-device copy flips one bit.
    CorruptCopy,
    /// The driver segfaults in a copy.
    Crash,
    /// Jetson, WSL and Windows: `concurrentManagedAccess` is 0, and prefetching is refused.
    NoConcurrentManaged,
    /// CUDA 11.4: newer symbols are missing, and there is no cuBLAS.
    OldDriver,
    /// The GPUs are older than sm_70.
    OldGpu,
    /// The toolkit's stub library.
    Stub,
}

impl Fault {
    /// Each fault with its name.
    pub const ALL: [(&str, Self); 9] = [
        ("serial-launch", Self::SerialLaunch),
        ("peer-zeros", Self::PeerZeros),
        ("launch-deadlock", Self::LaunchDeadlock),
        ("corrupt-copy", Self::CorruptCopy),
        ("crash", Self::Crash),
        ("no-concurrent-managed", Self::NoConcurrentManaged),
        ("old-driver", Self::OldDriver),
        ("old-gpu", Self::OldGpu),
        ("stub", Self::Stub),
    ];

    /// Whether this process has the fault.
    pub(crate) fn is_on(self) -> bool {
        static CHOSEN: LazyLock<Option<Fault>> = LazyLock::new(|| {
            let chosen = std::env::var("CUPROBE_SIMULATE").ok()?;
            Fault::ALL.into_iter().find(|(name, _)| *name == chosen).map(|(_, fault)| fault)
        });
        *CHOSEN == Some(self)
    }

    /// The names, separated by spaces.
    pub(crate) fn names() -> String {
        Self::ALL.map(|(name, _)| name).join(" ")
    }
}
