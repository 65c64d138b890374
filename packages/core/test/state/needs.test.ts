import { laneNeeds, readUnfinishedLanes } from "@keelson/core";
import { addresses } from "@keelson/core/internal";
import { laneHead, lanePins, write, ZERO_USAGE } from "@keelson/session";
import { describe, expect, test } from "vitest";
import {
  ABORTED,
  ARGS,
  AT,
  all,
  approved,
  asked,
  branch,
  completed,
  corrupt,
  handedOut,
  item,
  lane,
  laneAt,
  MODEL,
  NOW,
  planned,
  ready,
  response,
  SETTINGS,
  said,
  schedule,
  started,
  stored,
  tools,
} from "./states.ts";

const cap = (maxCostUsd) => ({ maxTurns: 9, maxCostUsd });
const capped = (usd) => ({ settings: { ...SETTINGS, limits: cap(usd) } });
const budget = (usd) => ({ limits: cap(usd), turns: 0, usage: ZERO_USAGE });

describe("what a lane needs", () => {
  const needs = (state) => laneNeeds(state, NOW);
  const pins = { model: { provider: "p", modelId: "pinned" }, activeToolNames: ["look"] };
  const [pinnedModel, pinnedTool] = [
    { kind: "model", model: pins.model },
    { kind: "tool", name: "look" },
  ];
  const { limits } = SETTINGS;
  const boundModel = { ...pinnedModel, limits };
  const captured = { kind: "model", model: MODEL };
  const polled = { kind: "model", model: { provider: "p", modelId: "batch" }, polled: true };

  test.each([
    ["nothing", {}, false],
    ["a steer", { inbox: [item("a", "write"), item("b", "steer")] }, true],
    ["a follow-up", { inbox: [item("a", "followUp")] }, true],
    ["input that starts no run", { inbox: [item("a", "write"), item("b", "nextRun")] }, false],
    ["a timer", { timers: [schedule("daily", 1, 1)] }, true],
    ["a background subagent", { background: [{}] }, true],
  ])("an idle lane that holds %s", (_, fields, hasRunToCome) => {
    expect(needs(lane({ pins, ...fields }))).toEqual(hasRunToCome ? [pinnedModel, pinnedTool] : []);
  });

  test.each([
    ["starting", []],
    ["checkpoint", []],
    ["assistant.ready", [captured]],
    ["assistant.effect_pending", [captured]],
    ["assistant.retry_wait", [captured]],
    ["deferred.suspended", [captured, polled]],
    ["deferred.effect_pending", [captured, polled]],
  ])("a run at %s needs what it captured and what is pinned, until it is aborted", (at, own) => {
    expect(needs(laneAt(AT[at], {}, { pins }))).toEqual([...own, boundModel, pinnedTool]);
    expect(needs(laneAt({ ...AT[at], control: ABORTED }, {}, { pins }))).toEqual([]);
  });

  test.each([
    ["summary.deciding", [boundModel]],
    ["summary.ready", [captured]],
    ["summary.effect_pending", [captured]],
    ["summary.retry_wait", [captured]],
    ["navigation.ready_to_commit", []],
  ])("a navigation at %s needs no tool, and only the model of its summary", (at, expected) => {
    expect(needs(laneAt(AT[at], { kind: "navigation" }, { pins }))).toEqual(expected);
  });

  test.each([
    ["p/m", true, [{ kind: "fallback", model: MODEL, limits: cap(2) }]],
    ["p/m", false, []],
    ["p/other", true, []],
  ])("a fallback is needed only if the model itself is out: %s, passed %s", (name, passed, fallback) => {
    const turn = {
      tried: [
        { name: "p/third", passed: true },
        { name, passed },
      ],
    };
    expect(needs(laneAt({ ...AT["assistant.ready"], turn }, capped(2)))).toEqual([
      captured,
      ...fallback,
      { kind: "model", limits: cap(2) },
    ]);
  });

  test.each([
    ["its own", 1, 2, 3],
    ["an inherited", 2, 1, 3],
    ["a budget's", undefined, 3, 1],
  ])("the lowest cap on cost binds, when it is %s", (_, own, above, left) => {
    const state = laneAt(AT.starting, capped(own), { inherited: [cap(above)], budgets: { b: budget(left) } });
    expect(needs(state)).toEqual([{ kind: "model", limits: cap(1) }]);
  });

  test.each([
    ["planned", planned, { args: ARGS }],
    ["asked about", { ...asked, signature: "s" }, { args: ARGS, signature: "s" }],
    ["approved as the model wrote it", approved, { args: ARGS, signature: "" }],
    ["edited", { ...approved, signature: "s", unedited: {} }, { args: ARGS }],
    ["started", { ...started, signature: "s" }, { args: ARGS, signature: "s" }],
    ["started, with a schema that varies", { ...started, signature: null }, { args: ARGS }],
    ["handed out", handedOut, {}],
  ])("a call that is %s needs its tool, whatever comes before it", (_, call, toParse) => {
    const ended = {
      a: completed,
      b: ready,
      c: { ...started, replay: "never" },
      d: { ...asked, expiresAt: NOW },
    };
    const content = [...Array(4).fill({ type: "text" }), ...response("pay").content];
    expect(needs(laneAt(tools({ ...ended, e: call }, true), capped(2), { response: { content } }))).toEqual([
      { kind: "call", name: "pay", invocationId: "e", status: call.status, limits: cap(2), ...toParse },
      { kind: "model", limits: cap(2) },
    ]);
  });

  test("a budget binds the run that a report will begin on an idle lane", () => {
    const state = lane({ background: [{}], budgets: { b: budget(2) } });
    expect(needs(state)).toEqual([{ kind: "model", limits: cap(2) }]);
  });

  test("without its response, a planned call has no arguments to parse", () => {
    const [call] = needs(laneAt(AT.tools));
    expect(call).toEqual({ kind: "call", name: "pay", invocationId: "a", status: "planned", limits });
  });

  test("a subagent's lane needs its profile first, if it needs anything", () => {
    const fields = { pins: { profile: "helper" } };
    const typed = (state) => needs(state)[0].typed;
    expect(needs(lane(fields))).toEqual([]);
    expect(needs(lane({ ...fields, inbox: [item("a")] }))).toEqual([
      { kind: "subagent", name: "helper" },
      { kind: "model" },
    ]);
    expect(typed(laneAt(AT.starting, { parent: {}, outputSchema: {} }, fields))).toBe(true);
    expect(typed(laneAt(AT.starting, { parent: {} }, fields))).toBe(false);
    expect(typed(laneAt(AT.starting, { outputSchema: {} }, fields))).toBeUndefined();
  });
});

