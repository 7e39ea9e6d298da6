//! Signs from outside a store's layout that a session is in use, or wanted.

use crate::error::Error;
use crate::fs::dir::Dir;
use crate::host::Host;
use crate::session::{Fact, FactName, Session, Value};
use crate::sqlite::combine;
use crate::store::Store;
use crate::store::adapter::Signals;

impl Store {
    /// What its reader says now. What the reader cannot find out may be about any session.
    pub(crate) fn reader_signals(&self, host: &Host) -> Signals {
        self.adapter
            .signals(self, host)
            .unwrap_or_else(|error| Signals { doubt: Some(doubt(&error)), ..Signals::default() })
    }

    /// What its adapter and its lock files say now.
    pub(crate) fn signals(&self, data: &Dir, host: &Host) -> Signals {
        let mut signals = self.reader_signals(host);
        match self.layout.lock.as_ref().map(|lock| lock.loaded(data)).transpose() {
            Ok(loaded) => {
                signals.active.extend(loaded.into_iter().flatten().map(|id| (id, "a running process has it loaded")));
            }
            Err(error) => signals.doubt = Some(doubt(&error)),
        }
        signals
    }
}

impl Signals {
    pub(crate) fn apply_to(&self, session: &mut Session) {
        if let Some(why) = self.active.get(&*session.id) {
            session.active = Some((*why).into());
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
