//! Fills an empty folder with a store of every kind, for use as `HOME`.

use anyhow::{Context, Result, ensure};

fn main() -> Result<()> {
    let folder = std::env::args_os().nth(1).context("usage: home EMPTY-FOLDER")?;
    std::fs::create_dir_all(&folder)?;
    let home = std::fs::canonicalize(folder)?;
    ensure!(home.read_dir()?.next().is_none(), "`{}` is not empty", home.display());
    retain_synth::demo(&home, jiff::Timestamp::now())
}
