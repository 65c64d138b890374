import { createHost } from "@keelson/host";
import { AgentHarness } from "@keelson/runtime";
import { scriptedModels } from "@keelson/runtime/testing";
import { unwrap, withAbortSignal, withTelemetryContext } from "@keelson/session";
import { createContextKey, ROOT_CONTEXT } from "@opentelemetry/api";
import { describe, expect, test } from "vitest";
import {
  answerText,
  BACKENDS,
  gate,
  lastText,
  lines,
  obedient,
  tool,
  until,
} from "../../runtime/test/support.ts";
import { approvalOf, hosting, send, snapshotOf } from "./support.ts";

describe.each(BACKENDS)("a host on %s", (backend) => {
  test("answers a message once, however often it is sent", async () => {
    const site = await hosting(backend);
    const host = site.start();
    const receipts = await Promise.all([1, 2].map(() => send(host, "s", "hi", { id: "m" })));
    expect(receipts.map(({ duplicate }) => duplicate)).toEqual([false, true]);
    expect(await Promise.all(receipts.map(answerText))).toEqual(["re: hi", "re: hi"]);
    await until(async () => expect(await site.pending()).toEqual([]));

    await site.timerIn(10_000);
    await site.clock.advance(10_000);
    await site.allClosed();
    expect(await answerText(await send(host, "s", "hi", { id: "m" }))).toBe("re: hi");
    expect(site.opened).toEqual(["s", "s"]);
    expect(host.models.requests).toHaveLength(1);
    expect(site.results).toMatchObject([{ sessionId: "s", kind: "completed" }]);
  });

  test("keeps the order of messages to a lane that does not exist yet", async () => {
    const site = await hosting(backend);
    const host = site.start({ idleMs: 0 });
    const texts = Array.from({ length: 20 }, (_, index) => `m${index}`);
    const receipts = await Promise.all(texts.map((text) => send(host, "s", text, { lane: "side" })));
    await Promise.all(receipts.map((receipt) => receipt.answer()));
    const asked = host.models.requests.at(-1).messages.filter(({ role }) => role === "user");
    expect(lines(asked)).toEqual(texts.map((text) => `user: ${text}`));
  });

  test("bounds the sessions that work, and those that are open", async () => {
    const site = await hosting(backend);
    const go = gate();
    const host = site.start({ concurrency: 2, script: () => go.then(() => "done") });
    const receipts = [];
    for (let index = 0; index < 20; index++) receipts.push(await send(host, `s${index}`, "hi"));
    await until(() => expect([host.models.requests.length, site.open.size]).toEqual([2, 4]));
    go.resolve();
    await Promise.all(receipts.map((receipt) => receipt.answer()));
    expect(site.mostOpen).toBeLessThan(10);
    expect(host.models.requests).toHaveLength(20);
  });

  test("resumes pending sessions at start, and opens no idle one", async () => {
    const site = await hosting(backend);
    const pending = [];
    for (let index = 0; index < 60; index++) {
      const session = await site.repo.create({ id: `s${index}` });
      if (index % 5 === 0) {
        const { harness } = await AgentHarness.create({ session, models: scriptedModels([]) });
        unwrap(await harness.send("hi", { drive: false }));
        pending.push(session.id);
      }
      await session.close();
    }
    site.opened = [];
    site.start({ concurrency: 2 });
    await until(() => expect(site.results).toHaveLength(12));
    expect(site.opened.sort()).toEqual(pending.sort());
    expect(site.mostOpen).toBeLessThan(10);
  });

  test("picks up a session once its other writer lets go", async () => {
    const site = await hosting(backend);
    const session = await site.repo.create({ id: "s" });
    const { harness } = await AgentHarness.create({ session, models: scriptedModels([]) });
    unwrap(await harness.send("hi", { drive: false }));
    const host = site.start();
    expect((await host.send("s", "more")).error.name).toBe("SessionInUse");
    await site.timerIn(5000);
    await harness.close();
    await until(async () => {
      await site.clock.advance(5000);
      expect(site.results).toHaveLength(1);
    });
    expect(site.errors).toEqual([]);
  });

  test("leaves a parked session closed, until another writer approves its call", async () => {
    const site = await hosting(backend);
    const host = site.start({ options: { tools: [tool("pay", () => "paid", { approval: true })] } });
    const answer = answerText(await send(host, "s", "call pay"));
    const { invocationId } = await approvalOf(host, "s");
    await site.allClosed();
    for (let scans = 0; scans < 3; scans++) {
      await site.timerIn(5000);
      await site.clock.advance(5000);
    }
    await site.timerIn(5000);
    expect(site.opened).toEqual(["s"]);

    const session = await site.repo.open("s");
    const { harness } = await AgentHarness.create({ session, models: scriptedModels([]) });
    unwrap(await harness.approve(invocationId));
    await harness.close();
    await site.clock.advance(5000);
    expect(await answer).toBe("re: paid");
  });

  test("a failed commit stops one session, which goes on after a backoff", async () => {
    const site = await hosting(backend);
    let runs = 0;
    const work = tool("work", () => {
      runs++;
      site.beforeCommit = (id) => id === "bad" && Promise.reject(new Error("disk full"));
    });
    const host = site.start({ options: { tools: [work] } });
    const answer = answerText(await send(host, "bad", "call work"));
    await until(() =>
      expect(site.errors).toMatchObject([{ sessionId: "bad", error: { name: "HarnessFault" } }]),
    );
    expect(await answerText(await send(host, "good", "hi"))).toBe("re: hi");
    await site.clock.advance(1000);
    await site.timerIn(2000);
    site.beforeCommit = undefined;
    await site.clock.advance(2000);
    expect(await answer).toMatch(/unknown/);
    expect([runs, site.errors.length]).toEqual([1, 2]);
  });

  test("close lets a running tool finish, and the next host goes on", async () => {
    const site = await hosting(backend);
    const [started, finish] = [gate(), gate()];
    const work = tool("work", () => {
      started.resolve();
      return finish;
    });
    const first = site.start({ concurrency: 1, options: { tools: [work] } });
    const waiting = (await send(first, "a", "call work")).answer().catch((error) => error.name);
    await send(first, "b", "queued");
    await started;
    const closed = first.close();
    expect((await first.send("a", "late")).error.name).toBe("Closed");
    await site.clock.advance(1);
    finish.resolve("done");
    await closed;
    expect([await waiting, site.open.size, site.clock.timers]).toEqual(["Closed", 0, []]);
    expect(first.models.requests).toHaveLength(1);

    const second = site.start({ options: { tools: [work] } });
    await until(() => expect(site.results).toHaveLength(2));
    expect(second.models.requests.map(lastText).sort()).toEqual(["done", "queued"]);
    expect(site.errors).toEqual([]);
  });
});

