// 32 clients send 40 requests each, one in ten a mutation, while 64 others connect and say nothing.
const assert = require("node:assert/strict");
const net = require("node:net");

const [site, token] = process.env.LINK.split("/#token=");
const stores = ["zuno", "hermes", "opencode", "codex", "claude-code", "wave"];
const statuses = {};

async function call(path, body) {
  const headers = { authorization: `Bearer ${token}` };
  const response = await fetch(site + path, { headers, ...(body && { method: "POST", body: JSON.stringify(body) }) });
  const text = await response.text();
  statuses[response.status] = (statuses[response.status] ?? 0) + 1;
  assert.ok([200, 404].includes(response.status), `${path}: ${response.status} ${text}`);
  return text;
}

async function client(_, number) {
  for (let turn = 0; turn < 40; turn++) {
    const prune = { olderThan: 400 - 9 * turn, allProjects: true, store: stores[(number + turn) % stores.length] };
    const sort = (number + turn) % 20;
    if (sort === 0) await call("/api/apply", { plan: JSON.parse(await call("/api/plan")).plan, apply: true, overLimit: true });
    else if (sort === 1) await call("/api/session/prune", { ...prune, action: "delete", apply: true });
    else await call({ 2: "/", 3: "/api/trash" }[sort] ?? `/api/session/prune?${new URLSearchParams(prune)}`);
  }
}

const hungUp = () => new Promise((done) => net.connect(new URL(site).port, "127.0.0.1").resume().on("close", done));
const [started, silent] = [Date.now(), Array.from({ length: 64 }, hungUp)];
Promise.all(Array.from({ length: 32 }, client)).then(async () => {
  console.log("Statuses", statuses, `in ${Date.now() - started} ms`);
  await Promise.all(silent);
});
