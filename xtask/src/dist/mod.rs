//! `cargo xtask dist`: the archive that runs on a machine with only an NVIDIA driver.

mod glibc;

use std::env::{self, consts};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use cuprobe_build::Toolchain;
use flate2::Compression;
use flate2::write::GzEncoder;
use pico_args::Arguments;
use xshell::cmd;

pub(crate) use self::glibc::OldGlibc;
use crate::usage::BadUsage;
use crate::workspace::{Workspace, files_under};
use crate::{kernels, product, usage};

/// The files and folders of the checkout that go along with the binary.
const CONTENTS: [&str; 7] =
    ["README.md", "CHANGELOG.md", "LICENSE-APACHE", "LICENSE-MIT", "docs", "contrib", "results"];

/// Each shell, and the name under which it looks for completions.
const COMPLETIONS: [(&str, &str); 4] = [
    ("bash", "cuprobe.bash"),
    ("zsh", "_cuprobe"),
    ("fish", "cuprobe.fish"),
    ("powershell", "_cuprobe.ps1"),
];

pub(crate) fn run(workspace: &Workspace, mut arguments: Arguments) -> Result<()> {
    let arch: Option<String> = arguments.opt_value_from_str("--arch")?;
    usage::finish(arguments)?;
    let arch = arch.as_deref().unwrap_or(consts::ARCH);
    if arch != consts::ARCH && !(cfg!(target_os = "linux") && glibc::ARCHES.contains(&arch)) {
        bail!(BadUsage(format!("--arch takes {}, and works on Linux", glibc::ARCHES.join(" or "))));
    }
    println!("{}", build(workspace, arch, "release", None)?.display());
    Ok(())
}

/// Makes the archive, which holds one folder of its own name, and returns its path. Its completions come
/// from a cuprobe that runs on this machine, which is built too unless it is given.
pub(crate) fn build(
    workspace: &Workspace,
    arch: &str,
    profile: &str,
    native: Option<PathBuf>,
) -> Result<PathBuf> {
    kernels::check(workspace)?;
    let sh = workspace.shell()?;
    let program = format!("cuprobe{}", consts::EXE_SUFFIX);
    let binary = build_binary(workspace, &program, arch, profile)?;
    let native = match (native, arch) {
        (Some(given), _) => given,
        (None, consts::ARCH) => binary.clone(),
        (None, _) => build_binary(workspace, &program, consts::ARCH, profile)?,
    };
    let name = format!("cuprobe-{}-{arch}-{}", env!("CARGO_PKG_VERSION"), consts::OS);
    let name = if profile == "release" { name } else { format!("{name}-{profile}") };

    // An unoptimised archive is large, and is only unpacked again by a check.
    let compression =
        if profile == "release" { Compression::default() } else { Compression::none() };
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), compression));
    let mut add = |path: &Path, mode, contents: &[u8]| {
        // A fresh header has no owner, so the archive says nothing of who built it.
        let mut header = tar::Header::new_gnu();
        header.set_size(contents.len() as u64);
        header.set_mode(mode);
        header.set_mtime(std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs()));
        archive.append_data(&mut header, Path::new(&name).join(path), contents)
    };
    add(Path::new(&program), 0o755, &sh.read_binary_file(&binary)?)?;
    for (shell, file) in COMPLETIONS {
        let script = cmd!(sh, "{native} completions {shell}").output()?.stdout;
        add(&Path::new("completions").join(file), 0o644, &script)?;
    }
    for item in CONTENTS {
        for file in files_under(&workspace.root.join(item))? {
            let contents = sh.read_binary_file(&file)?;
            let mode = if contents.starts_with(b"#!") { 0o755 } else { 0o644 };
            add(file.strip_prefix(&workspace.root)?, mode, &contents)?;
        }
    }

    let path = workspace.target.join("dist").join(format!("{name}.tar.gz"));
    sh.write_file(&path, archive.into_inner()?.finish()?)?;
    Ok(path)
}

/// A build whose panic messages name no folder of this machine.
fn build_binary(
    workspace: &Workspace,
    program: &str,
    arch: &str,
    profile: &str,
) -> Result<PathBuf> {
    let sh = workspace.shell()?;
    let cargo_home = env::var_os("CARGO_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".cargo")))
        .context("cannot tell where Cargo's home is; set CARGO_HOME")?;
    let sysroot = Toolchain::current(&sh)?.sysroot;
    // A registry's folder is named for its host, which may be a private mirror.
    let registries = sh.read_dir(cargo_home.join("registry/src")).unwrap_or_default();
    // Of several prefixes that match, rustc takes the last.
    let mut private = vec![(&workspace.root, "cuprobe"), (&workspace.target, "target")];
    private.extend([(&cargo_home, "cargo"), (&sysroot, "rust")]);
    private.extend(registries.iter().map(|registry| (registry, "crates")));
    let mut flags: Vec<_> = private
        .iter()
        .map(|(folder, public)| format!("--remap-path-prefix={}={public}", folder.display()))
        .collect();

    let glibc = match OldGlibc::fetch(workspace, arch) {
        Ok(glibc) => Some(glibc),
        Err(error) if arch != consts::ARCH => return Err(error),
        Err(error) => {
            if cfg!(target_os = "linux") {
                eprintln!(
                    "warning: the archive will need this machine's glibc or newer: {error:#}"
                );
            }
            None
        }
    };
    flags.extend(glibc.iter().flat_map(OldGlibc::flags));

    // Naming the target keeps these flags away from build scripts and from the ordinary release
    // build, which then shares its macros and build scripts with this one.
    let target = glibc.as_ref().map_or("host-tuple", |glibc| &glibc.target);
    let build =
        cmd!(sh, "cargo build --package cuprobe --profile {profile} --locked --target {target}");
    // An unoptimised binary is made by a check, which runs only a moment's kernels.
    let shortcuts = ["package.cuprobe-device.opt-level=0", "package.cuprobe-kernels.opt-level=0"];
    let build = build.args(shortcuts.map(|it| format!("--config=profile.dev.{it}")));
    let binary =
        product::artefact(build.env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f")), program)?;

    let bytes = sh.read_binary_file(&binary)?;
    let text = String::from_utf8_lossy(&bytes);
    if glibc.is_some() {
        ensure!(text.contains("InitializeInjection"), "{program} was built without its tracer");
        glibc::check_versions(&text)?;
    }
    for (folder, _) in private {
        // A top-level folder such as /src is also part of many innocent paths.
        let telling = folder.components().count() > 2;
        let prefix = folder.join("").display().to_string();
        ensure!(!(telling && text.contains(&prefix)), "{program} still contains the path {prefix}");
    }
    Ok(binary)
}
