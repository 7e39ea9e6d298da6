//! Reading `facts`, `marks` and `cleanup` lines.

use super::database::{fact_name, link_kind};
use super::{Uses, mention, pattern, text};
use crate::layout::messages::path;
use crate::layout::{
    Cleanup, FactsBlock, Gives, GuardEffect, ID_KEY, IdPath, JsonPath, MarkLine, Marks, NearbyFile, PID_KEY, Pattern,
    Setting, Take, ValueLine,
};
use crate::session::FactType;
use crate::syntax::{Code, Entry, Line};

pub(super) fn facts(line: &mut Line<'_>) -> Option<FactsBlock> {
    let entry = line.optional_argument();
    let mut lines = Vec::new();
    line.lines(&["id", "fact", "link", "key"], |line| {
        if line.name == "id" && entry.is_some() {
            let help = "move it to a `facts` block that names no file";
            line.report(Code::InvalidLayout, "an id is read from the transcript itself", help);
        }
        lines.extend(value_line(line, entry.is_some()));
    });
    if line.is_leaf() {
        line.lacks("a block", r#"facts { fact "project" "cwd"; }"#);
    }
    let block = FactsBlock { file: entry.map_or(Some(None), |entry| nearby_file(entry).map(Some))?, lines };
    if !block.is_text() && block.lines.iter().any(|line| line.paths.is_empty()) {
        let help = "give each line a path; only a file of plain text is read without one";
        line.report(Code::InvalidLayout, "this block reads its file both as records and as plain text", help);
    }
    Some(block)
}

fn nearby_file(entry: Entry<'_>) -> Option<NearbyFile> {
    let written = entry.text()?;
    let rest = written.trim_start_matches("../");
    match rest.parse::<Pattern>() {
        Ok(path) if !path.has_wildcard() && path.keys().all(|key| key == ID_KEY) => {
            Some(NearbyFile { up: (written.len() - rest.len()) / "../".len(), path })
        }
        _ => entry.refuse(Code::InvalidPattern, "this does not name one file near a transcript", |finding| {
            finding.help("write its path from the transcript's folder, like `meta.json`, `{id}.yaml` or `../project`")
        }),
    }
}

fn value_line(line: &mut Line<'_>, may_be_text: bool) -> Option<ValueLine> {
    let (gives, usage) = match line.name {
        "id" => (Some(Gives::Id), r#"id "sessionId""#),
        "fact" => {
            let usage = r#"fact "title" "[role=user].text""#;
            (fact_name(line, usage).map(Gives::Fact), usage)
        }
        "link" => {
            let usage = r#"link "subagent-of" "parentId""#;
            (link_kind(line, usage).map(Gives::Link), usage)
        }
        _ => {
            let usage = r#"key "upload" "attachments[].name""#;
            let only_keeps = line.flag("keeps");
            (text(line, "a name", usage).map(|name| Gives::Key { name, only_keeps }), usage)
        }
    };
    let entries = if may_be_text { optional_arguments(line) } else { line.arguments("a path", usage) };
    let paths: Vec<_> = entries.into_iter().map(path).collect();
    let (last, once, skip) = (line.property("last"), line.property("once"), line.text("skip"));
    let gives = gives?;
    let mut take = gives.usual_take();
    if let Some(last) = last {
        let is_single =
            |kind| [FactType::Text, FactType::Path, FactType::Flag, FactType::Count, FactType::Number].contains(&kind);
        if !matches!(gives, Gives::Fact(fact) if is_single(fact.fact_type())) {
            let why = "only a text, a number or a flag can be taken from the last record";
            return last.refuse(Code::Unexpected, why, |finding| finding.help("remove it"));
        }
        take = if last.flag()? { Take::Last } else { take };
    }
    if let Some(once) = once.filter(|_| ![Take::Count, Take::Sum].contains(&take)) {
        return once
            .refuse(Code::Unexpected, "only what is added up takes `once=`", |finding| finding.help("remove it"));
    }
    Some(ValueLine { gives, paths: paths.into_iter().collect::<Option<_>>()?, take, skip, once: once.and_then(path) })
}

fn optional_arguments<'a>(line: &mut Line<'a>) -> Vec<Entry<'a>> {
    std::iter::from_fn(|| line.optional_argument()).collect()
}

