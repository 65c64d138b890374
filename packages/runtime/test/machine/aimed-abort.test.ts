// An abort that is aimed first: it matches `requestAbort`, follows its work until it stops it, and can be repeated.
import { setImmediate } from "node:timers/promises";
import {
  abortAimed,
  aimAbort,
  HOSTING,
  namesLeftRun,
  openRuns,
  standIn,
  startSent,
  subagent,
} from "@keelson/runtime";
import { scriptedModels } from "@keelson/runtime/testing";
import { BACKGROUND_CONTEXT, unwrap } from "@keelson/session";
import { describe, expect, test } from "vitest";
import { gist, helper } from "../background.ts";
import { gate, lastText, tool, world } from "../support.ts";

const NOTHING_DRAINED = { steer: [], followUp: [] };

/** "use X" anywhere in the last message calls X. "Go on" makes a subagent's report say that to the run that it wakes. */
function script(request) {
  const text = gist(lastText(request));
  const [, name, task = "ask"] = /use (\w+)(?: on (\w+))?/.exec(text) ?? [];
  if (name) return { toolCalls: [{ name, args: { task: `use ${task}` } }] };
  return text === "Go on" ? "Now use ask" : "Done.";
}

/** A hosted harness, in which a run moves only when the test drives it. `ask` waits for a result from outside. */
async function scene() {
  const site = world();
  const models = scriptedModels(script);
  const ask = tool("ask", undefined, { external: true });
  const inner = subagent({ name: "inner", description: "Asks", systemPrompt: "inner", tools: [ask] });
  const tools = [ask, inner, helper([ask, inner], { timeoutMs: 60_000 })];
  const reopen = async () => (await site.open(models, { tools, [HOSTING]: "host" })).harness;
  const self = {
    site,
    models,
    harness: await reopen(),
    open: () => openRuns(self.harness),
    ids: () => self.open().map(({ operationId }) => operationId),
    async drive(name = "main") {
      const run = self.open().find(({ lane }) => lane === name);
      if (run) await (await self.harness.lane(name)).drive({ operationId: run.operationId });
    },
    async accept(prompt, more = {}) {
      return unwrap(await self.harness.accept({ kind: "prompt", prompt, ...more })).operationId;
    },
    async run(prompt, more = {}) {
      const id = await self.accept(prompt, more);
      await self.drive();
      return id;
    },
    /** Leaves one more helper waiting, and the main lane idle. */
    async startHelper(more = {}, prompt = "use helper") {
      await self.run(prompt, more);
      const child = (await self.snapshot()).background.at(-1);
      await self.drive(child.lane);
      return child;
    },
    async answer(name, result) {
      const [{ invocationId }] = (await self.snapshot(name)).operation.waits;
      unwrap(await self.harness.resolve(invocationId, result));
      await self.drive(name);
    },
    async snapshot(name = "main") {
      const watch = await (await self.harness.lane(name)).watch();
      watch.unsubscribe();
      return watch.snapshot;
    },
    /** Drives a run that is overdue, and crashes once its timeout is stored. */
    async timeOut(name) {
      site.after.commit = (writes) => {
        if (JSON.stringify(writes).includes('"cause":"timeout"')) throw new Error("Crashed");
      };
      await expect(self.drive(name)).rejects.toThrow();
      site.after.commit = undefined;
      self.harness = await reopen();
    },
    async windDown() {
      for (const { lane, status } of self.open()) if (status === "aborting") await self.drive(lane);
    },
    /** Through JSON, as a host stores it. */
    aim: async (target = {}, earlier = undefined) =>
      JSON.parse(JSON.stringify(await aimAbort(self.harness, target, earlier, BACKGROUND_CONTEXT))),
    attempt: (aim, target = {}) => abortAimed(self.harness, target, aim, BACKGROUND_CONTEXT),
  };
  return self;
}

/** Two sessions have other ids, so each id becomes the place at which it first appears. */
function withoutIds(value) {
  const ids = new Map();
  const numbered = (id) => ids.get(id) ?? ids.set(id, `#${ids.size}`).get(id);
  const text = JSON.stringify(value, (_, part) => (part instanceof Error ? part.name : part));
  return JSON.parse(text.replace(/[\w-]{21,}/g, numbered));
}

