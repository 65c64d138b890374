import { AgentHarness, subagent } from "@keelson/runtime";
import { fakeClock, scriptedModels } from "@keelson/runtime/testing";
import { memoryRepo, messageText, unwrap } from "@keelson/session";
import { describe, expect, onTestFinished, test } from "vitest";
import {
  BACKENDS,
  BUSY,
  elapse,
  eventually,
  expectUsable,
  gate,
  lastText,
  nextEvent,
  records,
  snapshotOf,
  world,
} from "./support.ts";

const GO = { prompt: "Go", operationId: "run" };
const HOUR = 3_600_000;
const FIRST_WAITS = [1000, 2000, 4000, 8000];
const failing = (more) => ({ error: { message: "No", retryable: true, ...more } });
const UNREACHABLE = failing({ unreachable: true });

/** Drives the run one attempt at a time, as a host does. Gives how it ended, and each wait. */
async function driveToEnd({ clock }, lane, between = () => {}) {
  const waits = [];
  while (true) {
    const outcome = unwrap(await lane.drive({ operationId: "run" }));
    if (outcome.kind !== "suspended") return { outcome, waits };
    const waitMs = outcome.nextAttemptAt - clock.now();
    waits.push(waitMs);
    await clock.advance(waitMs / 2);
    await between(waits.length);
    await clock.advance(waitMs / 2);
  }
}

async function play(script, options) {
  const w = world();
  const { harness, models } = await w.open(script, options);
  unwrap(await harness.accept({ kind: "prompt", ...GO }));
  return { ...(await driveToEnd(w, harness)), requests: models.requests.length };
}

describe.each(BACKENDS)("an outage on %s", (backend) => {
  test("suspends a prompt after five attempts, and the next process goes on with it", async () => {
    const w = world(backend);
    const startedAt = w.clock.now();
    const first = await w.open(() => BUSY);
    const run = first.harness.prompt(GO);
    for (const ms of FIRST_WAITS) await elapse(w, ms);
    const wait = { attempt: 6, nextAttemptAt: startedAt + 31_000, giveUpAt: startedAt + 24 * HOUR };
    expect(unwrap(await run)).toMatchObject({ kind: "suspended", reason: "retry", ...wait });
    expect([first.models.requests.length, w.clock.timers]).toEqual([5, []]);

    const { harness, models } = await w.open([BUSY, "Done"]);
    expect((await snapshotOf(harness)).operation.retry).toEqual({ maxAttempts: 5, ...wait });
    expect(unwrap(await harness.resume())).toMatchObject({ kind: "suspended", ...wait });
    await w.clock.advance(16_000);
    expect(unwrap(await harness.resume())).toMatchObject({ attempt: 7, giveUpAt: wait.giveUpAt });
    await w.clock.advance(32_000);
    expect(unwrap(await harness.resume()).kind).toBe("completed");
    expect(models.requests).toHaveLength(2);
    await expectUsable(w);
  });

  test("a failed connection is one only at an address that has answered the session", async () => {
    const w = world(backend);
    const at = (baseUrl, script) => scriptedModels(script, { model: { baseUrl } });
    const first = await w.open(at("http://right.test/?key=secret", ["Hello"]));
    await first.harness.prompt("Hi");
    expect(JSON.stringify(await records(w))).not.toMatch(/right\.test|secret/);

    const mistyped = await w.open(at("http://wrong.test", () => UNREACHABLE));
    const failed = mistyped.harness.prompt("Again");
    for (const ms of FIRST_WAITS) await elapse(w, ms);
    expect(unwrap(await failed).error).toEqual({
      code: "retries_exhausted",
      message: "No Check the base URL of scripted/model.",
    });

    const { harness } = await w.open(at("http://right.test/?key=secret", () => UNREACHABLE));
    const run = harness.prompt(GO);
    for (const ms of FIRST_WAITS) await elapse(w, ms);
    expect(unwrap(await run)).toMatchObject({ kind: "suspended", attempt: 6 });
  });
});

