//! Lists the files in `src/agents/layouts/`, so that adding a kind of store takes a layout and no Rust.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

const LAYOUTS: &str = "src/agents/layouts";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed={LAYOUTS}");
    let mut paths = fs::read_dir(LAYOUTS)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<PathBuf>>>()?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "kdl"));
    paths.sort();
    let entry = |path: &PathBuf| {
        let name = path.file_stem().unwrap_or_default();
        format!(r#"({name:?}, include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/", {path:?}))),"#)
    };
    let folder = env::var_os("OUT_DIR").ok_or(io::ErrorKind::NotFound)?;
    fs::write(Path::new(&folder).join("layouts.rs"), format!("&[{}]", paths.iter().map(entry).collect::<String>()))
}
