//! The reference pages agree with the code.

use retain_engine::policy::{self, Kind};
use retain_engine::session::FactName;
use retain_engine::syntax::Code;

use crate::support::{KINDS, render, source};

const POLICY: &str = include_str!("../../../docs/policy.md");
const LINTS: &str = include_str!("../../../docs/lints.md");

#[test]
fn every_code_has_an_entry() {
    for code in Code::ALL {
        let entry = format!("### {code}\n\n{:?}. {}", code.severity(), code.summary());
        assert!(LINTS.contains(&entry), "docs/lints.md lacks:\n{entry}");
    }
    assert_eq!(LINTS.matches("\n### ").count(), Code::ALL.len());
}

#[test]
fn the_fact_table_is_current() {
    let row = |fact: &FactName| {
        format!("| `{}` | {} | {} |\n", fact.name(), format!("{:?}", fact.fact_type()).to_lowercase(), fact.doc())
    };
    let table: String = FactName::ALL.iter().map(row).collect();
    assert!(POLICY.contains(&format!("|---|\n{table}\n")), "docs/policy.md should have:\n{table}");
}

#[test]
fn every_example_compiles() {
    let kinds = ["hermes", "opencode", "zuno"].map(|name| Kind { name, ..KINDS[0] });
    let examples: Vec<_> = POLICY.split("```kdl\n").skip(1).filter_map(|rest| rest.split("```").next()).collect();
    assert!(!examples.is_empty());
    for example in examples {
        if let Err(errors) = policy::compile(&source(example), &kinds) {
            panic!("{}", render(&errors));
        }
    }
}
