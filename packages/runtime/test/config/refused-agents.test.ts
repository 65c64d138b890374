import { AgentHarness, subagent } from "@keelson/runtime";
import { scriptedModels } from "@keelson/runtime/testing";
import { expect, test } from "vitest";
import { tool, world } from "../support.ts";
import { harnessWith, MODEL, NEWER_MODELS, refusalOf } from "./support.ts";

const pay = (more) => ({ ...tool("pay", () => "Paid"), ...more });
const paying = (more) => ({ tools: [pay(more)] });
const external = (more) => paying({ external: true, execute: undefined, ...more });
const helper = (more) => subagent({ name: "helper", description: "Helps", ...more });
const QUOTA = { key: "a", per: "day", requests: 1 };
const quota = (more) => ({ quotas: [{ ...QUOTA, ...more }] });
const quotas = (length) => ({ quotas: Array.from({ length }, (_, n) => ({ ...QUOTA, key: `k${n}` })) });
const other = (more) => ({ ...MODEL, id: "other", ...more });

const NO_MODEL = `A model needs a provider, an id and an api. Pass a pi-ai Model, such as getModel gives. ${NEWER_MODELS}`;
const NO_QUOTAS = "quotas must be an array of up to 16. Write: quotas: [{ key, per, requests }]";
const NO_TO_RESULT = "pay.toResult must be a function of an external tool. Mend it, or leave it out.";
const stray = (field) =>
  `Tool pay is external, so Keelson does not run it and it takes no ${field}. Remove one of the two.`;
const misnamed = (name) => `A tool is named ${name}. Use 1 to 64 letters, digits, _ and -.`;
const twoAddresses = (name, index) =>
  `Two models at different addresses are named ${name}. Give fallback[${index}] a provider of its own.`;

test.each([
  ["The harness needs a `session`. Await repo.open for one.", { session: undefined }],
  ["The harness needs a `session`. Await repo.open for one.", { session: Promise.resolve() }],
  ["The harness has no model port. Pass `models`, such as piModels().", { models: undefined }],
  [
    `The harness has no model. Pass \`model\`; if it came from getModel, check the provider and id. ${NEWER_MODELS}`,
    { models: { ...scriptedModels([]), defaultModel: undefined } },
  ],
  [NO_MODEL, { model: other({ provider: 1 }) }],
  [NO_MODEL, { model: other({ id: undefined }) }],
  [NO_MODEL, { model: other({ api: undefined }) }],
  ["model.contextWindow is 0. Pass a number from 1 up.", { model: other({ contextWindow: 0 }) }],
  ["model.maxTokens is 0. Pass a number from 1 up.", { model: other({ maxTokens: 0 }) }],
  ["The fallback is not an array. Write: fallback: [second, third]", { fallback: other() }],
  [
    `fallback[1] is no model. If it came from getModel, check the provider and id. ${NEWER_MODELS}`,
    { fallback: [other(), undefined] },
  ],
  [twoAddresses("scripted/model", 0), { fallback: [{ ...MODEL, baseUrl: "second" }] }],
  [
    twoAddresses("scripted/other", 1),
    { fallback: [other({ baseUrl: "first" }), other({ baseUrl: "second" })] },
  ],

  ["outbox is yes. Use one of true, false.", { outbox: "yes" }],
  ["drive is slow. Use one of automatic, manual.", { drive: "slow" }],
  ["steeringMode is one. Use one of all, one-at-a-time.", { steeringMode: "one" }],
  ["followUpMode is one. Use one of all, one-at-a-time.", { followUpMode: "one" }],
  ["toolExecution is serial. Use one of parallel, sequential.", { toolExecution: "serial" }],
  ["thinkingLevel is max. Use one of off, minimal, low, medium, high, xhigh.", { thinkingLevel: "max" }],
  ["compaction.enabled is 1. Use one of true, false.", { compaction: { enabled: 1 } }],
  [
    "The options of compaction must be an object. Use: enabled, reserveTokens, keepRecentTokens.",
    { compaction: false },
  ],
  ['"x" is not an option of resources. Use: skills, promptTemplates.', { resources: { x: 1 } }],
  [
    '"x" is not an option of streamOptions. Use: temperature, maxTokens, cacheRetention, transport, timeoutMs, deferred, headers, metadata.',
    { streamOptions: { x: 1 } },
  ],
  [
    '"x" is not an option of an agent. Use: model, fallback, models, tools, activeToolNames, systemPrompt, toolContext, resources, thinkingLevel, streamOptions, retry, compaction, limits, quotas, steeringMode, followUpMode, toolExecution, drive, entryProjectors, toProviderMessages, outbox, clock.',
    { x: 1 },
  ],

  ["The tools are not an array. Write: tools: [first, second]", { tools: { pay: pay() } }],
  ["Active tools must be given as an array of their names.", { activeToolNames: "pay" }],
  ["Active tools must be given as an array of their names.", { activeToolNames: ["pay", pay()] }],
  [misnamed(undefined), { tools: [undefined] }],
  [misnamed(7), paying({ name: 7 })],
  [misnamed('"pay now"'), paying({ name: "pay now" })],
  [misnamed(`"${"a".repeat(65)}"`), paying({ name: "a".repeat(65) })],
  ["Two tools are named pay. Rename one of them.", { tools: [pay(), pay()] }],
  ["Two subagents are named helper. Rename one of them.", { tools: [helper({ tools: [helper()] })] }],
  ["The parameters of tool pay must be JSON Schema, TypeBox or Zod 4.", paying({ parameters: undefined })],
  [
    "The parameters of tool pay must be an object. Make its argument a property of one.",
    paying({ parameters: { type: "string" } }),
  ],
  [
    "The output schema of helper must be JSON Schema, TypeBox or Zod 4.",
    { tools: [helper({ output: "text" })] },
  ],
  [
    "Tool pay needs an execute function, or external: true if resolve gives its results.",
    paying({ execute: "pay" }),
  ],
  ["pay.external is server. Use one of false, true, client.", paying({ external: "server" })],
  [stray("execute"), paying({ external: "client" })],
  [stray("replay"), external({ replay: "safe" })],
  [stray("profile"), external({ profile: {} })],
  [NO_TO_RESULT, external({ toResult: "text" })],
  [NO_TO_RESULT, paying({ toResult: String })],
  ["pay.approval is always. Use one of false, true.", paying({ approval: "always" })],
  ["pay.replay is true. Use one of never, safe.", paying({ replay: true })],
  ["pay.interruptible is 1. Use one of false, true.", paying({ interruptible: 1 })],
  ["pay.executionMode is serial. Use one of parallel, sequential.", paying({ executionMode: "serial" })],
  ["pay.timeoutMs is -1. Pass a number from 0 up.", paying({ timeoutMs: -1 })],
  ["pay.approvalTimeoutMs is -1. Pass a number from 0 up.", paying({ approvalTimeoutMs: -1 })],
  [
    '"x" is not an option of tool pay. Use: name, description, parameters, replay, approval, approvalTimeoutMs, timeoutMs, interruptible, executionMode, profile, companions, portOptions, external, toResult, execute.',
    paying({ x: 1 }),
  ],

  [NO_QUOTAS, { quotas: QUOTA }],
  [NO_QUOTAS, quotas(17)],
  ['Two quotas have the key "a" and are per day. Put their limits in one.', { quotas: [QUOTA, QUOTA] }],
  ["quotas[0].key must be a non-empty string.", quota({ key: "" })],
  ["quotas[0].key is over 256 characters. Use a shorter one.", quota({ key: "k".repeat(257) })],
  ["quotas[0] limits nothing. Give it requests, tokens or costUsd.", quota({ requests: undefined })],
  ["quotas[0].requests is 1.5. Pass a whole number.", quota({ requests: 1.5 })],
  ["quotas[0].tokens is -1. Pass a number from 0 up.", quota({ tokens: -1 })],
  ["quotas[0].provider must be a non-empty string.", quota({ provider: "" })],
  ["quotas[0].onReach is drop. Use one of wait, fail.", quota({ onReach: "drop" })],
  [
    '"x" is not an option of quotas[0]. Use: key, per, requests, tokens, costUsd, provider, onReach.',
    quota({ x: 1 }),
  ],
])("an agent is refused: %s", async (message, options) => {
  expect(await refusalOf(() => harnessWith(options))).toBe(`InvalidInput: ${message}`);
});

