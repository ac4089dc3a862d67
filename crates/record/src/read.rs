//! Reading result files as people pass them around.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::{FORMAT, Run};

/// The size above which a file is refused unread.
pub const MAX_FILE_BYTES: u64 = 64 << 20;

/// A file that could not be read as a result.
#[derive(Debug, thiserror::Error)]
#[error("{}: {problem}", path.display())]
pub struct ReadError {
    /// The file.
    pub path: PathBuf,
    /// What is wrong with it.
    pub problem: Problem,
}

/// Why something is not a result. Each message gives the cause and the next step.
#[derive(Debug, thiserror::Error)]
pub enum Problem {
    /// The system refused to open or read it.
    #[error("cannot be read: {0}. Check the path and its permissions")]
    Unreadable(io::Error),
    /// It is over [`MAX_FILE_BYTES`].
    #[error("the file is over 64 MiB, far too large for a result. Check that it is the right file")]
    TooLarge,
    /// It holds nothing but white space.
    #[error("the file is empty. Copy it again, or repeat the run")]
    Empty,
    /// It is neither UTF-8 nor UTF-16.
    #[error("the file is not UTF-8 or UTF-16 text. Unpack it, or save it again as UTF-8")]
    NotText,
    /// It ends in the middle of the JSON.
    #[error("the file is truncated: it ends early, at line {0}. Copy it again, or repeat the run")]
    Truncated(usize),
    /// It breaks JSON's syntax.
    #[error("the file is not valid JSON ({0}). Use the file as `cuprobe bench` saved it")]
    NotJson(serde_json::Error),
    /// It is some other tool's JSON.
    #[error(
        "the file is JSON, but not a cuprobe result, which has a `format` number and \
         `scenarios`. Use a file that `cuprobe bench` saved"
    )]
    Foreign,
    /// A later version of cuprobe wrote it.
    #[error("the file has format {0}, newer than the format {FORMAT} read here. Update cuprobe")]
    Newer(u64),
    /// A field is missing, repeated or of the wrong type.
    #[error("the result is damaged: {0}. Correct that, or repeat the run")]
    Damaged(String),
}

/// Reads a result file.
pub fn read(path: impl AsRef<Path>) -> Result<Run, ReadError> {
    let path = path.as_ref();
    load(path)
        .and_then(|bytes| parse(&bytes))
        .map_err(|problem| ReadError { path: path.to_owned(), problem })
}

/// Reads a result from the bytes of a file, in UTF-8 or UTF-16. Unknown fields are ignored.
pub fn parse(bytes: &[u8]) -> Result<Run, Problem> {
    let text = decode(bytes)?;
    let text = text.trim_start_matches('\u{feff}');
    match serde_json::from_str::<Run>(text) {
        Ok(run) if run.format == FORMAT => check_ids(&run).map(|()| run),
        Err(error) if error.is_eof() && !text.trim().is_empty() => {
            Err(Problem::Truncated(error.line()))
        }
        _ => Err(diagnose(text)),
    }
}

fn load(path: &Path) -> Result<Vec<u8>, Problem> {
    let file = File::open(path).map_err(Problem::Unreadable)?;
    let size = file.metadata().map_err(Problem::Unreadable)?.len();
    if size > MAX_FILE_BYTES {
        return Err(Problem::TooLarge);
    }
    // A pipe has no size, so the limit also holds while reading.
    let mut bytes = Vec::with_capacity(size as usize);
    let count = file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes);
    if count.map_err(Problem::Unreadable)? as u64 > MAX_FILE_BYTES {
        return Err(Problem::TooLarge);
    }
    Ok(bytes)
}

/// JSON begins with an ASCII character, so a zero byte gives UTF-16 away even without its mark.
/// A character cut off by the end of the file is let pass, to be reported as a truncation.
fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, Problem> {
    let unit = match bytes {
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => u16::from_be_bytes,
        _ => {
            return match str::from_utf8(bytes) {
                Ok(text) => Ok(text.into()),
                Err(error) if error.error_len().is_none() => {
                    Ok(String::from_utf8_lossy(&bytes[..error.valid_up_to()]))
                }
                Err(_) => Err(Problem::NotText),
            };
        }
    };
    let units: Vec<u16> = bytes.as_chunks().0.iter().copied().map(unit).collect();
    Ok(String::from_utf16_lossy(&units).into())
}

/// Finds the most basic thing wrong with a text that did not parse. Good files never pay for this.
fn diagnose(text: &str) -> Problem {
    #[derive(Deserialize)]
    struct Envelope {
        format: serde_json::Value,
        machine: Option<IgnoredAny>,
        scenarios: Option<IgnoredAny>,
    }

    if text.trim().is_empty() {
        return Problem::Empty;
    }
    if let Err(error) = serde_json::from_str::<IgnoredAny>(text) {
        return Problem::NotJson(error);
    }
    let envelope = serde_json::from_str::<Envelope>(text).ok();
    let Some(Envelope { format, machine, scenarios }) =
        envelope.filter(|_| text.trim().starts_with('{'))
    else {
        return Problem::Foreign;
    };
    if let Some(newer) = format.as_u64().filter(|&format| format > FORMAT.into()) {
        return Problem::Newer(newer);
    }
    if machine.is_none() && scenarios.is_none() {
        return Problem::Foreign;
    }
    let mut json = serde_json::Deserializer::from_str(text);
    Problem::Damaged(match serde_path_to_error::deserialize::<_, Run>(&mut json) {
        Err(error) => error.to_string(),
        Ok(_) => format!("there is no format {format}"),
    })
}

/// Runs are matched up by id, so with a repeated id a comparison would have to guess.
fn check_ids(run: &Run) -> Result<(), Problem> {
    unique("the run", "scenario", run.scenarios.iter().map(|scenario| &scenario.id))?;
    run.scenarios.iter().try_for_each(|scenario| {
        unique(&scenario.id, "finding", scenario.findings.iter().map(|finding| &finding.id))?;
        unique(&scenario.id, "measurement", scenario.measurements.iter().map(|figure| &figure.id))
    })
}

fn unique<'a>(
    owner: &str,
    kind: &str,
    mut ids: impl Iterator<Item = &'a String>,
) -> Result<(), Problem> {
    let mut seen = HashSet::new();
    match ids.find(|id| !seen.insert(*id)) {
        Some(id) => Err(Problem::Damaged(format!("{owner} has the {kind} `{id}` twice"))),
        None => Ok(()),
    }
}
