//! The flags with which `prune` and `rm` override a protection.

use retain_engine::job::Approval;
use retain_engine::policy::Protection;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Protections")]
pub(crate) struct ProtectionArgs {
    /// Also select shared sessions, whose links are revoked first.
    #[arg(long)]
    include_shared: bool,
    /// Also select sessions that were used within the hour.
    #[arg(long)]
    include_recent: bool,
    /// Also select sessions that have not ended.
    #[arg(long)]
    include_open: bool,
    /// Also select pinned sessions.
    #[arg(long)]
    include_pinned: bool,
    /// Also select sessions that are the only source of a long-term memory.
    #[arg(long)]
    include_memory_source: bool,
    /// Remove shared sessions even if their links cannot be revoked.
    #[arg(long)]
    force: bool,
}

impl ProtectionArgs {
    pub(crate) fn lifted(&self) -> Vec<Protection> {
        let flags = [
            (self.include_shared, Protection::Shared),
            (self.include_recent, Protection::Recent),
            (self.include_open, Protection::Open),
            (self.include_pinned, Protection::Pinned),
            (self.include_memory_source, Protection::MemorySource),
        ];
        flags.into_iter().filter_map(|(is_set, protection)| is_set.then_some(protection)).collect()
    }

    pub(crate) fn approval(&self) -> Approval {
        Approval { force: self.force, ..Approval::default() }
    }
}
