import {
  ASIDE_ROW,
  compareKeys,
  completeUsage,
  memoryRepo,
  memoryStore,
  Repo,
  runRows,
  write,
} from "@keelson/session";
import { expect, test } from "vitest";

const STATUSES = ["resumable", "waiting", "aborting", "completed", "failed", "aborted"];
const ACTORS = [undefined, "ann", "ann/failed", 'ann"', "é😀"];
const SESSIONS = ["a", "a/1", "a/2", "ab", "b/é", "b/😀", "c"];

function seeded(seed) {
  let state = seed;
  const below = (count) => {
    state = (state * 48271) % 2147483647;
    return state % count;
  };
  return { below, pick: (items) => items[below(items.length)] };
}

async function store(repo, sessionId, runs) {
  const session = await repo.open(sessionId, { create: true });
  await session.commit(runs.flatMap(runRows));
  await session.close();
}

async function allPages(repo, query) {
  const pages = [await repo.runs(query)];
  while (pages.at(-1).cursor) pages.push(await repo.runs({ ...query, cursor: pages.at(-1).cursor }));
  return pages.map(({ runs }) => runs);
}

const timeOf = ({ startedAt, endedAt }) => endedAt ?? startedAt;

test("the pages of any query hold exactly its runs, newest first", async () => {
  const { below, pick } = seeded(7);
  const repo = memoryRepo();
  const all = [];
  for (const sessionId of SESSIONS) {
    // Few times and shared ids, so that pages end among runs that only their session tells apart.
    const runs = Array.from({ length: 60 }, (_, index) => {
      const status = pick(STATUSES);
      const endedAt = STATUSES.indexOf(status) > 2 ? 5 + below(5) : undefined;
      return {
        runId: `r/é${index}`,
        status,
        lane: "main",
        startedAt: below(6),
        endedAt,
        actor: pick(ACTORS),
      };
    });
    await store(repo, sessionId, runs);
    all.push(...runs.map((run) => ({ sessionId, ...run })));
  }
  all.sort(
    (a, b) => timeOf(b) - timeOf(a) || compareKeys(b.runId, a.runId) || compareKeys(b.sessionId, a.sessionId),
  );
  for (let round = 0; round < 80; round++) {
    const query = {
      status: pick([undefined, pick(STATUSES), [pick(STATUSES), pick(STATUSES)]]),
      since: pick([undefined, below(6), new Date(below(6))]),
      until: pick([undefined, 5 + below(6)]),
      actor: pick([undefined, ...ACTORS]),
      prefix: pick([undefined, "", "a", "a/", "b/😀", "none"]),
      limit: pick([3, 7, 50]),
    };
    const { status = STATUSES, since = 0, until = 99, actor, prefix = "", limit } = query;
    const wanted = all
      .filter((run) => [status].flat().includes(run.status) && timeOf(run) >= since && timeOf(run) < until)
      .filter((run) => run.sessionId.startsWith(prefix) && (actor === undefined || run.actor === actor));
    const pages = await allPages(repo, query);
    expect(pages.flat(), JSON.stringify(query)).toEqual(wanted);
    expect(pages).toHaveLength(Math.max(Math.ceil(wanted.length / limit), 1));
  }
});

/** A repo, and a way to get the end of a page's first run with the number of rows that the page took. */
function counting() {
  const inner = memoryStore();
  let rowsRead = 0;
  const scanIndex = async (query) => {
    const rows = await inner.scanIndex(query);
    rowsRead += rows.length;
    return rows;
  };
  const repo = new Repo({ ...inner, scanIndex });
  const cost = async (query) => {
    rowsRead = 0;
    const { runs: found } = await repo.runs({ limit: 10, ...query });
    return [found[0]?.endedAt, rowsRead];
  };
  return { repo, cost };
}

