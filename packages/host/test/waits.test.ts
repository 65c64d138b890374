import { once } from "node:events";
import { messageText, unwrap } from "@keelson/session";
import { describe, expect, test } from "vitest";
import { z } from "zod";
import { answerText, gate, tool, until } from "../../runtime/test/support.ts";
import { hosting, send, snapshotOf } from "./support.ts";

const HOUR_MS = 3_600_000;
const DAY_MS = 24 * HOUR_MS;
/** No scan: only the timer for the index's earliest row can wake a session. */
const UNSCANNED = { scanMs: 1e12 };

const answers = (site) => site.results.map(({ finalMessage }) => finalMessage && messageText(finalMessage));
const answered = (site, ...texts) => until(() => expect(answers(site)).toEqual(texts));

/** Waits an hour for a payment. `log` gets each outcome that it goes on with. */
function billing(more = {}, schema = undefined) {
  const log = [];
  async function execute(_args, call) {
    const paid = await call.waitFor("paid", { timeoutMs: HOUR_MS, schema });
    await call.step("log", () => log.push(paid ?? "timeout"));
    return `${paid ?? "timeout"}`;
  }
  return { log, options: { tools: [tool("bill", execute, { replay: "safe", ...more })] } };
}

/** Starts a run, and gives its receipt once it waits and its session is closed. */
async function waiting(site, host, text = "call bill") {
  const receipt = await send(host, "s", text);
  await until(async () => expect((await snapshotOf(host, "s")).operation.status).toBe("waiting"));
  await site.allClosed();
  return receipt;
}

/** Takes the only place of a host with a concurrency of one, so that it stores commands and drives nothing. */
async function occupy(host) {
  const [taken, leave] = [gate(), gate()];
  host.use("other", () => taken.resolve() ?? leave).catch(() => {});
  await taken;
  return leave.resolve;
}

test.each([
  ["a sleep", { replay: "safe" }, (_args, call) => call.sleep("nap", DAY_MS)],
  ["a signal", { replay: "safe" }, (_args, call) => call.waitFor("paid", { timeoutMs: DAY_MS })],
  ["an external result", { external: true, timeoutMs: DAY_MS }, undefined],
])("a run that waits for %s holds no lock, place or timer of its own", async (_, more, execute) => {
  const site = await hosting();
  const host = site.start({
    options: { tools: [tool("wait", execute, more)] },
    concurrency: 1,
    ...UNSCANNED,
  });
  await waiting(site, host, "call wait");
  await send(host, "t", "call wait");
  await until(() => expect(site.opened).toEqual(["s", "t"]));
  await site.clock.advance(10_000);
  // The scheduler's two timers are all that is left: one for its next scan, and one for the earliest row.
  expect([site.open.size, site.clock.timers.length]).toEqual([0, 2]);
  await site.clock.advance(DAY_MS);
  await until(() => expect(site.results).toHaveLength(2));
  expect([site.opened.length, site.errors]).toEqual([4, []]);
});

test("a signal makes no session, and one that fails its wait's schema is reported once", async () => {
  const site = await hosting();
  const { options, log } = billing({}, z.number());
  const host = site.start({ options, ...UNSCANNED });
  expect((await host.signal("s", "paid", 5)).error.name).toBe("SessionNotFound");
  const receipt = await waiting(site, host);
  unwrap(await host.signal("s", "paid", "five"));
  await until(() => expect(site.errors).toHaveLength(1));
  await site.allClosed();
  unwrap(await host.signal("s", "paid", 5));
  expect([await answerText(receipt), log]).toEqual(["re: 5", [5]]);
  expect(site.errors).toMatchObject([
    { sessionId: "s", error: { message: expect.stringMatching(/"paid".*schema/) } },
  ]);
});

test("a message ends an interruptible wait of a closed session", async () => {
  const site = await hosting();
  const { options, log } = billing({ interruptible: true });
  const host = site.start({ options, ...UNSCANNED });
  await waiting(site, host);
  expect([await answerText(await send(host, "s", "never mind")), log]).toEqual(["re: never mind", []]);
});

test("a signal that lands at any moment of a drive is acted on with no backoff", async () => {
  for (let commits = 0; commits < 8; commits++) {
    const site = await hosting();
    const host = site.start({ options: billing().options, ...UNSCANNED });
    await host.use("s", () => {});
    let left = commits;
    const signal = () => void host.signal("s", "paid", 5, { id: "once" });
    site.beforeCommit = () => left-- === 0 && signal();
    const receipt = await send(host, "s", "call bill");
    await site.clock.advance(0);
    signal();
    expect(await answerText(receipt)).toBe("re: 5");
  }
});

