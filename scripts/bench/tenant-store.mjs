// A store that has served many tenants for a month, and the questions that are asked of it.
// Its rows are made by the functions that the runtime uses, and committed through a session. It holds no messages.
import { createHash } from "node:crypto";
import {
  BACKGROUND_CONTEXT,
  endedRun,
  LAST_RUN_FAILED,
  PENDING_NAMESPACE,
  runRows,
  value,
  write,
} from "@keelson/session";

export const PAGE = 50;
const SESSIONS_PER_TENANT = 10;
const ACTORS = 200;
const BURST = 10;
const WRITERS = 4;
const DAY_MS = 86_400_000;
const END = Date.UTC(2030, 0, 31);
const SPAN_MS = 30 * DAY_MS;

/** One tenant has half of the sessions, and each of the others has ten. */
function sessionId(index) {
  const tenant = index % 2 ? "large" : `t${Math.floor(index / 2 / SESSIONS_PER_TENANT)}`;
  return `${tenant}/${createHash("sha256").update(String(index)).digest("hex").slice(0, 16)}`;
}

/** A session's runs come in bursts that are spread over the month. One run in 37 has failed. */
function writesOf(index, { sessions, runsEach }) {
  const runs = Array.from({ length: runsEach }, (_, turn) => {
    const number = (Math.floor(turn / BURST) * sessions + index) * BURST + (turn % BURST);
    const endedAt = END - SPAN_MS + Math.floor((number / (sessions * runsEach)) * SPAN_MS);
    const failed = (index + turn) % 37 === 0;
    const result = {
      runId: `0190a5f0-0000-7000-8000-${String(number).padStart(12, "0")}`,
      kind: failed ? "failed" : "completed",
      lane: "main",
      startedAt: endedAt - 4000,
      endedAt,
      actor: `user-${index % ACTORS}`,
      usage: { totalTokens: 1234, cost: { total: 0.0042 } },
      error: failed ? { code: "provider_error" } : undefined,
    };
    return endedRun(result, false);
  });
  const { runId, status, lane, startedAt, actor } = runs.at(-1);
  const marks = status === "failed" ? [write.set(LAST_RUN_FAILED, runId)] : [];
  // In every fifth session the last run still waits.
  if (index % 5 === 0) {
    runs[runsEach - 1] = { runId, status: "waiting", lane, startedAt, actor };
    marks[0] = write.set(value(PENDING_NAMESPACE, "lane/main"), runId);
  }
  return [...runs.flatMap(runRows), ...marks, write.set(value("bench.ticket"), index)];
}

/** Fills an empty store with `sessions` sessions of `runsEach` runs. */
export async function fill(repo, size) {
  let next = 0;
  async function work() {
    while (next < size.sessions) {
      const index = next++;
      const session = await repo.create({ id: sessionId(index) });
      await session.mutate((commit) => commit(writesOf(index, size), BACKGROUND_CONTEXT));
      await session.close();
    }
  }
  await Promise.all(Array.from({ length: WRITERS }, work));
}

/** Each question by its name. It gives the items of a page, of which there must be some. */
export async function questionsOf(repo, { sessions }) {
  const runs = (query) => async () => (await repo.runs({ limit: PAGE, ...query })).runs;
  const list = (query) => () => repo.list({ limit: PAGE, ...query });
  // A cursor is where a walk has got to. These are those of walks that have come most of the way.
  const { cursor } = await repo.runs({ until: END - 25 * DAY_MS, limit: 1 });
  const deep = async (order) => (await repo.list({ order, limit: Math.floor(sessions * 0.6) })).at(-1);
  const yesterday = { since: END - 2 * DAY_MS, until: END - DAY_MS };
  const byRuns = {
    runs: {},
    "runs that failed": { status: "failed" },
    "runs of an actor": { actor: "user-7" },
    "runs of a small tenant": { prefix: "t3/" },
    "runs of a large tenant": { prefix: "large/" },
  };
  const questions = {
    "runs that wait": runs({ status: "waiting" }),
    "runs of one day": runs(yesterday),
    "runs of one day that failed": runs({ ...yesterday, status: "failed" }),
    "runs of a small tenant that failed": runs({ prefix: "t3/", status: "failed" }),
  };
  for (const [name, query] of Object.entries(byRuns)) {
    questions[name] = runs(query);
    questions[`${name}, deep`] = runs({ ...query, cursor });
  }
  for (const order of ["id", "newest", "oldest"]) {
    const name = order === "id" ? "list by id" : `list ${order} first`;
    questions[name] = list({ order });
    questions[`${name}, deep`] = list({ order, cursor: await deep(order) });
    questions[`${name}, waiting`] = list({ order, status: "waiting" });
    questions[`${name}, failed`] = list({ order, lastRunFailed: true });
    questions[`${name}, a small tenant`] = list({ order, prefix: "t3/" });
    questions[`${name}, a large tenant`] = list({ order, prefix: "large/" });
  }
  questions["list oldest first, idle for long"] = list({
    order: "oldest",
    pending: false,
    activeBefore: (await deep("oldest")).activeAt,
  });
  return questions;
}
