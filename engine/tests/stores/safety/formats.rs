//! What format 1 wrote stays readable. `tests/stores/format-1/` is never regenerated.

use std::fs;
use std::path::Path;

use retain_synth::{Spec, inspect};

use crate::support::{Check, KEEP, Kind};

#[test]
fn a_folder_of_format_1_opens_whole() {
    let (world, mut sample) = Kind::Hermes.empty();
    sample.add(Spec::new("branch").days(2));
    let frozen = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stores/format-1");
    for path in inspect::tree(&frozen).unwrap().keys() {
        world.put(sample.data.join(".retain").join(path), fs::read(frozen.join(path)).unwrap(), 0).unwrap();
    }

    let plan = world.plan(KEEP);
    assert!(plan.warning("unfinished-run").is_some() && plan.warning("hold-dropped").is_some());
    assert_eq!(world.trash()[0].held_by.as_deref(), Some("case-7"));
    let alarmed = world.later(-1);
    let rules = format!(r#"hold "case-7" reason="Audit" {{ match {{ title "Invoices*" }} }}; {KEEP}"#);
    let job = alarmed.job(&rules);
    assert_eq!(job.begin(&retain_engine::job::Task::Apply, "test", &alarmed.host).unwrap().alarms().len(), 1);

    // That has finished the journal's run, which was killed just after its commit.
    let receipts = world.job(KEEP).log("", 5).unwrap().runs;
    let mut runs: Vec<_> = receipts.iter().map(|run| (run.report.interrupted, run.report.stores[0].gone())).collect();
    runs.sort();
    assert_eq!(runs, [(false, vec!["invoices"]), (true, vec!["killed"])]);

    assert_eq!(world.restore_all().restored.len(), 2);
    let rows = |sql| inspect::column(&sample.db(), sql).unwrap();
    assert_eq!(
        rows("SELECT id, parent_session_id FROM sessions ORDER BY id"),
        ["branch|invoices", "invoices|NULL", "killed|NULL"]
    );
    assert_eq!(
        rows(
            "SELECT substr(content, 1, 20), quote(display_identity), quote(token_count), length(reasoning) FROM messages WHERE session_id = 'invoices'"
        ),
        ["Invoices, rounded|X'00FF'|9.0e+999|1100000", "Round half to even.|X'00FF'|9.0e+999|1100000"]
    );
    assert_eq!(fs::read(sample.data.join("sessions/invoices.json")).unwrap(), br#"{"session_id":"invoices"}"#);
    sample.assert_sound();
}
