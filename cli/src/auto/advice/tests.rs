use std::fs;

use retain_engine::host::Disk;
use retain_synth::{Hermes, Store, hermes, inspect};

use super::*;
use crate::auto::test_home::{MIB, TestHome};

const WEEK: i64 = 7 * 24;

fn silence(host: &Host) -> Option<Silence> {
    advise(&StoreArgs::default(), host).unwrap().silent
}

#[test]
fn a_disk_is_low_under_2_gib_or_under_both_a_tenth_and_20_gib() {
    for (total, first_enough) in
        [(4 * GIB, 2 * GIB), (20 * GIB, 2 * GIB), (100 * GIB, 10 * GIB), (4000 * GIB, 20 * GIB)]
    {
        assert!(is_low(Disk { total, free: first_enough - 1 }), "{total}");
        assert!(!is_low(Disk { total, free: first_enough }), "{total}");
    }
    assert!(!is_low(Disk { total: 0, free: 0 }));
    assert!(!is_low(Disk { total: u64::MAX, free: u64::MAX }));
}

#[test]
fn the_question_says_whether_cleaning_saves_the_disk() {
    const FREE: &str = "`retain free 9GiB` makes room now, and deletes no session.";
    let ask = |free, trashed, deleted, bytes| {
        let totals = Totals { trashed, deleted, bytes_freed: bytes, bytes_returned: bytes, ..Totals::default() };
        let disk = LowDisk { path: "/d".into(), total_bytes: 100 * GIB, free_bytes: free };
        let question = Question::new(disk, Offer { cleanup: "It".into(), totals, ..Offer::default() });
        (
            question.saves_disk,
            question.text.split_once("GiB. It would remove ").unwrap().1.replace(" Turn on automatic cleanup?", ""),
        )
    };
    assert_eq!(
        ask(8 * GIB, 1200, 0, 2 * GIB),
        (true, "1,200 sessions and free about 2.0 GiB once the trash is emptied.".into())
    );
    assert_eq!(
        ask(GIB, 0, 1, GIB),
        (false, format!("1 session and free about 1.0 GiB. That helps, but the disk would still be low. {FREE}"))
    );
    let hopeless = "That is not enough; `retain status` shows what else uses the space.";
    assert_eq!(ask(GIB, 0, 2, MIB), (false, format!("2 sessions and free about 1.0 MiB. {hopeless} {FREE}")));
    assert_eq!(ask(GIB, 0, 0, 0), (false, format!("nothing today. {hopeless} {FREE}")));
}

#[test]
fn a_low_disk_gets_an_estimate_that_changes_nothing() {
    let home = TestHome::new();
    let before = inspect::tree(home.home.path()).unwrap();
    let question = advise(&StoreArgs::default(), &home.host(GIB, 0)).unwrap().question.unwrap();
    assert_eq!((question.sessions, question.disk.free_bytes, &*question.accept), (2, GIB, "retain auto on"));
    assert!((1..home.zuno.db.metadata().unwrap().len()).contains(&question.reclaimable_bytes));
    assert_eq!(inspect::tree(home.home.path()).unwrap(), before);
}

#[test]
fn no_database_is_opened_unless_there_is_a_question() {
    let home = TestHome::new();
    fs::write(&home.zuno.db, "no database, and long enough for a header to be missed").unwrap();
    assert_eq!(silence(&home.host(10 * GIB, 0)), Some(Silence::EnoughSpace));
    let low = home.host(GIB, 0);
    assert!(advise(&StoreArgs::default(), &low).unwrap_err().to_string().contains("cannot be estimated"));
    answer::snooze(&low).unwrap();
    assert_eq!(silence(&low), Some(Silence::Snoozed));
}

#[test]
fn later_lasts_seven_days_and_off_for_ever() {
    let home = TestHome::new();
    answer::snooze(&home.host(GIB, 0)).unwrap();
    assert_eq!(silence(&home.host(GIB, WEEK - 1)), Some(Silence::Snoozed));
    assert_eq!(silence(&home.host(GIB, WEEK)), None);
    answer::turn_off(&home.host(GIB, WEEK)).unwrap();
    assert_eq!(silence(&home.host(0, 1000 * WEEK)), Some(Silence::Decided));
}

#[test]
fn a_snooze_set_by_a_clock_years_ahead_does_not_last() {
    let home = TestHome::new();
    answer::snooze(&home.host(GIB, 500 * WEEK)).unwrap();
    assert_eq!(silence(&home.host(GIB, 0)), None);
}

#[test]
fn on_is_a_decision() {
    let home = TestHome::new();
    home.write(".local/state/retain/auto.json", r#"{"format":1,"state":"on","since":"2026-01-01T00:00:00Z"}"#);
    assert_eq!(silence(&home.host(GIB, 0)), Some(Silence::Decided));
}

#[test]
fn either_value_of_the_agents_own_setting_is_a_decision() {
    let home = TestHome::new();
    let host = home.host(GIB, 0);
    Hermes::create(home.home.path(), hermes::Schema::V33, host.now).unwrap().close().unwrap();
    let decided = Some(Silence::DecidedInAgent);
    for (setting, expected) in
        [("auto_prune: true", decided), ("auto_prune: false", decided), ("retention_days: 9", None)]
    {
        home.write(".hermes/config.yaml", &format!("sessions:\n  {setting}\n"));
        assert_eq!(silence(&host), expected, "{setting}");
    }
}

#[test]
fn a_notification_snoozes_only_once_it_is_delivered() {
    let home = TestHome::new();
    let host = home.host(GIB, 0);
    let stores = StoreArgs { policy: Some(home.home.path().join("p.kdl")), ..StoreArgs::default() };
    let copy = r#"notify "/bin/sh" "-c" "/bin/cat > sent.json""#;
    for (notify, expected) in [("", None), (r#"notify "/bin/sh" "-c" "exit 1""#, None), (copy, Some(Silence::Snoozed))]
    {
        home.write("p.kdl", &format!("store \"zuno\"\nrule \"r\" {{ delete after=\"150d\" }}\n{notify}\n"));
        let question = advise(&stores, &host).unwrap().question.unwrap();
        deliver(&question, &stores, &host).unwrap();
        assert_eq!((question.sessions, silence(&host)), (1, expected), "{notify}");
        if let Ok(sent) = fs::read(home.home.path().join("sent.json")) {
            let sent: serde_json::Value = serde_json::from_slice(&sent).unwrap();
            assert_eq!((&sent["event"], &sent["text"]), (&"question".into(), &question.text.into()));
        }
    }
    assert!(home.home.path().join("sent.json").exists());
}

#[test]
fn trim_is_named_where_it_would_free_more_than_the_policy_does() {
    let home = TestHome::new();
    let text = |stores: &StoreArgs| advise(stores, &home.host(GIB, 0)).unwrap().question.unwrap().text;
    assert!(!text(&StoreArgs::default()).contains("trim"));
    home.add_opencode();
    assert!(text(&StoreArgs::default()).contains(r#"`store "opencode" trim="1h"` drops up to"#));
    home.write("p.kdl", r#"store "opencode" trim="1d""#);
    let trimming = StoreArgs { policy: Some(home.home.path().join("p.kdl")), ..StoreArgs::default() };
    assert!(!text(&trimming).contains("trim"));
}
