import { readAskedCall } from "@keelson/core/internal";
import { AgentHarness, defineTool, standIn, subagent } from "@keelson/runtime";
import { scriptedModels } from "@keelson/runtime/testing";
import { BACKGROUND_CONTEXT, messageText, unwrap } from "@keelson/session";
import { describe, expect, test } from "vitest";
import { z } from "zod";
import {
  BACKENDS,
  calls,
  elapse,
  eventually,
  expectUsable,
  gate,
  IMAGE,
  nextEvent,
  obedient,
  records,
  requestText,
  results,
  snapshotOf,
  tool,
  world,
} from "./support.ts";

const external = (name, more) =>
  defineTool({ name, description: name, parameters: { type: "object" }, external: true, ...more });
const ask = external("ask");
const call = (name, args) => ({ toolCalls: [{ name, args }] });
const resultTexts = async (lane) => (await results(lane)).map(messageText);
const asked = (session, id) => readAskedCall(session, id, BACKGROUND_CONTEXT);

/** A harness whose run waits for the calls of `reply`. */
async function waiting(w, tools, reply = calls("ask"), prepare = () => {}) {
  const opened = await w.open([reply, "done"], { tools });
  prepare(opened.harness);
  const outcome = unwrap(await opened.harness.prompt("go"));
  expect(outcome).toMatchObject({ kind: "suspended", reason: "waiting" });
  return { ...opened, waits: outcome.waits, id: outcome.waits[0].invocationId };
}

describe.each(BACKENDS)("external tools on %s", (backend) => {
  test("a call waits through restarts with no timer, and its first result stands for good", async () => {
    const w = world(backend);
    const { id, waits } = await waiting(w, [ask], call("ask", { question: "Size?" }));
    expect(waits).toEqual([
      { kind: "external", invocationId: id, toolName: "ask", args: { question: "Size?" } },
    ]);
    expect(w.clock.timers).toEqual([]);

    let { harness, open, models } = await w.open([], { tools: [ask] });
    expect(open).toMatchObject([{ status: "waiting" }]);
    expect(unwrap(await harness.resume())).toMatchObject({ reason: "waiting", waits });
    expect(unwrap(await harness.resolve(id, { size: 42, unit: "EU" }, { by: "ann" }))).toEqual({
      duplicate: false,
    });
    const expectItStands = async () => {
      expect(unwrap(await harness.resolve(id, { unit: "EU", size: 42 }))).toEqual({ duplicate: true });
      expect((await harness.resolve(id, { size: 43 })).error.name).toBe("ResolveConflict");
    };
    await expectItStands();

    ({ harness, open, models } = await w.open(["done"], { tools: [ask] }));
    expect(open).toMatchObject([{ status: "resumable" }]);
    expect(unwrap(await harness.resume()).kind).toBe("completed");
    expect(messageText(models.requests[0].messages.at(-1))).toBe('{"size":42,"unit":"EU"}');
    expect((await harness.session.getEntry(id)).external).toEqual({ by: "ann" });
    await expectItStands();
    await expectUsable(w);
  });

  test.each([
    ["a result just before the deadline wins, though nothing runs until after it", 999, /^Yes$/],
    ["a result at the deadline loses, though nothing has stored the timeout", 1000, /timed out/],
  ])("%s", async (_, afterMs, text) => {
    const w = world(backend);
    const tools = [external("ask", { timeoutMs: 1000 })];
    const { id, waits, harness: first } = await waiting(w, tools);
    expect(waits[0].until).toBe(w.clock.now() + 1000);
    await w.clock.advance(afterMs);
    const refusal = afterMs < 1000 ? undefined : "ResolveConflict";
    expect((await first.resolve(id, "Yes")).error?.name).toBe(refusal);
    await w.clock.advance(5000);
    const { harness } = await w.open(["done"], { tools });
    expect(unwrap(await harness.resume()).kind).toBe("completed");
    expect(await results(harness)).toMatchObject([{ isError: afterMs >= 1000 }]);
    expect((await resultTexts(harness))[0]).toMatch(text);
    expect((await harness.resolve(id, "Yes")).error?.name).toBe(refusal);
  });
});

test("the model is asked again only when all parallel results are in, and sees them in order", async () => {
  const { harness, models, waits } = await waiting(world(), [ask], calls("ask", "ask", "ask"));
  for (const [position, left] of [
    [2, 2],
    [0, 1],
  ]) {
    unwrap(await harness.resolve(waits[position].invocationId, `answer ${position}`));
    expect(unwrap(await harness.resume()).waits).toHaveLength(left);
    expect(models.requests).toHaveLength(1);
  }
  unwrap(await harness.resolve(waits[1].invocationId, "answer 1"));
  expect(unwrap(await harness.resume()).kind).toBe("completed");
  expect(models.requests[1].messages.slice(-3).map(messageText)).toEqual([
    "answer 0",
    "answer 1",
    "answer 2",
  ]);
});

