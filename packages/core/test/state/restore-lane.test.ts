import { HarnessFault, readResult } from "@keelson/core";
import { addresses } from "@keelson/core/internal";
import { laneHead, lanePins, ZERO_USAGE } from "@keelson/session";
import { describe, expect, test } from "vitest";
import {
  AT,
  branch,
  corrupt,
  damage,
  item,
  lane,
  laneAt,
  refuses,
  response,
  restore,
  said,
  stored,
  watched,
} from "./states.ts";

const [HEAD, PINS] = [laneHead("main"), lanePins("main")];

describe("a lane", () => {
  const note = item("e", "write", { body: { type: "custom", customType: "note" } });
  const full = lane({
    tipId: "entry",
    pins: { thinkingLevel: "high" },
    inbox: [item("z", "steer"), item("y", "followUp"), item("x", "nextRun"), item("w", "write"), note],
    background: [{ lane: "one" }, { lane: "two" }],
    budgets: { a: { limits: {}, usage: ZERO_USAGE }, b: { limits: {}, usage: ZERO_USAGE } },
    rerunId: "again",
  });
  const [BACKGROUND, BUDGETS] = [addresses.background("main"), addresses.budgets("main")];
  const [STEER, NOTE] = [addresses.inboxItem("main", "z"), addresses.inboxItem("main", "e")];
  const NO_ITEM = "is not an item of its queue";

  test("reads back whole, with its inbox in the order in which it was queued", async () => {
    for (const state of [full, { ...full, background: undefined }])
      expect(await restore(await stored([state]))).toEqual(state);
    expect(await restore(await stored([]))).toBeUndefined();
  });

  test("that holds nothing costs one read", async () => {
    const reader = watched(await stored([lane()]));
    expect([await restore(reader), reader.reads]).toEqual([lane(), ["getValue keelson.lane"]]);
  });

  test("whose head has no count is searched for pins and items, and its operation is unindexed", async () => {
    for (const [state, unindexed] of [[full], [laneAt(AT.starting), true]]) {
      const session = await stored([state]);
      for (const field of ["queued", "pinned"]) await damage(session, HEAD, field);
      expect(await restore(session)).toEqual({ ...state, unindexed });
    }
  });

  test.each([
    [HEAD, "tipId", 5, "names no tip"],
    [BACKGROUND, "1.lane", undefined, "is not a list of subagents"],
    [BACKGROUND, "1", null, "is not a list of subagents"],
    [BUDGETS, "b.limits", undefined, "is missing"],
    [BUDGETS, "b.usage", undefined, "is missing"],
    [BUDGETS, "b", null, "is missing"],
    [STEER, "kind", "other", NO_ITEM],
    [STEER, "entryId", "other", NO_ITEM],
    [STEER, "body", undefined, NO_ITEM],
    [STEER, "body.message", undefined, NO_ITEM],
    [NOTE, "kind", "steer", NO_ITEM],
    [NOTE, "body.type", "compaction", NO_ITEM],
  ])("is corrupt if in $0.namespace $1 is $2", async (address, path, value, problem) => {
    const session = await stored([full]);
    await damage(session, address, path, value);
    await refuses(session, address, problem);
  });

  test.each([
    [HEAD, "names no tip"],
    [PINS, "is missing"],
    [BACKGROUND, "is not a list of subagents"],
    [STEER, NO_ITEM],
  ])("is corrupt if its value in $0.namespace is null", async (address, problem) => {
    const session = await stored([full]);
    await session.setValue(address, null);
    await refuses(session, address, problem);
  });

  test.each([[HEAD], [PINS], [BUDGETS], [STEER, addresses.inboxItem("main"), "holds 4 of its 5 items"]])(
    "is corrupt if its value in $namespace is lost",
    async (address, named = address, problem = undefined) => {
      const session = await stored([full]);
      await session.deleteValue(address);
      await refuses(session, named, problem);
    },
  );
});

describe("a result", () => {
  const RESULT = addresses.result("op");
  const result = { runId: "op", lane: "main", kind: "completed" };

  async function ended(fields) {
    const entries = branch({
      note: { type: "custom", customType: "note" },
      prompt: said({ role: "user", content: "Hi" }),
      answer: said(response()),
    });
    const session = await stored([lane({ lastResult: result })], entries);
    await session.setValue(RESULT, { ...result, unpricedTokens: 5, previousId: null, ...fields });
    return session;
  }

  test("is given its final message, and loses the fields that are only stored", async () => {
    expect(await readResult(await ended({}), "op")).toEqual(result);
    expect(await readResult(await ended({}), "other")).toBeUndefined();
    const { lastResult } = await restore(await ended({ finalEntryId: "answer" }));
    expect(lastResult).toEqual({ ...result, finalMessage: response() });
  });

  test.each(["lost", "note", "prompt"])("is corrupt if its final entry is %s", async (finalEntryId) => {
    await expect(readResult(await ended({ finalEntryId }), "op")).rejects.toMatchObject(
      corrupt(`entry ${finalEntryId} is not the response that its result names`),
    );
  });

  test("that a lane names must be there, and be that operation's", async () => {
    const session = await ended({ runId: "other" });
    await refuses(session, RESULT);
    await session.deleteValue(RESULT);
    await refuses(session, RESULT);
  });
});

test.each(["Disk 1.2 is full", "Disk 1.2 is full."])(
  "a fault keeps its cause, %j, and names the next step",
  (text) => {
    const cause = new Error(text);
    const fault = HarnessFault.from(cause);
    expect(fault).toMatchObject({
      name: "HarnessFault",
      message:
        "The harness stopped: Disk 1.2 is full. Mend the cause, then close the harness and open the session again.",
      cause,
    });
    expect(HarnessFault.from(fault)).toBe(fault);
  },
);
