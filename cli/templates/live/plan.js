// The views, the confirmation, the banner and the last run.
"use strict";

function say(notice, message, tone = "grave") {
  notice.replaceChildren(...prose(message));
  Object.assign(notice, { className: `notice ${tone}`, hidden: false });
}

function flash(message, tone) {
  say(byId("flash"), message, tone);
  byId("flash").focus();
}

// Fills `container` with a piece of the page, which the server has escaped. Of several requests the last one counts.
async function fill(container, path, parameters) {
  const turn = (container.turn = Symbol());
  container.ariaBusy = "true";
  const piece = await get(path, parameters).then((response) => response.text()).catch((error) => error);
  if (container.turn !== turn) return false;
  container.ariaBusy = null;
  if (piece instanceof Error) container.replaceChildren(element("div", "body", element("p", "notice grave", ...prose(piece.message))));
  else container.innerHTML = piece;
  return !(piece instanceof Error);
}

// Starts a run from a form, whose ticked boxes are approvals. A refusal is shown there, with the box that lifts it.
async function submit(form, title, paths, body, success) {
  const approvals = [...form.querySelectorAll("[type=checkbox]:checked")].map((box) => [box.name, true]);
  await run(title, paths, { ...body, ...Object.fromEntries(approvals) }, success).catch((error) => {
    say(form.querySelector("[role=alert]"), error.message);
    const box = form.elements[error.approve];
    if (!box) return;
    box.required = true;
    box.closest("label").hidden = false;
    box.focus();
  });
}

// Starts a run from a button.
const press = (title, paths, body) =>
  run(title, paths, body).catch((error) => {
    byId("session").close();
    flash(error.message);
  });

function showView() {
  const links = [...document.querySelectorAll("nav a")];
  const current = links.find((link) => link.hash === location.hash) ?? links[0];
  for (const link of links) link.ariaCurrent = link === current ? "page" : null;
  for (const view of document.querySelectorAll("[data-view]")) view.hidden = `#/${view.dataset.view}` !== current.hash;
}

on("click", "#apply, #turn-on", (button) => {
  const form = byId("confirm").querySelector("form");
  form.reset();
  form.querySelector("[role=alert]").hidden = true;
  byId("daily").hidden = button.id === "apply";
  byId("confirm").showModal();
});

on("submit", "#confirm form", (form) => {
  const { plan } = form.dataset;
  if (byId("daily").hidden) submit(form, "Applying the plan", ["/api/apply"], { plan });
  else submit(form, "Applying the plan", ["/api/auto"], { answer: "on", plan }, "Automatic cleanup is on.");
});

on("click", "[data-answer]", ({ dataset: { answer } }) => {
  const said = { off: "Automatic cleanup is off, and you will not be asked again.", later: "You will not be asked for 7 days." };
  request("/api/auto", { answer }).then(() => startAfresh(said[answer]), (error) => flash(error.message));
});

on("click", "[data-undo]", ({ dataset }) => {
  press("Undoing the run", dataset.by.split(" ").map((route) => `/api/${route}`), { run: decodeURIComponent(dataset.undo) });
});

on("click", "[data-close]", (button) => button.closest("dialog").close());

addEventListener("hashchange", () => (showView(), scrollTo(0, 0)));
showView();
history.scrollRestoration = "manual";
const news = JSON.parse(sessionStorage.getItem("news"));
sessionStorage.removeItem("news");
if (news?.message) flash(news.message, news.tone);
else if (news) byId("last-run")?.focus();
