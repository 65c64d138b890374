// Each test stores the record that some exits would have left, and reads what a host stores for the next one.

import { AgentHarness } from "@keelson/runtime";
import { scriptedModels } from "@keelson/runtime/testing";
import { unwrap, value } from "@keelson/session";
import { describe, expect, test } from "vitest";
import { gate, obedient, tool } from "../../runtime/test/support.ts";
import { hosting, send, snapshotOf } from "./support.ts";

const EXITS = value("keelson.exits");
const PROOF = { count: 6, alone: 2 };
const by = expect.any(String);
const models = scriptedModels(obedient);

/** A store whose session "s" has this record, after `prepare` has had its harness. */
async function afterExits(exits, prepare = () => {}, options = {}) {
  const site = await hosting();
  site.seed = async (id, record, work = () => {}) => {
    const session = await site.repo.create({ id });
    const { harness } = await AgentHarness.create({ session, models, clock: site.clock, ...options });
    await work(harness);
    if (record) await session.setValue(EXITS, record);
    await harness.close();
  };
  site.record = async (id = "s") => {
    const view = await site.repo.open(id, { readOnly: true });
    return view.getValue(EXITS).finally(() => view.close());
  };
  await site.seed("s", exits, prepare);
  return site;
}

const queue = async (harness, lane, text = "hi") =>
  unwrap(await (await harness.lane(lane)).send(text, { drive: false }));

test.each([
  [undefined, 0, { count: 1, alone: 0 }],
  [{ count: 1, alone: 0 }, 0, { count: 2, alone: 0 }],
  [{ count: 1, alone: 0, recurs: true }, 200, { count: 2, alone: 1, recurs: true }],
  [{ count: 2, alone: 0 }, 200, { count: 3, alone: 1 }],
  [{ count: 4, alone: 1 }, 200, { count: 5, alone: 2 }],
  [{ count: 5, alone: 0 }, 200, { count: 6, alone: 1 }],
  [{ count: 5, alone: 1 }, 3200, { count: 6, alone: 2 }, true],
  [{ count: 5, alone: 2 }, 3200, { count: 6, alone: 3 }, true],
  [{ count: 6, alone: 1 }, 3200, { count: 7, alone: 2 }, true],
])("after %j, a session's code runs in %i ms, and its record is %j", async (exits, waitMs, next, opened?) => {
  const site = await afterExits(exits);
  const start = site.clock.now();
  const seen = [];
  const look = async () => seen.push([site.clock.now() - start, await site.record()]);
  const host = site.start({ agent: () => look().then(() => ({ models })) });
  const used = host.use("s", look);
  await site.clock.advance(4000);
  await used;
  const record = { ...next, by, letInAt: waitMs ? start + waitMs : undefined };
  expect(seen).toEqual([
    [waitMs, record],
    [waitMs, { ...record, opened }],
  ]);
  // A pause clears the count, and a close deletes the record.
  expect(await site.record()).toEqual({ count: 1, alone: 0, by });
  await host.close();
  expect(await site.record()).toBeUndefined();
});

test("a death while a suspect is held back takes its count back to two", async () => {
  const site = await afterExits({ count: 5, alone: 1 }, (harness) => queue(harness, "main"));
  site.start();
  await site.clock.advance(3199);
  expect(await site.record()).toEqual({ count: 2, alone: 0 });
});

test("two suspects that are at work together are neither of them alone", async () => {
  const site = await afterExits({ count: 3, alone: 1 });
  await site.seed("t", { count: 2, alone: 1 });
  const [host, work] = [site.start(), gate()];
  const used = ["s", "t"].map((id) => host.use(id, () => work));
  await site.clock.advance(1000);
  expect(await site.record()).toMatchObject({ count: 4, alone: 2 });
  await site.clock.advance(2000);
  expect([await site.record(), await site.record("t")]).toMatchObject([
    { count: 4, alone: 0 },
    { count: 3, alone: 0 },
  ]);
  work.resolve();
  await Promise.all(used);
});

describe("while a session stays in use", () => {
  const CLEARED = { count: 1, alone: 0, recurs: true, by };
  const KEPT = { count: 2, alone: 0, by };
  const refusal = { error: { message: "bad key", retryable: false } };
  const history = async (harness) => {
    for (const text of ["one", "two"]) await harness.prompt(text);
  };
  const prompt = (harness) => harness.prompt("hi");
  const compact = (harness) => harness.compact();

  test.each([
    ["a finished turn clears its count", prompt, "fine", CLEARED],
    ["a turn whose request failed does not", prompt, refusal, KEPT],
    ["a finished compaction clears its count", compact, "summary", CLEARED],
    ["a compaction that failed does not", compact, refusal, KEPT],
  ])("%s", async (_, work, reply, record) => {
    const site = await afterExits({ count: 1, alone: 0 }, history);
    const options = { compaction: { keepRecentTokens: 1 } };
    await site.start({ script: () => reply, onResult: undefined, options }).use("s", async (harness) => {
      unwrap(await work(harness));
      await site.clock.advance(0);
      expect(await site.record()).toEqual(record);
    });
  });

  test.each([
    ["is in a tool keeps the count", {}, KEPT],
    ["only waits for a person does not", { approval: true }, CLEARED],
  ])("another lane that %s", async (_, more, record) => {
    const site = await afterExits({ count: 1, alone: 0 });
    const work = gate();
    const options = { tools: [tool("slow", () => work, more)] };
    await site.start({ onResult: undefined, options }).use("s", async (harness) => {
      await queue(harness, "side", "call slow");
      await site.clock.advance(0);
      await prompt(harness);
      await site.clock.advance(0);
      expect(await site.record()).toEqual(record);
      work.resolve("done");
    });
  });

  test.each([
    ["has not come back keeps the count", () => new Promise(() => {}), KEPT],
    ["has come back, even with a refusal, does not", () => Promise.reject(new Error("no")), CLEARED],
  ])("an onResult that %s", async (_, onResult, record) => {
    const site = await afterExits({ count: 1, alone: 0 }, history, { outbox: true });
    await site.start({ onResult }).use("s", async (harness) => {
      await site.clock.advance(0);
      await prompt(harness);
      await site.clock.advance(0);
      expect(await site.record()).toEqual(record);
    });
  });
});

