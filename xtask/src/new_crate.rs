//! `cargo xtask new-crate DIR`: writes a crate of the user's own, with kernels and their benchmark.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use cuprobe_build::Toolchain;
use pico_args::Arguments;

use crate::new_kernel::is_word_of_rust;
use crate::usage::{self, BadUsage};
use crate::workspace::Workspace;

const TEMPLATES: [(&str, &str); 6] = [
    (".gitignore", include_str!("../templates/crate/gitignore.in")),
    ("Cargo.toml", include_str!("../templates/crate/Cargo.toml.in")),
    ("build.rs", include_str!("../templates/crate/build.rs.in")),
    ("program/Cargo.toml", include_str!("../templates/crate/program.toml.in")),
    ("src/lib.rs", include_str!("../templates/crate/src/lib.rs.in")),
    ("src/main.rs", include_str!("../templates/crate/src/main.rs.in")),
];

/// These give the crate the compiler and the dependencies that cuprobe is tested with.
const COPIED: [&str; 3] = ["Cargo.lock", "rust-toolchain.toml", "rustfmt.toml"];

/// The folders under `crates/` that it depends on.
const DEPENDENCIES: [&str; 4] = ["benchmark", "build", "cuprobe", "device"];

/// Cargo or the compiler keeps these, or the templates use them for something else.
const RESERVED: &str =
    "alloc build core deps examples incremental kernels limits proc_macro std test";

#[derive(Default)]
pub(crate) struct NewCrate {
    pub(crate) folder: PathBuf,
    /// The package's name, if it is not the folder's.
    pub(crate) name: Option<String>,
    /// Where Cargo is to fetch cuprobe from, if not from this checkout.
    pub(crate) git: Option<String>,
    pub(crate) uses_rust_cuda: bool,
}

pub(crate) fn run(workspace: &Workspace, mut arguments: Arguments) -> Result<()> {
    let (name, git) =
        (arguments.opt_value_from_str("--name")?, arguments.opt_value_from_str("--git")?);
    let uses_rust_cuda = match arguments.opt_value_from_str::<_, String>("--compiler")?.as_deref() {
        None | Some("rustc") => false,
        Some("rust-cuda") => true,
        Some(other) => {
            bail!(BadUsage(format!("the compilers are rustc and rust-cuda, not {other:?}")))
        }
    };
    let folder = arguments.opt_free_from_os_str(|it| anyhow::Ok(PathBuf::from(it)))?;
    let folder =
        folder.filter(|it| !it.as_os_str().is_empty() && !it.to_string_lossy().starts_with('-'));
    let example =
        "name a folder, as in `cargo xtask new-crate ../softmax`; see `cargo xtask --help`";
    let folder = folder.ok_or_else(|| BadUsage(example.into()))?;
    usage::finish(arguments)?;

    NewCrate { folder: folder.clone(), name, git, uses_rust_cuda }.write(workspace)?;
    println!(
        "The kernels are in    {}\n\
         Their benchmark is in {}\n\n\
         In that crate:\n  \
           cargo test                     checks them on the CPU\n  \
           cargo run --release -- bench   checks them on a GPU, and ranks them\n\
         The guide is {}",
        folder.join("src/lib.rs").display(),
        folder.join("src/main.rs").display(),
        workspace.root.join("docs/your-own-crate.md").display()
    );
    if let Err(missing) = Toolchain::current(&workspace.shell()?)?.library_source() {
        eprintln!("warning: {missing}");
    }
    if uses_rust_cuda {
        println!("rust-cuda has to be set up first, as rust-cuda.md beside it describes.");
    }
    Ok(())
}

