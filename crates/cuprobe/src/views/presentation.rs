//! The options that `report` and `compare` share: what form a report takes, and where it goes.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::ensure;
use cuprobe_report::terminal::Style;
use cuprobe_report::{Extent, Format};

use crate::output;

#[derive(clap::Args)]
pub(super) struct Presentation {
    /// The form of the report [default: what the name of --out suggests, or table]
    #[arg(long, value_name = "F", ignore_case = true)]
    format: Option<FormatName>,
    /// Write the report to this file
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// List every figure, not only those that matter most
    #[arg(long)]
    all: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum FormatName {
    Table,
    #[value(alias = "md")]
    Markdown,
    Json,
    Csv,
    #[value(alias = "htm")]
    Html,
}

impl Presentation {
    pub(super) fn format(&self) -> Format {
        let suggested = || {
            let extension = self.out.as_ref()?.extension()?.to_str()?;
            clap::ValueEnum::from_str(extension, true).ok()
        };
        match self.format.or_else(suggested).unwrap_or(FormatName::Table) {
            FormatName::Table if self.out.is_some() => Format::Table(Style::PLAIN),
            FormatName::Table => Format::Table(Style::for_stdout()),
            FormatName::Markdown => Format::Markdown,
            FormatName::Json => Format::Json,
            FormatName::Csv => Format::Csv,
            FormatName::Html => Format::Html,
        }
    }

    pub(super) fn out(&self) -> Option<&Path> {
        self.out.as_deref()
    }

    pub(super) fn extent(&self) -> Extent {
        if self.all { Extent::Full } else { Extent::Brief }
    }

    /// Prints or saves a report, but never over one of the files that it was made from.
    pub(super) fn deliver(&self, report: &str, inputs: &[impl AsRef<Path>]) -> anyhow::Result<()> {
        let Some(out) = &self.out else {
            output::print(report);
            return Ok(());
        };
        if let Ok(target) = fs::canonicalize(out) {
            ensure!(
                !inputs
                    .iter()
                    .any(|input| fs::canonicalize(input).is_ok_and(|input| input == target)),
                "--out {} would replace a file that is being read. Choose another name",
                out.display()
            );
        }
        output::write_atomically(out, report)?;
        output::warn(&format!("Wrote {}", out.display()));
        Ok(())
    }
}
