import { defineTool, quotaUsage, subagent } from "@keelson/runtime";
import { replayRun, scriptedModels } from "@keelson/runtime/testing";
import { messageText, unwrap } from "@keelson/session";
import { describe, expect, test, vi } from "vitest";
import { z } from "zod";
import { recordMetrics } from "./observe/meter.ts";
import { answerText, calls, gate, lines, nextEvent, obedient, tool, world } from "./support.ts";

const call = (name, args = {}) => ({ toolCalls: [{ name, args }] });
const ORDER = z.object({ order: z.number() });
const refund = (more = {}, execute = vi.fn(({ order }) => `Refunded ${order}`)) =>
  tool("refund", execute, { parameters: ORDER, ...more });
const REFUND = [call("refund", { order: 7 }), "Done"];

/** Records what `play` does with an agent, and gives the means to replay it beside the open harness. */
async function record(script, agent = {}, play = (harness) => harness.prompt("Go")) {
  const place = world();
  const { harness, models } = await place.open(script, agent);
  await play(harness, place);
  const replay = async (options = {}) => {
    const session = await place.repo.open("s", { readOnly: true });
    return replayRun({ session, agent, ...options });
  };
  return {
    ...place,
    harness,
    models,
    replay,
    place,
    /** The first difference of an agent with these tools. */
    withTools: async (tools, options) => (await replay({ agent: { tools }, ...options })).difference,
  };
}

const approving = (options) => async (harness) => {
  const [{ invocationId }] = unwrap(await harness.prompt("Go")).approvals;
  unwrap(await harness.approve(invocationId, options));
  expect(unwrap(await harness.resume()).kind).toBe("completed");
};

/** The replay has no difference, and shows its hooks the requests that the run made. */
async function expectSame({ replay, models }, options = {}, expected = {}) {
  const seen = [];
  const onOpen = (harness) => {
    options.onOpen?.(harness);
    harness.hooks.on("transform_context", ({ messages }) => void seen.push(lines(messages).join("\n")));
  };
  const report = await replay({ ...options, onOpen });
  expect(report.difference, report.summary).toBeUndefined();
  expect(report).toMatchObject(expected);
  const made = models.requests.map(({ messages }) => lines(messages).join("\n"));
  for (const request of seen.slice(0, report.turns)) expect(made).toContain(request);
  return report;
}

