//! What a layout cannot say about a kind of store. An adapter only reads; the engine alone writes.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use jiff::{SignedDuration, Timestamp};

use super::Store;
use crate::error::Result;
use crate::fs::FileType;
use crate::fs::dir::Dir;
use crate::host::Host;
use crate::layout::{FileRole, UsualHome};
use crate::session::{Fact, FactSet, Session, Text};
use crate::sqlite::Database;
use crate::warning::Warning;

/// Every method has a default, which is all that a policy's own layout gets.
pub(crate) trait AgentAdapter: Sync {
    /// The variables from which it reads a path, beside the XDG folders and those of the layout.
    fn variables(&self) -> &'static [&'static str] {
        &[]
    }

    /// The adapter of the built-in kind `name`, whose layout is `like` this one's.
    fn fork(&self, _name: &'static str) -> Box<dyn AgentAdapter> {
        Box::new(LayoutOnly)
    }

    /// Further data directories that lie inside one.
    fn profiles(&self, _data: &Path) -> Result<Vec<PathBuf>> {
        Ok(Vec::new())
    }

    /// Whether the agent itself would use a database of this name. Another that the layout matches is somebody's copy.
    fn is_channel(&self, _name: &str) -> bool {
        true
    }

    /// Whether a transcript with this id in its name is a session.
    fn is_session(&self, _id: &str) -> bool {
        true
    }

    /// Other names that a session goes by in file names, in links and in the databases beside that of sessions.
    fn aliases(&self, _id: &str, _transcripts: &[&OsStr]) -> Vec<String> {
        Vec::new()
    }

    /// Reads at least the `wanted` facts out of one transcript. All are not applicable until it sets them.
    fn describe(&self, transcript: Transcript, _wanted: FactSet, session: &mut Session) -> io::Result<()> {
        session.created = Fact::Known(transcript.modified);
        Ok(())
    }

    /// The directories that a session has worked in, by the entry `name` in `folder` that shows its activity.
    fn workplaces_in(&self, _folder: &Dir, _name: &OsStr) -> Result<Vec<Text>> {
        Ok(Vec::new())
    }

    /// The name of the folder for a project's transcripts, where the agent makes it from the project's path.
    fn project_folder(&self, _project: &str) -> Option<String> {
        None
    }

    /// Whether a column that is named like a path holds none, so that a restore under another home must leave it.
    fn only_looks_like_a_path(&self, _column: &str) -> bool {
        false
    }

    /// Whether a name can be told to be a session's id, with no such session at hand.
    fn looks_like_an_id(&self, _name: &str) -> bool {
        false
    }

    /// Whether a transcript can hold the earlier history of another session.
    fn transcripts_need_each_other(&self) -> bool {
        false
    }

    /// What the agent makes where a `files` line has `activity`. Anything else there is something that cannot be read.
    fn shape_of_activity(&self) -> Option<FileType> {
        None
    }

    /// The other sessions that may be tied to a transcript or a folder which cannot be read, judging by its path.
    fn ties_of_unread(&self, _path: &Path) -> Ties {
        Ties::None
    }

    /// A folder whose entries each bear one session's id, and can hold files that other sessions need.
    fn shared_folder(&self) -> Option<&'static str> {
        None
    }

    /// The entries of [`Self::shared_folder`] that a transcript names.
    fn shared_entries(&self, _transcript: File) -> io::Result<BTreeSet<String>> {
        Ok(BTreeSet::new())
    }

    /// Adds the facts that lie in neither a session's rows nor its transcripts. `sessions` is sorted by id.
    fn supplement(&self, _store: &Store, _database: Option<&Database>, _sessions: &mut [Session]) -> Result<()> {
        Ok(())
    }

    /// Queries of each `session_id` with each directory that its rows show it to have worked in, if `database` tells.
    fn workplaces_sql(&self, _database: &Database) -> Vec<String> {
        Vec::new()
    }

    /// What the store has that its layout does not cover.
    fn coverage_gap(&self, _store: &Store, _database: Option<&Database>) -> Result<Option<CoverageGap>> {
        Ok(None)
    }

    /// What lies outside the layout and keeps sessions. It is asked again before each batch.
    fn signals(&self, _store: &Store, _host: &Host) -> Result<Signals> {
        Ok(Signals::default())
    }

    /// Drops each route, of those kept outside the database, for which `goes` is true, unless the gateway is running.
    /// It is given the route's session and its user.
    fn unroute(&self, _store: &Store, _goes: &dyn Fn(&str, Option<&str>) -> bool) -> Result<()> {
        Ok(())
    }

    /// What the agent's settings say about its own cleanup.
    fn own_cleanup(&self, _store: &Store, _host: &Host) -> OwnCleanup {
        OwnCleanup::default()
    }

    /// The request that revokes a session's remote copy, or why there is none.
    /// `None` where the store looks as it does after the agent has revoked it.
    fn revocation(
        &self,
        _store: &Store,
        _database: &Database,
        _id: &str,
        _host: &Host,
    ) -> Result<Option<Revocation>, String> {
        Err("this kind of store has no way to revoke a share".to_owned())
    }

    /// What only the agent itself can do about the size of a database.
    fn advice(&self, _database: &Database) -> Result<Vec<Warning>> {
        Ok(Vec::new())
    }

    /// The agent's id for the project that `named` means, or else that the working directory is in.
    /// `real` is that directory with its symlinks resolved. `None` where the agent knows projects only as directories.
    fn project_id(
        &self,
        _store: &Store,
        _named: Option<&str>,
        _real: Option<&Path>,
        _host: &Host,
    ) -> Result<Option<String>> {
        Ok(None)
    }
}

