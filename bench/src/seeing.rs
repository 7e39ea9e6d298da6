//! Searching against ripgrep, and showing one session of many or of extreme size.

use crate::case::{APPLY, Case, Goal, Job, Side, line, policy};
use crate::fixture::{Fixture, KNOWN_SESSION, KNOWN_WORD};

const SEARCH: &str = "retain search --ids";
const FLAT_MEMORY: Goal = Goal::Megabytes(200);

pub(crate) fn cases() -> Vec<Case> {
    let transcripts = Fixture::Prose(2_000);
    let read = |name, fixture, command: &str| Case::new(name, Job::Read, Side::new(fixture, "", command));
    let search = format!("{SEARCH} {KNOWN_WORD}");
    let trash_all = policy("wave", "trash after=\"1d\"");
    let trashed = Side { setup: vec![line(APPLY)], ..Side::new(transcripts, &trash_all, &search) };
    vec![
        read("seeing/search", transcripts, &search)
            .against([line(&format!("rg -il {KNOWN_WORD} .wave/projects"))])
            .goal(Goal::Within(2.0)),
        Case::new("seeing/search-trash", Job::Read, trashed)
            .against([line(&format!("rg -ilza {KNOWN_WORD} .wave/.retain/trash"))])
            .goal(Goal::Faster(6.0)),
        read("seeing/show", Fixture::Named(30_000), &format!("retain show {KNOWN_SESSION}")).goal(Goal::Seconds(0.05)),
        read("seeing/huge-row", Fixture::HugeRow, "retain show ses_huge --tools").goal(FLAT_MEMORY),
        read("seeing/huge-transcript", Fixture::HugeTranscript, &search).goal(FLAT_MEMORY),
    ]
}
