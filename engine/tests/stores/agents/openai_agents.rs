//! The OpenAI Agents SDK.

use retain_synth::{OpenAiAgents, Spec, Store};

use crate::support::{Check, NOW, TRASH, World};

#[test]
fn a_session_is_as_old_as_its_last_message_and_comes_back_whole() {
    let world = World::new(r#"store "openai-agents" path="app""#);
    let mut sdk = OpenAiAgents::create(&world.path, NOW).unwrap();
    sdk.add(Spec::new("old").days(200)).unwrap();
    sdk.add(Spec::new("resumed").created(300).set("updated_at", "2026-01-01 00:00:00")).unwrap();
    sdk.close().unwrap();
    let before = world.tree();
    let report = world.apply(TRASH);
    assert_eq!((report.gone(), report.rows("agent_messages")), (vec!["old"], 2));
    world.restore_all();
    world.assert_is(&before);
}
