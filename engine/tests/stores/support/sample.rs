//! One way to fill and question a store of any kind.

use std::fs;
use std::path::PathBuf;

use retain_synth::{
    ClaudeCode, Cline, Codex, CopilotCli, Database, GeminiCli, Hermes, OpenCode, Pi, QwenCode, Spec, Store, Wave, Zuno,
    hermes, inspect, opencode,
};

use super::{NOW, World};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Zuno,
    Hermes19,
    Hermes,
    Wave,
    OpenCode,
    OpenCode2,
    ClaudeCode,
    Codex,
    GeminiCli,
    QwenCode,
    Pi,
    CopilotCli,
    Cline,
}

/// Makes a test of `$check(kind)` for each kind that is named, or else for one generation of every agent.
macro_rules! for_each_kind {
    ($check:ident) => {
        for_each_kind!($check: zuno Zuno, hermes Hermes, wave Wave, opencode OpenCode, claude_code ClaudeCode, codex Codex,
            gemini_cli GeminiCli, qwen_code QwenCode, pi Pi, copilot_cli CopilotCli, cline Cline);
    };
    ($check:ident: databases) => {
        for_each_kind!($check: zuno Zuno, hermes_19 Hermes19, hermes Hermes, opencode OpenCode, opencode_2 OpenCode2, codex Codex);
    };
    ($check:ident: $($name:ident $kind:ident),*) => {
        mod $check {
            $(#[test]
            fn $name() {
                super::$check($crate::support::Kind::$kind);
            })*
        }
    };
}
pub(crate) use for_each_kind;

enum Generator {
    Zuno(Zuno),
    Hermes(Hermes),
    Wave(Wave),
    OpenCode(OpenCode),
    ClaudeCode(ClaudeCode),
    Codex(Box<Codex>),
    GeminiCli(GeminiCli),
    QwenCode(QwenCode),
    Pi(Pi),
    CopilotCli(CopilotCli),
    Cline(Box<Cline>),
}

macro_rules! any {
    ($generator:expr, $store:ident => $work:expr) => {
        match $generator {
            Generator::Zuno($store) => $work,
            Generator::Hermes($store) => $work,
            Generator::Wave($store) => $work,
            Generator::OpenCode($store) => $work,
            Generator::ClaudeCode($store) => $work,
            Generator::Codex($store) => $work,
            Generator::GeminiCli($store) => $work,
            Generator::QwenCode($store) => $work,
            Generator::Pi($store) => $work,
            Generator::CopilotCli($store) => $work,
            Generator::Cline($store) => $work,
        }
    };
}

/// A store in a home of its own. It is closed between calls.
pub(crate) struct Sample {
    pub(crate) kind: Kind,
    pub(crate) data: PathBuf,
    generator: Generator,
}

