//! Policies as people write and save them.

use jiff::SignedDuration;
use retain_engine::decide::over_limit;
use retain_engine::policy::{self, Fate, Hold};
use retain_engine::session::{FactName, FactSet};
use retain_engine::syntax::{parse_duration, parse_size, parse_time, quote, short_duration};

use crate::support::{KINDS, NOW, compile, days, source, with_snapshots};

const FULL: &str = r#"
store "agent" trim="1h"
store "ci" kind="agent" path="/srv/ci/*" trash="/mnt/trash" compact="never" {
    rows "note" "star"
    ignore "audit"
}
hold "case" reason="Legal request" until="2027-06-30" {
    match { project "~/work/billing*" }
}
rule "cheap" {
    match { store "ci"; source "cron" "tool" }
    unless { pinned #true }
    when "session.cost < 0.05"
    include "open"
    delete after="native" erase=#true
}
rule "rest" {
    keep last=10 weekly=4
    archive after="30d" by="created"
    trash after="90d" grace="forever"
    trash over="5GiB"
}
limit percent=80
notify "logger" "-t" "retain"
"#;

fn compiled(text: &str) -> String {
    let policy = policy::compile(&source(text), &KINDS).expect("the policy is sound");
    serde_json::to_string_pretty(&policy).expect("a policy has only text for keys")
}

#[test]
fn a_policy_compiles_to_this() {
    with_snapshots(|| insta::assert_snapshot!("compiled-policy", compiled(FULL)));
}

#[test]
fn the_way_a_file_is_saved_changes_nothing() {
    for variant in [
        format!("\u{feff}{}", FULL.replace('\n', "\r\n").replace("    ", "\t")),
        FULL.replace("\"90d\"", "\" 90 Days \"").replace("\"30d\"", "\"1MO\"").replace("5GiB", "5 gib"),
        FULL.replace("billing*", "billing*//").replace(" }", ";}").replace(" {", "{").replace("=\"", " = \""),
        FULL.replace(" until", " \\ // why\n until").replace("\"rest\"", "/* a /* b */ */ rest /-old /-x=1"),
        FULL.replace("=80", "=80.0 // note").replace("=4", "=4// note").replace("#true }", "#true/* note */};;"),
    ] {
        assert_eq!(compiled(&variant), compiled(FULL), "{variant}");
    }
}

#[test]
fn a_policy_knows_what_it_needs() {
    use FactName::{Bytes, Cost, Created, Pinned, Project, Source, Store, Updated};
    let policy = policy::compile(&source(FULL), &KINDS).unwrap();
    assert_eq!(
        policy.facts(),
        FactSet::of(&[Store, Source, Project, Pinned, Cost, Created, Updated, Bytes]).union(FactSet::ELSEWHERE)
    );
    assert!(policy.uses_native() && policy.erases());
    let plain = compile(r#"rule "r" { delete after="9d" }"#);
    assert_eq!((plain.facts(), plain.uses_native(), plain.erases()), (FactSet::of(&[Updated]), false, false));
    assert_ne!(plain.hash(), policy.hash());
}

#[test]
fn units() {
    for (text, hours) in [("90D", 2160), ("1.5 weeks", 252), ("1mo", 720), ("1y 6h", 8766), ("2 Hours", 2)] {
        assert_eq!(parse_duration(text), Ok(SignedDuration::from_hours(hours)), "{text}");
    }
    for text in ["", "d", "1M", "5", "1,000d", "1e3d", "0.0y", "99999999999999999999y", "1d 5", "٣d"] {
        assert!(parse_duration(text).is_err(), "{text}");
    }
    let shown =
        [59, 3599, 86_400, 129_600, 3_600_000].map(|seconds| short_duration(SignedDuration::from_secs(seconds)));
    assert_eq!(shown, ["59s", "59min", "1d", "36h", "41d"]);
    assert_eq!((parse_size("1B"), parse_size("2 kb"), parse_size("1MiB")), (Ok(1), Ok(2000), Ok(1 << 20)));
    assert!(["10", "0GB", "-1GB", "99999999999PB"].iter().all(|text| parse_size(text).is_err()));
    assert_eq!((parse_time("2027-01-01"), parse_time("2027-01-01T02:00:00+02:00")), (Ok(NOW), Ok(NOW)));
    assert!(parse_time("2027-01-01T10:00").is_err() && parse_time("2027-02-30").is_err());
}

#[test]
fn quoted_text_reads_back_as_it_was() {
    let text = "a \"b\" \\ \n\t\0\u{1b}\u{85}\u{2028}\u{202e}\u{feff} é // /*";
    assert_eq!(compile(&format!("hold \"h\" reason={}", quote(text))).holds[0].reason, text);
}

#[test]
fn a_recorded_hold_means_the_same() {
    let hold = policy::compile(&source(FULL), &KINDS).unwrap().with_home("/home/me").holds.remove(0);
    let recorded = Hold::parse(&hold.text).unwrap();
    assert!(hold.text.starts_with("hold") && hold.text.ends_with("}\n}") && recorded.same_conditions(&hold));
    assert_eq!((&recorded.name, recorded.until), (&hold.name, hold.until));
    assert!(["", "store \"a\"", "hold \"a\"\nhold \"b\""].iter().all(|text| Hold::parse(text).is_err()));
}

#[test]
fn holds_are_compared_by_meaning() {
    let hold = |body: &str| Hold::parse(&format!("hold \"h\" {{ {body} }}")).unwrap();
    let one = hold(r#"match { id "a" "b"; project "/srv/" }; when "session.cost>1""#);
    assert!(one.same_conditions(&hold(r#"when "(session.cost > 1) // dear"; match { project "/srv"; id b a }"#)));
    assert!(!one.same_conditions(&hold(r#"match { id "a"; project "/srv/" }; when "session.cost>1""#)));
    assert!(!one.same_conditions(&hold(r#"match { id "a" "b"; project "/srv/" }; when "session.cost>2""#)));
}

#[test]
fn a_hold_lasts_through_its_last_day() {
    let until = |time: &str| Hold::parse(&format!("hold \"h\" until=\"{time}\"")).unwrap();
    assert!(until("2027-01-01").is_live(NOW + days(1) - SignedDuration::from_nanos(1)));
    assert!(!until("2027-01-01").is_live(NOW + days(1)) && !until("2027-01-01T00:00:00Z").is_live(NOW));
    assert!(until("9999-12-31").is_live(NOW));
}

#[test]
fn limits() {
    let fates = |leaving: usize, total| {
        (0..total).map(move |at| if at < leaving { Fate::Delete { erase: false } } else { Fate::Keep })
    };
    let refused = |limit, leaving, total| over_limit(&compile(limit), fates(leaving, total)).is_some();
    assert!(refused("", 21, 41) && !refused("", 21, 42) && !refused("", 20, 20));
    assert!(refused("limit sessions=5 percent=90", 6, 100) && refused("limit sessions=5 percent=90", 1, 1));
    assert!(
        !refused("limit sessions=5", 5, 5)
            && !refused("limit percent=100", 99, 99)
            && !refused("limit percent=0", 0, 0)
    );
    assert_eq!(over_limit(&compile("limit sessions=0").without_limit(), fates(99, 99)), None);
    let sentence = over_limit(&compile("limit percent=80"), fates(9, 10)).unwrap();
    assert_eq!(sentence, "9 of 10 sessions would go, which is past `limit percent=80`");
}

#[test]
fn the_words_for_a_window_are_read_in_any_case() {
    let rules = |text: &str| serde_json::to_value(policy::compile(&source(text), &KINDS).unwrap().rules).unwrap();
    assert_eq!(rules(&FULL.replace("forever", "Forever").replace("native", "NATIVE")), rules(FULL));
}
