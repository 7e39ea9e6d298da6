//! One-off retention: a command's flags become a policy, and take the same path as any other.

use crate::agents::kinds;
use crate::error::{Error, Result};
use crate::job::Job;
use crate::policy::{Policy, Protection, StoreSpec, compile};
use crate::syntax::{Source, quote};

mod free;
mod person;
mod prune;

mod rm;

pub use free::{Free, FreeRequest};
pub use prune::{Projects, Prune, PruneAction, PruneReport, PruneRequest};
pub use rm::{Remove, RemoveRequest};

/// The text of a policy for `stores`, with two rules of the same `body`. The first lets a subagent go without its root.
fn policy_text(job: &Job, stores: &[StoreSpec], name: &str, conditions: &[String], body: &[String]) -> String {
    let mut text = String::new();
    for store in stores {
        let places = [("url-env", &store.url_env), ("url", &store.url), ("path", &store.path)];
        let place = places.iter().find_map(|(name, value)| Some(format!(" {name}={}", quote(value.as_ref()?))));
        let path = place.unwrap_or_default();
        let kind = if store.name == store.kind { String::new() } else { format!(" kind={}", quote(&store.kind)) };
        text += &format!("store {}{kind}{path}{}\n", quote(&store.name), store.tables.block());
    }
    for layout in &job.policy().layouts {
        text += &format!("\n{}\n", layout.text);
    }
    let subagents = [conditions, &["subagent #true".to_owned()]].concat();
    for (name, conditions) in [(&*format!("{name}-subagents"), &subagents[..]), (name, conditions)] {
        text += &format!("\nrule {} {{\n", quote(name));
        if !conditions.is_empty() {
            text += &format!("    match {{\n        {}\n    }}\n", conditions.join("\n        "));
        }
        text += &format!("    {}\n}}\n", body.join("\n    "));
    }
    text + "\nlimit percent=100\n"
}

/// What a policy made from flags ends in when it is shown: the holds of any policy that named the stores.
fn holds_text(job: &Job) -> String {
    job.policy().holds.iter().flat_map(|hold| ["\n", hold.text.trim(), "\n"]).collect()
}

fn include_line(lifted: &[Protection]) -> Option<String> {
    let names: Vec<_> = lifted.iter().map(|protection| quote(protection.name())).collect();
    (!names.is_empty()).then(|| format!("include {}", names.join(" ")))
}

/// Compiles a policy made from flags, keeping the holds of any policy that named the stores.
fn compile_flags(job: &Job, text: &str) -> Result<Policy> {
    let source = Source::new("the flags as a policy", text);
    let mut policy = compile(&source, kinds()).map_err(|mistakes| Error::Policy(mistakes.into()))?;
    policy.holds.clone_from(&job.policy().holds);
    Ok(policy)
}
