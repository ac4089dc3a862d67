//! The run's temporary folder, and the files that must not change while it lasts.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;
use std::{fs, io};

use anyhow::{Result, anyhow, bail};
use tempfile::TempDir;

use crate::options::Options;
use crate::replacement::Replacement;

pub(super) struct Scratch {
    folder: TempDir,
    /// The user's libraries and programs, which each worker loads anew.
    watched: Mutex<Watched>,
}

type Watched = Vec<(PathBuf, Option<(u64, SystemTime)>)>;

impl Scratch {
    /// Copies the PTX into the folder and points the options at the copy, so that every worker runs
    /// the same kernels.
    pub(super) fn new(options: &mut Options, replacement: Option<&Replacement>) -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("cuprobe-").tempdir_in(temporary_folder());
        let this = Self { folder: folder.map_err(unusable)?, watched: Mutex::default() };
        if let Some(replacement) = replacement {
            let copy = this.folder.path().join("kernels.ptx");
            replacement.write(&copy).map_err(unusable)?;
            options.ptx = Some(copy);
        }
        let baseline = options.baseline.iter().flat_map(fs::read_dir).flatten().flatten();
        baseline.map(|it| it.path()).chain(options.bindings.clone()).for_each(|it| this.watch(it));
        this.ensure_room().map(|()| this)
    }

    fn watched(&self) -> MutexGuard<'_, Watched> {
        self.watched.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn watch(&self, file: PathBuf) {
        let version = version(&file);
        self.watched().push((file, version));
    }

    pub(super) fn ensure_unchanged(&self) -> Result<()> {
        match self.watched().iter().find(|(file, known)| version(file) != *known) {
            Some((file, _)) => bail!("{} changed during the run. Run it again", file.display()),
            None => Ok(()),
        }
    }

    /// A folder for one worker.
    pub(super) fn subfolder(&self) -> Result<TempDir> {
        TempDir::new_in(&self.folder).map_err(unusable)
    }

    /// A worker that cannot write fails in many ways, and none is its scenario's fault.
    pub(super) fn ensure_room(&self) -> Result<()> {
        let trial = self.folder.path().join("room");
        let written = fs::write(&trial, [0; 1 << 16]);
        let _ = fs::remove_file(trial);
        written.map_err(unusable)
    }
}

fn version(file: &Path) -> Option<(u64, SystemTime)> {
    let metadata = fs::metadata(file).ok()?;
    Some((metadata.len(), metadata.modified().ok()?))
}

/// An empty `TMPDIR` counts as unset, as it does for `mktemp`.
pub fn temporary_folder() -> PathBuf {
    Some(std::env::temp_dir()).filter(|it| !it.as_os_str().is_empty()).unwrap_or("/tmp".into())
}

pub(super) fn unusable(error: io::Error) -> anyhow::Error {
    match error.kind() {
        io::ErrorKind::FileTooLarge => anyhow!(
            "a file of the run outgrew the limit on file size. Raise it, as with `ulimit -f unlimited`"
        ),
        kind => anyhow!(
            "cannot write in the temporary folder {}: {kind}. Make it writable and make room there, \
             or set TMPDIR to another",
            temporary_folder().display()
        ),
    }
}
