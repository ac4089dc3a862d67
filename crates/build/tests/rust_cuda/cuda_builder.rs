//! Stands in for rust-cuda's `cuda_builder`. Like the real one, it starts a second Cargo from a build
//! script, with the environment that it inherits, its own RUSTFLAGS and its own target folder.
//!
//! The back end is rustc's, and is not told the architecture, so it enables no `sm_` feature by itself.

use std::path::PathBuf;
use std::process::Command;
use std::str::FromStr;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

/// Only a Cargo that waits for a lock takes this long.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct NvvmArch(String);

impl FromStr for NvvmArch {
    type Err = ();

    fn from_str(name: &str) -> Result<Self, ()> {
        let is_known = ["compute_75", "compute_80", "compute_90a"].contains(&name);
        is_known.then(|| Self(name.replace("compute", "sm"))).ok_or(())
    }
}

#[derive(Default)]
pub struct CudaBuilder {
    folder: PathBuf,
    architecture: NvvmArch,
    arguments: Vec<String>,
    copy: PathBuf,
}

impl CudaBuilder {
    pub fn new(folder: &str) -> Self {
        Self { folder: folder.into(), ..Self::default() }
    }

    pub fn arch(self, architecture: NvvmArch) -> Self {
        Self { architecture, ..self }
    }

    pub fn build_args(self, arguments: &[&str]) -> Self {
        Self { arguments: arguments.iter().map(|it| it.to_string()).collect(), ..self }
    }

    pub fn copy_to(self, copy: PathBuf) -> Self {
        Self { copy, ..self }
    }

    pub fn build(self) -> Result<PathBuf, &'static str> {
        let out = PathBuf::from(env::var_os("OUT_DIR").unwrap());
        // A new path each time makes Cargo run rustc.
        let ptx = out.join(format!("{}.ptx", std::process::id()));
        let mut cargo = Command::new(env::var_os("CARGO").unwrap())
            .current_dir(&self.folder)
            .args(["rustc", "--lib", "--release", "--target=nvptx64-nvidia-cuda"])
            .args(["--crate-type=staticlib", "--config=profile.release.lto=true"])
            .args(&self.arguments)
            .arg("--target-dir")
            .arg(out.ancestors().nth(4).unwrap().join("cuda-builder"))
            .args(["--", &format!("--emit=asm={}", ptx.display())])
            // Compiling `core` for the GPU would take most of a minute.
            .env("CARGO_ENCODED_RUSTFLAGS", "-Zcrate-attr=feature(no_core)\x1f-Zcrate-attr=no_core")
            .spawn()
            .unwrap();

        let start = Instant::now();
        while cargo.try_wait().unwrap().is_none() {
            if start.elapsed() > PATIENCE {
                cargo.kill().unwrap();
                return Err("its Cargo never ends");
            }
            thread::sleep(Duration::from_millis(10));
        }

        let code = fs::read_to_string(&ptx).map_err(|_| "Build failed")?;
        let (_, body) = code.split_once(".address_size").unwrap();
        let head = format!(".version 9.0\n.target {}\n.address_size", self.architecture.0);
        fs::write(&self.copy, head + body).unwrap();
        Ok(self.copy)
    }
}
