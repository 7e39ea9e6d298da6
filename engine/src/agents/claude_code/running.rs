//! The sessions that Claude Code's processes and background jobs have loaded.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;

use crate::agents::uuid::uuids;
use crate::agents::{jsonl, settings};
use crate::error::{IfValid, Result};
use crate::fs::{platform, probe};
use crate::host::Host;
use crate::session::Text;

const JOB_FILE: &str = "state.json";

/// Each session in use, with the reason.
pub(super) fn sessions(data: &Path, host: &Host) -> Result<BTreeMap<String, Text>> {
    let mut active = BTreeMap::new();
    for file in probe::entries(&data.join("sessions"))? {
        if file.extension().is_some_and(|extension| extension == "json") {
            active.extend(
                of_process(&file, host)?.into_iter().map(|id| (id, "a running Claude Code has it loaded".into())),
            );
        }
    }
    let mut jobs = probe::entries(&data.join("jobs"))?;
    jobs.retain(|job| may_be_job(job));
    for file in jobs.iter().map(|job| job.join(JOB_FILE)).chain([data.join("daemon/roster.json")]) {
        active.extend(of_jobs(&file)?.into_iter().map(|id| (id, "a background job uses it".into())));
    }
    Ok(active)
}

fn of_process(file: &Path, host: &Host) -> Result<Vec<String>> {
    let Some(process) = settings::read_object(file)?.map(Value::Object) else { return Ok(Vec::new()) };
    if has_ended(&process, file, host) {
        return Ok(Vec::new());
    }
    let ids: Vec<_> = uuids(process.to_string().as_bytes()).collect();
    if ids.is_empty() { settings::malformed(file, "it names no session") } else { Ok(ids) }
}

/// Other files lie among the jobs' folders, and have a dot in their names.
fn may_be_job(path: &Path) -> bool {
    let has_dot = path.file_name().unwrap_or_default().as_encoded_bytes().contains(&b'.');
    !(has_dot && matches!(probe::file(path), Ok(Some(_))))
}

/// These files have no documented shape. One that is half written may have named any session, unless it is a single
/// job's and has got as far as that job's session.
fn of_jobs(file: &Path) -> Result<Vec<String>> {
    let Some(state) = probe::read(file)? else { return Ok(Vec::new()) };
    let ids: Vec<_> = uuids(&state).collect();
    let is_whole = jsonl::record::<Value>(&state).is_some_and(|state| state.is_object() || !ids.is_empty());
    let has_session = || jsonl::salvage(&state, r#""sessionId""#).flatten().any(|id| ids.iter().any(|it| **it == *id));
    if is_whole || (file.ends_with(JOB_FILE) && has_session()) {
        Ok(ids)
    } else {
        settings::malformed(file, "it holds no JSON object")
    }
}

/// Whether the process that wrote `file` is shown to be gone. That of another container or machine never is.
fn has_ended(process: &Value, file: &Path, host: &Host) -> bool {
    let named = || file.file_stem()?.to_str()?.parse::<i32>().if_valid();
    let pid = process["pid"].as_i64().and_then(|pid| i32::try_from(pid).if_valid()).or_else(named);
    let is_local =
        process.get("pidDomain").is_none_or(|domain| domain.as_str().is_some_and(|it| is_own_domain(it, host)));
    let recorded = process["procStart"].as_str().filter(|ticks| ticks.bytes().all(|byte| byte.is_ascii_digit()));
    let is_reused = |pid| matches!((recorded, platform::start_ticks(pid)), (Some(then), Ok(now)) if then != now);
    is_local && pid.is_some_and(|pid| !platform::is_running(pid) || is_reused(pid))
}

/// Whether `domain` is shown to be the one in which this process's pids count.
fn is_own_domain(domain: &str, host: &Host) -> bool {
    if platform::IS_MACOS {
        return domain == "darwin";
    }
    match (settings::read(&host.root.join("etc/machine-id")), platform::pid_namespace()) {
        (Ok(Some(machine)), Ok(namespace)) if !machine.trim().is_empty() => {
            domain == format!("linux:{}:pid:[{namespace}]", machine.trim())
        }
        _ => false,
    }
}