impl Kind {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Zuno => "zuno",
            Self::Hermes19 | Self::Hermes => "hermes",
            Self::Wave => "wave",
            Self::OpenCode | Self::OpenCode2 => "opencode",
            Self::ClaudeCode => "claude-code",
            Self::Codex => "codex",
            Self::GeminiCli => "gemini-cli",
            Self::QwenCode => "qwen-code",
            Self::Pi => "pi",
            Self::CopilotCli => "copilot-cli",
            Self::Cline => "cline",
        }
    }

    /// A home with an empty store.
    pub(crate) fn empty(self) -> (World, Sample) {
        let world = World::of(self.name());
        let sample = self.create_in(&world);
        (world, sample)
    }

    pub(crate) fn create_in(self, world: &World) -> Sample {
        let home = &world.path;
        let mut generator = match self {
            Self::Zuno => Zuno::create(home, 15, NOW).map(Generator::Zuno),
            Self::Hermes19 => Hermes::create(home, hermes::Schema::V22, NOW).map(Generator::Hermes),
            Self::Hermes => Hermes::create(home, hermes::Schema::V33, NOW).map(Generator::Hermes),
            Self::Wave => Wave::create(home, NOW).map(Generator::Wave),
            Self::OpenCode => OpenCode::create(home, opencode::Version::V1, NOW).map(Generator::OpenCode),
            Self::OpenCode2 => OpenCode::create(home, opencode::Version::V2, NOW).map(Generator::OpenCode),
            Self::ClaudeCode => ClaudeCode::create(home, NOW).map(Generator::ClaudeCode),
            Self::Codex => Codex::create(home, NOW).map(|codex| Generator::Codex(codex.into())),
            Self::GeminiCli => GeminiCli::create(home, NOW).map(Generator::GeminiCli),
            Self::QwenCode => QwenCode::create(home, NOW).map(Generator::QwenCode),
            Self::Pi => Pi::create(home, NOW).map(Generator::Pi),
            Self::CopilotCli => CopilotCli::create(home, NOW).map(Generator::CopilotCli),
            Self::Cline => Cline::create(home, NOW).map(|cline| Generator::Cline(cline.into())),
        }
        .unwrap();
        any!(&mut generator, store => store.close().unwrap());
        Sample { kind: self, data: any!(&generator, store => store.data.clone()), generator }
    }

    /// A home with two old families and a new session, and the ids of those three. The first has files and, where
    /// the kind links them, a subagent.
    pub(crate) fn filled(self) -> (World, Sample, [String; 3]) {
        self.filled_with(Spec::new("second"))
    }

    /// As [`Self::filled`], and so much is old that what stays is copied, where the kind allows that.
    pub(crate) fn mostly_old(self) -> (World, Sample, [String; 3]) {
        self.filled_with(Spec::new("second").messages(4).text("x".repeat(100_000)))
    }

    fn filled_with(self, second: Spec) -> (World, Sample, [String; 3]) {
        let (world, mut sample) = self.empty();
        let first = sample.add_with_files(Spec::new("first").learning().project("billing"), 200);
        if ![Self::Wave, Self::Pi, Self::CopilotCli].contains(&self) {
            sample.add(Spec::new("helper").days(200).project("billing").parent(&first));
        }
        let second = sample.add(second.days(100));
        let new = sample.add_with_files(Spec::new("new"), 2);
        (world, sample, [first, second, new])
    }
}

impl Sample {
    pub(crate) fn add(&mut self, spec: Spec) -> String {
        any!(&mut self.generator, store => store.add(spec).and_then(|id| store.close().map(|()| id)).unwrap())
    }

    pub(crate) fn fill(&mut self, count: usize) {
        let small = retain_synth::Shape { messages: 4, passage: 400 };
        any!(&mut self.generator, store => {
            Spec::series(count, small).for_each(|spec| drop(store.add(spec).unwrap()));
            store.close().unwrap();
        });
    }

    /// Adds a session that is `days` old, with files beside its transcript or rows.
    pub(crate) fn add_with_files(&mut self, spec: Spec, days: u32) -> String {
        let id = self.add(spec.days(days));
        match &mut self.generator {
            Generator::Zuno(zuno) => zuno
                .tool_output(&id, days, None)
                .and(zuno.tool_output(&id, days, Some("shop")))
                .and(zuno.snapshot("billing", 200))
                .map(drop),
            Generator::Hermes(hermes) => hermes.files(&id, days).map(drop),
            Generator::Wave(wave) => wave.files(&id, days).map(drop),
            Generator::OpenCode(opencode) => {
                opencode.session_diff(&id, days).and(opencode.snapshot("billing", 200)).map(drop)
            }
            Generator::ClaudeCode(claude) => claude.files(&id, days).map(drop),
            Generator::Codex(codex) => codex.revert(&id).and_then(|_| codex.close()),
            Generator::GeminiCli(gemini) => gemini.files(&id, days).map(drop),
            Generator::QwenCode(qwen) => qwen.files(&id, days).map(drop),
            Generator::Pi(_) => Ok(()),
            Generator::CopilotCli(copilot) => copilot.files(&id, days).map(drop),
            Generator::Cline(cline) => cline.files(&id, days).map(drop),
        }
        .unwrap();
        id
    }