/// The adapter of a policy's own layout.
pub(crate) struct LayoutOnly;

impl AgentAdapter for LayoutOnly {}

/// Where an agent keeps its data.
#[derive(Clone)]
pub(crate) struct Home {
    pub(crate) data: PathBuf,
    /// The one database that the agent is told to use, which may lie elsewhere.
    pub(crate) database: Option<PathBuf>,
}

impl Home {
    /// What a layout's `home` lines mean on this host.
    pub(crate) fn all(lines: &[UsualHome], host: &Host) -> Result<Vec<Self>> {
        let find = |line: &UsualHome| {
            let database = line.database.as_ref().and_then(|name| host.var(name)).filter(|name| *name != ":memory:");
            Ok(line.folder.find(host)?.map(|data| Self { database: database.map(|name| data.join(name)), data }))
        };
        lines.iter().map(find).filter_map(Result::transpose).collect()
    }
}

impl From<PathBuf> for Home {
    fn from(data: PathBuf) -> Self {
        Self { data, database: None }
    }
}

/// An open transcript.
pub(crate) struct Transcript<'a> {
    pub(crate) name: &'a OsStr,
    pub(crate) file: File,
    pub(crate) bytes: u64,
    pub(crate) modified: Timestamp,
}

impl<'a> Transcript<'a> {
    pub(crate) fn open(folder: &Dir, name: &'a OsStr) -> Result<Self> {
        let (file, meta) = folder.open_file(name)?;
        Ok(Self { name, file, bytes: meta.bytes, modified: meta.modified })
    }
}

