//! The `like` line, by which a layout begins with the lines of a built-in one.

use super::database::file_name;
use crate::layout::Layout;
use crate::syntax::{Code, Line, Source};

/// The name and the text of each built-in layout.
static BUILT_IN: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/all_layouts.rs"));

/// `layout` has the lines above this one. What the other says of its own agent is not taken: where that lives, its
/// cleanup, and the sentences about it.
pub(super) fn read(line: &mut Line<'_>, layout: &mut Layout) {
    let file = line.property("database").and_then(|entry| file_name(line, entry));
    let kind = line.argument("a built-in kind", r#"like "KIND" database="fork*.db""#);
    let Some(text) = kind.and_then(|kind| kind.one_of("a built-in kind of store", BUILT_IN)) else { return };
    if *layout != (Layout { name: layout.name.clone(), text: layout.text.clone(), ..Layout::default() }) {
        return line.report(Code::InvalidLayout, "`like` must be the first line of a layout", "move it up");
    }
    let mut base = Layout::parse(&Source::new("a built-in layout", text)).expect("a test parses each built-in layout");
    if let Some(file) = file {
        if base.session_databases().next().is_none() {
            line.report(Code::InvalidLayout, "this kind has no database of sessions", "remove `database=`");
        }
        for database in base.databases.iter_mut().filter(|database| database.sessions.is_some()) {
            database.file = file.clone();
        }
    }
    let Layout { name, text, homes, leftovers, survives, cleanup, .. } = std::mem::take(layout);
    *layout = Layout { name, text, like: Some(base.name.clone()), homes, leftovers, survives, cleanup, ..base };
}