describe("patience", () => {
  test.each([429, 500, 503, 529])(
    "a %i is tried for a day, with waits that double to five minutes",
    async (status) => {
      const { outcome, waits } = await play(() => failing({ status }));
      expect(waits.slice(0, 11)).toEqual([1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300].map((s) => s * 1000));
      expect(outcome.error).toEqual({ code: "retries_exhausted", message: "No" });
      expect(Math.floor((outcome.endedAt - outcome.startedAt) / 300_000)).toBe(24 * 12);
    },
  );

  test.each([
    ["a cut stream", { text: "Half", ...failing() }],
    ["a 503 after some text", { text: "Half", ...BUSY }],
    ["an empty response", { usage: { output: 0 } }],
    ["a 408", failing({ status: 408 })],
    ["a server that does not know the method", failing({ status: 501 })],
    ["an address that never answered", UNREACHABLE],
  ])("%s has five attempts", async (_, reply) => {
    const { outcome, waits } = await play(() => reply);
    expect([outcome.error.code, waits]).toEqual(["retries_exhausted", FIRST_WAITS]);
  });

  test("an address whose connections time out fails after the second", async () => {
    const w = world();
    const slow = async () => {
      await w.clock.advance(10_000);
      return UNREACHABLE;
    };
    const { harness } = await w.open(slow);
    await harness.accept({ kind: "prompt", ...GO });
    const { outcome } = await driveToEnd(w, harness);
    expect([outcome.kind, outcome.endedAt - outcome.startedAt]).toEqual(["failed", 21_000]);
  });

  test("a test can pass a whole outage in one step of its clock", async () => {
    const w = world();
    const { harness } = await w.open([...Array(12).fill(BUSY), "Done"]);
    const answer = unwrap(await harness.send("Go")).answer();
    await w.clock.advance(HOUR);
    expect((await answer).kind).toBe("completed");
  });

  test("an outage leaves a billed failure all of its attempts", async () => {
    const cut = { text: "Half", ...failing() };
    const { outcome, waits } = await play((_, index) => (index < 8 ? BUSY : cut));
    expect([outcome.error.code, waits.slice(8)]).toEqual(["retries_exhausted", FIRST_WAITS]);
  });

  test("a longer Retry-After is honoured", async () => {
    const limited = failing({ status: 429, retryAfter: { delayMs: 30 * HOUR } });
    const { outcome, waits } = await play([limited, "Done"]);
    expect([outcome.kind, waits]).toEqual(["completed", [30 * HOUR]]);
  });

  test.each([
    [{ maxAttempts: 8 }, [1, 2, 4, 8, 16, 32, 60]],
    [{ giveUpAfterMs: 20_000 }, [1, 2, 4, 8, 16]],
    [{ giveUpAfterMs: 0 }, []],
    [{ giveUpAfterMs: 20_000, maxAttempts: 2, maxDelayMs: 5000 }, [1, 2, 4, 5, 5, 5]],
    [{ giveUpAfterMs: 20_000, maxDelayMs: 1000, maxOutageDelayMs: 7000 }, [1, 2, 4, 7, 7]],
    [{ giveUpAfterMs: 40, baseDelayMs: 0 }, [0.016, 0.032]],
  ])("%j waits %j seconds", async (retry, seconds) => {
    const { outcome, waits } = await play(() => BUSY, { retry });
    expect([outcome.error.code, waits]).toEqual(["retries_exhausted", seconds.map((s) => s * 1000)]);
  });

  test("changing one setting, or storing them all again, keeps the patience", async () => {
    const { harness } = await world().open();
    await harness.setRetry({ baseDelayMs: 10 });
    const policy = await harness.getRetry();
    expect(policy).toMatchObject({ giveUpAfterMs: 24 * HOUR, maxOutageDelayMs: 300_000 });
    await harness.setRetry(policy);
    expect(await harness.getRetry()).toEqual(policy);
  });

  test("a summary waits too", async () => {
    const w = world();
    const script = ({ purpose }, index) => (purpose === "turn" ? "Hello" : index < 9 ? BUSY : "Summary");
    const { harness } = await w.open(script, { compaction: { keepRecentTokens: 0 } });
    await harness.prompt("Hi");
    unwrap(await harness.accept({ kind: "compaction", operationId: "run" }));
    const { outcome, waits } = await driveToEnd(w, harness);
    expect([outcome.kind, waits.length]).toEqual(["completed", 8]);
  });

  test.each(["the run", "its subagent"])(
    "the answer to a sent message comes after an outage of %s",
    async (who) => {
      const w = world();
      const clerk = subagent({ name: "clerk", description: "Helps", systemPrompt: "Help." });
      const outage = Array(7).fill(BUSY);
      const delegate = { toolCalls: [{ name: "clerk", args: { task: "Go" } }] };
      const script = who === "the run" ? [...outage, "Done"] : [delegate, ...outage, "Helped", "Done"];
      const { harness } = await w.open(script, { tools: [clerk] });
      const answer = unwrap(await harness.send("Go")).answer();
      for (const seconds of [1, 2, 4, 8, 16, 32, 64]) await elapse(w, seconds * 1000);
      expect(messageText((await answer).finalMessage)).toBe("Done");
    },
  );
});

