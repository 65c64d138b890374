import { laneNeeds, readUnfinishedLanes } from "@keelson/core";
import { checkAgent, defineTool, subagent } from "@keelson/runtime";
import { scriptedModels } from "@keelson/runtime/testing";
import { unwrap, value } from "@keelson/session";
import { expect, test } from "vitest";
import { z } from "zod";
import { gate, history, obedient, tool, world } from "./support.ts";

const DAY = 86_400_000;
const order = z.object({ order: z.number() });
const refund = (more = {}) =>
  tool("refund", () => "refunded", { approval: true, parameters: order, ...more });
const nap = (more = {}) => tool("nap", (_args, call) => call.sleep("nap", DAY), { replay: "safe", ...more });
const ask = defineTool({ name: "ask", description: "ask", parameters: { type: "object" }, external: true });
const notify = (more = {}) => tool("notify", () => "sent", { parameters: order, ...more });
const call = (name, args = { order: 7 }) => ({ name, args });
const modelNamed = (id, more = {}) => ({ ...scriptedModels([]).defaultModel, id, ...more });
/** A port that has only the models which it is given. */
const strictPort = (script = []) => ({ ...scriptedModels(script), find: (_identity, given) => given });

async function operationOf(harness) {
  const watch = await harness.watch();
  watch.unsubscribe();
  return watch.snapshot.operation;
}

/** A session whose run has come to wait under the old code. */
async function waiting(script, options, request = {}) {
  const site = world();
  const { harness } = await site.open(script, options);
  expect(unwrap(await harness.prompt({ prompt: "call clerk", ...request })).kind).toBe("suspended");
  const check = async (next) => {
    const view = await site.repo.open("s", { readOnly: true });
    return checkAgent(view, { models: scriptedModels([]), clock: site.clock, ...next });
  };
  const found = async (next) =>
    (await check(next)).map(({ need, reason }) => `${need.name ?? need.kind} ${reason}`);
  return { site, harness, check, found };
}

test("it names the tool of every call that waits, and passes the code that made them", async () => {
  const tools = [refund(), nap(), ask];
  const { site, harness, check, found } = await waiting(
    [{ toolCalls: [call("refund"), call("nap"), call("ask"), call("unknown")] }],
    { tools },
  );
  const commits = site.commits.length;
  expect(await found({ tools })).toEqual([]);
  expect(await found({ tools: [] })).toEqual(["refund missing", "nap missing", "ask missing"]);
  const operation = await operationOf(harness);
  expect(await check({ tools: [nap(), ask] })).toMatchObject([
    {
      lane: "main",
      operationId: operation.id,
      need: { kind: "call", invocationId: operation.approvals[0].invocationId, args: { order: 7 } },
      message: "The agent has no tool refund, so a call that was put up for approval would block its run.",
    },
  ]);
  expect(site.commits.length).toBe(commits);
});

test("a call that was denied, has expired or was aborted needs nothing", async () => {
  const tools = [refund(), refund({ name: "brief", approvalTimeoutMs: 1000 }), ask];
  const { site, harness, found } = await waiting(
    [{ toolCalls: [call("refund"), call("brief"), call("ask")] }],
    { tools },
  );
  const operation = await operationOf(harness);
  unwrap(await harness.deny(operation.approvals[0].invocationId));
  expect(await found({})).toEqual(["brief missing", "ask missing"]);
  await site.clock.advance(1000);
  expect(await found({})).toEqual(["ask missing"]);
  unwrap(await harness.requestAbort(operation.id));
  expect(await found({})).toEqual([]);
});

test("it reads the rest of a sequential batch, slips included", async () => {
  const { found } = await waiting([{ toolCalls: [call("refund"), call("notify", { order: "7" })] }], {
    tools: [refund(), notify()],
    toolExecution: "sequential",
  });
  expect(await found({ tools: [refund(), notify()] })).toEqual([]);
  expect(await found({ tools: [refund()] })).toEqual(["notify missing"]);
  const stricter = notify({ parameters: order.extend({ to: z.string() }) });
  expect(await found({ tools: [refund(), stricter] })).toEqual(["notify invalid_arguments"]);
});

