//! The commands and the KDL that the manual shows.

use std::fs;
use std::path::{Path, PathBuf};

use crate::world::{NOW_TEXT, PROJECT, World};

/// A block with one of these changes the machine, or does not end.
const BEYOND_A_SCRATCH_HOME: [&str; 3] = ["systemctl", "retain auto on", "retain serve"];
/// Lines that fetch or build retain.
const INSTALLING: [&str; 3] = ["cargo ", "git clone ", "cd "];

/// The README and the pages under `docs/`, each with its text.
fn pages() -> Vec<(PathBuf, String)> {
    let folders = [PathBuf::from(PROJECT), Path::new(PROJECT).join("docs")];
    let files = folders.iter().flat_map(|folder| folder.read_dir().unwrap()).map(|entry| entry.unwrap().path());
    let pages = files.filter(|file| file.extension() == Some("md".as_ref()));
    pages.map(|page| (page.clone(), fs::read_to_string(page).unwrap())).collect()
}

fn blocks<'a>(text: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    text.split("```").skip(1).step_by(2).filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

#[test]
fn every_kdl_block_is_free_of_errors() {
    let world = World::new();
    for (page, text) in pages() {
        for (at, block) in blocks(&text, "kdl").enumerate() {
            let has = |name: &str| block.lines().any(|line| line.starts_with(name));
            // A part of a policy is given a store to go with it.
            let (ending, store) = match (has("test "), has("store ")) {
                (true, _) => ("test.kdl", ""),
                (_, true) => ("kdl", ""),
                _ => ("kdl", "store \"hermes\"\n"),
            };
            world.write(&format!("{}-{at}.{ending}", page.file_stem().unwrap().display()), [block, store].concat());
        }
    }
    world.run("lint .").exits(0);

    fs::rename(world.root.join("reviews-1.test.kdl"), world.root.join("reviews-0.test.kdl")).unwrap();
    world.run("test reviews-0.kdl --update --deny-unreached").exits(0);
}

#[test]
fn the_readme_shows_what_its_policy_prints() {
    let world = World::demo();
    let readme = include_str!("../../../README.md");
    world.write("policy.kdl", blocks(readme, "kdl").next().unwrap());
    let printed = world.finish(world.command(&["plan", "policy.kdl"]).env("COLUMNS", "100")).exits(0).stdout;
    assert!(blocks(readme, "text").any(|block| block == printed), "the README should show:\n{printed}");
}

/// A clone of the project in a home with stores, some of whose sessions are in the trash.
fn reader() -> World {
    let world = World::demo();
    let (team, _) = include_str!("../../../docs/reviews.md").split_once("`policies/team.test.kdl`").unwrap();
    world.write("policies/team.kdl", blocks(team, "kdl").next().unwrap());
    let clone = r#"cp -R "$0/policies" . && mkdir snapshots && cp -R "$0/snapshots/policies" snapshots &&
        git init -qb main && git add policies && git -c user.name=a -c user.email=a@example.com commit -qm Add"#;
    world.finish(world.program("sh").args(["-c", clone, PROJECT])).exits(0);
    world.policy("hermes", r#"trash after="300d""#);
    world.run("apply policy.kdl --yes").exits(0);
    world
}

/// The two people that the page on compliance is about.
fn add_customers(world: &World) {
    let database = rusqlite::Connection::open(world.home.join(".hermes/state.db")).unwrap();
    let newest = "SELECT id FROM sessions WHERE user_id IS NULL AND source = 'cli' AND ended_at IS NOT NULL
        AND parent_session_id IS NULL AND NOT pinned AND started_at < ?2 ORDER BY started_at DESC LIMIT 1";
    for user in ["77001", "50210"] {
        let sql = format!("UPDATE sessions SET user_id = ?1 WHERE id = ({newest})");
        assert_eq!(database.execute(&sql, (user, crate::world::NOW.as_second() - 2 * 86_400)).unwrap(), 1);
    }
}

#[test]
fn the_commands_of_each_page_run_in_order() {
    // This reader says yes when asked.
    let retain = format!(
        r#"retain() {{
            case "$*" in *--yes*) ;; apply*|free*|restore*|optimize*) set -- "$@" --yes ;; esac
            '{}' --now {NOW_TEXT} "$@"
        }}"#,
        env!("CARGO_BIN_EXE_retain")
    );
    let mut count = 0;
    for (page, text) in pages() {
        let uses_retain = |block: &&str| block.contains(".retain/") || block.lines().any(|it| it.contains("retain "));
        let can_run = |block: &&str| !BEYOND_A_SCRATCH_HOME.iter().any(|words| block.contains(words));
        let lines = blocks(&text, "sh").filter(uses_retain).filter(can_run).flat_map(str::lines);
        let lines: Vec<_> = lines.filter(|line| !INSTALLING.iter().any(|start| line.starts_with(start))).collect();
        if lines.is_empty() {
            continue;
        }
        let world = reader();
        if page.ends_with("compliance.md") {
            add_customers(&world);
        }
        let script = lines.join("\n").replace("/var/tmp", "\"$TMPDIR\"");
        let is_absent = |tool: &&str| script.contains(tool) && world.program(tool).arg("--version").output().is_err();
        if let Some(tool) = ["jq", "zstd"].into_iter().find(is_absent) {
            eprintln!("skipped: {} needs `{tool}`", page.display());
            continue;
        }
        world.finish(world.program("bash").args(["-exo", "pipefail", "-c", &format!("{retain}\n{script}")])).exits(0);
        count += lines.len();
    }
    assert!(count > 15);
}