/** Sessions of one process, each with a port of its own. `respond` is given each request and its session's key. */
function process(respond, clock = fakeClock()) {
  const repo = memoryRepo();
  onTestFinished(() => repo.close());
  const asked = [];
  async function start(id, { key = "key", model, ...options } = {}) {
    const script = (request) => {
      asked.push(id);
      return respond(id, request);
    };
    const models = { ...scriptedModels(script, { model }), credential: () => key };
    const session = await repo.open(id, { create: true });
    const { harness } = await AgentHarness.create({ session, models, clock, ...options });
    unwrap(await harness.accept({ kind: "prompt", ...GO }));
    return Object.assign(async () => unwrap(await harness.drive({ operationId: "run" })), { harness });
  }
  return { clock, asked, start, run: async (id, options) => (await start(id, options))() };
}

describe("the runs of one process", () => {
  test("take turns from the first failure, and all go on once a turn is answered", async () => {
    let probe = gate();
    const { clock, asked, start, run } = process((id) =>
      id === "a" ? failing({ status: 503, message: "Account 7" }) : probe,
    );
    await run("a");
    const [b, c, d] = await Promise.all(["b", "c", "d"].map((id) => start(id)));
    const probing = b();
    await eventually(() => expect(asked).toEqual(["a", "b"]));
    const told = nextEvent(c.harness, "retry_scheduled");
    for (const held of [c, d]) expect(await held()).toMatchObject({ reason: "retry", attempt: 2 });
    expect((await told).error).not.toContain("Account 7");
    expect((await told).error).toContain("status 503");
    expect(await c.harness.findEntries()).toHaveLength(1);

    probe.resolve("Done");
    probe = "Done";
    await probing;
    await clock.advance(1000);
    expect((await Promise.all([c(), d()])).map(({ kind }) => kind)).toEqual(["completed", "completed"]);
    expect(asked).toEqual(["a", "b", "c", "d"]);
  });

  test.each([
    ["another key", { key: "other" }],
    ["another model", { model: { id: "other" } }],
    ["another address", { model: { baseUrl: "http://other.test" } }],
    ["attempts of its own", { retry: { maxAttempts: 2 } }],
  ])("do not hold up a run with %s", async (_, options) => {
    const { run } = process((id) => (id === "free" ? "Done" : BUSY));
    for (const id of ["a", "b"]) await run(id);
    expect((await run("held")).kind).toBe("suspended");
    expect((await run("free", options)).kind).toBe("completed");
  });

  test("all keep to a Retry-After that two of them were given", async () => {
    const { clock, asked, run } = process(() => failing({ status: 429, retryAfter: { delayMs: 120_000 } }));
    const until = clock.now() + 120_000;
    for (const id of ["a", "b"]) await run(id);
    await clock.advance(60_000);
    expect((await run("c")).nextAttemptAt).toBe(until);
    expect(asked).toEqual(["a", "b"]);
  });

  test("are not held up by stray failures of a provider that has been answering, but are once it is down", async () => {
    const { asked, run } = process((id) => (id.startsWith("good") ? "Done" : BUSY));
    for (const id of ["good-1", "stray-1", "stray-2"]) await run(id);
    const others = await Promise.all(["good-2", "good-3", "good-4"].map((id) => run(id)));
    expect(others.map(({ kind }) => kind)).toEqual(["completed", "completed", "completed"]);

    for (let index = 0; index < 20; index++) await run(`down-${index}`);
    // Four answers have earned 16 failures, of which two are spent. The last request is a turn.
    expect(asked.filter((id) => id.startsWith("down"))).toHaveLength(15);
  });

  test.each([
    ["the same key", "key", (60_000 * 5) / 8],
    ["another key", "other", (128_000 * 7) / 8],
  ])(
    "wait less, and with more jitter, only while their own key is answered: %s",
    async (_, key, eighthMs) => {
      let left = 8;
      const respond = (id) => (id === "limited" && left-- > 0 ? failing({ status: 429 }) : "Done");
      const { clock, run, start } = process(respond, { ...fakeClock(), random: () => 0.5 });
      const { harness } = await start("limited");
      const { waits } = await driveToEnd({ clock }, harness, (round) => run(`good-${round}`, { key }));
      expect(waits.at(-1)).toBe(eighthMs);
    },
  );

  test("all complete under a provider that gives 503 to every request but one in a round", async () => {
    let room = 0;
    const { clock, run, start } = process(() => (room-- > 0 ? "Done" : BUSY));
    room = 3;
    for (const id of ["a", "b", "c"]) await run(id);
    const waiting = await Promise.all(Array.from({ length: 9 }, (_, index) => start(`s${index}`)));
    const kinds = [];
    while (waiting.length > 0) {
      room = 1;
      for (const drive of waiting.splice(0)) {
        const { kind } = await drive();
        if (kind === "suspended") waiting.push(drive);
        else kinds.push(kind);
      }
      await clock.advance(300_000);
    }
    expect(kinds).toEqual(Array(9).fill("completed"));
  });

  test.each([
    ["an hour", HOUR, { kind: "suspended" }],
    ["two days", 48 * HOUR, { kind: "completed" }],
  ])(
    "are neither failed nor kept long by an outage that ended while no process ran for %s",
    async (_, ms, second) => {
      const probe = gate();
      let respond = () => BUSY;
      const { clock, asked, start } = process((id) => respond(id));
      const [a, b] = [await start("a"), await start("b")];
      for (let attempt = 0; attempt < 10; attempt++) {
        await clock.advance(300_000);
        for (const drive of [a, b]) await drive();
      }
      await clock.advance(ms);
      respond = (id) => (id === "a" ? probe : "Done");
      asked.length = 0;
      const probing = a();
      await eventually(() => expect(asked).toEqual(["a"]));
      const outcome = await b();
      expect(outcome).toMatchObject(second);
      expect(outcome.nextAttemptAt ?? 0).toBeLessThanOrEqual(clock.now() + 60_000);
      probe.resolve("Done");
      expect((await probing).kind).toBe("completed");
    },
  );

  test("know an address that has answered another of them", async () => {
    const { clock, run, start } = process((id, request) =>
      id === "a" ? lastText(request) : clock.now() < upAt ? UNREACHABLE : "Done",
    );
    const upAt = clock.now() + HOUR;
    await run("a");
    expect((await driveToEnd({ clock }, (await start("b")).harness)).outcome.kind).toBe("completed");
  });

  test("give up a history that fails while the others are answered, and it delays none of them", async () => {
    const { clock, run, start } = process((id) => (id === "bad" ? failing({ status: 500 }) : "Done"));
    const others = [];
    const { outcome, waits } = await driveToEnd({ clock }, (await start("bad")).harness, async (round) => {
      others.push((await run(`good-${round}`)).kind);
    });
    expect(outcome.error).toEqual({
      code: "provider_error",
      message: expect.stringContaining("answers others"),
    });
    expect([waits.length, others]).toEqual([5, Array(5).fill("completed")]);
  });

  test("take any 5xx for a refusal if the same session's tiny request is answered too", async () => {
    const respond = (_, { systemPrompt }) => (systemPrompt ? failing({ status: 502 }) : "Done");
    const { clock, run, start } = process(respond);
    const { harness } = await start("bad", { systemPrompt: "Help." });
    const { outcome, waits } = await driveToEnd({ clock }, harness, (round) => run(`good-${round}`));
    expect([outcome.kind, waits.length]).toEqual(["completed", 5]);
    expect((await harness.findEntries())[0].adapted).toMatchObject([{ kind: "no_system_role" }]);
  });

  test.each([
    ["the provider fails others too", 500, true],
    ["it is only limited", 429, false],
  ])("keep a history that fails while others are answered, if %s", async (_, status, failsOthers) => {
    let left = 12;
    const respond = (id) =>
      id.startsWith("unlucky") || (id === "bad" && left-- > 0) ? failing({ status }) : "Done";
    const { clock, run, start } = process(respond);
    const { outcome } = await driveToEnd({ clock }, (await start("bad")).harness, async (round) => {
      await run(`good-${round}`);
      if (failsOthers) await run(`unlucky-${round}`);
      await run(`better-${round}`);
    });
    expect(outcome.kind).toBe("completed");
  });
});

describe("when the clock is set back an hour", () => {
  async function stepping(script) {
    const w = world();
    let offsetMs = 0;
    const { harness } = await w.open(script, { clock: { ...w.clock, now: () => w.clock.now() + offsetMs } });
    const run = harness.prompt(GO);
    async function stepBackDuring(waitMs) {
      await eventually(() => expect(w.clock.timers).toContain(w.clock.now() + waitMs));
      offsetMs -= HOUR;
      await w.clock.advance(waitMs);
    }
    return { w, run, stepBackDuring };
  }

  test("a retry of one second takes one second", async () => {
    const { run, stepBackDuring } = await stepping([BUSY, "Done"]);
    await stepBackDuring(1000);
    expect(unwrap(await run).kind).toBe("completed");
  });

  test("a silent stream is not given that hour", async () => {
    const { w, run, stepBackDuring } = await stepping([{ hang: true }, "Done"]);
    await stepBackDuring(300_000);
    for (const ms of [300_000, 1000]) await elapse(w, ms);
    expect(unwrap(await run).kind).toBe("completed");
  });
});
