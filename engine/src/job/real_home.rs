//! Finds the data directory of a database that was named alone or through a link, so that its pins and files count.

use std::path::{Path, PathBuf};

use super::locate::is_diverted;
use crate::error::{IoContext, Result};
use crate::fs::dir::{identity, is_same_file};
use crate::fs::probe;
use crate::layout::Layout;
use crate::state::State;
use crate::store::adapter::{AgentAdapter, Home};
use crate::store::session_databases;

/// What is known of one kind of store.
pub(super) struct Resolver<'a> {
    pub(super) layout: &'a Layout,
    pub(super) adapter: &'a dyn AgentAdapter,
    pub(super) usual: Option<&'a Home>,
}

impl Resolver<'_> {
    /// The agent's usual home, or a profile of it, if that has the same database. Otherwise the first data directory
    /// on the way from the name to the file, since an agent's own folder may hold a link to another disk.
    pub(super) fn real_home(&self, named: Home) -> Result<Home> {
        let Some(database) = named.database.as_deref() else { return Ok(named) };
        let is_usual = self.usual.is_some_and(|usual| usual.data == named.data);
        // Opening reports a link that leads nowhere, or to another user's file.
        if is_usual || identity(database).is_none() || is_diverted(database) {
            return Ok(named);
        }
        if let Some(home) = self.usual_home_of(database)? {
            return Ok(home);
        }
        if !database.is_symlink() || self.is_data_directory(&named.data)? {
            return Ok(named);
        }
        // With nothing else to lie beside, the trash belongs with the file. A link's folder can go with a deploy.
        let is_alone = self.layout.files.is_empty() && self.layout.databases.iter().all(|it| it.sessions.is_some());
        let mut name = database.to_owned();
        while name.is_symlink() {
            let target = name.with_file_name(name.read_link().io_context("follow", &name)?);
            let Some((folder, file)) = target.parent().zip(target.file_name()) else { break };
            let folder = folder.canonicalize().io_context("follow", folder)?;
            name = folder.join(file);
            let data = self.layout.data_directory_of(&name).map_or(folder, Path::to_owned);
            if self.is_data_directory(&data)? || (is_alone && !name.is_symlink()) {
                return Ok(Home { data, database: Some(name) });
            }
        }
        Ok(named)
    }

    fn usual_home_of(&self, database: &Path) -> Result<Option<Home>> {
        // A home that this user cannot enter is not that of this user's agent.
        let Some(usual) = self.usual.filter(|usual| identity(&usual.data.join(".")).is_some()) else { return Ok(None) };
        if usual.database.as_ref().is_some_and(|configured| is_same_file(configured, database)) {
            return Ok(Some(Home { data: usual.data.clone(), database: usual.database.clone() }));
        }
        for data in [usual.data.clone()].into_iter().chain(self.adapter.profiles(&usual.data)?) {
            if identity(&data.join(".")).is_some()
                && let Some(database) =
                    session_databases(self.layout, &data)?.into_iter().find(|it| is_same_file(it, database))
            {
                return Ok(Some(Home { data, database: Some(database) }));
            }
        }
        Ok(None)
    }

    /// Whether retain has run on a store in this folder, or it has something where the layout looks for files.
    fn is_data_directory(&self, folder: &Path) -> Result<bool> {
        let is_layouts = |path: &PathBuf| {
            let name = path.file_name().unwrap_or_default().as_encoded_bytes();
            let mut tops = self.layout.files.iter().filter_map(|line| line.pattern.segments().first());
            tops.any(|top| top.literal().is_some() && top.matches(name))
        };
        Ok(State::has_run_in(folder)? || probe::entries(folder)?.iter().any(is_layouts))
    }
}
