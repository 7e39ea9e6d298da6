//! Lists the built-in layouts, so that adding a kind of store takes a file in `src/agents/layouts/` and no Rust.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

/// The layouts that have an adapter.
const AGENTS: &str = "src/agents";
const LAYOUTS: &str = "src/agents/layouts";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed={AGENTS}");
    let (with_adapters, alone) = (entries(AGENTS)?, entries(LAYOUTS)?);
    let folder = env::var_os("OUT_DIR").ok_or(io::ErrorKind::NotFound)?;
    fs::write(Path::new(&folder).join("layouts.rs"), format!("&[{alone}]"))?;
    fs::write(Path::new(&folder).join("all_layouts.rs"), format!("&[{with_adapters}{alone}]"))
}

/// The name and the text of each layout in a folder, as Rust.
fn entries(folder: &str) -> io::Result<String> {
    let mut paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<PathBuf>>>()?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "kdl"));
    paths.sort();
    let entry = |path: &PathBuf| {
        let name = path.file_stem().unwrap_or_default().to_string_lossy().replace('_', "-");
        format!(r#"({name:?}, include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/", {path:?}))),"#)
    };
    Ok(paths.iter().map(entry).collect())
}