impl NewCrate {
    /// Nothing is written until the folder and the name are known to be good.
    pub(crate) fn write(&self, workspace: &Workspace) -> Result<()> {
        let (sh, folder) = (workspace.shell()?, resolved(&self.folder)?);
        let shown = self.folder.display();
        let [root, target] = [&workspace.root, &workspace.target].map(|it| resolved(it));
        if folder.starts_with(root?) && !folder.starts_with(target?) {
            bail!(BadUsage(format!(
                "{shown} is inside cuprobe's checkout. Name a folder outside it, such as ../softmax"
            )));
        }
        let is_empty = |all: Vec<PathBuf>| all.iter().all(|it| it.ends_with(".git"));
        if folder.exists() && !sh.read_dir(&folder).is_ok_and(is_empty) {
            bail!(BadUsage(format!("{shown} exists already. Name a new folder, or an empty one")));
        }
        let own_name = folder.file_name().unwrap_or_default().to_string_lossy();
        let package = self.name.as_deref().unwrap_or(&own_name);
        if let Some(why) = objection(package, &sh.read_file("Cargo.lock")?) {
            bail!(BadUsage(format!("cannot call a crate {package:?}: {why}. Give --name another")));
        }

        let compiler = if self.uses_rust_cuda { "RustCuda" } else { "Rustc" };
        let mut values = vec![
            ("PACKAGE", package.to_owned()),
            ("CRATE", package.replace('-', "_")),
            ("COMPILER", compiler.to_owned()),
        ];
        for name in DEPENDENCIES {
            // TOML reads a string as JSON writes it.
            values.push((
                name,
                match &self.git {
                    Some(url) => format!("git = {}", serde_json::to_string(url)?),
                    None => {
                        let path = workspace.root.join("crates").join(name);
                        format!("path = {}", serde_json::to_string(&path)?)
                    }
                },
            ));
        }
        for (file, template) in TEMPLATES {
            let pieces = template.split('@').map(|piece| {
                values.iter().find(|(key, _)| *key == piece).map_or(piece, |(_, value)| value)
            });
            sh.write_file(folder.join(file), String::from_iter(pieces))?;
        }
        Ok(COPIED.iter().try_for_each(|file| sh.copy_file(file, &folder))?)
    }
}

/// The absolute path without links or `..`, of something that need not exist yet.
fn resolved(path: &Path) -> Result<PathBuf> {
    let path = std::path::absolute(path)?;
    match (path.canonicalize(), path.parent().zip(path.file_name())) {
        (Err(_), Some((parent, name))) => Ok(resolved(parent)?.join(name)),
        (found, _) => found.with_context(|| format!("cannot find {}", path.display())),
    }
}

fn objection(package: &str, lock_file: &str) -> Option<&'static str> {
    let name = package.replace('-', "_");
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_';
    if !name.starts_with(|c: char| c.is_ascii_lowercase()) || !name.chars().all(is_plain) {
        Some("it must be a lower-case letter and then letters, digits, hyphens or underscores")
    } else if is_word_of_rust(&name) || RESERVED.split(' ').any(|word| word == name) {
        Some("that name is reserved")
    } else if lock_file.replace('-', "_").contains(&format!("name = \"{name}\"")) {
        Some("cuprobe uses a crate of that name")
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workspace::files_under;

    #[test]
    fn a_crate_can_depend_on_a_git_url_and_choose_rust_cuda() {
        let (workspace, home) = (Workspace::find().unwrap(), tempfile::tempdir().unwrap());
        let (folder, git) =
            (home.path().join("a b/my-kernels"), Some("ssh://git@host/\"@CRATE@".into()));
        NewCrate { folder: folder.clone(), name: None, git, uses_rust_cuda: true }
            .write(&workspace)
            .unwrap();

        let manifest = folder.join("Cargo.toml");
        let read = cargo_metadata::MetadataCommand::new().manifest_path(manifest).no_deps().exec();
        let packages = read.unwrap().packages;
        let mut names = Vec::from_iter(packages.iter().map(|it| &**it.name));
        names.sort();
        assert_eq!(names, ["my-kernels", "my-kernels-program"]);
        let all = packages.iter().flat_map(|it| &it.dependencies);
        let ours = Vec::from_iter(all.filter(|it| it.name.starts_with("cuprobe")));
        assert_eq!(ours.len(), 5);
        for dependency in ours {
            let source = dependency.source.as_ref().unwrap().to_string();
            assert_eq!(source, "git+ssh://git@host/%22@CRATE@");
        }
        let text = |file| std::fs::read_to_string(folder.join(file)).unwrap();
        assert!(text("build.rs").contains("Compiler::RustCuda"));
        assert!(text("src/main.rs").contains("my_kernels::IMAGES"));
    }

    #[test]
    fn a_bad_folder_or_name_is_refused_with_nothing_written() {
        let (workspace, home) = (Workspace::find().unwrap(), tempfile::tempdir().unwrap());
        let file = home.path().join("taken/work");
        workspace.shell().unwrap().write_file(&file, "mine").unwrap();
        for (folder, reason) in [
            (workspace.root.join("docs/../softmax"), "inside cuprobe's checkout"),
            (home.path().join("taken"), "exists already"),
            (file.clone(), "exists already"),
            (home.path().join("My Kernels"), "lower-case"),
            (home.path().join("2d"), "lower-case"),
            (home.path().join("loop"), "reserved"),
            (home.path().join("test"), "reserved"),
            (home.path().join("cuprobe_device"), "uses a crate"),
        ] {
            let error = NewCrate { folder, ..NewCrate::default() }.write(&workspace).unwrap_err();
            assert!(error.is::<BadUsage>() && error.to_string().contains(reason), "{error}");
            assert_eq!(files_under(home.path()).unwrap(), std::slice::from_ref(&file));
        }
    }
}
