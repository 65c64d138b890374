// A death is played in this process: the host's store stops answering, and its locks are freed. The facade's
// production/poison.test.ts and the cluster's kill real processes.
import { createHost } from "@keelson/host";
import { AgentHarness, subagent } from "@keelson/runtime";
import { fakeClock, scriptedModels } from "@keelson/runtime/testing";
import { DUE_PREFIX, memoryStore, messageText, Repo, unwrap } from "@keelson/session";
import { expect, test } from "vitest";
import { answerText, gate, lastText, obedient, tool, until } from "../../runtime/test/support.ts";
import { hosting, send, snapshotOf } from "./support.ts";

const never = () => new Promise(() => {});
const safe = (name, execute) => tool(name, execute, { replay: "safe" });

/** Calls the tool that the first message names, for ever. */
const looping = ({ messages }) => ({ toolCalls: [{ name: messageText(messages[0]).slice(5) }] });

/** Hosts on one store, one after another. `configure` is given the function with which a host kills itself. */
function lives(configure) {
  const store = memoryStore();
  const site = { repo: new Repo(store), results: [], errors: [], agents: [], starts: 0, configure };
  site.start = async () => {
    const held = new Set();
    site.starts++;
    site.clock = fakeClock((site.clock?.now() ?? 0) + 1);
    const life = { dead: false };
    const mortal = (target, own) =>
      new Proxy(target, {
        get: (_, key) => {
          if (typeof target[key] !== "function") return target[key];
          return (...args) => (life.dead ? never() : (own[key] ?? target[key]).apply(target, args));
        },
      });
    const open = async (id, mode, context) => {
      const storage = await store.open(id, mode, context);
      if (life.dead) return storage.close(context).then(never);
      held.add(storage);
      return mortal(storage, { close: () => held.delete(storage) && storage.close() });
    };
    life.die = () => {
      life.dead = true;
      for (const storage of held) void storage.close();
      held.clear();
      return never();
    };
    const { script = obedient, tools, onResult, ...options } = site.configure(life.die, site.clock);
    const models = scriptedModels(script);
    life.host = createHost({
      repo: new Repo(mortal(store, { open })),
      clock: site.clock,
      agent: (id) => site.agents.push(id) && { models, tools, limits: { maxTurns: 1e6 } },
      async onResult(result, id) {
        await onResult?.(result, id);
        if (!life.dead) site.results.push(`${id} ${result.kind}`);
      },
      onError: (error, id) => site.errors.push(`${id} ${error.name}`),
      ...options,
    });
    return Object.assign(site, { life, host: life.host });
  };
  /** Lets time pass, and starts another host whenever one has died. */
  site.runUntil = async (isDone) => {
    for (let step = 0; !isDone(); step++) {
      if (step > 20_000 || site.starts > 30) throw new Error(`Not done after ${site.starts} starts`);
      await site.clock.advance(100);
      if (site.life.dead) await site.start();
    }
  };
  site.store = async (id, text, lane = "main") => {
    const session = await site.repo.open(id, { create: true });
    const { tools } = configure(never, fakeClock());
    const { harness } = await AgentHarness.create({
      session,
      models: scriptedModels([]),
      tools,
      outbox: true,
      limits: { maxTurns: 1e6 },
    });
    unwrap(await (await harness.lane(lane)).send(text, { id: `${lane}/${text}`, drive: false }));
    await harness.close();
  };
  /** The first death is never counted, and stored work stands for it. */
  site.setAside = async (id, starts = 7) => {
    site.starts = 1;
    await site.start();
    await site.runUntil(() => site.errors.length > 0);
    expect([site.errors, site.starts]).toEqual([[`${id} SessionSetAside`], starts]);
    return (await snapshotOf(site.host, id)).setAside;
  };
  site.restart = async (next) => {
    site.life.die();
    site.configure = next;
    await site.start();
  };
  return site;
}

const after = (clock, ms) => new Promise((resolve) => clock.setTimer(resolve, ms));
const killingTool = (die) => ({ tools: [safe("kill", die)] });

test("a session that is set aside costs nothing, keeps its messages, tells its callers and goes on at continue", async () => {
  const site = lives(killingTool);
  await site.store("s", "call kill");
  expect(await site.setAside("s")).toMatchObject({
    exits: 5,
    reason: expect.stringContaining('It was in the tool kill of lane "main".'),
  });

  await site.restart(() => ({ tools: [safe("kill", () => "mended")] }));
  const { host } = site;
  site.agents = [];
  const queued = await send(host, "s", "second", { id: "m" });
  const other = await send(host, "s", "on the side", { lane: "side" });
  expect((await send(host, "s", "second", { id: "m" })).duplicate).toBe(true);
  expect((await host.send("s", "changed", { id: "m" })).error.name).toBe("SendConflict");
  await expect(queued.answer()).rejects.toMatchObject({ name: "SessionSetAside", setAside: { exits: 5 } });
  await expect(host.use("s", () => {})).rejects.toThrow(/is set aside.*continue it, or abort it/);
  expect((await host.compact("s")).error.name).toBe("SessionSetAside");
  expect((await host.continue("s", { at: null })).error.name).toBe("SessionSetAside");
  expect((await host.abort("s", { operationId: "other" })).error.name).toBe("OperationMismatch");
  await site.clock.advance(60_000);
  expect([site.agents, site.errors.length, site.clock.timers.length]).toEqual([[], 1, 1]);
  expect(await site.repo.scanIndex({ prefix: DUE_PREFIX })).toEqual([]);

  const released = unwrap(await host.continue("s", { operationId: "go" }));
  expect((await released.result()).kind).toBe("completed");
  expect([await answerText(queued), await answerText(other)]).toEqual(["re: second", "re: on the side"]);
  expect(unwrap(await host.continue("s", { operationId: "go" })).operationId).toBe(released.operationId);
  await until(async () => expect(await site.repo.list({ pending: true })).toEqual([]));
  expect([site.results, await site.repo.scanIndex()]).toEqual([["s completed", "s completed"], []]);
});

