//! Reading `layout` blocks, and the lines of a layout that a policy may add under `store`.

mod database;
mod debris;
mod like;
mod place;
mod records;
mod tables;

use super::{FileMessages, FileRole, Files, Gives, ID_KEY, Layout, Pattern, SessionLock};
use crate::session::{FactName, FactSet, LinkKind};
use crate::syntax::{Code, Diagnostics, Entry, Finding, Line, Reader, Source, Span};

const LINES: &[&str] = &[
    "like",
    "home",
    "root",
    "split-by",
    "database",
    "transcripts",
    "facts",
    "files",
    "spare",
    "marks",
    "lock",
    "cleanup",
    "debris",
    "leaves",
    "messages",
    "survives",
];

impl Layout {
    /// Reads a text of exactly one `layout` block.
    pub fn parse(source: &Source) -> Result<Self, Diagnostics> {
        Reader::only(source, "layout", |line| {
            let name = line.argument("a name", r#"layout "my-agent" { … }"#).and_then(Entry::text);
            Some(Self::read(line, name.unwrap_or_default()))
        })
    }

    /// The stored facts that its sessions can have.
    pub fn facts(&self) -> FactSet {
        let mut facts = FactSet::of(&[FactName::Bytes]);
        for database in &self.databases {
            facts = database.facts.iter().fold(facts, |facts, line| facts.with(line.says.fact));
            if database.links.iter().any(|line| line.says.kind == LinkKind::SubagentOf) {
                facts = facts.with(FactName::Subagent);
            }
        }
        for line in self.value_lines() {
            match line.gives {
                Gives::Fact(fact) => facts = facts.with(fact),
                Gives::Link(LinkKind::SubagentOf) => facts = facts.with(FactName::Subagent),
                Gives::Id | Gives::Link(_) | Gives::Key { .. } => {}
            }
        }
        if self.marks.iter().flat_map(|marks| &marks.lines).any(|line| line.effect.is_none()) {
            facts = facts.with(FactName::Pinned);
        }
        if self.files.iter().any(|line| line.archived) {
            facts = facts.with(FactName::Archived);
        }
        if facts.contains(FactName::Project) {
            facts = facts.with(FactName::Repo);
        }
        if self.has_transcripts() {
            facts = facts.with(FactName::Created).with(FactName::Updated);
        }
        facts
    }

    /// Reads the block of a `layout` line whose name has been taken.
    pub(crate) fn read(line: &mut Line<'_>, name: &str) -> Self {
        let mut layout = Self { name: name.to_owned(), text: line.written().to_owned(), ..Self::default() };
        let mut uses = Uses::default();
        let flawless = line.reader.flawless(|| {
            line.lines(LINES, |line| match line.name {
                "like" => like::read(line.once(), &mut layout),
                "home" => layout.homes.extend(place::home(line)),
                "root" => layout.roots.extend(place::root(line)),
                "split-by" => layout.split_by.extend(place::variables(line)),
                "facts" => {
                    uses.facts_blocks.push(line.head());
                    layout.facts_blocks.extend(records::facts(line));
                }
                "marks" => layout.marks.extend(records::marks(line, &mut uses)),
                "cleanup" => layout.cleanup = records::cleanup(line.once(), &mut uses),
                "database" => layout.databases.push(database::read(line, &mut uses)),
                "transcripts" => layout.files.extend(transcripts(line, &mut uses)),
                "files" => layout.files.extend(files(line, &mut uses)),
                "debris" => layout.debris.extend(debris::debris(line, &mut uses)),
                "leaves" => layout.leftovers.extend(debris::leftover(line)),
                "spare" => {
                    layout
                        .spared
                        .extend(line.arguments("a pattern", r#"spare "memory""#).into_iter().filter_map(pattern));
                }
                "messages" => layout.messages.extend(FileMessages::read(line)),
                "lock" => layout.lock = lock(line.once()),
                _ => layout.survives.extend(text(line, "a sentence", r#"survives "the usage log""#)),
            });
        });
        if flawless.is_some() {
            layout.find_sessions_in_files();
            layout.check(line, &uses);
        }
        layout
    }

    /// In a layout of `files` alone, the first line with `{id}` names the sessions, and all such lines date them.
    fn find_sessions_in_files(&mut self) {
        if self.databases.is_empty() && !self.has_transcripts() {
            let by_id = self.files.iter_mut().filter(|line| line.pattern.keys().any(|key| key == ID_KEY));
            for (at, line) in by_id.enumerate() {
                line.role = if at == 0 { FileRole::Transcript } else { FileRole::Activity };
            }
        }
    }

    /// The keys that can claim rows.
    fn row_keys(&self) -> Vec<&str> {
        let keys = self.databases.iter().flat_map(|database| &database.keys);
        keys.map(|key| key.says.name.as_str()).chain([ID_KEY]).collect()
    }

    fn check(&self, line: &Line<'_>, uses: &Uses) {
        let dated = self.facts().contains(FactName::Updated) || self.files.iter().any(|f| f.role == FileRole::Activity);
        if !self.has_transcripts() && self.databases.iter().all(|database| database.sessions.is_none()) {
            let help = r#"add `database "FILE" sessions="TABLE" { … }` or `transcripts "{id}.jsonl"`"#;
            line.report(Code::InvalidLayout, "this layout does not say where its sessions are", help);
        } else if !dated {
            let help = r#"add a line such as `fact "updated" "updated_at" unit="iso"` to its database"#;
            line.report(Code::InvalidLayout, "this layout gives its sessions no age, so none would ever go", help);
        }
        let mut keys = self.row_keys();
        check_declared(line.reader, "key", &uses.row_keys, &keys);
        keys.extend(self.databases.iter().flat_map(|database| &database.mentions).map(|line| line.says.key.as_str()));
        keys.extend(self.value_lines().filter_map(|line| match &line.gives {
            Gives::Key { name, .. } => Some(name.as_str()),
            _ => None,
        }));
        keys.push(super::id::PART_KEY);
        check_declared(line.reader, "key", &uses.file_keys, &keys);
        let roots = self.databases.iter().flat_map(|database| &database.roots).map(|root| root.says.name.as_str());
        let fixed: Vec<_> = self.roots.iter().map(|root| root.name.as_str()).collect();
        check_declared(line.reader, "root", &uses.roots, &roots.chain(fixed.iter().copied()).collect::<Vec<_>>());
        for (name, span) in uses.fixed_roots.iter().filter(|(name, _)| !fixed.contains(&name.as_str())) {
            let finding =
                Finding::new(Code::UnknownName, *span, format!("no `root` line of the layout declares `{name}`"));
            line.reader
                .report(finding.help(format!(r#"add `root "{name}" "$AGENT_CONFIG" "~/.agent"` beside this line"#)));
        }
        self.check_facts_blocks(line.reader, uses);
    }

    fn check_facts_blocks(&self, reader: &Reader<'_>, uses: &Uses) {
        for span in uses.nameless_transcripts.iter().filter(|_| self.id_line().is_none()) {
            let finding = Finding::new(Code::InvalidPattern, *span, "nothing gives these sessions an id");
            reader.report(finding.help(r#"put `{id}` in the pattern, or read it with `facts { id "sessionId"; }`"#));
        }
        let transcripts = self.files.iter().filter(|line| line.role == FileRole::Transcript);
        let depth =
            transcripts.map(|line| line.pattern.segments().len() - usize::from(!line.pattern.has_open_end())).max();
        for (block, span) in self.facts_blocks.iter().zip(&uses.facts_blocks) {
            let (why, help) = match (depth, &block.file) {
                (None, _) => (
                    "there is no transcript to read these facts for",
                    r#"add `transcripts "{id}.jsonl"`, or use `fact` lines in the database"#,
                ),
                (Some(depth), Some(file)) if file.up > depth => {
                    ("this path leads out of the data directory", "remove a `../`")
                }
                _ => continue,
            };
            reader.report(Finding::new(Code::InvalidLayout, *span, why).help(help));
        }
    }
}

/// The names that a layout's lines refer to, and where. They may be declared further down.
#[derive(Default)]
struct Uses {
    row_keys: Vec<(String, Span)>,
    file_keys: Vec<(String, Span)>,
    roots: Vec<(String, Span)>,
    /// Roots that no database may name.
    fixed_roots: Vec<(String, Span)>,
    /// The patterns of transcripts that have no `{id}`.
    nameless_transcripts: Vec<Span>,
    facts_blocks: Vec<Span>,
}

fn check_declared(reader: &Reader<'_>, what: &str, uses: &[(String, Span)], declared: &[&str]) {
    for (name, span) in uses.iter().filter(|(name, _)| !declared.contains(&name.as_str())) {
        let finding = Finding::new(Code::UnknownName, *span, format!("no `{what}` line declares `{name}`"));
        reader.report(match declared {
            [] => finding.help(format!("add `{what} \"{name}\" \"SELECT …\"` to a database")),
            _ => finding.suggest(name, declared, str::to_owned),
        });
    }
}

/// Notes that `entry` mentions `name`.
fn mention(entry: Entry<'_>, name: &str) -> (String, Span) {
    let start = entry.text().and_then(|text| text.find(&format!("{{{name}}}"))).map_or(0, |brace| brace + 1);
    (name.to_owned(), entry.locate(Span::new(start, start + name.len())))
}

/// The next argument, as text.
fn text(line: &mut Line<'_>, what: &str, usage: &str) -> Option<String> {
    line.argument(what, usage)?.string()
}

fn pattern(entry: Entry<'_>) -> Option<Pattern> {
    let error = match entry.text()?.parse() {
        Ok(pattern) => return Some(pattern),
        Err(error) => error,
    };
    entry.refuse(Code::InvalidPattern, "this pattern cannot be used", |finding| finding.help(error))
}

/// A pattern whose only placeholder is `{id}`.
fn session_pattern(entry: Entry<'_>, example: &str) -> Option<Pattern> {
    let pattern = pattern(entry)?;
    if pattern.keys().next().is_some() && pattern.keys().all(|key| key == ID_KEY) {
        return Some(pattern);
    }
    let why = "this pattern needs `{id}`, and takes no other placeholder";
    entry.refuse(Code::InvalidPattern, why, |finding| finding.help(format!("for example: {example}")))
}

fn transcripts(line: &mut Line<'_>, uses: &mut Uses) -> Option<Files> {
    let usage = r#"transcripts "sessions/{id}.jsonl""#;
    let pattern = line.argument("a pattern", usage).and_then(|entry| match pattern(entry)? {
        nameless if nameless.keys().next().is_none() => {
            uses.nameless_transcripts.push(entry.span());
            Some(nameless)
        }
        _ => session_pattern(entry, usage),
    });
    let archived = line.flag("archived");
    let label = line.text("label");
    let longest = line.flag("longest");
    let tidy = line.flag("tidy");
    let role = FileRole::Transcript;
    Some(Files {
        pattern: pattern?,
        role,
        root: None,
        label,
        longest,
        regular: false,
        archived,
        tidy,
        needs_survivor: false,
        unclaimed: None,
    })
}

fn files(line: &mut Line<'_>, uses: &mut Uses) -> Option<Files> {
    let entry = line.argument("a pattern", r#"files "output/{id}_*""#);
    let root = line.property("root");
    let unclaimed = line.property("unclaimed");
    let role = if line.flag("activity") { FileRole::Activity } else { FileRole::Side };
    let label = line.text("label");
    let longest = line.flag("longest");
    let tidy = line.flag("tidy");
    let regular = line.flag("regular");
    let needs_survivor = line.flag("needs-survivor");
    let root = root.and_then(|entry| entry.string().inspect(|name| uses.roots.push(mention(entry, name))));
    let (entry, pattern) = entry.zip(entry.and_then(pattern))?;
    uses.file_keys.extend(pattern.keys().map(|key| mention(entry, key)));
    if pattern.keys().next().is_none() && unclaimed.is_none() {
        let help = r#"put `{id}` in the pattern, or let them go by age with `unclaimed="7d"`"#;
        line.report(Code::InvalidLayout, "no session can claim these files", help);
    }
    let unclaimed = unclaimed.and_then(Entry::duration);
    Some(Files { pattern, role, root, label, longest, regular, archived: false, tidy, needs_survivor, unclaimed })
}

fn lock(line: &mut Line<'_>) -> Option<SessionLock> {
    let usage = r#"lock "locks/{id}.lock" guard="locks/.guard""#;
    let file = line.argument("a pattern", usage).and_then(|entry| session_pattern(entry, usage));
    let guard = line.property("guard");
    if guard.is_none() && file.as_ref().is_some_and(Pattern::has_wild_folder) {
        let help = r#"for a lock inside a session's folder, write `marks "PATTERN" locked=#true { active "REASON"; }`"#;
        line.report(Code::InvalidPattern, "the lock files of all sessions must be in one folder", help);
    } else if file.as_ref().is_some_and(Pattern::has_wildcard) {
        line.report(Code::InvalidPattern, "a session has one lock file", "remove the `*` or `?`");
    }
    Some(SessionLock { guard: guard.and_then(pattern).as_ref().map(Pattern::to_string), file: file? })
}
