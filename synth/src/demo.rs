//! A small, believable home with a store of every kind.

use std::path::Path;

use anyhow::Result;
use jiff::Timestamp;

use crate::random::{Random, sha256};
use crate::{ClaudeCode, Codex, Hermes, OpenCode, Spec, Store, Wave, Zuno, hermes, opencode};

/// Each project, and what people worked on there.
const PROJECTS: [(&str, [&str; 6]); 3] = [
    (
        "shop",
        ["the cart total", "checkout validation", "product search", "image uploads", "coupon codes", "the login form"],
    ),
    (
        "billing",
        [
            "invoice rounding",
            "the refund flow",
            "VAT reports",
            "payment retries",
            "the ledger export",
            "dunning emails",
        ],
    ),
    (
        "infra",
        ["the deploy script", "nightly backups", "TLS renewal", "the CI cache", "log rotation", "the health check"],
    ),
];
const TASKS: [&str; 7] = ["Fix", "Add tests for", "Speed up", "Refactor", "Document", "Review", "Debug"];

/// The ages of a store's everyday sessions, in days. Most are recent and in one project, so that a policy which keeps
/// the last few of each project still has older ones to remove.
const AGES: [f64; 30] = [
    0.2, 0.9, 1.5, 2.3, 3.4, 4.6, 6.2, 8.1, 9.5, 11.3, 13.2, 16.4, 18.7, 21.3, 24.6, 27.2, 33.5, 38.1, 44.7, 51.2,
    58.6, 66.3, 74.8, 83.4, 104.5, 131.2, 168.7, 222.3, 297.6, 384.1,
];

/// Fills `home` with stores of all six kinds, a few megabytes in all.
pub fn demo(home: &Path, now: Timestamp) -> Result<()> {
    [zuno, hermes, wave, opencode, claude_code, codex].iter().try_for_each(|generate| generate(home, now))
}

/// A session named after its title, with the length that the title always gets.
fn session(title: &str, days: f64) -> Spec {
    let messages = 2 * Random::seeded(title).heavy_tailed(3, 0.6).clamp(1, 12);
    Spec::new(&sha256(format!("{title}{days}"))[..12]).title(title).days(days).created(days + 0.02).messages(messages)
}

/// Adds the everyday sessions, some with a subagent, and returns their ids and ages, newest first.
fn everyday(store: &mut impl Store, agent: &str, adjust: impl Fn(Spec) -> Spec) -> Result<Vec<(String, f64)>> {
    let offset = Random::seeded(agent).heavy_tailed(50, 0.5);
    let mut added = Vec::new();
    for (n, days) in AGES.into_iter().enumerate() {
        let (project, subjects) = PROJECTS[[0, 1, 0, 0, 2][n % 5]];
        let subject = subjects[(n + offset) % subjects.len()];
        let title = format!("{} {subject}", TASKS[(n + offset) % TASKS.len()]);
        let id = store.add(adjust(session(&title, days).project(project).passage(250)))?;
        if n % 6 == 1 {
            store.add(session(&format!("Explore: {title}"), days + 0.01).project(project).parent(&id))?;
        }
        added.push((id, days));
    }
    Ok(added)
}

fn zuno(home: &Path, now: Timestamp) -> Result<()> {
    let mut store = Zuno::create(home, 15, now)?;
    for (id, days) in everyday(&mut store, "zuno", Spec::learning)?.iter().step_by(3) {
        store.tool_output(id, *days, None)?;
    }
    store.add(session("Walk through the outage", 143.5).project("infra").shared())?;
    let source = store.add(session("Find out why migrations hang", 190.5).learning())?;
    store.memory("Stop the workers before migrating.", &[&source])?;
    store.snapshot("shop", 1)?;
    store.close()
}

fn hermes(home: &Path, now: Timestamp) -> Result<()> {
    let mut store = Hermes::create(home, hermes::Schema::V33, now)?;
    for (id, days) in everyday(&mut store, "hermes", |spec| spec)?.iter().step_by(7) {
        store.files(id, *days)?;
    }
    for days in (0..10).map(|n| f64::from(n) * 2.0 + 0.4) {
        let title = format!("Morning digest, {}", store.home.ago(days)?.strftime("%-d %B"));
        store.add(session(&title, days).project("infra").source("cron").messages(2))?;
    }
    store.add(session("Runbook: restoring the database", 251.5).project("infra").pinned())?;
    store.add(session("Chat with the on-call bot", 120.5).project("infra").source("telegram").open())?;
    let start = store.add(session("Plan the warehouse move", 140.5))?;
    store.add(session("Plan the warehouse move, continued", 5.5).continues(start))?;
    store.close()
}

fn wave(home: &Path, now: Timestamp) -> Result<()> {
    let mut store = Wave::create(home, now)?;
    for (id, days) in everyday(&mut store, "wave", |spec| spec)?.iter().step_by(4) {
        store.files(id, *days)?;
    }
    store.memory("shop", 200)?;
    store.cleanup_period(0).map(drop)
}

fn opencode(home: &Path, now: Timestamp) -> Result<()> {
    let mut store = OpenCode::create(home, opencode::Version::V1, now)?;
    for (id, days) in everyday(&mut store, "opencode", |spec| spec)?.iter().step_by(9) {
        store.session_diff(id, *days)?;
    }
    store.add(session("Design the pricing page", 176.5).pinned())?;
    store.add(session("Pair on the flaky test", 112.5).shared())?;
    store.abandoned_pack(&store.snapshot("shop", 1)?, 40)?;
    store.close()
}

fn claude_code(home: &Path, now: Timestamp) -> Result<()> {
    let mut store = ClaudeCode::create(home, now)?;
    for (id, days) in everyday(&mut store, "claude-code", |spec| spec)?.iter().step_by(5) {
        store.files(id, *days)?;
    }
    let decision = store.add(session("Choose a queue for order events", 205.5))?;
    store.tag(&decision, "keep")?;
    store.memory("shop", 200)?;
    store.cleanup_period(3650).map(drop)
}

fn codex(home: &Path, now: Timestamp) -> Result<()> {
    let mut store = Codex::create(home, now)?;
    for (id, _) in everyday(&mut store, "codex", |spec| spec)?.iter().filter(|(_, days)| *days > 150.0) {
        store.compress(id)?;
    }
    let base = store.add(session("Sketch the orders API", 155.5))?;
    store.add(session("Try the orders API with GraphQL", 7.5).fork_of(base))?;
    store.add(session("Release checklist", 210.5).pinned())?;
    store.close()
}