describe("a run replays with no difference", () => {
  test("with several calls, and runs nothing, asks nobody and writes nothing", async () => {
    const look = vi.fn(() => "Seen");
    const tools = [refund(), tool("look", look)];
    const both = {
      toolCalls: [
        { name: "look", id: "same" },
        { name: "refund", id: "same", args: { order: 7 } },
        { name: "nothing" },
        { name: "refund", args: { order: "seven" } },
      ],
    };
    const run = await record([both, calls("look"), "Done"], { tools, outbox: true });
    const { lastSeq } = run.harness.session;
    const report = await expectSame(
      run,
      { session: run.harness.session, agent: { tools, models: run.models } },
      { turns: 3, calls: 5, answer: "Done", unchecked: [] },
    );
    expect(report.summary.split("\n")).toEqual([
      `Run ${report.runId} replays with no difference: 3 turns and 5 calls.`,
      "No model was asked, so no prompt or description was tried. No tool ran.",
    ]);
    expect([look, tools[0].execute].map(({ mock }) => mock.calls.length)).toEqual([2, 1]);
    expect(run.models.requests).toHaveLength(3);
    expect(run.harness.session.lastSeq).toBe(lastSeq);
  });

  test("from its own history, with its actor and metadata", async () => {
    const run = await record(
      obedient,
      { tools: [tool("who", () => "")], compaction: { keepRecentTokens: 1 } },
      async (h) => {
        await h.prompt("One");
        await h.compact();
        await h.prompt({ prompt: "call who", operationId: "mine", actor: "ann", metadata: { plan: "pro" } });
        await h.prompt("Later");
      },
    );
    const who = vi.fn(() => "");
    await expectSame(
      run,
      { runId: "mine", agent: { tools: [tool("who", who)] }, runTools: ["who"] },
      { turns: 2 },
    );
    const { actor, metadata, transcript } = who.mock.calls[0][1];
    expect({ actor, metadata }).toEqual({ actor: "ann", metadata: { plan: "pro" } });
    expect(transcript()[0].type).toBe("compaction");
  });

  test("of each actor of a session, and of none", async () => {
    const who = tool("who", (_, { actor, metadata }) => JSON.stringify([actor, metadata]));
    const senders = [{ actor: "ann", metadata: { plan: "pro" } }, { actor: "bob" }, {}, { actor: "ann" }];
    const runIds = new Set();
    const run = await record(obedient, { tools: [who] }, async (harness) => {
      const receipts = await Promise.all(
        senders.map((sender) => harness.send("call who", { ...sender, whenBusy: "followUp" })),
      );
      for (const receipt of receipts) runIds.add((await unwrap(receipt).answer()).runId);
    });
    expect(runIds.size).toBeGreaterThan(2);
    for (const runId of runIds)
      await expectSame(run, { runId, runTools: ["who"] }, { ran: ["who"], unchecked: [] });
  });

  test("if it waited for a quota", async () => {
    const agent = { tools: [refund()], quotas: [{ key: "tenant", per: "minute", requests: 1 }] };
    const run = await record(REFUND, agent, async (harness, { clock }) => {
      const ended = nextEvent(harness, "run_end");
      const outcome = harness.prompt("Go");
      expect(unwrap(await outcome)).toMatchObject({ kind: "suspended", waits: [{ kind: "quota" }] });
      await clock.advance(120_000);
      await outcome;
      await harness.resume();
      await ended;
    });
    await expectSame(run, {}, { turns: 2, unchecked: [] });
  });

  test("if it began at an earlier entry", async () => {
    const run = await record(["One", "Two", "Three"], {}, async (harness) => {
      const { tipId } = unwrap(await harness.prompt("First"));
      await harness.prompt("Second");
      await harness.prompt({ prompt: "Again", at: tipId });
    });
    await expectSame(run, {}, { turns: 1, answer: "Three" });
  });

  test.each([
    ["approved", {}, ORDER],
    ["edited", { args: { order: 8 } }, ORDER],
    ["given a random default", {}, ORDER.extend({ key: z.string().default(() => crypto.randomUUID()) })],
    ["transformed", {}, z.object({ order: z.number().transform((order) => order * 2) })],
  ])("with a call that was %s", async (_, decision, parameters) => {
    const tools = [refund({ approval: true, parameters })];
    const run = await record(REFUND, { tools }, approving(decision));
    await expectSame(run);
    await expectSame(run, { runTools: ["refund"] });
    const [first, second] = tools[0].execute.mock.calls;
    expect([second[0].order, second[1].invocationId]).toEqual([first[0].order, first[1].invocationId]);
  });

  test.each(["denied", "expired", "aborted"])(
    "with an approval that was %s, whose tool never runs",
    async (end) => {
      const tools = [refund({ approval: true, approvalTimeoutMs: 1000 })];
      const run = await record(REFUND, { tools }, async (harness, { clock }) => {
        const [{ invocationId }] = unwrap(await harness.prompt("Go")).approvals;
        if (end === "denied") await harness.deny(invocationId, { reason: "No" });
        if (end === "expired") await clock.advance(1000);
        await (end === "aborted" ? harness.abort() : harness.resume());
      });
      expect((await run.replay({ runTools: ["refund"] })).difference).toBeUndefined();
      expect(tools[0].execute).not.toHaveBeenCalled();
    },
  );

  test("with an external call", async () => {
    const toResult = vi.fn((given) => `They say ${given}`);
    const parameters = z.object({ urgent: z.boolean().default(false) });
    const tools = [defineTool({ name: "ask", description: "", parameters, external: true, toResult })];
    const run = await record([calls("ask"), "Done"], { tools }, async (harness) => {
      await harness.resolve(unwrap(await harness.prompt("Go")).waits[0].invocationId, "yes");
      await harness.resume();
    });
    await expectSame(run, {}, { turns: 2 });
    expect(await run.withTools([tool("ask", () => "", { parameters })])).toMatchObject({
      message: "The tool is no longer external.",
    });
    expect(toResult).toHaveBeenCalledOnce();
  });

  test("with sleeps and signals", async () => {
    const pay = async (_, call) => {
      const { cents } = await call.waitFor("paid", { schema: z.object({ cents: z.number() }) });
      await call.sleep("settle", 86_400_000);
      return `Paid ${cents}`;
    };
    const run = await record(
      [calls("pay"), "Done"],
      { tools: [tool("pay", pay, { replay: "safe" })] },
      async (h, { clock }) => {
        await h.signal("paid", { cents: 5 });
        await h.prompt("Go");
        await clock.advance(86_400_000);
        await h.resume();
      },
    );
    const runTools = ["pay"];
    await expectSame(run, {}, { unchecked: [] });
    await expectSame(run, { runTools, signals: { paid: { cents: 5 } } }, { unchecked: [] });
    await expectSame(run, { runTools }, { unchecked: [expect.stringContaining('the signal "paid"')] });
    const { difference } = await run.replay({ runTools, signals: { paid: { cents: 6 } } });
    expect(difference).toMatchObject({ kind: "result", now: '"Paid 6"' });
  });

  test("with steering, follow-ups and custom entries", async () => {
    const busy = async (_, { harness }) => {
      await harness.steer("Steer");
      await harness.followUp("Follow up");
      await harness.appendCustomEntry("note", 1);
    };
    const run = await record([calls("busy"), "One", "Two"], { tools: [tool("busy", busy)] });
    await expectSame(run, {}, { turns: 3, answer: "Two" });
    await expectSame(run, { runTools: ["busy"] }, { turns: 3, answer: "Two" });
  });

  test("with a wait that a message interrupted, whose tool does not go on now", async () => {
    const remind = vi.fn();
    const later = (_, call) => call.sleep("later", 1000).then(remind);
    const tools = [tool("later", later, { replay: "safe", interruptible: true })];
    const run = await record([calls("later"), "Dropped"], { tools }, async (harness) => {
      await harness.prompt("Go");
      await answerText(unwrap(await harness.send("Never mind")));
    });
    await expectSame(run, { runTools: ["later"] }, { turns: 2 });
    expect(remind).not.toHaveBeenCalled();
  });

  test("if it was aborted in its last allowed turn", async () => {
    const agent = { tools: [refund({ approval: true })], limits: { maxTurns: 1 } };
    await expectSame(
      await record(REFUND, agent, (harness) => harness.prompt("Go").then(() => harness.abort())),
    );
  });

  test("with a tool that ends it", async () => {
    const run = await record([calls("end")], {
      tools: [tool("end", () => ({ content: "Bye", terminate: true }))],
    });
    await expectSame(run, {}, { turns: 1 });
    const goesOn = await run.withTools([tool("end", () => "Bye")], { runTools: ["end"] });
    expect(goesOn).toMatchObject({ kind: "ending", message: "The run goes on." });
  });

  test("with typed output and a reminder", async () => {
    const run = await record(["Seven", '{"order":7}'], {}, (h) => h.prompt({ prompt: "Go", output: ORDER }));
    await expectSame(run, {}, { turns: 2, unchecked: [expect.stringContaining("output schema")] });
    await expectSame(run, { output: ORDER }, { turns: 2, unchecked: [] });
    const { difference } = await run.replay({ output: z.object({ id: z.number() }) });
    expect(difference).toMatchObject({ kind: "ending", turn: 2 });
    await expect(run.replay({ live: true, agent: { models: scriptedModels([]) } })).rejects.toThrow(
      /output schema/,
    );
  });

  test("with retries, a deferred response and a compaction in mid-run", async () => {
    const failed = (more) => ({ error: { message: "No", ...more } });
    const script = [
      failed({ retryable: true }),
      calls("look"),
      failed({ overflow: true }),
      "Summary",
      { deferred: "d" },
    ];
    const agent = {
      tools: [tool("look", () => "Seen")],
      retry: { baseDelayMs: 0 },
      compaction: { keepRecentTokens: 1 },
    };
    const run = await record(scriptedModels(script, { polls: ["Done"] }), agent, async (harness) => {
      await harness.prompt("Go");
      await harness.resume();
    });
    expect(run.models.requests.map(({ purpose }) => purpose)).toContain("compaction");
    await expectSame(run, {}, { turns: 2, answer: "Done" });
  });

  test.each([
    ["provider_error", [calls("look"), { error: { message: "Bad key" } }], {}, 1],
    ["provider_error", [{ error: { message: "Bad key" } }], {}, 0],
    ["limit_reached", () => calls("look"), { limits: { maxTurns: 2 } }, 2],
    ["invalid_tool_calls", () => calls("nothing"), {}, 5],
    ["invalid_output", () => "Seven", { output: ORDER }, 3],
  ])("if it failed with %s", async (code, script, options, turns) => {
    const run = await record(script, { tools: [tool("look", () => "Seen")] }, async (harness) => {
      expect(unwrap(await harness.prompt({ prompt: "Go", ...options })).error.code).toBe(code);
    });
    await expectSame(run, {}, { turns });
    await expectSame(run, { output: options.output }, { turns });
  });

  test.each(["abort", "crash"])(
    "if its tool was cut short by an %s, and does not run that call",
    async (end) => {
      const started = gate();
      const slow = vi.fn((_, { signal }) => {
        started.resolve();
        return new Promise((_, reject) => signal.addEventListener("abort", () => reject(signal.reason)));
      });
      const agent = { tools: [tool("slow", slow)], toolExecution: "sequential" };
      const script = end === "abort" ? [calls("slow", "slow")] : [calls("slow")];
      const run = await record(script, agent, async (harness, place) => {
        void harness.prompt("Go");
        await started;
        await (end === "abort" ? harness.abort() : (await place.open(["Done"], agent)).harness.resume());
      });
      const report = await run.replay({ runTools: ["slow"] });
      expect(report.difference).toBeUndefined();
      expect(report.unchecked).toEqual(
        ["cut short", ...(end === "abort" ? ["was aborted"] : [])].map((words) =>
          expect.stringContaining(words),
        ),
      );
      expect(slow).toHaveBeenCalledOnce();
    },
  );

  test("with hooks, none of which adds or changes a thing twice", async () => {
    const onOpen = ({ hooks }) => {
      hooks.on("before_run", () => ({ messages: ["Context"] }));
      hooks.on("before_tool", ({ args }) => ({ args: { order: args.order + 1 } }));
      hooks.on("after_tool", ({ result }) => ({ content: `${messageText(result)}!` }));
      hooks.on("after_response", ({ message }) => ({
        message: { ...message, content: [...message.content, { type: "text", text: "!" }] },
      }));
    };
    const run = await record(REFUND, { tools: [refund()] }, (harness) => {
      onOpen(harness);
      return harness.prompt("Go");
    });
    await expectSame(run, { onOpen }, { answer: "Done!" });
    await expectSame(run, { onOpen, runTools: ["refund"] });
    const { difference } = await run.replay();
    expect(difference).toMatchObject({ kind: "arguments", recorded: '{"order":8}', now: '{"order":7}' });
  });
});

