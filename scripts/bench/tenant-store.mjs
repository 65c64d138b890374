// A store that has served many tenants for a month, and the questions that are asked of it.
// Its rows are made by the functions that the runtime uses, and committed through a session. It holds no messages.
import { createHash } from "node:crypto";
import {
  ASIDE_ROW,
  BACKGROUND_CONTEXT,
  endedRun,
  LAST_RUN_FAILED,
  PENDING_NAMESPACE,
  runRows,
  value,
  write,
} from "@keelson/session";

export const PAGE = 50;
/** How many times a question can be asked. */
export const TURNS = 21;
const SESSIONS_PER_TENANT = 10;
const BURST = 10;
const WRITERS = 4;
const DAY_MS = 86_400_000;
const END = Date.UTC(2030, 0, 31);
const SPAN_MS = 30 * DAY_MS;

/** One tenant has half of the sessions. Two have one in fifty, of which one left weeks ago. Each of the others has ten. */
function tenantOf(index) {
  if (index % 2) return "large";
  if (index % 50 === 4) return "middling";
  return index % 50 === 14 ? "gone" : `t${Math.floor(index / 2 / SESSIONS_PER_TENANT)}`;
}

function sessionId(index) {
  return `${tenantOf(index)}/${createHash("sha256").update(String(index)).digest("hex").slice(0, 16)}`;
}

/** One actor has half of all runs, and a quarter have none. Each of the other actors has some of one session's. */
function actorOf(index, turn) {
  return ["service", `user-${index}`, "service", undefined][turn % 4];
}

/** A session's runs come in bursts that are spread over the month. One run in 37 has failed, and one in 499 was aborted. */
function writesOf(index, { sessions, runsEach }) {
  const spanMs = tenantOf(index) === "gone" ? SPAN_MS / 10 : SPAN_MS;
  const runs = Array.from({ length: runsEach }, (_, turn) => {
    const number = (Math.floor(turn / BURST) * sessions + index) * BURST + (turn % BURST);
    const endedAt = END - SPAN_MS + Math.floor((number / (sessions * runsEach)) * spanMs);
    const failed = (index + turn) % 37 === 0;
    const result = {
      runId: `0190a5f0-0000-7000-8000-${String(number).padStart(12, "0")}`,
      kind: failed ? "failed" : number % 499 === 0 ? "aborted" : "completed",
      lane: "main",
      startedAt: endedAt - 4000,
      endedAt,
      actor: actorOf(index, turn),
      usage: { totalTokens: 1234, cost: { total: 0.0042 } },
      error: failed ? { code: "provider_error" } : undefined,
    };
    return endedRun(result, false);
  });
  const { runId, status, lane, startedAt, actor } = runs.at(-1);
  const marks = status === "failed" ? [write.set(LAST_RUN_FAILED, runId)] : [];
  // The last run still waits in every fifth session, and is at work in one in a hundred. Three of those are set aside.
  const open = index % 5 === 0 ? "waiting" : index % 100 === 1 ? "resumable" : undefined;
  if (open) {
    runs[runsEach - 1] = { runId, status: open, lane, startedAt, actor };
    marks[0] = write.set(value(PENDING_NAMESPACE, "lane/main"), runId);
  }
  if (open === "resumable" && index < 300)
    marks.push(write.set(value(PENDING_NAMESPACE, "aside"), END), write.set(ASIDE_ROW, END));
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

/**
 * Each question by its name. `ask(turn)` gives the items of a page, of which there must be some. Where a question can, it
 * asks for another part of the store in each turn. `matches` is how many runs or sessions its prefix lets it go through.
 */
export async function questionsOf(repo, { sessions, runsEach }) {
  const questions = {};
  const add = (name, ask, matches = 0) => {
    questions[name] = { ask, matches };
  };
  const runs = (queryAt) => async (turn) => (await repo.runs({ limit: PAGE, ...queryAt(turn) })).runs;
  const list = (queryAt) => (turn) => repo.list({ limit: PAGE, ...queryAt(turn) });
  const small = (turn) => `t${turn % Math.floor(sessions / 2 / SESSIONS_PER_TENANT)}/`;
  const day = (turn) => ({ since: END - (turn + 2) * DAY_MS, until: END - (turn + 1) * DAY_MS });

  // A cursor is where a walk has got to. These are those of walks that have come from a quarter to most of the way.
  const cursors = [];
  for (let turn = 0; turn < TURNS; turn++)
    cursors.push((await repo.runs({ until: END - (7 + 0.8 * turn) * DAY_MS, limit: 1 })).cursor);
  const byRuns = [
    ["runs", () => ({})],
    ["runs that failed", () => ({ status: "failed" })],
    ["runs that failed or were aborted", () => ({ status: ["failed", "aborted"] })],
    ["runs of a busy actor", () => ({ actor: "service" })],
    ["runs of a busy actor that failed", () => ({ actor: "service", status: "failed" })],
    ["runs of a rare actor", (turn) => ({ actor: `user-${turn}` })],
    ["runs of a large tenant", () => ({ prefix: "large/" })],
    ["runs of a small tenant", (turn) => ({ prefix: small(turn) }), SESSIONS_PER_TENANT * runsEach],
    ["runs of a middling tenant", () => ({ prefix: "middling/" }), (sessions / 50) * runsEach],
    ["runs of a tenant that left", () => ({ prefix: "gone/" }), (sessions / 50) * runsEach],
  ];
  for (const [name, queryAt, matches] of byRuns) {
    add(name, runs(queryAt), matches);
    add(
      `${name}, deep`,
      runs((turn) => ({ ...queryAt(turn), cursor: cursors[turn] })),
      matches,
    );
  }
  add(
    "runs of a small tenant that failed",
    runs((turn) => ({ prefix: small(turn), status: "failed" })),
  );
  add(
    "runs that wait",
    runs(() => ({ status: "waiting" })),
  );
  add(
    "runs that are set aside",
    runs(() => ({ status: "set_aside" })),
  );
  add("runs of one day", runs(day));
  add(
    "runs of one day that failed",
    runs((turn) => ({ ...day(turn), status: "failed" })),
  );

  for (const order of ["id", "newest", "oldest"]) {
    const name = order === "id" ? "list by id" : `list ${order} first`;
    const all = await repo.list({ order });
    const deep = (turn) => all[Math.floor(sessions * (0.25 + (0.6 * turn) / TURNS))];
    add(
      name,
      list(() => ({ order })),
    );
    add(
      `${name}, deep`,
      list((turn) => ({ order, cursor: deep(turn) })),
    );
    add(
      `${name}, waiting`,
      list(() => ({ order, status: "waiting" })),
    );
    add(
      `${name}, failed`,
      list(() => ({ order, lastRunFailed: true })),
    );
    add(
      `${name}, a small tenant`,
      list((turn) => ({ order, prefix: small(turn) })),
    );
    add(
      `${name}, a large tenant`,
      list(() => ({ order, prefix: "large/" })),
      order === "id" ? 0 : sessions / 2,
    );
    if (order !== "oldest") continue;
    add(
      `${name}, idle for long`,
      list((turn) => ({ order, pending: false, activeBefore: deep(turn).activeAt })),
    );
  }
  return questions;
}
