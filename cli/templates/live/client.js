// How the page talks to the server, and shows a run. After a run the page is loaded again, so its plan is always fresh.
"use strict";
const POLL_MS = 200;
// After these the plan on the page is out of date.
const STALE = ["run_incomplete", "policy_changed", "invalid_policy", "schedule_failed", "not_found"];

// Fails with words for a person, and with the `code` and `approve` of the server's error.
async function request(path, body) {
  const headers = { authorization: `Bearer ${sessionStorage.getItem("token")}`, "content-type": "application/json" };
  const response = await fetch(path, body ? { method: "POST", headers, body: JSON.stringify(body) } : { headers }).catch(() => {
    const doubt = body ? " If a run had begun, the page will then show what it did." : "";
    throw new Error(`retain is not answering. Start \`retain serve\` again, and open the link that it prints.${doubt}`);
  });
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({ error: { message: `The server answered ${response.status}.` } }));
  const words = error.code === "invalid_policy" ? "The policy cannot be used any more. Load the page again to see why." : error.plain;
  throw Object.assign(new Error(words ?? error.message), { code: error.code, approve: error.approve });
}

const get = (path, parameters) => request(`${path}?${new URLSearchParams(parameters)}`);

// Shows the server's run in a dialog until `isOver` says so. That is given the progress, or null if there is no answer.
async function showProgress(isOver) {
  const [dialog, stop, bar] = [byId("progress"), byId("stop"), byId("progress").querySelector("progress")];
  let isStopping = false;
  stop.disabled = false;
  stop.onclick = () => (isStopping = stop.disabled = true);
  // Escape stops the run, and leaves the dialog up until it has stopped.
  const escape = (event) => event.key === "Escape" && (event.preventDefault(), stop.click());
  addEventListener("keydown", escape, true);
  dialog.oncancel = (event) => event.preventDefault();
  let progress = {};
  do {
    const { stopping, task, done, total } = progress ?? {};
    if (!dialog.open) dialog.showModal();
    if (total) Object.assign(bar, { max: total, value: done });
    else bar.removeAttribute("value");
    const count = total ? `: ${done.toLocaleString("en")} of ${total.toLocaleString("en")}` : "…";
    byId("progress-task").textContent = stopping ? "Stopping. No session is left partly removed." : plain(task || "Planning again") + count;
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
    // The wish to stop is repeated, since it can arrive before the run has begun.
    const asked = isStopping ? request("/api/run/stop", {}) : request("/api/run");
    progress = await asked.then((response) => response.json()).catch(() => null);
  } while (!isOver(progress));
  removeEventListener("keydown", escape, true);
}

// Loads the page again, which then shows `message`, or else draws the eye to the last run.
function startAfresh(message = "", tone = "good") {
  sessionStorage.setItem("news", JSON.stringify({ message, tone }));
  location.reload();
}

// Posts `body` to each of `paths` in turn, showing progress. It fails only where the page is still true.
async function run(title, paths, body, success) {
  byId("progress-title").textContent = title;
  let outcome;
  const post = async () => {
    for (const path of paths) await request(path, { ...body, apply: true });
  };
  post().then(() => (outcome = {}), (error) => (outcome = { error }));
  await showProgress(() => outcome);
  const { error } = outcome;
  if (!error) return startAfresh(success);
  // The last run tells of the first, and the page that follows of the second.
  if (["run_incomplete", "invalid_policy"].includes(error.code)) return startAfresh();
  if (STALE.includes(error.code)) return startAfresh(error.message, "caution");
  byId("progress").close();
  throw error;
}

// A new link that is pasted into this tab changes only the fragment.
addEventListener("hashchange", () => location.hash.startsWith("#token=") && location.reload());
