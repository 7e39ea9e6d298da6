// The table of sessions. Rows are data, and only one page of them is ever in the document.
// Where the page has a dialog `#session`, each title is a button that says which session it is of.
(() => {
  "use strict";
  const PAGE = 50;
  const ACTIONS = ["keep", "archive", "trash", "delete"];
  const data = JSON.parse(byId("rows").textContent);
  const rows = data.rows.map(([store, id, title, project, action, rule, reason, updated, bytes, next, before, direction]) => ({
    store, id, title, project, action, rule, reason, updated, bytes, next, before, direction,
  }));

  const size = (bytes) => {
    const unit = Math.max(0, Math.floor(Math.log2(bytes) / 10));
    return unit ? `${(bytes / 1024 ** unit).toFixed(1)} ${"KMGTPE"[unit - 1]}iB` : `${bytes} B`;
  };
  const badge = (fate) => element("span", `badge ${fate.split(/\W/)[0]}`, fate);
  const name = (row) => {
    const title = element(byId("session") ? "button" : "span", "name", row.title || row.id);
    Object.assign(title.dataset, { id: encodeURIComponent(row.id), store: encodeURIComponent(data.stores[row.store].path) });
    return title;
  };
  const small = (text) => Object.assign(element("small", "", text), { title: plain(text) });
  const rank = (fate) => ACTIONS.indexOf(fate.split(/\W/)[0]);
  const folder = (project) => Object.assign(element("span", "name", project.split("/").findLast(Boolean) ?? project), { title: plain(project) });

  // `key` is what a column sorts by, and `show` gives its cell where that differs.
  const columns = [
    { title: "Session", style: "main", key: (row) => (row.title || row.id).toLowerCase(), show: (row) => [name(row), small(row.title && row.id)] },
    { title: "Was", key: (row) => rank(row.before), show: (row) => [badge(row.before)], hidden: !rows[0]?.before },
    { title: "Action", key: (row) => rank(row.action), show: (row) => [badge(row.action)], descending: true },
    { title: "Size", style: "number", key: (row) => row.bytes ?? -1, show: (row) => [row.bytes === null ? "" : size(row.bytes)], descending: true },
    { title: "Last used", key: (row) => row.updated },
    { title: "Store", key: (row) => data.stores[row.store].name },
    { title: "Project", style: "short", key: (row) => row.project, show: (row) => [folder(row.project)] },
    { title: "Why", style: "why", key: (row) => row.rule, show: (row) => [row.reason, small(row.rule)] },
    { title: "Next", key: (row) => row.next || "~", show: (row) => (row.next ? [`${row.next.slice(11)} `, small(row.next.slice(0, 10))] : []), hidden: rows[0]?.before },
  ].filter((column) => !column.hidden);

  let matching = rows;
  let first = 0;

  function draw() {
    const cell = (row, { style = "", key, show }) => element("td", style, ...(show ? show(row) : [key(row)]));
    const page = matching.slice(first, first + PAGE);
    const lines = page.map((row) => element("tr", "", ...columns.map((column) => cell(row, column))));
    document.querySelector("#table tbody").replaceChildren(...lines);
    const [from, to, of] = [first + 1, first + page.length, matching.length].map((count) => count.toLocaleString("en"));
    for (const pager of document.querySelectorAll("#table .pager")) {
      const [shown, previous, next] = pager.children;
      shown.textContent = page.length ? `${from} to ${to} of ${of}` : "No sessions";
      previous.disabled = first === 0;
      next.disabled = first + PAGE >= matching.length;
    }
  }

  function filter() {
    const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
    const [action, store, direction] = ["action", "store", "direction"].map((id) => byId(id)?.value);
    const text = (row) => (row.text ??= [row.title, row.id, row.project, row.rule, row.reason].join("\n").toLowerCase());
    matching = rows.filter((row) =>
      row.action.startsWith(action) &&
      (!store || data.stores[row.store].name === store) &&
      (!direction || row.direction === direction) &&
      words.every((word) => text(row).includes(word)));
    first = 0;
    draw();
  }

  function sort(column) {
    const was = column.header.ariaSort;
    const descending = was ? was === "ascending" : column.descending;
    for (const { header } of columns) header.ariaSort = null;
    column.header.ariaSort = descending ? "descending" : "ascending";
    for (const row of rows) row.key = column.key(row);
    rows.sort((a, b) => ((a.key > b.key) - (a.key < b.key)) * (descending ? -1 : 1));
    filter();
  }

  for (const column of columns) {
    const button = element("button", "", column.title);
    button.addEventListener("click", () => sort(column));
    column.header = element("th", column.style ?? "", button);
    document.querySelector("#table thead tr").append(column.header);
  }
  for (const action of ACTIONS) byId("action").add(new Option(action, action));
  for (const store of new Set(data.stores.map((store) => store.name))) byId("store").add(new Option(plain(store), store));
  on("input", "#sessions form", filter);
  // Enter does not leave the page.
  on("submit", "#sessions form", () => {});
  on("click", "[data-step]", (button) => {
    first += PAGE * button.dataset.step;
    draw();
    showStart(byId("table"), button.textContent);
  });
  on("click", "[data-direction]", (button) => {
    byId("direction").value = button.dataset.direction;
    filter();
    showStart(byId("table"), "Next");
  });
  for (const title of ["Size", "Action"]) sort(columns.find((column) => column.title === title));
})();
