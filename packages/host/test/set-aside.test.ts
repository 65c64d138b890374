// A death is played in this process: the host's store stops answering, and its locks are freed. The CLI's and
// the cluster's tests of this kill real processes.

import { createHost } from "@keelson/host";
import { AgentHarness, subagent } from "@keelson/runtime";
import { fakeClock, scriptedModels } from "@keelson/runtime/testing";
import { DUE_PREFIX, memoryStore, messageText, Repo, unwrap, value } from "@keelson/session";
import { expect, test } from "vitest";
import { family, helper, start } from "../../runtime/test/background.ts";
import { answerText, gate, lastText, obedient, tool, until } from "../../runtime/test/support.ts";
import { workRows } from "../../session/test/work-rows.ts";
import { hosting, send, snapshotOf } from "./support.ts";

const EXITS = value("keelson.exits");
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
  site.setAside = async (id, starts = 7) => {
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

test("a wait that kills in onWait sets its session aside, which keeps its timers, signals and questions for its release", async () => {
  const tools = [
    tool("pay", () => "paid", { approval: true }),
    safe("bill", (_args, call) => call.waitFor("paid")),
  ];
  const site = lives((die) => ({ tools, onWait: die }));
  await site.store("s", "call pay", "side");
  await site.store("s", "call bill");
  expect((await site.setAside("s")).reason).toContain("It was giving a wait to onWait");

  const told = [];
  await site.restart(() => ({ tools, onWait: ({ toolName }) => told.push(toolName) }));
  const { host } = site;
  site.agents = [];
  unwrap(await host.signal("s", "paid", "in full"));
  await send(host, "s", "later", { lane: "delayed", notBefore: site.clock.now() + 1000 });
  unwrap(await host.schedule("s", "often", { lane: "scheduled", cron: "*/10 * * * *", message: "tick" }));
  await site.clock.advance(600_000);
  expect([site.agents, told, await site.repo.scanIndex({ prefix: DUE_PREFIX })]).toEqual([[], [], []]);

  const runsThatAre = async (status) =>
    (await site.repo.runs({ status })).runs.map(({ lane }) => lane).sort();
  expect([await runsThatAre("set_aside"), await runsThatAre(["resumable", "waiting"])]).toEqual([
    ["main", "side"],
    [],
  ]);

  // This host has no place for it, so only the index can bring the next to it.
  await site.restart(() => ({ tools, concurrency: 1 }));
  void site.host.use("other", never);
  unwrap(await site.host.continue("s"));
  expect([await runsThatAre("set_aside"), await runsThatAre(["resumable", "waiting"])]).toEqual([
    [],
    ["main", "side"],
  ]);
  const rows = (await workRows(site.repo)).map(({ key }) => key.replace(/\/\d+\//, "/"));
  expect(rows).toEqual(
    expect.arrayContaining(["due/lane/main", "due/lane.timers/delayed", "due/lane.timers/scheduled"]),
  );
  await site.restart(() => ({ tools, onWait: ({ toolName }) => told.push(toolName) }));
  await site.runUntil(() => site.results.length === 3);
  expect(told).toEqual(["pay"]);
});

test.each([{}, { lane: "main" }])(
  "abort(%j) stops the background subagent that set its idle parent aside",
  async (options) => {
    const site = lives((die, clock) => ({
      script: family([start("call kill"), "Started."]),
      tools: [helper([safe("kill", () => after(clock, 100).then(die))])],
    }));
    await site.store("s", "Go");
    await site.start();
    await site.runUntil(() => site.errors.length > 0);
    expect([site.errors, site.results]).toEqual([["s SessionSetAside"], ["s completed"]]);
    expect(unwrap(await site.host.abort("s", options)).background).toHaveLength(1);
    await site.clock.advance(10_000);
    expect([await site.repo.list({ pending: true }), site.results]).toEqual([[], ["s completed"]]);
  },
);

test("a session that is set aside costs nothing, keeps its messages, tells its callers and goes on at continue", async () => {
  const site = lives(killingTool);
  await site.store("s", "call kill");
  expect(await site.setAside("s")).toMatchObject({
    exits: 6,
    reason: expect.stringContaining('It was in the tool kill of lane "main".'),
  });

  await site.restart(() => ({ tools: [safe("kill", () => "mended")] }));
  const { host } = site;
  site.agents = [];
  const queued = await send(host, "s", "second", { id: "m" });
  const other = await send(host, "s", "on the side", { lane: "side" });
  expect((await send(host, "s", "second", { id: "m" })).duplicate).toBe(true);
  expect((await host.send("s", "changed", { id: "m" })).error.name).toBe("SendConflict");
  expect((await host.continue("s", { ifActor: "ann" })).error.name).toBe("ActorMismatch");
  await expect(queued.answer()).rejects.toMatchObject({ name: "SessionSetAside", setAside: { exits: 6 } });
  await expect(host.use("s", () => {})).rejects.toThrow(/is set aside.*continue it, or abort it/);
  expect((await host.compact("s")).error.name).toBe("SessionSetAside");
  expect((await host.continue("s", { at: null })).error.name).toBe("SessionSetAside");
  expect((await host.abort("s", { operationId: "other" })).error.name).toBe("OperationMismatch");
  await site.clock.advance(60_000);
  expect([site.agents, site.errors.length, site.clock.timers.length]).toEqual([[], 1, 1]);
  expect(await site.repo.scanIndex({ prefix: DUE_PREFIX })).toEqual([]);

  const released = unwrap(await host.continue("s", { operationId: "go" }));
  await site.runUntil(() => site.results.length > 0);
  expect((await released.result()).kind).toBe("completed");
  expect([await answerText(queued), await answerText(other)]).toEqual(["re: second", "re: on the side"]);
  expect(unwrap(await host.continue("s", { operationId: "go" })).operationId).toBe(released.operationId);
  await until(async () => expect(await site.repo.list({ pending: true })).toEqual([]));
  expect([site.results, await workRows(site.repo)]).toEqual([["s completed", "s completed"], []]);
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

test.each([
  ["is due", 0],
  ["is still to come", 30_000],
])("after an abort has released a session, a message that %s waits for no scan", async (_, delayMs) => {
  const site = lives((die) => ({ ...killingTool(die), scanMs: 3_600_000 }));
  await site.store("s", "call kill");
  await site.setAside("s");
  await send(site.host, "s", "later", { notBefore: site.clock.now() + 1000 + delayMs });
  await site.clock.advance(1000);
  unwrap(await site.host.abort("s"));
  await site.clock.advance(delayMs + 1000);
  expect(site.results).toEqual(["s aborted", "s completed"]);
});

test("a commit that fails as a count is cleared is told as no error of a listener's", async () => {
  const site = await hosting();
  const session = await site.repo.create({ id: "s" });
  await session.setValue(EXITS, { count: 1, alone: 0 });
  await session.close();
  const blamed = [];
  const onOpen = ({ events }) => {
    events.on("handler_error", ({ handler }) => blamed.push(handler));
    events.on("turn_end", () => {
      site.beforeCommit = () => Promise.reject(new Error("The disk is full."));
    });
  };
  await send(site.start({ onOpen, options: { tools: [tool("step", () => "done")] } }), "s", "call step");
  await until(() => expect(site.errors).not.toEqual([]));
  expect([blamed, site.errors[0].error.name]).toEqual([[], "HarnessFault"]);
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
  await site.clock.advance(500);
  site.agents = [];
  expect(await answerText(await send(site.host, "healthy", "hi"))).toBe("re: hi");
  await send(site.host, "c", "more");
  expect(site.agents).toEqual(["healthy"]);
  await site.clock.advance(500);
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

test("an opening costs two writes and a message none, and agent is not asked for a session that is held elsewhere", async () => {
  const site = await hosting();
  const asked = [];
  const models = scriptedModels(obedient);
  const held = await AgentHarness.create({ session: await site.repo.create({ id: "held" }), models });
  unwrap(await held.harness.send("hi", { drive: false }));
  const host = site.start({ agent: (id) => asked.push(id) && { models }, onResult: undefined });
  const { harness: bare } = await AgentHarness.create({
    session: await site.repo.create({ id: "bare" }),
    models,
  });
  for (const id of ["first", "second"]) {
    await (await send(host, "s", "hi", { id })).answer();
    unwrap(await bare.send("hi", { id, drive: false }));
    unwrap(await bare.resume());
  }
  await site.clock.advance(20_000);
  expect([asked, site.open.has("s")]).toEqual([["s"], false]);
  expect((await site.repo.open("s", { readOnly: true })).lastSeq).toBe(bare.session.lastSeq + 2);
});

const hooked = (name, handler) => ({ onOpen: (harness) => harness.hooks.on(name, handler) });

test.each([
  ["a new session's agent", false, (die) => ({ agent: die })],
  ["a new session's onOpen", false, (die) => ({ onOpen: die })],
  ["an idle session's agent", true, (die) => ({ agent: die })],
  ["an idle session's onOpen", true, (die) => ({ onOpen: die })],
  ["a hook of a session that is open", true, (die) => hooked("before_request", die)],
])(
  "a sender who keeps trying while %s kills gets it set aside, and the message kept",
  async (_, exists, kill) => {
    const site = lives(() => ({}));
    await site.start();
    if (exists) await (await send(site.host, "s", "before")).answer();
    await site.host.close();
    Object.assign(site, { configure: kill, starts: 0 });
    await site.start();
    await site.runUntil(() => {
      void site.host.send("s", "hi", { id: "m" });
      return site.errors.length > 0;
    });
    expect([site.errors, site.starts]).toEqual([["s SessionSetAside"], 7]);
    await site.restart(() => ({}));
    site.results = [];
    unwrap(await site.host.continue("s"));
    await site.runUntil(() => site.results.length > 0);
    expect(site.results).toEqual(["s completed"]);
  },
);

test("a call that kills some time after it has opened an idle session gets it set aside", async () => {
  const site = lives(() => ({}));
  await site.start();
  let called = 0;
  await site.runUntil(() => {
    if (called < site.starts)
      site.host.use("s", () => after(site.clock, 300).then(site.life.die)).catch(() => {});
    called = site.starts;
    return site.errors.length > 0;
  });
  expect([site.errors, site.starts]).toEqual([["s SessionSetAside"], 7]);
});

test("a tool that kills and is not replayed is set aside, though the model calls it anew each time", async () => {
  const site = lives((die) => ({ script: looping, tools: [tool("kill", die)] }));
  await site.store("s", "call kill");
  expect((await site.setAside("s")).reason).toMatch(/in the tool kill/);
});

test("a hook that kills when its run is retried in an outage is set aside", async () => {
  let calls = 0;
  const site = lives((die) => ({
    script: () => ({ error: { message: "Busy", status: 503, retryable: true } }),
    onOpen: (harness, id) =>
      harness.hooks.on("before_request", () => (id === "s" && ++calls > 1 ? die() : undefined)),
    onError: (error, id) => error.name === "ProviderUnavailable" || site.errors.push(`${id} ${error.name}`),
  }));
  for (const id of "abcs") await site.store(id, "hi");
  await site.setAside("s");
});

test("one kill delays no session", async () => {
  const site = lives(() => ({ script: never }));
  await site.start();
  const receipts = await Promise.all([..."abcdefghij"].map((id) => send(site.host, id, "hi")));
  await site.restart(() => ({}));
  await until(() => expect(site.results).toHaveLength(receipts.length));
});

test.each([
  ["waits for its turn", 3, 100],
  ["is held back", 5, 1000],
  ["is in an agent that hangs", 3, 1000, { agent: never }],
  ["is in an onOpen that hangs", 3, 1000, { onOpen: never }],
  ["is at work", 3, 1000, { script: never }],
])(
  "a host that closes while a suspect %s lets it go, and counts no exit",
  async (_, count, waitMs, options) => {
    const site = await hosting();
    const session = await site.repo.create({ id: "s" });
    const { harness } = await AgentHarness.create({ session, models: scriptedModels([]) });
    unwrap(await harness.send("hi", { drive: false }));
    await session.setValue(EXITS, { count, alone: 1 });
    await harness.close();
    const host = site.start(options);
    const call = host.compact("s").then(
      ({ error }) => error,
      (error) => error,
    );
    await site.clock.advance(waitMs);
    await Promise.all([host.close({ timeoutMs: 10 }), site.clock.advance(10)]);
    expect((await call).name).toMatch(/Closed|LaneBusy/);
    expect([[...site.open], site.errors, site.clock.timers]).toEqual([[], [], []]);
    const left = await (await site.repo.open("s", { readOnly: true })).getValue(EXITS);
    expect(left?.count ?? 0).toBeLessThanOrEqual(count);
  },
);

test("an agent that throws takes away only a session that was made for it", async () => {
  const site = await hosting();
  await (await site.repo.create({ id: "empty" })).close();
  const host = site.start({ agent: () => Promise.reject(new Error("no tenant")) });
  for (const id of ["new", "empty", "new"]) await expect(host.send(id, "hi")).rejects.toThrow("no tenant");
  expect(await site.repo.list()).toMatchObject([{ id: "empty" }]);
});

test("a session that is set aside can be redacted, but for what its open run holds, and stays set aside", async () => {
  const site = lives(killingTool);
  await site.store("s", "call kill");
  const { harness } = await AgentHarness.create({
    session: await site.repo.open("s"),
    models: scriptedModels([]),
  });
  const { entryId } = unwrap(await (await harness.lane("notes")).appendMessage("secret"));
  await harness.close();
  await site.setAside("s");
  site.agents = [];

  unwrap(await site.host.redact("s", entryId));
  const [main, notes] = [
    await snapshotOf(site.host, "s"),
    await snapshotOf(site.host, "s", { lane: "notes" }),
  ];
  expect(messageText(notes.transcript[0].message)).toBe("[redacted]");
  expect((await site.host.redact("s", main.transcript[0].id)).error.name).toBe("LaneBusy");
  expect([Boolean(main.setAside), site.agents]).toEqual([true, []]);
});