const [ann, bob] = [{ actor: "ann" }, { actor: "bob" }];

/** Each gives the id that an abort may name. */
const SITUATIONS = {
  "an idle lane": (s) => s.run("Hello"),
  "a run that has not been driven": (s) => s.accept("Hello", ann),
  async "a run with queued messages"(s) {
    const id = await s.run("use ask", ann);
    unwrap(await s.harness.send("Mine", { ...ann, drive: false }));
    unwrap(await s.harness.send("Not mine", { ...bob, drive: false }));
    return id;
  },
  "a run with a subagent in the foreground": (s) => s.run("use inner", ann),
  "only a subagent, which has one of its own": async (s) =>
    (await s.startHelper(ann, "use helper on inner")).id,
  async "a run, and subagents of three senders"(s) {
    for (const sender of [ann, bob, {}]) await s.startHelper(sender);
    return s.run("use ask", bob);
  },
  async "a report that is queued behind a run"(s) {
    const [child] = [await s.startHelper(ann), await s.startHelper(ann)];
    const id = await s.run("use ask", bob);
    await s.answer(child.lane, "42");
    return id;
  },
  async "a woken run"(s) {
    await s.answer((await s.startHelper(ann)).lane, "Go on");
    return s.ids()[0];
  },
  async "a run and a subagent that are out of time"(s) {
    const child = await s.startHelper(ann);
    const id = await s.run("use ask", { ...ann, timeoutMs: 1000 });
    await s.site.clock.advance(60_000);
    await s.timeOut("main");
    await s.timeOut(child.lane);
    return id;
  },
  async "a run that is aborting"(s) {
    await s.startHelper(ann);
    const id = await s.run("use ask", ann);
    unwrap(await s.harness.send("Mine", { ...ann, drive: false }));
    unwrap(await s.harness.requestAbort({ keepBackground: true }));
    return id;
  },
  async "a run that a stand-in has left for later"(s) {
    await s.startHelper();
    s.harness = s.site.harness = await standIn(await s.site.session(), { clock: s.site.clock });
    return unwrap(await s.harness.send("Later", { drive: false })).entryId;
  },
};

const TARGETS = {
  "no options": () => ({}),
  keepBackground: () => ({ keepBackground: true }),
  ifActor: () => ({ ifActor: "ann" }),
  "ifActor null": () => ({ ifActor: null }),
  "ifActor and keepBackground": () => ({ ifActor: "ann", keepBackground: true }),
  operationId: (operationId) => ({ operationId }),
  "operationId and ifActor": (operationId) => ({ operationId, ifActor: "ann" }),
  "a subagent's lane": (_, s) => ({ lane: s.open().find(({ lane }) => lane !== "main")?.lane }),
};

describe.each(Object.keys(SITUATIONS))("on %s", (situation) => {
  test.each(Object.keys(TARGETS))(
    "with %s, it is requestAbort, and its repeats change nothing",
    async (name) => {
      async function observe(prepare) {
        const s = await scene();
        const target = TARGETS[name](await SITUATIONS[situation](s), s);
        const abort = await prepare(s, target);
        const earlier = s.site.commits.length;
        const reply = await abort();
        return { s, abort, reply, commits: s.site.commits.slice(earlier) };
      }
      const plain = await observe(({ harness }, { lane = "main", ...target }) => async () => {
        if (await namesLeftRun(harness, lane, target, BACKGROUND_CONTEXT)) await startSent(harness, lane);
        return (await harness.lane(lane)).requestAbort(target);
      });
      const { s, abort, reply, commits } = await observe(async (s, target) => {
        let aim: object;
        return async () => {
          aim = await s.aim(target, aim);
          return s.attempt(aim, target);
        };
      });
      expect(withoutIds([reply, commits])).toEqual(withoutIds([plain.reply, plain.commits]));

      for (const between of [() => {}, s.windDown]) {
        await between();
        const count = s.site.commits.length;
        expect(await abort()).toEqual(reply);
        expect(s.site.commits).toHaveLength(count);
      }
    },
  );
});

