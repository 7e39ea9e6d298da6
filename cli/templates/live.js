// The buttons of the live page. After a change the page is loaded again, so it always shows a fresh plan.
(() => {
  "use strict";
  const byId = (id) => document.getElementById(id);
  const onClick = (selector, act) => {
    for (const button of document.querySelectorAll(selector)) button.addEventListener("click", () => act(button));
  };
  // Ids and paths are exact in the data, so their control characters are cleared where they are shown.
  const plain = (text) => text.replace(/[\p{Cc}\p{Bidi_Control}\u2028\u2029]/gu, " ");
  // Text between backticks is shown as code.
  const element = (tag, text, className = "") => {
    const made = Object.assign(document.createElement(tag), { className });
    made.append(...plain(text).split(/`([^`]+)`/).map((part, at) => (at % 2 ? element("code", part) : part)));
    return made;
  };

  async function call(path, body) {
    const headers = { authorization: `Bearer ${sessionStorage.getItem("token")}`, "content-type": "application/json" };
    const response = await fetch(path, body ? { method: "POST", headers, body: JSON.stringify(body) } : { headers });
    const answer = await response.json();
    if (!response.ok) throw Object.assign(new Error(), answer.error);
    return answer;
  }

  function tell(text, kind) {
    Object.assign(byId("outcome"), { textContent: plain(text), className: `notice ${kind}`, hidden: false });
    scrollTo(0, 0);
  }

  // `describe` puts the server's answer into words, which are shown once the page has been loaded again.
  async function change(button, path, body, describe, fail = (error) => tell(error.message, "error")) {
    button.disabled = true;
    try {
      sessionStorage.setItem("outcome", describe(await call(path, body)));
      location.reload();
    } catch (error) {
      button.disabled = false;
      fail(error);
    }
  }

  const [confirmation, approval] = [byId("confirm"), byId("approval")];
  const approved = approval.querySelector("input");
  const gate = () => (byId("go").disabled = !approval.hidden && !approved.checked);
  approved.addEventListener("change", gate);

  onClick("#apply, #turn-on", (button) => {
    byId("daily").hidden = button.id === "apply";
    byId("refusal").hidden = true;
    approval.hidden = !confirmation.querySelector("[data-over-limit]");
    approved.checked = false;
    gate();
    confirmation.showModal();
  });

  onClick("#go", (button) => {
    const consent = { plan: confirmation.dataset.plan, apply: true, overLimit: approved.checked };
    const applied = ({ totals, run }) =>
      `Applied: ${totals.archived} archived, ${totals.trashed} trashed, ${totals.deleted} deleted, in the run ${run}. This is the plan now.`;
    const refused = (error) => {
      Object.assign(byId("refusal"), { textContent: plain(error.message), hidden: false });
      approval.hidden &&= error.code !== "over_limit";
      gate();
    };
    if (byId("daily").hidden) change(button, "/api/apply", consent, applied, refused);
    else change(button, "/api/auto", { answer: "on", ...consent }, () => "Applied, and automatic cleanup is on.", refused);
  });

  onClick("[data-answer]", (button) => {
    const said = { off: "Automatic cleanup is off, and you will not be asked again.", later: "You will not be asked for 7 days." };
    change(button, "/api/auto", { answer: button.dataset.answer }, ({ state }) => said[state]);
  });

  onClick("[data-restore]", (button) => {
    const [id, store] = [button.dataset.restore, button.dataset.store].map(decodeURIComponent);
    change(button, "/api/restore", { ids: [id], store, apply: true }, () => `Restored ${id}.`);
  });

  onClick("[data-close]", (button) => button.closest("dialog").close());

  function explained({ id, action, reason, rules, steps, holds, protections, family, coming }) {
    const trial = ({ name, matched, why }) => `${name} ${{ yes: "matches", no: "does not match", unknown: "could not be checked" }[matched]}: ${why}`;
    const lists = {
      "Rules, in order": rules.map(trial),
      "What its rule does": steps,
      Holds: holds.map(trial),
      Protections: protections.map(({ why, lifted }) => (lifted ? `${why} (overridden by its rule)` : why)),
      "If nothing changes": coming.map(({ action, at }) => `${action} on ${at.slice(0, 10)}`),
      "Kept or removed together": family.length > 1 ? family : [],
    };
    const verdict = element("p", "");
    verdict.append(element("span", action, action), `: ${reason}`);
    const parts = Object.entries(lists).filter(([, lines]) => lines.length).flatMap(([title, lines]) => {
      const list = element("ul", "");
      for (const line of lines) list.append(element("li", line));
      return [element("h3", title), list];
    });
    return [element("h2", id), verdict, ...parts];
  }

  let asked;
  byId("explanation").addEventListener("session", async ({ target: dialog, detail }) => {
    asked = detail;
    dialog.firstElementChild.replaceChildren(element("p", "Working it out…", "quiet"));
    dialog.showModal();
    const parts = await call(`/api/explain?${new URLSearchParams({ id: detail.id, store: detail.path })}`)
      .then(explained, (error) => [element("p", error.message, "notice error")]);
    if (asked === detail) dialog.firstElementChild.replaceChildren(...parts);
  });

  // A new link that is pasted into this tab changes only the fragment.
  addEventListener("hashchange", () => location.reload());
  if (sessionStorage.getItem("outcome")) tell(sessionStorage.getItem("outcome"), "good");
  sessionStorage.removeItem("outcome");
})();