describe("a session that is set aside", () => {
  const lanes = ["a", "b", "c", "d", "e", "f"];
  const starting = (lane) => `at the step starting of lane "${lane}"`;

  test.each([
    ["being opened (agent, loading its history, or onOpen)", false, () => {}],
    ["taking a command", true, () => {}],
    ["giving a result to onResult", true, (harness) => harness.prompt("hi")],
    [
      lanes.slice(0, 5).map(starting).join(", and "),
      true,
      (harness) => Promise.all(lanes.map((lane) => queue(harness, lane))),
    ],
  ])("says that it was %s", async (doing, opened, prepare) => {
    const site = await afterExits({ count: 7, alone: 3, opened }, prepare, { outbox: true });
    const host = site.start({ agent: expect.unreachable });
    const error = await host.use("s", expect.unreachable).catch((thrown) => thrown);
    const reason = `Its process died 7 times in a row, the last 3 with no other suspect at work. It was ${doing}.`;
    expect(String(error)).toBe(
      `SessionSetAside: Session "s" is set aside. ${reason} Its messages are kept. Mend the cause and continue it, or abort it.`,
    );
    const setAside = { at: site.clock.now(), exits: 7, reason };
    expect([error.setAside, (await snapshotOf(host, "s")).setAside]).toEqual([setAside, setAside]);
    expect([site.errors, await site.record()]).toEqual([[{ sessionId: "s", error }], undefined]);
  });

  const isAside = async (host) => (await snapshotOf(host, "s")).setAside !== undefined;

  test.each([
    ["continue", "The session is released, and has no history to continue from. Send it a message."],
    ["abort", 'Lane "main" has no open operation, so there is nothing to abort.'],
  ])("and has never run is released by %s, which says that it found nothing", async (kind, message) => {
    const host = (await afterExits(PROOF)).start();
    expect([(await host[kind]("s")).error.message, await isAside(host)]).toEqual([message, false]);
  });

  test.each([
    ["continue", { lane: "main", kind: "run", startedAt: expect.any(Number), result: expect.any(Function) }],
    ["abort", { drained: { steer: [], followUp: [] } }],
  ])("and is idle is released by %s, whose reply names its last run", async (kind, rest) => {
    const prompt = (harness) => harness.prompt({ prompt: "hi", operationId: "last" });
    const host = (await afterExits(PROOF, prompt)).start();
    const reply = unwrap(await host[kind]("s"));
    expect([reply, await isAside(host)]).toEqual([{ operationId: "last", ...rest }, false]);
  });

  test("names another lane's run to a continue of an idle lane", async () => {
    const host = (await afterExits(PROOF, (harness) => queue(harness, "side"))).start();
    const { operation } = await snapshotOf(host, "s", { lane: "side" });
    expect(unwrap(await host.continue("s"))).toMatchObject({ operationId: operation.id, lane: "side" });
  });

  test("names the run that a queued message is to begin, and gives its result", async () => {
    const site = await afterExits(PROOF);
    const host = site.start();
    const { entryId } = await send(host, "s", "hi");
    const released = unwrap(await host.continue("s"));
    expect(released).toMatchObject({ operationId: entryId, lane: "main", kind: "run" });
    await site.clock.advance(1000);
    expect(await released.result()).toMatchObject({ kind: "completed", runId: entryId });
  });

  test.each([
    ["continue", { lane: "none" }, "LaneNotFound"],
    ["abort", { lane: "none" }, "LaneNotFound"],
    ["continue", { ifTip: null }, "SessionSetAside"],
  ])("stays so after %s(%j), which gives %s", async (kind, options, name) => {
    const host = (await afterExits(PROOF)).start();
    expect([(await host[kind]("s", options)).error.name, await isAside(host)]).toEqual([name, true]);
  });

  test.each([
    [{}, { a: "aborted", b: "aborted" }],
    [{ lane: "a" }, { a: "aborted", b: "completed" }],
  ])("after abort(%j) has its runs end as %j", async (options, ends) => {
    const site = await afterExits(PROOF, (harness) => queue(harness, "a"));
    const host = site.start();
    const sent = await send(host, "s", "hi", { lane: "b" });
    unwrap(await host.abort("s", options));
    await site.clock.advance(1000);
    const { lastResult } = await snapshotOf(host, "s", { lane: "a" });
    expect({ a: lastResult.kind, b: (await sent.answer()).kind }).toEqual(ends);
  });
});