test("a page reads few rows, whether its prefix has few of the store's runs or most of them", async () => {
  const { repo, cost } = counting();
  const runs = (count, from) =>
    Array.from({ length: count }, (_, index) => ({
      runId: `${index}`,
      status: "failed",
      lane: "main",
      startedAt: 0,
      endedAt: from + index,
    }));
  await store(repo, "small/1", runs(600, 0));
  await store(repo, "large/1", runs(8000, 1000));
  expect(await cost({})).toEqual([8999, 11]);
  expect(await cost({ prefix: "large/", until: 5000 })).toEqual([4999, 11]);
  expect(await cost({ prefix: "small/" })).toEqual([599, 11 + 22 + 500]);
  expect(await cost({ prefix: "none/" })).toEqual([undefined, 11]);
  expect(await cost({ status: "completed" })).toEqual([undefined, 0]);
});

test("sessions that are set aside cost nothing to a search for ended runs, and little to another tenant's", async () => {
  const { repo, cost } = counting();
  const open = { runId: "r", status: "resumable", lane: "main", startedAt: 1 };
  for (const id of ["own/", ...Array.from({ length: 400 }, (_, index) => `other/${index}`)]) {
    const session = await repo.create({ id });
    await session.commit([write.set(ASIDE_ROW, 1), ...(id === "own/" ? runRows(open) : [])]);
  }
  expect(await cost({ status: "failed" })).toEqual([undefined, 0]);
  expect(await cost({ prefix: "own/" })).toEqual([undefined, 100 + 1 + 1]);
  for (const prefix of ["own/", ""])
    expect((await repo.runs({ prefix })).runs).toMatchObject([{ status: "set_aside" }]);
});

test("a page does not go through a prefix's old runs, nor through other open runs for those that are set aside", async () => {
  const { repo, cost } = counting();
  const runs = (count, status, from) =>
    Array.from({ length: count }, (_, index) => ({
      runId: `${index}`,
      status,
      lane: "main",
      startedAt: from + index,
      endedAt: status === "failed" ? from + index : undefined,
    }));
  await store(repo, "old/1", runs(5000, "failed", 0));
  await store(repo, "busy", runs(8000, "waiting", 9000));
  for (const id of ["a", "ab", "c"]) {
    const session = await repo.create({ id });
    await session.commit([write.set(ASIDE_ROW, 1), ...runs(1, "resumable", 0).flatMap(runRows)]);
  }
  expect(await cost({ prefix: "old/" })).toEqual([4999, 3 + 11 + 500 + 22]);
  expect(await cost({ status: "set_aside" })).toEqual([undefined, 3 + 11 + 2 + 22 + 1]);
  expect((await repo.runs({ status: "set_aside" })).runs.map((run) => run.sessionId)).toEqual([
    "c",
    "ab",
    "a",
  ]);
});

test("an import of format 1 brings what the application recorded, also from a session that had no harness", async () => {
  const repo = memoryRepo();
  const usage = completeUsage({ input: 5 });
  const row = { id: "u", timestamp: 1, lane: "main", source: "application", usage };
  await repo.import("s", [{ type: "usage", seq: 1, row }]);
  expect((await repo.spend()).total).toEqual(usage);
});

test.each([
  ["runs", { status: "running" }, "status is running. Use one of resumable"],
  ["runs", { status: [undefined] }, "status is null"],
  ["runs", { limit: 0 }, "from 1 to 1000"],
  ["runs", { limit: 1001 }, "from 1 to 1000"],
  ["runs", { cursor: "nonsense" }, "cursor is not one that runs gave"],
  ["runs", { cursor: 5 }, "cursor is not one that runs gave"],
  ["runs", { tenant: "a" }, '"tenant" is not an option of runs'],
  ["runs", { since: "yesterday" }, "since is not a time"],
  ["spend", { until: new Date(Number.NaN) }, "until is not a time"],
  ["spend", { since: 2, until: 1 }, "since is after until"],
  ["spend", { actor: null }, "actor is null"],
  ["spend", { prefix: 7 }, "prefix is number"],
  ["spend", { groupBy: "lane" }, "Use one of day, hour, model, actor, session"],
])("%s refuses %j", async (method, query, message) => {
  await expect(memoryRepo()[method](query)).rejects.toMatchObject({
    name: "InvalidInput",
    message: expect.stringContaining(message),
  });
});