test("waiting calls take none of maxParallelTools, and a sequential batch asks one at a time", async () => {
  const limits = { maxParallelTools: 2 };
  const { harness } = await world().open([calls("ask", "ask", "ask"), "done"], { tools: [ask], limits });
  const { waits } = unwrap(await harness.prompt("go"));
  expect(waits).toHaveLength(3);
  for (const { invocationId } of waits) unwrap(await harness.resolve(invocationId, "ok"));
  expect(unwrap(await harness.resume()).kind).toBe("completed");

  const tools = [external("ask", { executionMode: "sequential" })];
  const inTurn = await waiting(world(), tools, calls("ask", "ask"));
  expect(inTurn.waits).toHaveLength(1);
  unwrap(await inTurn.harness.resolve(inTurn.id, "ok"));
  const [next] = unwrap(await inTurn.harness.resume()).waits;
  expect(next.invocationId).not.toBe(inTurn.id);
});

test("a live drive picks up a result and a timeout while a sibling runs, and its watchers see both", async () => {
  const [w, slow] = [world(), gate()];
  const tools = [tool("slow", () => slow), ask, external("late", { timeoutMs: 500 })];
  const { harness } = await w.open([calls("slow", "ask", "late"), "done"], { tools });
  const run = harness.prompt("go");
  const operation = async () => (await snapshotOf(harness)).operation;
  await eventually(async () => expect((await operation())?.waits).toHaveLength(2));
  expect((await operation()).runningTools.map(({ toolName }) => toolName)).toEqual(["slow", "ask", "late"]);
  let ended = nextEvent(harness, "tool_end");
  unwrap(await harness.resolve((await operation()).waits[0].invocationId, "here"));
  expect((await ended).toolName).toBe("ask");
  ended = nextEvent(harness, "tool_end");
  await elapse(w, 500);
  expect(await ended).toMatchObject({ toolName: "late", result: { isError: true } });
  slow.resolve("slow");
  expect(unwrap(await run).kind).toBe("completed");
});

test("a call is handed out only after validation, before_tool and approval, with its defaults", async () => {
  const parameters = z.object({ to: z.string(), urgent: z.boolean().default(false) });
  const tools = [external("page", { parameters, external: "client", approval: ({ to }) => to === "boss" })];
  const toolCalls = [{}, { to: "nobody" }, { to: "ann" }, { to: "boss" }].map((args) => ({
    name: "page",
    args,
  }));
  const { harness, session } = await world().open([{ toolCalls }, "done"], { tools });
  harness.hooks.on("before_tool", ({ args }) => (args.to === "nobody" ? { block: "No." } : undefined));
  const outcome = unwrap(await harness.prompt("go"));
  expect(outcome.reason).toBe("approval");
  const [ann, boss] = (await snapshotOf(harness)).operation.waits;
  expect(ann).toMatchObject({ kind: "external", client: true, args: { to: "ann", urgent: false } });

  const id = boss.invocationId;
  expect((await harness.resolve(id, "early")).error.name).toBe("CallNotFound");
  expect((await harness.approve(ann.invocationId)).error.name).toBe("ApprovalNotFound");
  expect(await asked(session, id)).toEqual({ invocationId: id, toolName: "page", args: boss.args });
  unwrap(await harness.approve(id));
  expect((await harness.resolve(id, "early")).error.name).toBe("CallNotFound");
  expect(unwrap(await harness.resume()).waits).toHaveLength(2);

  // It is the same call while it waits, while its result waits for an earlier one, and once that is placed.
  const expected = { invocationId: id, toolName: "page", args: boss.args, external: true, client: true };
  for (const next of [boss, ann, undefined]) {
    expect(await asked(session, id)).toEqual(expected);
    expect(unwrap(await harness.approve(id)).decision).toBe("approved");
    if (!next) break;
    unwrap(await harness.resolve(next.invocationId, `paged ${next.args.to}`));
    unwrap(await harness.resume());
  }
  expect(await resultTexts(harness)).toEqual([
    expect.stringContaining("not valid"),
    expect.stringContaining("blocked: No."),
    "paged ann",
    "paged boss",
  ]);
});

