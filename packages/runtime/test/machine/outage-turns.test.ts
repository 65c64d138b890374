// Exactly when a process lets a run ask a provider that has been failing.

import { scriptedModels } from "@keelson/runtime/testing";
import { unwrap } from "@keelson/session";
import { describe, expect, test } from "vitest";
import { MODEL, tenants } from "../quotas/support.ts";
import { BUSY, nextEvent, world } from "./support.ts";

const SECOND = 1000;
const failing = (more) => ({ error: { ...BUSY.error, ...more } });

describe("in an outage", () => {
  /** `asks` starts a run on a new lane, leaves it at its first wait, and says whether it made a request. */
  async function provider(reply = BUSY) {
    const w = world();
    const site = { reply, clock: w.clock };
    const retry = { baseDelayMs: SECOND, giveUpAfterMs: 3600 * SECOND };
    const { harness, models } = await w.open(() => site.reply, { retry });
    let runs = 0;
    const asks = async () => {
      const before = models.requests.length;
      const operationId = `run-${runs++}`;
      const lane = await harness.lane(operationId);
      unwrap(await lane.accept({ kind: "prompt", prompt: "Go", operationId }));
      unwrap(await lane.drive({ operationId }));
      return models.requests.length > before;
    };
    const asksAfter = async (...delays) => {
      const asked = [];
      for (const ms of delays) {
        await w.clock.advance(ms);
        asked.push(await asks());
      }
      return asked;
    };
    return Object.assign(site, { harness, asks, asksAfter });
  }

  test.each([
    [429, false],
    [500, false],
    [503, false],
    [408, true],
    [499, true],
    [501, true],
    [505, true],
  ])("of status %i, whether a third run asks at once is %s", async (status, third) => {
    const { asksAfter } = await provider(failing({ status }));
    expect(await asksAfter(0, 0, 0)).toEqual([true, true, third]);
  });

  test.each([
    [0, 1],
    [40, 10],
    [200, 15],
  ])("that is %i seconds old, turns are %i seconds apart", async (age, apart) => {
    const { asksAfter } = await provider();
    expect(await asksAfter(0, age * SECOND, apart * SECOND - 1, 1)).toEqual([true, true, false, true]);
  });

  test.each([
    [600 * SECOND - 1, false],
    [600 * SECOND, true],
  ])("that nobody has met for %i ms, whether it is forgotten is %s", async (ms, forgotten) => {
    const { asksAfter } = await provider();
    expect(await asksAfter(0, ms, 0)).toEqual([true, true, forgotten]);
  });

  test("a Retry-After holds the others only once a second run has been given it, and to the millisecond", async () => {
    const { asksAfter } = await provider(failing({ retryAfter: { delayMs: 30 * SECOND } }));
    expect(await asksAfter(0, 0, 30 * SECOND - 1, 1)).toEqual([true, true, false, true]);
  });

  test.each([
    [1, 4],
    [3, 12],
  ])("%i answers have earned the provider %i failures before the first turn", async (answers, earned) => {
    const site = await provider("Done");
    for (let each = 0; each < answers; each++) await site.asks();
    site.reply = BUSY;
    const asked = await site.asksAfter(...new Array(earned + 2).fill(0));
    expect(asked.indexOf(false)).toBe(earned + 1);
  });

  test("a run that is held back is told the status, and none of another run's error", async () => {
    const { harness, asks, asksAfter } = await provider();
    await asksAfter(0, 0);
    const scheduled = nextEvent(harness, "retry_scheduled");
    await asks();
    expect((await scheduled).error).toBe(
      "The provider is failing with status 503, and it is another run's turn to try it.",
    );
  });
});

describe("a model that has a fallback", () => {
  /** `asked` gives the models that one prompt of a session goes to. */
  async function withFallback(reply, port = {}) {
    const site = await tenants();
    const spare = { ...MODEL, provider: "q", id: "spare" };
    const script = ({ model }) => (model.id === "spare" ? "Done" : reply);
    const models = { ...scriptedModels(script, { models: [MODEL, spare] }), ...port };
    const asked = async (session) => {
      const before = models.requests.length;
      await site.ask(session, [], models, { fallback: [spare] });
      return models.requests
        .slice(before)
        .map(({ model }) => model.id)
        .join();
    };
    return { clock: site.clock, asked };
  }

  test.each([
    [60, {}],
    [60, { retryAfter: { delayMs: 5 * SECOND } }],
    [90, { retryAfter: { delayMs: 90 * SECOND } }],
  ])("is left alone for exactly %i seconds after the failure %j", async (seconds, more) => {
    const { clock, asked } = await withFallback(failing(more));
    expect(await asked("a")).toBe("m,spare");
    await clock.advance(seconds * SECOND - 1);
    expect(await asked("a")).toBe("spare");
    await clock.advance(1);
    expect(await asked("a")).toBe("m,spare");
  });

  test("is left alone by other sessions only once it has failed two", async () => {
    const { clock, asked } = await withFallback(BUSY);
    const heard = [];
    // Each comes late enough to have a turn in the outage.
    for (const [session, seconds] of [
      ["a", 0],
      ["a", 60],
      ["b", 25],
      ["c", 35],
    ]) {
      await clock.advance(seconds * SECOND);
      heard.push(await asked(session));
    }
    expect(heard).toEqual(["m,spare", "m,spare", "m,spare", "spare"]);
  });

  test("cools down even if its port cannot name the credential", async () => {
    const { asked } = await withFallback(BUSY, { credential: () => Promise.reject(new Error("No key")) });
    expect([await asked("a"), await asked("a")]).toEqual(["m,spare", "spare"]);
  });
});