describe("changed code", () => {
  test("a tool that gives another result is named, and the first in order at that", async () => {
    const script = [calls("a"), calls("a", "b", "c"), calls("d"), "Done"];
    const same = (name) => tool(name, () => `${"x".repeat(500)}\nold`);
    const run = await record(script, { tools: [..."abcd"].map(same) });
    const cRan = gate();
    const d = vi.fn();
    const b = tool("b", () => cRan.then(() => `${"x".repeat(500)}\nnew`));
    const tools = [same("a"), b, tool("c", cRan.resolve), tool("d", d)];
    const { summary, runId } = await run.replay({ agent: { tools }, runTools: [..."abcd"] });
    expect(summary.split("\n")).toEqual([
      `Run ${runId} first differs at turn 2, call 2 (b).`,
      "The tool gives another result.",
      `  recorded: …${"x".repeat(58)}\\nold"`,
      `  now:      …${"x".repeat(58)}\\nnew"`,
    ]);
    expect(d).not.toHaveBeenCalled();
    expect(await run.withTools(tools)).toBeUndefined();
  });

  test.each([
    ["is gone", [], { kind: "call", message: "The agent no longer offers this tool." }],
    ["refuses the arguments", [refund({ parameters: z.object({ id: z.string() }) })], { kind: "call" }],
    ["needs approval", [refund({ approval: ({ order }) => order > 5 })], { kind: "approval" }],
  ])("a tool that %s", async (_, tools, expected) => {
    const run = await record(REFUND, { tools: [refund()] });
    const difference = await run.withTools(tools, { runTools: tools.map(({ name }) => name) });
    expect(difference).toMatchObject({ turn: 1, call: 1, toolName: "refund", ...expected });
    for (const { execute } of tools) expect(execute).not.toHaveBeenCalled();
  });

  test.each([
    ["approval", {}, {}],
    ["arguments", {}, { approval: true, parameters: ORDER.extend({ all: z.boolean().default(true) }) }],
    ["call", { args: { order: 99 } }, { approval: true, parameters: z.object({ order: z.number().max(9) }) }],
  ])("an approved call that differs in its %s does not run", async (kind, decision, now) => {
    const run = await record(REFUND, { tools: [refund({ approval: true })] }, approving(decision));
    const changed = refund(now);
    expect(await run.withTools([changed], { runTools: ["refund"] })).toMatchObject({
      kind,
      toolName: "refund",
    });
    expect(changed.execute).not.toHaveBeenCalled();
  });

  test("a call that was blocked does not run without its hook", async () => {
    const tools = [refund()];
    const run = await record(REFUND, { tools }, (harness) => {
      harness.hooks.on("before_tool", () => ({ block: "No" }));
      return harness.prompt("Go");
    });
    expect(await run.withTools(tools, { runTools: ["refund"] })).toMatchObject({
      kind: "call",
      now: "would run",
    });
    expect(tools[0].execute).not.toHaveBeenCalled();
  });

  test("nor does one that was blocked after its approval", async () => {
    const tools = [refund({ approval: true })];
    const run = await record(REFUND, { tools }, (harness) => {
      harness.events.on("approval_decided", () => harness.hooks.on("before_tool", () => ({ block: "Late" })));
      return approving()(harness);
    });
    expect(await run.withTools(tools, { runTools: ["refund"] })).toMatchObject({
      kind: "call",
      now: "would run",
    });
    expect(tools[0].execute).not.toHaveBeenCalled();
  });

  test("a lower limit, or a callback that throws, ends the run sooner", async () => {
    const tools = [refund()];
    const run = await record(REFUND, { tools });
    const limited = await run.replay({ agent: { tools, limits: { maxTurns: 1 } } });
    expect(limited.difference).toMatchObject({
      kind: "ending",
      now: expect.stringContaining("limit_reached"),
    });
    const systemPrompt = () => Promise.reject(new Error("Broken"));
    expect((await run.replay({ agent: { tools, systemPrompt } })).summary).toMatch(/ends sooner.*Broken/s);
  });
});

