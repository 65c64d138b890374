import { LaneNotFound } from "@keelson/host";
import { crashAtEveryCommit } from "@keelson/host/testing";
import { scriptedModels } from "@keelson/runtime/testing";
import { InvalidInput } from "@keelson/session";
import { expect, test, vi } from "vitest";
import { gate, lines, obedient } from "../../runtime/test/support.ts";
import { hosting, send, snapshotOf } from "./support.ts";

const shown = ({ transcript }) => lines(transcript.map(({ message }) => message));

/** A watch of a session that has had one message. */
async function watching(options) {
  const site = await hosting();
  const host = site.start(options);
  const say = async (text) => {
    await (await send(host, "s", text)).answer();
    await site.clock.advance(0);
  };
  await say("one");
  return { site, host, say, watch: await host.watch("s") };
}

test("a watch keeps its events for its one listener, which runs only after start has returned", async () => {
  const { site, say, watch } = await watching();
  await say("two");
  expect(() => watch.start(undefined)).toThrow("A listener or handler must be a function.");
  const types = [];
  watch.start(({ type }) => void types.push(type));
  expect(types).toEqual([]);
  const refusal = new InvalidInput("This watch has a listener. Call watch again for another.");
  expect(() => watch.start(() => {})).toThrow(refusal);
  await site.clock.advance(0);
  expect(types.filter((type) => type.startsWith("run_"))).toEqual(["run_start", "run_end"]);
});

test("a listener that fails is reported, and hears the next event", async () => {
  const { site, say, watch } = await watching();
  const error = new Error("The socket is gone.");
  const listener = vi.fn().mockRejectedValueOnce(error);
  watch.start(listener);
  await say("two");
  expect(site.errors).toEqual([{ sessionId: "s", error }]);
  expect(listener.mock.calls.map(([{ type }]) => type)).toContain("run_end");
});

test("a watch that is unsubscribed ends with no reason, and tells nobody any more", async () => {
  const { say, watch } = await watching();
  await say("two");
  watch.unsubscribe();
  watch.unsubscribe();
  const listener = vi.fn();
  watch.start(listener);
  watch.start(listener);
  await say("three");
  expect([await watch.ended, listener.mock.calls]).toEqual([undefined, []]);
});

test("a resync takes the place of all the events that a listener has yet to hear", async () => {
  const { site, host, say, watch } = await watching({ idleMs: 0 });
  await say("two");
  await host.use("s", async () => {
    const heard = [];
    watch.start(({ type, snapshot }) => void heard.push([type, snapshot.transcript.length]));
    await site.clock.advance(0);
    expect(heard).toEqual([["resync", 4]]);
  });
});

test("a watch that has fallen behind ends with the reason why it cannot catch up", async () => {
  const script = ["short", { text: Array(4200).fill("x") }];
  const { site, say, watch } = await watching({ script, idleMs: 0 });
  const held = gate();
  watch.start(() => held);
  await say("two");
  const error = new Error("damaged");
  vi.spyOn(site.store, "open").mockRejectedValueOnce(error);
  held.resolve();
  expect(await watch.ended).toBe(error);
});

test.each([
  [1, ["assistant: re: one"], true],
  [2, ["user: one", "assistant: re: one"], undefined],
])("a tail of %i gives %j", async (tail, transcript, isCut) => {
  const snapshot = await snapshotOf((await watching()).host, "s", { tail });
  expect([shown(snapshot), snapshot.transcriptCut]).toEqual([transcript, isCut]);
});

test("a crash test's host cuts a watch to its tail, as a real one does", async () => {
  const scenario = async ({ createHost }) => {
    const host = createHost({ agent: () => ({ models: scriptedModels(obedient) }) });
    await (await send(host, "s", "one", { lane: "side" })).answer();
    expect(shown(await snapshotOf(host, "s", { lane: "side", tail: 1 }))).toEqual(["assistant: re: one"]);
    expect(await host.use("s", async (harness) => (await harness.lanes()).length)).toBe(2);
  };
  await crashAtEveryCommit(scenario, { maxCrashes: 1 });
});

test("a session that no harness has opened shows a blank main lane, and no other", async () => {
  const site = await hosting();
  await (await site.repo.create({ id: "s" })).close();
  const host = site.start();
  expect((await snapshotOf(host, "s")).configuration).toEqual({
    model: { provider: "", modelId: "" },
    thinkingLevel: "off",
    activeToolNames: [],
  });
  const error = await host.watch("s", { lane: "x" }).catch((thrown) => thrown);
  expect([error instanceof LaneNotFound, error.message]).toEqual([
    true,
    'Session "s" has no lane "x". Check the name, or send it a message first.',
  ]);
});
