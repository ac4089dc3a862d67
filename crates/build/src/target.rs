//! The GPU architectures that kernels can be compiled for.

use anyhow::{Context, Result};

/// An architecture, and the PTX version that is written for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Target {
    /// Its name in PTX, such as `sm_90a`.
    pub name: &'static str,
    /// Ten times the PTX version. The oldest that has the architecture's instructions loads on the
    /// most drivers.
    pub ptx_version: u32,
}

impl Target {
    /// The target of a kernel that names none. It loads on Volta and on every CUDA 11 driver.
    pub const BASELINE: Self = Self::new("sm_70", 70);

    const ALL: [Self; 10] = [
        Self::BASELINE,
        Self::new("sm_75", 70),
        Self::new("sm_80", 70),
        Self::new("sm_86", 71),
        Self::new("sm_89", 78),
        // A tensor map in global memory needs a fence that came with PTX 8.3.
        Self::new("sm_90", 83),
        Self::new("sm_90a", 83),
        Self::new("sm_100", 86),
        Self::new("sm_100a", 86),
        Self::new("sm_120", 87),
    ];

    const fn new(name: &'static str, ptx_version: u32) -> Self {
        Self { name, ptx_version }
    }

    /// The values of `target_feature` that code for it sees: its name, and each older architecture
    /// whose instructions it has. Those of one that ends in `a` are that one's alone.
    pub(crate) fn features(self) -> impl Iterator<Item = &'static str> {
        let older = Self::ALL.into_iter().take_while(move |it| *it != self);
        older.map(|it| it.name).filter(|name| !name.ends_with('a')).chain([self.name])
    }

    /// The target with this name.
    pub fn named(name: &str) -> Result<Self> {
        Self::ALL.into_iter().find(|target| target.name == name).with_context(|| {
            let known = Self::ALL.map(|target| target.name).join(", ");
            format!("there is no target {name:?}; there are {known}")
        })
    }
}