    /// The database of sessions, and its table of them.
    pub(crate) fn database(&self) -> Option<(PathBuf, &'static str)> {
        match &self.generator {
            Generator::Zuno(zuno) => Some((zuno.db.clone(), "session")),
            Generator::Hermes(hermes) => Some((hermes.db.clone(), "sessions")),
            Generator::OpenCode(opencode) if self.kind == Kind::OpenCode2 => Some((opencode.db.clone(), "session_v2")),
            Generator::OpenCode(opencode) => Some((opencode.db.clone(), "session")),
            Generator::Codex(codex) => Some((codex.db.clone(), "threads")),
            Generator::CopilotCli(copilot) => Some((copilot.db.clone(), "sessions")),
            Generator::Cline(cline) => Some((cline.db.clone(), "sessions")),
            _ => None,
        }
    }

    pub(crate) fn db(&self) -> PathBuf {
        self.database().unwrap().0
    }

    pub(crate) fn execute(&self, sql: &str) {
        let mut database = Database::at(&self.db());
        database.execute(sql).and_then(|()| database.close()).unwrap();
    }

    pub(crate) fn transcript(&self, id: &str) -> Option<PathBuf> {
        match &self.generator {
            Generator::Wave(wave) => wave.transcript(id).ok(),
            Generator::ClaudeCode(claude) => claude.transcript(id).ok(),
            Generator::Codex(codex) => codex.transcript(id).ok(),
            Generator::GeminiCli(gemini) => gemini.transcript(id).ok(),
            Generator::QwenCode(qwen) => qwen.transcript(id).ok(),
            Generator::Pi(pi) => pi.transcript(id).ok(),
            Generator::CopilotCli(copilot) => Some(copilot.transcript(id)),
            _ => None,
        }
    }

    /// Whether the agent would list the session.
    pub(crate) fn has(&self, id: &str) -> bool {
        let column = if self.kind == Kind::Cline { "session_id" } else { "id" };
        match self.database() {
            Some((db, table)) => inspect::count(&db, &format!("{table} WHERE {column} = '{id}'")).unwrap() > 0,
            None => self.transcript(id).unwrap().exists(),
        }
    }

    /// The statement by which the agent notes that a session is used at [`NOW`].
    pub(crate) fn touch_sql(&self, id: &str) -> Option<String> {
        let table = self.database()?.1;
        let seconds = NOW.as_second();
        Some(match self.generator {
            Generator::Hermes(_) => format!(
                "INSERT INTO messages (session_id, role, content, timestamp) VALUES ('{id}', 'user', 'Go on', {seconds})"
            ),
            Generator::Codex(_) => format!("UPDATE threads SET updated_at = {seconds} WHERE id = '{id}'"),
            Generator::CopilotCli(_) => format!("UPDATE sessions SET updated_at = '{NOW}' WHERE id = '{id}'"),
            Generator::Cline(_) => format!("UPDATE sessions SET updated_at = '{NOW}' WHERE session_id = '{id}'"),
            _ => format!("UPDATE {table} SET time_updated = {seconds}000 WHERE id = '{id}'"),
        })
    }

    /// Has the user go on with a session at [`NOW`].
    pub(crate) fn resume(&self, id: &str) {
        if let Some(sql) = &self.touch_sql(id) {
            self.execute(sql);
        }
        if let Some(path) = self.transcript(id) {
            let lines = format!("{}{{\"timestamp\":\"{NOW}\"}}\n", fs::read_to_string(&path).unwrap());
            any!(&self.generator, store => store.home.put(path, lines, 0).unwrap());
        }
    }

    #[track_caller]
    pub(crate) fn assert_sound(&self) {
        let folder = self.database().map_or(self.data.clone(), |(db, _)| db.with_file_name(""));
        let entries = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
        for path in entries.filter(|path| path.extension().is_some_and(|end| end == "db" || end == "sqlite")) {
            inspect::check_sound(&path).unwrap();
        }
    }
}
