//! The homes that the benchmark runs on. Sessions are spread evenly over the year before [`NOW`].

use anyhow::Result;
use jiff::Timestamp;
use retain_synth::postgres::Framework;
use retain_synth::{ClaudeCode, Codex, Hermes, OpenCode, Shape, Spec, Store, Wave, Zuno, hermes, inspect, opencode};

use crate::case::line;
use crate::lab::Lab;

/// 2026-10-01. A fixed clock lets a cached store give the same work on any day.
pub(crate) const NOW: Timestamp = Timestamp::constant(1_790_812_800, 0);

pub(crate) const ZUNO_DB: &str = ".local/share/zuno/zuno.db";
pub(crate) const OPENCODE_DB: &str = ".local/share/opencode/opencode.db";
const HERMES_DB: &str = ".hermes/state.db";

const HUGE: usize = 500_000_000;
const BRIEF: Shape = Shape { messages: 4, passage: 150 };
const LONG: Shape = Shape { messages: 50, passage: 1_500 };

/// A number is a count of sessions at scale 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fixture {
    /// In a database that Hermes created. Every session has ended, and began at its last activity, so that Hermes's
    /// age and retain's agree.
    RealHermes(usize),
    /// In a database that OpenCode created.
    RealOpenCode(usize),
    /// About 300 KB a session, half of them with learning rows.
    Zuno(usize),
    /// About 1 MB a session, mostly events.
    OpenCode(usize),
    /// Wave transcripts in 200 folders.
    Transcripts(usize),
    /// Wave transcripts of about 200 KB, a few of which have [`KNOWN_WORD`].
    Prose(usize),
    /// Short Wave transcripts in 200 folders, of which one is [`KNOWN_SESSION`].
    Named(usize),
    /// Wave transcripts of two short lines, in 1,000 folders.
    Stubs(usize),
    /// Claude Code transcripts of about 100 KB.
    ClaudeCode(usize),
    /// Codex threads with rollouts of about 100 KB.
    Codex(usize),
    /// Zuno sessions without messages.
    Bare(usize),
    /// One expired family, each member the parent of the next.
    Deep(usize),
    /// One expired family, all children of the root.
    Wide(usize),
    /// One expired family, of about 300 KB a member.
    Heavy(usize),
    /// An expired Zuno session with a part and an event of 500 MB.
    HugeRow,
    /// An expired Claude Code session with a line of 500 MB.
    HugeTranscript,
    /// A framework's tables, in the benchmark's server. The home is empty.
    Postgres(Framework, usize),
    /// The home of `retain demo`.
    Demo,
    /// So many short sessions in each of the six kinds of store.
    Everything(usize),
}

pub(crate) fn scaled(count: usize, scale: f64) -> usize {
    ((count as f64 * scale) as usize).max(10)
}

