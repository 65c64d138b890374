import { readOperation } from "@keelson/core";
import { addresses, readOperations } from "@keelson/core/internal";
import { laneHead } from "@keelson/session";
import { describe, expect, test } from "vitest";
import {
  AT,
  asked,
  CAPTURE,
  CONFIGURATION,
  completed,
  corrupt,
  damage,
  handedOut,
  item,
  lane,
  laneAt,
  planned,
  ready,
  refuses,
  restore,
  started,
  stored,
  tools,
  watched,
} from "./states.ts";

const [HEAD, META, STATE] = [laneHead("main"), addresses.meta("op"), addresses.state("op")];
const FORMAT_1 = { capture: undefined };

/** Without each of these fields in turn, the value is refused by the field's name. */
async function needsEach(state, address, paths) {
  for (const path of paths) {
    const session = await stored([state]);
    await damage(session, address, path);
    await refuses(session, address, `lacks its ${path}`);
  }
}

describe("an operation", () => {
  const REQUEST = ["request.responseId", "request.usageId", "request.model"];
  const KINDS = ["run", "compaction", "navigation"];
  const STATES = [
    ["starting", ["run"], []],
    ["checkpoint", ["run"], ["next"]],
    ["assistant.ready", ["run"], ["attempt"]],
    ["assistant.effect_pending", ["run"], ["attempt", ...REQUEST]],
    ["assistant.retry_wait", ["run"], ["attempt", "notBefore"]],
    ["tools", ["run"], ["responseId", "callCount"]],
    ["deferred.suspended", ["run"], ["sourceId", "handle", "poll"]],
    ["deferred.effect_pending", ["run"], ["sourceId", "handle", "poll", ...REQUEST]],
    ["summary.deciding", KINDS, ["task.goal"]],
    ["summary.ready", KINDS, ["task.goal", "attempt"]],
    ["summary.effect_pending", KINDS, ["task.goal", "attempt"]],
    ["summary.retry_wait", KINDS, ["task.goal", "attempt", "notBefore"]],
    ["navigation.ready_to_commit", ["navigation"], ["targetId"]],
  ];

  test.each(STATES)("at %s reads back whole, if its kind is among %j", async (at, kinds) => {
    for (const kind of KINDS) {
      const state = laneAt(AT[at], { kind });
      const session = await stored([state]);
      if (kinds.includes(kind)) expect(await restore(session)).toEqual(state);
      else await refuses(session, STATE, `is not a state of a ${kind}`);
    }
  });

  test.each(STATES)("at %s needs each field of its state", (at, [kind], paths) =>
    needsEach(laneAt(AT[at], { kind }), STATE, ["control.status", "turn", ...paths]),
  );

  test("needs each field of its meta", () =>
    needsEach(laneAt(AT.starting), META, ["startedAt", "settings.limits.maxTurns", "settings.compaction"]));

  test("that began in format 1 needs each field of its capture and its tally", async () => {
    const state = laneAt(tools({ a: started, b: planned }), FORMAT_1);
    expect(await restore(await stored([state]))).toEqual(state);
    const paths = ["model.provider", "model.modelId", "streamOptions", "retry.maxAttempts"];
    await needsEach(state, addresses.capture("op"), paths);
    await needsEach(state, addresses.tally("op"), ["turns", "reminders", "usage.cost"]);
  });

  test("reads back with its latest capture", async () => {
    const state = laneAt({ ...AT.checkpoint, capture: { ...CAPTURE, thinkingLevel: "high" } });
    expect(await restore(await stored([state]))).toEqual(state);
  });

  test.each([
    [META, "id", "other", "belongs to another operation"],
    [META, "capture.activeToolNames", 5, "lacks its activeToolNames.length"],
    [META, "settings", null, "lacks its settings.limits.maxTurns"],
    [STATE, "at", "constructor", "is not a state of a run"],
    [STATE, "firstCall", undefined, "is missing"],
    [HEAD, "tally", undefined, "lacks its operation's tally"],
    [HEAD, "tally.turns", undefined, "lacks its operation's tally"],
    [HEAD, "tally.reminders", undefined, "lacks its operation's tally"],
    [HEAD, "tally.usage", {}, "lacks its operation's tally"],
  ])("is corrupt if in $0.namespace $1 is $2", async (address, path, value, problem) => {
    const session = await stored([laneAt(AT.tools)]);
    await damage(session, address, path, value);
    await refuses(session, address, problem);
  });

  const SECOND = addresses.call("response", 1);
  const withSecond = (call, meta = {}) => laneAt(tools({ a: planned, b: call }), meta);

  test.each([META, STATE, addresses.capture("op"), addresses.tally("op"), SECOND])(
    "is corrupt if its value in $namespace is lost, or is null",
    async (address) => {
      const session = await stored([withSecond(planned, FORMAT_1)]);
      await session.setValue(address, null);
      await refuses(session, address);
      await session.deleteValue(address);
      await refuses(session, address);
    },
  );

  test("reads back with calls of every status, in order past ten", async () => {
    const calls = [planned, asked, started, handedOut, ready, completed];
    const state = laneAt(tools({ ...[...calls, ...calls] }, true));
    expect(await restore(await stored([state]))).toEqual(state);
  });

  test("needs each field of a call", () =>
    needsEach(withSecond(planned), SECOND, ["invocationId", "toolName", "contentIndex", "status"]));

  test.each([
    ...[asked, started, handedOut].map((call) => [{ ...call, args: undefined }, "arguments"]),
    ...[undefined, {}, { message: { role: "user" } }].map((result) => [{ ...ready, result }, "result"]),
  ])("is corrupt if the call %j lacks its %s", async (call, part) => {
    await refuses(await stored([withSecond(call)]), SECOND, `lacks its ${part}`);
  });

  test("leaves the large details of a waiting result in the store", async () => {
    const message = { ...ready.result.message, details: "x".repeat(2 ** 18) };
    const { operation } = await restore(await stored([withSecond({ ...ready, result: { message } })]));
    expect(operation.state.batch.calls[1].result.message).toEqual({
      ...ready.result.message,
      leftOut: { entryId: "b", bytes: 2 ** 18 + 3 },
    });
  });
});

