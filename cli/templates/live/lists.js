// The lists that the server searches and pages: sessions by their text, and the trash with the backups.
function list(container, lookup) {
  container.lookup = lookup;
  // The trash comes back as it was after a restore.
  if (container.id === "bundles") sessionStorage.setItem("trash", JSON.stringify(lookup));
  return fill(container, container.dataset.path, lookup);
}

function showMatches(isShown) {
  byId("matches").hidden = !isShown;
  for (const id of ["table", "action", "store"]) byId(id).hidden = isShown;
}

function showTrash() {
  if (byId("trash").hidden || byId("bundles").lookup) return;
  const lookup = JSON.parse(sessionStorage.getItem("trash")) ?? { text: "" };
  byId("trash-search").value = lookup.text;
  list(byId("bundles"), lookup);
}

on("submit", "#sessions form", () => {
  const text = byId("search").value.trim();
  if (!text) return byId("search").focus();
  byId("matches").replaceChildren(element("p", "quiet", "Reading every conversation…"));
  showMatches(true);
  list(byId("matches"), { text });
});
on("input", "#search", () => showMatches(false));

on("submit", "#trash form", () => list(byId("bundles"), { text: byId("trash-search").value }));
on("input", "#trash-search", ({ value }) => value || list(byId("bundles"), { text: "" }));

on("click", "[data-offset]", async (button) => {
  const container = button.closest(".list");
  if (await list(container, { ...container.lookup, offset: button.dataset.offset })) showStart(container, button.textContent);
});

addEventListener("hashchange", showTrash);
showTrash();
