//! The benchmark's own server. A store is generated once, as a template, and each run gets a copy of it.

use std::cell::RefCell;
use std::collections::HashMap;
use std::env;

use anyhow::{Context, Result};
use retain_synth::Store;
use retain_synth::postgres::{Database, Framework, Server, Sessions};

use super::THREAD_TABLES;
use crate::fixture::NOW;

/// The database that runs work on.
const COPY: &str = "copy";

pub(crate) struct Cluster {
    server: Server,
    /// The name of the template for each kind and number of sessions.
    templates: RefCell<HashMap<(&'static str, usize), String>>,
}

impl Cluster {
    /// Commits are synced, as they are by default. No vacuum starts in the middle of a run.
    pub(crate) fn start() -> Result<Option<Self>> {
        let server = Server::start("autovacuum = off\nmax_wal_size = 4GB")?;
        Ok(server.map(|server| Self { server, templates: RefCell::default() }))
    }

    pub(crate) fn fresh_copy(&self, framework: Framework, count: usize) -> Result<()> {
        let key = (framework.kind(), count);
        let mut templates = self.templates.borrow_mut();
        let template = templates.remove(&key).map_or_else(|| self.generate(framework, count), Ok)?;
        let create = format!("CREATE DATABASE {COPY} OWNER app TEMPLATE {template}");
        templates.insert(key, template);
        let mut admin = self.database("postgres").connect_as("admin")?;
        let statements = [&format!("DROP DATABASE IF EXISTS {COPY}"), &create, "CHECKPOINT"];
        Ok(statements.into_iter().try_for_each(|statement| admin.batch_execute(statement))?)
    }

    fn generate(&self, framework: Framework, count: usize) -> Result<String> {
        eprintln!("generating {count} sessions of {} in PostgreSQL", framework.kind());
        let mut sessions = Sessions::create(&self.server.create_database()?, framework, NOW)?;
        sessions.fill(count)?;
        sessions.close()?;
        sessions.database.connect_as("admin")?.batch_execute("VACUUM ANALYZE")?;
        Ok(sessions.database.name)
    }

    /// How a process finds the copy.
    pub(crate) fn variables(&self) -> [(&'static str, String); 2] {
        [("DATABASE_URL", self.database(COPY).url()), ("PGHOST", self.server.folder().display().to_string())]
    }

    /// What two ways of doing a job must agree on: the number of each session's rows in each table.
    pub(crate) fn contents(&self, framework: Framework) -> Result<Vec<String>> {
        let tables = match framework {
            Framework::LangGraph => THREAD_TABLES.map(|table| (table, "thread_id")).to_vec(),
            Framework::GoogleAdk => vec![("sessions", "id"), ("events", "session_id")],
            Framework::OpenAiAgents => vec![("agent_sessions", "session_id"), ("agent_messages", "session_id")],
        };
        let count = |(table, id)| format!("SELECT '{table}', {id}, count(*) FROM {table} GROUP BY 2 ORDER BY 2;");
        self.database(COPY).sql(&tables.into_iter().map(count).collect::<String>())
    }

    fn database(&self, name: &str) -> Database {
        Database { name: name.to_owned(), socket: self.server.folder().to_owned() }
    }
}

/// Runs statements on the copy as one transaction, in a process that has [`Cluster::variables`].
pub(crate) fn run_sql(statements: &str) -> Result<()> {
    let socket = env::var_os("PGHOST").context("PGHOST is not set")?.into();
    Database { name: COPY.to_owned(), socket }.sql(statements).map(drop)
}
