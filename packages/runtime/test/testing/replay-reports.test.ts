import { defineTool, subagent } from "@keelson/runtime";
import { unwrap } from "@keelson/session";
import { describe, expect, test } from "vitest";
import { z } from "zod";
import { calls, gate, lastText, obedient, tool } from "../support.ts";
import { deciding, GO, live, REFUND, record, refund } from "./recorded.ts";

const NO_MODEL = "No model was asked, so no prompt or description was tried.";
const linesOf = async (report) => (await report).summary.split("\n");

describe("a report", () => {
  test("names its run, what was played and the tools that ran", async () => {
    const replay = await record([calls("a", "b"), "Done"], {
      tools: [tool("a", () => "A"), tool("b", () => "B")],
    });
    expect(await replay({ runTools: ["a", "b"] })).toEqual({
      sessionId: "s",
      runId: "r",
      turns: 2,
      calls: 2,
      answer: "Done",
      ran: ["a", "b"],
      unchecked: [],
      summary: `Run r replays with no difference: 2 turns and 2 calls.\n${NO_MODEL} Only these tools ran: a, b.`,
    });
  });

  test("says where a failed run stopped", async () => {
    const replay = await record([REFUND[0], { error: { message: "Bad key" } }], { tools: [refund()] });
    expect(await linesOf(replay())).toEqual([
      "Run r replays with no difference: 1 turn and 1 call.",
      `${NO_MODEL} No tool ran.`,
      "Not checked: What would have come next, because the run failed with provider_error there.",
    ]);
  });

  test("of a live replay gives its cost, and its answer only if the difference does not", async () => {
    const usage = { input: 9, cost: { total: 0.25 } };
    const cost = "The model used 9 tokens, for $0.2500.";
    const replay = await record(["Done"]);
    expect(await linesOf(replay(live([{ text: "Done", usage }])))).toEqual([
      "Run r replays with no difference: 1 turn and 0 calls.",
      "No tool ran.",
      cost,
    ]);
    expect(await linesOf(replay(live([{ text: "Over", usage }])))).toEqual([
      "Run r first differs at turn 1.",
      "The model gives another answer.",
      '  recorded: answers "Done"',
      '  now:      answers "Over"',
      cost,
    ]);
  });

  test("keeps its lines whatever a model names its call", async () => {
    const replay = await record(["Done"]);
    const lines = await linesOf(replay(live([calls("a\nb\u2028c"), "Done"])));
    expect(lines[0]).toBe("Run r first differs at turn 1, call 1 (a b c).");
  });

  // `answers "` comes before these, and a quote after them.
  const x = (count) => "x".repeat(count);
  test.each([
    ["whole up to 200 characters", `a${x(189)}`, `answers "a${x(189)}"`],
    ["cut after 200", `a${x(190)}`, `answers "a${x(190)}…`],
    ["from its start if it differs within 140", `${x(130)}a`, `answers "${x(130)}a"`],
    ["from 60 before a later difference", `${x(131)}a`, `…${x(60)}a"`],
  ])("shows a value %s", async (_, answer, shown) => {
    const replay = await record([answer]);
    expect((await linesOf(replay(live([answer.replace("a", "b")]))))[2]).toBe(`  recorded: ${shown}`);
  });
});

describe("a named tool that waits", () => {
  const waiting = (execute) => ({
    agent: { tools: [refund({ replay: "safe" }, execute)] },
    runTools: ["refund"],
  });
  const recordRefund = () => record(REFUND, { tools: [refund({ replay: "safe" })] });

  test.each([
    [100, []],
    [101, ["The result of refund, because it slept more than 100 times."]],
  ])("may sleep 100 times, and does so %i times", async (sleeps, unchecked) => {
    const poll = async (_, call) => {
      for (let count = 0; count < sleeps; count++) await call.sleep(`poll ${count}`, 1000);
      return "Refunded";
    };
    expect(await (await recordRefund())(waiting(poll))).toMatchObject({ difference: undefined, unchecked });
  });

  const schema = z.number().transform((cents) => cents / 100);
  const stuck = (why) => ({ seen: [], unchecked: [`The result of refund, because ${why}.`] });
  test.each([
    [{ paid: 500 }, undefined, { seen: [500], unchecked: [] }],
    [{ paid: 500 }, { schema }, { seen: [5], unchecked: [] }],
    [{ paid: undefined }, { schema }, { seen: [undefined], unchecked: [] }],
    [{ paid: "much" }, { schema }, stuck('its schema refuses the signal "paid"')],
    [{ other: 1 }, undefined, stuck('it waits for the signal "paid", whose value is not stored')],
  ])("is given the signals %j, case %#", async (signals, options, expected) => {
    const seen = [];
    const wait = async (_, call) => seen.push(await call.waitFor("paid", options)) && "Refunded";
    const { difference, unchecked } = await (await recordRefund())({ ...waiting(wait), signals });
    expect({ difference, seen, unchecked }).toEqual(expected);
  });
});

