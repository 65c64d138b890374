// Checks with real processes that a session which kills its host is set aside, and that a healthy one never is.
// An argument runs only the trials whose name holds it.
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { AgentHarness, jsonlRepo, sqliteRepo, unwrap } from "keelson";
import { scriptedModels } from "keelson/testing";
import { startPostgres } from "../postgres.mjs";
import { killAtRandom, outlastKillers } from "./poison-trials.mjs";

const PLACES = [
  "agent",
  "onOpen",
  "before_drive",
  "before_request",
  "after_response",
  "after_tool",
  "tool",
  "unsafe tool",
  "turn_end",
  "onResult",
];
const at = (place, more) => ({ healthy: 20, killers: { "healthy-5x": place }, ...more });
const two = { "healthy-3x": "before_request", "healthy-5x": "tool" };
const TRIALS = [
  // A run must have more turns than there are starts, or one that kills at each turn's end gets through them all.
  ...PLACES.map((place) => [`sqlite, ${place}`, at(place, { turns: place === "turn_end" ? 12 : 2 })]),
  ...["exit", "throw", "heap"].map((how) => [`sqlite, by ${how}`, at("after_response", { how })]),
  ["sqlite, a history larger than the heap", at("history", { how: "heap" })],
  ["sqlite, an idle history larger than the heap", at("idle history", { how: "heap" })],
  ["jsonl, an idle history larger than the heap", at("idle history", { how: "heap" })],
  ["jsonl, after_response", at("after_response")],
  ["sqlite, 150 busy", at("tool", { healthy: 150, turns: 5, stepMs: 200 })],
  ["sqlite, 60 in long tools", at("tool", { healthy: 60, longTools: true })],
  ["sqlite, two killers", { healthy: 100, killers: two, maxStarts: 11 }],
  ...["agent", "after_response", "onResult"].map((place) => [`cluster, ${place}`, at(place)]),
  ["cluster, 150 busy", at("tool", { healthy: 150, turns: 5, stepMs: 200 })],
  ["cluster, 60 in long tools", at("tool", { healthy: 60, longTools: true })],
  ["cluster, three workers", at("after_response", { healthy: 60, workers: 3, turns: 5, stepMs: 200 })],
  ["cluster, two killers", { healthy: 20, killers: two, maxStarts: 11 }],
  ["sqlite, 50 random kills", { kills: 50, seed: 1, maxLifeMs: 1000 }],
  ["sqlite, 50 quick random kills", { kills: 50, seed: 2, maxLifeMs: 450, stepMs: 100 }],
  ["cluster, 50 random kills", { kills: 50, seed: 3, maxLifeMs: 2000 }],
].filter(([name]) => name.includes(process.argv[2] ?? ""));

/** Stores 200 MB of text, and leaves a run open behind it unless the session is to be idle. */
async function storeLargeHistory(repo, id, isIdle) {
  const options = { models: scriptedModels([]), limits: { maxHistoryBytes: Number.POSITIVE_INFINITY } };
  const { harness } = await AgentHarness.create({ ...options, session: await repo.create({ id }) });
  for (let index = 0; index < 200; index++) await harness.appendMessage(`${index}`.padEnd(1e6, "x"));
  if (!isIdle) unwrap(await harness.send("before", { drive: false }));
  await repo.close();
}

const directory = mkdtempSync(join(tmpdir(), "keelson-poison-"));
const postgres = TRIALS.some(([name]) => name.startsWith("cluster"))
  ? await startPostgres({ fsync: "off" })
  : undefined;
try {
  for (const [index, [name, { maxStarts = 7, ...trial }]] of TRIALS.entries()) {
    const [backend] = name.split(",");
    const store =
      backend === "cluster" ? `${postgres.url}?schema=trial_${index}` : join(directory, `${index}`);
    for (const [id, place] of Object.entries(trial.killers ?? {})) {
      const open = backend === "jsonl" ? jsonlRepo : sqliteRepo;
      if (place.endsWith("history")) await storeLargeHistory(await open(store), id, place === "idle history");
    }
    const {
      starts = 0,
      completed,
      errors,
    } = await (trial.kills ? killAtRandom : outlastKillers)({ ...trial, backend, store });
    const told = errors.map(({ id, error }) => `${id}: ${error}`).sort();
    const expected = Object.keys(trial.killers ?? {}).map((id) => `${id}: SessionSetAside`);
    const passed = starts <= maxStarts && completed === (trial.healthy ?? 1) && `${told}` === `${expected}`;
    if (!passed) process.exitCode = 1;
    const took = starts > 0 ? `${starts} starts, ` : "";
    console.log(`${passed ? "ok  " : "FAIL"} ${name}: ${took}${completed} completed, errors [${told}]`);
  }
} finally {
  await postgres?.remove();
  rmSync(directory, { recursive: true, force: true });
}
