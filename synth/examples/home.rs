//! Fills an empty folder with a store of every kind, for use as `HOME`.

use anyhow::{Context, Result, ensure};

fn main() -> Result<()> {
    let home = std::fs::canonicalize(std::env::args_os().nth(1).context("usage: home EMPTY-FOLDER")?)?;
    ensure!(home.read_dir()?.next().is_none(), "`{}` is not empty", home.display());
    retain_synth::demo(&home, jiff::Timestamp::now())
}
