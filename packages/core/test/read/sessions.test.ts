import { SET_ASIDE } from "@keelson/core/internal";
import {
  approvalsOf,
  readEntries,
  readLanes,
  readStanding,
  readTree,
  sessionStatus,
  toBranches,
  viewSession,
  waitsOfLanes,
} from "@keelson/core/read";
import { BACKGROUND_CONTEXT, entryLabel } from "@keelson/session";
import { describe, expect, test } from "vitest";
import { among, call, ended, GONE, lane, MIB, open, prompt, repoOf, sessionOf, set } from "../records.ts";

const approval = (invocationId, fields) => ({
  kind: "approval",
  invocationId,
  toolName: "pay",
  args: { sum: 5 },
  ...fields,
});

describe("a session's lanes", () => {
  const records = [
    lane("a"),
    prompt("tip", 1),
    ended("old"),
    lane("b", { lastResult: { runId: "old" } }),
    open(among(call("x", "awaiting_approval")), {}, "c"),
  ];
  const idle = [
    { name: "a", tipId: null, status: "idle", waits: [] },
    { name: "b", tipId: "tip", status: "idle", waits: [], lastOperationId: "old" },
  ];
  const busy = {
    name: "c",
    tipId: "tip",
    status: "waiting",
    waits: [approval("x")],
    operation: expect.objectContaining({ inbox: [] }),
  };
  const main = { name: "main", tipId: "tip", status: "idle", waits: [] };
  const setAside = { at: 1, exits: 3, reason: "It killed three processes." };
  const aside = { status: "set_aside", setAside };

  test.each([
    ["come with main first", [...records, lane("main")], [main, ...idle, busy]],
    [
      "say that it is set aside, if they are main or open",
      [...records, lane("main"), set(SET_ASIDE, setAside)],
      [{ ...main, ...aside }, ...idle, { ...busy, ...aside }],
    ],
    [
      "include main if it was set aside before it had any",
      [set(SET_ASIDE, setAside)],
      [{ ...main, tipId: null, ...aside }],
    ],
    ["are none if it is new", [], []],
  ])("%s", async (_, stored, lanes) => {
    expect(await readLanes(await sessionOf(stored), 0)).toEqual(lanes);
  });

  test("show a subagent's wait once, with its own lane", () => {
    const lanes = [
      {
        name: "main",
        waits: [approval("a"), { kind: "child", lane: "helper" }, approval("b", { lane: "helper" })],
      },
      { name: "helper", waits: [approval("b")] },
    ];
    expect(waitsOfLanes(lanes)).toEqual([approval("a", { lane: "main" }), approval("b", { lane: "helper" })]);
    expect(approvalsOf([...lanes, {}])).toEqual(["a", "b"].map((id) => approval(id, { kind: undefined })));
  });
});

describe("a session's status", () => {
  const ORDER = ["idle", "resumable", "running", "aborting", "waiting", "blocked", "set_aside"];

  test.each(ORDER)("is %s if no lane needs a person more", (status) => {
    const lanes = ORDER.slice(0, ORDER.indexOf(status) + 1).map((each) => ({ status: each }));
    expect(sessionStatus(lanes)).toBe(status);
  });

  test.each([
    ["idle", { status: "idle", lanes: [] }],
    ["waiting", { status: "waiting", lanes: [] }],
    ["resumable", { status: "blocked", lanes: [{ name: "s", status: "blocked" }] }],
    ["set_aside", { status: "blocked", lanes: [{ name: "s", status: "blocked" }] }],
  ])("is read from its lanes only if a list's cannot say all: %s", async (status, standing) => {
    expect(await readStanding({ id: "s", status }, async (name) => [{ name, status: "blocked" }])).toEqual(
      standing,
    );
  });

  test("is unreadable if its lanes are", async () => {
    const error = new Error("Damaged");
    const standing = await readStanding({ id: "s", status: "resumable" }, () => Promise.reject(error));
    expect(standing).toEqual({ status: "unreadable", lanes: [], error });
  });
});

test("a view is read-only, and is closed afterwards", async () => {
  const view = await viewSession(await repoOf({ s: [] }), "s", async (session) => session);
  expect([view.readOnly, view.closing.aborted]).toEqual([true, true]);
});

describe("a session's tree", () => {
  // a ─ b ─┬ c (labelled) ─ d (two lanes) ─ e
  //        └ f ─ g
  const records = [
    ...["a", "b", "c", "d"].map((id, index) => prompt(id, index, `Say ${id}`)),
    ...[lane("main"), lane("twin"), set(entryLabel("c"), "Good")],
    ...[prompt("e", 4, "Say e"), prompt("f", 5, "Say f", { parentId: "b" }), prompt("g", 6, "Say g")],
  ];

  test("has every entry's place, label and lanes", async () => {
    const nodes = await readTree(
      await sessionOf(records),
      { summarize: ({ id }) => `${id}!` },
      BACKGROUND_CONTEXT,
    );
    expect(nodes.slice(1, 4)).toEqual([
      { id: "b", parentId: "a", timestamp: 1, summary: "b!", lanes: [] },
      { id: "c", parentId: "b", timestamp: 2, summary: "c!", lanes: [], label: "Good" },
      { id: "d", parentId: "c", timestamp: 3, summary: "d!", lanes: ["main", "twin"] },
    ]);
  });

  test("breaks into stretches at each fork, label and lane", async () => {
    expect(toBranches(await readTree(await sessionOf(records), {}, BACKGROUND_CONTEXT))).toEqual([
      { tipId: "b", parentId: null, entryCount: 2, preview: "Say a", endedAt: 1, lanes: [] },
      { tipId: "c", parentId: "b", entryCount: 1, preview: "Say c", endedAt: 2, lanes: [], label: "Good" },
      { tipId: "d", parentId: "c", entryCount: 1, preview: "Say d", endedAt: 3, lanes: ["main", "twin"] },
      { tipId: "e", parentId: "d", entryCount: 1, preview: "Say e", endedAt: 4, lanes: [] },
      { tipId: "g", parentId: "b", entryCount: 2, preview: "Say f", endedAt: 6, lanes: [] },
    ]);
  });

  test("is not read for a caller who has gone", async () => {
    await expect(readTree(await sessionOf(records), {}, GONE)).rejects.toBe(GONE.abortSignal.reason);
  });

  async function pageOf(stored, query) {
    const { entries, next } = await readEntries(
      await sessionOf(stored),
      { lane: "main", limit: 3, ...query },
      BACKGROUND_CONTEXT,
    );
    return [entries.map(({ id }) => id).join(" "), next];
  }

  test.each([
    [{}, ["d c b", "a"]],
    [{ from: "f" }, ["f b a", undefined]],
    [{ lane: "unknown" }, ["", undefined]],
  ])("gives a page of a branch, newest first, for %o", async (query, page) => {
    expect(await pageOf(records, query)).toEqual(page);
  });

  test("ends a page with the entry that fills it", async () => {
    const large = ["b", "c"].map((id) => prompt(id, 1, "x".repeat(4 * MIB)));
    expect(await pageOf([prompt("a", 0), ...large, lane("main")])).toEqual(["c b", "a"]);
  });
});
