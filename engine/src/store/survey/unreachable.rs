//! What follows for a store's sessions from the places where retain does not go.

use std::cell::LazyCell;
use std::path::{Path, PathBuf};

use jiff::Timestamp;

use super::Survey;
use super::transcripts::{absorb, blank};
use crate::error::{IfExists, IoContext, Result};
use crate::session::{Fact, Link, LinkKind, Session};
use crate::store::dir::{Dir, split};
use crate::store::files::Extent;
use crate::store::files::listing::{Hidden, Listing};
use crate::warning::{Warning, and_more};

impl Survey<'_> {
    /// Keeps each session that may have its only transcript out of reach, and names one such place.
    /// `counts` are the transcripts that were found for each.
    pub(super) fn keep_unreachable(&mut self, counts: &[usize]) -> Option<String> {
        let Listing { diversions, gaps, .. } = &self.listing;
        let link = diversions.first().map(|first| {
            format!("`{}`{} is a symlink, which retain does not follow", first.display(), and_more(diversions.len()))
        });
        if let Some(link) = &link {
            let message = format!("{link}; each session with a transcript behind it stays");
            self.warnings.push(Warning::new("transcript-symlink", message));
        }
        let place = link.or_else(|| Some(gaps.iter().find(|gap| gap.may_hide_transcripts)?.error.to_string()))?;
        for at in (0..counts.len()).filter(|at| counts[*at] == 0) {
            self.inventory.sessions[at].blocked = Some("its transcript may be where retain cannot look".into());
        }
        Some(place)
    }

    /// Counts the times of what sessions have behind symlinks, and keeps what those links lead to.
    pub(super) fn heed_hidden(&mut self, data: &Dir) {
        let real_data = LazyCell::new(|| data.path().canonicalize().ok());
        for Hidden { path, ids, is_transcript } in std::mem::take(&mut self.listing.hidden) {
            let holders: Vec<_> = ids.iter().flat_map(|id| self.named(id)).collect();
            if !is_transcript && holders.is_empty() {
                continue;
            }
            let mut description = blank();
            let newest = self.newest_behind(&path, data, real_data.as_deref(), &mut description);
            description.updated = newest.map_or(Fact::Unknown, Fact::or_not_applicable);
            // With its only transcript hidden, a session is not listed, and so cannot keep anything itself.
            let unlisted = description.bases().filter(|_| holders.is_empty());
            for at in unlisted.filter_map(|id| self.position(id)).collect::<Vec<_>>() {
                self.inventory.sessions[at].blocked = Some("a transcript is a symlink that leads to it".into());
            }
            for holder in holders {
                let session = &mut self.inventory.sessions[holder];
                if is_transcript {
                    session.links.extend(description.links.iter().cloned());
                    session.blocked = Some("it has a transcript behind a symlink".into());
                } else {
                    absorb(session, &description);
                }
            }
        }
    }

    /// The newest time at the end of `path`. Adds to `session` a link to each other session that it leads into.
    fn newest_behind(
        &self,
        path: &Path,
        data: &Dir,
        real_data: Option<&Path>,
        session: &mut Session,
    ) -> Result<Option<Timestamp>> {
        let Some(real) = path.canonicalize().while_("follow", path).if_exists()? else { return Ok(None) };
        let inside = real_data.and_then(|data| real.strip_prefix(data).ok());
        session.links.extend(inside.into_iter().flat_map(|inside| self.needs_of_link(inside)));
        let (folder, name) = split(&real)?;
        let on_link = |target: PathBuf| session.links.extend(self.needs_of_link(&target));
        Ok(Extent::of(&Dir::open_for(folder, data.owner())?, name, on_link)?.and_then(|extent| extent.newest))
    }

    /// A link to each session whose folder or transcript is in a symlink's target.
    pub(super) fn needs_of_link(&self, target: &Path) -> impl Iterator<Item = Link> {
        let names = target.iter().chain(target.file_stem().filter(|_| target.extension().is_some()));
        let sessions = names.filter_map(|name| self.position(name.to_str()?));
        sessions.map(|at| Link { kind: LinkKind::Needs, to: self.inventory.sessions[at].id.clone() })
    }
}