describe.each([false, true])("a subagent (background: %s)", (background) => {
  const clerk = (execute) =>
    subagent({
      name: "clerk",
      description: "",
      systemPrompt: "",
      background,
      tools: [tool("clerk_tool", execute)],
    });

  test("is replayed with its parent, and its tools run only by name", async () => {
    const execute = vi.fn(() => "Filed");
    const run = await record(obedient, { tools: [clerk(execute)] }, async (harness) => {
      const ended = nextEvent(harness, "run_end", ({ lane }) => lane !== "main");
      await harness.prompt({ prompt: "call clerk", operationId: "parent" });
      await ended;
    });
    expect((await run.replay({ runId: "parent" })).difference).toBeUndefined();
    expect(execute).toHaveBeenCalledOnce();

    const options = { agent: { tools: [clerk(() => "Lost")] }, runTools: ["clerk_tool"] };
    const { difference, summary } = await run.replay({ ...options, runId: "parent" });
    expect(summary).toContain("at turn 1, call 1 (clerk), in that subagent's turn 1, call 1 (clerk_tool).");
    const { within, ...own } = difference;
    expect((await run.replay({ ...options, runId: within[0].runId })).difference).toEqual(own);
    await expect(run.replay({ agent: {}, runId: within[0].runId })).rejects.toThrow(/subagent clerk/);
    const onOpen = vi.fn().mockReturnValueOnce().mockRejectedValue(new Error("Broken"));
    await expect(run.replay({ runId: "parent", onOpen })).rejects.toThrow("Broken");
    await expect(run.replay({ runTools: ["clerk"] })).rejects.toThrow(/is a subagent/);
  });
});

