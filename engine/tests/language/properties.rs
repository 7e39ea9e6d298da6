//! What holds for any policy and any store. The seed is fixed; `PROPTEST_CASES` makes a run longer.

use kdl::{KdlDocument, KdlNode};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};
use retain_engine::decide::{decide, explain};
use retain_engine::policy::{self, Fate};
use retain_engine::session::{Fact, Inventory, LinkKind, Session};

use crate::support::{KINDS, NOW, inventory, linked, lint, render, session, source};

const SIZE: usize = 14;

fn any_store() -> impl Strategy<Value = Inventory> {
    let link = (select(&LinkKind::ALL[..]), 0..SIZE + 2);
    let links = prop_oneof![3 => Just(vec![]), 4 => prop::collection::vec(link, 1..2), 1 => prop::collection::vec((select(&LinkKind::ALL[..]), 0..SIZE), 2)];
    prop::collection::vec((select(&[0, 5, 20, 50, 99, 99, 400, 400][..]), 0..50, links), SIZE).prop_map(|rows| {
        inventory(rows.into_iter().enumerate().map(|(index, (age, quirk, links))| {
            let mut session = session(&format!("s{index:02}"), age);
            session.tokens = Fact::Known(0);
            match quirk {
                0 => session.pinned = Fact::Known(true),
                1 => session.pinned = Fact::Unknown,
                2 => session.active = Some("busy".into()),
                3 => session.updated = Fact::Unknown,
                4 => session.title = Fact::Known("held".into()),
                5 => session.title = Fact::Unknown,
                6 => session.blocked = Some("blocked".into()),
                7 => session.bytes = Fact::Unknown,
                8 => session.open = Fact::Known(true),
                _ => {}
            }
            links.into_iter().fold(session, |session, (kind, to)| linked(session, kind, &format!("s{to:02}")))
        }))
    })
}

