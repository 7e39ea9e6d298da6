//! The stable name and the severity of every kind of finding.

use std::borrow::Cow;
use std::fmt;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Serialize, Serializer};

/// Whether a finding stops a policy from being used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Severity {
    /// The policy cannot be used.
    Error,
    /// The policy works, though perhaps not as it was meant to.
    Warning,
}

macro_rules! codes {
    ($(#[doc = $doc:literal] $variant:ident $name:literal $severity:ident,)*) => {
        /// A kind of finding. Each has an entry in `docs/lints.md`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Code { $(#[doc = $doc] $variant,)* }

        impl Code {
            /// Every code.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// Its stable name.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// Whether it stops a policy from being used.
            pub fn severity(self) -> Severity {
                match self { $(Self::$variant => Severity::$severity,)* }
            }

            /// What it means, in one sentence.
            pub fn summary(self) -> &'static str {
                match self { $(Self::$variant => $doc.trim(),)* }
            }
        }
    };
}

codes! {
    /// The text is not KDL 2.
    Syntax "syntax" Error,
    /// The file is past a limit on size or nesting.
    TooLarge "too-large" Error,
    /// A value needs double quotes, or a `#`.
    UnquotedValue "unquoted-value" Error,
    /// A path or glob has no quotes, so KDL would read part of it as a comment.
    UnquotedPath "unquoted-path" Error,
    /// A line, property, fact or other name does not exist here.
    UnknownName "unknown-name" Error,
    /// Something that is required is absent.
    Missing "missing" Error,
    /// A line has a value or a block that it does not take.
    Unexpected "unexpected" Error,
    /// A property or line that may appear once appears again.
    Repeated "repeated" Error,
    /// A value has the wrong type or is out of range.
    InvalidValue "invalid-value" Error,
    /// A length of time cannot be read.
    InvalidDuration "invalid-duration" Error,
    /// A glob or a file pattern cannot be read.
    InvalidPattern "invalid-pattern" Error,
    /// A `project` can never match an absolute directory.
    RelativeProject "relative-project" Error,
    /// A `match` or an `unless` has no lines.
    EmptyCondition "empty-condition" Error,
    /// A `when` is not one supported Rhai expression.
    WhenSyntax "when-syntax" Error,
    /// A `when` mixes types, or is not true or false.
    WhenType "when-type" Error,
    /// Two stores, rules, holds or layouts have one name.
    DuplicateName "duplicate-name" Error,
    /// An `import` names no file, or one that cannot be read.
    ImportFailed "import-failed" Error,
    /// A file imports itself, directly or through others.
    ImportCycle "import-cycle" Error,
    /// The policy names no store.
    NoStore "no-store" Error,
    /// A rule has neither an action nor a `keep`.
    NoAction "no-action" Error,
    /// An earlier rule takes every session that a rule matches.
    UnreachableRule "unreachable-rule" Error,
    /// A condition can never hold.
    ImpossibleCondition "impossible-condition" Error,
    /// The lines of a layout do not fit together.
    InvalidLayout "invalid-layout" Error,
    /// A layout's SQL is not one piece that only reads.
    InvalidSql "invalid-sql" Error,
    /// A layout does not fit the store that it describes.
    SchemaMismatch "schema-mismatch" Error,
    /// An action never happens, because another line always comes first.
    PreemptedAction "preempted-action" Warning,
    /// In each of the policy's stores, an earlier rule takes every session that a rule matches.
    ShadowedRule "shadowed-rule" Warning,
    /// A condition asks about a fact that a store's kind lacks.
    MissingFact "missing-fact" Warning,
    /// A store's kind cannot do what a line asks.
    Unsupported "unsupported" Warning,
    /// A hold has ended.
    ExpiredHold "expired-hold" Warning,
    /// A hold is commented out with `/-`.
    DisabledHold "disabled-hold" Warning,
    /// Sessions go for good very soon after their last use.
    ShortWindow "short-window" Warning,
    /// A rule lifts a protection.
    LiftedProtection "lifted-protection" Warning,
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl Serialize for Code {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

impl JsonSchema for Code {
    fn schema_name() -> Cow<'static, str> {
        "Code".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "enum": Self::ALL })
    }
}