describe("a live model", () => {
  async function live(script, { recorded = [calls("a", "b"), "Done"], runTools, ...more } = {}) {
    const ran = [];
    const make = (name, more) => tool(name, () => `${name} ${ran.push(name)}`, more);
    const tools = [make("a"), make("b"), make("c"), make("guarded", { approval: true })];
    const run = await record(recorded, { tools }, more.play);
    ran.length = 0;
    const models = scriptedModels(script);
    const report = await run.replay({ live: true, runTools, agent: { tools, models, systemPrompt: "New" } });
    return { ...report, ran, requests: models.requests };
  }

  test("gets the new prompt and the recorded results, whatever the order of its calls", async () => {
    const { difference, ran, requests, usage } = await live([{ text: "Hm", ...calls("b", "a") }, "Done"]);
    expect({ difference, ran }).toEqual({ difference: undefined, ran: [] });
    expect(requests[1].systemPrompt).toBe("New");
    expect(lines(requests[1].messages).slice(2)).toEqual(["toolResult: b 2", "toolResult: a 1"]);
    expect(usage.totalTokens).toBeGreaterThan(0);
  });

  test("goes on past a difference while the recording has results, and a follow-up still follows an answer", async () => {
    const play = async (harness) => {
      harness.events.on("tool_end", ({ toolName }) => toolName === "a" && harness.followUp("More"));
      await harness.prompt("Go");
    };
    const recorded = [calls("a", "b"), "One", "Two"];
    const { difference, summary, requests } = await live([calls("a"), calls("b"), "1", "2"], {
      recorded,
      play,
    });
    expect(difference).toMatchObject({ kind: "response", turn: 1, call: 2, toolName: "b" });
    expect(lines(requests[3].messages).slice(-2)).toEqual(["assistant: 1", "user: More"]);
    expect(summary).toContain('The replay went on, and answered "2"');
  });

  test("has another answer reported", async () => {
    const { difference } = await live([calls("a", "b"), "Finished"]);
    expect(difference).toMatchObject({ turn: 2, recorded: 'answers "Done"', now: 'answers "Finished"' });
  });

  test.each([
    ["a new call", calls("c"), undefined],
    ["a call once too often", calls("a", "a"), undefined],
    ["a call that nobody approved", calls("guarded"), ["guarded"]],
  ])("is stopped at %s, which does not run", async (_, reply, runTools) => {
    const { difference, ran, requests, unchecked } = await live([reply, "Done"], { runTools });
    expect(difference).toMatchObject({ kind: "response", turn: 1, call: reply.toolCalls.length });
    expect({ ran, requests: requests.length, unchecked: unchecked.length }).toEqual({
      ran: [],
      requests: 1,
      unchecked: 1,
    });
  });

  test("may make a new call of a tool that is named", async () => {
    expect(await live([calls("c"), "Done"], { runTools: ["c"] })).toMatchObject({
      ran: ["c"],
      answer: "Done",
    });
  });

  test("may get past a recorded failure, or fail itself", async () => {
    const failure = [{ error: { message: "Bad key" } }];
    expect((await live(["Fine"], { recorded: failure })).difference).toMatchObject({ now: 'answers "Fine"' });
    expect((await live(failure)).difference).toMatchObject({
      kind: "ending",
      now: expect.stringContaining("Bad key"),
    });
  });
});

