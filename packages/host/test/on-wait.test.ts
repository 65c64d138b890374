import { setImmediate } from "node:timers/promises";
import { AgentHarness, subagent } from "@keelson/runtime";
import { scriptedModels } from "@keelson/runtime/testing";
import { unwrap } from "@keelson/session";
import { expect, test } from "vitest";
import { answerText, BACKENDS, gate, obedient, tool, until } from "../../runtime/test/support.ts";
import { approvalOf, hosting, send } from "./support.ts";

const pay = tool("pay", () => "paid", { approval: true });
const options = { tools: [pay] };

/** An `onWait` that logs each wait, and throws while it is `down`. */
function pager(down = false) {
  const self = {
    down,
    told: [],
    onWait(wait, sessionId) {
      self.told.push({ sessionId, ...wait });
      if (self.down) throw new Error("The pager is down.");
    },
    heard: (count) => until(() => expect(self.told).toHaveLength(count)),
  };
  return self;
}

const untold = (site) => site.repo.scanIndex({ prefix: "untold/" });

test.each(BACKENDS)("on %s, a wait is told once, however often its session is opened", async (backend) => {
  const site = await hosting(backend);
  const { onWait, told, heard } = pager();
  const first = site.start({ options, onWait });
  const receipt = await send(first, "s", "call pay");
  await heard(1);
  const { invocationId } = await approvalOf(first, "s");
  await send(first, "s", "any news?");
  await first.close();
  expect((await receipt.answer().catch((error) => error)).name).toBe("Closed");

  const second = site.start({ options, onWait });
  unwrap(await second.approve("s", invocationId));
  await until(() => expect(site.results).toHaveLength(1));
  const args = { task: "call pay_tool" };
  expect(told).toEqual([{ sessionId: "s", kind: "approval", invocationId, toolName: "pay", args }]);
  expect([await untold(site), site.errors]).toEqual([[], []]);
});

test("the waits of subagents and of other lanes are told, each with its lane", async () => {
  const site = await hosting();
  const { onWait, told, heard } = pager();
  const gated = tool("a_tool", () => "ran", { approval: true });
  const helper = subagent({ name: "a", description: "a", systemPrompt: "a", tools: [gated] });
  const host = site.start({ options: { tools: [pay, helper] }, onWait });
  await send(host, "s", "call a");
  await heard(1);
  await send(host, "s", "call pay", { lane: "side" });
  await heard(2);
  await site.allClosed();
  const watch = await host.watch("s");
  expect(told).toMatchObject([watch.snapshot.operation.waits[1], { toolName: "pay", lane: "side" }]);
  expect(told[0]).toMatchObject({ toolName: "a_tool", lane: expect.any(String) });
});

test("a wait is told while a call beside it still runs", async () => {
  const site = await hosting();
  const { onWait, told, heard } = pager();
  const host = site.start({ options: { tools: [tool("hang", () => gate()), pay] }, onWait });
  await send(host, "s", "call hang pay");
  await heard(1);
  expect(told[0].toolName).toBe("pay");
});

test("the handler can decide, and wait for the answer, in the host's only place", async () => {
  const site = await hosting();
  const answered = gate();
  const onWait = async ({ invocationId }, id) => {
    unwrap(await host.approve(id, invocationId));
    answered.resolve(await answerText(await send(host, id, "call pay", { id: "m" })));
  };
  const host = site.start({ options, onWait, concurrency: 1 });
  await send(host, "s", "call pay", { id: "m" });
  expect([await answered, site.errors]).toEqual(["re: paid", []]);
});

test("an external call is told after its approval, and the handler can answer both at once", async () => {
  const site = await hosting();
  const kinds = [];
  const onWait = async ({ kind, invocationId }, id) => {
    kinds.push(kind);
    unwrap(
      await (kind === "approval" ? host.approve(id, invocationId) : host.resolve(id, invocationId, "42")),
    );
  };
  const tools = [tool("ask", undefined, { external: true, approval: true })];
  const host = site.start({ options: { tools }, onWait, concurrency: 1 });
  // The clock stands still, so a backoff would never end.
  expect(await answerText(await send(host, "s", "call ask"))).toBe("re: 42");
  expect([kinds, site.errors]).toEqual([["approval", "external"], []]);
});

test("a handler that hangs holds up neither a timeout nor a result, and close only until its time is up", async () => {
  const site = await hosting();
  const called = gate();
  const tools = [tool("ask", undefined, { external: true, timeoutMs: 500 })];
  const host = site.start({ options: { tools }, onWait: () => called.resolve() ?? gate() });
  await send(host, "s", "call ask");
  await called;
  await site.clock.advance(500);
  await until(() => expect(site.results).toHaveLength(1));
  expect(await answerText(await send(host, "s", "hi"))).toBe("re: hi");
  const closing = host.close({ timeoutMs: 1000 });
  await site.clock.advance(999);
  expect(site.open.size).toBe(1);
  await Promise.all([closing, site.clock.advance(1)]);
  expect([site.open.size, await untold(site), site.errors]).toEqual([0, [], []]);
});

