// Nothing is silently emptied or dropped: a value, an argument of a call, or a message under a used id.

import { AgentHarness, subagent } from "@keelson/runtime";
import { scriptedModels } from "@keelson/runtime/testing";
import { memoryRepo, messageText, unwrap, value, withAbortSignal } from "@keelson/session";
import { describe, expect, test } from "vitest";
import { z } from "zod";
import { BACKENDS, calls, heldTool, history, IMAGE, results, tool, world } from "../machine/support.ts";

const INVALID = { name: "InvalidInput" };

class Hidden {
  #cents = 500;
  get cents() {
    return this.#cents;
  }
}

async function resultOf(execute) {
  const { harness } = await world().open([calls("t"), "Done"], { tools: [tool("t", execute)] });
  await harness.prompt("Go");
  return (await results(harness))[0];
}

describe("a tool's value", () => {
  const declined = Object.assign(new Error("declined"), { code: 402 });

  test.each([
    [new Map([["order", { paid: new Set([1, 2]) }]]), '[["order",{"paid":[1,2]}]]'],
    [{ error: declined }, '{"error":{"code":402,"name":"Error","message":"declined"}}'],
    [
      { all: new AggregateError([/a/], "All") },
      '{"all":{"name":"AggregateError","message":"All","errors":["/a/"]}}',
    ],
    [{ id: 2n ** 64n, mean: Number.NaN }, '{"id":"18446744073709551616","mean":"NaN"}'],
  ])("%o reaches the model, a memo and the details", async (returned, json) => {
    expect(await resultOf(() => returned)).toMatchObject({ content: [{ text: json }], isError: false });
    expect(messageText(await resultOf((_, call) => call.step("s", () => returned)))).toBe(json);
    expect((await resultOf(() => ({ content: "Done", details: returned }))).details).toEqual(
      JSON.parse(json),
    );
    expect(await resultOf(() => Promise.reject(returned))).toMatchObject({
      content: [{ text: json }],
      isError: true,
    });
  });

  test("that is an Error is an error result", async () => {
    expect(await resultOf(() => declined)).toMatchObject({
      content: [{ text: expect.stringContaining("declined") }],
      isError: true,
    });
  });

  test.each([
    [{ total: Promise.resolve(1) }],
    [new Response("Paid")],
    [new Hidden()],
    [{ at: new Date("never") }],
  ])("%o, which JSON cannot show, gives an error result that says the work was done", async (returned) => {
    const results = [
      await resultOf(() => returned),
      await resultOf((_, call) => call.step("pay", () => returned)),
    ];
    expect(results).toMatchObject([
      { isError: true, content: [{ text: expect.stringMatching(/^The tool did run.*cannot be stored/) }] },
      { isError: true, content: [{ text: expect.stringMatching(/^Step pay did run.*cannot be stored/) }] },
    ]);
  });
});

test.each([
  [new Map([[1, 2]])],
  [new Set([1])],
  [new Error("declined")],
  [Number.POSITIVE_INFINITY],
  [new Hidden()],
  [/a/],
])("%o is refused where it should read back as it was given", async (inner) => {
  const data = { inner };
  const w = world();
  const { harness, session } = await w.open([]);
  const refused = { ...INVALID, message: expect.stringContaining('"inner" is') };
  await expect(session.setValue(value("app"), data)).rejects.toMatchObject(refused);
  await expect(harness.recordUsage({}, { details: data })).rejects.toMatchObject(refused);
  await expect(harness.setStreamOptions({ metadata: data })).rejects.toMatchObject(refused);
  expect((await harness.appendCustomEntry("note", data)).error).toMatchObject(refused);
  const record = { type: "set", seq: 1, namespace: "app", key: "", value: data };
  await expect(memoryRepo().import("copy", [record])).rejects.toMatchObject(INVALID);
  expect(messageText(await resultOf((_, call) => call.setMemo("m", data)))).toContain('"inner" is');
});

