//! Tells a policy's `notify` lines about a run, or asks them the advisor's question.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail, ensure};
use retain_engine::policy::Notify;
use retain_engine::report::{REPORT_FORMAT, Report};
use retain_engine::{Host, Job, Provenance, Receipt};
use serde::Serialize;
use serde_json::json;
use ureq::http::Request;

use super::http;
use crate::console::exit::{refusal_in, warn};
use crate::render::sentences::{backdated, tally};
use crate::render::words::{date, number};

const TIMEOUT: Duration = Duration::from_secs(10);

/// Sends the receipt of a run.
pub(crate) fn receipt(job: &Job, provenance: Provenance, report: &Report, host: &Host) {
    #[derive(Serialize)]
    struct Message {
        event: &'static str,
        /// What a chat webhook shows.
        text: String,
        #[serde(flatten)]
        receipt: Receipt,
    }
    if job.policy().notify.is_empty() {
        return;
    }
    let tally = tally(report.totals);
    let overdue = number(report.totals.overdue);
    let ending = if report.failed() || report.interrupted { "; the run did not succeed" } else { "" };
    let as_of = backdated(report, &provenance).map(|now| format!(", as of {}", date(now))).unwrap_or_default();
    let text = format!("retain on {}{as_of}: {tally}, {overdue} overdue{ending}", provenance.host);
    broadcast(job, &Message { event: "receipt", text, receipt: Receipt::new(provenance, report.clone()) }, host);
}

/// Says why an apply ended before it had a receipt, or why its schedule was not installed.
pub(crate) fn failure(job: &Job, error: &anyhow::Error, host: &Host) {
    let name = host.name();
    let (event, ended) = if refusal_in(error).is_some() { ("refused", "did not run") } else { ("failed", "failed") };
    let message = json!({
        "event": event,
        "text": format!("retain on {name} {ended}: {error:#}"),
        "format": REPORT_FORMAT,
        "host": name,
        "started": host.clock,
        "policy_hash": job.policy().hash(),
    });
    broadcast(job, &message, host);
}

/// Sends the advisor's question, and says whether anyone took it.
pub(crate) fn question(job: &Job, question: &impl Serialize, host: &Host) -> bool {
    #[derive(Serialize)]
    struct Message<T> {
        event: &'static str,
        format: u32,
        host: String,
        #[serde(flatten)]
        question: T,
    }
    broadcast(job, &Message { event: "question", format: REPORT_FORMAT, host: host.name(), question }, host)
}

fn broadcast(job: &Job, message: &impl Serialize, host: &Host) -> bool {
    let Ok(line) = serde_json::to_string(message) else { return false };
    let line = Arc::from(line + "\n");
    let folder = job.origin().and_then(Path::parent).filter(|folder| folder.is_dir()).unwrap_or(&host.cwd);
    let deliveries = job.policy().notify.iter().map(|target| send(target, &line, folder, TIMEOUT, host));
    deliveries.filter_map(|delivery| delivery.inspect_err(warn).ok()).count() > 0
}

fn send(target: &Notify, line: &Arc<str>, folder: &Path, timeout: Duration, host: &Host) -> Result<()> {
    match target {
        Notify::Webhook(url) | Notify::WebhookWithToken { url, .. } => {
            let server = Notify::server_of(url).context("a webhook was not notified: its address is not valid")?;
            post(url, target.variable(), line, timeout, host)
                .with_context(|| format!("the webhook at {server} was not notified"))
        }
        Notify::Command(words) => {
            let (program, arguments) = words.split_first().context("`notify` names no program")?;
            let mut command = Command::new(if program.contains('/') { folder.join(program) } else { program.into() });
            command.args(arguments).current_dir(folder).env_clear().envs(&host.env).env_remove("RETAIN_TOKEN");
            pipe(&mut command, Arc::clone(line), timeout).with_context(|| format!("`{program}` was not notified"))
        }
    }
}

fn post(url: &str, token_env: Option<&str>, line: &str, timeout: Duration, host: &Host) -> Result<()> {
    let mut request = Request::post(url).header("content-type", "application/json");
    if let Some(name) = token_env {
        let token = host.var(name).with_context(|| format!("`{name}`, which should have its token, is not set"))?;
        request = request.header("authorization", format!("Bearer {}", token.to_string_lossy().trim()));
    }
    let status = http::send(&request.body(line)?, timeout, host)?.status();
    ensure!(status.is_success(), "it answered {status}");
    Ok(())
}

fn pipe(command: &mut Command, line: Arc<str>, timeout: Duration) -> Result<()> {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn()?;
    // Apart, since a program that does not read would block the write. Its exit status says whether it was content.
    let input = child.stdin.take();
    thread::spawn(move || input.map(|mut input| input.write_all(line.as_bytes())));
    let started = Instant::now();
    while started.elapsed() < timeout {
        if let Some(status) = child.try_wait()? {
            ensure!(status.success(), "it ended with {status}");
            return Ok(());
        }
        thread::sleep(Duration::from_millis(5));
    }
    child.kill()?;
    child.wait()?;
    bail!("it was stopped after {timeout:?}")
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    fn why_not_sent(target: &Notify) -> String {
        let host = Host::new([("PATH".into(), "/usr/bin:/bin".into())], "/".into(), jiff::Timestamp::UNIX_EPOCH);
        let more_than_a_pipe_holds = Arc::from("x".repeat(1 << 20));
        let sent = send(target, &more_than_a_pipe_holds, &host.cwd, Duration::from_millis(50), &host);
        format!("{:#}", sent.unwrap_err())
    }

    #[test]
    fn a_program_that_hangs_without_reading_is_stopped() {
        let sleeper = Notify::Command(vec!["sleep".into(), "600".into()]);
        assert_eq!(why_not_sent(&sleeper), "`sleep` was not notified: it was stopped after 50ms");
    }

    #[test]
    fn a_webhook_that_hangs_is_given_up_and_its_secret_is_not_shown() {
        let deaf = TcpListener::bind("127.0.0.1:0").unwrap();
        let why = why_not_sent(&Notify::Webhook(format!("http://me:secret@{}/secret", deaf.local_addr().unwrap())));
        assert!(why.starts_with("the webhook at 127.0.0.1 was not notified: timeout"), "{why}");
        assert!(!why.contains("secret"), "{why}");
    }
}
