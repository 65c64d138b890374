import { isStandIn, rerunFailed, standIn, startSent } from "@keelson/runtime";
import { BACKGROUND_CONTEXT, messageText, unwrap } from "@keelson/session";
import { describe, expect, test } from "vitest";
import { stepUntil } from "../machine/support.ts";
import { calls, history, tool, world } from "../support.ts";

describe("another try at a failed run", () => {
  async function failed() {
    const site = world();
    const { harness } = await site.open([{ error: { message: "Down" } }, "Up"]);
    await harness.prompt({ prompt: "Go", operationId: "first", actor: "ann" });
    const command = { kind: "continue", lane: "main", failedRun: "first", operationId: "second" };
    const retry = (more) => rerunFailed(harness, { ...command, ...more }, BACKGROUND_CONTEXT);
    return { site, harness, retry };
  }

  test("is accepted once for its id, and driven by someone else", async () => {
    const { site, harness, retry } = await failed();
    const admission = { operationId: "second", lane: "main", kind: "run", startedAt: site.clock.now() };
    expect(unwrap(await retry({ ifActor: "ann" }))).toEqual(admission);
    expect(unwrap(await retry())).toEqual(admission);
    expect(messageText(unwrap(await harness.resume()).finalMessage)).toBe("Up");
    expect((await retry({ operationId: "third" })).error.name).toBe("NothingToRetry");
  });

  test.each([
    [{ failedRun: "other" }, { name: "NothingToRetry" }],
    [{ ifActor: "bob" }, { name: "ActorMismatch" }],
    [{ ifActor: null }, { name: "ActorMismatch" }],
    [{ operationId: "first" }, { name: "OperationConflict" }],
    [
      { at: null },
      { name: "InvalidInput", message: "A retry starts where its run failed. Pass at or failedRun." },
    ],
  ])("is refused with %j", async (more, error) => {
    expect((await (await failed()).retry(more)).error).toMatchObject(error);
  });

  test.each([
    ["Closed", (harness) => harness.drain()],
    ["MissingIdentities", (harness) => harness.setActiveTools(["gone"])],
  ])("is refused with %s where no run could start", async (name, change) => {
    const { harness, retry } = await failed();
    await change(harness);
    expect((await retry()).error.name).toBe(name);
  });
});

test("a stand-in queues a message, whose run only a real harness begins", async () => {
  const site = world();
  const substitute = await standIn(await site.session(), { clock: site.clock });
  unwrap(await substitute.send("Go"));
  expect([isStandIn(substitute), (await substitute.inspectExecution()).operation]).toEqual([true, null]);
  await substitute.close();

  const { harness } = await site.open(["Done"]);
  await startSent(harness, "unused");
  await startSent(harness, "main");
  expect(isStandIn(harness)).toBe(false);
  expect((await harness.lanes()).map(({ name, operation }) => [name, operation?.status])).toEqual([
    ["main", "resumable"],
  ]);
  await harness.resume();
  expect(await history(harness)).toEqual(["user: Go", "assistant: Done"]);
});

test("an abort with no subagents gives only its operation and what it drained", async () => {
  const { harness } = await world().open();
  const { operationId } = unwrap(await harness.accept({ kind: "prompt", prompt: "Go" }));
  expect(unwrap(await harness.requestAbort({}))).toEqual({
    operationId,
    drained: { steer: [], followUp: [] },
  });
});

test.each([
  ["its first step", true, () => true],
  ["a request", false, ({ kind }) => kind === "request"],
  ["the check of a call", true, ({ name }) => name === "before_tool"],
  ["a tool", false, ({ kind }) => kind === "tool"],
])("a manual drive that is parked before %s drains with settled: %s", async (_, settled, reached) => {
  const { harness } = await world().open([calls("pay")], {
    drive: "manual",
    tools: [tool("pay", () => "Paid")],
  });
  harness.hooks.on("before_tool", () => {});
  const { operationId } = unwrap(await harness.accept({ kind: "prompt", prompt: "Go" }));
  expect(unwrap(await harness.drive({ operationId }))).toMatchObject({
    kind: "action_required",
    operationId,
  });
  await stepUntil(harness, reached);
  expect(await harness.drain()).toEqual({ settled });
});
