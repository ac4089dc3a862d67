//! `cuprobe compare`.

use crate::exit::Exit;

/// Set saved runs side by side
#[derive(clap::Args)]
pub(crate) struct CompareArgs {}

pub(crate) fn compare(_: CompareArgs) -> anyhow::Result<Exit> {
    anyhow::bail!("compare is not built yet")
}
