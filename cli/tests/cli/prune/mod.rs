//! `retain prune`

use serde_json::Value;

use crate::world::World;

mod operation;
mod selection;

/// The report of a prune of all projects at 90 days.
fn prune(world: &World, flags: &str) -> Value {
    world.json(&format!("prune --older-than 90 --all-projects {flags}"))
}

fn texts(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(|text| text.as_str().unwrap()).collect()
}

/// The selected ids without `ses_`, with spaces between.
fn selected(report: &Value) -> String {
    texts(&report["selected_session_ids"]).join(" ").replace("ses_", "")
}
