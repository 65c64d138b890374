import { scriptedModels } from "@keelson/runtime/testing";
import { describe, expect, test } from "vitest";
import { BACKENDS, history, obedient, until } from "../support.ts";
import { completed, HOUR, MINUTE, PRICED, rate, START, spending, tenants, waitsFor } from "./support.ts";

describe.each(BACKENDS)("on %s", (backend) => {
  test("sessions share a quota, and a run at its limit waits through a restart and spends no attempt", async () => {
    const site = await tenants(backend);
    const quotas = [rate(2)];
    await site.ask("a", quotas);
    await site.clock.advance(10_000);
    await site.ask("b", quotas);
    expect(await site.ask("c", quotas)).toMatchObject(waitsFor("provider", START + MINUTE));
    expect(await site.used(quotas[0])).toMatchObject({ requests: 2, waiting: 1 });

    const harness = await site.open("c", quotas, obedient, { retry: { maxAttempts: 1 } });
    const events = [];
    for (const type of ["retry_scheduled", "retry_start", "retry_end"])
      harness.events.on(type, () => events.push(type));
    expect((await harness.inspectExecution()).operation.status).toBe("waiting");
    await site.clock.advance(49_999);
    expect(await site.resume("c")).toMatchObject(waitsFor("provider", START + MINUTE));
    expect(harness.models.requests).toHaveLength(0);
    await site.clock.advance(1);
    expect(await site.resume("c")).toMatchObject(completed);
    expect(await history(harness)).toEqual(["user: Hi", "assistant: re: Hi"]);
    expect(events).toEqual([]);
    expect(await site.used(quotas[0])).toMatchObject({ requests: 2, waiting: 0 });
  });

  test("of many requests at once, exactly the limit are made", async () => {
    const site = await tenants(backend);
    const models = scriptedModels(obedient);
    const outcomes = await Promise.all(
      Array.from({ length: 12 }, (_, n) => site.ask(`s${n}`, [rate(5)], models)),
    );
    expect(models.requests).toHaveLength(5);
    const ends = outcomes.flatMap(({ waits }) => (waits ? (waits[0].until - START) / MINUTE : []));
    expect(ends.sort()).toEqual([1, 1, 1, 1, 1, 2, 2]);
  });

  test("a request that died unanswered counts once, as an estimate, and its retry counts again", async () => {
    const site = await tenants(backend);
    const quota = { key: "acme", per: "day", costUsd: 100 };
    const first = await site.open("a", [quota], scriptedModels([{ hang: true }], PRICED), {
      retry: { baseDelayMs: 0 },
    });
    void first.prompt("Hi").catch(() => {});
    await until(() => expect(first.models.requests).toHaveLength(1));
    await site.open("a", [quota], scriptedModels([spending(7, 0.25)], PRICED));
    const dead = await site.used(quota);
    expect(dead.requests).toBe(1);
    expect(dead.costUsd).toBeCloseTo((dead.tokens - 500) / 1000 + 1);

    expect(await site.resume("a")).toMatchObject(completed);
    await site.clock.advance(HOUR);
    expect(await site.used(quota)).toEqual({
      requests: 2,
      tokens: dead.tokens + 7,
      costUsd: expect.closeTo(dead.costUsd + 0.25),
      waiting: 0,
    });
  });
});

test.each(BACKENDS)("a key is only text, on %s", async (backend) => {
  const site = await tenants(backend);
  for (const [n, key] of [
    "__proto__",
    "a/../b",
    "a'\"; --",
    "a\u0000b",
    "a\ud800",
    "a\ud801",
    "ä",
  ].entries()) {
    const quotas = [rate(1, key)];
    expect(await site.ask(`first${n}`, quotas)).toMatchObject(completed);
    expect(await site.ask(`second${n}`, quotas)).toMatchObject(waitsFor(key, START + MINUTE));
  }
});
