//! The folder that stores are generated in, and the time that ages count back from.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde_json::Value;

const DAY_MS: f64 = 86_400_000.0;

/// A scratch home directory with a fixed clock.
#[derive(Clone, Debug)]
pub struct Home {
    /// The directory itself.
    pub path: PathBuf,
    /// The moment at which an age is zero.
    pub now: Timestamp,
}

impl Home {
    /// A home at `path`, which is created when something is written to it.
    pub fn new(path: &Path, now: Timestamp) -> Self {
        Self { path: path.to_owned(), now }
    }

    /// The directory of the project `name`: `<home>/work/<name>`.
    pub fn project(&self, name: &str) -> PathBuf {
        self.path.join("work").join(name.trim_start_matches('/'))
    }

    /// Unix milliseconds, `days` ago.
    pub fn millis(&self, days: f64) -> i64 {
        self.now.as_millisecond().saturating_sub((days * DAY_MS).round() as i64)
    }

    /// Unix seconds, `days` ago.
    pub fn seconds(&self, days: f64) -> f64 {
        self.millis(days) as f64 / 1000.0
    }

    /// RFC 3339 with milliseconds, `days` ago.
    pub fn iso(&self, days: f64) -> Result<String> {
        Ok(format!("{:.3}", self.ago(days)?))
    }

    pub(crate) fn ago(&self, days: f64) -> Result<Timestamp> {
        Ok(Timestamp::from_millisecond(self.millis(days))?)
    }

    /// Writes a file as if `days` ago: it, and the folders that this creates or touches, are dated so.
    /// A relative `path` starts at the home.
    pub fn put(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>, days: impl Into<f64>) -> Result<PathBuf> {
        let path = self.path.join(path);
        write_dated(&path, content.as_ref(), self.ago(days.into())?.into())
            .with_context(|| format!("cannot write {}", path.display()))?;
        Ok(path)
    }
}

fn write_dated(path: &Path, content: &[u8], at: SystemTime) -> Result<()> {
    let created: Vec<&Path> = path.ancestors().skip(1).take_while(|folder| !folder.exists()).collect();
    let touched = File::open(path.ancestors().nth(created.len() + 1).context("it is in no folder")?)?;
    let touched_at = touched.metadata()?.modified()?.max(at);
    created.iter().rev().try_for_each(fs::create_dir)?;
    let mut file = File::create(path)?;
    file.write_all(content)?;
    file.set_modified(at)?;
    created.iter().try_for_each(|folder| File::open(folder)?.set_modified(at))?;
    Ok(touched.set_modified(touched_at)?)
}

/// One line of JSONL, led by the keys that agents write first.
pub(crate) fn jsonl(record: &Value) -> String {
    const LEADING: [&str; 3] = ["timestamp", "ordinal", "type"];
    let mut fields: Vec<_> = record.as_object().into_iter().flatten().collect();
    fields.sort_by_key(|(key, _)| LEADING.iter().position(|leading| leading == key).unwrap_or(LEADING.len()));
    let fields: Vec<_> = fields.iter().map(|(key, value)| format!("{}:{value}", Value::from(key.as_str()))).collect();
    format!("{{{}}}\n", fields.join(","))
}
