import { AgentHarness } from "@keelson/runtime";
import { scriptedModels } from "@keelson/runtime/testing";
import { unwrap } from "@keelson/session";
import { expect, test, vi } from "vitest";
import { answerText, gate, obedient, tool, until } from "../../runtime/test/support.ts";
import { hosting, send } from "./support.ts";

const range = (count) => Array.from({ length: count }, (_, index) => index);

/** A model that answers only once it is let go, and then one request at a time. */
function held(reply = obedient) {
  const go = gate();
  let last = go;
  const script = (request) => {
    last = last.then(() => new Promise((resolve) => setImmediate(resolve)));
    return last.then(() => reply(request));
  };
  return { go, script };
}

test.each([
  ["a long inbox", () => ({ output: { type: "object" } })],
  ["many lanes", (index) => ({ lane: `l${index}` })],
])("those who wait for answers on %s cost each run the same", async (_, optionsFor) => {
  const cost = async (count) => {
    const site = await hosting();
    const { go, script } = held(() => "{}");
    const host = site.start({ script });
    const answers = [];
    for (const index of range(count)) answers.push((await send(host, "s", "hi", optionsFor(index))).answer());
    go.resolve();
    expect(new Set((await Promise.all(answers)).map(({ runId }) => runId)).size).toBe(count);
    return site.reads.calls + site.reads.rows;
  };
  expect(await cost(100)).toBeLessThan(10.5 * (await cost(10)));
});

test("so do those who wait on a harness", async () => {
  const cost = async (count) => {
    const site = await hosting();
    const { go, script } = held();
    const session = await site.repo.create({ id: "s" });
    const { harness } = await AgentHarness.create({ session, models: scriptedModels(script) });
    const answers = [];
    for (const index of range(count)) answers.push(unwrap(await harness.send(`${index}`)).answer());
    go.resolve();
    await Promise.all(answers);
    return site.reads.calls;
  };
  expect(await cost(100)).toBeLessThan(10.5 * (await cost(10)));
});

test("many who wait on a closed session share a view of it", async () => {
  const site = await hosting();
  const host = site.start({ options: { tools: [tool("pay", () => "paid", { approval: true })] } });
  const receipt = await send(host, "s", "call pay");
  await site.allClosed();
  const answers = range(300).map(() => answerText(receipt));
  await site.clock.advance(0);
  expect(site.viewed).toEqual(["s"]);
  const watch = await host.watch("s");
  unwrap(await host.approve("s", watch.snapshot.operation.approvals[0].invocationId));
  expect(new Set(await Promise.all(answers))).toEqual(new Set(["re: paid"]));
});

test("a poll asks about 500 watched sessions at a time, and opens only those that changed", async () => {
  const site = await hosting();
  const host = site.start();
  const heard = [];
  for (const index of range(1200)) {
    await (await site.repo.create({ id: `s${index}` })).close();
    (await host.watch(`s${index}`)).start(() => heard.push(index));
  }
  const session = await site.repo.open("s1100");
  const { harness } = await AgentHarness.create({ session, models: scriptedModels(obedient) });
  await harness.close();
  site.viewed = [];
  const revisions = vi.spyOn(site.store, "revisions");
  await site.clock.advance(5000);
  await until(() => expect(heard).toEqual([1100]));
  expect([revisions.mock.calls.map(([ids]) => ids.length), site.viewed]).toEqual([
    [500, 500, 200],
    ["s1100"],
  ]);
});

test("a send and a close do not wait for all the watched sessions that have changed to be read", async () => {
  const site = await hosting();
  const host = site.start();
  for (const index of range(100)) {
    const session = await site.repo.create({ id: `s${index}` });
    await host.watch(`s${index}`);
    await (await AgentHarness.create({ session, models: scriptedModels([]) })).harness.close();
  }
  const slow = gate();
  const open = site.store.open;
  site.store.open = (id, mode, context) =>
    mode === "read" ? slow.then(() => open(id, mode, context)) : open(id, mode, context);
  site.viewed = [];
  await site.clock.advance(5000);
  expect(await answerText(await send(host, "s99", "hi"))).toBe("re: hi");
  const closed = host.close();
  await site.clock.advance(0);
  slow.resolve();
  await closed;
  expect(site.viewed.length).toBeLessThan(30);
});

test("a message to an open session and its answer take one read, which looks for its id", async () => {
  const site = await hosting();
  const host = site.start({ onResult: undefined });
  await (await send(host, "s", "first")).answer();
  await site.clock.advance(0);
  const before = site.reads.calls;
  const receipt = await send(host, "s", "second");
  const answer = await receipt.answer();
  expect(site.reads.calls - before).toBe(1);
  await (await send(host, "s", "third")).answer();
  expect(await receipt.answer()).toStrictEqual(answer);
});

test("a sync that fails after its caller has stopped waiting is no unhandled rejection", async () => {
  const site = await hosting();
  const open = vi.spyOn(site.store, "open");
  const sent = await send(site.start(), "s", "hi");
  await sent.answer();
  await until(async () => expect(await site.pending()).toEqual([]));

  const storage = await open.mock.results.findLast(({ type }) => type === "return").value;
  const caller = new AbortController();
  storage.sync = storage.confirm = async () => {
    caller.abort(new Error("The caller left."));
    throw new Error("The disk failed.");
  };
  const unhandled = vi.fn();
  process.once("unhandledRejection", unhandled);
  await expect(sent.answer({ abortSignal: caller.signal })).rejects.toThrow("The caller left.");
  await new Promise((resolve) => setImmediate(resolve));
  process.off("unhandledRejection", unhandled);
  expect(unhandled).not.toHaveBeenCalled();
});
