//! Stores in PostgreSQL. The tests share a server of their own, and each has a database in it.

use std::ops::Deref;
use std::sync::LazyLock;

use retain_synth::postgres::{Database, Framework, Server, Sessions};
use retain_synth::{Spec, Store};

use crate::support::{NOW, World, skip};

mod connecting;
mod faults;
mod holds;
mod kinds;
mod live;
mod roles;
mod schemas;
mod triggers;

static SERVER: LazyLock<Option<Server>> = LazyLock::new(|| start("fsync = off"));

fn start(settings: &str) -> Option<Server> {
    Server::start(settings).unwrap()
}

/// A database, and a host whose policy names it.
struct Site {
    database: Database,
    world: World,
}

impl Deref for Site {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl Site {
    /// An empty database; `None`, and the test is skipped, where PostgreSQL is not installed.
    fn of(kind: &str) -> Option<Self> {
        Self::on(SERVER.as_ref(), kind)
    }

    fn on(server: Option<&Server>, kind: &str) -> Option<Self> {
        let Some(server) = server else {
            skip("PostgreSQL is not installed");
            return None;
        };
        let database = server.create_database().unwrap();
        Some(Self { world: host_for(&database, kind), database })
    }

    /// A store with the sessions `first`, `second` and `young`.
    fn filled(framework: Framework) -> Option<(Self, [String; 3])> {
        let site = Self::of(framework.kind())?;
        let ids = site.fill(framework);
        Some((site, ids))
    }

    fn fill(&self, framework: Framework) -> [String; 3] {
        let specs = [("first", 200), ("second's/\"é\\", 100), ("young", 10)];
        self.add(framework, specs.map(|(name, days)| Spec::new(name).days(days).messages(4)))
    }

    fn add<const N: usize>(&self, framework: Framework, specs: [Spec; N]) -> [String; N] {
        let mut sessions = Sessions::create(&self.database, framework, NOW).unwrap();
        let ids = specs.map(|spec| sessions.add(spec).unwrap());
        sessions.close().unwrap();
        ids
    }

    #[track_caller]
    fn sql(&self, statements: &str) -> Vec<String> {
        self.database.sql(statements).unwrap()
    }

    fn dump(&self) -> Vec<String> {
        self.database.dump().unwrap()
    }

    /// The rows that mention `word`.
    fn rows_with(&self, word: &str) -> Vec<String> {
        self.dump().into_iter().filter(|row| row.contains(word)).collect()
    }
}

/// A new home, with nothing but the address.
fn host_for(database: &Database, kind: &str) -> World {
    World::new(&format!(r#"store "chats" kind="{kind}" url-env="DATABASE_URL""#))
        .with_var("DATABASE_URL", database.url())
}

/// Runs `test` on a filled store of each framework.
fn for_each_framework(test: impl Fn(Framework, Site, [String; 3])) {
    for framework in Framework::ALL {
        let Some((site, ids)) = Site::filled(framework) else { return };
        test(framework, site, ids);
    }
}
