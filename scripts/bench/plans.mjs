// Asks a store questions, and fails unless the database answers each through an index, reading little more than a page.
import assert from "node:assert/strict";
import { postgresRepo } from "@keelson/storage-postgres";
import Database from "better-sqlite3";
import { sqliteRepo } from "keelson";
import pg from "pg";
import { PAGE, questionsOf } from "./tenant-store.mjs";

/** Runs `work` while each call of a method is first shown to `see`. */
async function watching(prototype, method, see, work) {
  const original = prototype[method];
  prototype[method] = function (...args) {
    see(this, ...args);
    return original.apply(this, args);
  };
  try {
    await work();
  } finally {
    prototype[method] = original;
  }
}

/** SQLite plans a statement once, whatever its arguments. Only a list of a prefix by activity may sort. */
export async function checkSqlitePlans(path, size) {
  const sources = new Set();
  const repo = await sqliteRepo(path);
  await watching(
    Database.prototype,
    "prepare",
    (_, source) => sources.add(source),
    async () => {
      for (const ask of Object.values(await questionsOf(repo, size))) await ask();
    },
  );
  await repo.close();
  const database = new Database(path, { readonly: true });
  const selects = [...sources].filter((source) => /^SELECT.* LIMIT /s.test(source));
  assert.ok(selects.length >= 7, "The statements of runs and list were not all seen");
  for (const source of selects) {
    const unbound = source.replace(/\?|:\w+/g, "unicode(random())");
    const maySort = /sessions_by_id.*ORDER BY active_at/s.test(source);
    for (const { detail } of database.prepare(`EXPLAIN QUERY PLAN ${unbound}`).all()) {
      const isRange = /^SEARCH .*[<>]/.test(detail);
      assert.ok(isRange || (maySort && detail.includes("TEMP B-TREE")), `${detail}, in ${source}`);
    }
  }
  database.close();
}

/** The server sends the plan of each statement, with what it did, to the connection that ran it. */
const EXPLAIN_ALL = {
  session_preload_libraries: "auto_explain",
  "auto_explain.log_min_duration": 0,
  "auto_explain.log_analyze": "on",
  "auto_explain.log_format": "json",
  "auto_explain.log_level": "notice",
};

/** PostgreSQL's plans depend on what it knows of the tables, so the rows that each question reads are counted. */
export async function checkPostgresPlans(url, size) {
  const explaining = new URL(url);
  const settings = Object.entries(EXPLAIN_ALL).map(([name, value]) => `-c ${name}=${value}`);
  explaining.searchParams.set("options", settings.join(" "));
  const plans = [];
  const keep = ({ message }) => {
    const [, plan] = message.split("plan:\n");
    if (plan) plans.push(JSON.parse(plan));
  };
  const listen = (client) => client.on("notice", keep);
  await watching(pg.Client.prototype, "connect", listen, async () => {
    const repo = await postgresRepo(explaining.href);
    try {
      for (const [name, ask] of Object.entries(await questionsOf(repo, size))) {
        plans.length = 0;
        await ask();
        const scans = plans.flatMap(({ Plan }) => scansIn(Plan));
        const read = scans.reduce((sum, { rows }) => sum + rows, 0);
        const what = `${read} rows were read for ${name}: ${JSON.stringify(scans)}`;
        assert.ok(scans.length > 0 && read <= mostRows(name, size), what);
        assert.ok(
          scans.every(({ type }) => type.startsWith("Index")),
          what,
        );
      }
    } finally {
      await repo.close();
    }
  });
}

/** A few ranges are merged for a page. A prefix may also cost what it matches. */
function mostRows(name, { sessions, runsEach }) {
  if (name.startsWith("runs") && name.includes("tenant")) return 20 * PAGE + 40 * runsEach;
  return 5 * PAGE + (/(newest|oldest).*large tenant/.test(name) ? sessions / 2 : 0);
}

function scansIn(node) {
  const below = (node.Plans ?? []).flatMap(scansIn);
  if (!node["Relation Name"] || node["Relation Name"] === "keelson_format") return below;
  const rows = Math.round(
    (node["Actual Rows"] + (node["Rows Removed by Filter"] ?? 0)) * node["Actual Loops"],
  );
  return [{ type: node["Node Type"], of: node["Index Name"] ?? node["Relation Name"], rows }, ...below];
}
