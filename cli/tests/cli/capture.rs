//! `retain capture`

use retain_engine::review::{Fixture, Scenario};
use retain_engine::session::{Fact, FactSet, Inventory, Session};
use retain_engine::{decide, policy, syntax};
use retain_synth::Spec;
use serde_json::json;

use crate::world::{NOW, World};

fn captured(world: &World, flags: &str) -> Fixture {
    Fixture::parse(world.run(&format!("capture {flags}")).exits(0).stdout.as_bytes()).unwrap()
}

#[test]
fn nothing_that_a_person_named_is_in_it() {
    let world = World::demo();
    let before = world.tree();
    let real = captured(&world, "--reveal all");
    let safe = world.run("capture").exits(0).stdout;
    assert_eq!(real.stores.len(), 6);
    for session in real.stores.iter().flat_map(|store| &store.sessions) {
        let texts = [&session.title, &session.project, &session.project_id, &session.repo, &session.branch];
        let tags = session.tags.known().into_iter().flat_map(|tags| tags.iter());
        for text in texts.into_iter().filter_map(Fact::known).chain(tags).chain([&session.id]) {
            assert!(!safe.contains(&**text), "`{text}` is in the fixture");
        }
    }
    assert!(!safe.contains("billing") && !safe.contains(&*world.root.to_string_lossy()));
    assert_eq!(safe, world.run("capture").stdout);
    assert_eq!(world.tree(), before);
}

#[test]
fn pseudonyms_change_no_fate_where_the_policy_names_none() {
    let world = World::demo();
    let text = world.read("prod.kdl");
    let policy = policy::compile(&syntax::Source::new("prod.kdl", text), retain_engine::kinds()).unwrap();
    let stores = Scenario::of_fixture(&policy, &captured(&world, "--policy prod.kdl --reveal tags")).stores;
    let plan = world.json("plan prod.kdl");
    assert_eq!(stores.len(), 6);
    for ((_, inventory), planned) in stores.iter().zip(plan["stores"].as_array().unwrap()) {
        let verdicts = decide::decide(&policy, &[], inventory, NOW).sessions;
        let decided: Vec<_> = verdicts.iter().map(|it| json!([it.fate.action(), it.cause])).collect();
        let planned = planned["sessions"].as_array().unwrap().iter().map(|it| json!([it["action"], it["cause"]]));
        assert_eq!(decided, planned.collect::<Vec<_>>(), "{}", inventory.store);
    }
}

#[test]
fn folders_stay_within_each_other_and_only_product_names_stay() {
    let session = |(project, model): (&str, &str)| Session {
        project: Fact::Known(project.into()),
        model: Fact::Known(model.into()),
        blocked: Some(format!("cannot read {project}").into()),
        ..Session::default()
    };
    let sessions = [
        ("/home/ann/acme", "vendor/model-4.5:free"),
        ("/home/ann/acme/api", "/home/ann/acme.gguf"),
        ("/home/anna/acme", "arn:aws:bedrock:eu:123:acme"),
        ("/tmpacme", "ann@acme"),
    ];
    let store = Inventory { sessions: sessions.map(session).into(), ..Inventory::default() };
    let mut fixture = Fixture::new(vec![store], Some("/home/ann/"), NOW);
    fixture.pseudonymise(FactSet::default());
    let text = |fact: &Fact<_>| fact.known().map(ToString::to_string).unwrap();
    let found: Vec<_> = fixture.stores[0].sessions.iter().map(|it| [text(&it.project), text(&it.model)]).collect();
    assert_eq!(
        found,
        [
            ["/home/user/project-1", "vendor/model-4.5:free"],
            ["/home/user/project-1/project-2", "model-1"],
            ["/home/project-3/project-1", "model-2"],
            ["/project-4", "model-3"],
        ]
    );
    assert!(!json!(fixture).to_string().contains("acme"));
}

#[test]
fn an_edited_fixture_is_read_or_refused_with_the_reason() {
    let world = World::new();
    world.run("capture").exits(1).complains("no store was found");
    world.zuno([Spec::new("a").days(100), Spec::new("b")]);
    world.policy("zuno", r#"trash after="90d""#);
    let fixture = world.run("capture").exits(0).stdout;
    assert_eq!(fixture.lines().filter(|line| line.starts_with("{\"id\"")).count(), 2);
    let explain = |text: String| {
        world.write("f.json", text);
        world.run("explain policy.kdl session-9 --fixture f.json")
    };
    explain(format!("\u{feff}{}", fixture.replace("session-1", "session-9"))).exits(0).prints("idle 100d");
    explain(fixture.replace("\"format\":1", "\"format\":2,\"new\":0")).exits(1).complains("upgrade retain");
    explain(fixture.replace("session-2", "session-1")).exits(1).complains("two sessions with the id `session-1`");
    explain(fixture.replace("\"title\":", "\"titel\":")).exits(1).complains("`titel`: a session has no such field");
}
