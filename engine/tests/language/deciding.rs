//! Windows, families, protections, keeps, sizes and dependencies.

use jiff::SignedDuration;
use retain_engine::decide::{Cause, Due, decide, explain};
use retain_engine::policy::{Action, Fate};
use retain_engine::session::{Fact, Inventory, LinkKind, Session};

use crate::support::{NOW, compile, days, inventory, linked, session, subagent, verdicts, with_snapshots};

const EXPIRE: &str = r#"rule "r" { delete after="30d" }"#;
const YES: Fact<bool> = Fact::Known(true);

/// Each session's action, or its cause if it stays; a `!` marks the overdue.
fn outcomes_in(rules: &str, inventory: &Inventory) -> String {
    let verdicts = verdicts(rules, inventory).sessions;
    let words = inventory.sessions.iter().zip(verdicts).map(|(session, verdict)| {
        let word =
            if verdict.fate == Fate::Keep { format!("{:?}", verdict.cause) } else { verdict.fate.action().to_string() };
        format!("{}:{word}{}", session.id, if verdict.overdue { "!" } else { "" })
    });
    words.collect::<Vec<_>>().join(" ")
}

fn outcomes(rules: &str, sessions: impl IntoIterator<Item = Session>) -> String {
    outcomes_in(rules, &inventory(sessions))
}

#[test]
fn the_strongest_action_that_is_strictly_due_happens() {
    let just_past =
        Session { updated: Fact::Known(NOW - days(90) - SignedDuration::from_millis(1)), ..session("c", 0) };
    let rule = r#"rule "r" { delete after="1y"; archive after="30d"; trash after="90d" }"#;
    let sessions = [session("a", 30), session("b", 90), just_past, session("d", 366)];
    assert_eq!(outcomes(rule, sessions), "a:NotDue b:archive c:trash d:delete");
}

#[test]
fn the_first_rule_governs_and_doubt_does_not_fall_through() {
    let rules = r#"rule "keep" { match { title "a" }; keep "forever" }
        rule "rest" { unless { id "d" }; delete after="1d" }"#;
    let untitled = Session { title: Fact::Unknown, ..session("c", 9) };
    let sessions = [session("a", 9), session("b", 9), untitled, session("d", 9)];
    assert_eq!(outcomes(rules, sessions), "a:Kept b:delete c:Unknown d:NoRule");
}

#[test]
fn a_family_has_the_rule_of_its_root_and_the_age_of_its_newest() {
    let rule = r#"rule "r" { match { title "a" "c" "e" }; delete after="30d" }"#;
    let continuation = linked(session("d", 2), LinkKind::Continues, "c");
    let sessions =
        [session("a", 90), subagent("b", 40, "a"), session("c", 90), continuation, subagent("e", 40, "gone")];
    assert_eq!(outcomes(rule, sessions), "a:delete b:delete c:NotDue d:NotDue e:delete");
}

