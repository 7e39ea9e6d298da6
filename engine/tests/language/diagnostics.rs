//! Every finding, as its reader sees it.

use retain_engine::policy::compile;
use retain_engine::syntax::{Code, Diagnostics, Finding, Span};

use crate::support::{KINDS, codes, lint, render, source, with_snapshots};

/// Policies that each have findings of this one code. `@` begins the body of a rule, and `%` that of a layout.
fn cases(code: Code) -> &'static [&'static str] {
    match code {
        Code::Syntax => &[
            "store \"agent",
            "store \"agent\" path=/*/data",
            "store \"agent\" {",
            "store \"agent\"\n}",
            "store \"agent\"\nrule \"r\"\n{ keep \"forever\" }",
            "# stores\nstore \"agent\"",
            "store \"agent\" path=\"C:\\Users\"",
            "store \"agent\" path=",
            "store=\"agent\"",
            "store \"agent\" /-",
            "store \"agent\"\n10",
            "store \"a\u{1b}[2J\"",
            "@match { title \"a\" } keep \"forever\"",
            "@when \"session.title == \"a\"\"",
            "@when \"\"\"true\"\"\"; keep \"forever\"",
        ],
        Code::TooLarge => &["a { b { c { d { e { f { g { h { i { j }}}}}}}}}"],
        Code::UnquotedValue => {
            &["@delete after=90d", "@match { subagent true }", "@delete after=“90d”", "@delete after='90d'"]
        }
        Code::UnquotedPath => {
            &["@match { project logs/**/keep }", "store \"agent\" path=~/data", "@match { repo https://host/a }"]
        }
        Code::UnknownName => &[
            "@delte after=\"90d\"",
            "@delete aftr=\"90d\"",
            "@match { titel \"x\" }",
            "@purge after=\"90d\"",
            "@when \"session.cots < 1.0\"",
            "@when \"cost < 1 || session.title.lower() == \\\"a\\\" || sesion.open\"",
            "@when #\"\"\"\n        session.title == \"é\"\n            && session.mesages < 3\n        \"\"\"#",
            "@include \"pined\"",
            "store \"agnet\"",
            "store \"ci\" kind=\"sqlite\"",
            "%transcripts \"{id}.json\"; files \"blobs/{blob}\" root=\"out\"",
        ],
        Code::Missing => &[
            "@delete",
            "@keep",
            "@match { subagent }",
            "store",
            "store \"agent\"; limit",
            "store \"own\"\nlayout \"own\" { transcripts \"{id}.json\" }",
            "%database \"a.db\" sessions=\"s\" { fact \"updated\" \"t\" }",
        ],
        Code::Unexpected => &[
            "@delete \"90d\"",
            "@title \"x\"",
            "@delete after=\"90d\" over=\"1GiB\"",
            "@delete after=\"90d\" min-age=\"9d\"",
            "@archive over=\"1GiB\"",
            "@delete after=\"90d\" { match { title \"x\" } }",
        ],
        Code::Repeated => &["@delete after=\"900d\" after=\"1d\"", "@match { title \"a\" }; match { source \"b\" }"],
        Code::InvalidValue => &[
            "@include \"active\"",
            "@match { cost \"<1\" }",
            "@match { id 42; pinned \"no\"; title \"\" }",
            "@keep last=0; keep \"30d\"",
            "@delete over=\"5\"",
            "store \"agent\"; limit percent=120",
            "store \"agent\"; hold \"h\" until=\"30/06/2027\"",
            "store \"agent\"; notify webhook=\"example.com\"",
        ],
        Code::InvalidDuration => &[
            "@delete after=\"3m\"",
            "@delete after=90",
            "@delete after=\"0d\"",
            "@delete after=\"-5d\"",
            "@delete after=\"3d ago\"",
            "@delete after=\"soon\"",
        ],
        Code::InvalidPattern => {
            &["@match { title \"[wip\" \"{a,b\" }", "%transcripts \"../{id}\"; transcripts \"*.json\""]
        }
        Code::RelativeProject => &["@match { project \"billing*\" \"$HOME/work/\" \"/srv/../etc\" }"],
        Code::EmptyCondition => &["@match { }; unless"],
        Code::WhenSyntax => &[
            "@when \"session.cost = 1\"",
            "@when \"session.open and session.pinned\"",
            "@when \"session.title == 'draft'\"",
            "@when \"session.cost <\"",
            "@when \"loop {}\"",
            "@when \"session.tags[0] == 1\"",
        ],
        Code::WhenType => &[
            "@when \"!(session.title > 3)\"",
            "@when \"session.cost\"",
            "@when \"session.age > 30 && session.updated < 2026\"",
            "@when \"session.title != ()\"",
            "@when \"session.cost.contains(1)\"",
        ],
        Code::DuplicateName => &[
            "store \"agent\"\nstore \"agent\"",
            "store \"agent\"\nlayout \"own\" { transcripts \"{id}\" }\nlayout \"own\" { transcripts \"{id}\" }",
        ],
        Code::NoStore => &["rule \"r\" { keep \"forever\" }", ""],
        Code::NoAction => &["@match { title \"x\" }"],
        Code::UnreachableRule => &[
            "store \"agent\"\nrule \"all\" { delete after=\"90d\" }\nrule \"legal\" { match { title \"case*\" }; keep \"forever\" }",
        ],
        Code::ImpossibleCondition => &[
            "@match { source \"cron\"; source \"tool\" }; keep \"forever\"",
            "@match { store \"agnet\" }; keep \"forever\"",
            "@match { title \"a\" }; unless { title \"a*\" }; keep \"forever\"",
            "@when \"session.cost < 1 && session.cost > 5\"; keep \"forever\"",
        ],
        Code::InvalidLayout => &[
            "%database \"a.db\"; files \"{id}.log\"",
            "%database \"a.db\" sessions=\"s\"",
            "%transcripts \"{id}\"; files \"cache/*\"",
            "%transcripts \"{id}\"; database \"a.db\" { link \"continues\" \"parent\" }",
            "%database \"a.db\" sessions=\"s\" { orphans \"upload\" \"owner IS NULL\" }",
        ],
        Code::InvalidSql => &[
            "%database \"a.db\" sessions=\"s\" { root \"r\" \"DELETE FROM s RETURNING dir\" }",
            "%database \"a.db\" sessions=\"s\" { archive \"hidden\" set=\"1), dir = (null\" }",
        ],
        // Only a live store shows this one.
        Code::SchemaMismatch => &[],
        Code::PreemptedAction => {
            &["@archive after=\"90d\"; delete after=\"30d\"", "@keep \"forever\"; trash after=\"9d\""]
        }
        Code::ShadowedRule => &[concat!(
            "store \"agent\"\nrule \"all\" { match { store \"agent\" }; delete after=\"90d\" }\n",
            "rule \"legal\" { match { title \"case*\" }; keep \"forever\" }",
        )],
        Code::MissingFact => &["store \"plain\"\nhold \"h\" { match { branch \"main\" } }"],
        Code::Unsupported => {
            &["store \"plain\" trim=\"1h\"\nrule \"r\" {\n    archive after=\"9d\"\n    trash after=\"native\"\n}"]
        }
        Code::ImportFailed => &["store \"agent\"\nimport \"gone.kdl\""],
        Code::ImportCycle => &[],
        Code::ExpiredHold => &["store \"agent\"\nhold \"audit\" until=\"2026-12-31\""],
        Code::DisabledHold => &["store \"agent\"\n/-hold \"audit\" { match { title \"x\" } }"],
        Code::ShortWindow => &["@delete after=\"12h\""],
        Code::LiftedProtection => &["@include \"pinned\"; trash after=\"90d\""],
    }
}