describe("the unfinished lanes of a session", () => {
  const read = (session) => all(readUnfinishedLanes(session));
  const run = (name, meta, fields = {}) => laneAt(AT.starting, { id: name, ...meta }, { name, ...fields });

  test("are those with an operation, a timer, a sent message or a background subagent", async () => {
    const idle = ["done", "timed", "sent", "parent"].map((name) => lane({ name }));
    const session = await stored([...idle, run("child", { background: { lane: "parent", budget: "b" } })]);
    await session.setValue(addresses.timersMark("timed"), 2000);
    await session.setValue(addresses.sent("sent"), "op");
    expect((await read(session)).map(({ name, inherited }) => [name, inherited])).toEqual(
      ["child", "timed", "sent", "parent"].map((name) => [name, []]),
    );
  });

  test("inherit the limits of the runs above them and of their budgets, up to a background run", async () => {
    const under = (name) => ({ parent: { lane: name, invocationId: "a" } });
    const session = await stored([
      run("a", capped(1), { budgets: { "run/a": budget(2), left: budget(3) } }),
      run("b", { ...capped(4), ...under("a") }),
      run("c", under("b")),
      run("d", { ...capped(5), ...under("a"), background: { lane: "a", budget: "left" } }),
      run("e", under("d")),
      run("f", under("idle")),
      run("g", under("gone")),
      lane({ name: "idle" }),
    ]);
    await session.setValue(addresses.sent("idle"), "op");
    const caps = (await read(session)).map(({ name, inherited }) => [
      name,
      inherited.map((l) => l.maxCostUsd),
    ]);
    expect(Object.fromEntries(caps)).toEqual({
      a: [2],
      b: [1, 2],
      c: [4, 1, 2],
      d: [3],
      e: [5, 3],
      f: [],
      g: [],
      idle: [],
    });
  });

  test("come with the response whose calls are open", async () => {
    const session = await stored([laneAt(AT.tools)], branch({ response: said(response("pay")) }));
    expect(await read(session)).toEqual([{ ...laneAt(AT.tools), inherited: [], response: response("pay") }]);
  });

  test.each([
    ["missing", {}],
    ["a note", { response: { type: "custom", customType: "note" } }],
    ["a user's", { response: said({ role: "user", content: "Hi" }) }],
  ])("are corrupt if that response is %s", async (_, entries) => {
    const session = await stored([laneAt(AT.tools)], branch(entries));
    await expect(read(session)).rejects.toMatchObject(corrupt("entry response is not a response"));
  });

  test("are corrupt if one that is marked as open is idle, or is not there", async () => {
    const session = await stored([lane()]);
    await session.setValue(addresses.pending("main"), "op");
    await expect(read(session)).rejects.toMatchObject(corrupt("keelson.lane/main names no open operation"));
    await session.commit([laneHead("main"), lanePins("main")].map(write.delete));
    await expect(read(session)).rejects.toMatchObject(corrupt("keelson.lane/main is missing"));
  });
});
