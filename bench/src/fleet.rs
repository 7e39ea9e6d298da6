//! Reading many receipts: an audit of a fleet's year, and a long log.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::case::{APPLY, Case, Goal, Job, Side, line, policy};
use crate::fixture::Fixture;

const RUNS: &str = ".local/share/zuno/.retain/runs";

pub(crate) fn cases(scale: f64) -> Vec<Case> {
    let scaled = |count: f64| (count * scale).ceil();
    let case = |name, sessions, generate: String, timed| {
        let side = Side::new(Fixture::Bare(sessions), &policy("zuno", "delete after=\"10y\""), timed);
        Case::new(name, Job::Read, Side { setup: vec![line(APPLY), line(&generate)], ..side })
            .goal(Goal::Megabytes(300))
    };
    vec![
        case("fleet/audit", 1_000, format!("bench fleet {RUNS} fleet {} 365", scaled(200.0)), "retain audit fleet")
            .goal(Goal::Seconds(10.0)),
        case("fleet/log", 5_000, format!("bench fleet {RUNS} {RUNS} 1 {}", scaled(1_000.0)), "retain log --last 1000"),
    ]
}

/// Each receipt has a seal of its own, and the model's sessions.
pub(crate) fn generate(runs: &Path, fleet: &Path, hosts: usize, days: usize) -> Result<()> {
    let model = fs::read_dir(runs)?.next().context("there is no receipt to model the fleet on")??.path();
    let mut body: Value = serde_json::from_slice(&zstd::decode_all(fs::File::open(model)?)?)?;
    let mut seal = body.as_object_mut().and_then(|body| body.remove("seal")).context("the receipt has no seal")?;
    let body = body.to_string();
    let rest = &body[1..];
    let now = Timestamp::now();
    fs::create_dir_all(fleet)?;
    for host in 0..hosts {
        let mut previous: Option<(String, Timestamp)> = None;
        for day in 0..days {
            let started = now - SignedDuration::from_hours(24 * (days - day) as i64);
            let run = format!("{}-{host:08x}", started.strftime("%Y%m%d-%H%M%S"));
            let (hash, then) = previous.unzip();
            (seal["chain"], seal["number"]) = (json!(host.to_string()), json!(day + 1));
            (seal["previous"], seal["previous_started"]) = (json!(hash), json!(then));
            let summary = &mut seal["summary"];
            (summary["run"], summary["now"]) = (json!(run), json!(started));
            (summary["provenance"]["host"], summary["provenance"]["started"]) =
                (json!(format!("host-{host}")), json!(started));
            let file = zstd::bulk::compress(format!(r#"{{"seal":{seal},{rest}"#).as_bytes(), 1)?;
            fs::write(fleet.join(format!("{run}-0.json.zst")), &file)?;
            previous = Some((blake3::hash(&file).to_string(), started));
        }
    }
    Ok(())
}