test("a session that is released unmended is set aside again after two deaths", async () => {
  const site = lives(killingTool);
  await site.store("s", "call kill");
  await site.setAside("s");
  unwrap(await site.host.continue("s"));
  await site.runUntil(() => site.errors.length > 1);
  expect(site.starts).toBe(9);
});

test("abort ends every run of a session whose agent kills, and onResult hears of them without it", async () => {
  const site = lives((die) => ({ agent: die }));
  await site.store("s", "hi", "side");
  expect((await site.setAside("s")).reason).toMatch(/being opened/);
  const idle = await send(site.host, "s", "to an idle lane");
  const queued = await send(site.host, "s", "behind the run", { lane: "side" });
  const { operationId } = unwrap(await site.host.abort("s"));
  expect(await idle.answer()).toMatchObject({ kind: "aborted", runId: operationId });
  expect((await queued.answer()).drained.followUp).toMatchObject([{ entryId: queued.entryId }]);
  await site.runUntil(() => site.results.length === 2);
  await site.clock.advance(60_000);
  expect([site.results, site.life.dead, site.starts]).toEqual([["s aborted", "s aborted"], false, 7]);
  expect(await site.repo.list({ pending: true })).toEqual([]);
});

test("an export of a session that is set aside stays so, and a fork is free", async () => {
  const site = lives(killingTool);
  await site.store("s", "call kill");
  await site.setAside("s");
  await site.repo.import("copy", site.repo.export("s"));
  await (await site.repo.fork("s", { id: "fork" })).close();
  expect((await snapshotOf(site.host, "copy")).setAside).toBeDefined();
  expect((await snapshotOf(site.host, "fork")).setAside).toBeUndefined();
  expect(await site.repo.scanIndex({ prefix: DUE_PREFIX })).toEqual([]);
});

test.each([
  ["another lane's tool", "call kill", /in the tool kill of lane "side"/],
  ["onResult", "hi", /giving a result to onResult/],
])("one lane's turns do not clear the count of %s", async (_, text, reason) => {
  const site = lives((die, clock) => {
    const late = () => after(clock, 350).then(die);
    const script = (request) => (lastText(request) === "hi" ? "bye" : looping(request));
    return { script, tools: [safe("step", () => after(clock, 100)), safe("kill", late)], onResult: late };
  });
  await site.store("s", "call step");
  await site.store("s", text, "side");
  expect((await site.setAside("s")).reason).toMatch(reason);
});

test.each([
  ["its own", "call step"],
  ["a subagent's", "call sub"],
])("a run is not set aside while %s turns finish between kills", async (_, text) => {
  const site = lives((die, clock) => {
    let steps = 0;
    const step = safe("step", () => (++steps > 1 ? die() : after(clock, 100)));
    const sub = subagent({ name: "sub", description: "sub", systemPrompt: "sub", tools: [step] });
    const script = (request) =>
      lastText(request) === "call sub" ? obedient(request) : { toolCalls: [{ name: "step" }] };
    return { script, tools: [step, sub] };
  });
  await site.store("s", text);
  await site.start();
  await site.runUntil(() => site.starts > 15);
  expect(site.errors).toEqual([]);
});

test("a session that finishes a turn before each kill neither starves its neighbours nor has them blamed", async () => {
  const site = lives((die, clock) => {
    let steps = 0;
    const script = (request) =>
      lastText(request) === "hi" ? after(clock, 400).then(() => "bye") : looping(request);
    return { script, tools: [safe("step", () => ++steps > 1 && die())] };
  });
  await site.store("a", "call step");
  for (let index = 0; index < 20; index++) await site.store(`s${index}`, "hi");
  await site.start();
  await site.runUntil(() => site.results.length === 20);
  expect([site.errors, site.starts <= 7]).toEqual([[], true]);
});

test("kills that come faster than a turn set nobody aside, since they also come while it is held back", async () => {
  const site = lives((die, clock) => {
    clock.setTimer(die, 1000);
    return { script: never };
  });
  await site.store("s", "hi");
  await site.start();
  await site.runUntil(() => site.starts > 25);
  await site.restart(() => ({}));
  await site.runUntil(() => site.results.length > 0);
  expect([site.results, site.errors]).toEqual([["s completed"], []]);
});