describe("a signal races", () => {
  const RIVALS = { timeout: (site) => site.clock.advance(HOUR_MS), abort: (_site, host) => host.abort("s") };

  test.each([
    ["timeout", "first", "completed", [5], [5, "timeout"]],
    ["timeout", "second", "completed", ["timeout"], ["timeout", 5]],
    ["abort", "first", "aborted", [], [5]],
    ["abort", "second", "aborted", [], [5]],
  ])("the %s, comes %s, and is taken once", async (rival, order, kind, atEnd, afterNextRun) => {
    const site = await hosting();
    const { options, log } = billing();
    const host = site.start({ options, concurrency: 1, ...UNSCANNED });
    const receipt = await waiting(site, host);
    const leave = await occupy(host);
    const steps = [() => host.signal("s", "paid", 5), () => RIVALS[rival](site, host)];
    for (const step of order === "first" ? steps : steps.reverse()) await step();
    leave();
    expect([(await receipt.answer()).kind, log]).toEqual([kind, atEnd]);
    await send(host, "s", "call bill");
    await site.clock.advance(HOUR_MS);
    await until(() => expect(site.results).toHaveLength(2));
    expect([log, site.errors]).toEqual([afterNextRun, []]);
  });

  test("the timeout of a run that has gone on, and is kept for the next", async () => {
    const site = await hosting();
    const { options, log } = billing();
    const host = site.start({ options, ...UNSCANNED });
    await waiting(site, host);
    await site.clock.advance(HOUR_MS);
    await answered(site, "re: timeout");
    unwrap(await host.signal("s", "paid", 5));
    expect([await answerText(await send(host, "s", "call bill")), log]).toEqual(["re: 5", ["timeout", 5]]);
  });

  test("an abort of the run that it has woken, and is not taken again", async () => {
    const site = await hosting();
    const log = [];
    async function bill(_args, call) {
      log.push((await call.waitFor("paid", { timeoutMs: HOUR_MS })) ?? "timeout");
      if (log.length === 1) await once(call.signal, "abort");
      return "billed";
    }
    const host = site.start({ options: { tools: [tool("bill", bill, { replay: "safe" })] }, ...UNSCANNED });
    const receipt = await waiting(site, host);
    unwrap(await host.signal("s", "paid", 5));
    await until(() => expect(log).toEqual([5]));
    unwrap(await host.abort("s"));
    expect((await receipt.answer()).kind).toBe("aborted");
    await waiting(site, host);
    await site.clock.advance(HOUR_MS);
    await until(() => expect(log).toEqual([5, "timeout"]));
  });

  test("the death of its host at any commit, and is taken once when it is sent again", async () => {
    for (let commits = 0, hasDied = true; hasDied; commits++) {
      const site = await hosting();
      const echo = async (_args, call) => `${await call.waitFor("paid", { timeoutMs: HOUR_MS })}`;
      const options = { tools: [tool("bill", echo, { replay: "safe" })] };
      const old = site.start({ options, onResult: undefined, ...UNSCANNED });
      await waiting(site, old);
      let left = commits;
      site.beforeCommit = () => left-- <= 0 && Promise.reject(new Error("The process has gone."));
      const first = await old.signal("s", "paid", 5, { id: "hook" }).catch(() => ({ ok: false }));
      await site.clock.advance(0);
      await Promise.all([old.close({ timeoutMs: 0 }), site.clock.advance(0)]);
      hasDied = left < 0;
      site.beforeCommit = undefined;

      const next = site.start({ options, ...UNSCANNED });
      const { duplicate } = unwrap(await next.signal("s", "paid", 5, { id: "hook" }));
      expect(duplicate, `after ${commits} commits`).toBe(first.ok);
      await until(async () => expect((await snapshotOf(next, "s")).operation).toBeFalsy());
      await waiting(site, next);
      await site.clock.advance(HOUR_MS);
      const { transcript } = await until(async () => {
        const snapshot = await snapshotOf(next, "s");
        expect(snapshot.operation).toBeFalsy();
        return snapshot;
      });
      const results = transcript.filter(({ message }) => message.role === "toolResult");
      expect(results.map(({ message }) => messageText(message))).toEqual(["5", "undefined"]);
    }
  });

  test.each(["first", "second"])("a takeover, comes %s, and is taken once", async (order) => {
    const site = await hosting();
    const { options, log } = billing();
    const old = site.start({ options, concurrency: 1, ...UNSCANNED });
    await waiting(site, old);
    await occupy(old);
    if (order === "first") unwrap(await old.signal("s", "paid", 5, { id: "hook" }));
    await Promise.all([old.close({ timeoutMs: 0 }), site.clock.advance(0)]);
    const next = site.start({ options, ...UNSCANNED });
    if (order === "first") await answered(site, "re: 5");
    expect((await old.signal("s", "paid", 5, { id: "hook" })).error.name).toBe("Closed");
    expect(unwrap(await next.signal("s", "paid", 5, { id: "hook" })).duplicate).toBe(order === "first");
    await answered(site, "re: 5");
    await send(next, "s", "call bill");
    await site.clock.advance(HOUR_MS);
    await until(() => expect(log).toEqual([5, "timeout"]));
  });
});