test("it reads no more of a long session than of a short one", async () => {
  const itemsRead = async (others) => {
    const run = await record(
      () => "Hi",
      { compaction: { keepRecentTokens: 1 } },
      async (harness) => {
        const chat = async () => {
          for (let n = 0; n < others; n++) await harness.prompt("Other");
        };
        await chat();
        await harness.compact();
        await harness.prompt({ prompt: "Mine", operationId: "mine" });
        await chat();
      },
    );
    const entries = [];
    const onOpen = async ({ session }) => entries.push(...(await session.scanEntries()));
    run.place.log.length = 0;
    await run.replay({ runId: "mine", onOpen });
    return [run.place.log.length, entries.length];
  };
  expect(await itemsRead(15)).toEqual(await itemsRead(2));
});

test("it adds to no metric", async () => {
  const { points } = recordMetrics();
  const { replay } = await record(REFUND, { tools: [refund()] });
  expect(points.splice(0)).not.toEqual([]);
  await replay();
  expect(points).toEqual([]);
});

test("a quota neither holds it up nor counts it", async () => {
  const quota = { key: "tenant", per: "day" };
  const agent = { tools: [refund()], quotas: [{ ...quota, requests: 2 }] };
  const { replay, repo, clock } = await record(REFUND, agent);
  const lowered = { ...agent, quotas: [{ ...quota, requests: 1 }], models: scriptedModels(REFUND) };
  for (const live of [false, true])
    expect(await replay({ agent: lowered, live })).toMatchObject({ answer: "Done" });
  expect(await quotaUsage(repo, quota, { clock })).toMatchObject({ requests: 2 });
});

