import { ProviderUnavailable } from "@keelson/host";
import { scriptedModels } from "@keelson/runtime/testing";
import { describe, expect, test } from "vitest";
import { BACKENDS, until } from "../../runtime/test/support.ts";
import { hosting, send } from "./support.ts";

const BUSY = { error: { message: "Busy", status: 503, retryable: true } };
const HOUR_MS = 3_600_000;
const EVICTING = { idleMs: 0, scanMs: 1e12 };

/** Moves the clock to each timer in turn, once the host has nothing left to do before it. */
async function passTime(site, ms) {
  const end = site.clock.now() + ms;
  while (true) {
    await until(async () => {
      const [first] = await site.repo.scanIndex({ prefix: "due/", limit: 1 });
      expect([site.open.size, first === undefined || first.value > site.clock.now()]).toEqual([0, true]);
    });
    if (site.clock.now() >= end) return;
    const [next] = await site.repo.scanIndex({ prefix: "due/", limit: 1 });
    await until(() => expect(next === undefined || site.clock.timers[0] <= next.value).toBe(true));
    await site.clock.advance(Math.min(site.clock.timers[0], end) - site.clock.now());
  }
}

test("a host tells `onError` of a fallback's bad key at once", async () => {
  const site = await hosting();
  const models = scriptedModels([BUSY, { error: { message: "Bad key", status: 401 } }]);
  const host = site.start({ models, options: { fallback: [{ ...models.defaultModel, id: "spare" }] } });
  await send(host, "s", "Hi");
  await until(() => expect(site.errors).toHaveLength(1));
  expect(site.errors.pop().error.message).toMatch(/cannot use its fallback .*spare\. The cause: Bad key/);
});

describe.each(BACKENDS)("a host on %s", (backend) => {
  test("waits while a model and its fallback are down, and then answers with the one that is back", async () => {
    const site = await hosting(backend);
    const backAt = site.clock.now() + 20_000;
    const models = scriptedModels(({ model }) =>
      model.id === "spare" && site.clock.now() >= backAt ? "Done" : BUSY,
    );
    const host = site.start({
      models,
      options: { fallback: [{ ...models.defaultModel, id: "spare" }] },
      concurrency: 1,
      ...EVICTING,
    });
    for (let index = 0; index < 10; index++) await send(host, `s${index}`, "Hi");
    await passTime(site, 60_000);
    expect(site.results.map(({ finalMessage }) => finalMessage.model)).toEqual(Array(10).fill("spare"));
    // Each run has had six attempts, and most were held back.
    expect(models.requests.filter(({ model }) => model.id === "model").length).toBeLessThan(15);
  });

  test("rides out a ten-minute outage and a restart, with few requests and one report for each run", async () => {
    const site = await hosting(backend);
    const startedAt = site.clock.now();
    let requests = 0;
    const script = () => {
      requests++;
      return site.clock.now() < startedAt + 600_000 ? BUSY : "Done";
    };
    const start = () => site.start({ script, concurrency: 4, ...EVICTING });
    const ids = Array.from({ length: 30 }, (_, index) => `s${index}`);
    const first = start();
    await Promise.all(ids.map((id) => send(first, id, "Hi")));
    await passTime(site, 300_000);
    // However many runs wait, the host has a timer for the earliest and one for its next scan.
    expect([site.results, site.clock.timers.length]).toEqual([[], 2]);
    await first.close();
    start();
    await passTime(site, 900_000);

    expect(site.results.map(({ kind }) => kind)).toEqual(ids.map(() => "completed"));
    expect(requests).toBeLessThan(ids.length + 20);
    expect(site.errors.map(({ sessionId }) => sessionId).sort()).toEqual(ids.toSorted());
    const { error } = site.errors[0];
    expect(error).toBeInstanceOf(ProviderUnavailable);
    expect(error).toMatchObject({
      lane: "main",
      nextAttemptAt: startedAt + 31_000,
      giveUpAt: startedAt + 24 * HOUR_MS,
    });
    expect(error.message).toContain(`tries again at ${new Date(error.nextAttemptAt).toISOString()}`);
  });
});

describe.each([
  ["closed", 0],
  ["open", 1e9],
])("when the clock is set back an hour, a session that is %s", (_, idleMs) => {
  async function stepping(options) {
    const site = await hosting();
    let offsetMs = 0;
    const clock = { ...site.clock, now: () => site.clock.now() + offsetMs };
    const host = site.start({ clock, idleMs, scanMs: 1e12, ...options });
    async function stepBackDuring(waitMs) {
      await site.timerIn(waitMs);
      offsetMs -= HOUR_MS;
      await site.clock.advance(waitMs);
    }
    return { site, host, stepBackDuring };
  }

  test("retries in a second", async () => {
    const { site, host, stepBackDuring } = await stepping({ script: [BUSY, "Done"] });
    await send(host, "s", "Hi");
    await stepBackDuring(1000);
    await until(() => expect(site.results).toMatchObject([{ kind: "completed" }]));
  });

  test("is not left behind by another that was due first", async () => {
    const later = { error: { message: "Cut", retryable: true, retryAfter: { delayMs: 20_000 } } };
    const { site, host, stepBackDuring } = await stepping({ script: [later, BUSY, "Done", "Done"] });
    await send(host, "later", "Hi");
    await site.timerIn(20_000);
    await send(host, "sooner", "Hi");
    await stepBackDuring(1000);
    await site.clock.advance(19_000);
    await until(() => expect(site.results).toHaveLength(2));
  });

  test("polls on time", async () => {
    const models = scriptedModels([{ deferred: "d" }], { polls: ["Done"] });
    const { site, host, stepBackDuring } = await stepping({ models });
    await send(host, "s", "Hi");
    await stepBackDuring(30_000);
    await until(() => expect(site.results).toMatchObject([{ kind: "completed" }]));
  });

  test("has its result delivered again on time", async () => {
    let calls = 0;
    const onResult = () => {
      if (++calls === 1) throw new Error("Not now");
    };
    const { host, stepBackDuring } = await stepping({ onResult });
    await send(host, "s", "Hi");
    await stepBackDuring(1000);
    await until(() => expect(calls).toBe(2));
  });
});
