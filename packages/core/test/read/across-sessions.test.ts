import { addresses, SET_ASIDE, upcomingTimerRow, upcomingWaitRow } from "@keelson/core/internal";
import { findQuotas, findUpcoming, findWaits, locateWaits, upcomingTimer } from "@keelson/core/read";
import { InvalidInput, memoryRepo, SessionNotFound, write } from "@keelson/session";
import { describe, expect, test, vi } from "vitest";
import { among, call, idAt, MIB, open, repoOf, set } from "../records.ts";

const ASIDE = set(SET_ASIDE, { at: 1, exits: 3, reason: "" });
const DAMAGE = write.delete(addresses.meta("run"));
const asking = (at, fields) => call(idAt(at), "awaiting_approval", fields);
const waitingFor = (...calls) => [open(among(...calls), { actor: "ada" })];
const LISTS = {
  waits: (repo, query, context) => findWaits(repo, query, 100, context),
  "what is upcoming": findUpcoming,
  quotas: (repo, query) => findQuotas(repo, query, 100),
};

describe.each(Object.entries(LISTS))("a query of %s", (items, list) => {
  test.each([0, 1001, 1.5, "1"])("may not have the limit %j", async (limit) => {
    const error = new InvalidInput(
      `limit is ${limit}. Pass a whole number from 1 to 1000, and page by cursor.`,
    );
    await expect(list(memoryRepo(), { limit })).rejects.toEqual(error);
  });

  test("may have the largest limit", async () => {
    expect(Object.values(await list(memoryRepo(), { limit: 1000 }))).toEqual([[], undefined]);
  });

  test("has only known options, and a prefix that is text", async () => {
    await expect(list(memoryRepo(), { page: 2 })).rejects.toThrow(
      `"page" is not an option of a query of ${items}. Use: prefix, limit, cursor`,
    );
    await expect(list(memoryRepo(), { prefix: 1 })).rejects.toEqual(
      new InvalidInput("prefix is not text. Pass the start of some ids."),
    );
  });

  test("takes no cursor that no page gave", async () => {
    const error = new InvalidInput(
      `cursor is not one of a page of ${items}. Pass the cursor of the page before.`,
    );
    const cursors = [
      "",
      '["a",1]',
      '[1,"a"]',
      `${idAt(1)}/`,
      `x${idAt(1)}/s`,
      "-1/day/a",
      "x1/day/a",
      "1/week/a",
      "1/day/",
    ];
    for (const cursor of cursors) await expect(list(memoryRepo(), { cursor }), cursor).rejects.toEqual(error);
  });
});

