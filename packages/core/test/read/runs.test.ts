import { addresses, readOperations } from "@keelson/core/internal";
import { listRuns, readSubagents, readTotalUsage } from "@keelson/core/read";
import { BACKGROUND_CONTEXT, InvalidInput } from "@keelson/session";
import { describe, expect, test, vi } from "vitest";
import {
  among,
  call,
  charge,
  delegation,
  ended,
  GONE,
  lane,
  MIB,
  open,
  pinned,
  prompt,
  sessionOf,
  set,
  usage,
} from "../records.ts";

/** So many writes that following links is cheaper than a scan, for pages of up to four runs. */
const padding = () => Array.from({ length: 801 }, () => set(addresses.endpoint("x"), true));
const last = (runId) => ({ lastResult: { runId } });

async function pagesOf(session, limit) {
  const after = (cursor) => listRuns(session, { lane: "main", cursor, limit }, BACKGROUND_CONTEXT);
  const pages = [await after(undefined)];
  while (pages.at(-1).cursor && pages.length < 9) pages.push(await after(pages.at(-1).cursor));
  return pages.map(({ runs }) => runs.map(({ runId }) => runId).join(" "));
}

// The ids are in no order, and one is the start of another.
const IDS = ["c", "a1", "d", "a"];
const history = (firstLinked, fields = {}) =>
  IDS.flatMap((id, index) => [
    ended(id, { previousId: index < firstLinked ? undefined : (IDS[index - 1] ?? null), ...fields }),
    ended(`other-${id}`, { lane: "other" }),
  ]);

describe.each([
  ["a short session", history(0)],
  ["a long session", [padding, ...history(0)]],
  ["a long session of format 1", [padding, ...history(4)]],
  ["a long session that began in format 1", [padding, ...history(2)]],
])("the runs of %s", (_, records) => {
  test("come newest first, and only the last page has no cursor", async () => {
    const session = await sessionOf([...records, lane("main", last("a"))]);
    expect(await pagesOf(session, 1)).toEqual(["a", "d", "a1", "c"]);
    expect(await pagesOf(session, 3)).toEqual(["a d a1", "c"]);
    expect(await pagesOf(session, 4)).toEqual(["a d a1 c"]);
  });

  test("start with the open one", async () => {
    const session = await sessionOf([...records, open({}, {}, "main", last("a"))]);
    expect(await pagesOf(session, 1)).toEqual(["run", "a", "d", "a1", "c"]);
    expect(await pagesOf(session, 2)).toEqual(["run a", "d a1", "c"]);
  });

  test("are not read for a caller who has gone", async () => {
    const session = await sessionOf([...records, lane("main", last("a"))]);
    await expect(listRuns(session, { lane: "main", limit: 1 }, GONE)).rejects.toBe(GONE.abortSignal.reason);
  });
});

describe("a list of runs", () => {
  test("has each at a glance, with the tokens that have no price", async () => {
    const end = {
      actor: "ada",
      kind: "failed",
      error: { code: "x", message: "No" },
      startedAt: 1,
      endedAt: 2,
      usage: usage(9, 1),
    };
    const tally = { turns: 1, reminders: 0, usage: usage(5), unpricedTokens: 5 };
    const session = await sessionOf([
      ended("a", end),
      open({ tally }, { actor: "bob", startedAt: 3 }, "main", last("a")),
    ]);
    const common = { operation: "run", lane: "main" };
    expect(await listRuns(session, { lane: "main", limit: 5 }, BACKGROUND_CONTEXT)).toEqual({
      runs: [
        {
          ...common,
          runId: "run",
          kind: "open",
          actor: "bob",
          startedAt: 3,
          usage: usage(5),
          unpricedTokens: 5,
        },
        { ...common, runId: "a", ...end },
      ],
    });
  });

  test.each([
    ["does not exist", [], [""]],
    ["has run nothing", [lane("main")], [""]],
    ["is at its first run", [open({})], ["run"]],
  ])("has one page for a lane that %s", async (_, records, pages) => {
    expect(await pagesOf(await sessionOf(records), 1)).toEqual(pages);
  });

  test.each([
    ["scans a short session", [], 1],
    ["follows the links of a long one", [padding], 0],
  ])("%s, and ends a page with the error that fills it", async (_, records, scans) => {
    const error = { code: "x", message: "x".repeat(4 * MIB) };
    const session = await sessionOf([...records, ...history(0, { error }), lane("main", last("a"))]);
    const walks = vi.spyOn(session, "walkValues");
    await listRuns(session, { lane: "main", limit: 4 }, BACKGROUND_CONTEXT);
    expect(walks).toHaveBeenCalledTimes(scans);
    expect(await pagesOf(session, 4)).toEqual(["a d", "a1 c"]);
  });

  test.each(["unknown", "other-a"])("refuses the cursor %s", async (cursor) => {
    const session = await sessionOf([...history(0), lane("main", last("a"))]);
    await expect(listRuns(session, { lane: "main", cursor, limit: 1 }, BACKGROUND_CONTEXT)).rejects.toEqual(
      new InvalidInput("The cursor names no run of this lane. Pass the cursor of the page before."),
    );
  });

  test("tells of a link that leads nowhere", async () => {
    const session = await sessionOf([padding, ended("a", { previousId: "lost" }), lane("main", last("a"))]);
    await expect(pagesOf(session, 2)).rejects.toThrow(
      'Lane "main" is corrupt: keelson.result/lost is missing.',
    );
  });
});

