//! Ids on the command line, which may be cut short.

use anyhow::{Result, bail};
use retain_engine::{Host, Job};

/// The whole ids that `given` stand for. A command that `destroys_unasked` takes no short one: in a script, `s1` must
/// never come to mean `s10`.
pub(crate) fn whole_ids(job: &Job, given: &[String], destroys_unasked: bool, host: &Host) -> Result<Vec<String>> {
    let whole = job.whole_ids(given, host)?;
    if destroys_unasked && let Some((start, id)) = given.iter().zip(&whole).find(|(start, id)| start != id) {
        bail!("there is no session `{start}`, only `{id}`; to delete with `--yes`, give the whole id");
    }
    Ok(whole)
}
