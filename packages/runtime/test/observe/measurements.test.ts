import { subagent } from "@keelson/runtime";
import { unwrap } from "@keelson/session";
import { describe, expect, test } from "vitest";
import { calls, gate, obedient, tool, world } from "../support.ts";
import { recordMetrics } from "./meter.ts";

const MODEL = {
  "gen_ai.operation.name": "chat",
  "gen_ai.provider.name": "scripted",
  "gen_ai.request.model": "model",
};

async function measured(script, options) {
  const meter = recordMetrics();
  const w = world();
  const { harness } = await w.open(script, options);
  const points = (wanted) =>
    meter.points.filter(({ name }) => name === wanted).map(({ value, attributes }) => [value, attributes]);
  const delays = (queue) => meter.values("keelson.queue.delay", { "keelson.queue": queue });
  return { clock: w.clock, harness, points, delays };
}

describe("usage", () => {
  test("tokens are counted by kinds that do not overlap, and a request's input includes what was cached", async () => {
    const usage = {
      input: 1,
      output: 20,
      cacheRead: 300,
      cacheWrite: 4000,
      totalTokens: 54_321,
      cost: { total: 2 },
    };
    const { harness, points } = await measured([{ text: "Hi", usage }]);
    await harness.prompt("Go");
    const source = { ...MODEL, "keelson.usage.source": "assistant" };
    const kinds = { input: 1, output: 20, cache_read: 300, cache_write: 4000, other: 50_000 };
    expect(points("keelson.usage.tokens")).toEqual(
      Object.entries(kinds).map(([kind, count]) => [count, { ...source, "keelson.token.kind": kind }]),
    );
    expect(points("keelson.usage.cost")).toEqual([[2, source]]);
    expect(points("gen_ai.client.token.usage")).toEqual([
      [4301, { ...MODEL, "gen_ai.token.type": "input" }],
      [20, { ...MODEL, "gen_ai.token.type": "output" }],
    ]);
    expect(points("gen_ai.client.operation.duration")).toEqual([[expect.any(Number), MODEL]]);
  });

  test("what a tool spends has no model, and neither it nor a request without usage is a request's tokens", async () => {
    const tools = [tool("t", () => ({ content: "Done", usage: { output: 7 } }))];
    const script = [
      { ...calls("t"), usage: {} },
      { error: { message: "No", status: 401 }, usage: {} },
    ];
    const { harness, points } = await measured(script, { tools });
    await harness.prompt("Go");
    expect(points("keelson.usage.tokens")).toEqual([
      [7, { "keelson.usage.source": "tool", "keelson.token.kind": "output" }],
    ]);
    expect(points("gen_ai.client.token.usage")).toEqual([]);
    expect(points("gen_ai.client.operation.duration").map(([, attributes]) => attributes)).toEqual([
      MODEL,
      { ...MODEL, "error.type": "401" },
    ]);
  });
});

describe("runs", () => {
  test("each is counted once, and only a subagent's has an agent's name", async () => {
    const tools = [subagent({ name: "clerk", description: "Clerk", systemPrompt: "Clerk" })];
    const script = [{ toolCalls: [{ name: "clerk", args: { task: "Look" } }] }, "Seen", "Done"];
    const { harness, points } = await measured(script, { tools });
    await harness.prompt("Go");
    const [clerk, completed] = [{ "gen_ai.agent.name": "clerk" }, { "keelson.outcome": "completed" }];
    expect(points("keelson.run.started")).toEqual([
      [1, {}],
      [1, clerk],
    ]);
    expect(points("keelson.run.duration")).toEqual([
      [0, { ...clerk, ...completed }],
      [0, completed],
    ]);
  });

  test("one that fails has its duration in seconds, and its error's code", async () => {
    const { harness, clock, points } = await measured(async () => {
      await clock.advance(1500);
      return { error: { message: "No" } };
    });
    const { error } = unwrap(await harness.prompt("Go"));
    expect(points("keelson.run.duration")).toEqual([
      [1.5, { "keelson.outcome": "failed", "error.type": error.code }],
    ]);
  });

  test("a compaction is no run", async () => {
    const { harness, points } = await measured(["Notes"]);
    await harness.appendMessage("Hi");
    expect(unwrap(await harness.compact()).kind).toBe("completed");
    expect(
      ["run.started", "run.duration", "queue.delay"].flatMap((name) => points(`keelson.${name}`)),
    ).toEqual([]);
  });
});