describe("between the aim and the attempt", () => {
  test("a later run starts a subagent, which is spared", async () => {
    const s = await scene();
    const first = await s.startHelper();
    const aim = await s.aim();
    const later = await s.startHelper();
    const reply = await s.attempt(aim);
    expect(unwrap(reply)).toEqual({ operationId: first.id, drained: NOTHING_DRAINED, background: [first] });
    await s.windDown();
    expect(await s.attempt(await s.aim({}, aim))).toEqual(reply);
    expect(s.open()).toMatchObject([{ operationId: later.id, status: "waiting" }]);
  });

  test("the subagent and the run that it wakes end by themselves, and a later run is spared", async () => {
    const s = await scene();
    const child = await s.startHelper();
    const aim = await s.aim();
    await s.answer(child.lane, "42");
    await s.drive();
    expect((await s.attempt(aim)).error.name).toBe("NothingToAbort");
    const later = await s.run("use ask");
    expect((await s.attempt(await s.aim({}, aim))).error.name).toBe("NothingToAbort");
    expect(s.open()).toMatchObject([{ operationId: later, status: "waiting" }]);
  });

  /** The stale aim changes nothing, and one new aim is enough. Gives the reply, which a repeat gives too. */
  async function abortAfterMoving(s, stale) {
    const count = s.site.commits.length;
    expect(await s.attempt(stale)).toBeUndefined();
    expect(s.site.commits).toHaveLength(count);
    const aim = await s.aim({}, stale);
    const reply = await s.attempt(aim);
    await s.windDown();
    expect(s.open()).toEqual([]);
    expect(await s.attempt(await s.aim({}, aim))).toEqual(reply);
    return unwrap(reply);
  }

  test("the subagent wakes a run, which is stopped", async () => {
    const s = await scene();
    const child = await s.startHelper();
    const aim = await s.aim();
    await s.answer(child.lane, "Go on");
    await s.drive();
    const [woken] = s.ids();
    expect(await abortAfterMoving(s, aim)).toEqual({ operationId: woken, drained: NOTHING_DRAINED });
  });

  test("the run starts a subagent and ends, and the subagent is stopped", async () => {
    const s = await scene();
    await s.run("use ask");
    const aim = await s.aim();
    await s.answer("main", "use helper");
    const [id] = s.ids();
    expect(await abortAfterMoving(s, aim)).toMatchObject({ operationId: id, background: [{ id }] });
  });

  test("the run that is named ends by itself, and a subagent that another has stopped is no success", async () => {
    const s = await scene();
    const child = await s.startHelper();
    const target = { operationId: await s.run("use ask") };
    const aim = await s.aim(target);
    unwrap(await (await s.harness.lane(child.lane)).abort());
    await s.answer("main", "42");
    expect((await s.attempt(aim, target)).error?.name).toBe("OperationMismatch");
  });
});

describe("while a commit of the run is on its way", () => {
  /** Attempts an abort while the first commit that `matches` is held. */
  async function attemptDuring(s, prompt, matches) {
    await s.accept(prompt);
    const aim = await s.aim();
    const [reached, released] = [gate(), gate()];
    s.site.before.commit = (writes) => {
      if (!matches(JSON.stringify(writes))) return;
      reached.resolve();
      return released;
    };
    const driven = s.drive();
    await reached;
    // Another job is ahead of the abort, which gives the run time to move.
    void s.harness.session.mutate(() => setImmediate().then(() => setImmediate()));
    const attempt = s.attempt(aim);
    await setImmediate();
    released.resolve();
    const reply = await attempt;
    await driven;
    return { aim, reply };
  }

  test("the gate closes at once, so the request whose intent that is does not go out", async () => {
    const s = await scene();
    const { reply } = await attemptDuring(s, "Hello", (text) => text.includes("assistant.effect_pending"));
    expect((await s.harness.getResult(unwrap(reply).operationId)).kind).toBe("aborted");
    expect(s.models.requests).toEqual([]);
  });

  test("a subagent that it starts is aimed at first, and the run is not left behind a closed gate", async () => {
    const s = await scene();
    const { aim, reply } = await attemptDuring(s, "use helper", (text) => text.includes("keelson.budgets"));
    expect(reply).toBeUndefined();
    expect(unwrap(await s.attempt(await s.aim({}, aim))).background).toHaveLength(1);
  });
});