#[test]
fn a_condition_sees_the_age_of_the_newest_member_too() {
    for when in ["session.age > days(200)", "session.updated < now - days(200)"] {
        let rule = format!(r#"rule "r" {{ when "{when}"; delete after="7d" }}"#);
        let resumed = [session("a", 300), subagent("b", 300, "a"), linked(session("c", 10), LinkKind::Continues, "b")];
        let sessions = resumed.into_iter().chain([session("d", 300), subagent("e", 250, "d")]);
        assert_eq!(outcomes(&rule, sessions), "a:NoRule b:NoRule c:NoRule d:delete e:delete");
    }
}

#[test]
fn cycles_and_second_parents_make_one_family() {
    let two_parents = linked(subagent("g", 40, "f"), LinkKind::Continues, "e");
    let cycle = [subagent("a", 40, "c"), subagent("b", 40, "c"), subagent("c", 40, "b"), subagent("d", 40, "d")];
    let inventory = inventory(cycle.into_iter().chain([session("e", 2), session("f", 40), two_parents]));
    let roots: Vec<_> = verdicts(EXPIRE, &inventory).sessions.iter().map(|verdict| verdict.family).collect();
    assert_eq!(roots, [1, 1, 1, 3, 4, 4, 4]);
}

#[test]
fn by_created_counts_from_the_newest_start() {
    let resumed = |id| Session { updated: Fact::Known(NOW - days(1)), ..session(id, 90) };
    let undated = Session { created: Fact::Unknown, ..session("d", 90) };
    let sessions = [resumed("a"), resumed("b"), subagent("c", 9, "b"), undated];
    assert_eq!(
        outcomes(r#"rule "r" { delete after="30d" by="created" }"#, sessions),
        "a:delete b:NotDue c:NotDue d:Unknown"
    );
}

#[test]
fn a_protection_on_any_member_keeps_all_unless_it_is_lifted() {
    let member = || subagent("b", 90, "a");
    let at = |minutes| Fact::Known(NOW + SignedDuration::from_mins(minutes));
    for (member, kept, lift) in [
        (Session { active: Some("a turn is running".into()), ..member() }, "Active!", ""),
        (Session { blocked: Some("a foreign key".into()), ..member() }, "Blocked!", ""),
        (Session { updated: Fact::Unknown, ..member() }, "Unknown!", ""),
        (Session { updated: at(-60), ..member() }, "Recent!", "recent"),
        (Session { updated: at(600), ..member() }, "Recent!", "recent"),
        (Session { pinned: YES, ..member() }, "Pinned!", "pinned"),
        (Session { pinned: Fact::Unknown, ..member() }, "Unknown!", "pinned"),
        (Session { shared: YES, ..member() }, "Shared!", "shared"),
        (Session { open: YES, ..member() }, "Open!", "open"),
        (Session { memory_source: true, ..member() }, "MemorySource!", "memory-source"),
    ] {
        let family = [session("a", 90), member];
        for include in ["recent", "pinned", "shared", "open", "memory-source"] {
            let rule = format!(r#"rule "r" {{ include "{include}"; delete after="30d" by="created" }}"#);
            let word = if include == lift { "delete" } else { kept };
            assert_eq!(outcomes(&rule, family.clone()), format!("a:{word} b:{word}"), "{include}");
        }
    }
    assert_eq!(outcomes(EXPIRE, [Session { pinned: YES, ..session("a", 9) }]), "a:NotDue");
}

#[test]
fn a_hold_beats_every_rule_until_it_ends() {
    let rules = format!(
        r#"{EXPIRE}
        hold "ended" until="2026-12-31"
        hold "case" until="2027-03-31" {{ match {{ title "b" "e" }} }}"#
    );
    let untitled = Session { title: Fact::Unknown, ..session("c", 90) };
    let inventory = inventory([session("a", 90), subagent("b", 90, "a"), untitled, session("d", 90), session("e", 1)]);
    assert_eq!(outcomes_in(&rules, &inventory), "a:Held b:Held c:Held d:delete e:NotDue");
    let verdicts = verdicts(&rules, &inventory);
    assert_eq!(verdicts.hold_matches, [0, 3]);
    assert_eq!(verdicts.sessions[0].reason, "held by case (b in its family)");
    assert_eq!(
        (verdicts.sessions[4].held_by.as_deref(), verdicts.sessions[4].removal),
        (Some("case"), Some(NOW + days(90)))
    );
}

#[test]
fn archiving_is_done_once_and_where_there_is_a_marker() {
    let rule = r#"rule "r" { archive after="9d"; delete after="90d" }"#;
    let archived = |session| Session { archived: YES, ..session };
    let blocked = |id| Session { blocked: Some("a foreign key".into()), ..session(id, 99) };
    let sessions = [
        archived(session("a", 20)),
        subagent("b", 20, "a"),
        archived(session("c", 99)),
        blocked("d"),
        archived(blocked("e")),
    ];
    let mut inventory = inventory(sessions);
    assert_eq!(outcomes_in(rule, &inventory), "a:AlreadyArchived b:archive c:delete d:archive! e:Blocked!");
    inventory.can_archive = false;
    assert_eq!(outcomes_in(rule, &inventory), "a:NoArchive b:NoArchive c:delete d:Blocked! e:Blocked!");
}

#[test]
fn a_native_window_comes_from_the_store() {
    let rule = r#"rule "r" { delete after="native" }"#;
    let mut inventory = inventory([session("a", 40), session("b", 9)]);
    assert_eq!(outcomes_in(rule, &inventory), "a:NotDue b:NotDue");
    inventory.native_window = Some(days(30));
    assert_eq!(outcomes_in(rule, &inventory), "a:delete b:NotDue");
}

#[test]
fn at_any_age_keeps_protections_and_unknown_ages() {
    let undated = Session { updated: Fact::Unknown, ..session("c", 1) };
    let verdicts =
        decide(&compile(EXPIRE).at_any_age(), &[], &inventory([session("a", 1), session("b", 0), undated]), NOW);
    let causes: Vec<_> = verdicts.sessions.iter().map(|verdict| verdict.cause).collect();
    assert_eq!(causes, [Cause::Expired, Cause::Recent, Cause::Unknown]);
}

const EARLY: &str = r#"
    rule "named" { match { title "precious" }; keep "forever" }
    rule "subagents" { match { subagent #true }; trash after="14d" }
    rule "rest" { delete after="90d" }"#;

#[test]
fn subagent_subtrees_go_early_by_their_own_age() {
    let tree = [
        session("a", 2),
        subagent("b", 20, "a"),
        subagent("c", 20, "a"),
        subagent("d", 5, "c"),
        subagent("e", 20, "c"),
    ];
    assert_eq!(outcomes(EARLY, tree), "a:NotDue b:trash c:NotDue d:NotDue e:trash");
    let resumed = linked(Session { subagent: YES, ..session("c", 20) }, LinkKind::Continues, "b");
    assert_eq!(outcomes(EARLY, [session("a", 2), subagent("b", 5, "a"), resumed]), "a:NotDue b:NotDue c:NotDue");
    assert_eq!(
        outcomes(EARLY, [Session { pinned: YES, ..session("a", 2) }, subagent("b", 20, "a")]),
        "a:NotDue b:Pinned!"
    );
}

#[test]
fn a_subagent_with_another_rule_or_in_doubt_follows_its_root() {
    let titled = |title, id| Session { title, ..subagent(id, 99, "a") };
    let family = |age| {
        [
            session("a", age),
            titled(Fact::Known("precious".into()), "b"),
            titled(Fact::Unknown, "c"),
            subagent("d", 99, "a"),
        ]
    };
    assert_eq!(outcomes(EARLY, family(2)), "a:NotDue b:NotDue c:NotDue d:trash");
    assert_eq!(outcomes(EARLY, family(99)), "a:delete b:delete c:delete d:delete");
    let in_doubt = [Session { title: Fact::Unknown, ..session("a", 2) }, subagent("b", 99, "a")];
    assert_eq!(outcomes(EARLY, in_doubt), "a:Unknown b:Unknown");
}

#[test]
fn keep_last_ranks_by_the_last_turn_within_a_project() {
    let elsewhere = |project, id| Session { project, ..session(id, 99) };
    let touched = Session { last_turn: Some(NOW - days(80)), ..session("a", 40) };
    let sessions =
        [touched, session("b", 50), elsewhere(Fact::Known("/other".into()), "c"), elsewhere(Fact::Unknown, "d")];
    let rule = |per| format!(r#"rule "r" {{ keep last=1 per="{per}"; delete after="30d" }}"#);
    assert_eq!(outcomes(&rule("project"), sessions.clone()), "a:delete b:Kept c:Kept d:Unknown!");
    assert_eq!(outcomes(&rule("store"), sessions), "a:delete b:Kept c:delete d:delete");
}

#[test]
fn buckets_keep_the_newest_of_each_period() {
    let kept = |keep: &str, ages: &[i64]| {
        let sessions = ages.iter().enumerate().map(|(index, age)| session(&index.to_string(), *age));
        let verdicts = verdicts(&format!(r#"rule "r" {{ keep {keep}; delete after="1h" }}"#), &inventory(sessions));
        ages.iter()
            .zip(verdicts.sessions)
            .filter(|(_, verdict)| verdict.fate == Fate::Keep)
            .map(|(age, _)| *age)
            .collect::<Vec<_>>()
    };
    assert_eq!(kept("daily=2", &[1, 1, 7, 7, 9]), [1, 7]);
    // 2026-01-01 and 2025-12-30 share an ISO week.
    assert_eq!(kept("weekly=3", &[1, 4, 365, 367, 369, 370]), [1, 365, 369]);
    assert_eq!(kept("last=2 monthly=3", &[1, 2, 3, 32, 33, 366, 400]), [1, 2, 32, 366]);
}

#[test]
fn a_size_takes_the_oldest_until_the_rest_fit() {
    let rule = |size| format!(r#"rule "r" {{ trash over="{size}" min-age="9d" }}"#);
    let sessions = || [session("a", 50), session("b", 40), session("c", 30), session("d", 5)];
    assert_eq!(outcomes(&rule("400B"), sessions()), "a:NotDue b:NotDue c:NotDue d:NotDue");
    assert_eq!(outcomes(&rule("200B"), sessions()), "a:trash b:trash c:NotDue d:NotDue");
    assert_eq!(outcomes(&rule("1B"), sessions()), "a:trash b:trash c:trash d:NotDue");
    let [a, b, c, d] = sessions();
    let pinned = [Session { pinned: YES, ..a.clone() }, b.clone(), c.clone(), d.clone()];
    assert_eq!(outcomes(&rule("200B"), pinned), "a:Pinned b:trash c:trash d:NotDue");
    assert_eq!(
        outcomes(&rule("200B"), [Session { bytes: Fact::Unknown, ..a }, b, c, d]),
        "a:Unknown b:trash c:NotDue d:NotDue"
    );
}

#[test]
fn a_size_does_not_count_what_leaves_anyway() {
    let both = r#"rule "r" { delete after="45d"; trash over="200B" }"#;
    assert_eq!(outcomes(both, [session("a", 50), session("b", 40), session("c", 30)]), "a:delete b:NotDue c:NotDue");
    let rules = r#"rule "s" { match { subagent #true }; delete after="9d" }; rule "r" { trash over="100B" }"#;
    assert_eq!(outcomes(rules, [session("a", 50), subagent("b", 50, "a")]), "a:NotDue b:delete");
}

#[test]
fn a_size_takes_another_in_place_of_one_that_is_needed() {
    let fork = linked(session("c", 30), LinkKind::Needs, "a");
    assert_eq!(
        outcomes(r#"rule "r" { trash over="200B" }"#, [session("a", 50), session("b", 40), fork]),
        "a:Needed b:trash c:NotDue"
    );
}

#[test]
fn a_base_lasts_as_long_as_its_forks() {
    let rule = r#"rule "r" { trash after="30d" grace="7d"; delete after="90d" }"#;
    let chain = |age| {
        let fork = |id, age, base| linked(session(id, age), LinkKind::Needs, base);
        inventory([session("a", 99), subagent("b", 99, "a"), fork("c", 99, "b"), fork("d", age, "c")])
    };
    assert_eq!(outcomes_in(rule, &chain(9)), "a:Needed! b:Needed! c:Needed! d:NotDue");
    assert_eq!(outcomes_in(rule, &chain(99)), "a:delete b:delete c:delete d:delete");
    assert!(
        verdicts(rule, &chain(40)).sessions.iter().all(|verdict| verdict.fate == Fate::Trash { grace: Some(days(7)) })
    );
}

#[test]
fn each_verdict_says_what_comes_next() {
    let rule = r#"rule "r" { archive after="30d"; trash after="90d"; delete after="1y" }"#;
    let sessions = [session("a", 10), session("b", 40), session("c", 99), Session { pinned: YES, ..session("d", 10) }];
    let due = |action, wait| Some(Due { action, at: NOW + days(wait) });
    let found: Vec<_> =
        verdicts(rule, &inventory(sessions)).sessions.iter().map(|verdict| (verdict.next, verdict.removal)).collect();
    let archived = due(Action::Archive, 20);
    let trashed = due(Action::Trash, 50);
    assert_eq!(
        found,
        [(archived, Some(NOW + days(80))), (trashed, Some(NOW + days(50))), (None, Some(NOW)), (None, None)]
    );
}

#[test]
fn an_explanation_shows_the_working() {
    let policy = compile(
        r#"hold "case" until="2027-01-31" { match { id "b" } }
        hold "other" { match { project "/srv" } }
        rule "cron" { match { source "cron" }; delete after="7d" }
        rule "big" { when "session.bytes > mib(5)"; delete after="7d" }
        rule "rest" { unless { title "x*" }; include "open"; archive after="30d"; trash after="90d" }"#,
    );
    let root = Session { source: Fact::NotApplicable, ..session("a", 60) };
    let inventory = inventory([root, Session { open: YES, ..subagent("b", 41, "a") }]);
    let explanation = serde_json::to_string_pretty(&explain(&policy, &policy.holds, &inventory, NOW, 0)).unwrap();
    with_snapshots(|| insta::assert_snapshot!("explanation", explanation));
}

#[test]
fn a_family_may_be_very_deep_or_very_wide() {
    const SIZE: usize = 100_000;
    let rules = r#"rule "s" { match { subagent #true }; delete after="14d"; delete over="1GiB" }"#;
    let id = |index: usize| format!("{index:06}");
    for parent in [|index| index - 1, |_| 0] {
        let members = (1..SIZE).map(|index| subagent(&id(index), 20, &id(parent(index))));
        let verdicts = verdicts(rules, &inventory(members.chain([session(&id(0), 2)])));
        assert_eq!(verdicts.sessions.iter().filter(|verdict| verdict.fate.action().removes()).count(), SIZE - 1);
    }
}

#[test]
fn a_size_takes_a_base_with_its_fork_and_no_younger_session_in_its_place() {
    let fork = linked(session("b", 40), LinkKind::Needs, "a");
    let sessions = [session("a", 50), fork, session("c", 30), session("d", 20), session("e", 10)];
    assert_eq!(outcomes(r#"rule "r" { trash over="400B" }"#, sessions), "a:trash b:trash c:NotDue d:NotDue e:NotDue");
}

#[test]
fn a_size_counts_on_a_chain_of_bases_to_follow_their_fork() {
    let fork = |id, days, base| linked(session(id, days), LinkKind::Needs, base);
    for [a, b, c] in [[60, 50, 40], [50, 60, 40], [40, 60, 50]] {
        let sessions = [session("a", a), fork("b", b, "a"), fork("c", c, "b"), session("d", 20), session("e", 10)];
        let found = outcomes(r#"rule "r" { trash over="400B" }"#, sessions);
        assert!(found.ends_with("d:NotDue e:NotDue") && found.contains("trash"), "{a} {b} {c}: {found}");
    }
}

#[test]
fn a_size_leaves_out_only_one_kept_family_for_each_that_has_no_place() {
    let undated = Session { updated: Fact::Unknown, ..session("u", 1) };
    let sessions = [session("a", 50), session("b", 40), session("c", 30), session("d", 20), undated];
    let found = outcomes(r#"rule "r" { keep last=3; trash over="200B" }"#, sessions);
    assert!(found.starts_with("a:trash"), "{found}");
}
