//! `auto on` with Debian's real cron, in namespaces that hide the machine's own crontabs from it.

use std::path::Path;

use retain_synth::Spec;
use serde_json::Value;

use crate::support::skip;
use crate::world::{PROJECT, World};

/// Each of these means something to cron or to its shell.
const ODD: &str = "a b%c\\%d$HOME'\"\\\\e\n&`x`;.kdl";
const NAMESPACES: [&str; 6] = ["--mount", "--pid", "--net", "--fork", "--kill-child", "--mount-proc"];

#[test]
fn the_real_cron_runs_the_schedule_and_off_takes_only_its_line() {
    let world = World::new();
    if !Path::new("/usr/sbin/cron").exists() {
        return skip("it needs Debian's `cron`");
    }
    if !world.program("unshare").args(NAMESPACES).arg("true").status().is_ok_and(|status| status.success()) {
        return skip("it needs root, for namespaces");
    }
    // A scheduled run goes by the real clock, at which `young` must still be.
    let zuno = world.zuno([Spec::new("old").days(100), Spec::new("young").days(-20_000)]);
    world.write(ODD, "store \"zuno\"\n");
    world.write("later.kdl", "store \"zuno\"\nrule \"expire\" { trash after=\"90d\" }\n");
    let others = format!("MAILTO=\"\"\nHOME={}\n# Mine\n0 0 29 2 * true\n", world.home.display());
    world.write("others", &others);

    let script = Path::new(PROJECT).join("cli/tests/cli/a-day-with-cron");
    let mut day = world.program("unshare");
    world.finish(day.args(NAMESPACES).arg("sh").arg(script).args([env!("CARGO_BIN_EXE_retain"), ODD])).exits(0);

    let installed = world.read("installed");
    assert!(installed.starts_with(&others) && installed.ends_with(" # retain auto\n"), "{installed}");
    let status: Value = serde_json::from_str(&world.read("status.json")).unwrap();
    assert_eq!((&status["state"], &status["problem"]), (&"on".into(), &Value::Null), "{status}");
    assert_eq!(zuno.ids().unwrap(), ["ses_young"]);
    assert_eq!(world.json("log")["runs"][0]["totals"]["trashed"], 1);
    assert_eq!(world.read("left"), others);
}
