//! What follows for a store's sessions from the places where retain does not go.

use std::path::{Path, PathBuf};

use jiff::Timestamp;

use super::Survey;
use super::transcripts::{absorb, blank};

use crate::error::{IoContext, Result};
use crate::fs::dir::{Dir, split};
use crate::fs::{FileType, probe};
use crate::layout::{FileRole, Gives};
use crate::session::{Fact, FactSet, Link, LinkKind, Session, SessionIdx, Text};
use crate::store::adapter::{Ties, Unread};
use crate::store::files::Extent;
use crate::store::files::listing::Hidden;
use crate::warning::{Warning, WarningCode, and_more};

impl Survey<'_> {
    /// Returns why no session can be removed, if a folder that cannot be read may show any to be in use or needed.
    pub(super) fn heed_gaps(&mut self) -> Option<String> {
        if let [first, ..] = &self.listing.diversions[..] {
            let message = format!(
                "`{}`{} is a symlink, which retain does not follow; each session with a transcript behind it stays",
                first.display(),
                and_more(self.listing.diversions.len())
            );
            self.warnings.push(Warning::new(WarningCode::TranscriptSymlink, message));
        }
        let error = &self.listing.blind_spot()?.error;
        Some(format!("{error}. It may hold a newer part of any session; repair it, or move it away"))
    }

    /// Keeps the sessions that may be tied to what could not be read. Returns why none can go, if any may be.
    pub(super) fn keep_tied_to(&mut self, unread: &[Unread]) -> Option<String> {
        let mut latest: Option<(Timestamp, &Path)> = None;
        let mut searched = Vec::new();
        for Unread { path, why } in unread {
            let ties = self.ties_of_unread(path);
            self.has_unread_ties |= !matches!(ties, Ties::None);
            match ties {
                Ties::None => {}
                Ties::Namesakes => self.keep(self.namesakes(path), path),
                Ties::Beside(role) if searched.contains(&(path.parent(), role)) => {}
                Ties::Beside(role) => {
                    searched.push((path.parent(), role));
                    self.keep(self.sessions_beside(path, role), path);
                }
                Ties::BegunBy(time) => latest = latest.max(Some((time, path))),
                Ties::Any => return Some(format!("{why}. It may build on any session; repair it, or move it away")),
            }
        }
        if let Some((time, path)) = latest {
            let sessions = self.inventory.indexed();
            let earlier =
                sessions.filter(|(_, session)| session.created.known().is_none_or(|created| *created <= time));
            self.keep(earlier.map(|(at, _)| at).collect(), path);
        }
        None
    }

    fn ties_of_unread(&self, path: &Path) -> Ties {
        let layout = &self.store.layout;
        match self.store.adapter.ties_of_unread(path) {
            _ if layout.value_lines().any(|line| matches!(line.gives, Gives::Link(_))) => Ties::Any,
            Ties::None if layout.id_line().is_some() => Ties::Namesakes,
            ties => ties,
        }
    }

    /// A transcript whose id cannot be read may be the newer part of a session whose id its name hints at.
    fn namesakes(&self, path: &Path) -> Vec<SessionIdx> {
        const HINT: usize = 8;
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let is_hinted = |session: &Session| name.contains(&session.id[..session.id.floor_char_boundary(HINT)]);
        self.inventory.indexed().filter(|(_, session)| is_hinted(session)).map(|(at, _)| at).collect()
    }

    fn sessions_beside(&self, path: &Path, role: FileRole) -> Vec<SessionIdx> {
        let items = self.listing.items.iter().filter(|item| item.line.role == role);
        let beside = items.filter(|item| item.place.absolute(&self.store.data).parent() == path.parent());
        beside.flat_map(|item| self.claimants(item)).collect()
    }

    fn keep(&mut self, sessions: Vec<SessionIdx>, unread: &Path) {
        let why = Text::from(format!("`{}` cannot be read, and may need it", unread.display()));
        for at in sessions {
            self.inventory.sessions[at].blocked.get_or_insert_with(|| why.clone());
        }
    }

    /// Counts the times of what sessions have behind symlinks, and keeps what those links lead to.
    /// Gives those of them whose ties to other sessions are not known.
    pub(super) fn note_hidden(&mut self, data: &Dir) -> Vec<Unread> {
        let (mut unread, is_folder) = (Vec::new(), self.store.adapter.shape_of_activity() == Some(FileType::Directory));
        self.behind_symlink = self.listing.hidden.iter().find(|it| it.is_transcript).map(|it| it.path.clone());
        for Hidden { path, ids, is_transcript } in std::mem::take(&mut self.listing.hidden) {
            let claimants: Vec<_> = ids.iter().flat_map(|id| self.named(id)).collect();
            if !is_transcript && claimants.is_empty() {
                continue;
            }
            let mut description = blank();
            let newest = self.newest_behind(&path, data, &mut description);
            description.updated = match newest {
                Ok(newest) if !is_transcript => Fact::or_not_applicable(newest),
                _ => {
                    unread.push(Unread { why: format!("`{}` is behind a symlink", path.display()), path });
                    Fact::Unknown
                }
            };
            // With its only transcript hidden, a session is not listed, and so cannot keep anything itself.
            if claimants.is_empty() {
                unread.extend(self.add_links_of_activity(&ids, data, &mut description));
            }
            let unlisted = description.bases().filter(|_| claimants.is_empty());
            for at in unlisted.filter_map(|id| self.position(id)).collect::<Vec<_>>() {
                self.inventory.sessions[at].blocked = Some("a session behind a symlink leads to it".into());
            }
            for claimant in claimants {
                let session = &mut self.inventory.sessions[claimant];
                if is_transcript {
                    session.links.extend(description.links.iter().cloned());
                    session.blocked = Some("it has a transcript behind a symlink".into());
                } else {
                    absorb(session, &description);
                    // What lies there is not read, and an empty directory stands for an unknown one.
                    session.add_workplaces(is_folder.then(Text::default));
                }
            }
        }
        unread
    }

    /// Adds to `session` the links in the signs of activity that bear one of `ids`. Gives those that cannot be read.
    fn add_links_of_activity(&self, ids: &[Box<str>], data: &Dir, session: &mut Session) -> Vec<Unread> {
        let mut unread = Vec::new();
        let signs = self.listing.items.iter().filter(|item| item.line.role == FileRole::Activity);
        for item in signs.filter(|item| item.ids().any(|id| ids.iter().any(|own| **own == *id))) {
            match item.place.open_folder(data).and_then(|folder| self.describe(&folder, item, FactSet::default())) {
                Ok((description, _)) => session.links.extend(description.links),
                Err(error) => unread.push(Unread { path: item.place.absolute(data.path()), why: error.to_string() }),
            }
        }
        unread
    }

    /// The newest time at the end of `path`. Adds to `session` a link to each other session that it leads into.
    fn newest_behind(&self, path: &Path, data: &Dir, session: &mut Session) -> Result<Option<Timestamp>> {
        let Some(real) = probe::real(path)? else { return Ok(None) };
        let real_data = data.path().canonicalize().io_context("follow", data.path())?;
        if let Ok(inside) = real.strip_prefix(real_data) {
            session.links.extend(self.needs_of_link(inside));
        }
        let (folder, name) = split(&real)?;
        let on_link = |target: PathBuf| session.links.extend(self.needs_of_link(&target));
        Ok(Extent::of(&Dir::open_for(folder, data.owner())?, name, on_link)?.and_then(|extent| extent.newest))
    }

    /// A link to each session whose folder or transcript is in a symlink's target. If that one has vanished, its backup is needed.
    pub(super) fn needs_of_link(&self, target: &Path) -> impl Iterator<Item = Link> {
        let names = target.iter().chain(target.file_stem().filter(|_| target.extension().is_some()));
        let ids = names.filter_map(|name| {
            name.to_str().filter(|id| self.position(id).is_some() || self.store.adapter.looks_like_an_id(id))
        });
        ids.map(|id| Link { kind: LinkKind::Needs, to: id.into() })
    }
}
