//! What `lint` found, in each of its formats.

use std::collections::HashSet;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use retain_engine::report::REPORT_FORMAT;
use retain_engine::syntax::{Code, Diagnostic, Diagnostics, Fix, Severity};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

use super::words::counted;
use super::{diagnostics, plain};

const IN_URI: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

/// Every finding in the files that were checked.
#[derive(Serialize, JsonSchema)]
pub(crate) struct Findings<'a> {
    /// The format number.
    format: u32,
    /// How many files were checked.
    files: u64,
    /// How many findings are errors.
    pub(crate) errors: u64,
    /// How many are warnings.
    warnings: u64,
    /// By file, in the order of the text.
    findings: Vec<&'a Diagnostic>,
}

impl<'a> Findings<'a> {
    /// A finding in a file that several policies import is listed once.
    pub(crate) fn new(files: usize, checked: &'a [Diagnostics]) -> Self {
        let mut seen = HashSet::new();
        let is_new = |found: &&Diagnostic| seen.insert((found.location(), found.finding.message.clone()));
        let findings: Vec<_> = checked.iter().flat_map(Diagnostics::iter).filter(is_new).collect();
        let count = |severity| findings.iter().filter(|found| found.severity == severity).count() as u64;
        let errors = count(Severity::Error);
        let warnings = count(Severity::Warning);
        Self { format: REPORT_FORMAT, files: files as u64, errors, warnings, findings }
    }

    /// Whether a warning calls for a change to a policy. A hold that has ended does not: the mere date makes it so,
    /// and it has to stay in the policy until `apply` has recorded its end.
    pub(crate) fn has_deniable_warning(&self) -> bool {
        self.findings.iter().any(|found| found.severity == Severity::Warning && found.finding.code != Code::ExpiredHold)
    }
}

pub(crate) fn text(found: &Findings<'_>) -> String {
    let checked = counted(found.files, "file");
    if found.findings.is_empty() {
        return format!("No findings in {checked}.\n");
    }
    let quoted: String = found.findings.iter().map(|finding| diagnostics(*finding) + "\n").collect();
    let errors = counted(found.errors, "error");
    let warnings = counted(found.warnings, "warning");
    format!("{quoted}{errors} and {warnings} in {checked}. retain's docs/lints.md explains each code.\n")
}

fn level(severity: Severity) -> &'static str {
    match severity {
        Severity::Error => "error",
        Severity::Warning => "warning",
    }
}

fn message(Diagnostic { finding, .. }: &Diagnostic) -> String {
    finding.help.as_ref().map_or_else(|| finding.message.clone(), |help| format!("{}\nhelp: {help}", finding.message))
}

pub(crate) fn sarif(found: &Findings<'_>) -> Value {
    let rules: Value = Code::ALL.iter().map(sarif_rule).collect();
    let results: Value = found.findings.iter().copied().map(sarif_result).collect();
    json!({
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{
            "tool": {"driver": {"name": "retain", "version": env!("CARGO_PKG_VERSION"), "rules": rules}},
            "columnKind": "unicodeCodePoints",
            "results": results,
        }],
    })
}

fn sarif_rule(code: &Code) -> Value {
    json!({
        "id": code,
        "shortDescription": sarif_message(code.summary()),
        "help": sarif_message(&format!("{} See retain's docs/lints.md#{code}.", code.summary())),
        "defaultConfiguration": {"level": level(code.severity())},
    })
}

fn sarif_result(diagnostic: &Diagnostic) -> Value {
    let Diagnostic { file, severity, start, end, finding, .. } = diagnostic;
    let scheme = if file.starts_with('/') { "file://" } else { "" };
    let artifact = json!({"uri": format!("{scheme}{}", utf8_percent_encode(file, IN_URI))});
    let region =
        json!({"startLine": start.line, "startColumn": start.column, "endLine": end.line, "endColumn": end.column});
    let fixes: Value = finding.fix.iter().map(|fix| sarif_fix(fix, &artifact, &region)).collect();
    json!({
        "ruleId": finding.code,
        "level": level(*severity),
        "message": sarif_message(&message(diagnostic)),
        "locations": [{"physicalLocation": {"artifactLocation": artifact, "region": region}}],
        "fixes": fixes,
    })
}

/// In SARIF a single brace starts a placeholder.
fn sarif_message(text: &str) -> Value {
    json!({"text": text.replace('{', "{{").replace('}', "}}")})
}

/// A fix replaces the text of its finding, which is `region`. SARIF puts no text into a region of bytes.
fn sarif_fix(fix: &Fix, artifact: &Value, region: &Value) -> Value {
    let replacement = json!({
        "deletedRegion": region,
        "insertedContent": {"text": fix.replacement},
    });
    json!({"artifactChanges": [{"artifactLocation": artifact, "replacements": [replacement]}]})
}

/// One workflow command for each finding.
pub(crate) fn github(found: &Findings<'_>) -> String {
    found.findings.iter().copied().map(workflow_command).collect()
}

fn workflow_command(diagnostic: &Diagnostic) -> String {
    let escaped = |text: &str| plain(&text.replace('%', "%25").replace('\n', "%0A")).into_owned();
    let Diagnostic { file, severity, start, end, finding, .. } = diagnostic;
    let file = escaped(file).replace(':', "%3A").replace(',', "%2C");
    let mut place = format!("file={file},line={},endLine={}", start.line, end.line);
    // GitHub takes columns only within one line.
    if start.line == end.line {
        place += &format!(",col={},endColumn={}", start.column, end.column);
    }
    format!("::{} title=retain ({}),{place}::{}\n", level(*severity), finding.code, escaped(&message(diagnostic)))
}