describe("waits", () => {
  const SLEEP = [1, { "keelson.wait.kind": "sleep" }];
  const waiter = (execute) => ({ tools: [tool("t", (_, call) => execute(call), { replay: "safe" })] });

  test.each([0, 2500])("a sleep that is acted on %i ms late has that as its delay", async (lateMs) => {
    const { harness, clock, points, delays } = await measured(
      obedient,
      waiter((call) => call.sleep("nap", 600_000)),
    );
    await harness.prompt("call t");
    expect([points("keelson.wait.started"), points("keelson.wait.ended")]).toEqual([[SLEEP], []]);
    await clock.advance(600_000 + lateMs);
    await harness.resume();
    expect([points("keelson.wait.started"), points("keelson.wait.ended")]).toEqual([[SLEEP], [SLEEP]]);
    expect(delays("wake")).toEqual([lateMs / 1000]);
  });

  test("each of each call is counted, and none that ends before its time has a delay", async () => {
    const both = (call) =>
      Promise.all([call.sleep("a", 600_000), call.sleep("b", 600_000), call.waitFor("a")]);
    const { harness, points, delays } = await measured(obedient, waiter(both));
    await harness.prompt("call t t");
    await harness.abort();
    for (const name of ["keelson.wait.started", "keelson.wait.ended"]) {
      const kinds = points(name).map(([, attributes]) => attributes["keelson.wait.kind"]);
      expect(kinds.sort()).toEqual(["signal", "signal", "sleep", "sleep", "sleep", "sleep"]);
    }
    expect(delays("wake")).toEqual([]);
  });
});

describe("queue delay", () => {
  test("a run's is from its acceptance to its first step", async () => {
    const { harness, clock, delays } = await measured(["Done"], { drive: "manual" });
    await harness.prompt("Go");
    await clock.advance(3000);
    await harness.runToCompletion();
    expect(delays("start")).toEqual([3]);
  });

  test("a run that starts at once has one too", async () => {
    const { harness, delays } = await measured(obedient);
    await harness.prompt("One");
    await unwrap(await harness.send("Two")).answer();
    expect(delays("start")).toEqual([0, 0]);
  });

  test.each([
    ["steer", [4]],
    ["followUp", [4]],
    ["nextRun", []],
    ["appendMessage", []],
  ])("a message that %s queues behind a run has the delays %j", async (method, expected) => {
    const [asked, reply] = [gate(), gate()];
    const { harness, clock, delays } = await measured(() => {
      asked.resolve();
      return reply;
    });
    const run = harness.prompt("Go");
    await asked;
    await harness[method]("More");
    const withdrawn = unwrap(await harness.steer("Never mind"));
    await harness.cancelQueued(withdrawn.entryId);
    await clock.advance(4000);
    reply.resolve("Done");
    await run;
    await harness.prompt("Next");
    expect(delays("inbox")).toEqual(expected);
  });

  test.each([0, 2000])("a delayed message that is %i ms late counts only that", async (lateMs) => {
    const { harness, clock, delays } = await measured(obedient);
    for (const ms of [120_000, 60_000]) unwrap(await harness.send("Later", { notBefore: clock.now() + ms }));
    await clock.advance(60_000 + lateMs);
    unwrap(await harness.resume());
    expect([delays("wake"), delays("inbox")]).toEqual([[lateMs / 1000], []]);
  });
});
