//! What `deploy/` has for PostgreSQL, run as it is written.

use std::fs;
use std::path::Path;

use jiff::Timestamp;
use retain_synth::postgres::{Framework, Server, Sessions};
use retain_synth::{Spec, Store};

use crate::support::skip;
use crate::world::{PROJECT, World, words};

fn deployed(name: &str) -> String {
    fs::read_to_string(format!("{PROJECT}/deploy/{name}")).unwrap()
}

/// The tables that the grants' comment lists for a kind.
fn tables_of(kind: &str) -> String {
    let grants = deployed("postgres-grants.sql");
    let mut lines = grants.lines().filter_map(|line| line.strip_prefix("--")?.trim().strip_prefix(kind));
    lines.next().unwrap().trim().to_owned()
}

/// The script of the CronJob's container.
fn script() -> String {
    let manifest = deployed("postgres-cronjob.yaml");
    let block = manifest.split_once("- |\n").unwrap().1.split_once("env:").unwrap().0;
    block.lines().flat_map(|line| [line.trim_start(), "\n"]).collect()
}

#[test]
fn the_cronjob_and_an_operator_need_no_more_than_the_grants() {
    let Some(server) = Server::start("fsync = off").unwrap() else { return skip("PostgreSQL is not installed") };
    server.create_database().unwrap().connect_as("admin").unwrap().batch_execute("CREATE ROLE retain LOGIN").unwrap();
    for framework in Framework::ALL {
        let (world, kind, database) = (World::new(), framework.kind(), server.create_database().unwrap());
        let mut sessions = Sessions::create(&database, framework, Timestamp::now()).unwrap();
        let [old, _] =
            [("old", 100), ("young", 2)].map(|(name, days)| sessions.add(Spec::new(name).days(days)).unwrap());
        sessions.close().unwrap();
        let before = database.dump().unwrap();
        database
            .sql(&format!(
                "REVOKE ALL ON DATABASE {} FROM PUBLIC; REVOKE ALL ON SCHEMA public FROM PUBLIC",
                database.name
            ))
            .unwrap();

        let (grants, tables) = (format!("{PROJECT}/deploy/postgres-grants.sql"), format!("tables={}", tables_of(kind)));
        let arguments = [&database.url(), "-v", "role=retain", "-v", "schema=public", "-v", &tables, "-f", &grants];
        world.finish(world.program("psql").args(arguments)).exits(0);

        let binary = Path::new(env!("CARGO_BIN_EXE_retain"));
        let in_pod = |program: &str, arguments: &[&str]| {
            let mut command = world.program(program);
            command.env_clear().env("DATABASE_URL", database.url_as("retain")).env("PATH", binary.parent().unwrap());
            world.finish(command.env("HOME", "/nonexistent").env("TMPDIR", "/nonexistent").args(arguments)).exits(0)
        };
        let retain = |line: &str| in_pod("retain", &words(line));
        let script = script().replace("langgraph", kind);
        world.write("policy.kdl", script.split("POLICY").nth(1).unwrap().trim_start_matches('\''));

        retain("plan policy.kdl").prints("1 to trash");
        in_pod("/bin/sh", &["-c", &script]);
        assert_eq!(retain("ls --where trash --ids --policy policy.kdl").stdout.trim(), old);
        assert_ne!(database.dump().unwrap(), before);
        retain("restore --all --yes --policy policy.kdl");
        assert_eq!(database.dump().unwrap(), before);
        let audit = retain("audit --policy policy.kdl --format json").json();
        assert_eq!(audit["stores"][0]["runs"], 2, "{audit}");
    }
}
