//! The manual's commands, output, KDL and links.

use std::fs;
use std::path::{Path, PathBuf};

use crate::world::{NOW_TEXT, PROJECT, World, words};

/// A block with one of these needs a service of the machine, or a server.
const BEYOND_A_SCRATCH_HOME: [&str; 3] = ["systemctl", "curl ", "postgres"];
/// Lines that fetch or build retain.
const INSTALLING: [&str; 5] = ["cargo ", "git clone ", "cd ", "pipx ", "uv "];

/// The README and the pages under `docs/`, each with its text.
fn pages() -> Vec<(PathBuf, String)> {
    let folders = [PathBuf::from(PROJECT), Path::new(PROJECT).join("docs")];
    let files = folders.iter().flat_map(|folder| folder.read_dir().unwrap()).map(|entry| entry.unwrap().path());
    let pages = files.filter(|file| file.extension() == Some("md".as_ref()));
    pages.map(|page| (page.clone(), fs::read_to_string(page).unwrap())).collect()
}

/// Each fenced block's language and content.
fn all_blocks(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'))
}

fn blocks<'a>(text: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    all_blocks(text).filter(move |block| block.0 == language).map(|block| block.1)
}

/// The lines outside fenced blocks.
fn prose(text: &str) -> impl Iterator<Item = &str> {
    text.split("```").step_by(2).flat_map(str::lines)
}

/// The anchor that GitHub gives each heading.
fn anchors(text: &str) -> impl Iterator<Item = String> {
    let headings = prose(text).filter(|line| line.starts_with('#')).map(|line| line.trim_start_matches('#').trim());
    headings
        .map(|it| it.to_lowercase().replace(' ', "-").replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), ""))
}

/// The targets of the links that stay within the project.
fn links(text: &str) -> impl Iterator<Item = &str> {
    let targets = prose(text).flat_map(|line| line.split("](").skip(1)).filter_map(|rest| rest.split(')').next());
    targets.filter(|target| !target.contains("://"))
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let mut broken = Vec::new();
    for (page, text) in pages() {
        for link in links(&text) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.parent().unwrap().join(file) };
            let has_anchor = || anchors(&fs::read_to_string(&target).unwrap()).any(|it| it == anchor);
            if !(target.exists() && (anchor.is_empty() || has_anchor())) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}

#[test]
fn the_index_has_every_page() {
    let docs = Path::new(PROJECT).join("docs");
    let index = fs::read_to_string(docs.join("README.md")).unwrap();
    for (page, _) in pages().iter().filter(|(page, _)| page.starts_with(&docs) && !page.ends_with("README.md")) {
        assert!(links(&index).any(|link| page.ends_with(link)), "docs/README.md lacks {}", page.display());
    }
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
    fs::remove_file(world.root.join("policy.kdl")).unwrap();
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

/// What a reader of the page types: its commands, and each KDL block that begins with its file's name in a comment.
fn script(text: &str) -> Vec<String> {
    let mut lines = Vec::new();
    for (language, block) in all_blocks(text) {
        let file = block.lines().next().and_then(|line| line.strip_prefix("// ")).filter(|name| name.ends_with(".kdl"));
        match (language, file) {
            ("kdl", Some(file)) => lines.push(format!("cat > {file} <<'KDL'\n{block}KDL")),
            ("sh", _) if !BEYOND_A_SCRATCH_HOME.iter().any(|words| block.contains(words)) => {
                let typed = block.lines().filter(|line| !INSTALLING.iter().any(|start| line.starts_with(start)));
                lines.extend(typed.map(|line| match line {
                    // The tutorial's shell, which would wait for a keyboard.
                    _ if line.ends_with("bash --norc") => r#"export HOME="$PWD/practice""#.to_owned(),
                    "exit" => "export HOME=/nonexistent".to_owned(),
                    _ => line.replace("/var/tmp", "\"$TMPDIR\""),
                }));
            }
            _ => {}
        }
    }
    lines
}

/// The words of a text without its sizes, which change with the length of the home's path.
fn without_sizes(text: &str) -> String {
    let words = words(text);
    let is_size = |at: usize| words.get(at + 1).is_some_and(|unit| *unit == "B" || unit.contains("iB"));
    (0..words.len()).filter(|at| !is_size(*at)).map(|at| words[at]).collect::<Vec<_>>().join(" ")
}

#[test]
fn the_commands_of_each_page_run_in_order() {
    // This reader says yes when asked. A command that needs a scheduler or another disk, or never ends, is only parsed.
    let preamble = format!(
        r#"export GIT_{{AUTHOR,COMMITTER}}_NAME=a GIT_{{AUTHOR,COMMITTER}}_EMAIL=a@example.com
        retain() {{
            case "$*" in
                "auto on"*|serve*|*" /mnt/"*) set -- "$@" --help ;;
                *--yes*) ;;
                apply*|free*|restore*|optimize*|"rm "*|"keep --remove"*|"trash purge"*) set -- "$@" --yes ;;
            esac
            '{}' --now {NOW_TEXT} "$@"
        }}"#,
        env!("CARGO_BIN_EXE_retain")
    );
    let mut count = 0;
    for (page, text) in pages() {
        let lines = script(&text);
        if lines.is_empty() {
            continue;
        }
        let world = reader();
        if page.ends_with("compliance.md") {
            add_customers(&world);
        }
        let script = lines.join("\n");
        let is_absent = |tool: &&str| script.contains(tool) && world.program(tool).arg("--version").output().is_err();
        if let Some(tool) = ["jq", "zstd"].into_iter().find(is_absent) {
            eprintln!("skipped: {} needs `{tool}`", page.display());
            continue;
        }
        let arguments = ["-exo", "pipefail", "-c", &format!("{preamble}\n{script}")];
        let printed = world.finish(world.program("bash").args(arguments)).exits(0).stdout;
        // An `output` block is an excerpt of what the page's commands print.
        let comparable = without_sizes(&printed);
        for line in blocks(&text, "output").flat_map(str::lines) {
            assert!(comparable.contains(&without_sizes(line)), "{}: no `{line}` in:\n{printed}", page.display());
        }
        count += lines.len();
    }
    assert!(count > 60);
}