test("close waits for a slow handler, so the next host does not tell its wait again", async () => {
  const site = await hosting();
  const [called, slow] = [gate(), gate()];
  const host = site.start({ options, onWait: () => called.resolve() ?? slow });
  await send(host, "s", "call pay");
  await called;
  const closing = host.close();
  await site.clock.advance(1000);
  slow.resolve();
  await closing;
  expect([await untold(site), site.errors]).toEqual([[], []]);
});

test("a wait that is refused backs off with its session closed, and holds up no result", async () => {
  const site = await hosting();
  const hook = pager(true);
  const host = site.start({ options, onWait: hook.onWait, scanMs: 300 });
  await send(host, "s", "call pay");
  await hook.heard(1);
  await send(host, "s", "hi", { lane: "side" });
  await until(() => expect(site.results).toHaveLength(1));
  await site.allClosed();
  site.opened = [];
  await site.clock.advance(2999);
  expect([hook.told.length, site.opened.length, site.errors.length]).toEqual([2, 1, 2]);
  hook.down = false;
  await site.clock.advance(10_000);
  expect([hook.told.length, site.opened.length, await untold(site)]).toEqual([3, 2, []]);
});

test.each([
  ["a denial", (host, { invocationId }) => host.deny("s", invocationId)],
  ["an abort", (host) => host.abort("s")],
  ["its expiry", (_host, _wait, site) => site.clock.advance(500)],
])("a wait that %s has ended is not told again", async (_, end) => {
  const site = await hosting();
  const hook = pager(true);
  const tools = [tool("pay", () => "paid", { approval: true, approvalTimeoutMs: 500 })];
  const host = site.start({ options: { tools }, onWait: hook.onWait });
  await send(host, "s", "call pay");
  await hook.heard(1);
  await site.allClosed();
  await end(host, hook.told[0], site);
  await until(() => expect(site.results).toHaveLength(1));
  await site.clock.advance(20_000);
  expect([hook.told.length, await untold(site), site.open.size]).toEqual([1, [], 0]);
});

test("a wait that expired while no host ran is never told, though its run cannot move", async () => {
  const site = await hosting();
  const tools = [tool("pay", () => "paid", { approval: true, approvalTimeoutMs: 500 })];
  const session = await site.repo.create({ id: "s" });
  const models = scriptedModels(obedient);
  const { harness } = await AgentHarness.create({ session, models, tools, clock: site.clock });
  await harness.prompt("call pay");
  await harness.close();
  await site.clock.advance(500);
  const { onWait, told } = pager();
  const onOpen = (opened) => opened.hooks.on("before_drive", () => Promise.reject(new Error("Not now.")));
  site.start({ options: { tools }, onWait, onOpen });
  await until(async () => expect(await untold(site)).toEqual([]));
  expect(told).toEqual([]);
});

test("a wait whose handler was cut off is told by the next host", async () => {
  const site = await hosting();
  const called = gate();
  const onWait = (wait) => {
    called.resolve(wait);
    return gate();
  };
  const first = site.start({ options, onWait });
  await send(first, "s", "call pay");
  const wait = await called;
  await Promise.all([first.close({ timeoutMs: 0 }), site.clock.advance(0)]);
  const hook = pager();
  site.start({ options, onWait: hook.onWait });
  await hook.heard(1);
  expect(hook.told).toEqual([{ sessionId: "s", ...wait }]);
});

test("a host with no onWait opens no session for a wait, and a later one with it tells", async () => {
  const site = await hosting();
  const first = site.start({ options });
  await send(first, "s", "call pay");
  await approvalOf(first, "s");
  await site.allClosed();
  await site.clock.advance(20_000);
  expect(site.opened).toEqual(["s"]);
  await first.close();
  const { onWait, heard } = pager();
  site.start({ options, onWait, onResult: undefined });
  await heard(1);
  await site.clock.advance(20_000);
  expect(site.opened).toEqual(["s", "s"]);
});

test("a handler that is no function is refused at once", async () => {
  const site = await hosting();
  expect(() => site.start({ onWait: "https://example.com/hook" })).toThrow("onWait is not a function");
});

test("a session with many waiting lanes rests between looks, and goes on with each that is approved", async () => {
  const site = await hosting();
  const clock = { ...site.clock, nextTurn: () => setImmediate() };
  const told = [];
  const host = site.start({ clock, options, onWait: (wait) => void told.push(wait) });
  await Promise.all(
    Array.from({ length: 70 }, (_, index) => send(host, "s", "call pay", { lane: `l${index}` })),
  );
  await site.clock.advance(100);
  expect(told).toHaveLength(70);

  await Promise.all(told.map(async ({ invocationId }) => unwrap(await host.approve("s", invocationId))));
  await site.timerIn(2);
  await site.clock.advance(100);
  expect(site.results.map(({ kind }) => kind)).toEqual(Array(70).fill("completed"));
  expect(site.errors).toEqual([]);
});
