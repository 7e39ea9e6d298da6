//! KDL text with spans: reading it, formatting it, and saying what is wrong with it.

mod code;
mod diagnostic;
mod format;
mod passwords;
mod reader;
mod scan;
mod source;
mod token;
mod tree;
mod units;

pub use code::{Code, Severity};
pub(crate) use diagnostic::nearest;
pub use diagnostic::{Diagnostic, Diagnostics, Finding, Fix};
pub use format::format;
pub use passwords::mask_passwords;
pub(crate) use reader::{Entry, Line, Reader};
pub(crate) use source::Joiner;
pub use source::{Position, Source, Span};
pub use units::{parse_duration, parse_size, parse_time, quote, short_duration};
