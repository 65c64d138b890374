// What a budget is charged when no response says so, and which quotas a request is charged to.
import { subagent } from "@keelson/runtime";
import { scriptedModels } from "@keelson/runtime/testing";
import { StoreFailed, unwrap } from "@keelson/session";
import { describe, expect, test } from "vitest";
import { calls, gate, obedient, tool, until } from "../support.ts";
import { completed, MINUTE, MODEL, rate, START, spending, tenants, waitsFor } from "./support.ts";

const BUDGET = { key: "acme", per: "day", costUsd: 1000 };
/** A thousand tokens of output cost a dollar, and input is free. */
const LARGE = { model: { cost: { input: 0, output: 1000 }, maxTokens: 30_000 } };
const THOUSAND_TOKENS = "word ".repeat(1000);

describe("a response that does not end", () => {
  async function underWay(reply, options) {
    const site = await tenants();
    const harness = await site.open("a", [BUDGET], scriptedModels([reply], LARGE), options);
    const outcome = harness.prompt("Hi").catch(() => {});
    await until(() => expect(harness.models.requests).toHaveLength(1));
    return { site, harness, outcome, cost: async () => (await site.used(BUDGET)).costUsd };
  }

  test("counts for all that it has streamed, so a kill would lose none of it", async () => {
    const streamed = gate();
    async function* text() {
      for (let n = 0; n < 10; n++) {
        yield THOUSAND_TOKENS;
        await new Promise(setImmediate);
      }
      streamed.resolve();
    }
    const { site, cost } = await underWay({ text: text(), hang: true });
    await streamed;
    expect(await cost()).toBeGreaterThan(10);
    expect(await cost()).toBeLessThan(21);
    expect((await site.used(BUDGET)).requests).toBe(1);
  });

  test.each([
    ["it is still under way", () => {}],
    ["it is aborted", ({ harness, outcome }) => Promise.all([harness.abort(), outcome])],
  ])("counts for the time in which it thought unseen, if %s", async (_, end) => {
    const request = await underWay({ hang: true }, { thinkingLevel: "high" });
    for (let n = 0; n < 10; n++) await request.site.clock.advance(10_000);
    await end(request);
    expect(await request.cost()).toBeGreaterThanOrEqual(10);
    expect(await request.cost()).toBeLessThan(17);
  });

  test("counts for its text, if it was cut after reporting only its input", async () => {
    const cut = { text: THOUSAND_TOKENS.repeat(5), error: { message: "Cut" } };
    const { outcome, cost } = await underWay({
      ...cut,
      usage: { input: 9, output: 1, cost: { total: 100 } },
    });
    await outcome;
    expect(await cost()).toBeGreaterThan(104);
    expect(await cost()).toBeLessThan(108);
  });
});

test.each([0, 2 * MINUTE])("a long response that ends after %d ms counts for what it reports", async (ms) => {
  const site = await tenants();
  async function* text() {
    for (let n = 0; n < 8; n++) {
      yield THOUSAND_TOKENS;
      await site.clock.advance(ms / 8);
    }
  }
  const models = scriptedModels([{ ...spending(7, 0.25), text: text() }], LARGE);
  await site.ask("a", [BUDGET, rate(5)], models, { thinkingLevel: "high" });
  await site.clock.advance(40_000);
  expect(await site.used(BUDGET)).toMatchObject({ requests: 1, tokens: 7, costUsd: expect.closeTo(0.25) });
  expect((await site.used(rate(5))).tokens).toBe(7);
});

test("the cost that tools and the application report counts once, and can spend a budget", async () => {
  const site = await tenants();
  const budget = { ...BUDGET, costUsd: 10 };
  const own = { ...rate(100), provider: scriptedModels([]).defaultModel.provider };
  const search = tool("search", async (_, call) => {
    await call.recordUsage({ input: 500, cost: { total: 2 } });
    return { content: [{ type: "text", text: "Found" }], usage: { cost: { total: 3 } } };
  });
  const tools = [search, subagent({ name: "helper", description: "Helps" })];
  const delegate = { toolCalls: [{ name: "helper", args: { task: "Help" } }], usage: { input: 1 } };
  const script = [delegate, spending(1, 4), { ...calls("search"), usage: { input: 1 } }];
  const harness = await site.open("a", [budget, own], script, { tools });
  await harness.recordUsage({ cost: { total: 1 } });
  expect(unwrap(await harness.prompt("Hi")).error?.code).toBe("quota_reached");
  expect(await site.used(budget)).toMatchObject({ requests: 3, tokens: 3, costUsd: 10 });
  expect(await site.used(own)).toMatchObject({ requests: 3, costUsd: 4 });
});

test("a provider's own quota does not count or hold a fallback to another", async () => {
  const site = await tenants();
  const own = { ...rate(1), costUsd: 5, provider: scriptedModels([]).defaultModel.provider };
  const quotas = [own, rate(10, "acme")];
  const down = { error: { message: "Down", status: 503, retryable: true }, usage: {} };
  const options = { fallback: [MODEL], retry: { baseDelayMs: 0 } };
  expect(await site.ask("a", quotas, [down, "Hello"], options)).toMatchObject(completed);
  expect(await Promise.all(quotas.map(site.used))).toMatchObject([{ requests: 1 }, { requests: 2 }]);
  expect(await site.ask("b", quotas)).toMatchObject(waitsFor("provider", START + MINUTE));
});

test("a request that a slow before_payload hook has held is not sent on its old grant", async () => {
  const site = await tenants();
  const port = scriptedModels(obedient);
  const stream = async (request, ...rest) => {
    await request.onPayload({});
    return port.stream(request, ...rest);
  };
  const models = { find: port.find, defaultModel: port.defaultModel, stream };
  const harness = await site.open("slow", [rate(1)], models, { retry: { baseDelayMs: 0 } });
  harness.hooks.on("before_payload", async () => {
    await site.clock.advance(100_000);
    await site.ask("other", [rate(1)]);
  });
  expect(unwrap(await harness.prompt("Hi"))).toMatchObject({ kind: "suspended" });
  expect(port.requests).toHaveLength(0);
  expect(await site.used(rate(1))).toMatchObject({ requests: 1 });
});

describe("a store that fails", () => {
  const failingAt = (failing) =>
    tenants("memory", (store) => {
      const { read, swap } = store.shared;
      let swaps = 0;
      const flaky = (...args) =>
        ++swaps === failing ? Promise.reject(new StoreFailed("here", new Error("Gone"))) : swap(...args);
      return Object.assign(store, { shared: { read, swap: flaky } });
    });

  test("when it is asked lets nothing be sent, and the run goes on later", async () => {
    const site = await failingAt(1);
    const harness = await site.open("a", [BUDGET]);
    await expect(harness.prompt("Hi")).rejects.toThrow("Gone");
    expect(harness.models.requests).toHaveLength(0);
    await site.open("a", [BUDGET]);
    expect(await site.resume("a")).toMatchObject(completed);
  });

  test("when it is told the usage keeps the estimate, and the answer is not lost", async () => {
    const site = await failingAt(2);
    expect(await site.ask("a", [BUDGET], [spending(7)])).toMatchObject(completed);
    expect((await site.used(BUDGET)).tokens).toBeGreaterThan(1000);
  });
});