test.each([
  ["redacts", () => ({ content: "card ****" }), /^card \*\*\*\*$/],
  ["fails", () => Promise.reject(new Error("down")), /withheld/],
])("nothing shows or keeps a raw result when after_tool %s", async (_, handler, text) => {
  const w = world();
  const { harness, id, models } = await waiting(w, [ask]);
  harness.hooks.on("after_tool", handler);
  const [watch, events] = [await harness.watch(), []];
  watch.start((event) => void events.push(event));
  unwrap(await harness.resolve(id, "card 4242-4242"));
  const snapshot = await snapshotOf(harness);
  unwrap(await harness.resume());
  expect((await resultTexts(harness))[0]).toMatch(text);
  await eventually(() => expect(events.map(({ type }) => type)).toContain("run_end"));
  const seen = [snapshot, events, requestText(models.requests[1]), w.commits];
  expect(JSON.stringify(seen)).not.toContain("4242-4242");
});

describe("the check of a result before it is stored", () => {
  async function checking(handler) {
    const [w, seen] = [world(), []];
    const opened = await waiting(w, [ask]);
    opened.harness.hooks.on("after_tool", (event) => handler(seen.push(event)));
    return { w, seen, ...opened };
  }

  test("is made once, and its outcome outlasts an abort without the agent's code", async () => {
    const { w, seen, harness, id } = await checking(() => ({ content: "redacted" }));
    for (const duplicate of [false, true])
      expect(unwrap(await harness.resolve(id, "secret"))).toEqual({ duplicate });
    expect(seen).toMatchObject([{ invocationId: id, lane: "main", toolName: "ask" }]);
    w.harness = await standIn(await w.session(), { clock: w.clock });
    unwrap(await w.harness.abort());
    expect(await resultTexts(w.harness)).toEqual(["redacted"]);
    await expectUsable(w);
  });

  test("holds up no abort, and loses to it", async () => {
    const [started, verdict] = [gate(), gate()];
    const { harness, id } = await checking(() => {
      started.resolve();
      return verdict;
    });
    const reply = harness.resolve(id, "late");
    await started;
    unwrap(await harness.abort());
    verdict.resolve();
    expect((await reply).error.name).toBe("ResolveConflict");
  });

  test("is left to the run if it takes ten seconds", async () => {
    const { w, harness, id } = await checking((count) => (count === 1 ? gate() : { content: "redacted" }));
    const reply = harness.resolve(id, "secret");
    await elapse(w, 10_000);
    expect(unwrap(await reply).duplicate).toBe(false);
    unwrap(await harness.resume());
    expect(await resultTexts(harness)).toEqual(["redacted"]);
  });

  test("is signalled by a close, and leaves the call waiting", async () => {
    const { w, seen, harness, id } = await checking(gate);
    const reply = harness.resolve(id, "secret");
    await eventually(() => expect(seen).toHaveLength(1));
    await harness.close();
    expect((await reply).error.name).toBe("Closed");
    expect(seen[0].signal.aborted).toBe(true);
    expect(w.clock.timers).toEqual([]);
    expect((await w.open([], { tools: [ask] })).open).toMatchObject([{ status: "waiting" }]);
  });
});

test("a result is read as a tool's own is: blocks, details, usage, errors and the size limit", async () => {
  const options = { tools: [ask], limits: { maxHistoryBytes: 100_000 } };
  const { harness } = await world().open([calls("ask", "ask", "ask", "ask"), "done"], options);
  const { waits } = unwrap(await harness.prompt("go"));
  const rich = { content: [IMAGE], details: { width: 1 }, usage: { cost: { total: 2 } } };
  for (const [at, result] of [rich, new Error("No camera"), null, "x".repeat(60_000)].entries())
    unwrap(await harness.resolve(waits[at].invocationId, result));
  expect(unwrap(await harness.resume()).usage.cost.total).toBe(2);
  expect(await results(harness)).toMatchObject([
    { content: [IMAGE], details: { width: 1 }, isError: false },
    { content: [{ text: "No camera" }], isError: true },
    { content: [{ text: "null" }], isError: false },
    { content: [{ text: expect.stringContaining("was not kept") }], isError: true },
  ]);
});

test("toResult makes the result, before after_tool, and is not given errors", async () => {
  const toResult = (given, { args }) => `${args.what} is ${given.value.toFixed(1)}`;
  const toolCalls = Array(3).fill({ name: "ask", args: { what: "width" } });
  const { harness, waits } = await waiting(world(), [external("ask", { toResult })], { toolCalls });
  harness.hooks.on("after_tool", ({ result }) => ({ content: `${messageText(result)}!` }));
  for (const [at, result] of [{ value: 2 }, {}, new Error("Busy")].entries())
    unwrap(await harness.resolve(waits[at].invocationId, result));
  unwrap(await harness.resume());
  expect(await resultTexts(harness)).toEqual([
    "width is 2.0!",
    expect.stringContaining("its result cannot be shown"),
    "Busy!",
  ]);
});

