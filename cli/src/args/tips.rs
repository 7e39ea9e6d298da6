//! Tips for command lines that are wrong in a way that shows what was meant.

use clap::error::{ContextKind, ContextValue, ErrorKind};

use crate::auto::starter::policy_here;

/// Adds a tip to a usage error of `command`, in place of clap's guesses.
pub(crate) fn with_tip(mut error: clap::Error, command: &str) -> clap::Error {
    let tip = match (error.kind(), error.get(ContextKind::InvalidArg)) {
        (ErrorKind::UnknownArgument, Some(ContextValue::String(flag))) => instead_of(flag, command).map(str::to_owned),
        (ErrorKind::MissingRequiredArgument, _) => missing_policy(command),
        (ErrorKind::InvalidSubcommand, _) => match error.get(ContextKind::InvalidSubcommand) {
            Some(ContextValue::String(guess)) => command_for(guess, command).map(str::to_owned),
            _ => None,
        },
        _ => None,
    };
    if let Some(tip) = tip {
        error.remove(ContextKind::SuggestedSubcommand);
        error.remove(ContextKind::SuggestedArg);
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
    }
    error
}

/// What a command of another tool is called here. These are tips and not aliases, so that a guess never removes anything.
fn command_for(guess: &str, command: &str) -> Option<&'static str> {
    Some(match (command, guess) {
        ("trash", "ls" | "show") => "`retain trash list` shows what is in the trash",
        ("trash", "empty" | "clear" | "clean" | "rm" | "delete") => "`retain trash purge --all` empties the trash",
        ("trash", "restore" | "undo") => "`retain restore ID` brings a session back",
        ("auto", "enable" | "start") => "`retain auto on` starts the daily cleanup",
        ("auto", "disable" | "stop") => "`retain auto off` stops the daily cleanup",
        ("trash" | "auto", _) => return None,
        (_, "list" | "sessions") => "`retain ls` lists sessions",
        (_, "grep" | "rg" | "find") => "`retain search TEXT` finds the sessions that contain some text",
        (_, "cat" | "view" | "read" | "less" | "open") => "`retain show ID` prints a conversation",
        (_, "delete" | "del" | "remove" | "erase" | "forget") => {
            "`retain rm ID` deletes a session, and `retain rm --trash ID` moves it to the trash"
        }
        (_, "undo" | "revert" | "rollback" | "recover" | "undelete") => {
            "`retain restore --run RUN` brings back what a run trashed, and `retain log` lists the runs"
        }
        (_, "pin" | "hold" | "protect" | "backup" | "save") => "`retain keep ID` protects a session and backs it up",
        (_, "unpin" | "release") => "`retain keep --remove ID` stops protecting a session",
        (_, "clean" | "cleanup" | "gc" | "sweep") => {
            "`retain free SIZE` frees disk space now, and `retain apply POLICY` cleans up by your rules"
        }
        (_, "du" | "df" | "size" | "usage" | "stats" | "info") => "`retain status` shows what uses the space",
        (_, "vacuum" | "compact" | "shrink") => "`retain optimize` shrinks databases",
        (_, "purge" | "empty") => "`retain trash purge --all` empties the trash",
        (_, "archive") => "`retain prune --older-than DAYS --archive` archives old sessions",
        (_, "preview" | "dry-run") => "`retain plan POLICY` is the preview, and changes nothing",
        (_, "run") => "`retain apply POLICY` shows what a policy does, asks, and does it",
        (_, "check" | "validate") => "`retain lint POLICY` checks a policy for mistakes",
        (_, "why") => "`retain explain POLICY ID` says why a session stays or goes",
        (_, "history" | "runs") => "`retain log` lists past runs, and `retain ls` lists sessions",
        (_, "schedule" | "cron" | "daemon") => "`retain auto on` starts a daily cleanup",
        (_, "ui" | "web") => "`retain serve` shows the plan in your browser",
        (_, "version") => "`retain --version` prints the version",
        _ => return None,
    })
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
