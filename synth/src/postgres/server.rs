//! A throwaway server on a Unix socket.

use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use postgres::{Client, NoTls, SimpleQueryMessage};
use tempfile::TempDir;

/// The server refuses to run as root.
const NOBODY: u32 = 65534;

/// Stops the server once its input closes, and so even if the process that started it is killed.
const KEEPER: &str = r#"read -r _; "$1" -D data -m immediate stop; /bin/rm -rf "$PWD""#;

/// A running server. Its superuser is `admin`, and the role `app`, which has no special rights, owns the databases.
pub struct Server {
    programs: PathBuf,
    folder: TempDir,
    keeper: Child,
    databases: AtomicU32,
}

/// One database of a [`Server`].
#[derive(Clone, Debug)]
pub struct Database {
    /// Its name.
    pub name: String,
    /// The folder of the server's socket.
    pub socket: PathBuf,
}

impl Server {
    /// Starts one, with `settings` as further lines of `postgresql.conf`. `None` where PostgreSQL is not installed.
    pub fn start(settings: &str) -> Result<Option<Self>> {
        let Some(programs) = programs() else { return Ok(None) };
        // A socket's path must be short.
        let folder = tempfile::Builder::new().prefix("retain-pg-").tempdir_in("/tmp")?;
        if folder.path().metadata()?.uid() == 0 {
            chown(folder.path(), Some(NOBODY), Some(NOBODY))?;
        }
        let mut keeper = command("/bin/sh".as_ref(), folder.path())?;
        keeper.args(["-c", KEEPER, "keeper"]).arg(programs.join("pg_ctl")).process_group(0);
        let keeper = keeper.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        let server = Self { programs, folder, keeper, databases: AtomicU32::new(0) };
        server.run("initdb", &["-U", "admin", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"])?;
        let socket = server.folder().display();
        let settings = format!("listen_addresses = ''\nunix_socket_directories = '{socket}'\n{settings}\n");
        fs::write(server.folder().join("data/postgresql.conf"), settings)?;
        server.run("pg_ctl", &["-l", "log", "start"])?;
        server.database("postgres").connect_as("admin")?.batch_execute("CREATE ROLE app LOGIN")?;
        Ok(Some(server))
    }

    /// Holds its socket, its `log` and its `data`.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Stops it as a power cut would, and starts it again.
    pub fn crash(&self) -> Result<()> {
        self.run("pg_ctl", &["-l", "log", "-m", "immediate", "restart"])
    }

    /// Creates an empty database.
    pub fn create_database(&self) -> Result<Database> {
        let database = self.database(&format!("app{}", self.databases.fetch_add(1, Ordering::Relaxed)));
        let create = format!("CREATE DATABASE {} OWNER app TEMPLATE template0", database.name);
        self.database("postgres").connect_as("admin")?.batch_execute(&create)?;
        Ok(database)
    }

    fn database(&self, name: &str) -> Database {
        Database { name: name.to_owned(), socket: self.folder().to_owned() }
    }

    fn run(&self, program: &str, arguments: &[&str]) -> Result<()> {
        let mut command = command(&self.programs.join(program), self.folder())?;
        let output = command.args(["-D", "data"]).args(arguments).output().context(program.to_owned())?;
        let log = || fs::read_to_string(self.folder().join("log")).unwrap_or_default();
        ensure!(output.status.success(), "{program} failed: {}{}", String::from_utf8_lossy(&output.stderr), log());
        Ok(())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // Waiting closes its input.
        drop(self.keeper.wait());
    }
}

impl Database {
    /// Its address for the role `app`.
    pub fn url(&self) -> String {
        self.url_as("app")
    }

    /// Its address for another role.
    pub fn url_as(&self, role: &str) -> String {
        format!("postgresql://{role}@/{}?host={}", self.name, self.socket.display())
    }

    /// A connection as `app`.
    pub fn connect(&self) -> Result<Client> {
        self.connect_as("app")
    }

    /// A connection as another role, such as `admin`.
    pub fn connect_as(&self, role: &str) -> Result<Client> {
        Ok(Client::configure().host_path(&self.socket).user(role).dbname(&self.name).connect(NoTls)?)
    }

    /// Runs statements as `app`, and gives each row that they yield, with `|` between its values.
    pub fn sql(&self, statements: &str) -> Result<Vec<String>> {
        let line = |message| match message {
            SimpleQueryMessage::Row(row) => {
                Some((0..row.len()).map(|at| row.get(at).unwrap_or("NULL")).collect::<Vec<_>>().join("|"))
            }
            _ => None,
        };
        Ok(self.connect()?.simple_query(statements)?.into_iter().filter_map(line).collect())
    }

    /// Every row of the application's tables after its table's name, sorted.
    pub fn dump(&self) -> Result<Vec<String>> {
        let queries = self.sql(
            "SELECT format('SELECT %L, t::text FROM %s t;', oid::regclass, oid::regclass) FROM pg_class WHERE relkind = 'r'
             AND relnamespace::regnamespace::text NOT IN ('pg_catalog', 'information_schema', 'retain')",
        )?;
        let mut rows = self.sql(&queries.concat())?;
        rows.sort();
        Ok(rows)
    }
}

/// A program that runs in `folder` as its owner, with no environment.
fn command(program: &Path, folder: &Path) -> Result<Command> {
    let owner = folder.metadata()?;
    let mut command = Command::new(program);
    command.env_clear().current_dir(folder).stdin(Stdio::null());
    if owner.uid() == NOBODY {
        command.uid(owner.uid()).gid(owner.gid());
    }
    Ok(command)
}

/// The folder of the server's programs: Debian's newest, or else the one on `PATH`.
fn programs() -> Option<PathBuf> {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let mut folders: Vec<_> = versions.map(|version| version.path().join("bin")).collect();
    folders.sort_by(|a, b| b.cmp(a));
    folders.extend(env::split_paths(&env::var_os("PATH").unwrap_or_default()));
    folders.into_iter().find(|folder| folder.join("initdb").is_file())
}
