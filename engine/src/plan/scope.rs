//! What each command may change. Nothing else infers that from a policy or from how a store was named.

use super::purge::Selection;

/// The reach of a command.
///
/// | scope | sessions | redundant rows | orphans and unclaimed files | files of earlier runs, compaction | bundles | holds |
/// |---|---|---|---|---|---|---|
/// | `Policy` | by its rules | yes | yes | yes | due or erased | recorded |
/// | `Free` | to the trash | yes | yes | yes | | |
/// | `Prune` | by its flags | | yes | yes | | |
/// | `Remove` | those named | | | yes | erased | |
/// | `Purge` | | | | files of earlier runs only | those chosen | |
/// | `Keep` | only copied to the backups | | | | | |
/// | `Marker` | only the archive marker | | | | | |
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum RunScope {
    /// `plan` and `apply`.
    Policy,
    /// `free`.
    Free,
    /// `prune`, where it trashes or deletes.
    Prune,
    /// `rm`.
    Remove,
    /// `trash purge`; with `None`, of the bundles whose grace has ended.
    Purge(Option<Selection>),
    /// `keep`.
    Keep,
    /// `prune --archive`, `unarchive`, and whatever only looks.
    Marker,
}

impl RunScope {
    /// Whether the command speaks for a policy file, and so records its holds and names, and may end a hold.
    pub(crate) fn is_policy(&self) -> bool {
        *self == Self::Policy
    }

    /// Whether sessions that stay may lose their redundant rows.
    pub(crate) fn trims(&self) -> bool {
        matches!(self, Self::Policy | Self::Free)
    }

    /// Whether debris and large WALs go even though no session does.
    pub(crate) fn sweeps(&self) -> bool {
        matches!(self, Self::Policy | Self::Free)
    }

    /// Whether rows and files that belong to nobody may go with the sessions.
    pub(crate) fn removes_orphans(&self) -> bool {
        matches!(self, Self::Policy | Self::Free | Self::Prune)
    }

    /// Whether any row, file or bundle may go.
    pub(crate) fn removes(&self) -> bool {
        !matches!(self, Self::Keep | Self::Marker)
    }

    /// Whether a database may be compacted.
    pub(crate) fn compacts(&self) -> bool {
        matches!(self, Self::Policy | Self::Free | Self::Prune | Self::Remove)
    }
}