test("a run that ends while the host drains is answered and delivered", async () => {
  const site = await hosting();
  const reply = gate();
  const host = site.start({ script: () => reply });
  const answer = answerText(await send(host, "s", "hi"));
  await until(() => expect(host.models.requests).toHaveLength(1));
  const closed = host.close();
  await site.clock.advance(1);
  reply.resolve("bye");
  await closed;
  expect([await answer, site.results.length, await site.pending()]).toEqual(["bye", 1, []]);
});

test("close leaves the sessions that wait for a place to the next host", async () => {
  const site = await hosting();
  const reply = gate();
  const host = site.start({ script: () => reply, concurrency: 1 });
  await send(host, "working", "hi");
  await until(() => expect(host.models.requests).toHaveLength(1));
  await send(host, "waiting", "hi");
  expect((await host.abort("waiting")).ok).toBe(true);
  const closed = host.close();
  await site.clock.advance(1);
  reply.resolve("bye");
  await closed;
  const told = () => site.results.map(({ sessionId, kind }) => `${sessionId} ${kind}`);
  expect(told()).toEqual(["working completed"]);
  site.start();
  await until(() => expect(told()).toEqual(["working completed", "waiting aborted"]));
});

test("close gives up at its deadline on a tool, an onResult and an agent that hang", async () => {
  const site = await hosting();
  const models = scriptedModels(obedient);
  let hung = 0;
  const hang = () => new Promise(() => hung++);
  const agent = (id) => (id === "agent" ? hang() : { models, tools: [tool("hang", hang)] });
  const host = site.start({ agent, onResult: hang });
  await send(host, "tool", "call hang");
  await send(host, "result", "hi");
  void host.send("agent", "hi");
  await until(() => expect(hung).toBe(3));
  const closed = host.close({ timeoutMs: 500 });
  await site.clock.advance(500);
  await closed;
  expect([site.open.size, await site.pending(), site.errors]).toEqual([0, ["result", "tool"], []]);
});

