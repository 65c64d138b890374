import { messageText, unwrap } from "@keelson/session";
import { describe, expect, test } from "vitest";
import { z } from "zod";
import {
  BACKENDS,
  calls,
  eventually,
  expectUsable,
  gate,
  heldTool,
  history,
  IMAGE,
  never,
  nextEvent,
  results,
  snapshotOf,
  tool,
  world,
} from "./support.ts";

const COUNT = {
  "JSON Schema": {
    type: "object",
    properties: { count: { type: "integer" } },
    required: ["count"],
    additionalProperties: false,
  },
  Zod: z.strictObject({ count: z.int() }),
};
const many = (count, name) => calls(...Array.from({ length: count }, () => name));
const nested = (depth) => JSON.parse(`${"[".repeat(depth)}${"]".repeat(depth)}`);
const cycle = {};
cycle.self = cycle;

describe.each(BACKENDS)("tools on %s", (backend) => {
  /** Runs one batch to the end of its run. */
  async function batch(reply, tools, options = {}, arrange = () => {}) {
    const w = world(backend);
    const { harness, models } = await w.open([reply, "Done"], { tools, ...options });
    arrange(harness);
    const outcome = unwrap(await harness.prompt("Go"));
    expect(outcome.kind).toBe("completed");
    const stored = await results(harness);
    return { w, harness, models, outcome, stored, said: stored.map(messageText) };
  }

  describe("arguments", () => {
    test.each(Object.keys(COUNT))("are checked against %s without coercion", async (kind) => {
      const wrong = [{ count: null }, { count: true }, { count: "one" }, {}, { count: 1, extra: 1 }];
      const ran = [];
      const { said } = await batch(
        { toolCalls: [...wrong, { count: 2 }].map((args) => ({ name: "take", args })) },
        [tool("take", (args) => ran.push(args), { parameters: COUNT[kind] })],
      );
      expect(ran).toEqual([{ count: 2 }]);
      for (const text of said.slice(0, -1)) expect(text).toMatch(/did not run.*not valid.*(count|extra)/);
    });

    test("may have the names of Object's own members", async () => {
      const properties = { constructor: { type: "string" }, valueOf: { type: "string" } };
      const { said } = await batch(
        { toolCalls: [{ name: "take", args: { valueOf: "x" } }, { name: "take" }] },
        [tool("take", () => "Ran", { parameters: { type: "object", properties, required: ["valueOf"] } })],
      );
      expect(said).toEqual(["Ran", expect.stringMatching(/not valid.*valueOf/)]);
    });

    test("are the tool's own copy", async () => {
      const { harness } = await batch({ toolCalls: [{ name: "take", args: { list: [1] } }] }, [
        tool("take", (args) => args.list.push(2)),
      ]);
      const [, result, response] = await harness.findEntries();
      expect([messageText(result.message), response.message.content[0].arguments]).toEqual([
        "2",
        { list: [1] },
      ]);
    });

    test("that a hook rewrote are checked again, and kept on the result", async () => {
      const { harness, said } = await batch(
        { toolCalls: [1, 2].map((count) => ({ name: "take", args: { count } })) },
        [tool("take", ({ count }) => count, { parameters: COUNT.Zod })],
        {},
        ({ hooks }) =>
          hooks.on("before_tool", ({ args }) => ({ args: { count: args.count === 1 ? 10 : "" } })),
      );
      expect(said).toEqual(["10", expect.stringMatching(/hook gave it arguments that are not valid/)]);
      expect((await harness.findEntries())[2].args).toEqual({ count: 10 });
    });
  });

  test("a memo can be read back before its commit has landed", async () => {
    const hasty = tool("hasty", (_, call) => {
      void call.setMemo("page", 2);
      return call.getMemo("page");
    });
    expect((await batch(calls("hasty"), [hasty])).said).toEqual(["2"]);
  });

  test("a call to a tool that is unknown, inactive or badly named gets an error result", async () => {
    const hidden = heldTool("hidden");
    const { said, models } = await batch(calls("nope", "hidden", "a b/c", ""), [hidden.tool], {
      activeToolNames: [],
    });
    expect(said).toEqual(Array(4).fill(expect.stringMatching(/There is no tool named/)));
    expect([hidden.runs, models.requests[0].tools]).toEqual([0, []]);
  });

  test("what a tool returns or throws becomes its result", async () => {
    const file = { content: "text", path: "a.txt" };
    const thrown = (error) => () => Promise.reject(error);
    const lost = expect.stringMatching(/^The tool did run, but its result is lost/);
    const rows = [
      [() => "a\u2028b\u0000c\r", "a\u2028b\u0000c\r", false],
      [() => undefined, "", false],
      [() => null, "null", false],
      [() => [1, { a: 2 }], '[1,{"a":2}]', false],
      [() => file, JSON.stringify(file), false],
      [() => ({ content: "No", isError: true }), "No", true],
      [thrown(new Error("Broke")), "Broke", true],
      [thrown("Broke"), "Broke", true],
      [thrown(cycle), expect.any(String), true],
      [() => ({ reply: new Response() }), lost, true],
      [() => cycle, lost, true],
      [() => nested(257), lost, true],
    ];
    const tools = rows.map(([execute], index) => tool(`t${index}`, execute));
    const { w, stored } = await batch(calls(...tools.map(({ name }) => name)), tools);
    expect(stored.map((result) => [messageText(result), result.isError])).toEqual(
      rows.map((row) => row.slice(1)),
    );
    await expectUsable(w);
  });

  test("a full result keeps its images and details, and its usage is counted", async () => {
    const full = { content: [IMAGE], details: { at: new Date(0) }, usage: { cost: { total: 0.25 } } };
    const { stored, outcome } = await batch(calls("draw"), [tool("draw", () => full)]);
    expect(stored).toMatchObject([{ content: [IMAGE], details: { at: "1970-01-01T00:00:00.000Z" } }]);
    expect(outcome.usage.cost.total).toBe(0.25);
  });

  test("a call knows its ids and the harness's toolContext, which is asked for once a batch", async () => {
    let asked = 0;
    const who = tool("who", (_, call) => [call.invocationId, call.operationId, call.lane, call.toolContext]);
    const { harness, outcome } = await batch(calls("who", "who"), [who], {
      toolContext: () => ++asked,
      toolExecution: "sequential",
    });
    for (const { id, message } of (await harness.findEntries()).slice(1, 3)) {
      expect(JSON.parse(messageText(message))).toEqual([id, outcome.runId, "main", 1]);
    }
  });

  test.each([
    [["stop", "stop"], 1],
    [["stop", "go"], 2],
  ])("terminate ends the run only if every call of %j sets it", async (names, requests) => {
    const tools = [tool("stop", () => ({ content: "Bye", terminate: true })), tool("go", () => "On")];
    const { w, models } = await batch(calls(...names), tools);
    expect(models.requests).toHaveLength(requests);
    await expectUsable(w);
  });

  test("maxParallelTools bounds the calls that run, and a free place is taken at once", async () => {
    const running = [];
    const slow = tool("slow", () => running[running.push(gate()) - 1]);
    const { harness } = await world(backend).open([many(4, "slow"), "Done"], {
      tools: [slow],
      limits: { maxParallelTools: 2 },
    });
    const run = harness.prompt("Go");
    for (const count of [2, 3, 4]) {
      await eventually(() => expect(running).toHaveLength(count));
      expect((await snapshotOf(harness)).operation.runningTools).toHaveLength(2);
      running.at(-1).resolve(`${count}`);
    }
    running[0].resolve("1");
    await run;
    expect((await results(harness)).map(messageText)).toEqual(["1", "2", "3", "4"]);
  });

  test("bytes written grow linearly with the calls of a batch", async () => {
    const bytes = async (count) => {
      const { w } = await batch(many(count, "look"), [tool("look", () => "Seen")]);
      return JSON.stringify(w.commits).length;
    };
    const [small, medium, large] = [await bytes(20), await bytes(40), await bytes(80)];
    expect((large - medium) / (medium - small)).toBeCloseTo(2, 0);
  });

  test("a burst of checkpoints stores the last, not each", async () => {
    const w = world(backend);
    const chatty = heldTool("chatty");
    const { harness } = await w.open([calls("chatty")], { tools: [chatty.tool] });
    void harness.prompt("Go");
    const call = await chatty.started;
    const before = w.commits.length;
    for (let line = 1; line <= 200; line++) call.update(`Line ${line}`, { checkpoint: true });
    await call.setMemo("flushed", true);
    expect(w.commits.length - before).toBeLessThan(5);

    const { operation } = await snapshotOf((await w.open()).harness);
    expect(messageText(operation.runningTools[0].partialResult)).toBe("Line 200");
  });

  describe("after a crash", () => {
    /** Crashes while the tool waits at `pause`, then resumes with `next` in its place. */
    async function crashed(execute, declared, next = declared) {
      const w = world(backend);
      const paused = gate();
      const pause = () => {
        paused.resolve();
        return never();
      };
      const reply = { toolCalls: [{ name: "job", args: { order: 7 } }] };
      const first = await w.open([reply], { tools: [tool("job", (...a) => execute(...a, pause), declared)] });
      void first.harness.prompt("Go");
      await paused;
      const { harness } = await w.open(["Done"], {
        tools: [tool("job", (...a) => execute(...a, () => {}), next)],
      });
      expect(unwrap(await harness.resume()).kind).toBe("completed");
      const [result] = await results(harness);
      await expectUsable(w);
      return messageText(result);
    }

    test("a safe tool runs again with its arguments, id and memos, and skips its finished steps", async () => {
      const seen = [];
      const effects = [];
      const job = async (args, call, pause) => {
        seen.push([args, call.invocationId]);
        const at = await call.step("charge", () => effects.push("charge") && new Date(0));
        await call.step("log", () => void effects.push("log"));
        const runs = ((await call.getMemo("runs")) ?? 0) + 1;
        await call.setMemo("runs", runs);
        await pause();
        await call.step("mail", () => effects.push("mail"));
        return `${at} ${runs}`;
      };
      expect(await crashed(job, { replay: "safe" })).toBe("1970-01-01T00:00:00.000Z 2");
      expect(effects).toEqual(["charge", "log", "mail"]);
      expect(seen).toEqual([[{ order: 7 }, expect.any(String)], seen[0]]);
    });

    test.each([
      ["never", "never"],
      ["safe", "never"],
      ["never", "safe"],
    ])("a tool that was %s and is now %s is not run again", async (then, now) => {
      let runs = 0;
      const job = async (_, call, pause) => {
        runs++;
        call.update("Half way", { checkpoint: true });
        call.update("Only shown");
        await call.setMemo("flushed", true);
        await pause();
      };
      expect(await crashed(job, { replay: then }, { replay: now })).toMatch(/is unknown.*Half way$/s);
      expect(runs).toBe(1);
    });

    test("a staged result is kept while the call before it is recovered", async () => {
      const w = world(backend);
      const slow = heldTool("slow");
      let runs = 0;
      const options = { tools: [slow.tool, tool("quick", () => `Quick ${++runs}`)] };
      const first = await w.open([calls("slow", "quick")], options);
      void first.harness.prompt("Go");
      await nextEvent(first.harness, "tool_end");
      const { harness } = await w.open(["Done"], options);
      await harness.resume();
      expect((await history(harness)).slice(2)).toEqual([
        expect.stringMatching(/is unknown/),
        "toolResult: Quick 1",
        "assistant: Done",
      ]);
    });

    test("a safe tool that makes no progress is given up after three replays", async () => {
      const w = world(backend);
      const stuck = heldTool("stuck", { replay: "safe" });
      const options = { tools: [stuck.tool] };
      const go = { prompt: "Go", operationId: "run" };
      for (let runs = 1; runs <= 4; runs++) {
        void (await w.open([calls("stuck")], options)).harness.prompt(go);
        await eventually(() => expect(stuck.runs).toBe(runs));
      }
      const { harness } = await w.open(["Done"], options);
      expect(unwrap(await harness.prompt(go)).kind).toBe("completed");
      expect((await history(harness))[2]).toMatch(/unknown.*3 replays/);
      expect(stuck.runs).toBe(4);
    });
  });

  test("a step that throws is not memoised, and two at once under one name run once", async () => {
    let runs = 0;
    const job = tool("job", async (_, call) => {
      await call.step("x", () => Promise.reject(new Error("Flaky"))).catch(() => {});
      return Promise.all([1, 2].map(() => call.step("x", async () => ++runs)));
    });
    expect((await batch(calls("job"), [job])).said).toEqual(["[1,1]"]);
  });
});

test.each([
  ["a name with a space", { name: "a b" }, /1 to 64 letters/],
  ["an unknown replay", { replay: "always" }, /replay is always/],
  ["no schema", { parameters: undefined }, /parameters of tool/],
  ["a schema that JSON cannot hold", { parameters: z.object({ when: z.date() }) }, /as JSON Schema/],
  ["a schema of a string", { parameters: z.string() }, /object/],
  ["a negative timeout", { timeoutMs: -1 }, /timeoutMs is -1/],
])("a tool with %s is refused when it is registered", async (_, fields, message) => {
  await expect(world().open([], { tools: [tool("job", () => "", fields)] })).rejects.toThrow(message);
});