test.each([
  ["16 quotas", quotas(16)],
  ["a quota's key of 256 characters", quota({ key: "k".repeat(256) })],
  ["a quota of endless requests", quota({ requests: Number.POSITIVE_INFINITY })],
  ["a tool's name of 64 characters", paying({ name: "a".repeat(64) })],
  [
    "a tool with its defaults spelt out",
    paying({
      external: false,
      approval: false,
      interruptible: false,
      replay: "never",
      executionMode: "parallel",
    }),
  ],
  ["a fallback that is named twice at one address", { fallback: [other(), other(), MODEL] }],
])("an agent with %s is taken", async (_, options) => {
  expect(await refusalOf(() => harnessWith(options))).toBeUndefined();
});

test("a session takes no second harness", async () => {
  const { session, models } = await world().open();
  expect(await refusalOf(() => AgentHarness.create({ session, models }))).toBe(
    "InvalidInput: This session has a harness. Use that one, or close it and open the session again.",
  );
});

test.each([
  ["background is 1. Use one of true, false.", { background: 1 }],
  ["timeoutMs is 0. Pass a number from 1 up.", { timeoutMs: 0 }],
  [
    "Subagent helper has maxConcurrent, which needs background: true. In the foreground, use limits.maxParallelTools on its parent.",
    { maxConcurrent: 1 },
  ],
  ...[0, 1.5, 101].map((maxConcurrent) => [
    `maxConcurrent is ${maxConcurrent}. Pass a whole number from 1 to 100.`,
    { background: true, maxConcurrent },
  ]),
  [
    "Subagent helper has the background subagent scout, whose report could come after helper has ended. Give scout to the main agent, or take its background option away.",
    { tools: [pay(), helper({ name: "scout", background: true })] },
  ],
  [
    '"x" is not an option of subagent. Use: name, description, parameters, systemPrompt, model, fallback, thinkingLevel, tools, output, limits, timeoutMs, background, maxConcurrent.',
    { x: 1 },
  ],
])("a subagent is refused: %s", async (message, options) => {
  expect(await refusalOf(() => helper(options))).toBe(`InvalidInput: ${message}`);
});

test.each([1, 100])("a background subagent may have %i at work", (maxConcurrent) => {
  expect(helper({ background: true, maxConcurrent }).name).toBe("helper");
});
