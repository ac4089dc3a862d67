//! Finding a CUDA toolkit. rust-cuda needs one, and rustc does not.

use std::env::{self, consts};
use std::path::PathBuf;

/// An installed CUDA toolkit.
#[derive(Clone, Debug)]
pub struct Toolkit {
    /// The folder that holds its `bin`.
    pub root: PathBuf,
}

impl Toolkit {
    /// What to tell someone who has none.
    pub const MISSING: &str =
        "no CUDA toolkit was found; put its nvcc on PATH, or set CUDA_PATH to its folder";

    /// The first of these with an nvcc: the one that the user named, the one on PATH, the default.
    pub fn find() -> Option<Self> {
        let named = ["CUDA_PATH", "CUDA_HOME", "CUDA_ROOT"].map(env::var_os);
        let path = env::var_os("PATH").unwrap_or_default();
        let on_path = env::split_paths(&path).filter(|folder| folder.ends_with("bin"));
        let on_path = on_path.filter_map(|bin| Some(bin.parent()?.into()));
        (named.into_iter().flatten().map(PathBuf::from))
            .chain(on_path)
            .chain([PathBuf::from("/usr/local/cuda")])
            .map(|root| Self { root })
            .find(|toolkit| toolkit.program("nvcc").is_file())
    }

    /// The path of one of its programs.
    pub fn program(&self, name: &str) -> PathBuf {
        self.root.join("bin").join(format!("{name}{}", consts::EXE_SUFFIX))
    }

    /// The folder that holds what the linker needs for this library, in any of the usual layouts.
    pub fn link_folder(&self, library: &str) -> Option<PathBuf> {
        let file =
            if cfg!(windows) { format!("{library}.lib") } else { format!("lib{library}.so") };
        let arch = consts::ARCH;
        let layouts = [
            "lib64".to_owned(),
            format!("targets/{arch}-linux/lib"),
            "targets/sbsa-linux/lib".to_owned(),
            format!("lib/{arch}-linux-gnu"),
            "lib/x64".to_owned(),
        ];
        (layouts.iter().map(|layout| self.root.join(layout)))
            .flat_map(|folder| [folder.join("stubs"), folder])
            .find(|folder| folder.join(&file).is_file())
    }
}
