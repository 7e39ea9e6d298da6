// A session's dialog: its conversation, why it stays or goes, and what can be done with it.
let shown;

const sessionOf = ({ dataset }) => ({ id: decodeURIComponent(dataset.id), store: decodeURIComponent(dataset.store) });

function explained({ action, reason, rules, steps, holds, protections, family, coming }) {
  const matches = { yes: "matches", no: "does not match", unknown: "could not be checked" };
  const trial = ({ name, matched, why }) => `\`${name}\` ${matches[matched]}: ${why}`;
  const lists = {
    "Rules, in order": rules.map(trial),
    "What its rule does": steps,
    Holds: holds.map(trial),
    Protections: protections.map(({ why, lifted }) => (lifted ? `${why} (overridden by its rule)` : why)),
    "If nothing changes": coming.map(({ action, at }) => `${action} on ${at.slice(0, 10)}`),
    "Kept or removed together": family.length > 1 ? family : [],
  };
  const parts = Object.entries(lists).filter(([, lines]) => lines.length).flatMap(([title, lines]) => [
    element("h3", "", title),
    element("ul", "", ...lines.map((line) => element("li", "", ...prose(line)))),
  ]);
  return [element("p", `notice ${action}`, element("b", "", action), ": ", ...prose(reason)), ...parts];
}

// Opens a dialog at once, and gives it its piece of the page when that has come.
function openWith(dialog, path) {
  const content = dialog.querySelector(".content");
  content.replaceChildren(element("div", "body", element("p", "quiet", "Reading…")));
  dialog.showModal();
  return fill(content, path, shown);
}

on("click", "button.name", async (button) => {
  shown = sessionOf(button);
  if (!(await openWith(byId("session"), "/page/session"))) return;
  if (matchMedia("(max-width: 56rem)").matches) byId("facts").open = false;
  const explanation = byId("explanation");
  if (!explanation) return;
  const parts = get("/api/explain", shown).then((response) => response.json()).then(explained);
  explanation.replaceChildren(...(await parts.catch((error) => [element("p", "notice grave", ...prose(error.message))])));
});

on("click", "[data-from]", async (button) => {
  const rest = Object.assign(element("div", ""), { tabIndex: -1 });
  button.replaceWith(rest);
  rest.focus({ preventScroll: true });
  await fill(rest, "/page/session", { ...shown, from: button.dataset.from });
  rest.after(...rest.children);
});

on("click", "[data-export]", async ({ dataset }) => {
  try {
    const conversation = await (await get("/api/export", { ...shown, format: dataset.export })).blob();
    const download = `${shown.id.replace(/[^\w-]/g, "_")}.${dataset.export === "json" ? "json" : "md"}`;
    Object.assign(document.createElement("a"), { href: URL.createObjectURL(conversation), download }).click();
  } catch (error) {
    say(byId("session-error"), error.message);
  }
});

on("click", "#ask-keep", () => {
  byId("keep").hidden = false;
  byId("keep").elements[0].focus();
});

on("submit", "#keep", (form) => {
  const terms = Object.fromEntries([...new FormData(form)].filter(([, value]) => value));
  const [title, remove] = "remove" in form.dataset ? ["Ending the keep", true] : ["Keeping the session", false];
  submit(form, title, ["/api/keep"], { ...shown, ...terms, remove });
});

on("click", "#ask-trash", () => openWith(byId("removal"), "/page/removal").then(() => byId("removal").querySelector("[data-close]")?.focus()));
on("submit", "#removal form", (form) => submit(form, "Moving it to the trash", ["/api/trash"], shown));

const restore = ({ id, store }) => press("Restoring", ["/api/restore"], { ids: [id], store });
on("click", "#restore", () => restore(shown));
on("click", "[data-restore]", (button) => restore(sessionOf(button)));

// The summary is the same as in a saved page, where its titles are only text.
for (const title of document.querySelectorAll("#summary .name[data-id]")) {
  const button = element("button", "name", title.textContent);
  Object.assign(button.dataset, title.dataset);
  title.replaceWith(button);
}
