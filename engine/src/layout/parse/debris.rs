//! Reading `debris` and `leaves` lines.

use super::{Uses, mention, pattern, text};
use crate::layout::{Area, Debris, Leftover, UID_KEY};
use crate::syntax::{Entry, Line};

pub(super) fn debris(line: &mut Line<'_>, uses: &mut Uses) -> Option<Debris> {
    let entry = line.argument("a pattern", r#"debris "logs/*.log""#);
    let area = area(line);
    let label = line.text("label");
    let after = line.property("after").and_then(Entry::duration);
    let min_age = line.property("min-age").and_then(Entry::duration).unwrap_or_default();
    let keeps_newest = line.flag("keep-newest");
    let is_of_sessions = line.flag("of-sessions");
    let (entry, pattern) = entry.zip(entry.and_then(pattern))?;
    uses.file_keys.extend(pattern.keys().filter(|key| *key != UID_KEY).map(|key| mention(entry, key)));
    Some(Debris { pattern, area, label, after, min_age, keeps_newest, is_of_sessions })
}

pub(super) fn leftover(line: &mut Line<'_>) -> Option<Leftover> {
    let usage = r#"leaves "cache" "`my-agent cache clear` empties it""#;
    let pattern = line.argument("a pattern", usage).and_then(pattern);
    let advice = text(line, "advice for the user", usage);
    let area = area(line);
    Some(Leftover { pattern: pattern?, area, advice: advice? })
}

fn area(line: &mut Line<'_>) -> Area {
    let is_temp = line.flag("temp");
    match line.text("temp-env") {
        None if !is_temp => Area::Data,
        variable => Area::Temp(variable),
    }
}
