//! `PATH` has nothing but stand-ins, since the real `crontab` ignores `HOME`.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use jiff::{SignedDuration, Timestamp};
use retain_synth::postgres::{Framework, Server, Sessions};
use retain_synth::{Spec, Store, Zuno};
use serde_json::Value;

use crate::support::skip;
use crate::world::{NOW, Outcome, PROJECT, World, snapshot, words};

const OTHERS: &str = "MAILTO=me\r\n\n# retain auto is mentioned here\n0 1 * * * retain apply mine.kdl --yes\n";
const ODD: &str = "a b%c\\%d$HOME'\"\\\\e\n<f>&`x`;";

pub(crate) fn fake_schedulers(world: &World, schedulers: &[&str]) {
    world.write("bin/calls", "");
    for name in schedulers {
        symlink(Path::new(PROJECT).join("cli/tests/cli/fake-scheduler"), world.root.join("bin").join(name)).unwrap();
    }
}

struct Machine {
    world: World,
    zuno: Zuno,
}

impl Machine {
    fn with(schedulers: &[&str]) -> Self {
        let world = World::new();
        fake_schedulers(&world, schedulers);
        // A scheduled run goes by the real clock, at which `young` must still be.
        let zuno = world.zuno([Spec::new("old").days(100), Spec::new("young").days(-20_000)]);
        world.policy("zuno", r#"delete after="90d""#);
        Self { world, zuno }
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.world.command(arguments);
        command.env("PATH", self.world.root.join("bin"));
        command
    }

    fn run(&self, line: &str) -> Outcome {
        self.world.finish(&mut self.command(&words(line)))
    }

    fn status(&self) -> Value {
        self.run("auto status --format json").exits(0).json()
    }

    /// Turns cleanup on with a policy, and a variable, that have every awkward character.
    fn turn_on_oddly(&self, scheduler: &str) {
        let policy = format!("{ODD}.kdl");
        self.world.write(&policy, self.world.read("policy.kdl"));
        let mut on = self.command(&["auto", "on", &policy, "--yes", "--scheduler", scheduler]);
        on.envs([("HERMES_HOME", ODD), ("OPENCODE_DB", "dev.db"), ("RETAIN_TOKEN", "secret"), ("API_KEY", "secret")]);
        on.envs([("GEMINI_CLI_HOME", "gemini"), ("HERMES_MANAGED_DIR", "managed"), ("CLINE_DB_DATA_DIR", "cline")]);
        self.world.finish(&mut on).exits(0);
    }

    /// Runs the last line of the crontab as cron does.
    fn tick(&self) -> Outcome {
        let table = self.world.read("bin/table");
        let command = table.lines().last().unwrap().splitn(6, ' ').last().unwrap();
        assert!(!command.replace(r"\%", "").contains('%'), "cron would cut {command}");
        self.world.finish(self.world.program("/bin/sh").env_clear().args(["-c", &command.replace(r"\%", "%")]))
    }

    fn add_old(&mut self, count: usize) {
        for at in 0..count {
            self.zuno.add(Spec::new(format!("later{at}")).days(100)).unwrap();
        }
        self.zuno.close().unwrap();
    }

    fn snapshot(&self, name: &str, file: &str) {
        let text = self.world.read(file).replace(&*self.world.root.to_string_lossy(), "[ROOT]");
        let program = fs::canonicalize(env!("CARGO_BIN_EXE_retain")).unwrap();
        snapshot(name, &text.replace(&*program.to_string_lossy(), "[RETAIN]"));
    }
}

#[test]
fn answers_are_remembered_and_call_no_scheduler() {
    let machine = Machine::with(&["crontab", "systemctl", "launchctl"]);
    assert_eq!(machine.status()["state"], "unset");
    machine.run("auto later").exits(0).prints("will not be asked before 2026-01-08 00:00 UTC");
    assert_eq!(machine.status()["state"], "later");
    assert_eq!(machine.run("auto --format json --now 2026-01-08").json()["state"], "unset");
    machine.run("auto off").exits(0);
    assert_eq!(machine.status()["state"], "off");
    assert_eq!((machine.world.read("bin/calls"), machine.zuno.ids().unwrap().len()), (String::new(), 2));
}

#[test]
fn on_needs_consent_even_when_nothing_is_due() {
    let machine = Machine::with(&["crontab"]);
    machine.run("auto on --scheduler cron").exits(3).complains("--yes");
    machine.run("auto on --scheduler cron --now 2025-10-01").exits(3).complains("--yes");
    assert_eq!((&machine.status()["state"], machine.zuno.ids().unwrap().len()), (&"unset".into(), 2));
    assert!(!machine.world.root.join("bin/table").exists() && !machine.world.home.join(".config").exists());
}

#[test]
fn the_starter_trashes_and_is_never_overwritten() {
    let machine = Machine::with(&["crontab"]);
    machine.run("auto on --yes --scheduler cron").exits(0).prints("Automatic cleanup is on");
    assert_eq!(machine.zuno.ids().unwrap(), ["ses_young"]);
    machine.run("restore ses_old --yes").exits(0);
    let edited = machine.world.read("home/.config/retain/auto.kdl").replace("\"90d\"", "\"900d\"");
    machine.world.write("home/.config/retain/auto.kdl", &edited);
    machine.run("auto on --yes --scheduler cron").exits(0);
    machine.run("auto on --yes --scheduler cron --store zuno").exits(1).complains("already has another policy");
    assert_eq!(machine.world.read("home/.config/retain/auto.kdl"), edited);
    assert_eq!(machine.world.read("bin/table").lines().count(), 1);
    machine.run("auto later").exits(3).complains("`retain auto off` stops it");
}

#[test]
fn the_starter_does_not_stand_in_for_a_policy_behind_a_link_that_leads_nowhere() {
    let machine = Machine::with(&["crontab"]);
    fs::create_dir_all(machine.world.home.join(".config")).unwrap();
    symlink("/nowhere/dotfiles", machine.world.home.join(".config/retain")).unwrap();
    machine.run("auto on --yes --scheduler cron").exits(1).complains("cannot read");
    assert_eq!(machine.zuno.ids().unwrap().len(), 2);
}

#[test]
fn the_starter_does_not_replace_a_policy_whose_disk_is_unmounted() {
    let machine = Machine::with(&["crontab"]);
    let policy = machine.world.write("disk/mine.kdl", r#"store "zuno"; rule "all" { keep "forever" }"#);
    machine.run("auto on disk/mine.kdl --yes --scheduler cron").exits(0);
    machine.run("auto off").exits(0);
    fs::remove_file(policy).unwrap();
    machine.run("auto on --yes --scheduler cron").exits(1).complains("is gone");
    assert_eq!(machine.zuno.ids().unwrap().len(), 2);
}

#[test]
fn a_daily_run_reaches_the_database_that_was_previewed() {
    let Some(server) = Server::start("fsync = off").unwrap() else { return skip("PostgreSQL is not installed") };
    let (machine, database) = (Machine::with(&["crontab"]), server.create_database().unwrap());
    let mut sessions = Sessions::create(&database, Framework::OpenAiAgents, NOW).unwrap();
    sessions.add(Spec::new("old").days(100)).and_then(|_| sessions.close()).unwrap();
    let copy = |table| format!("CREATE TABLE staging.{table} (LIKE {table} INCLUDING ALL);");
    database.sql(&format!("CREATE SCHEMA staging; {} {}", copy("agent_sessions"), copy("agent_messages"))).unwrap();
    let store = r#"store "openai-agents" url-env="CHATS"; rule "old" { delete after="90d" }"#;
    machine.world.write("policy.kdl", store);
    let mut on = machine.command(&words("auto on policy.kdl --yes --scheduler cron"));
    on.envs([("CHATS", &*database.url()), ("PGOPTIONS", "-c search_path=staging")]);
    machine.world.finish(&mut on).exits(0);
    machine.tick().exits(0);
    assert_eq!(database.sql("SELECT session_id FROM agent_sessions").unwrap(), ["old"]);
}

#[test]
fn a_cron_line_runs_whatever_its_paths_hold_and_leaves_the_other_lines() {
    let mut machine = Machine::with(&["crontab"]);
    machine.world.write("bin/table", OTHERS);
    machine.turn_on_oddly("cron");
    let table = machine.world.read("bin/table");
    assert!(table.starts_with(OTHERS) && !table.contains("secret") && !table.contains("over-limit"), "{table}");
    machine.add_old(1);
    machine.tick().exits(0);
    assert_eq!(machine.zuno.ids().unwrap(), ["ses_young"]);
    let status = machine.status();
    assert_eq!((&status["last_run"]["totals"]["deleted"], &status["problem"]), (&1.into(), &Value::Null));
    machine.run("auto off").exits(0);
    assert_eq!(machine.world.read("bin/table"), OTHERS);
}

#[test]
fn a_crontab_that_cannot_be_read_is_not_overwritten_and_nothing_is_applied() {
    let machine = Machine::with(&["crontab"]);
    machine.world.write("bin/broken", "crontab -l");
    machine.run("auto on policy.kdl --yes --scheduler cron").exits(1).complains("permission denied");
    assert_eq!((&*machine.world.read("bin/calls"), machine.zuno.ids().unwrap().len()), ("crontab -l\n", 2));
}

#[test]
fn a_systemd_timer_is_installed_and_removed() {
    let machine = Machine::with(&["systemctl"]);
    machine.turn_on_oddly("systemd");
    machine.snapshot("auto-systemd-service", "home/.config/systemd/user/retain-auto.service");
    machine.run("auto off").exits(0);
    machine.run("auto off").exits(0);
    assert_eq!(fs::read_dir(machine.world.home.join(".config/systemd/user")).unwrap().count(), 0);
    let calls = "show-environment\ndaemon-reload\nenable --now retain-auto.timer\nis-active retain-auto.timer\ndisable --now retain-auto.timer\ndaemon-reload\n";
    assert_eq!(machine.world.read("bin/calls").replace("systemctl --user ", ""), calls);
}

#[test]
fn a_launchd_agent_is_installed_and_gives_way_to_another_scheduler() {
    let machine = Machine::with(&["launchctl", "crontab"]);
    let plist = "home/Library/LaunchAgents/local.retain.auto.plist";
    machine.turn_on_oddly("launchd");
    machine.snapshot("auto-launchd-agent", plist);
    assert!(machine.world.read("bin/calls").contains("launchctl load -w "));
    machine.run("auto on policy.kdl --yes --scheduler cron").exits(0);
    assert!(!machine.world.root.join(plist).exists());
}

#[test]
#[cfg(target_os = "linux")]
fn systemd_is_chosen_only_where_the_user_has_a_manager() {
    let machine = Machine::with(&["systemctl", "crontab"]);
    machine.world.write("bin/broken", "systemctl --user show-environment");
    assert_eq!(machine.run("auto on --yes --format json").json()["schedule"]["scheduler"], "cron");
    machine.world.write("bin/broken", "");
    assert_eq!(machine.run("auto on --yes --format json").json()["schedule"]["scheduler"], "systemd");
    Machine::with(&[]).run("auto on --yes").exits(1).complains("no daily run can be scheduled here");
}

#[test]
fn a_schedule_that_cannot_be_installed_or_removed_removes_nothing() {
    let mut machine = Machine::with(&["crontab"]);
    machine.world.write("bin/broken", "crontab -");
    machine.run("auto on policy.kdl --yes --scheduler cron").exits(1).complains("was not installed");
    assert_eq!(machine.status()["state"], "unset");

    machine.world.write("bin/broken", "");
    machine.run("auto on policy.kdl --yes --scheduler cron").exits(0);
    machine.world.write("bin/broken", "crontab -");
    machine.run("auto off").exits(1).complains("still installed");
    machine.add_old(1);
    machine.tick().exits(3).complains("automatic cleanup is not on");
    assert_eq!(machine.zuno.ids().unwrap().len(), 2);
    machine.world.write("bin/broken", "");
    machine.run("auto off").exits(0);
    assert_eq!(machine.world.read("bin/table"), "");
}

#[test]
fn a_refused_failed_or_missed_run_is_in_both_statuses() {
    let mut machine = Machine::with(&["crontab"]);
    machine.run("auto on policy.kdl --yes --over-limit --scheduler cron").exits(0);
    let expect_alarm = |machine: &Machine, flags: &str, why: &str| {
        for command in ["auto status", "status"] {
            machine.run(&format!("{command} {flags}")).prints("AUTOMATIC CLEANUP NEEDS ATTENTION").prints(why);
            assert!(machine.run(&format!("{command} {flags} --format json")).stdout.contains(why));
        }
    };
    let in_days = |days: i64| format!("--now {}", Timestamp::now() + SignedDuration::from_hours(24 * days));
    assert!(!machine.run(&format!("status {}", in_days(2))).stdout.contains("ATTENTION"));
    expect_alarm(&machine, &in_days(4), "no scheduled run has happened for 4 days");

    machine.add_old(30);
    machine.tick().exits(3);
    assert_eq!(machine.zuno.ids().unwrap().len(), 31);
    expect_alarm(&machine, "", "was refused: zuno: 30 of 31 sessions would go");

    machine.world.policy("zuno", "delete after=90");
    machine.tick().exits(1);
    expect_alarm(&machine, "", "failed");

    machine.world.policy("zuno", r#"keep "forever""#);
    machine.tick().exits(0);
    assert_eq!(machine.status()["problem"], Value::Null);

    machine.world.write(
        "home/.local/state/retain/last-run.json",
        r#"{"format":1,"started":"2026-01-01T00:00:00Z","outcome":"unfinished"}"#,
    );
    expect_alarm(&machine, "", "has not finished");
}

#[test]
fn a_record_that_cannot_be_understood_is_left_alone() {
    let machine = Machine::with(&["crontab"]);
    let record = "home/.local/state/retain/auto.json";
    for (text, why) in [("{", "is damaged; remove it"), (r#"{"format":2}"#, "has format 2")] {
        machine.world.write(record, text);
        for line in ["auto status", "auto off", "auto later", "auto on --yes"] {
            machine.run(line).exits(1).complains(why);
        }
        machine.run("status").prints(why);
        assert_eq!((&*machine.world.read(record), machine.zuno.ids().unwrap().len()), (text, 2));
    }
}

#[test]
fn status_says_how_to_turn_it_on_and_notices_a_policy_that_is_gone_or_broken() {
    let machine = Machine::with(&["crontab"]);
    machine.run("auto status").exits(0).prints("retain auto on");
    machine.run("auto on policy.kdl --yes --scheduler cron").exits(0);
    machine.world.policy("zuno", "delete after=90");
    machine.run("auto status").prints("NEEDS ATTENTION").prints("no longer loads");

    fs::remove_file(machine.world.root.join("policy.kdl")).unwrap();
    machine.run("auto status").prints("NEEDS ATTENTION").prints("is gone; put it back");
    machine.tick().exits(1);
    let problem = machine.status()["problem"].to_string();
    assert!(problem.matches("is gone").count() == 1 && !problem.contains("retain init"), "{problem}");
}

#[test]
fn on_again_keeps_the_recorded_policy_and_the_prompt_names_it() {
    let machine = Machine::with(&["crontab"]);
    machine.world.policy("zuno", r#"keep "forever""#);
    machine.run("auto on policy.kdl --yes --scheduler cron").exits(0);
    let recorded = machine.status()["policy"].clone();
    for before in ["auto status", "auto off"] {
        machine.run(before).exits(0);
        let for_one_store = "auto on --yes --scheduler cron --store zuno";
        machine.run(for_one_store).exits(1).complains("policy.kdl`; add the store there");
        machine.run("auto on --yes --scheduler cron").exits(0);
        assert_eq!((&machine.status()["policy"], machine.zuno.ids().unwrap().len()), (&recorded, 2));
    }
    let path = format!("{}/bin:/bin", machine.world.root.display());
    let prompt = machine.world.at_terminal("auto on --scheduler cron", &[("PATH", &path)]).prompted();
    prompt.typed("n\n", &machine.world).exits(3).prints(&format!("Apply `{}` now", recorded.as_str().unwrap()));

    fs::remove_file(machine.world.root.join("policy.kdl")).unwrap();
    machine.run("auto on --yes --scheduler cron").exits(1).complains("is gone");
    assert_eq!(machine.zuno.ids().unwrap().len(), 2);
}

#[test]
fn on_applies_no_starter_while_the_record_of_the_policy_is_out_of_reach() {
    let machine = Machine::with(&["crontab"]);
    let state = machine.world.root.join("state");
    symlink("/nowhere/state", &state).unwrap();
    let mut on = machine.command(&words("auto on --yes --scheduler cron"));
    machine.world.finish(on.env("XDG_STATE_HOME", state)).exits(1).complains("cannot read");
    assert_eq!(machine.zuno.ids().unwrap().len(), 2);
}

#[test]
fn the_record_is_found_with_and_without_the_variable_that_moves_it() {
    for is_set_first in [true, false] {
        let machine = Machine::with(&["crontab"]);
        let run = |line: &str, is_set: bool| {
            let mut command = machine.command(&words(line));
            command.envs(is_set.then(|| ("XDG_STATE_HOME", machine.world.root.join("state"))));
            machine.world.finish(&mut command).exits(0)
        };
        machine.world.policy("zuno", r#"keep "forever""#);
        run("auto on policy.kdl --yes --scheduler cron", is_set_first);
        run("auto on --yes --scheduler cron", !is_set_first);
        assert_eq!(machine.zuno.ids().unwrap().len(), 2);
        run("auto off", is_set_first);
        assert_eq!(run("auto status --format json", !is_set_first).json()["state"], "off");
    }
}

#[test]
fn a_scheduler_that_reports_success_must_also_have_the_job() {
    for (scheduler, file, call) in [
        ("cron", "bin/ignored", "crontab -"),
        ("launchd", "bin/broken", "launchctl list local.retain.auto"),
        ("systemd", "bin/broken", "systemctl --user is-active retain-auto.timer"),
    ] {
        let machine = Machine::with(&["crontab", "systemctl", "launchctl"]);
        machine.world.write(file, call);
        machine.run(&format!("auto on --yes --scheduler {scheduler}")).exits(1).complains("was not installed");
        assert_eq!(machine.status()["state"], "unset");
    }
}

#[test]
fn on_tells_the_notify_lines_of_a_refusal_or_a_failure_once_it_has_consent() {
    let machine = Machine::with(&["crontab"]);
    let notify = r#"notify "/bin/sh" "-c" "/bin/cat > sent.json""#;
    machine.world.write("policy.kdl", format!("{}limit percent=1\n{notify}", machine.world.read("policy.kdl")));
    let event = || serde_json::from_str::<Value>(&machine.world.read("sent.json")).unwrap()["event"].clone();
    machine.run("auto on policy.kdl --scheduler cron").exits(3);
    assert!(!machine.world.root.join("sent.json").exists());
    machine.run("auto on policy.kdl --yes --scheduler cron").exits(3);
    assert_eq!(event(), "refused");
    machine.world.write("bin/broken", "crontab -");
    machine.run("auto on policy.kdl --yes --over-limit --scheduler cron").exits(1);
    assert_eq!(event(), "failed");
}

#[test]
fn a_scheduled_run_has_the_proxy_which_the_scheduler_never_sees() {
    let machine = Machine::with(&["crontab"]);
    machine.world.write("policy.kdl", r#"store "zuno"; notify "/bin/sh" "-c" "echo $HTTPS_PROXY > proxy""#);
    let mut on = machine.command(&words("auto on policy.kdl --yes --scheduler cron"));
    machine.world.finish(on.env("HTTPS_PROXY", "http://me:secret@127.0.0.1:1")).exits(0);
    machine.world.write("proxy", "");
    machine.tick().exits(0);
    assert_eq!(machine.world.read("proxy"), "http://me:secret@127.0.0.1:1\n");
    assert!(!machine.world.read("bin/table").contains("secret"));
}
