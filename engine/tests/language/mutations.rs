//! Shipped policies and their tests, with pieces of each other spliced in. `PROPTEST_CASES` makes this a long fuzz run.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};
use retain_engine::review::TestFile;
use retain_engine::{kinds, policy};

use crate::support::{NOW, render, source};

macro_rules! with_tests {
    ($($name:literal),*) => {
        [$([
            include_str!(concat!("../../../policies/", $name, ".kdl")),
            include_str!(concat!("../../../policies/", $name, ".test.kdl")),
        ]),*]
    };
}

const SHIPPED: [[&str; 2]; 6] = with_tests!("ci-runners", "compliance", "gateway", "laptop", "openai-agents", "prod");
const AWKWARD: [&str; 10] =
    ["", "9999y", "99999999999999999999", "9999-12-31", "é\u{2028}", "\r", "/-", "\\\n", "\"\"\"\n", "#null"];

/// Where to cut, how much, and what to put there.
fn any_edit() -> impl Strategy<Value = (Index, usize, &'static str)> {
    let borrowed = (select(SHIPPED.as_flattened()), any::<Index>(), 0..40_usize).prop_map(|(text, at, length)| {
        let start = text.floor_char_boundary(at.index(text.len()));
        &text[start..text.floor_char_boundary(start + length)]
    });
    (any::<Index>(), 0..12_usize, prop_oneof![borrowed, select(&AWKWARD[..])])
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_mutant_is_judged_as_its_formatted_self_is(
        files in select(&SHIPPED[..]),
        edits in prop::collection::vec((0..2_usize, any_edit()), 1..4),
    ) {
        let mut texts = files.map(str::to_owned);
        for (which, (at, cut, piece)) in edits {
            let text = &mut texts[which];
            let start = text.floor_char_boundary(at.index(text.len()));
            text.replace_range(start..text.floor_char_boundary(start + cut), piece);
        }
        render(&policy::lint(&source(&texts[0]), kinds(), NOW));
        let preview = |[policy, tests]: &[String; 2]| {
            let (policy, tests) = (policy::compile(&source(policy), kinds()), TestFile::parse(&source(tests)));
            Some(tests.ok()?.run(&policy.ok()?, kinds(), &Default::default()).preview)
        };
        let formatted = texts.clone().map(|text| policy::format(&source(&text)).unwrap_or(text));
        prop_assert_eq!(preview(&formatted), preview(&texts));
    }
}