test("a run whose prompt was redacted replays, and one whose call or result was is refused", async () => {
  for (const at of [0, 1, 2]) {
    const { harness, replay } = await record(REFUND, { tools: [refund()] });
    unwrap(await harness.redact((await harness.session.scanEntries())[at].id));
    if (at === 0) expect(await replay()).toMatchObject({ difference: undefined, turns: 2 });
    else await expect(replay()).rejects.toThrow(/redacted/);
  }
});

test("a context's signal stops it, and the tool that is running", async () => {
  const { harness } = await record(REFUND, { tools: [refund()] });
  const stop = new AbortController();
  const execute = vi.fn(() => new Promise(() => stop.abort(new Error("Enough"))));
  const options = { session: harness.session, agent: { tools: [refund({}, execute)] }, runTools: ["refund"] };
  await expect(replayRun(options, { abortSignal: stop.signal })).rejects.toThrow("Enough");
  expect(execute.mock.calls[0][1].signal.aborted).toBe(true);
});

test("what cannot be replayed is refused with its cause", async () => {
  const { replay } = await record(
    ["Hi", "Summary", calls("refund")],
    { tools: [tool("refund", () => "", { approval: true })] },
    async (h) => {
      await h.prompt({ prompt: "One", operationId: "done" });
      await h.compact({ operationId: "shrink" });
      await h.prompt({ prompt: "Two", operationId: "open" });
    },
  );
  for (const [options, message] of [
    [{ runId: "open" }, /has not ended/],
    [{ runId: "shrink" }, /is a compaction/],
    [{ runId: "other" }, /has no run "other"/],
    [{ runId: "done", runTools: ["refnd"] }, /no tool "refnd"/],
    [{ runId: "done", tools: [] }, /"tools" is not an option/],
    [{ runId: "done", agent: { tools: [{ name: "x" }] } }, /execute/],
    [{ session: undefined }, /needs a `session`/],
  ])
    await expect(replay(options)).rejects.toThrow(message);
});

describe("what a host's onOpen does stays in the replay", () => {
  test("tools that it sets run only by name, and a port that it sets is asked only when live", async () => {
    const tools = [refund()];
    const run = await record(REFUND, { tools });
    const models = scriptedModels(REFUND);
    const onOpen = async (harness) => {
      await harness.setTools(tools);
      const wrap = (inner) => ({ ...inner, execute: (...args) => inner.execute(...args) });
      await harness.setTools((await harness.getTools()).map(wrap));
      await harness.setModels(models);
    };
    const options = { agent: { models: scriptedModels([]) }, onOpen };
    const counts = () => [tools[0].execute.mock.calls.length, models.requests.length];
    expect((await run.replay(options)).difference).toBeUndefined();
    expect(counts()).toEqual([1, 0]);
    expect((await run.replay({ ...options, live: true, runTools: ["refund"] })).difference).toBeUndefined();
    expect(counts()).toEqual([2, 2]);
  });

  test("so do tools that a named tool sets", async () => {
    const loaded = refund();
    const load = tool("load", async (_, { harness }) =>
      harness.setTools([...(await harness.getTools()), loaded]),
    );
    const run = await record([calls("load"), ...REFUND], { tools: [load] });
    await expectSame(run, { runTools: ["load"] }, { turns: 3 });
    expect(loaded.execute).toHaveBeenCalledOnce();
  });

  test("a named tool cannot run another through the harness", async () => {
    const tools = [
      refund(),
      tool("relay", async (_, call) => (await call.harness.getTools())[0].execute({ order: 7 }, call)),
    ];
    const run = await record([calls("relay"), "Done"], { tools });
    expect((await run.withTools(tools, { runTools: ["relay"] })).now).toContain("refund was not named");
    expect(tools[0].execute).toHaveBeenCalledOnce();
  });

  test("its listeners are not told of the run again", async () => {
    const run = await record(REFUND, { tools: [refund({ approval: true })] }, approving());
    const tell = vi.fn();
    const onOpen = ({ events }) => {
      for (const type of ["approval_requested", "tool_start", "run_end"]) events.on(type, tell);
    };
    await expectSame(run, { onOpen }, { turns: 2 });
    expect(tell).not.toHaveBeenCalled();
  });
});

