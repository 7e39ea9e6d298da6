//! A layout's `facts` block against an adapter that is written by hand, on the same transcripts.

use crate::case::{Case, Goal, Job, Side, policy};
use crate::fixture::Fixture;
use crate::peers::THREE_QUARTERS;

/// Wave's transcripts, read with no adapter.
const AS_LAYOUT: &str = r#"
layout "described" {
    home "~/.wave"
    transcripts "projects/*/{id}.jsonl" tidy=#true
    facts {
        fact "created" "createdAt"
        fact "updated" "timestamp"
        fact "project" "workdir"
        fact "branch" "gitBranch"
        fact "title" "blocks[].content"
        fact "messages" "blocks"
        fact "tokens" "usage.total_tokens"
    }
    files "file-history/{id}"
    files "tasks/{id}"
}
"#;

pub(crate) fn cases() -> Vec<Case> {
    let plan = |store, layout: &str| {
        let policy = policy(store, &format!("delete after=\"{THREE_QUARTERS}d\"")) + layout;
        Side::new(Fixture::Transcripts(50_000), &policy, "retain plan policy.kdl")
    };
    let case = Case::new("limit/layout-files", Job::Read, plan("described", AS_LAYOUT));
    vec![Case { peer: Some(plan("wave", "")), ..case }.goal(Goal::Within(1.5))]
}
