//! Where text goes: the terminal, and files that are never seen half-written.

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::Context;

use crate::exit::Exit;

/// Writes the text to standard output as it is. A reader that has gone, such as `head`, is no
/// error; a full disk is, and ends the process, lest a cut-off report pass for a whole one.
pub(crate) fn print(text: &str) {
    let mut stdout = anstream::stdout().lock();
    if let Err(error) = stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush())
        && error.kind() != ErrorKind::BrokenPipe
    {
        warn(&format!("error: cannot write to standard output: {error}"));
        std::process::exit(Exit::Usage as i32);
    }
}

/// Writes a message to standard error, ending the line. Messages quote files, so nothing in them
/// reaches the terminal as a control code.
pub(crate) fn warn(message: &str) {
    let lines = message.lines().map(|line| cuprobe_report::terminal::plain(line) + "\n");
    // There is nowhere left to report a failure to.
    let _ = std::io::stderr().write_all(lines.collect::<String>().as_bytes());
}

/// The folder of saved runs. `cargo xtask` points it at the checkout's, wherever it is called from.
pub(crate) fn results_dir() -> PathBuf {
    env::var_os("CUPROBE_RESULTS").filter(|dir| !dir.is_empty()).unwrap_or("results".into()).into()
}

/// Replaces the file in one step, so that it is always whole.
pub(crate) fn write_atomically(path: &Path, text: &str) -> anyhow::Result<()> {
    let replace = || {
        // A rename would put a file in the place of a link, or of a device such as /dev/stdout.
        if fs::metadata(path).is_ok_and(|existing| !existing.is_file()) {
            return fs::write(path, text);
        }
        let target = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
        draft_beside(&target, text)?.persist(&target).map(drop).map_err(|failure| failure.error)
    };
    replace().with_context(|| cannot_write(path))
}

/// Writes a whole new file, under a numbered name if `path` is taken, and says which. Many machines
/// can do this in one folder at once.
pub(crate) fn write_new(path: &Path, text: &str) -> anyhow::Result<PathBuf> {
    let mut draft = draft_beside(path, text).with_context(|| cannot_write(path))?;
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let (mut name, mut number) = (path.to_owned(), 1);
    loop {
        match draft.persist_noclobber(&name) {
            Ok(_) => return Ok(name),
            Err(taken) if taken.error.kind() == ErrorKind::AlreadyExists => draft = taken.file,
            Err(failure) => return Err(failure.error).with_context(|| cannot_write(path)),
        }
        number += 1;
        name = path.with_file_name(format!("{stem}_{number}.json"));
    }
}

/// A draft is hidden and does not end in `.json`, so that a `compare` of its folder passes over it.
fn draft_beside(target: &Path, text: &str) -> std::io::Result<tempfile::NamedTempFile> {
    let folder = target.parent().filter(|folder| !folder.as_os_str().is_empty());
    let mut file = tempfile::Builder::new().prefix(".cuprobe-").suffix(".tmp").make_in(
        folder.unwrap_or(Path::new(".")),
        // Unlike tempfile's default, this leaves the file as readable as any other.
        |temporary| fs::File::create_new(temporary),
    )?;
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all().map(|()| file)
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {} (check that its folder exists and is writable)", path.display())
}
