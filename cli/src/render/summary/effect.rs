//! Each thing that a run can do, with its words.

use retain_engine::policy::Action;

use crate::render::words::counted;

/// Something that a run does, the hardest to undo first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Effect {
    Delete,
    Purge,
    SweepFiles,
    SweepRows,
    Trash,
    TrashBackup,
    ShortenHold,
    Release,
    Archive,
    Trim,
    Detach,
    Compact,
    BackUp,
    RecordHold,
    Hold,
    Restore,
    Unarchive,
    Keep,
}

/// How much care something calls for. Each rendering has a colour for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tone {
    /// Gone for good, or failed.
    Grave,
    /// Can be undone for a while, or needs a look.
    Caution,
    /// Changed, with nothing lost.
    Mild,
    Good,
    Neutral,
}

/// The words of an effect. A pair is the present and the past tense.
struct Wording {
    tone: Tone,
    /// One word, for a column.
    verb: [&'static str; 2],
    /// What a sentence has before the count.
    opening: [&'static str; 2],
    /// What is counted.
    noun: &'static str,
    /// What a sentence has after that.
    closing: &'static str,
}

impl Effect {
    pub(crate) fn of(action: Action) -> Self {
        match action {
            Action::Keep => Self::Keep,
            Action::Archive => Self::Archive,
            Action::Trash => Self::Trash,
            Action::Delete => Self::Delete,
        }
    }

    fn wording(self) -> Wording {
        use Tone::{Caution, Good, Grave, Mild, Neutral};
        let (remove, sweep) = (["Remove", "Removed"], ["sweep", "swept"]);
        let (shift, trash) = (["Move", "Moved"], ["trash", "trashed"]);
        let (tone, verb, opening, noun, closing) = match self {
            Self::Delete => (Grave, ["delete", "deleted"], ["Delete", "Deleted"], "session", " for good"),
            Self::Purge => (Grave, ["purge", "purged"], remove, "conversation", " for good"),
            Self::SweepFiles => (Grave, sweep, remove, "file", " that no session needs"),
            Self::SweepRows => (Grave, sweep, remove, "database row", " that no session needs"),
            Self::Trash => (Caution, trash, shift, "session", " to the trash"),
            Self::TrashBackup => (Caution, trash, shift, "backup", " to the trash"),
            Self::ShortenHold => (Caution, ["end", "ended"], ["End", "Ended"], "hold", " sooner"),
            Self::Release => (Good, ["release", "released"], ["Stop keeping", "Stopped keeping"], "session", ""),
            Self::Archive => (Mild, ["archive", "archived"], ["Archive", "Archived"], "session", ""),
            Self::Trim => (Mild, ["trim", "trimmed"], ["Trim", "Trimmed"], "session", ""),
            Self::Detach => (Mild, ["detach", "detached"], ["Detach", "Detached"], "row", " from what goes"),
            Self::Compact => (Neutral, ["compact", "compacted"], ["Compact", "Compacted"], "database", ""),
            Self::BackUp => (Good, ["backup", "backup"], ["Back up", "Backed up"], "session", ""),
            Self::RecordHold => (Good, ["record", "recorded"], ["Record", "Recorded"], "hold", ""),
            Self::Hold => (Good, ["hold", "held"], ["Put", "Put"], "session", " on hold"),
            Self::Restore => (Good, ["restore", "restored"], ["Restore", "Restored"], "session", ""),
            Self::Unarchive => (Good, ["unarchive", "unarchived"], ["Unarchive", "Unarchived"], "session", ""),
            Self::Keep => (Good, ["keep", "kept"], ["Keep", "Kept"], "session", ""),
        };
        Wording { tone, verb, opening, noun, closing }
    }

    pub(crate) fn tone(self) -> Tone {
        self.wording().tone
    }

    /// `purge`, or in the past `purged`.
    pub(crate) fn verb(self, is_past: bool) -> &'static str {
        self.wording().verb[usize::from(is_past)]
    }

    /// What it counts, in the singular.
    pub(crate) fn noun(self) -> &'static str {
        self.wording().noun
    }

    /// `Remove 32 conversations for good`
    pub(crate) fn sentence(self, count: u64, is_past: bool) -> String {
        let Wording { opening, noun, closing, .. } = self.wording();
        format!("{} {}{closing}", opening[usize::from(is_past)], counted(count, noun))
    }
}