describe.each([
  ["waits", "waits"],
  ["what is upcoming", "upcoming"],
])("the list of %s", (items, field) => {
  const list = LISTS[items];
  const at = (...times) => waitingFor(...times.map((time) => asking(time, { expiresAt: 1000 + time })));
  const brief = (page) =>
    page[field].map(({ sessionId, askedAt, at }) => `${sessionId}@${askedAt ?? at - 1000}`).join(" ");

  async function pagesOf(repo, query) {
    const pages = [await list(repo, query)];
    while (pages.at(-1).cursor && pages.length < 9)
      pages.push(await list(repo, { ...query, cursor: pages.at(-1).cursor }));
    return pages.map(brief);
  }

  test.each([
    [{ limit: 1 }, ["b1@1", "a1@2", "a2@2", "a2@3", "a1@4"]],
    [{ limit: 3 }, ["b1@1 a1@2 a2@2", "a2@3 a1@4"]],
    [{ limit: 5 }, ["b1@1 a1@2 a2@2 a2@3 a1@4"]],
    [{ limit: 2, prefix: "a" }, ["a1@2 a2@2", "a2@3 a1@4"]],
  ])("goes by time and then by session, for %j", async (query, pages) => {
    expect(await pagesOf(await repoOf({ a2: at(2, 3), b1: at(1), a1: at(2, 4) }), query)).toEqual(pages);
  });

  test("finds a small tenant's rows without reading all of a large one's", async () => {
    const many = Array.from({ length: 1001 }, (_, index) => index);
    const repo = await repoOf({ large: at(...many), a1: at(2001, 2003), a2: at(2001, 2002) });
    const scans = vi.spyOn(repo, "scanIndex");
    expect(brief(await list(repo, { prefix: "a", limit: 2 }))).toBe("a1@2001 a2@2001");
    expect(scans.mock.calls.map(([{ sessionPrefix }]) => sessionPrefix)).toEqual([undefined, "a"]);
  });

  test("has 50 to a page, for which it reads one short page of the index and opens a session once", async () => {
    const repo = await repoOf({ s: at(...Array(60).keys()) });
    const [scans, opens] = [vi.spyOn(repo, "scanIndex"), vi.spyOn(repo, "open")];
    expect((await list(repo, {}))[field]).toHaveLength(50);
    expect(scans.mock.calls.map(([{ limit }]) => limit)).toEqual([52]);
    expect(opens).toHaveBeenCalledTimes(1);
  });

  test("names a damaged session, and passes over one that has been deleted since the scan", async () => {
    const repo = await repoOf({ deleted: at(1), damaged: [...at(2, 3), DAMAGE], whole: at(4) });
    vi.spyOn(repo, "open").mockRejectedValueOnce(new SessionNotFound("deleted"));
    const page = await list(repo, {});
    expect([brief(page), page.unreadable]).toEqual(["whole@4", ["damaged"]]);
  });

  test("does not take a caller's leaving for damage", async () => {
    const [repo, caller] = [await repoOf({ s: at(1) }), new AbortController()];
    vi.spyOn(repo, "open").mockImplementation(async () => {
      caller.abort(new Error("Gone"));
      throw caller.signal.reason;
    });
    await expect(list(repo, {}, { abortSignal: caller.signal })).rejects.toThrow("Gone");
  });
});

describe("a question", () => {
  const place = (kind, askedAt, until) => ({
    sessionId: "s",
    lane: "main",
    runId: "run",
    kind,
    invocationId: idAt(askedAt),
    askedAt,
    until,
  });
  const shown = { toolName: "pay", args: { sum: 5 }, actor: "ada" };

  test("is listed until its time runs out, whole or brief", async () => {
    const calls = [
      call(idAt(1), "awaiting_result", { client: true }),
      asking(2, { expiresAt: 100 }),
      asking(3, { expiresAt: 101 }),
    ];
    const repo = await repoOf({ s: [...waitingFor(...calls), ASIDE] });
    const [external, approval] = [place("external", 1), place("approval", 3, 101)];
    expect(await locateWaits(repo, {}, 100)).toEqual({ waits: [external, approval] });
    expect(await findWaits(repo, {}, 100)).toEqual({
      waits: [
        { ...external, ...shown, client: true, setAside: true },
        { ...approval, ...shown, setAside: true },
      ],
    });
  });

  test("is left out if its session no longer has it as the index did", async () => {
    const stale = [1, 2].map((at) =>
      set(addresses.wait("approval", idAt(at)), { lane: "main", runId: "run" }),
    );
    const repo = await repoOf({ s: [...waitingFor(asking(2, { expiresAt: 100 }), asking(3)), ...stale] });
    expect(await findWaits(repo, {}, 100)).toEqual({ waits: [{ ...place("approval", 3), ...shown }] });
  });

  const large = (at) => asking(at, { args: { text: "x".repeat(4 * MIB) } });

  test.each([
    ["are on it", { s: waitingFor(large(1), large(2), asking(3)) }, [1, 2], [3]],
    [
      "were read for it",
      { s: waitingFor(asking(1), large(3), large(4)), t: waitingFor(asking(2)) },
      [1],
      [2, 3, 4],
    ],
  ])("goes to the next page once large arguments %s", async (_, sessions, ...pages) => {
    const repo = await repoOf(sessions);
    const first = await findWaits(repo, {}, 100);
    const second = await findWaits(repo, { cursor: first.cursor }, 100);
    expect([first, second].map(({ waits }) => waits.map(({ askedAt }) => askedAt))).toEqual(pages);
  });
});

