//! `cargo xtask kernels`: compiles the kernels to PTX.

mod stamp;

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use cuprobe_build::{Build, Image, Target};
use pico_args::Arguments;

use crate::toolchain;
use crate::usage::{self, BadUsage};
use crate::workspace::Workspace;

const FOLDER: &str = "gpu-kernels";

/// The committed PTX for the baseline. That of any other target is beside it, as `kernels.TARGET.ptx`.
pub(crate) const PTX: &str = "gpu-kernels/kernels.ptx";

pub(crate) fn run(workspace: &Workspace, mut arguments: Arguments) -> Result<()> {
    let only_check = arguments.contains("--check");
    let compiler: Option<String> = arguments.opt_value_from_str("--compiler")?;
    usage::finish(arguments)?;
    match (compiler.as_deref().unwrap_or("rustc"), only_check) {
        ("rustc", true) => check(workspace),
        ("rustc", false) => build(workspace),
        ("rust-cuda", false) => build_with_rust_cuda(workspace),
        ("rust-cuda", true) => {
            bail!(BadUsage("--check is for the committed PTX, which comes from rustc".into()))
        }
        (other, _) => {
            bail!(BadUsage(format!("the compilers are rustc and rust-cuda, not {other:?}")))
        }
    }
}

/// Fails unless the committed PTX was compiled from the sources as they are now.
pub(crate) fn check(workspace: &Workspace) -> Result<()> {
    ensure!(
        is_current(workspace)?,
        "{PTX} does not match the kernels' sources; run `cargo xtask kernels` and commit it"
    );
    Ok(())
}

/// Compiles the committed PTX again if its sources have changed.
pub(crate) fn refresh(workspace: &Workspace) -> Result<()> {
    if is_current(workspace)? { Ok(()) } else { build(workspace) }
}

/// The committed PTX files.
pub(crate) fn committed(workspace: &Workspace) -> Result<Vec<PathBuf>> {
    files_in(workspace, Path::new(FOLDER))
}

fn files_in(workspace: &Workspace, folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = workspace.shell()?.read_dir(folder)?;
    files.retain(|file| {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        name == "kernels.ptx" || (name.starts_with("kernels.sm_") && name.ends_with(".ptx"))
    });
    Ok(files)
}

fn is_current(workspace: &Workspace) -> Result<bool> {
    let (files, sources) = (committed(workspace)?, stamp::sources(&workspace.root)?);
    let matches = |file| stamp::matches(&std::fs::read(file).unwrap_or_default(), &sources);
    Ok(files.contains(&workspace.root.join(PTX)) && files.iter().all(matches))
}

fn package(workspace: &Workspace) -> Build {
    Build {
        package: "cuprobe-kernels".into(),
        folder: workspace.root.join(FOLDER),
        target_folder: workspace.target.join("kernels"),
        ..Build::default()
    }
}

/// The built-in kernels with these Cargo features, ready for rustc.
pub(crate) fn build_of(workspace: &Workspace, features: &str) -> Result<Build> {
    let library_source = Some(toolchain::library_source(workspace)?);
    Ok(Build { features: features.into(), library_source, ..package(workspace) })
}

fn build(workspace: &Workspace) -> Result<()> {
    eprintln!("Compiling the kernels to PTX");
    save_all(workspace, build_of(workspace, "")?.rustc()?, &workspace.root.join(FOLDER))
}

fn build_with_rust_cuda(workspace: &Workspace) -> Result<()> {
    eprintln!("Compiling the kernels with rust-cuda. The first time, that takes some minutes");
    let folder = workspace.target.join("rust-cuda");
    let images = Build { target_folder: folder.clone(), ..package(workspace) }.rust_cuda()?;
    save_all(workspace, images, &folder)?;
    eprintln!(
        "rust-cuda has no sm_70 with CUDA 13, so those kernels were compiled for sm_75.\n\
         Run them all with `cargo xtask bench kernels --ptx {}`",
        folder.join("kernels.ptx").display()
    );
    Ok(())
}

/// Leaves a file in the folder for each image, and none for any other target.
fn save_all(workspace: &Workspace, images: Vec<Image>, folder: &Path) -> Result<()> {
    let (sources, mut unused) = (stamp::sources(&workspace.root)?, files_in(workspace, folder)?);
    for image in images {
        let mut path = folder.join("kernels.ptx");
        if image.target != Target::BASELINE {
            path.set_extension(format!("{}.ptx", image.target.name));
        }
        save(workspace, &image, &sources, &path)?;
        unused.retain(|file| *file != path);
    }
    Ok(unused.iter().try_for_each(std::fs::remove_file)?)
}

fn save(workspace: &Workspace, image: &Image, sources: &str, path: &Path) -> Result<()> {
    let text = stamp::apply(&image.code, &image.compiler, sources);
    // Rewriting the same text would make Cargo rebuild everything that embeds it.
    if std::fs::read_to_string(path).ok().as_ref() != Some(&text) {
        workspace.shell()?.write_file(path, text)?;
    }
    let entries = image.code.matches(".entry ").count();
    eprintln!("{entries} kernels in {} ({})", path.display(), image.compiler);
    Ok(())
}
