//! Tips for command lines that are wrong in a way that shows what was meant.

use clap::error::{ContextKind, ContextValue, ErrorKind};

use crate::auto::starter::policy_here;

/// Adds a tip to a usage error of `command`, in place of clap's guesses.
pub(crate) fn with_tip(mut error: clap::Error, command: &str) -> clap::Error {
    let tip = match (error.kind(), error.get(ContextKind::InvalidArg)) {
        (ErrorKind::UnknownArgument, Some(ContextValue::String(flag))) => instead_of(flag, command).map(str::to_owned),
        (ErrorKind::MissingRequiredArgument, _) => missing_policy(command),
        _ => None,
    };
    if let Some(tip) = tip {
        error.remove(ContextKind::SuggestedArg);
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
    }
    error
}

fn instead_of(flag: &str, command: &str) -> Option<&'static str> {
    Some(match (flag, command) {
        ("--dry-run", "apply" | "plan") => "`retain plan POLICY` is the preview, and changes nothing",
        ("--dry-run", "prune") => "without `--archive`, `--trash` or `--delete`, it is a preview",
        ("--dry-run", "rm" | "restore" | "unarchive" | "trash" | "optimize") => {
            "without `--yes`, it shows what would happen, and asks"
        }
        ("--policy", "plan" | "apply" | "explain" | "lint" | "fmt" | "test" | "diff") => {
            "give the policy's file by itself, without `--policy`"
        }
        ("--store", "plan" | "apply" | "explain" | "diff") => {
            "a policy's `store` lines choose its stores; `retain init FILE --store KIND` writes a policy for one"
        }
        _ => return None,
    })
}

fn missing_policy(command: &str) -> Option<String> {
    let rest = match command {
        "plan" | "apply" | "lint" | "fmt" => "",
        "explain" => " ID",
        _ => return None,
    };
    Some(match policy_here() {
        Some(policy) => format!("for the policy in this folder: `retain {command} {}{rest}`", policy.display()),
        None => "if you have no policy yet, `retain init` writes one".to_owned(),
    })
}
