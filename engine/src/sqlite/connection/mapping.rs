//! Keeps previews and writers of one process from sharing a read-only `-shm`.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};
use std::time::Duration;

/// Marks a connection that maps `-shm` read-only. SQLite shares that mapping within a process, so a writer that opened
/// meanwhile, on another thread of a server, could not write.
pub(super) struct ReadOnlyMapping(ThreadId);

pub(super) struct Mappings {
    /// For each mapping, the thread that made it.
    makers: Vec<ThreadId>,
    waiting_writers: usize,
}

static MAPPINGS: Mutex<Mappings> = Mutex::new(Mappings { makers: Vec::new(), waiting_writers: 0 });
static MAPPINGS_CHANGED: Condvar = Condvar::new();

fn mappings() -> MutexGuard<'static, Mappings> {
    MAPPINGS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn wait_while(guard: MutexGuard<Mappings>, blocked: impl FnMut(&mut Mappings) -> bool) -> MutexGuard<Mappings> {
    const LONGEST_PREVIEW: Duration = Duration::from_secs(120);
    MAPPINGS_CHANGED.wait_timeout_while(guard, LONGEST_PREVIEW, blocked).unwrap_or_else(PoisonError::into_inner).0
}

impl ReadOnlyMapping {
    /// A writer that waits goes first, or overlapping previews would keep it out for ever. It may be waiting for this
    /// very thread, which then goes on.
    pub(super) fn new() -> Self {
        let own = thread::current().id();
        wait_while(mappings(), |all| all.waiting_writers > 0 && !all.makers.contains(&own)).makers.push(own);
        Self(own)
    }

    /// No mapping is made while the guard lives.
    pub(super) fn wait_for_none() -> MutexGuard<'static, Mappings> {
        let mut all = mappings();
        all.waiting_writers += 1;
        all = wait_while(all, |all| !all.makers.is_empty());
        all.waiting_writers -= 1;
        MAPPINGS_CHANGED.notify_all();
        all
    }
}

impl Drop for ReadOnlyMapping {
    fn drop(&mut self) {
        let makers = &mut mappings().makers;
        makers.iter().position(|maker| *maker == self.0).map(|at| makers.swap_remove(at));
        MAPPINGS_CHANGED.notify_all();
    }
}
