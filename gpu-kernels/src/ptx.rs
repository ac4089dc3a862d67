//! The built-in kernels as PTX, and checking PTX from elsewhere against them.

pub use cuprobe_device::host::Entry;
use cuprobe_device::ptx::Images;
pub use cuprobe_device::ptx::{Error, Image, Origin, entry_names};

/// The built-in kernels for sm_70, as `cargo xtask kernels` last compiled them.
pub const TEXT: &str = include_str!("../kernels.ptx");

/// The built-in kernels for every target. List here each `kernels.TARGET.ptx` that xtask writes.
pub const IMAGES: Images = cuprobe_device::include_images!(&[
    TEXT,
    include_str!("../kernels.sm_80.ptx"),
    include_str!("../kernels.sm_90a.ptx"),
]);

/// Checks that `text` can stand in for [`TEXT`], and says who compiled it.
pub fn inspect(text: &str) -> Result<Origin, Error> {
    cuprobe_device::ptx::inspect(text, IMAGES.kernels().filter(|kernel| kernel.in_baseline))
}

/// As [`inspect`], for PTX that is to stand in for another of the [`IMAGES`].
pub fn inspect_in_place_of(image: Image, text: &str) -> Result<Origin, Error> {
    let names = entry_names(image.text);
    let kernels = IMAGES.kernels().filter(|kernel| names.iter().any(|name| name == kernel.name));
    cuprobe_device::ptx::inspect(text, kernels)
}