describe("for the classifier", () => {
  const child = laneAt(
    AT.starting,
    { id: "sub", parent: { lane: "main", invocationId: "b" } },
    { name: "child" },
  );
  const shown = ({ operation }) => ({ ...operation, configuration: CONFIGURATION, inbox: [] });
  const parent = laneAt(tools({ a: completed, b: started }));
  const withChild = { ...shown(parent), children: { b: [{ lane: "child", ...shown(child) }] } };

  test("an operation follows its pins, then the defaults, then what it last used", async () => {
    const session = await stored([
      laneAt(AT.starting, {}, { pins: { thinkingLevel: "high" } }),
      lane({ name: "idle" }),
    ]);
    const { configuration } = await readOperation(session, "main", {
      thinkingLevel: "low",
      activeToolNames: [],
    });
    expect(configuration).toEqual({ ...CONFIGURATION, thinkingLevel: "high", activeToolNames: [] });
    for (const name of ["idle", "absent"]) expect(await readOperation(session, name)).toBeUndefined();
  });

  test("other lanes are read only if a call has started, and none twice", async () => {
    const lanesRead = ({ reads }) => reads.filter((read) => read === "getValue keelson.lane").length;
    const [before, after] = [
      watched(await stored([laneAt(AT.tools), child])),
      watched(await stored([parent, child])),
    ];
    expect([await readOperation(before, "main"), lanesRead(before)]).toEqual([shown(laneAt(AT.tools)), 1]);
    expect([await readOperation(after, "main"), lanesRead(after)]).toEqual([withChild, 2]);
  });

  test("all open operations are read without their inboxes and timers", async () => {
    const session = await stored([{ ...parent, inbox: [item("a")], timerTally: { schedules: 1 } }, child]);
    expect(Object.fromEntries(await readOperations(session))).toEqual({
      child: shown(child),
      main: withChild,
    });
    await session.setValue(addresses.pending("lost"), "op");
    await expect(readOperations(session)).rejects.toMatchObject(
      corrupt("keelson.lane/lost names no open operation", "lost"),
    );
  });
});
