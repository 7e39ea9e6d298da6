//! The policy that a new user starts from.

use std::collections::BTreeSet;
use std::path::Path;

use retain_engine::job::Location;
use retain_engine::syntax::quote;
use retain_engine::{Host, Job, has_debris, usual_kinds};

use super::low_disk::can_trim;

/// What `init` calls the policy that it writes.
pub(crate) const USUAL_NAME: &str = "retain.kdl";

const HEAD: &str = "\
// What happens to the sessions of your coding agents.
// `retain plan FILE` previews it, and `retain apply FILE` asks and does it.

";

const SWEEP: &str = " sweep=\"14d\"";

const SWEEP_NOTE: &str = "// `sweep` removes old logs and other files that no session needs.\n";

const TRIM: &str = "\
// Add trim=\"1d\" to the next line to drop the duplicate data of idle sessions, which is often most of this store.
// They can still be resumed.
";

const BACKUP: &str =
    "// This agent deletes old sessions by itself, so retain keeps copies for as long as the rules say.\n";

const OPENCODE_RULE: &str = r#"
// Like the rule below, but each OpenCode project keeps its last session, which OpenCode Desktop needs at launch.
rule "old-opencode" {
    match { kind "opencode" }
    keep last=1 per="project"
    trash after="90d" grace="30d"
}
"#;

const RULES: &str = r#"
// A conversation that has been idle for 90 days goes to the trash, with its subagents.
// For 30 days more, `retain restore` brings it back.
// Sessions that are in use, pinned, shared or not ended always stay.
rule "old" {
    trash after="90d" grace="30d"
}
"#;

/// The policy of the usual name in the working directory. It is only ever suggested, never used unasked.
pub(crate) fn policy_here() -> Option<&'static Path> {
    Some(Path::new(USUAL_NAME)).filter(|file| file.is_file())
}

/// A 90-day trash for the stores of `job`, or for every kind if there are none.
/// `choices` are the `--store` flags that found them; a store that one gives a path keeps that path.
pub(crate) fn starter_policy(job: &Job, choices: &[String], host: &Host) -> String {
    let (found, sweeping) = (&job.locations(), job.kinds_with_own_cleanup(host));
    let has_path = |kind: &str| choices.iter().any(|choice| choice.split_once('=').is_some_and(|(own, _)| own == kind));
    let mut lines = String::new();
    let mut names = BTreeSet::new();
    for Location { kind, path, block, .. } in found {
        let is_first = names.insert(kind.to_string());
        if is_first && can_trim(kind) {
            lines += TRIM;
        }
        let backup = if sweeping.contains(kind) { " backup=#true" } else { "" };
        if is_first && !backup.is_empty() {
            lines += BACKUP;
        }
        if has_path(kind) {
            let name = if is_first { kind.to_string() } else { format!("{kind}-{}", names.len()) };
            let path = path.to_string_lossy();
            lines += &format!(
                "store {} kind={} path={}{}{backup}{block}\n",
                quote(&name),
                quote(kind),
                quote(&path),
                sweep(kind)
            );
            names.insert(name);
        } else if is_first {
            lines += &format!("store {}{}{backup}{block}\n", quote(kind), sweep(kind));
        }
    }
    if found.is_empty() {
        lines = usual_kinds().map(|kind| format!("store {}{}\n", quote(kind), sweep(kind))).collect();
    }
    let has_opencode = found.is_empty() || found.iter().any(|store| &*store.kind == "opencode");
    let note = if lines.contains(SWEEP) { SWEEP_NOTE } else { "" };
    let layouts: String = job.policy().layouts.iter().flat_map(|layout| ["\n", &layout.text, "\n"]).collect();
    format!("{HEAD}{note}{lines}{}{RULES}{layouts}", if has_opencode { OPENCODE_RULE } else { "" })
}

/// The `sweep=` of a kind's `store` line, if its layout has debris.
fn sweep(kind: &str) -> &'static str {
    if has_debris(kind) { SWEEP } else { "" }
}