describe("what is upcoming", () => {
  const common = { sessionId: "s", lane: "main", actor: "ada" };
  const timer = (key, at, fields) => ({
    key,
    at,
    seq: at,
    actor: "ada",
    message: { content: "Wake up" },
    ...fields,
  });
  const DAILY = { kind: "schedule", name: "daily", cron: "0 9 * * *", timezone: "UTC" };
  const LATER = { kind: "delayed", entryId: "entry" };
  const row = (each) => set(upcomingTimerRow("main", each), { lane: "main", timer: each.key });
  const stored = (each) => [set({ ...addresses.schedule("main"), key: each.key }, each), row(each)];
  const dueAt = (at) => set(addresses.timersMark("main"), at);

  test("has every kind, or the one that is asked for", async () => {
    const waits = [
      { kind: "sleep", name: "one", until: 1 },
      { kind: "sleep", name: "two", until: 1 },
      { kind: "signal", name: "reply", until: 5 },
      { kind: "signal", name: "endless" },
    ];
    const calls = [
      call("a", "effect_pending", { suspended: true, waits }),
      call("b", "awaiting_approval", { expiresAt: 4 }),
    ];
    const repo = await repoOf({
      s: [...waitingFor(...calls), stored(timer("x", 2, DAILY)), stored(timer("y", 3, LATER)), dueAt(2)],
    });
    const upcoming = [
      { ...common, at: 1, kind: "sleep", wait: "sleep", invocationId: "a", names: ["one", "two"] },
      { ...common, at: 2, ...DAILY, preview: "Wake up" },
      { ...common, at: 3, ...LATER, preview: "Wake up" },
      { ...common, at: 4, kind: "timeout", wait: "approval", invocationId: "b", names: ["pay"] },
      { ...common, at: 5, kind: "timeout", wait: "signal", invocationId: "a", names: ["reply"] },
    ];
    expect(await findUpcoming(repo)).toEqual({ upcoming });
    expect(await findUpcoming(repo, { kind: "timeout" })).toEqual({ upcoming: upcoming.slice(3) });
    await expect(findUpcoming(repo, { kind: "retry" })).rejects.toThrow(
      "kind is retry. Use one of schedule, delayed, sleep, timeout.",
    );
  });

  test.each([
    ["its lane is due later", [dueAt(3)], ["unanswered", undefined]],
    ["its lane is never due", [], ["unanswered", undefined]],
    ["its session is set aside", [ASIDE], ["set_aside", "set_aside"]],
  ])("says what holds a timer back if %s", async (_, records, heldBy) => {
    const repo = await repoOf({
      s: [stored(timer("x", 2, DAILY)), ...waitingFor(asking(1, { expiresAt: 4 })), ...records],
    });
    expect((await findUpcoming(repo)).upcoming.map((each) => each.heldBy)).toEqual(heldBy);
  });

  test("leaves out what has gone or moved since the scan", async () => {
    const waitRow = (lane) => set(upcomingWaitRow({ kind: "sleep", until: 1, invocationId: lane }), { lane });
    const moved = [stored(timer("x", 9, LATER))[0], row(timer("x", 2, LATER))];
    const repo = await repoOf({
      s: [open({}), moved, row(timer("gone", 3, LATER)), waitRow("main"), waitRow("idle")],
    });
    expect(await findUpcoming(repo)).toEqual({ upcoming: [] });
  });

  test.each([
    ["x".repeat(200), "x".repeat(200)],
    ["x".repeat(201), `${"x".repeat(200)}…`],
    [`${"x".repeat(199)}😀`, `${"x".repeat(199)}\uFFFD…`],
  ])("previews up to 200 characters of well-formed text: %#", (content, preview) => {
    expect(upcomingTimer("s", "main", timer("x", 1, { ...LATER, message: { content } })).preview).toBe(
      preview,
    );
  });
});