pub(super) fn marks(line: &mut Line<'_>, uses: &mut Uses) -> Option<Marks> {
    let usage = r#"marks "state.json" { pin "pinned"; }"#;
    let pattern = line.argument("a pattern", usage).and_then(|entry| match pattern(entry)? {
        pattern if pattern.keys().all(|key| key == ID_KEY || key == PID_KEY) => Some(pattern),
        _ => entry.refuse(Code::InvalidPattern, "this pattern takes only `{id}` and `{pid}`", |finding| {
            finding.help("write `*` for any other part that varies")
        }),
    });
    let has_key = |name| pattern.as_ref().is_none_or(|pattern| pattern.keys().any(|key| key == name));
    let (pid, pid_namespace) = (line.property("pid"), line.property("pid-namespace"));
    if pid_namespace.is_some() && pid.is_none() && !has_key(PID_KEY) {
        line.lacks("`pid=` beside `pid-namespace=`", r#"marks "running/*.json" pid="pid" pid-namespace="ns" { … }"#);
    }
    let root = fixed_root(line, uses);
    let only_locked = line.flag("locked");
    let mut lines = Vec::new();
    line.lines(&["pin", "active", "keep"], |line| lines.extend(mark_line(line, has_key(ID_KEY))));
    if line.is_leaf() {
        line.lacks("a block", usage);
    }
    let (pid, pid_namespace) = (pid.and_then(path), pid_namespace.and_then(path));
    Some(Marks { pattern: pattern?, root, pid, pid_namespace, only_locked, lines })
}

fn mark_line(line: &mut Line<'_>, is_named_by_file: bool) -> Option<MarkLine> {
    let reason = if line.name == "pin" { "" } else { r#" "a terminal has it open""# };
    let usage = format!(r#"{}{reason} "sessions[].id""#, line.name);
    let effect = match line.name {
        "active" => text(line, "a reason", &usage).map(GuardEffect::Active).map(Some),
        "keep" => text(line, "a reason", &usage).map(GuardEffect::Keep).map(Some),
        _ => Some(None),
    };
    let what = "a path to ids, or `{id}` in the pattern of its block";
    let entries = if is_named_by_file { optional_arguments(line) } else { line.arguments(what, &usage) };
    let paths: Vec<_> = entries.into_iter().map(id_path).collect();
    Some(MarkLine { effect: effect?, paths: paths.into_iter().collect::<Option<_>>()? })
}

fn id_path(entry: Entry<'_>) -> Option<IdPath> {
    let Some((before, after)) = entry.text()?.split_once("{id}") else { return path(entry).map(IdPath::Values) };
    let side = |text: &str, trimmed: Option<&str>| match trimmed.map(str::parse::<JsonPath>) {
        _ if text.is_empty() => Some(None),
        Some(Ok(path)) if !text.contains("{id}") => Some(Some(path)),
        _ => None,
    };
    let rest = after.strip_prefix('.').or(after.starts_with('[').then_some(after));
    match side(before, before.strip_suffix('.')).zip(side(after, rest)) {
        Some((before, after)) => Some(IdPath::Keys { before, after }),
        None => entry.refuse(Code::InvalidValue, "this is not a path to ids", |finding| {
            finding.help("`{id}` stands for one whole key, as in `sessions.{id}.pinned`")
        }),
    }
}

pub(super) fn cleanup(line: &mut Line<'_>, uses: &mut Uses) -> Option<Cleanup> {
    let usage = r#"cleanup "settings.json" period="retention.days" default="30d""#;
    let files = line.arguments("a file of settings", usage).into_iter().filter_map(Entry::string).collect();
    let setting = |entry: Entry<'_>| Some(Setting { path: path(entry)?, name: entry.string()? });
    let root = fixed_root(line, uses);
    let default = line.property("default").and_then(Entry::duration);
    let enabled = line.property("enabled").and_then(setting);
    let count = line.property("count").and_then(setting);
    let period = line.property("period");
    if period.is_none() {
        line.lacks("`period=`", usage);
    }
    Some(Cleanup { files, root, period: setting(period?)?, default, enabled, count })
}

fn fixed_root(line: &mut Line<'_>, uses: &mut Uses) -> Option<String> {
    let entry = line.property("root")?;
    entry.string().inspect(|name| uses.fixed_roots.push(mention(entry, name)))
}
