import { setImmediate } from "node:timers/promises";
import { SessionDriver } from "@keelson/host";
import { AgentHarness } from "@keelson/runtime";
import { scriptedModels } from "@keelson/runtime/testing";
import { messageText, StoreFailed } from "@keelson/session";
import { describe, expect, test } from "vitest";
import { gate, lastText, obedient, tool, until } from "../../runtime/test/support.ts";
import { approvalOf, hosting, send } from "./support.ts";

const MIB = 2 ** 20;
const range = (count) => Array.from({ length: count }, (_, index) => index);

/** An `onResult` that logs the text of each answer, and throws for those that `refuses` says. */
function endpoint(refuses = () => true) {
  const self = {
    refuses,
    tries: [],
    taken: [],
    onResult({ finalMessage }) {
      const text = messageText(finalMessage).slice("re: ".length);
      self.tries.push(text);
      if (self.refuses(text)) throw new Error("The webhook is down.");
      self.taken.push(text);
    },
  };
  return self;
}

/** Leaves a session with these answers in its outbox, and gives its harness. */
async function withOutbox(site, id, prompts, script = obedient) {
  const session = await site.repo.open(id, { create: true });
  const models = scriptedModels(script, { model: { contextWindow: 1e9 } });
  const { harness } = await AgentHarness.create({ session, models, outbox: true, clock: site.clock });
  for (const prompt of prompts) await harness.prompt(prompt);
  return harness;
}

describe("an outbox that cannot be emptied", () => {
  test.each([
    ["one lane", 60],
    ["a lane each", 15],
    ["one lane, beside a run that waits", 15],
  ])("costs each send the same, with %s", async (shape, few) => {
    const cost = async (count) => {
      const site = await hosting();
      const hook = endpoint();
      const options = { tools: [tool("pay", () => "paid", { approval: true })] };
      const host = site.start({ onResult: hook.onResult, options });
      const sendAll = async () => {
        for (const index of range(count)) {
          await (
            await send(host, "s", `${index}`, shape === "a lane each" ? { lane: `l${index}` } : {})
          ).answer();
          while (hook.tries.length <= index) await setImmediate();
        }
      };
      if (shape.endsWith("waits")) {
        await send(host, "s", "call pay", { lane: "side" });
        await approvalOf(host, "s", { lane: "side" });
        // It would otherwise close after each message.
        await host.use("s", sendAll);
      } else await sendAll();
      const work = site.reads.calls + site.reads.rows;
      hook.refuses = () => false;
      await site.clock.advance(1000);
      await until(async () => expect(hook.taken).toEqual(range(count).map(String)));
      expect(hook.tries).toHaveLength(2 * count);
      return work;
    };
    expect(await cost(10 * few)).toBeLessThan(10.5 * (await cost(few)));
  });

  test("keeps one timer, and offers no result early when the session is opened again", async () => {
    const site = await hosting();
    const hook = endpoint();
    const host = site.start({ onResult: hook.onResult, idleMs: 0, scanMs: 1e12 });
    for (const index of range(20)) {
      await (await send(host, "s", `${index}`)).answer();
      await site.allClosed();
    }
    expect([hook.tries, site.clock.timers.filter((at) => at < site.clock.now() + 1e9)]).toEqual([
      range(20).map(String),
      [site.clock.now() + 1000],
    ]);
  });
});

test("a result that is refused once is tried again in a second, however long another has been refused", async () => {
  const site = await hosting();
  const hook = endpoint();
  const host = site.start({ onResult: hook.onResult, idleMs: 0, scanMs: 1e12 });
  await send(host, "s", "poison");
  await site.clock.advance(3_600_000);
  await send(host, "s", "late");
  await site.timerIn(1000);
  hook.refuses = (text) => text === "poison";
  hook.tries = [];
  await site.clock.advance(1000);
  expect([hook.tries, hook.taken]).toEqual([["late"], ["late"]]);
});

test("a new result does not wait for a round of retries", async () => {
  const site = await hosting();
  await (await withOutbox(site, "s", ["a", "b", "c"])).close();
  const hook = endpoint();
  const slow = gate();
  const onResult = async (result) => {
    if (hook.tries.length === 3) await slow;
    hook.onResult(result);
  };
  const host = site.start({ onResult });
  await site.timerIn(1000);
  await site.clock.advance(1000);
  await (await send(host, "s", "new")).answer();
  slow.resolve();
  await until(() => expect(hook.tries.slice(3)).toEqual(["a", "new", "b", "c"]));
});

test("under a steady stream, what is remembered stays small, no result is tried often, and all arrive", async () => {
  const site = await hosting();
  const hook = endpoint();
  const harness = await withOutbox(site, "s", []);
  const options = { onResult: hook.onResult, onError() {}, clock: site.clock };
  const driver = new SessionDriver(harness, options);
  let pause = await driver.drive();
  for (const index of range(200)) {
    await harness.prompt(`${index}`);
    pause = await driver.drive();
    expect(JSON.stringify(pause).length).toBeLessThan(700);
    await site.clock.advance(4000);
  }
  const tries = range(200).map((index) => hook.tries.filter((text) => text === `${index}`).length);
  // Nine doublings, and then one try in five minutes.
  expect(Math.max(...tries)).toBeLessThanOrEqual(12);
  await harness.close();

  hook.refuses = () => false;
  const next = new SessionDriver(await withOutbox(site, "s", []), { ...options, previous: pause });
  await site.clock.advance(300_000);
  expect(await next.drive()).toMatchObject({ stalled: false, wakeAt: undefined });
  expect(hook.taken).toEqual(range(200).map(String));
});

