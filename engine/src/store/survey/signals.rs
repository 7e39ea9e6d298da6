//! Signs from outside a store's layout that a session is in use, or wanted.

use crate::host::Host;
use crate::session::{Fact, FactName, Session, Value};
use crate::store::Store;
use crate::store::dir::Dir;
use crate::store::reader::Signals;
use crate::store::rows::sessions::combine;

impl Store {
    /// What its reader and its lock files say now.
    pub(crate) fn signals(&self, data: &Dir, host: &Host) -> Signals {
        let mut signals = self.reader.signals(self, host);
        match self.layout.lock.as_ref().map(|lock| lock.loaded(data)).transpose() {
            Ok(loaded) => {
                signals.active.extend(loaded.into_iter().flatten().map(|id| (id, "a running process has it loaded")));
            }
            Err(error) => signals.doubt = Some(error.to_string()),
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
        if let Some(why) = self.keeps_open(session) {
            session.blocked = Some(why.into());
        }
    }
}