test("of two tools with one name, only the one that is meant runs", async () => {
  const ran = [];
  const own = (owner) => tool("clerk_tool", () => void ran.push(owner));
  const clerk = (name) => subagent({ name, description: "", systemPrompt: "", tools: [own(name)] });
  const run = await record(obedient, { tools: [own("main"), clerk("clerk")] }, (harness) =>
    harness.prompt("call clerk clerk_tool"),
  );
  for (const [name, owner] of [
    ["clerk_tool", "main"],
    ["clerk/clerk_tool", "clerk"],
  ]) {
    ran.length = 0;
    expect(await run.replay({ runTools: [name] })).toMatchObject({ difference: undefined, ran: [name] });
    expect(ran).toEqual([owner]);
  }
  await expect(
    run.withTools([clerk("clerk"), clerk("porter")], { runTools: ["clerk_tool"] }),
  ).rejects.toThrow("clerk/clerk_tool or porter/clerk_tool");
});

describe.each(["never", "safe"])("the schema of an ordinary call (replay: %s)", (replay) => {
  const cents = (factor) => z.object({ order: z.number().transform((order) => order * factor) });
  const all = (value) => ORDER.extend({ all: z.boolean().default(value) });
  const by = (parameters) => [refund({ parameters, replay })];

  test.each([
    ["drops an argument", ORDER, z.object({ id: z.number().optional() })],
    ["has another default", all(false), all(true)],
    ["transforms otherwise", cents(10), cents(100)],
    ["no longer transforms", cents(10), ORDER],
  ])("differs if it %s, and the call does not run", async (_, before, now) => {
    const run = await record(REFUND, { tools: by(before) });
    await expectSame(run, {}, { unchecked: [] });
    const tools = by(now);
    expect(await run.withTools(tools, { runTools: ["refund"] })).toMatchObject({
      kind: "arguments",
      call: 1,
    });
    expect(tools[0].execute).not.toHaveBeenCalled();
  });

  test("cannot be judged if it gives other arguments each time", async () => {
    const tools = by(ORDER.extend({ key: z.string().default(() => crypto.randomUUID()) }));
    await expectSame(
      await record(REFUND, { tools }),
      {},
      { unchecked: [expect.stringContaining("each time")] },
    );
  });

  test("leaves no hash of arguments that are redacted", async () => {
    const { harness } = await record(REFUND, { tools: by(cents(10)) });
    const hashes = async () => (await harness.session.scanEntries()).filter((entry) => entry.parsedHash);
    expect(await hashes()).toHaveLength(1);
    unwrap(await harness.redact((await harness.session.scanEntries())[1].id));
    expect(await hashes()).toEqual([]);
  });
});

test("a run's own limits hold again, and the agent's others are today's", async () => {
  const agent = { tools: [refund()], limits: { maxTurns: 1 } };
  const request = { prompt: "Go", operationId: "own", limits: { maxTurns: 9 } };
  const run = await record(REFUND, agent, (harness) => harness.prompt(request));
  await expectSame(run, {}, { turns: 2, unchecked: [] });
  const { difference } = await run.replay({ agent: { ...agent, limits: { maxTokens: 1 } } });
  expect(difference.now).toContain("maxTokens");
  expect(unwrap(await run.harness.accept({ kind: "prompt", ...request }))).not.toHaveProperty("limits");
});

test("a live model is not asked without the output schema of a run that failed", async () => {
  const run = await record([{ error: { message: "Bad key" } }], {}, (h) =>
    h.prompt({ prompt: "Go", output: ORDER }),
  );
  const agent = { models: scriptedModels(["Seven"]) };
  await expect(run.replay({ live: true, agent })).rejects.toThrow(/output schema/);
});

test("a tool that was made active in mid-run is not taken for gone", async () => {
  const unlock = tool("unlock", (_, { harness }) => harness.setActiveTools(["refund"]));
  const run = await record([calls("unlock"), ...REFUND], {
    tools: [unlock, refund()],
    activeToolNames: ["unlock"],
  });
  await expectSame(run, {}, { turns: 3, unchecked: [expect.stringContaining("Which tools")] });
});