test("a session's total is the sum of all its rows", async () => {
  const session = await sessionOf([
    charge(1, { usage: usage(3, 0.5) }),
    charge(2, { lane: "other", usage: usage(4, 2) }),
  ]);
  expect(await readTotalUsage(session, BACKGROUND_CONTEXT)).toEqual({ totalTokens: 7, costUsd: 2.5 });
});

describe("a subagent", () => {
  async function subagentsOf(records, calls) {
    const session = await sessionOf(records);
    return readSubagents(
      session,
      { operations: await readOperations(session), now: 0, calls },
      BACKGROUND_CONTEXT,
    );
  }
  const named = {
    name: "helper",
    task: "Look it up",
    lane: "helper/a",
    runId: "a",
    invocationId: "a",
    startedAt: 20,
  };
  const parent = { lane: "main", runId: "run" };
  const task = [prompt("task", 20, "Look it up"), prompt("more", 21)];
  const pins = { pins: { profile: "helper" } };
  const waiting = {
    ...among(call("x", "awaiting_approval")),
    tally: { turns: 1, reminders: 0, usage: usage(5, 1) },
  };
  const atWork = (meta) =>
    open(
      waiting,
      {
        id: "a",
        startedAt: 20,
        parent: { lane: "main", invocationId: "a" },
        promptEntryIds: ["task"],
        ...meta,
      },
      "helper/a",
      pins,
    );
  const WAITING = { status: "waiting", tokens: 5, costUsd: 1 };
  const END = { status: "failed", endedAt: 30, tokens: 5, costUsd: 1 };
  const end = (fields) =>
    ended("a", { kind: "failed", startedAt: 20, endedAt: 30, usage: usage(5, 1), ...fields });
  const NOTHING = { tokens: 0, costUsd: 0 };

  test.each([
    [
      "has ended",
      [delegation("a"), set(addresses.delegationEnd("a"), END), pinned("helper/a"), end()],
      { parent, ...END },
    ],
    ["is open", [delegation("a"), atWork()], { parent, ...WAITING }],
    ["began after the open runs were read", [delegation("a")], { parent, status: "resumable", ...NOTHING }],
    ["ended in format 1", [...task, pinned("helper/a"), end()], END],
    ["ended in format 1 with no entry", [pinned("helper/a"), end()], { ...END, task: "" }],
    ["is open in format 1", [open({}), ...task, atWork()], { parent, ...WAITING }],
    [
      "is open in format 1 with no prompt and no caller",
      [atWork({ promptEntryIds: undefined })],
      { ...WAITING, task: "" },
    ],
    ["was copied by a fork", [...task, lane("helper/a", pins)], { status: "unknown", ...NOTHING }],
    [
      "was copied by a fork, and whose lane has a new run",
      [...task, atWork({ id: "new" })],
      { status: "unknown", ...NOTHING },
    ],
  ])("that %s is listed, if its call is asked for", async (_, records, standing) => {
    expect(await subagentsOf(records)).toEqual([{ ...named, ...standing }]);
    expect(await subagentsOf(records, new Set(["a"]))).toEqual([{ ...named, ...standing }]);
    expect(await subagentsOf(records, new Set(["b"]))).toEqual([]);
  });

  test("is not seen in a lane that is empty, or is not named after its profile", async () => {
    const others = [lane("reader/b", pins), lane("helper/", pins), lane("undefined/c")];
    expect(await subagentsOf([pinned("helper/a"), ...task, ...others])).toEqual([]);
  });

  test("is listed before those that began later", async () => {
    const records = [
      delegation("a", { startedAt: 2 }),
      delegation("b", { startedAt: 3 }),
      delegation("c", { startedAt: 1 }),
    ];
    expect((await subagentsOf(records)).map(({ runId }) => runId)).toEqual(["c", "a", "b"]);
  });
});