test("onResult backs off across evictions, and a result that it refuses holds up no other", async () => {
  const site = await hosting();
  const start = site.clock.now();
  const tries = [];
  const onResult = ({ finalMessage }) => {
    const [line] = lines([finalMessage]);
    tries.push([line, site.clock.now() - start]);
    if (line.endsWith("poison") && site.clock.now() < start + 7000) throw new Error("no");
  };
  const host = site.start({ onResult, idleMs: 0, scanMs: 1e9 });
  await (await send(host, "s", "poison")).answer();
  await (await send(host, "s", "fine")).answer();
  for (const waitMs of [1000, 2000, 4000]) {
    await site.timerIn(waitMs);
    await site.allClosed();
    expect(await site.pending()).toEqual(["s"]);
    await site.clock.advance(waitMs);
  }
  await until(async () => expect(await site.pending()).toEqual([]));
  const poison = "assistant: re: poison";
  expect(tries).toEqual([
    [poison, 0],
    ["assistant: re: fine", 0],
    [poison, 1000],
    [poison, 3000],
    [poison, 7000],
  ]);
  expect(site.errors).toHaveLength(3);
});

test("an agent that throws rejects a send, stores nothing, and is asked again for pending work", async () => {
  const site = await hosting();
  const session = await site.repo.create({ id: "old" });
  const { harness } = await AgentHarness.create({ session, models: scriptedModels([]) });
  unwrap(await harness.send("hi", { drive: false }));
  await harness.close();
  let healthy = false;
  const agent = () =>
    healthy ? { models: scriptedModels(obedient) } : Promise.reject(new Error("no config"));
  const host = site.start({ agent, scanMs: 100 });
  await expect(host.send("new", "hi")).rejects.toThrow("no config");
  expect(await site.repo.list()).toMatchObject([{ id: "old" }]);
  await site.clock.advance(2999);
  expect(site.errors).toHaveLength(2);
  healthy = true;
  await site.clock.advance(1);
  await until(() => expect(site.results).toMatchObject([{ sessionId: "old" }]));
});

test("a run whose tool is missing is reported, and goes on when the agent has it again", async () => {
  const site = await hosting();
  const models = scriptedModels(obedient);
  const pay = tool("pay", () => "paid", { approval: true });
  let tools = [pay];
  const host = site.start({ agent: () => ({ models, tools }), idleMs: 0 });
  const receipt = await send(host, "s", "call pay");
  const { invocationId } = await approvalOf(host, "s");
  await site.allClosed();
  tools = [];
  unwrap(await host.approve("s", invocationId));
  await site.timerIn(1000);
  expect(site.errors).toMatchObject([{ error: { name: "MissingIdentities" } }]);
  await site.allClosed();
  const watch = await host.watch("s");
  expect(watch.snapshot.operation).toMatchObject({ status: "blocked", missing: { tools: ["pay"] } });
  watch.unsubscribe();
  tools = [pay];
  await site.clock.advance(1000);
  expect(await answerText(receipt)).toBe("re: paid");
});

