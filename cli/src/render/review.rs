//! A change to a folder of policies: what it changes for all is said once, and then its effect on each.

use retain_engine::review::Diff;
use serde::Serialize;

use super::screen::Screen;
use super::style::{PLAIN, STRONG};
use super::words::listed;
use super::{diff, markdown};

/// The policies that differ between two versions of a folder.
#[derive(Serialize)]
pub(crate) struct Review {
    pub(crate) format: u32,
    /// The imported files that differ.
    pub(crate) imports: Vec<ChangedImport>,
    /// The notes that are the same for every policy, where there are several.
    pub(crate) notes: Vec<String>,
    pub(crate) policies: Vec<Compared>,
}

#[derive(Serialize)]
pub(crate) struct ChangedImport {
    pub(crate) file: String,
    /// The policies that import it.
    pub(crate) policies: Vec<String>,
}

#[derive(Serialize)]
pub(crate) struct Compared {
    pub(crate) old: String,
    pub(crate) new: String,
    #[serde(flatten)]
    pub(crate) diff: Diff,
}

impl Review {
    /// Moves the notes that all policies share to the top.
    pub(crate) fn with_shared_notes(mut self) -> Self {
        if let [first, others @ ..] = &self.policies[..]
            && !others.is_empty()
        {
            let is_shared = |note: &&String| others.iter().all(|other| other.diff.notes.contains(note));
            self.notes = first.diff.notes.iter().filter(is_shared).cloned().collect();
        }
        for policy in &mut self.policies {
            policy.diff.notes.retain(|note| !self.notes.contains(note));
        }
        self
    }

    fn changed_imports(&self) -> impl Iterator<Item = String> {
        self.imports.iter().map(|ChangedImport { file, policies }| {
            let policies: Vec<_> = policies.iter().map(|policy| format!("`{policy}`")).collect();
            format!("`{file}` has changed, and is imported by {}.", listed(&policies))
        })
    }

    pub(crate) fn write(&self, screen: &mut Screen) {
        if self.policies.is_empty() {
            screen.paragraph(0, PLAIN, "No policy has changed.");
        }
        self.changed_imports().for_each(|line| screen.paragraph(0, PLAIN, &line));
        screen.notes(&self.notes);
        for Compared { old, new, diff } in &self.policies {
            screen.gap();
            screen.paragraph(0, STRONG, &format!("From {old} to {new}"));
            diff::write(screen, diff);
        }
    }

    /// Empty if no policy has changed.
    pub(crate) fn markdown(&self) -> String {
        let shared = self.changed_imports().chain(self.notes.iter().map(|note| format!("For each policy, {note}.")));
        let shared: String = shared.map(|line| format!("- {}\n", markdown::prose(&line))).collect();
        let each = self.policies.iter().map(|Compared { old, new, diff }| markdown::diff(diff, [old, new]));
        [shared].into_iter().chain(each).filter(|part| !part.is_empty()).map(|part| part + "\n").collect()
    }
}