fn policy(case: &str) -> String {
    match case.split_at_checked(1) {
        Some(("@", body)) => format!("store \"agent\"\nrule \"r\" {{\n    {body}\n}}\n"),
        Some(("%", body)) => format!("store \"own\" path=\"data\"\nlayout \"own\" {{\n    {body}\n}}\n"),
        _ => case.to_owned(),
    }
}

#[test]
fn each_code_has_its_snapshot() {
    for &code in Code::ALL.iter().filter(|code| !matches!(code, Code::SchemaMismatch | Code::ImportCycle)) {
        let mut shown = String::new();
        for text in cases(code).iter().map(|case| policy(case)) {
            let found = lint(&text);
            let is_explained = |finding: &Finding| finding.code == code && finding.help.is_some();
            assert!(
                !found.is_empty() && found.iter().all(|one| is_explained(&one.finding)),
                "{text}\n{}",
                render(&found)
            );
            assert_eq!(compile(&source(&text), &KINDS).is_err(), found.has_errors(), "{text}");
            shown.extend(found.iter().map(|diagnostic| render(diagnostic) + "\n"));
        }
        with_snapshots(|| insta::assert_snapshot!(code.name(), shown));
    }
}

#[test]
fn a_finding_from_a_live_store_looks_like_the_rest() {
    let source = source(&policy("%transcripts \"{id}.json\""));
    let span = compile(&source, &KINDS).unwrap().layout_spans[0];
    let finding = Finding::new(Code::SchemaMismatch, span, "there is no table `chat`").help("check its spelling");
    with_snapshots(|| insta::assert_snapshot!("schema-mismatch", render(&Diagnostics::new(&source, [finding]))));
}

#[test]
fn every_mistake_is_reported_at_once_and_only_once() {
    let text = r#"store "agent" trim=1h
        rule "a" { match { subagent true }; delete aftr="9d" }
        rule "b" { when "session.cots < 1"; delte after="9d" }
        rule "c" { keep "forever" }
        rule "c" { keep "forever" }"#;
    let unknown = "unknown-name";
    assert_eq!(
        codes(text),
        ["unquoted-value", "unquoted-value", unknown, unknown, unknown, "unreachable-rule", "duplicate-name"]
    );
}