test("a number of the model's that JSON cannot hold does not become null", async () => {
  const ran = [];
  const parameters = { type: "object", properties: { cents: { type: ["number", "null"] } } };
  const script = [{ toolCalls: [{ name: "t", args: '{"cents":1e999}' }] }, "Done"];
  const { harness } = await world().open(script, {
    tools: [tool("t", (args) => ran.push(args), { parameters })],
  });
  expect(unwrap(await harness.prompt("Go")).kind).toBe("completed");
  expect([ran, (await history(harness))[2]]).toEqual([[], expect.stringMatching(/did not run.*not valid/)]);
});

describe("a subagent", () => {
  async function report(reply, more) {
    const tools = [subagent({ name: "helper", description: "Helps", systemPrompt: "Help", ...more })];
    const script = ({ systemPrompt, messages }) => {
      if (systemPrompt.startsWith("Help")) return reply;
      return messages.length > 1 ? "Done" : { toolCalls: [{ name: "helper", args: { task: "Look" } }] };
    };
    const { harness } = await world().open(script, { tools });
    await harness.prompt("Go");
    const [result] = await results(harness);
    return [result.isError, messageText(result)];
  }

  test("that stops at its output limit says so to its parent, with what it wrote", async () => {
    expect(await report({ text: "It is safe to delete the", stopReason: "length" })).toEqual([
      true,
      expect.stringMatching(/output limit.*cut short.*It is safe to delete the$/s),
    ]);
  });

  test("gives no typed answer that the limit cut, even one that parses", async () => {
    const cut = await report({ text: "12", stopReason: "length" }, { output: { type: "number" } });
    expect(cut).toEqual([true, expect.stringMatching(/did not finish.*output limit/)]);
  });

  test("whose tool ends its run gives that tool's result", async () => {
    const tools = [tool("submit", () => ({ content: "Three sources", terminate: true }))];
    expect(await report(calls("submit"), { tools })).toEqual([false, "Three sources"]);
    const failing = [tool("submit", () => ({ content: "Declined", isError: true, terminate: true }))];
    expect(await report(calls("submit"), { tools: failing })).toEqual([true, "Declined"]);
  });

  test("keeps its provider's error text from its parent", async () => {
    const failed = await report({ error: { status: 401, message: "Bad key for account acme-prod" } });
    expect(failed).toEqual([true, "The subagent did not finish: it failed with provider_error."]);
  });
});

describe.each(BACKENDS)("on %s", (backend) => {
  test.each(["placed", "queued", "draining", "drained", "cancelled"])(
    "the id of a message that is %s takes that message again, and no other",
    async (fate) => {
      const w = world(backend);
      const held = heldTool("work");
      let { harness } = await w.open([calls("work")], { tools: [held.tool] });
      if (fate !== "placed") {
        void harness.prompt({ prompt: "Go", operationId: "op" });
        await held.started;
      }
      const { entryId } = unwrap(await harness.send("Refund order 7", { id: "m", drive: false }));
      if (fate === "cancelled") await harness.cancelQueued(entryId);
      if (fate.startsWith("drain")) await harness.requestAbort("op");
      ({ harness } = await w.open([], { tools: [held.tool] }));
      if (fate === "drained") await harness.resume();

      w.log = [];
      const again = (message) => harness.send(message, { id: "m", drive: false });
      const text = { type: "text", text: "Refund order 7" };
      for (const same of [text.text, { role: "user", content: text.text, timestamp: 5 }])
        expect(unwrap(await again(same))).toMatchObject({ duplicate: true, entryId });
      for (const other of ["Refund order 8", { role: "user", content: [text, IMAGE] }])
        expect((await again(other)).error.name).toBe("SendConflict");
      expect(w.commits).toEqual([]);
    },
  );

  test("a fork at null has no history", async () => {
    const w = world(backend);
    await (await w.open(["Done"])).harness.prompt("Private");
    const session = await w.repo.fork("s", { at: null });
    expect(await session.scanEntries()).toEqual([]);
    const { harness } = await AgentHarness.create({ session, models: scriptedModels(["Fresh"]) });
    await harness.prompt("Go");
    expect(await history(harness)).toEqual(["user: Go", "assistant: Fresh"]);
  });
});