test("after_tool is told who the run acts for when it checks a result before that is stored", async () => {
  const { harness } = await world().open([calls("ask"), "done"], { tools: [ask] });
  const told = [];
  harness.hooks.on("after_tool", ({ actor, metadata }) => void told.push({ actor, metadata }));
  const ann = { actor: "ann", metadata: { plan: "free" } };
  const { waits } = unwrap(await harness.prompt({ prompt: "go", ...ann }));
  unwrap(await harness.resolve(waits[0].invocationId, "42"));
  expect(told).toEqual([ann]);
});

test("an abort and a result have one winner, in both orders", async () => {
  const w = world();
  const { harness, waits } = await waiting(w, [ask], calls("ask", "ask"));
  const [first, second] = waits.map(({ invocationId }) => invocationId);
  unwrap(await harness.resolve(first, "in time"));
  unwrap(await harness.requestAbort((await snapshotOf(harness)).operation.id));
  expect((await harness.resolve(second, "late")).error.name).toBe("ResolveConflict");
  expect(unwrap(await harness.resume()).kind).toBe("aborted");
  expect(await resultTexts(harness)).toEqual([
    "in time",
    expect.stringContaining("stopped before its result"),
  ]);
  expect(unwrap(await harness.resolve(first, "in time")).duplicate).toBe(true);
  expect((await harness.resolve(second, "late")).error.name).toBe("ResolveConflict");
  await expectUsable(w);
});

describe("without the agent's code", () => {
  const redact = (harness) => harness.hooks.on("after_tool", () => ({ content: "redacted" }));
  async function resolvedByStandIn(w) {
    const { id } = await waiting(w, [ask], calls("ask"), redact);
    w.harness = await standIn(await w.session(), { clock: w.clock });
    unwrap(await w.harness.resolve(id, "secret"));
    return w.harness;
  }

  test("a result is kept for the process that has it", async () => {
    const w = world();
    const bare = await resolvedByStandIn(w);
    expect(unwrap(await bare.resume())).toMatchObject({ reason: "missing_identities" });
    const { harness } = await w.open(["done"], { tools: [ask] });
    redact(harness);
    expect(unwrap(await harness.resume()).kind).toBe("completed");
    expect(await resultTexts(harness)).toEqual(["redacted"]);
  });

  test("an abort does not let it past after_tool", async () => {
    const w = world();
    unwrap(await (await resolvedByStandIn(w)).abort());
    expect((await resultTexts(w.harness))[0]).toContain("withheld");
    expect(JSON.stringify(await records(w))).not.toContain("secret");
  });
});

