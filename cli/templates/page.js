// The table of sessions. Rows are data, and only one page of them is ever in the document.
// Where the page has an element `#explanation`, each title is a button that sends a `session` event to it.
(() => {
  "use strict";
  const PAGE = 50;
  const ACTIONS = ["keep", "archive", "trash", "delete"];
  const byId = (id) => document.getElementById(id);
  const data = JSON.parse(byId("rows").textContent);
  const rows = data.rows.map(([store, id, title, project, action, rule, reason, updated, bytes, next, before]) => ({
    store, id, title, project, action, rule, reason, updated, bytes, next, before,
  }));

  // Ids and paths are exact in the data, so their control characters are cleared where they are shown.
  const plain = (text) => text.replace(/[\p{Cc}\p{Bidi_Control}\u2028\u2029]/gu, " ");
  const element = (tag, className, ...children) => {
    const made = Object.assign(document.createElement(tag), { className });
    made.append(...children.map((child) => (typeof child === "string" ? plain(child) : child)));
    return made;
  };
  const size = (bytes) => {
    const unit = Math.max(0, Math.floor(Math.log2(bytes) / 10));
    return unit ? `${(bytes / 1024 ** unit).toFixed(1)} ${"KMGTPE"[unit - 1]}iB` : `${bytes} B`;
  };
  const badge = (fate) => element("span", fate.split(/\W/)[0], fate);
  const name = (row) => {
    if (!byId("explanation")) return row.title || row.id;
    const button = element("button", "", row.title || row.id);
    const detail = { id: row.id, ...data.stores[row.store] };
    button.addEventListener("click", () => byId("explanation").dispatchEvent(new CustomEvent("session", { detail })));
    return button;
  };
  const small = (text) => element("small", "", text);
  const rank = (fate) => ACTIONS.indexOf(fate.split(/\W/)[0]);

  // `key` is what a column sorts by, and `show` gives its cell where that differs.
  const columns = [
    { title: "Session", style: "text", key: (row) => (row.title || row.id).toLowerCase(), show: (row) => [name(row), small(row.title && row.id)] },
    { title: "Was", key: (row) => rank(row.before), show: (row) => [badge(row.before)], hidden: !rows[0]?.before },
    { title: "Action", key: (row) => rank(row.action), show: (row) => [badge(row.action)], descending: true },
    { title: "Size", style: "number", key: (row) => row.bytes ?? -1, show: (row) => [row.bytes === null ? "" : size(row.bytes)], descending: true },
    { title: "Last used", key: (row) => row.updated },
    { title: "Store", key: (row) => data.stores[row.store].name },
    { title: "Project", style: "text", key: (row) => row.project },
    { title: "Why", style: "text", key: (row) => row.rule, show: (row) => [row.reason, small(row.rule)] },
    { title: "Next", key: (row) => row.next || "~", show: (row) => [row.next.slice(11), small(row.next.slice(0, 10))], hidden: rows[0]?.before },
  ].filter((column) => !column.hidden);

  let matching = rows;
  let first = 0;

  function draw() {
    const cell = (row, { style = "", key, show }) => element("td", style, ...(show ? show(row) : [key(row)]));
    const page = matching.slice(first, first + PAGE);
    const lines = page.map((row) => element("tr", "", ...columns.map((column) => cell(row, column))));
    document.querySelector("#sessions tbody").replaceChildren(...lines);
    const [from, to, of] = [first + 1, first + page.length, matching.length].map((count) => count.toLocaleString("en"));
    byId("shown").textContent = page.length ? `${from} to ${to} of ${of}` : "No sessions";
    byId("previous").disabled = first === 0;
    byId("next").disabled = first + PAGE >= matching.length;
  }

  function filter() {
    const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
    const [action, store] = [byId("action").value, byId("store").value];
    const text = (row) => (row.text ??= [row.title, row.id, row.project, row.rule, row.reason].join("\n").toLowerCase());
    matching = rows.filter((row) =>
      row.action.startsWith(action) &&
      (!store || data.stores[row.store].name === store) &&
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
    document.querySelector("#sessions thead tr").append(column.header);
  }
  for (const action of ACTIONS) byId("action").add(new Option(action, action));
  for (const store of new Set(data.stores.map((store) => store.name))) byId("store").add(new Option(plain(store), store));
  for (const id of ["search", "action", "store"]) byId(id).addEventListener("input", filter);
  for (const [id, step] of [["previous", -PAGE], ["next", PAGE]]) {
    byId(id).addEventListener("click", () => {
      first += step;
      draw();
    });
  }
  for (const title of ["Size", "Action"]) sort(columns.find((column) => column.title === title));
})();