test("a typed run that waits for an approval keeps its schema's refinements when it is resumed", async () => {
  const tools = [tool("t", () => "Ran", { approval: true })];
  const { harness } = await world().open([calls("t"), "5", "50"], { tools });
  const output = z.number().refine((n) => n > 10);
  await harness.approve(unwrap(await harness.prompt({ prompt: "Go", output })).approvals[0].invocationId);
  expect(unwrap(await harness.resume()).output).toBe(50);
});

const MESSAGE = { role: "user", content: "Look" };

test.each([
  ({ harness }) => harness.steer("Look", [IMAGE]),
  ({ harness }) => harness.followUp("Look", [IMAGE]),
  ({ harness }) => harness.nextRun("Look", [IMAGE]),
  ({ harness }) => harness.appendMessage("Look", [IMAGE]),
  ({ harness }) => harness.prompt(MESSAGE, [IMAGE]),
  ({ harness }) => harness.prompt([MESSAGE], { operationId: "once" }),
  ({ harness }) => harness.prompt({ ...MESSAGE, operationId: "once" }),
  ({ harness }) => harness.prompt("Look", [], { operationId: "once" }),
  ({ harness }) => harness.prompt({ prompt: "Look", limits: 5 }),
  ({ harness }) => harness.send({ ...MESSAGE, images: [IMAGE] }),
  ({ harness }) => harness.appendMessage({ ...MESSAGE, images: [IMAGE] }),
  ({ harness }) => harness.send("Look", { id: null }),
  ({ harness }) => harness.send("Look", { drive: "no" }),
  ({ harness }) => harness.skill("s", "Look", { operationId: "once" }),
  ({ harness }) => harness.skill("s", { order: 7 }),
  ({ harness }) => harness.promptFromTemplate("t", [{ order: 7 }]),
  ({ harness }) => harness.abort("only-this-one"),
  ({ harness }) => harness.abort({ operationId: "only-this-one" }),
  ({ harness }) => harness.resume(new AbortController().signal),
  ({ harness }) => harness.drive({ operationId: "op", waitForRetries: true }),
  ({ harness }) => harness.navigateTree(null, true),
  ({ harness }) => harness.navigateTree(null, { summarize: "yes" }),
  ({ harness }) => harness.setCompaction(false),
  ({ harness }) => harness.setTools([tool("t", () => {}, { approval: null })]),
  ({ harness }) => harness.findEntries({ order: "asc" }),
  ({ harness }) => harness.findEntries({ type: "messages" }),
  ({ session }) => session.scanValues(value("app"), { limit: 1 }),
  ({ repo }) => repo.list({ pending: "true" }),
  ({ repo }) => repo.create({ id: null }),
  ({ repo }) => repo.delete("other", { dryRun: true }),
  ({ repo }) => repo.fork("s", { lane: null }),
])("an argument that would have no effect is refused: %s", async (call) => {
  const w = world();
  const resources = {
    skills: [{ name: "s", description: "d", content: "c", filePath: "p" }],
    promptTemplates: [{ name: "t", content: "$1" }],
  };
  const opened = await w.open(["Done"], { resources });
  await opened.harness.appendMessage("Earlier");
  w.log = [];
  const refusal = await call({ ...opened, repo: w.repo }).then(
    (result) => result?.error,
    (error) => error,
  );
  expect([refusal, w.commits]).toMatchObject([INVALID, []]);
});

test("a context after a request is heard in either place, and drive takes an open operation as it is", async () => {
  const w = world();
  const { harness } = await w.open([]);
  const cancelled = withAbortSignal(AbortSignal.abort(new Error("Left")));
  await expect(harness.prompt({ prompt: "Go" }, undefined, cancelled)).rejects.toThrow("Left");
  await harness.accept({ kind: "prompt", prompt: "Go" });
  const reopened = await w.open(["Done"]);
  expect(unwrap(await reopened.harness.drive(reopened.open[0])).kind).toBe("completed");
});