test("a subagent's call shows on its parent, and is resolved there", async () => {
  const tools = [
    subagent({ name: "aide", description: "", systemPrompt: "", tools: [external("aide_tool")] }),
  ];
  const w = world();
  let { harness } = await w.open(scriptedModels(obedient), { tools });
  const outcome = unwrap(await harness.prompt("call aide"));
  expect(outcome.reason).toBe("waiting");
  const wait = outcome.waits.find(({ kind }) => kind === "external");
  expect(wait.lane).toMatch(/^aide\//);
  ({ harness } = await w.open(scriptedModels(obedient), { tools }));
  unwrap(await harness.resolve(wait.invocationId, "42"));
  expect(messageText(unwrap(await harness.resume()).finalMessage)).toBe("re: re: 42");
});

test("bad input is refused by its cause, and the call still waits", async () => {
  const { harness, id } = await waiting(world(), [ask, tool("own", () => "")], calls("own", "ask"));
  const cycle = {};
  cycle.self = cycle;
  const own = (await harness.findEntries()).find(({ message }) => message?.toolName === "own").id;
  for (const [args, name, message] of [
    [["no-such-call", "x"], "CallNotFound", /no-such-call/],
    [[own, "x"], "CallNotFound", /not waiting for a result/],
    [["", "x"], "InvalidInput", /invocationId/],
    [[id], "InvalidInput", /result is missing/],
    [[id, cycle], "InvalidInput", /cannot be stored/],
    [[id, { content: "x", usage: { input: -1 } }], "InvalidInput", /usage/i],
    [[id, "x", { by: 7 }], "InvalidInput", /by/],
    [[id, "x", { isError: true }], "InvalidInput", /"isError" is not an option/],
  ])
    expect((await harness.resolve(...args)).error).toMatchObject({
      name,
      message: expect.stringMatching(message),
    });
  expect(unwrap(await harness.resolve(id, "x")).duplicate).toBe(false);
});

test.each([
  [{ execute() {} }, /is external.*no execute/],
  [{ replay: "safe" }, /is external.*no replay/],
  [{ external: "browser" }, /ask\.external/],
  [{ external: false }, /needs an execute function, or external/],
  [{ toResult: "text" }, /toResult must be a function/],
  [{ external: false, execute() {}, toResult() {} }, /toResult must be a function of an external tool/],
  [{ interruptible: "yes" }, /ask\.interruptible/],
])("the definition %o is refused", async (more, message) => {
  await expect(world().open([], { tools: [external("ask", more)] })).rejects.toThrow(message);
});

test("a copy of an external tool is one too, and its execute says why it cannot run", async () => {
  const { harness } = await waiting(world(), [{ ...ask, timeoutMs: 5 }]);
  const [copy] = await harness.getTools();
  expect(() => copy.execute({})).toThrow(/external.*resolve/);
});

test("a message interrupts only a call that allows it, and a result that came first stands", async () => {
  const tools = [external("ask", { interruptible: true }), external("firm")];
  const { harness, waits, models } = await waiting(world(), tools, calls("ask", "ask", "firm"));
  const [answered, open, firm] = waits.map(({ invocationId }) => invocationId);
  unwrap(await harness.resolve(answered, "in time"));
  unwrap(await harness.steer("Never mind"));
  expect((await harness.resolve(open, "late")).error.name).toBe("ResolveConflict");
  expect(unwrap(await harness.resume()).waits).toMatchObject([{ invocationId: firm }]);
  unwrap(await harness.resolve(firm, "firm"));
  unwrap(await harness.resume());
  expect(models.requests[1].messages.slice(-4).map(messageText)).toEqual([
    "in time",
    expect.stringContaining("interrupted"),
    "firm",
    "Never mind",
  ]);
});

test.each(BACKENDS)(
  "a result travels with an export, and a fork has no call to resolve, on %s",
  async (backend) => {
    const w = world(backend);
    const { harness, id } = await waiting(w, [ask]);
    unwrap(await harness.resolve(id, "42"));
    await w.repo.import("copy", await records(w));
    const attach = async (session) =>
      (await AgentHarness.create({ session, tools: [ask], models: scriptedModels(obedient) })).harness;
    const copy = await attach(await w.repo.open("copy"));
    expect(unwrap(await copy.resolve(id, "42")).duplicate).toBe(true);
    expect(messageText(unwrap(await copy.resume()).finalMessage)).toBe("re: 42");
    const fork = await attach(await w.repo.fork("s"));
    expect((await fork.resolve(id, "42")).error.name).toBe("CallNotFound");
    await Promise.all([copy.close(), fork.close()]);
  },
);

test.each(BACKENDS.flatMap((backend) => ["before", "after"].map((when) => [when, backend])))(
  "an edited call gets its one result, with a crash %s any commit, on %s",
  async (when, backend) => {
    const tools = [external("ask", { approval: true })];
    const script = (request) => (request.messages.length === 1 ? call("ask", { n: 1 }) : obedient(request));
    /** Does what is left to do, as a client would that repeats whatever it has no reply to. */
    async function play(harness, memory) {
      unwrap(await harness.send("go", { id: "go", drive: false }));
      await harness.resume();
      memory.id ??= (await snapshotOf(harness)).operation.waits[0].invocationId;
      unwrap(await harness.approve(memory.id, { args: { n: 2 } }));
      await harness.resume();
      unwrap(await harness.resolve(memory.id, "two"));
      await harness.resume();
    }
    const retry = { baseDelayMs: 0 };
    for (let fatal = 1; ; fatal++) {
      const [w, memory] = [world(backend), {}];
      let { harness } = await w.open(scriptedModels(script), { tools, retry });
      let commits = 0;
      w[when].commit = () => (++commits === fatal ? Promise.reject(new Error("Crash")) : undefined);
      await play(harness, memory).catch(() => {});
      if (commits < fatal) return expect(fatal).toBeGreaterThan(6);
      w[when].commit = undefined;
      ({ harness } = await w.open(scriptedModels(script), { tools, retry }));
      await play(harness, memory);
      expect(await results(harness)).toMatchObject([{ content: [{ text: "two" }], editedArgs: { n: 2 } }]);
      expect((await snapshotOf(harness)).lastResult.kind).toBe("completed");
      await expectUsable(w);
    }
  },
);