impl Fixture {
    /// The real agent that must be installed.
    pub(crate) fn agent(self) -> Option<&'static str> {
        match self {
            Self::RealHermes(_) => Some("hermes"),
            Self::RealOpenCode(_) => Some("opencode"),
            _ => None,
        }
    }

    /// Its database, if it has exactly one.
    pub(crate) fn database(self) -> Option<&'static str> {
        match self {
            Self::RealHermes(_) => Some(HERMES_DB),
            Self::RealOpenCode(_) | Self::OpenCode(_) => Some(OPENCODE_DB),
            Self::Zuno(_) | Self::Bare(_) | Self::Deep(_) | Self::Wide(_) | Self::Heavy(_) | Self::HugeRow => {
                Some(ZUNO_DB)
            }
            Self::Transcripts(_)
            | Self::Prose(_)
            | Self::Named(_)
            | Self::Stubs(_)
            | Self::ClaudeCode(_)
            | Self::Codex(_)
            | Self::HugeTranscript
            | Self::Postgres(..)
            | Self::Demo
            | Self::Everything(_) => None,
        }
    }

    pub(crate) fn generate(self, lab: &Lab) -> Result<()> {
        let home = &lab.home;
        let series = |count, shape| Spec::series(scaled(count, lab.scale()), shape);
        let zuno = || Zuno::create(home, 15, NOW);
        let family = |count, parent: fn(usize) -> usize| {
            let member = |n: usize| Spec::new(n.to_string()).days(200).messages(0);
            let descendants = (1..scaled(count, lab.scale())).map(|n| member(n).parent(format!("ses_{}", parent(n))));
            add(zuno()?, [member(0)].into_iter().chain(descendants))
        };
        let huge = || {
            let text = "all work and no play ".repeat(scaled(HUGE, lab.scale()) / 21);
            [Spec::new("huge").days(200).messages(1).text(text), Spec::new("small")]
        };
        match self {
            Self::RealHermes(count) => real_hermes(lab, series(count, Hermes::SHAPE)),
            Self::RealOpenCode(count) => {
                lab.run(&line("opencode session list"))?;
                add(OpenCode::open(home, NOW), series(count, Shape { passage: 150, ..OpenCode::SHAPE }))
            }
            Self::Zuno(count) => fill(zuno()?, scaled(count, lab.scale())),
            Self::OpenCode(count) => {
                fill(OpenCode::create(home, opencode::Version::V1, NOW)?, scaled(count, lab.scale()))
            }
            Self::Transcripts(count) => {
                let specs =
                    series(count, Wave::SHAPE).enumerate().map(|(n, spec)| spec.project(format!("p{}", n % 200)));
                add(Wave::create(home, NOW)?, specs)
            }
            Self::Prose(count) => {
                let hits = (0..5).map(|n| Spec::new(format!("hit-{n}")).days(100).text(KNOWN_WORD));
                add(Wave::create(home, NOW)?, series(count, Shape { messages: 100, passage: 2_000 }).chain(hits))
            }
            Self::Named(count) => {
                Self::Transcripts(count).generate(lab)?;
                let record = r#"{"role":"user","blocks":[{"type":"text","content":"Hello"}]}"#;
                let folder = home.join(".wave/projects/known");
                std::fs::create_dir(&folder)?;
                Ok(std::fs::write(folder.join(format!("{KNOWN_SESSION}.jsonl")), record)?)
            }
            Self::Stubs(count) => {
                let stub = |(n, spec): (usize, Spec)| spec.messages(2).project(format!("p{}", n % 1_000));
                add(Wave::create(home, NOW)?, series(count, BRIEF).enumerate().map(stub))
            }
            Self::ClaudeCode(count) => add(ClaudeCode::create(home, NOW)?, series(count, LONG)),
            Self::Codex(count) => add(Codex::create(home, NOW)?, series(count, LONG)),
            Self::Bare(count) => add(zuno()?, series(count, BRIEF).map(|spec| spec.messages(0))),
            Self::Deep(count) => family(count, |n| n - 1),
            Self::Wide(count) => family(count, |_| 0),
            Self::Heavy(count) => {
                let members = series(count, Zuno::SHAPE).map(|spec| spec.days(200).parent("ses_root"));
                add(zuno()?, [Spec::new("root").days(200)].into_iter().chain(members))
            }
            Self::HugeRow => add(zuno()?, huge()),
            Self::HugeTranscript => add(ClaudeCode::create(home, NOW)?, huge()),
            Self::Postgres(..) => Ok(()),
            Self::Demo => {
                retain_synth::demo(home, NOW)?;
                add(Hermes::open(home, NOW), [Spec::new(KNOWN_SESSION).days(100)])
            }
            Self::Everything(count) => {
                let known = [Spec::new(KNOWN_SESSION).days(100)];
                add(Hermes::create(home, hermes::Schema::V33, NOW)?, series(count, BRIEF).chain(known))?;
                add(zuno()?, series(count, BRIEF))?;
                add(Wave::create(home, NOW)?, series(count, BRIEF))?;
                add(OpenCode::create(home, opencode::Version::V1, NOW)?, series(count, BRIEF))?;
                add(ClaudeCode::create(home, NOW)?, series(count, BRIEF))?;
                add(Codex::create(home, NOW)?, series(count, BRIEF))
            }
        }
    }

    /// What two ways of doing a job must agree on: the row counts and the sessions, or else the transcripts.
    pub(crate) fn contents(self, lab: &Lab) -> Result<Vec<String>> {
        if let Self::Postgres(framework, _) = self {
            return lab.cluster()?.contents(framework);
        }
        let home = &lab.home;
        let Some(db) = self.database().map(|db| home.join(db)) else {
            let paths = inspect::tree(home)?.into_keys().map(|path| path.display().to_string());
            return Ok(paths.filter(|path| path.ends_with(".jsonl")).collect());
        };
        // The agents write to the excluded tables whenever they start.
        let tables =
            "SELECT name FROM pragma_table_list WHERE type IN ('table', 'virtual') AND name NOT LIKE 'sqlite_%'
                      AND name NOT IN ('state_meta', 'project', 'project_directory') ORDER BY name";
        let mut contents = Vec::new();
        for table in inspect::column(&db, tables)? {
            contents.push(format!("{} rows of {table}", inspect::count(&db, &table)?));
            if matches!(table.as_str(), "session" | "sessions") {
                contents.extend(inspect::column(&db, &format!("SELECT id FROM {table} ORDER BY id"))?);
            }
        }
        Ok(contents)
    }
}

/// An expired Hermes session in [`Fixture::Demo`] and [`Fixture::Everything`], for commands that take an id.
pub(crate) const KNOWN_SESSION: &str = "known-session";

/// A word that generated prose does not have.
pub(crate) const KNOWN_WORD: &str = "quetzalcoatlus";

fn add(mut store: impl Store, specs: impl IntoIterator<Item = Spec>) -> Result<()> {
    specs.into_iter().try_for_each(|spec| store.add(spec).map(drop))?;
    store.close()
}

fn fill(mut store: impl Store, count: usize) -> Result<()> {
    store.fill(count)?;
    store.close()
}

fn real_hermes(lab: &Lab, specs: impl Iterator<Item = Spec>) -> Result<()> {
    lab.run(&line("hermes sessions stats"))?;
    let mut store = Hermes::open(&lab.home, NOW);
    for (n, spec) in specs.enumerate() {
        let id = store.add(spec)?;
        if n % 8 == 0 {
            store.files(&id, 365)?;
        }
    }
    store.close()?;
    // Hermes merges its indexes every thousand writes, so a real store's are nearly merged.
    lab.run(&line("hermes sessions optimize")).map(drop)
}