const withDefault = order.extend({ fee: z.number().default(1) });
const throwing = order.transform(() => JSON.parse("{"));
test.each([
  ["refund", refund, {}, undefined, /refunded/],
  ["refund", refund, { parameters: z.object({ order: z.string() }) }, "invalid_arguments", /no longer valid/],
  ["refund", refund, { parameters: throwing }, "invalid_arguments", /blocked/],
  ["refund", refund, { parameters: withDefault }, "changed_arguments", /^assistant: $/],
  ["nap", nap, { replay: "never" }, "not_safe", /stopped while it was waiting/],
  ["nap", nap, { parameters: withDefault }, "changed_arguments", /stopped while it was waiting/],
])(
  "what it says of a changed %s is what the new code then does (%#)",
  async (name, make, change, reason, end) => {
    const { site, harness, found } = await waiting([{ toolCalls: [call(name)] }], { tools: [make()] });
    const tools = [make(change)];
    expect(await found({ tools })).toEqual(reason ? [`${name} ${reason}`] : []);

    const [approval] = (await operationOf(harness)).approvals ?? [];
    const next = (await site.open(obedient, { tools })).harness;
    if (approval) unwrap(await next.approve(approval.invocationId));
    await site.clock.advance(DAY);
    await next.resume();
    expect((await history(next)).at(-1)).toMatch(end);
  },
);

test("a run in an outage needs the model that it captured, and a capped one needs a price", async () => {
  const down = { error: { message: "429", retryable: true, retryAfter: { delayMs: DAY } } };
  const priced = { cost: { input: 1, output: 1, cacheRead: 0, cacheWrite: 0 } };
  const [old, next] = [modelNamed("old", priced), modelNamed("new", priced)];
  const { check, found } = await waiting(strictPort([down]), { model: old }, { limits: { maxCostUsd: 1 } });
  const models = strictPort();
  expect(await found({ models, model: old })).toEqual([]);
  expect((await check({ models, model: next })).map(({ message }) => message)).toEqual([
    expect.stringMatching(/cannot reach the model \S+\/old/),
  ]);
  expect(await found({ models, model: next, fallback: [old] })).toEqual([]);
  const free = modelNamed("new", { cost: undefined });
  expect(await found({ models, model: free, fallback: [old] })).toEqual(["model unpriced"]);
});

test("a run that has passed its model needs a fallback", async () => {
  const [first, second] = [modelNamed("first"), modelNamed("second")];
  const site = world();
  const asked = gate();
  const script = [{ error: { message: "503", retryable: true } }, () => asked.resolve() ?? { hang: true }];
  const { harness } = await site.open(strictPort(script), { model: first, fallback: [second] });
  harness.prompt("hello").catch(() => {});
  await asked;
  const check = async (fallback) =>
    checkAgent(await site.repo.open("s", { readOnly: true }), {
      models: strictPort(),
      model: first,
      fallback,
    });
  expect(await check([second])).toEqual([]);
  expect(await check([])).toMatchObject([{ need: { kind: "fallback" }, reason: "missing" }]);
});

test("a deferred response needs a port that can poll", async () => {
  const { found } = await waiting(scriptedModels([{ deferred: "job" }], { polls: ["done"] }), {});
  expect(await found({ models: scriptedModels([], { polls: [] }) })).toEqual([]);
  expect(await found({ models: { ...scriptedModels([]), poll: undefined } })).toEqual(["model missing"]);
});

const clerk = (more = {}) =>
  subagent({
    name: "clerk",
    description: "Refunds",
    tools: [refund({ name: "clerk_tool", parameters: { type: "object" } })],
    ...more,
  });

test("a subagent's run is held against that subagent's options", async () => {
  const { found } = await waiting(obedient, { tools: [clerk()] });
  expect(await found({ tools: [clerk()] })).toEqual([]);
  expect(await found({ tools: [clerk({ tools: [] }), refund({ name: "clerk_tool" })] })).toEqual([
    "clerk_tool missing",
  ]);
  expect(await found({ tools: [clerk({ output: order })] })).toEqual(["clerk changed_output"]);
  expect(await found({ tools: [] })).toEqual(["clerk missing", "clerk missing"]);
});