test("600 sessions with a refused result each are opened once for each try, and not by scans", async () => {
  const site = await hosting();
  const hook = endpoint();
  await (await withOutbox(site, "s0", ["hi"])).close();
  for (const index of range(599)) await site.repo.import(`s${index + 1}`, site.repo.export("s0"));
  site.opened = [];
  site.start({ onResult: hook.onResult, idleMs: 0, scanMs: 100 });
  await until(() => expect(hook.tries).toHaveLength(600));
  await site.clock.advance(999);
  expect([site.opened.length, hook.tries.length]).toEqual([600, 600]);
  hook.refuses = () => false;
  await site.clock.advance(1);
  await until(async () => expect(await site.pending()).toEqual([]));
  expect([site.opened.length, hook.tries.length]).toEqual([1200, 1200]);
});

test("a new message does not queue behind all the sessions whose backoff is over", async () => {
  const site = await hosting();
  await (await withOutbox(site, "s0", ["old"])).close();
  for (const index of range(49)) await site.repo.import(`s${index + 1}`, site.repo.export("s0"));
  const hook = endpoint();
  const slow = gate();
  const onResult = async (result) => {
    if (hook.tries.length >= 50) await slow;
    hook.onResult(result);
  };
  const host = site.start({ onResult, concurrency: 1 });
  await until(() => expect(hook.tries).toHaveLength(50));
  await site.clock.advance(1000);
  await send(host, "s", "new");
  slow.resolve();
  await until(() => expect(hook.tries).toHaveLength(101));
  // One had the slot, and one was waiting for it.
  expect(hook.tries.indexOf("new")).toBe(52);
});

test("large results are read one at a time, each when it is offered", async () => {
  const site = await hosting();
  await (await withOutbox(site, "s", range(8).map(String), () => "x".repeat(MIB))).close();
  const readBefore = [];
  const onOpen = () => Object.assign(site.reads, { entries: 0 });
  site.start({ onOpen, onResult: () => readBefore.push(site.reads.entries) });
  // The last is the lane's latest result, which the harness read as it opened.
  await until(() => expect(readBefore).toEqual([1, 2, 3, 4, 5, 6, 7, 7]));
});

test("an outbox that cannot be listed backs off, and is then delivered in order", async () => {
  const site = await hosting();
  await (await withOutbox(site, "s", ["a", "b"])).close();
  const hook = endpoint(() => false);
  const onOpen = () => {
    site.beforeRead = (namespace) => {
      if (namespace === "keelson.pending") throw new StoreFailed("the store", new Error("down"));
    };
  };
  const host = site.start({ onOpen, onResult: hook.onResult });
  await site.timerIn(1000);
  expect([hook.tries, site.errors]).toMatchObject([[], [{ error: { name: "StoreFailed" } }]]);
  site.beforeRead = undefined;
  await (await send(host, "s", "c")).answer();
  await site.clock.advance(1000);
  expect([hook.tries, await site.pending()]).toEqual([["a", "b", "c"], []]);
});

test("unacknowledgedResults gives pages that are bounded in bytes, and can step over what is left", async () => {
  const site = await hosting();
  const script = (request) => lastText(request).padEnd(0.4 * MIB);
  const harness = await withOutbox(site, "s", range(7).map(String), script);
  const pages = [];
  for (const skip of range(4)) {
    const page = await harness.unacknowledgedResults({ skip });
    pages.push(page.map(({ finalMessage }) => messageText(finalMessage).trim()).join(""));
    for (const { runId } of page.slice(1)) await harness.acknowledgeResult(runId);
  }
  expect([pages, (await harness.unacknowledgedResults()).length]).toEqual([["012", "345", "6", ""], 3]);
  await expect(harness.unacknowledgedResults({ skip: -1 })).rejects.toThrow("skip is -1");
});

test("a result that the store fails to read is not overtaken", async () => {
  const site = await hosting();
  await (await withOutbox(site, "s", ["first", "second"])).close();
  const hook = endpoint(() => false);
  const onOpen = () => {
    site.beforeRead = (namespace) => {
      if (namespace !== "keelson.result") return;
      site.beforeRead = undefined;
      throw new StoreFailed("the store", new Error("It is away."));
    };
  };
  site.start({ onResult: hook.onResult, onOpen });
  await until(() => expect(site.errors).toMatchObject([{ error: { name: "StoreFailed" } }]));
  await until(async () => {
    await site.clock.advance(2000);
    expect(hook.taken).toHaveLength(2);
  });
  expect(hook.tries).toEqual(["first", "second"]);
});