fn any_policy() -> impl Strategy<Value = String> {
    let lines = [
        r#"archive after="9d""#,
        r#"trash after="30d" grace="9d""#,
        r#"trash after="60d" by="created""#,
        r#"delete after="90d""#,
        r#"trash over="300B""#,
        r#"delete over="600B""#,
        r#"include "open""#,
        "keep last=1",
        "keep weekly=3",
    ];
    let body = move || prop::sample::subsequence(lines.to_vec(), 2..5).prop_map(|lines| lines.join("; "));
    (any::<bool>(), body(), body(), body()).prop_map(|(early, first, second, third)| {
        let condition = if early { "subagent #true" } else { r#"id "s00""# };
        format!(
            r#"store "agent"
            rule "first" {{ match {{ {condition} }}; {first} }}
            rule "second" {{ when "session.id > \"s09\" && session.tokens != 7"; {second} }}
            rule "third" {{ {third} }}
            hold "h" {{ match {{ title "held" }} }}"#
        )
    })
}

/// Each link whose target exists.
fn links(store: &Inventory) -> Vec<(usize, usize, LinkKind)> {
    let sessions = store.sessions.iter().enumerate();
    let links = sessions.flat_map(|(from, session)| session.links.iter().map(move |link| (from, link)));
    links.filter_map(|(from, link)| Some((from, store.position(&link.to)?, link.kind))).collect()
}

fn must_stay(session: &Session) -> bool {
    session.pinned != Fact::Known(false)
        || session.active.is_some()
        || session.updated.known().is_none_or(|updated| *updated == NOW)
        || session.title.known().is_none_or(|title| &**title == "held")
}

const PIECES: [&str; 40] = [
    " ",
    " ",
    "\t",
    "\n",
    "\n",
    "\r\n",
    "\n\n\n",
    ";",
    "{",
    " {",
    "}",
    "}\n",
    "=",
    "\\\n",
    "\\ // c1\n",
    "/-",
    "// c2\n",
    "/* c3 */",
    "/* c4\n */",
    "a",
    "b ",
    "\"s\"",
    " k=1",
    " #true",
    " 0x10",
    "#\"r\" \"#",
    "\"\"\"\n  m\n  \"\"\"",
    "é",
    "\"",
    "#",
    "(",
    "/",
    "\\",
    "1d",
    "*",
    "[",
    " && ",
    ".",
    "'",
    "\u{2028}",
];

/// A sound policy after a few insertions and cuts.
fn any_text() -> impl Strategy<Value = String> {
    const SOUND: &str = r#"store "own" path="d" { rows "t" } // c5
layout "own" { transcripts "{id}.j"; database "d" sessions="s" { fact "updated" "t" unit="s" } }
rule "r" {
    match { project "/a/**/{b,c}*"; title "[a-c]?" }
    when "session.title.len() + 1 in 1..3 || now - days(2) > session.created"
    keep last=1; trash after="9d" grace="1w"
}
"#;
    prop::collection::vec((any::<Index>(), 0..3_usize, select(&PIECES[..])), 1..4).prop_map(|edits| {
        edits.into_iter().fold(SOUND.to_owned(), |mut text, (at, cut, piece)| {
            let start = text.floor_char_boundary(at.index(text.len()));
            text.replace_range(start..text.floor_char_boundary(start + cut), piece);
            text
        })
    })
}

fn any_soup() -> impl Strategy<Value = String> {
    prop::collection::vec(select(&PIECES[..28]), 1..12).prop_map(|pieces| format!("n {}", pieces.concat()))
}

/// Names, values and nesting, as the `kdl` crate reads them.
fn tree(document: &KdlDocument) -> String {
    let node = |node: &KdlNode| {
        let entries: Vec<_> = node.iter().map(|entry| (entry.name().map(|name| name.value()), entry.value())).collect();
        format!("{:?} {entries:?} {:?};", node.name().value(), node.children().map(tree))
    };
    document.nodes().iter().map(node).collect()
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn nothing_held_or_protected_is_selected_and_no_family_is_split(text in any_policy(), store in any_store()) {
        let policy = policy::compile(&source(&text), &KINDS).unwrap();
        let verdicts = decide(&policy, &policy.holds, &store, NOW).sessions;
        let leaves = |session: usize| verdicts[session].fate.action().removes();
        for (index, session) in store.sessions.iter().enumerate() {
            let mut family = verdicts.iter().filter(|verdict| verdict.family == verdicts[index].family);
            prop_assert!(!must_stay(session) || family.clone().all(|verdict| verdict.fate == Fate::Keep));
            prop_assert!(session.blocked.is_none() || family.all(|verdict| !verdict.fate.action().removes()));
            let explanation = explain(&policy, &policy.holds, &store, NOW, index);
            prop_assert_eq!((explanation.action, &explanation.reason), (verdicts[index].fate.action(), &verdicts[index].reason));
            prop_assert!(verdicts[index].next.is_none_or(|next| next.at >= NOW));
        }
        for (from, to, kind) in links(&store) {
            prop_assert!(!leaves(to) || leaves(from), "{from} outlives {to}");
            if kind == LinkKind::Needs {
                prop_assert!(!leaves(to) || verdicts[to].fate.action() <= verdicts[from].fate.action());
            } else {
                prop_assert_eq!(verdicts[from].family, verdicts[to].family);
                let may_go_early = kind == LinkKind::SubagentOf && text.contains("subagent");
                prop_assert!(may_go_early || leaves(from) == leaves(to), "{from} leaves without {to}");
            }
        }
    }

    #[test]
    fn no_more_goes_when_any_one_fact_is_unknown(text in any_policy(), store in any_store()) {
        let policy = policy::compile(&source(&text), &KINDS).unwrap();
        // What another size or a rule for subagents leaves can count towards a size, as the base of a fork does.
        let sizes = text.lines().filter(|rule| rule.contains("over=")).count();
        if sizes > usize::from(!text.contains("subagent")) {
            return Ok(());
        }
        let gone = |store: &Inventory| -> Vec<_> {
            decide(&policy, &policy.holds, store, NOW).sessions.iter().map(|it| it.fate.action().removes()).collect()
        };
        let spoilers: [fn(&mut Session); 6] = [
|session| session.tokens = Fact::Unknown,
            |session| session.title = Fact::Unknown,
            |session| session.pinned = Fact::Unknown,
            |session| session.updated = Fact::Unknown,
            |session| session.bytes = Fact::Unknown,
            |session| session.blocked = Some("blocked".into()),
        ];
        let is_early = |at: usize| text.contains("subagent") && store.sessions[at].subagent == Fact::Known(true);
        let before = gone(&store);
        for (at, (way, spoil)) in (0..SIZE).flat_map(|at| spoilers.iter().enumerate().map(move |spoiler| (at, spoiler))) {
            let mut spoilt = store.clone();
            spoil(&mut spoilt.sessions[at]);
            // A subagent that is due by its own rule waits only while its family would go, and is needed.
            let after = gone(&spoilt);
            let more = (0..SIZE).find(|at| after[*at] && !before[*at] && !is_early(*at));
            prop_assert_eq!(more, None, "way {} of spoiling {}", way, at);
        }
    }

    #[test]
    fn any_text_is_linted_without_a_panic(text in any_text()) {
        let found = lint(&text);
        prop_assert!(found.is_empty() || render(&found).contains("policy.kdl:"));
        prop_assert_eq!(policy::compile(&source(&text), &KINDS).is_err(), found.has_errors());
    }



    #[test]
    fn formatting_is_idempotent_and_keeps_tree_and_comments(text in prop_oneof![any_text(), any_soup()]) {
        let Ok(once) = policy::format(&source(&text)) else { return Ok(()) };
        prop_assert_eq!(policy::format(&source(&once)).ok(), Some(once.clone()));
        let visible = |text: &str| text.replace(|character: char| character.is_whitespace() || character == ';', "");
        prop_assert_eq!(visible(&once), visible(&text));
        if let Ok(before) = KdlDocument::parse_v2(&text) {
            prop_assert_eq!(tree(&KdlDocument::parse_v2(&once).unwrap()), tree(&before));
        }
    }
}