/// Something in a store that its layout does not cover.
pub(crate) enum CoverageGap {
    /// It only stays.
    Harmless(Warning),
    /// It stays, and so do the sessions that go by these `names`, and those that may be tied to what is `unread`.
    Keeps { warning: Warning, names: Vec<String>, why: &'static str, unread: Vec<Unread> },
}

/// A transcript, a folder of them, or a folder of a session's activity, whose content is not known.
#[derive(Debug)]
pub(crate) struct Unread {
    pub(crate) path: PathBuf,
    /// The cause, which names the path.
    pub(crate) why: String,
}

/// The sessions that something [`Unread`] may build on, or be in a family with.
#[derive(Clone, Copy)]
pub(crate) enum Ties {
    None,
    /// Those that have something of this role in the same folder.
    Beside(FileRole),
    /// Those whose ids begin as a part of its name does.
    Namesakes,
    /// Those that had begun by this time.
    BegunBy(Timestamp),
    Any,
}

/// Signs from outside the layout, by session id.
#[derive(Clone, Debug, Default)]
pub(crate) struct Signals {
    /// Sessions in use, each with the reason.
    pub(crate) active: BTreeMap<String, Text>,
    /// `None` where the kind keeps no pins outside its database.
    pub(crate) pinned: Option<BTreeSet<String>>,
    /// Sessions that must not be removed, each with the reason.
    pub(crate) kept: BTreeMap<String, Text>,
    /// Sessions that must not be removed while they have not ended, each with the reason.
    pub(crate) kept_while_open: BTreeMap<String, &'static str>,
    /// The same for every session, where it cannot be told which.
    pub(crate) all_kept_while_open: Option<Text>,
    /// A time since which any session that has changed may be in use, and why.
    pub(crate) kept_since: Option<(Timestamp, Text)>,
    /// Why no session can be removed, such as a list of pins that cannot be read.
    pub(crate) doubt: Option<String>,
    /// The folders outside the store in which the adapter has looked. A later run may lack the variable that leads there.
    pub(crate) state_folders: Vec<PathBuf>,
    /// What to say in a run that removes sessions.
    pub(crate) notices: Vec<Warning>,
}

impl Signals {
    /// Why this session must not be removed.
    pub(crate) fn keeps(&self, session: &Session) -> Option<Text> {
        let while_open = || {
            let why = self.kept_while_open.get(&*session.id).map(|why| Text::from(*why));
            why.or_else(|| self.all_kept_while_open.clone()).filter(|_| session.open != Fact::Known(false))
        };
        self.kept.get(&*session.id).cloned().or_else(while_open).or_else(|| self.may_be_in_use(session).cloned())
    }

    /// Why `kept_since` covers this session, if it does.
    pub(crate) fn may_be_in_use(&self, session: &Session) -> Option<&Text> {
        let (since, why) = self.kept_since.as_ref()?;
        session.updated.known().is_none_or(|updated| updated >= since).then_some(why)
    }
}

/// What an agent does about old sessions by itself.
#[derive(Clone, Debug, Default)]
pub(crate) struct OwnCleanup {
    /// The window for `after="native"`; `None` where the settings say never, or cannot be trusted.
    pub(crate) window: Option<SignedDuration>,
    /// Where there is no window: the setting or the file to look at.
    pub(crate) cause: String,
    /// What it really deletes. No session is in two of these.
    pub(crate) sweeps: Vec<Sweep>,
    /// Whether the user has told the agent to clean up, or not to.
    pub(crate) decided: bool,
    /// Whether some of its settings cannot be read, so that it may delete more than `sweeps` say.
    pub(crate) is_unread: bool,
}

/// An agent's own deletion of old sessions.
#[derive(Clone, Debug)]
pub(crate) struct Sweep {
    pub(crate) after: SignedDuration,
    /// If it also deletes all but each project's newest sessions: the setting that says so, and their number.
    pub(crate) most: Option<(String, usize)>,
    /// The time from which it counts, for a session that it does not spare.
    pub(crate) counts_from: fn(&Session) -> Option<Timestamp>,
    /// The setting that stops it, as an instruction.
    pub(crate) remedy: String,
    /// False where only some builds of the agent do it, and the store does not show which one is in use.
    pub(crate) is_certain: bool,
}

/// An HTTP `DELETE` with a JSON body.
pub(crate) struct Revocation {
    pub(crate) url: String,
    pub(crate) headers: Vec<(&'static str, String)>,
    pub(crate) body: String,
}

impl Revocation {
    /// Tells it from that of a later share of the same session, and gives no secret away.
    pub(crate) fn digest(&self) -> String {
        blake3::hash(format!("{}\n{}", self.url, self.body).as_bytes()).to_hex()[..32].to_owned()
    }
}