describe("a live model is told what the recording has", () => {
  const tools = [refund({ approval: true, approvalTimeoutMs: 1000 })];
  const expiring = async (harness, { clock }) => {
    await harness.prompt(GO);
    await clock.advance(1000);
    await harness.resume();
  };

  test.each([
    ["Too much", deciding("deny", { by: "ann", reason: "Too much" })],
    ["Nobody approved the call in time.", expiring],
  ])("of a call that did not run: %s", async (reason, play) => {
    const options = live(REFUND, { tools });
    expect((await (await record(REFUND, { tools }, play))(options)).difference).toBeUndefined();
    expect(lastText(options.agent.models.requests[1])).toContain(reason);
  });

  test("of two calls that are the same, in their order", async () => {
    let count = 0;
    const agent = { tools: [tool("next", () => `Number ${++count}`)] };
    const script = [calls("next"), calls("next"), "Done"];
    const options = live(script, agent);
    await (await record(script, agent))(options);
    expect(options.agent.models.requests.map(lastText)).toEqual(["Go", "Number 1", "Number 2"]);
  });

  test("and the replay stops at a call for which that has no answer", async () => {
    const { unchecked } = await (await record(["Done"]))(live(REFUND, { tools: [refund()] }));
    expect(unchecked).toEqual([
      "What follows turn 1, because the recording has no answer to its call of refund.",
    ]);
  });

  test("and of only the tools that its lane was pinned to, if the agent still has them", async () => {
    const [a, b, c] = ["a", "b", "c"].map((name) => tool(name, () => ""));
    const replay = await record(["Done"], { tools: [a, b, c] }, async (harness) => {
      await harness.setActiveTools(["a", "b"]);
      await harness.prompt(GO);
    });
    const options = live(["Done"], { tools: [b, c] });
    expect((await replay(options)).unchecked).toEqual([]);
    expect(options.agent.models.requests[0].tools.map(({ name }) => name)).toEqual(["b"]);
  });
});

test.each([
  [{}, []],
  [{ runTools: ["refund"] }, ["after_tool"]],
  [live(REFUND, { tools: [refund()] }), ["after_response", "after_response"]],
])(
  "hooks whose work is in the recording are asked only about what is new, case %#",
  async (options, expected) => {
    const asked = [];
    const onOpen = ({ hooks }) => {
      for (const name of ["before_run", "before_run_end", "after_response", "after_tool"])
        hooks.on(name, () => void asked.push(name));
    };
    await (await record(REFUND, { tools: [refund()] }))({ ...options, onOpen });
    expect(asked).toEqual(expected);
  },
);

test("a live model that keeps failing is asked five times, or as often as the agent says", async () => {
  const replay = await record(["Done"]);
  for (const maxAttempts of [undefined, 2]) {
    const busy = () => ({ error: { message: "Busy", retryable: true } });
    const options = live(busy, { retry: { baseDelayMs: 0, maxAttempts } });
    expect((await replay(options)).difference.message).toBe("The run ends sooner.");
    expect(options.agent.models.requests).toHaveLength(maxAttempts ?? 5);
  }
});

describe("a subagent's run", () => {
  const clerk = (execute, more) =>
    subagent({
      name: "clerk",
      description: "",
      systemPrompt: "",
      tools: [tool("clerk_tool", execute)],
      ...more,
    });
  const ask = (harness) => harness.prompt({ ...GO, prompt: "call clerk" });

  test("has its difference reported with the way there, and gets its recorded responses in a live replay", async () => {
    let runId = "";
    const file = (_, call) => {
      runId = call.operationId;
      return "Filed";
    };
    const replay = await record(obedient, { tools: [clerk(file)] }, ask);
    const options = live(obedient, { tools: [clerk(() => "Lost")] });
    const { difference, unchecked, ran } = await replay({ ...options, runTools: ["clerk_tool"] });
    expect(difference).toEqual({
      kind: "result",
      turn: 1,
      call: 1,
      toolName: "clerk_tool",
      message: "The tool gives another result.",
      recorded: '"Filed"',
      now: '"Lost"',
      within: [{ turn: 1, call: 1, toolName: "clerk", runId }],
    });
    expect({ unchecked, ran }).toEqual({
      unchecked: [`The prompt and model of the subagent's run ${runId}, which got its recorded responses.`],
      ran: ["clerk/clerk_tool"],
    });
    expect(options.agent.models.requests).toHaveLength(2);
    expect((await replay()).unchecked).toEqual([]);
  });

  test("is not checked if it has not ended", async () => {
    const started = gate();
    const work = (_, { operationId, signal }) => {
      started.resolve(operationId);
      return new Promise((resolve) => signal.addEventListener("abort", resolve));
    };
    const replay = await record(obedient, { tools: [clerk(work, { background: true })] }, ask);
    const runId = await started;
    expect((await replay()).unchecked).toEqual([`The subagent's run ${runId}, because it has not ended.`]);
  });
});

test("a run that began at an entry ahead of its lane has none of the turns before that", async () => {
  const replay = await record(["One", "Two"], {}, async (harness, { clock }) => {
    const { tipId } = unwrap(await harness.prompt("First"));
    await harness.navigateTree(null);
    await clock.advance(1);
    await harness.prompt({ ...GO, at: tipId });
  });
  expect(await replay()).toMatchObject({ difference: undefined, turns: 1, answer: "Two" });
});

test.each([
  [{ agent: undefined }, "replayRun needs an `agent`. Pass the options that you give a harness."],
  [{ agent: null }, "replayRun needs an `agent`. Pass the options that you give a harness."],
  [{ runTools: "refund" }, "runTools is not an array. Pass the names of tools."],
  [{ signals: [] }, "signals is not an object. Pass each value under its name."],
  [{ onOpen: true }, "onOpen is not a function. Pass one, or leave it out."],
  [{ live: "yes" }, /^live /],
  [{ runId: "" }, /^runId /],
  [{ runid: "r" }, '"runid" is not an option of replayRun.'],
  [{ runId: undefined }, 'No run has ended on main in session "s". Name a run.'],
])("the options %j are refused", async (options, message) => {
  await expect((await record([], {}, () => {}))(options)).rejects.toThrow(message);
});

test("an external tool cannot be named", async () => {
  const ask = defineTool({ name: "ask", description: "", parameters: { type: "object" }, external: true });
  await expect((await record(["Done"], { tools: [ask] }))({ runTools: ["ask"] })).rejects.toThrow(
    "Tool ask is external, so it has no code to run. Leave it out.",
  );
});