test.each([
  [0, "sit in long tools", 7],
  [5000, "finish turns", 7],
  [5000, "sit in long tools", 9],
])("one that kills after %i ms beside 40 that %s is set aside at start %i", async (delayMs, busy, starts) => {
  const over = gate();
  let isOver = false;
  const site = lives((die, clock) => ({
    script: (request) => (isOver ? "done" : looping(request)),
    tools: [
      safe("kill", () => after(clock, delayMs).then(die)),
      safe("work", () => (busy === "finish turns" ? after(clock, 3000) : over)),
    ],
  }));
  await site.store("s2x", "call kill");
  for (let index = 0; index < 40; index++) await site.store(`s${index}`, "call work");
  await site.setAside("s2x", starts);
  isOver = true;
  over.resolve("done");
  await site.runUntil(() => site.results.length === 40);
  expect([site.errors.length, site.starts]).toEqual([1, starts]);
});

test("suspects that wait for their turn take no slot, and still take messages", async () => {
  const site = lives(() => ({ tools: [safe("long", never)] }));
  for (const id of "abc") await site.store(id, "call long");
  await site.start();
  for (let deaths = 0; deaths < 2; deaths++) {
    await site.clock.advance(100);
    await site.restart(() => ({ tools: [safe("long", never)], concurrency: deaths > 0 ? 2 : 3 }));
  }
  await site.clock.advance(100);
  site.agents = [];
  expect(await answerText(await send(site.host, "healthy", "hi"))).toBe("re: hi");
  await send(site.host, "c", "more");
  expect(site.agents).toEqual(["healthy"]);
  await site.clock.advance(2000);
  expect(site.agents).toEqual(["healthy", "b"]);
});

test("deploys whose drain times out count for nothing, and cost no attempt and no replay", async () => {
  const site = await hosting();
  let hung = 0;
  for (let deploy = 0; deploy < 8; deploy++) {
    const hang = () => new Promise(() => hung++);
    const script = (request) => (lastText(request) === "hi" ? hang() : obedient(request));
    const host = site.start({ script, options: { tools: [safe("work", hang)], retry: { maxAttempts: 2 } } });
    await send(host, "request", "hi", { id: "m" });
    await send(host, "tool", "call work", { id: "m" });
    await until(() => expect(hung).toBe(2 * (deploy + 1)));
    await Promise.all([host.close({ timeoutMs: 10 }), site.clock.advance(10)]);
  }
  const host = site.start({ options: { tools: [safe("work", () => "done")] } });
  expect(await answerText(await send(host, "request", "hi", { id: "m" }))).toBe("re: hi");
  expect(await answerText(await send(host, "tool", "call work", { id: "m" }))).toBe("re: done");
  expect(site.errors).toEqual([]);
});

test("a message to an idle session stores no count, and agent is not asked for one that is held elsewhere", async () => {
  const site = await hosting();
  const asked = [];
  const models = scriptedModels(obedient);
  const held = await AgentHarness.create({ session: await site.repo.create({ id: "held" }), models });
  unwrap(await held.harness.send("hi", { drive: false }));
  const host = site.start({ agent: (id) => asked.push(id) && { models }, idleMs: 0, onResult: undefined });
  const { harness: bare } = await AgentHarness.create({
    session: await site.repo.create({ id: "bare" }),
    models,
  });
  for (const id of ["first", "second"]) {
    await (await send(host, "s", "hi", { id })).answer();
    await until(() => expect(site.open.has("s")).toBe(false));
    unwrap(await bare.send("hi", { id, drive: false }));
    unwrap(await bare.resume());
  }
  await site.clock.advance(10_000);
  expect(asked).toEqual(["s", "s"]);
  expect((await site.repo.open("s", { readOnly: true })).lastSeq).toBe(bare.session.lastSeq);
});

test("a burst of messages does not keep every session claimed while a slow agent is asked", async () => {
  const site = await hosting();
  const ids = Array.from({ length: 150 }, (_, index) => `s${index}`);
  for (const id of ids) await (await site.repo.create({ id })).close();
  const [answered, models] = [gate(), scriptedModels(obedient)];
  let asked = 0;
  const host = site.start({ agent: () => ++asked && answered.then(() => ({ models })) });
  const sent = Promise.all(ids.map((id) => send(host, id, "hi")));
  await until(() => expect(asked).toBe(150));
  expect(site.open.size).toBeLessThanOrEqual(64);
  answered.resolve();
  expect(new Set(await Promise.all((await sent).map(answerText)))).toEqual(new Set(["re: hi"]));
});

test("one whose onOpen kills before its first message is stored is set aside, if its sender keeps trying", async () => {
  const site = lives((die) => ({ onOpen: die }));
  await site.start();
  await site.runUntil(() => {
    void site.host.send("s", "hi", { id: "m" });
    return site.errors.length > 0;
  });
  expect([site.errors, site.starts]).toEqual([["s SessionSetAside"], 7]);
});
