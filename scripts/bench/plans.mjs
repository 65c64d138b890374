// Asks a store questions, and fails unless the database answers each through an index, reading little more than a page.
import assert from "node:assert/strict";
import { postgresRepo } from "@keelson/storage-postgres";
import Database from "better-sqlite3";
import { sqliteRepo } from "keelson";
import pg from "pg";
import { PAGE, questionsOf } from "./tenant-store.mjs";

/** Runs `work` while each call of a method is shown to `see`, with its result. */
async function watching(prototype, method, see, work) {
  const original = prototype[method];
  prototype[method] = function (...args) {
    const result = original.apply(this, args);
    see(this, result);
    return result;
  };
  try {
    await work();
  } finally {
    prototype[method] = original;
  }
}

/**
 * SQLite plans a statement once, whatever its arguments. Only a list of a prefix by activity may sort. The other
 * statements read ranges, so the rows that they give, and one for each seek, are what a question costs.
 */
export async function checkSqlitePlans(path, size) {
  const database = new Database(path, { readonly: true });
  const statements = Object.getPrototypeOf(database.prepare("SELECT 1"));
  const sources = new Set();
  let read = 0;
  const count = ({ source }, rows) => {
    sources.add(source);
    read += rows.length || 1;
  };
  const repo = await sqliteRepo(path);
  const questions = await questionsOf(repo, size);
  await watching(statements, "all", count, () =>
    watching(statements, "iterate", count, async () => {
      for (const [name, { ask, matches }] of Object.entries(questions)) {
        read = 0;
        await ask(0);
        assert.ok(read > 0 && read <= mostRows(name, matches), `${read} rows were read for ${name}`);
      }
    }),
  ).finally(() => repo.close());
  const selects = [...sources].filter((source) => /^SELECT.* ORDER BY /s.test(source));
  assert.ok(selects.length >= 8, "The statements of runs and list were not all seen");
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
      for (const [name, { ask, matches }] of Object.entries(await questionsOf(repo, size))) {
        plans.length = 0;
        await ask(0);
        const scans = plans.flatMap(({ Plan }) => scansIn(Plan));
        const read = scans.reduce((sum, { rows }) => sum + rows, 0);
        const what = `${read} rows were read for ${name}: ${JSON.stringify(scans)}`;
        assert.ok(scans.length > 0 && read <= mostRows(name, matches), what);
        if (!/tenant|aside/.test(name))
          assert.ok(plans.length <= 2, `${plans.length} statements were run for ${name}`);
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

/** A page is merged from a few ranges, of which a prefix takes a few pages. It may also cost twice what it matches. */
function mostRows(name, matches) {
  return (/^runs.*(tenant|aside)/.test(name) ? 20 : 7) * PAGE + 2 * matches;
}

function scansIn(node) {
  const below = (node.Plans ?? []).flatMap(scansIn);
  if (!node["Relation Name"] || node["Relation Name"] === "keelson_format") return below;
  const rows = Math.round(
    (node["Actual Rows"] + (node["Rows Removed by Filter"] ?? 0)) * node["Actual Loops"],
  );
  return [{ type: node["Node Type"], of: node["Index Name"] ?? node["Relation Name"], rows }, ...below];
}