#[test]
fn applying_the_fixes_gives_a_clean_policy() {
    let mut text = policy("@match { titel 'x'; subagent true; project \"app\" }; when \"cost < 1\"; trash after=90d");
    for fix in lint(&text).iter().rev().filter_map(|diagnostic| diagnostic.finding.fix.as_ref()) {
        text.replace_range(fix.span.start..fix.span.end, &fix.replacement);
    }
    assert!(lint(&text).is_empty(), "{}", render(&lint(&text)));
}

#[test]
fn places_count_characters_whatever_the_line_ending() {
    let found = lint("\u{feff}store \"agent\"\r\nrule \"é\" { delte }\r\n");
    let diagnostic = found.iter().next().unwrap();
    assert_eq!((diagnostic.location(), diagnostic.end.column), ("policy.kdl:2:12".to_owned(), 17));
    assert_eq!(diagnostic.finding.span, Span::new(30, 35));
    assert_eq!(found.to_string(), "policy.kdl:2:12: there is no `delte` in `rule`");
}

#[test]
fn hostile_text_is_refused_and_stays_text() {
    let many = |piece: &str| piece.repeat(20_000);
    for text in [
        many("}"),
        many("a {"),
        many("/*"),
        many("/-"),
        many("= "),
        many("a\n"),
        many("(a)b 1x \"\\q\"\n"),
        many("xxxxx") + " \"\\u{1b}[2J\"",
        many(&" ".repeat(300)),
        format!("/*\n{}*/", many(" * line\n")),
        policy(&format!("@when \"{}true{}\"", "(".repeat(5000), ")".repeat(5000))),
        policy(&format!("@when \"{}true\"", "!".repeat(5000))),
        policy(&format!("@when \"session.title{}.len() > 1\"", ".trim()".repeat(2000))),
        policy(&format!("@when \"1{} > 0\"", "+1".repeat(5000))),
        policy(&format!("@match {{ title \"{}{}\" }}", many("{"), many("}"))),
        policy(&format!("@{}keep last=1", many("unless { id a }\n"))),
        policy("@include \"\\u{1b}[2J\""),
    ] {
        let found = lint(&text);
        let shown = render(&found);
        assert!(found.has_errors() && shown.contains("policy.kdl:") && !shown.contains('\u{1b}'), "{}", &text[..20]);
    }
}

#[test]
fn a_rule_is_unreachable_only_when_that_is_certain() {
    let findings = |first: &str, second: &str| {
        let rules = format!("rule \"a\" {{ {first}; keep \"forever\" }}\nrule \"b\" {{ {second}; keep \"forever\" }}");
        codes(&format!("store \"agent\"\n{rules}"))
    };
    assert_eq!(findings(r#"match { store "agent" }"#, r#"match { title "t" }"#), ["shadowed-rule"]);
    for (first, second, is_reached) in [
        (r#"match { source "a" "b" }"#, r#"match { title "t"; source "b" }"#, false),
        (r#"match { title "case*" }"#, r#"match { title "case-1*" }"#, false),
        (r#"match { project "/srv" }"#, r#"match { project "/srv/app*" }"#, false),
        (r#"match { project "~/work/" }"#, r#"match { project "~/work/app" }"#, false),
        (r#"when "session.cost<1""#, r#"when "(session.cost < 1)""#, false),
        (r#"when "session.age > days(3)""#, r#"when "session.age > days(30) && session.open""#, false),
        (r#"when "session.age > days(30)""#, r#"when "session.age > days(3)""#, true),
        (r#"when "session.age > days(3) && session.open""#, r#"when "session.age > days(30)""#, true),
        (r#"when "session.cost < 1""#, r#"when "session.cost <= 1""#, true),
        (r#"when "true""#, r#"match { title "t" }"#, false),
        (r#"match { source "a" }"#, r#"match { source "a" "b" }"#, true),
        (r#"match { title "case-1*" }"#, r#"match { title "case*" }"#, true),
        (r#"match { title "a?" }"#, r#"match { title "a*" }"#, true),
        (r#"match { project "/srv/app" }"#, r#"match { project "/srv/app*" }"#, true),
        (r#"unless { title "a*" }"#, r#"unless { title "ab" }"#, true),
    ] {
        let expected: &[&str] = if is_reached { &[] } else { &["unreachable-rule"] };
        assert_eq!(findings(first, second), expected, "{first} / {second}");
    }
}

#[test]
fn sound_policies_have_no_findings() {
    for case in [
        "store \"agent\" trim=\"1h\"",
        "store \"agent\"\nhold \"all\"",
        "@match { tags \"a\"; tags \"b\"; project \"/srv\"; project \"/srv/app\" }; keep last=1",
        "@archive after=\"90d\" by=\"created\"; delete after=\"30d\"; trash over=\"1GiB\"",
        "@when \"session.cost <= 1 && session.cost >= 1\"; trash after=\"1h\"",
        "store \"plain\"\nstore \"agent\"\nrule \"r\" { match { kind \"agent\"; source \"cron\" }; archive after=\"9d\" }",
    ] {
        assert!(lint(&policy(case)).is_empty(), "{}", render(&lint(&policy(case))));
    }
}
