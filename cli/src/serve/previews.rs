//! The previews that can still be applied. A client sends back an id, so it cannot write a plan of its own.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use retain_engine::report::Report;

const MAX_PLANS: usize = 32;
/// Over all plans, the newest aside.
const MAX_SESSIONS: usize = 250_000;

/// A preview, and the policy that it is of.
#[derive(Clone)]
pub(super) struct Kept {
    pub(super) report: Arc<Report>,
    pub(super) policy_hash: String,
}

/// The newest first.
#[derive(Default)]
pub(super) struct Previews(Mutex<VecDeque<(String, Kept)>>);

impl Previews {
    /// Keeps a preview in place of the oldest, and returns its id.
    pub(super) fn keep(&self, preview: Kept) -> Result<String> {
        let id = format!("{:016x}", getrandom::u64()?);
        let mut previews = self.lock();
        let mut sessions = 0;
        previews.truncate(MAX_PLANS - 1);
        previews.retain(|(_, plan)| {
            sessions += plan.report.stores.iter().map(|store| store.sessions.len()).sum::<usize>();
            sessions <= MAX_SESSIONS
        });
        previews.push_front((id.clone(), preview));
        Ok(id)
    }

    pub(super) fn get(&self, id: &str) -> Option<Kept> {
        self.lock().iter().find(|(own, _)| own == id).map(|(_, preview)| preview.clone())
    }

    pub(super) fn forget(&self, id: &str) {
        self.lock().retain(|(own, _)| own != id);
    }

    fn lock(&self) -> MutexGuard<'_, VecDeque<(String, Kept)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
