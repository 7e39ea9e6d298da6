//! Signs from outside a store's layout that a session is in use, or wanted.

use crate::error::Error;
use crate::fs::dir::Dir;
use crate::host::Host;
use crate::session::{Fact, FactName, Session, Value};
use crate::sql::sessions::combine;
use crate::store::Store;
use crate::store::adapter::Signals;

impl Store {
    /// What its adapter and its `marks` blocks say now. What they cannot find out may be about any session.
    pub(crate) fn reader_signals(&self, host: &Host) -> Signals {
        let mut signals = Signals::default();
        let read = self.adapter.signals(self, host).and_then(|own| {
            signals = own;
            self.add_marks(&mut signals, host)?;
            self.as_linked_homes()
                .try_for_each(|home| home.open_data().map(|data| signals.add(home.signals(&data, host))))
        });
        let split = self.layout.split_by.iter().find(|variable| host.var(variable).is_some());
        let split =
            split.map(|variable| format!("`{variable}` moves a part of each session to where retain does not look"));
        signals.doubt = read.err().as_ref().map(doubt).or(split).or(signals.doubt.take());
        signals
    }

    /// What its adapter and its lock files say now.
    pub(crate) fn signals(&self, data: &Dir, host: &Host) -> Signals {
        let mut signals = self.reader_signals(host);
        match self.layout.lock.as_ref().map(|lock| lock.loaded(data)).transpose() {
            Ok(loaded) => {
                signals
                    .active
                    .extend(loaded.into_iter().flatten().map(|id| (id, "a running process has it loaded".into())));
            }
            Err(error) => signals.doubt = Some(doubt(&error)),
        }
        signals
    }
}

impl Signals {
    /// Adds all by which `other` keeps a session.
    fn add(&mut self, other: Self) {
        let Self {
            active,
            pinned,
            kept,
            kept_while_open,
            all_kept_while_open,
            kept_since,
            doubt,
            state_folders: _,
            notices: _,
        } = other;
        self.active.extend(active);
        if let Some(pinned) = pinned {
            self.pinned.get_or_insert_default().extend(pinned);
        }
        self.kept.extend(kept);
        self.kept_while_open.extend(kept_while_open);
        self.all_kept_while_open = self.all_kept_while_open.take().or(all_kept_while_open);
        self.kept_since = self.kept_since.take().into_iter().chain(kept_since).min();
        self.doubt = self.doubt.take().or(doubt);
    }

    pub(crate) fn apply_to(&self, session: &mut Session) {
        if let Some(why) = self.active.get(&*session.id) {
            session.active = Some(why.clone());
        }
        if let Some(pins) = &self.pinned {
            let pinned = Fact::Known(Value::Flag(pins.contains(&*session.id)));
            session.set(FactName::Pinned, combine(session.stored(FactName::Pinned), pinned));
        }
        if let Some(why) = self.keeps(session) {
            session.blocked = Some(why);
        }
        // A blocked session can still be archived, and one that may be pinned or in use must not be.
        if (self.doubt.is_some() || self.may_be_in_use(session).is_some()) && session.archived == Fact::Known(false) {
            session.archived = Fact::Unknown;
        }
    }
}

fn doubt(error: &Error) -> String {
    match error {
        Error::Io { .. } => format!("{error}. It may show that one is wanted or in use; repair it, or move it away"),
        _ => error.to_string(),
    }
}
