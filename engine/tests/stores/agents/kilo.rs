//! Kilo Code: OpenCode's layout and protections under another name.

use std::fs;

use retain_synth::opencode::Version;
use retain_synth::{OpenCode, Spec, Store};

use crate::support::{Check, DELETE, NOW, World};

/// A Kilo home with the old sessions `ses_plain`, `ses_pinned` and `ses_shared`.
fn kilo() -> World {
    let world = World::of("kilo");
    let mut opencode = OpenCode::create(&world.path, Version::V1, NOW).unwrap();
    for spec in [Spec::new("plain"), Spec::new("pinned").pinned(), Spec::new("shared").shared()] {
        opencode.add(spec.days(200)).unwrap();
    }
    opencode.close().unwrap();
    fs::rename(&opencode.db, opencode.data.join("kilo.db")).unwrap();
    for folder in [".local/share", ".local/state"].map(|folder| world.path.join(folder)) {
        fs::rename(folder.join("opencode"), folder.join("kilo")).unwrap();
    }
    world
}

#[test]
fn pins_shares_and_copies_of_the_database_stay() {
    let world = kilo();
    let data = world.path.join(".local/share/kilo");
    fs::copy(data.join("kilo.db"), data.join("kilo-backup.db")).unwrap();
    assert_eq!(world.apply(DELETE).gone(), ["ses_plain"]);
}

#[test]
fn pins_stay_when_the_database_is_named_as_opencodes() {
    let world = kilo().with_stores(r#"store "opencode" path=".local/share/kilo/kilo.db""#);
    assert_eq!(world.apply(DELETE).gone(), ["ses_plain"]);
}

#[test]
fn a_share_is_never_revoked() {
    let plan = kilo().plan(r#"rule "old" { include "shared"; delete after="90d" }"#);
    assert!(plan.warning("shared").unwrap().contains("cannot revoke a share of `kilo`"));
}

#[test]
fn a_layout_of_ones_own_can_be_like_a_built_in_one() {
    let own = r#"store "own" path=".local/share/kilo"; layout "own" { like "opencode" database="kilo.db" }"#;
    assert_eq!(kilo().with_stores(own).plan(DELETE).gone(), ["ses_pinned", "ses_plain"]);
}
