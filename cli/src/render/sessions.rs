//! Lists of sessions: a table on a terminal, and a line of fields for each in a pipe.

use jiff::Timestamp;
use retain_engine::conversation::Match;
use retain_engine::job::{Listed, Outlook, Whereabouts};

use super::plain;
use super::screen::Screen;
use super::style::{COMMAND, ERROR, FAINT, PLAIN, STRONG, WARNING, of_action, paint};
use super::table::Column::{Number, Path, Text, Whole};
use super::table::{Cell, Table};
use super::words::{age, date, size};

pub(crate) fn place(whereabouts: Whereabouts) -> &'static str {
    match whereabouts {
        Whereabouts::Store => "store",
        Whereabouts::Trash => "trash",
        Whereabouts::Backup => "backup",
    }
}

/// `trash 2027-03-01`, `delete now` or `keep`
pub(crate) fn fate(Outlook { action, date: due }: Outlook, now: Timestamp) -> String {
    match due {
        Some(due) if due <= now => format!("{action} now"),
        Some(due) => format!("{action} {}", date(due)),
        None => action.to_string(),
    }
}

/// The first line of its title. A prompt can stand for one.
pub(crate) fn title(session: &Listed) -> &str {
    let line = session.title.as_deref().and_then(|title| title.lines().next()).unwrap_or_default();
    &line[..line.floor_char_boundary(200)]
}

fn folder(session: &Listed) -> &str {
    session.project.as_deref().and_then(|project| project.rsplit('/').find(|name| !name.is_empty())).unwrap_or_default()
}

pub(crate) fn table(screen: &mut Screen, sessions: &[Listed], now: Timestamp) {
    let mut table = Table::headed([
        ("ID", Whole),
        ("STORE", Whole),
        ("IDLE", Number),
        ("SIZE", Number),
        ("COST", Number),
        ("WHERE", Whole),
        ("HELD BY", Text),
        ("FATE", Whole),
        ("PROJECT", Path),
        ("TITLE", Text),
    ]);
    let is_all_stored = sessions.iter().all(|session| session.whereabouts == Whereabouts::Store);
    for session in sessions {
        let style = if session.whereabouts == Whereabouts::Store { FAINT } else { WARNING };
        table.row([
            Cell::styled(COMMAND, &session.short_id),
            (&session.store).into(),
            session.updated.map(|updated| age(updated, now)).unwrap_or_default().into(),
            session.bytes.map(size).unwrap_or_default().into(),
            session.cost.filter(|cost| *cost > 0.0).map(|cost| format!("${cost:.2}")).unwrap_or_default().into(),
            Cell::styled(style, if is_all_stored { "" } else { place(session.whereabouts) }),
            Cell::styled(WARNING, session.holds.join(", ")),
            session.fate.map(|it| Cell::styled(of_action(it.action), fate(it, now))).unwrap_or_default(),
            folder(session).into(),
            title(session).into(),
        ]);
    }
    screen.table(0, &table);
}

/// Each session as a heading, with its excerpts below.
pub(crate) fn hits(screen: &mut Screen, sessions: &[Listed], now: Timestamp) {
    for session in sessions {
        let mut heading = Table::new([Whole, Whole, Whole, Whole, Path, Text]);
        let is_stored = session.whereabouts == Whereabouts::Store;
        heading.row([
            Cell::styled(COMMAND, &session.short_id),
            Cell::styled(FAINT, &session.store),
            Cell::styled(WARNING, if is_stored { "" } else { place(session.whereabouts) }),
            Cell::styled(FAINT, session.updated.map(|updated| age(updated, now)).unwrap_or_default()),
            Cell::styled(PLAIN, folder(session)),
            Cell::styled(STRONG, title(session)),
        ]);
        screen.gap();
        screen.table(0, &heading);
        for Match { excerpt, range } in &session.matches {
            let hit = paint(ERROR, plain(&excerpt[range.clone()]));
            screen.line(format!("  {}{hit}{}", plain(&excerpt[..range.start]), plain(&excerpt[range.end..])));
        }
    }
}

/// Fields apart by tabs, none of them cut to a width.
pub(crate) fn line(session: &Listed, now: Timestamp) -> String {
    let fields = [
        &*session.short_id,
        &session.store,
        place(session.whereabouts),
        &session.updated.map(|updated| format!("{updated:.0}")).unwrap_or_default(),
        &session.bytes.map(|bytes| bytes.to_string()).unwrap_or_default(),
        &session.holds.join(","),
        session.project.as_deref().unwrap_or_default(),
        title(session),
    ];
    let fate = session.fate.map(|it| fate(it, now));
    let more = fate.as_deref().into_iter().chain(session.matches.first().map(|found| &*found.excerpt));
    fields.into_iter().chain(more).map(plain).collect::<Vec<_>>().join("\t")
}
