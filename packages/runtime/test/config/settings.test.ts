import { checkLimits } from "@keelson/runtime";
import { describe, expect, test } from "vitest";
import { tool, world } from "../support.ts";
import { harnessWith, refusalOf } from "./support.ts";

const RETRY = {
  maxAttempts: 5,
  baseDelayMs: 1000,
  maxDelayMs: 60_000,
  giveUpAfterMs: 86_400_000,
  maxOutageDelayMs: 300_000,
};
const COMPACTION = { enabled: true, reserveTokens: 16_384, keepRecentTokens: 20_000 };
const LIMITS = { maxTurns: 500, streamIdleMs: 300_000, abortGraceMs: 5000, maxParallelTools: 16 };
const STORED_OPTIONS = {
  temperature: 0.5,
  maxTokens: 100,
  cacheRetention: "long",
  transport: "sse",
  timeoutMs: 9000,
  deferred: false,
};
const STREAM_OPTIONS = { ...STORED_OPTIONS, headers: { "x-key": "secret" }, metadata: { user: "secret" } };

describe.each([
  ["Resources", "resources", {}, { promptTemplates: [{ name: "a", content: "A" }] }],
  ["StreamOptions", "streamOptions", {}, STREAM_OPTIONS],
  ["Retry", "retry", RETRY, { ...RETRY, baseDelayMs: 1 }],
  ["Compaction", "compaction", COMPACTION, { enabled: false, reserveTokens: 1, keepRecentTokens: 2 }],
  ["Limits", "limits", LIMITS, { ...LIMITS, maxTurns: 3 }],
  ["SteeringMode", "steeringMode", "all", "one-at-a-time"],
  ["FollowUpMode", "followUpMode", "all", "one-at-a-time"],
  ["ToolExecution", "toolExecution", "parallel", "sequential"],
])("%s", (name, property, byDefault, other) => {
  test("has the manual's default, until it is given as an option", async () => {
    expect(await (await harnessWith({}))[`get${name}`]()).toEqual(byDefault);
    expect(await (await harnessWith({ [property]: other }))[`get${name}`]()).toEqual(other);
  });

  test("is changed by its setter, which tells listeners and writes nothing", async () => {
    const [site, heard] = [world(), []];
    const { harness } = await site.open();
    const commits = site.commits.length;
    harness.events.on("config_update", (event) => void heard.push(event));
    await harness[`set${name}`](other);
    expect(await harness[`get${name}`]()).toEqual(other);
    expect(heard).toEqual([{ type: "config_update", property }]);
    expect(site.commits).toHaveLength(commits);
  });

  test("stays as it was when its setter is refused", async () => {
    const harness = await harnessWith({ [property]: other });
    expect(await refusalOf(() => harness[`set${name}`](7))).toMatch(
      new RegExp(`^InvalidInput: .*${property}`),
    );
    expect(await harness[`get${name}`]()).toEqual(other);
  });
});

test.each([
  ["Limits", { maxTurns: 3 }, { abortGraceMs: 1 }, LIMITS],
  ["Compaction", { enabled: false }, { reserveTokens: 1 }, COMPACTION],
  ["Retry", { baseDelayMs: 2 }, { giveUpAfterMs: 1 }, RETRY],
])("set%s changes only the parts that it is given", async (name, first, second, defaults) => {
  const harness = await harnessWith({});
  await harness[`set${name}`](first);
  await harness[`set${name}`](second);
  expect(await harness[`get${name}`]()).toEqual({ ...defaults, ...first, ...second });
});

test.each([
  [{ maxAttempts: 2 }, { giveUpAfterMs: undefined, maxOutageDelayMs: undefined }],
  [{ maxAttempts: 2, giveUpAfterMs: 9 }, {}],
  [{ maxDelayMs: 7 }, { maxOutageDelayMs: 7 }],
  [{ maxDelayMs: 7, maxOutageDelayMs: 8 }, {}],
  [{ maxOutageDelayMs: 8 }, {}],
])("a retry bound holds in an outage too, unless one is given for outages: %j", async (retry, implied) => {
  expect(await (await harnessWith({ retry })).getRetry()).toEqual({ ...RETRY, ...retry, ...implied });
});

test.each([
  ["retry", "maxAttempts", 1],
  ["retry", "baseDelayMs", 0],
  ["compaction", "reserveTokens", 0],
  ["limits", "maxTurns", 1],
  ["limits", "maxParallelTools", 1],
  ["limits", "streamIdleMs", 1],
  ["limits", "abortGraceMs", 0],
  ["limits", "maxTokens", 0],
])("%s.%s is a number from %i up", async (group, name, least) => {
  const refusal = (value) => refusalOf(() => harnessWith({ [group]: { [name]: value } }));
  expect(await refusal(least)).toBeUndefined();
  for (const value of [least - 0.5, Number.NaN, "5", null])
    expect(await refusal(value)).toBe(
      `InvalidInput: ${group}.${name} is ${value}. Pass a number from ${least} up.`,
    );
});

test("checkLimits gives only the limits that were given, as numbers that JSON can hold", () => {
  expect(
    checkLimits({ maxTurns: Number.POSITIVE_INFINITY, maxTokens: 0, abortGraceMs: undefined }),
  ).toStrictEqual({
    maxTurns: Number.MAX_SAFE_INTEGER,
    maxTokens: 0,
  });
});

test.each(["off", "minimal", "low", "medium", "high", "xhigh"])(
  "%s is a thinking level",
  async (thinkingLevel) => {
    expect(await (await harnessWith({ thinkingLevel })).getThinkingLevel()).toBe(thinkingLevel);
  },
);

test("headers and metadata are never stored, since they could hold a secret", async () => {
  const site = world();
  const { harness } = await site.open(["Hi"], { streamOptions: STREAM_OPTIONS });
  await harness.prompt("Go");
  const stored = JSON.stringify(site.commits);
  expect(stored).toContain(JSON.stringify(STORED_OPTIONS));
  expect(stored).not.toContain("secret");
});

test("new tools are told for the harness, and for each lane whose configuration they change", async () => {
  const [harness, heard, tools] = [await harnessWith({}), [], [tool("pay", () => "Paid")]];
  const pinned = await harness.lane("pinned");
  await pinned.setActiveTools([]);
  harness.events.on("config_update", (event) => void heard.push(event));
  await harness.setTools(tools);
  const configuration = { model: await harness.getModel(), thinkingLevel: "off", activeToolNames: ["pay"] };
  expect(heard).toEqual([
    { type: "config_update", property: "tools" },
    { type: "config_update", property: "tools", lane: "main", configuration },
  ]);
  expect(await harness.getTools()).toEqual(tools);
});
