//! The PTX that `--ptx` gives in place of the built-in kernels.
//!
//! The named file has the kernels for sm_70. Those of another target are beside it, as
//! `cargo xtask kernels` leaves them: `kernels.sm_90a.ptx` beside `kernels.ptx`.

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result};
use cuprobe_kernels::ptx::{self, Entry, IMAGES, Image, Origin};

/// The files of `--ptx`.
pub struct Replacement {
    path: PathBuf,
    baseline: String,
    /// Each further built-in image that has a file, with that file's text.
    others: Vec<(Image, String)>,
}

impl Replacement {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let baseline = read(path)?;
        let files = further_images().map(|image| (image, beside(path, image)));
        // A link that leads nowhere is an error, and not a missing file.
        let files = files.filter(|(_, file)| file.symlink_metadata().is_ok());
        let others = files.map(|(image, file)| Ok((image, read(&file)?))).collect::<Result<_>>()?;
        Ok(Self { path: path.into(), baseline, others })
    }

    /// Saves the files under another name.
    pub(crate) fn write(&self, path: &Path) -> io::Result<()> {
        fs::write(path, &self.baseline)?;
        self.others.iter().try_for_each(|(image, text)| fs::write(beside(path, *image), text))
    }

    /// The PTX to launch a kernel from, given the built-in image that would have been used.
    pub fn text(&self, kernel: &Entry, built_in: Image) -> &str {
        let otherwise = if kernel.in_baseline { &self.baseline } else { built_in.text };
        self.of(built_in).unwrap_or(otherwise)
    }

    fn of(&self, image: Image) -> Option<&str> {
        self.others.iter().find(|(it, _)| it.target == image.target).map(|(_, text)| &**text)
    }

    /// Checks that each file can stand in for its image, and says where all the code comes from.
    pub(crate) fn inspect(&self) -> Result<Origin> {
        let refusal = |file: &Path| {
            format!("--ptx: {} cannot stand in for cuprobe's kernels", file.display())
        };
        let first = ptx::inspect(&self.baseline).with_context(|| refusal(&self.path))?.compiler;
        let (mut compiler, mut texts) = (first.clone(), vec![&*self.baseline]);
        for image in further_images() {
            let own = match self.of(image) {
                Some(text) => {
                    let origin = ptx::inspect_in_place_of(image, text);
                    origin.with_context(|| refusal(&beside(&self.path, image)))?.compiler
                }
                None => "built in".into(),
            };
            if own != first {
                compiler += &format!("; {}: {own}", image.target);
            }
            texts.push(self.of(image).unwrap_or(image.text));
        }
        Ok(Origin { compiler, ..Origin::of(&texts.join("\n")) })
    }
}

/// Checks the built-in kernels, and says where they come from.
pub(crate) fn inspect_built_in() -> Result<Origin> {
    ptx::inspect(ptx::TEXT)
        .context("the built-in PTX is stale; run `cargo xtask kernels` and build again")?;
    Ok(Origin::of(&Vec::from_iter(IMAGES.all().map(|image| image.text)).join("\n")))
}

pub(crate) fn read(file: &Path) -> Result<String> {
    let text = cuprobe_record::load(file).map_err(anyhow::Error::from);
    let text = text.and_then(|bytes| Ok(cuprobe_record::text::decode(&bytes)?.into_owned()));
    text.with_context(|| format!("--ptx: cannot read {}", file.display()))
}

fn further_images() -> impl Iterator<Item = Image> {
    IMAGES.all().filter(|image| image.text != ptx::TEXT)
}

fn beside(path: &Path, image: Image) -> PathBuf {
    path.with_extension(format!("{}.ptx", image.target))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kernel_comes_from_the_file_of_its_target_if_there_is_one() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("own.ptx");
        let [ampere, hopper] = Vec::from_iter(further_images()).try_into().unwrap();
        let marked = |text| format!("// compiler: other\n{text}");
        let kernel = |image: Image, in_baseline| {
            let names = ptx::entry_names(image.text);
            let mut kernels = IMAGES.kernels().filter(|it| names.contains(&it.name.into()));
            kernels.find(|it| it.in_baseline == in_baseline).unwrap()
        };

        fs::write(&path, marked(ptx::TEXT)).unwrap();
        fs::write(folder.path().join("own.sm_90a.ptx"), marked(hopper.text)).unwrap();
        let given = Replacement::read(&path).unwrap();
        assert!(given.text(kernel(hopper, false), hopper) == marked(hopper.text));
        assert!(given.text(kernel(ampere, true), ampere) == marked(ptx::TEXT));
        assert!(given.text(kernel(ampere, false), ampere) == ampere.text);
        assert_eq!(given.inspect().unwrap().compiler, "other; sm_80: built in");

        fs::write(folder.path().join("own.sm_80.ptx"), marked(ampere.text)).unwrap();
        let copy = folder.path().join("copy.ptx");
        Replacement::read(&path).unwrap().write(&copy).unwrap();
        let given = Replacement::read(&copy).unwrap();
        assert!(given.text(kernel(ampere, true), ampere) == marked(ampere.text));
        let built_in = inspect_built_in().unwrap();
        assert_eq!(given.inspect().unwrap(), Origin { compiler: "other".into(), ..built_in });

        fs::write(folder.path().join("own.sm_80.ptx"), hopper.text).unwrap();
        let error = format!("{:#}", Replacement::read(&path).unwrap().inspect().unwrap_err());
        assert!(error.contains("own.sm_80.ptx cannot stand in") && error.contains("no entry for"));
    }
}
