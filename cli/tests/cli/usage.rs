//! Command lines that are wrong, and the tips that they get.

use crate::world::World;

#[test]
fn a_flag_that_a_command_lacks_points_to_the_way() {
    let world = World::new();
    for (line, tip) in [
        ("apply p.kdl --dry-run", "`retain plan POLICY` is the preview"),
        ("prune --older-than 9 --dry-run", "it is a preview"),
        ("trash purge --dry-run", "without `--yes`"),
        ("plan --policy p.kdl", "without `--policy`"),
        ("--policy=p.kdl apply", "without `--policy`"),
        ("plan p.kdl --store zuno", "`store` lines choose its stores"),
    ] {
        world.run(line).exits(2).complains(tip);
    }
}

#[test]
fn a_guess_leads_to_the_command_and_runs_nothing() {
    let world = World::new();
    for (guess, command) in [
        ("list", "`retain ls`"),
        ("grep login", "`retain search TEXT`"),
        ("find login", "`retain search TEXT`"),
        ("cat ses_1", "`retain show ID`"),
        ("delete ses_1 --yes", "`retain rm ID`"),
        ("undo", "`retain restore --run RUN`"),
        ("pin ses_1", "`retain keep ID`"),
        ("clean", "`retain free SIZE`"),
        ("du", "`retain status`"),
        ("help undo", "`retain restore --run RUN`"),
        ("trash ls", "`retain trash list`"),
        ("trash delete", "`retain trash purge --all`"),
        ("auto stop", "`retain auto off`"),
    ] {
        world.run(guess).exits(2).complains(command);
    }
}

#[test]
fn the_policy_in_this_folder_is_suggested_and_never_used() {
    let world = World::new();
    world.zuno([]);
    world.run("plan").exits(2).complains("`retain init` writes one");
    world.run("init").exits(0);
    world.run("plan").exits(2).complains("`retain plan retain.kdl`");
    world.run("apply --yes").exits(2).complains("`retain apply retain.kdl`");
    world.run("status").exits(0).prints("retain plan retain.kdl");
}

#[test]
fn a_saved_plan_is_not_taken_for_a_policy() {
    let world = World::new();
    world.policy("zuno", r#"trash after="90d""#);
    world.run("plan policy.kdl --out plan.json").exits(0);
    for line in ["plan plan.json", "explain plan.json id", "lint plan.json", "status --policy plan.json"] {
        world.run(line).exits(1).complains("is JSON, not a policy").complains("`retain apply plan.json`");
    }
}
