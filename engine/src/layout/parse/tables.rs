//! `rows`, `detach` and `ignore`.

use super::{Uses, mention, text};
use crate::layout::id::SEPARATOR;
use crate::layout::{Detach, ID_KEY, Layout, Rows, Tables};
use crate::syntax::quote;
use crate::syntax::{Code, Entry, Line};

/// The names of the lines that [`Tables`] holds.
pub(super) const TABLE_LINES: [&str; 3] = ["rows", "detach", "ignore"];

impl Tables {
    /// Reads the block of a `store` line. Keys are checked where its kind is a `layout` of the same policy.
    pub(crate) fn read_block(line: &mut Line<'_>, layout: Option<&Layout>) -> Self {
        let mut tables = Self::default();
        let mut uses = Uses::default();
        line.lines(&TABLE_LINES, |line| tables.read_line(line, &mut uses));
        if let Some(layout) = layout {
            super::check_declared(line.reader, "key", &uses.row_keys, &layout.row_keys());
        }
        tables
    }

    /// What follows a `store` line that adds these, if there are any.
    pub(crate) fn block(&self) -> String {
        let optional = |name, value: &Option<String>| value.as_ref().map(|value| format!(" {name}={}", quote(value)));
        let rows = self.rows.iter().map(|Rows { table, column, key, shared }| {
            let key = optional("key", &(key != ID_KEY).then(|| key.clone())).unwrap_or_default();
            format!("rows {} column={}{key}{}", quote(table), quote(column), if *shared { " shared=#true" } else { "" })
        });
        let detaches = self.detaches.iter().map(|Detach { table, column, also, note }| {
            let more: String = optional("also", also).into_iter().chain(optional("note", note)).collect();
            format!("detach {} {}{more}", quote(table), quote(column))
        });
        let ignored = self.ignored.iter().map(|table| format!("ignore {}", quote(table)));
        let lines: String = rows.chain(detaches).chain(ignored).map(|line| format!("    {line}\n")).collect();
        if lines.is_empty() { lines } else { format!(" {{\n{lines}}}") }
    }

    pub(super) fn read_line(&mut self, line: &mut Line<'_>, uses: &mut Uses) {
        match line.name {
            "rows" => {
                let tables = names(line, r#"rows "message" column="session_id""#);
                let column = session_column(line);
                let shared = line.flag("shared");
                let key = line
                    .property("key")
                    .and_then(|key| key.string().inspect(|name| uses.row_keys.push(mention(key, name))));
                let key = key.unwrap_or_else(|| ID_KEY.to_owned());
                let rows = |table| Rows { table, column: column.clone(), key: key.clone(), shared };
                self.rows.extend(tables.into_iter().map(rows));
            }
            "detach" => {
                let usage = r#"detach "memory" "session_id""#;
                let target = text(line, "a table", usage).zip(text(line, "a column", usage));
                let also = line.text("also");
                let note = line.text("note");
                self.detaches.extend(target.map(|(table, column)| Detach { table, column, also, note }));
            }
            _ => self.ignored.extend(names(line, r#"ignore "audit_log""#)),
        }
    }
}

/// The remaining arguments, which name tables.
pub(super) fn names(line: &mut Line<'_>, usage: &str) -> Vec<String> {
    line.arguments("a table", usage).into_iter().filter_map(Entry::string).collect()
}

/// `column=`, or its default.
pub(super) fn session_column(line: &mut Line<'_>) -> String {
    columns(line, "column").unwrap_or_else(|| "session_id".to_owned())
}

/// A property that names a column, or several.
pub(super) fn columns(line: &mut Line<'_>, property: &'static str) -> Option<String> {
    let entry = line.property(property)?;
    if entry.text()?.split(SEPARATOR).any(str::is_empty) {
        let help = format!(r#"several columns are written like `{property}="app/user/session"`"#);
        return entry.refuse(Code::InvalidValue, "a column's name is missing here", |finding| finding.help(help));
    }
    entry.string()
}
