//! A session's place in its store, as a type, so that it cannot be taken for the place of a file or a bundle.

use super::{Inventory, Session};

index_vec::define_index_type! {
    /// A session's place in its [`Inventory`], and in each list that has one entry for each session.
    pub(crate) struct SessionIdx = u32;
}

/// Lets a [`SessionIdx`] index a public list, which stays a plain `Vec` for its users.
macro_rules! indexed_by_session {
    ($entry:ty) => {
        impl std::ops::Index<$crate::session::SessionIdx> for Vec<$entry> {
            type Output = $entry;

            fn index(&self, session: $crate::session::SessionIdx) -> &$entry {
                &self[session.index()]
            }
        }

        impl std::ops::IndexMut<$crate::session::SessionIdx> for Vec<$entry> {
            fn index_mut(&mut self, session: $crate::session::SessionIdx) -> &mut $entry {
                &mut self[session.index()]
            }
        }
    };
}
pub(crate) use indexed_by_session;

indexed_by_session!(Session);

impl Inventory {
    /// The place of every session.
    pub(crate) fn indices(&self) -> impl Iterator<Item = SessionIdx> + use<> {
        (0..self.sessions.len()).map(SessionIdx::new)
    }

    /// Every session, after its place.
    pub(crate) fn indexed(&self) -> impl Iterator<Item = (SessionIdx, &Session)> {
        self.indices().zip(&self.sessions)
    }

    pub(crate) fn find(&self, id: &str) -> Option<SessionIdx> {
        self.position(id).map(SessionIdx::new)
    }
}
