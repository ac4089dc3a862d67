//! `cuprobe report`.

use std::path::PathBuf;

use cuprobe_report::terminal::{self, Style};

use crate::exit::Exit;
use crate::output;

/// Show one saved run in full
#[derive(clap::Args)]
pub(crate) struct ReportArgs {
    /// A result file
    file: PathBuf,
}

pub(crate) fn report(args: ReportArgs) -> anyhow::Result<Exit> {
    let run = cuprobe_record::read(&args.file)?;
    let style = Style::for_stdout();
    output::print(&format!(
        "{}\n{}",
        terminal::summary(&run, style),
        terminal::detail(&run, style)
    ));
    Ok(Exit::Fine)
}