test("one lane's long run delays neither another lane nor its result", async () => {
  const site = await hosting();
  const host = site.start({ concurrency: 1, options: { tools: [tool("hang", () => gate())] } });
  await send(host, "s", "call hang");
  await send(host, "s", "hi", { lane: "side" });
  await until(() => expect(site.results).toMatchObject([{ lane: "side" }]));
});

test("abort is fenced by operation id, and creates nothing", async () => {
  const site = await hosting();
  const host = site.start({ options: { tools: [tool("pay", () => "paid", { approval: true })] } });
  const first = await (await send(host, "s", "hi")).answer();
  expect((await host.abort("s")).error.name).toBe("NothingToAbort");
  const receipt = await send(host, "s", "call pay");
  await approvalOf(host, "s");
  expect((await host.abort("s", { operationId: first.runId })).error.name).toBe("OperationMismatch");
  expect((await host.abort("s", { lane: "none" })).error.name).toBe("LaneNotFound");
  expect((await host.abort("none")).error.name).toBe("SessionNotFound");
  expect((await host.approve("none", "x")).error.name).toBe("SessionNotFound");
  const { operationId } = unwrap(await host.abort("s"));
  expect(await receipt.answer()).toMatchObject({ kind: "aborted", runId: operationId });
  expect(await site.repo.list()).toHaveLength(1);
});

test("a caller's signal ends only its wait, and its trace reaches the run", async () => {
  const site = await hosting();
  const reply = gate();
  const traces = [];
  const onOpen = (harness) =>
    harness.hooks.on("before_run", (_, context) => void traces.push(context.telemetryContext.getValue(key)));
  const host = site.start({ script: () => reply, onOpen });
  const controller = new AbortController();
  const key = createContextKey("request");
  const context = withAbortSignal(controller.signal, withTelemetryContext(ROOT_CONTEXT.setValue(key, 7)));
  const receipt = await send(host, "s", "hi", {}, context);
  const waiting = receipt.answer(context);
  controller.abort(new Error("gone"));
  await expect(waiting).rejects.toThrow("gone");
  await expect(host.send("t", "hi", {}, context)).rejects.toThrow("gone");
  reply.resolve("still here");
  expect([await answerText(receipt), traces]).toEqual(["still here", [7]]);
});

test("use takes a slot, and the host goes on with what it leaves open", async () => {
  const site = await hosting();
  const script = [
    { error: { message: "busy", retryable: true, retryAfter: { delayMs: 600_000 } } },
    '{"n":1}',
  ];
  const host = site.start({ script, concurrency: 1 });
  const hold = gate();
  const holding = host.use("a", () => hold);
  const prompted = host.use("b", (harness) => harness.prompt({ prompt: "n?", output: { type: "object" } }));
  await site.clock.advance(0);
  expect(host.models.requests).toHaveLength(0);
  hold.resolve(7);
  expect([await holding, unwrap(await prompted).reason]).toEqual([7, "retry"]);
  await site.timerIn(600_000);
  await site.clock.advance(600_000);
  await until(() => expect(site.results).toMatchObject([{ output: { n: 1 } }]));
  expect((await snapshotOf(host, "b")).operation).toBeNull();
});

test("bad options and input are refused by name", async () => {
  const site = await hosting();
  expect(() => createHost({ repo: Promise.resolve(site.repo), agent: () => ({}) })).toThrow(/`repo`/);
  expect(() => createHost({ repo: site.repo, agent: {} })).toThrow(/`agent`/);
  expect(() => site.start({ concurrency: 0 })).toThrow(/concurrency is 0/);
  const host = site.start();
  for (const args of [
    ["", "hi"],
    ["s", ""],
    ["s", "hi", { lane: "" }],
    ["s", "hi", { whenBusy: "now" }],
  ]) {
    expect((await host.send(...args)).error.name).toBe("InvalidInput");
  }
  expect((await host.send("s", "hi", { id: "" })).error.name).toBe("InvalidInput");
  expect(await site.repo.list()).toEqual([]);
});