test("it finds a background subagent, and messages that have no run yet", async () => {
  const site = world();
  const tools = [clerk({ background: true }), notify()];
  const { harness, session } = await site.open(obedient, { tools });
  unwrap(await harness.prompt("call clerk"));
  await (
    await harness.lane(
      `${(await session.getValue({ namespace: "keelson.background", key: "main" }))[0].lane}`,
    )
  ).resume();
  const later = await harness.lane("later");
  await later.setActiveTools(["notify"]);
  unwrap(await later.send("hello", { notBefore: site.clock.now() + DAY }));
  const check = async (next) =>
    checkAgent(await site.repo.open("s", { readOnly: true }), { models: scriptedModels([]), tools: next });
  expect(await check(tools)).toEqual([]);
  expect(await check([])).toMatchObject([
    { need: { kind: "subagent", name: "clerk" } },
    { lane: "later", operationId: undefined, need: { kind: "tool", name: "notify" } },
  ]);
});

test("laneNeeds lists all that a run still needs, and an idle session has no unfinished lane", async () => {
  const { harness } = await waiting([{ toolCalls: [call("refund")] }, "done"], { tools: [refund()] });
  const needs = async () => {
    const found = [];
    for await (const lane of readUnfinishedLanes(harness.session))
      found.push([lane.name, laneNeeds(lane, 0)]);
    return found;
  };
  const expected = [
    { kind: "call", name: "refund", args: { order: 7 } },
    { kind: "model", model: undefined },
  ];
  expect(await needs()).toMatchObject([["main", expected]]);
  unwrap(await harness.approve((await operationOf(harness)).approvals[0].invocationId));
  unwrap(await harness.resume());
  expect(await needs()).toEqual([]);
});

const PRICED = modelNamed("priced", { cost: { input: 1, output: 1, cacheRead: 0, cacheWrite: 0 } });
const UNPRICED = modelNamed("unpriced", { cost: undefined });

test.each([
  ["its parent's call", {}],
  ["the budget of its start in the background", { background: true }],
  ["the call that is to start it", { approval: true }],
])("a subagent needs a price under the cap of %s", async (_, more) => {
  const site = world();
  const tools = (model) => [{ ...clerk({ model, background: more.background }), approval: more.approval }];
  const { harness } = await site.open(obedient, { model: PRICED, tools: tools(PRICED) });
  unwrap(await harness.prompt({ prompt: "call clerk", limits: { maxCostUsd: 1 } }));
  const view = await site.repo.open("s", { readOnly: true });
  const check = (model) =>
    checkAgent(view, { models: scriptedModels([]), model: PRICED, tools: tools(model) });
  expect(await check(PRICED)).toEqual([]);
  expect(await check(UNPRICED)).toMatchObject([{ reason: "unpriced" }]);
});

test("a new quota on cost needs a price of the model that a lane has pinned", async () => {
  const find = ({ modelId }) => (modelId === "priced" ? PRICED : UNPRICED);
  const options = { model: PRICED, tools: [refund()] };
  const { harness, found } = await waiting([{ toolCalls: [call("refund")] }], options);
  await harness.setModel(UNPRICED);
  const next = { ...options, models: { ...scriptedModels([]), find } };
  expect(await found({ ...next, quotas: [{ key: "k", per: "day", tokens: 5 }] })).toEqual([]);
  expect(await found({ ...next, quotas: [{ key: "k", per: "day", costUsd: 5 }] })).toEqual([
    "model unpriced",
  ]);
});

test("the tools that count are those which onOpen leaves", async () => {
  const { site, found } = await waiting([{ toolCalls: [call("refund")] }], { tools: [refund()] });
  const commits = site.commits.length;
  const sets = (tools) => async (harness, id) => {
    await harness.session.setValue(value("opened"), id);
    await harness.setTools(tools);
  };
  expect(await found({ tools: [], onOpen: sets([refund()]) })).toEqual([]);
  expect(await found({ tools: [refund()], onOpen: sets([]) })).toEqual(["refund missing"]);
  expect(site.commits.length).toBe(commits);
});
