//! `import "PATH"`: joins a policy and the files that it imports into one text.
//!
//! The joined text is a policy like any other, so its hash, a saved plan and a recorded hold need no other file.

use std::collections::HashSet;

use crate::syntax::{Code, Diagnostics, Finding, Joiner, Reader, Source, Span};

/// Reads the files that an `import` line names, such as from a disk or from a revision.
pub trait Files {
    /// The files that `pattern` names when it is written in `importer`, sorted, or why they cannot all be read.
    /// A file has one name, however it is reached.
    fn read(&self, importer: &Source, pattern: &str) -> Result<Vec<Source>, String>;
}

/// `policy` with the lines of each imported file in the place of its `import`. A file that is imported again adds nothing.
pub fn resolve_imports(policy: &Source, files: &dyn Files) -> Result<Source, Diagnostics> {
    if !policy.text().contains("import") || imports_of(policy)?.is_empty() {
        return Ok(policy.clone());
    }
    let mut resolver = Resolver { files, joiner: Joiner::default(), open: Vec::new(), done: HashSet::new() };
    resolver.add(policy)?;
    Ok(resolver.joiner.finish(policy))
}

struct Resolver<'a> {
    files: &'a dyn Files,
    joiner: Joiner,
    /// The names of the files that are being added, the policy first.
    open: Vec<String>,
    done: HashSet<String>,
}

struct Import {
    head: Span,
    pattern: String,
}

impl Resolver<'_> {
    fn add(&mut self, file: &Source) -> Result<(), Diagnostics> {
        self.open.push(file.name().to_owned());
        let mut copied = file.text().len() - file.text().trim_start_matches('\u{feff}').len();
        for import in imports_of(file)? {
            self.joiner.copy(file, Span::new(copied, import.head.start));
            copied = import.head.start;
            for imported in self.read(file, &import).map_err(|finding| Diagnostics::new(file, [finding]))? {
                if self.done.insert(imported.name().to_owned()) {
                    self.joiner.glue("\n");
                    self.add(&imported)?;
                    // Two line breaks, since the file may end in a `\` that continues its last line.
                    self.joiner.glue("\n\n");
                }
            }
            // The line stays as a comment, so that a `;` after it still ends something.
            self.joiner.glue("/-");
        }
        self.joiner.copy(file, Span::new(copied, file.text().len()));
        self.open.pop();
        Ok(())
    }

    fn read(&self, importer: &Source, Import { head, pattern }: &Import) -> Result<Vec<Source>, Finding> {
        let help = "correct the path, which starts at the folder of this file";
        let found = self
            .files
            .read(importer, pattern)
            .map_err(|why| Finding::new(Code::ImportFailed, *head, why).help(help))?;
        if found.is_empty() {
            return Err(Finding::new(Code::ImportFailed, *head, format!("no file matches `{pattern}`")).help(help));
        }
        if let Some(at) = self.open.iter().position(|name| found.iter().any(|file| file.name() == name)) {
            let message = format!("these imports form a cycle: {} → {}", self.open[at..].join(" → "), self.open[at]);
            return Err(Finding::new(Code::ImportCycle, *head, message).help("move what they share to another file"));
        }
        Ok(found)
    }
}

/// Each file is parsed alone, so that an open block, string or comment cannot swallow the lines of the next.
fn imports_of(file: &Source) -> Result<Vec<Import>, Diagnostics> {
    let reader = Reader::new(file);
    let mut imports = Vec::new();
    reader.lines_named("import", |line| {
        let pattern = line.argument("a path", r#"import "../baseline.kdl""#).and_then(|path| path.string());
        imports.extend(pattern.map(|pattern| Import { head: line.head(), pattern }));
    });
    let errors = reader.finish().errors();
    if errors.is_empty() { Ok(imports) } else { Err(errors) }
}
