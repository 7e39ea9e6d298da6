//! `fmt`.

use retain_engine::policy::format;

use crate::support::{source, with_snapshots};

fn formatted(text: &str) -> String {
    format(&source(text)).expect("the text is KDL")
}

#[test]
fn an_untidy_file() {
    let text = r###"

// one
store   "agent"  trim = "1h"   // two
store "b";store "c";


/- store "d"
rule "r"{ // three

when #"session.title == "a"  "#
	/* four */ delete after="9d" /-by="created";
  match {title "a" ;source "b";}
      trash after="9d" \ // five
grace="1d"
  when """
     a
       b
     """
  // six

} // seven
hold "h" { match { id "a" }; unless {
id "b" } }
a {  }"###;
    with_snapshots(|| insta::assert_snapshot!("formatted", formatted(text)));
}

#[test]
fn a_file_keeps_its_line_endings() {
    assert_eq!(formatted("\u{feff}a {\r\n\tb // c \r\n}"), "a {\r\n    b // c\r\n}\r\n");
    assert_eq!(formatted(" \n"), "");
}

#[test]
fn a_file_that_is_not_kdl_is_left_alone() {
    assert!(["a {", "a logs/**/keep", "a after=90d"].iter().all(|text| format(&source(text)).is_err()));
}
