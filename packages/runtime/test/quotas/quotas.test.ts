import { quotaUsage, subagent } from "@keelson/runtime";
import { fakeClock, scriptedModels } from "@keelson/runtime/testing";
import { unwrap } from "@keelson/session";
import { describe, expect, test } from "vitest";
import { calls, gate, obedient, tool, until } from "../support.ts";
import {
  completed,
  DAY,
  HOUR,
  MINUTE,
  MODEL,
  PRICED,
  rate,
  START,
  spending,
  tenants,
  waitsFor,
} from "./support.ts";

describe("periods and limits", () => {
  test.each([
    ["day", { tokens: 30 }, "30 tokens a day", Date.UTC(2027, 1, 1)],
    ["month", { costUsd: 1 }, "$1 a month", Date.UTC(2027, 1, 1)],
    ["hour", { requests: 10, onReach: "fail" }, "10 requests an hour", START + HOUR],
  ])("a run fails at the limit of a %s, until the period has ended", async (per, limit, words, endsAt) => {
    const site = await tenants();
    const quotas = [{ key: "acme", per, ...limit }];
    const harness = await site.open(
      "a",
      quotas,
      scriptedModels(() => spending(3, 0.1), PRICED),
    );
    for (let n = 0; n < 10; n++) expect(unwrap(await harness.prompt("Hi"))).toMatchObject(completed);
    await site.clock.advance(endsAt - START - 1);
    expect(unwrap(await harness.prompt("Hi")).error).toEqual({
      code: "quota_reached",
      message: `The quota "acme" has reached its limit of ${words}. Raise it, or go on after ${new Date(endsAt).toISOString()}.`,
    });
    expect(harness.models.requests).toHaveLength(10);
    await site.clock.advance(1);
    expect(unwrap(await harness.prompt("Hi"))).toMatchObject(completed);
  });

  test("the estimates of requests under way fail nobody", async () => {
    const site = await tenants();
    const held = gate();
    const models = scriptedModels(() => held.then(() => spending(10)));
    const quota = { key: "acme", per: "day", tokens: 100 };
    const outcomes = Promise.all(["a", "b", "c"].map((id) => site.ask(id, [quota], models)));
    await until(() => expect(models.requests).toHaveLength(3));
    held.resolve();
    expect(await outcomes).toMatchObject([completed, completed, completed]);
    expect(await site.used(quota)).toMatchObject({ requests: 3, tokens: 30 });
  });

  test("a deploy can lower and raise a limit, and one key can have several periods", async () => {
    const site = await tenants();
    const quotas = (daily) => [
      rate(100, "acme"),
      { key: "acme", per: "day", requests: daily, onReach: "wait" },
    ];
    await site.ask("a", quotas(5));
    await site.ask("a", quotas(5));
    expect(await site.ask("a", quotas(1))).toMatchObject(waitsFor("acme", START + DAY / 2));
    await site.open("a", quotas(3));
    expect(await site.resume("a")).toMatchObject(completed);
    await site.clock.advance(MINUTE);
    expect(await Promise.all(quotas(3).map(site.used))).toMatchObject([{ requests: 0 }, { requests: 3 }]);
  });

  test("a limit of zero lets nothing through", async () => {
    const site = await tenants();
    expect(await site.ask("a", [rate(0)], [])).toMatchObject(waitsFor("provider", START + MINUTE));
    const { error } = await site.ask("b", [{ key: "acme", per: "day", tokens: 0 }], []);
    expect(error.message).toBe('The quota "acme" has reached its limit of 0 tokens a day. Raise it.');
  });

  test.each(["wait", "fail"])(
    "a tenant that has to %s takes nothing from a shared quota",
    async (onReach) => {
      const site = await tenants();
      const of = (tenant) => [rate(2), { key: tenant, per: "day", requests: 1, onReach }];
      for (let n = 0; n < 5; n++) await site.ask(`acme${n}`, of("acme"));
      expect(await site.used(rate(2))).toMatchObject({ requests: 1, waiting: 0 });
      expect(await site.ask("other", of("other"))).toMatchObject(completed);
    },
  );
});

describe("as the provider sees it", () => {
  test("a slot is held for a whole period after the first of the answer, and no longer", async () => {
    const site = await tenants();
    async function* slowly() {
      await site.clock.advance(7000);
      yield "first";
      await site.clock.advance(40_000);
      yield "last";
    }
    await site.ask("a", [rate(1)], [{ text: slowly() }]);
    expect(await site.ask("b", [rate(1)])).toMatchObject(waitsFor("provider", START + 7000 + MINUTE));
  });

  test("a request that was aborted unanswered may still arrive, and is not free", async () => {
    const site = await tenants();
    const harness = await site.open("a", [rate(1)], [{ hang: true }]);
    const outcome = harness.prompt("Hi");
    await until(() => expect(harness.models.requests).toHaveLength(1));
    await harness.abort();
    await outcome;
    await site.clock.advance(MINUTE);
    expect(await site.ask("b", [rate(1)])).toMatchObject(waitsFor("provider", START + 90_000));
    expect((await site.used(rate(1))).tokens).toBeGreaterThan(1000);
  });

  /** A manual drive, parked with its grant. */
  async function granted(site, isThere) {
    const harness = await site.open("paused", [rate(1)], obedient, {
      drive: "manual",
      retry: { baseDelayMs: 0 },
    });
    let outcome = unwrap(await harness.prompt("Hi"));
    while (!isThere(outcome.action)) outcome = unwrap(await harness.executeAction());
    expect(await site.used(rate(1))).toMatchObject({ requests: 1 });
    return harness;
  }
  const beforeSending = ({ kind }) => kind === "request";

  test.each([
    ["sends if there is still room", false],
    ["does not send if another has taken its slot", true],
  ])("a process that has stood still since its grant %s", async (_, isTaken) => {
    const site = await tenants();
    const harness = await granted(site, beforeSending);
    await site.clock.advance(2 * MINUTE);
    if (isTaken) expect(await site.ask("other", [rate(1)])).toMatchObject(completed);
    await harness.executeAction();
    expect(harness.models.requests).toHaveLength(isTaken ? 0 : 1);
    expect(await site.used(rate(1))).toMatchObject({ requests: 1, waiting: 0 });

    await site.clock.advance(2 * MINUTE);
    await site.open("paused", [rate(1)], obedient);
    expect(await site.resume("paused")).toMatchObject(completed);
  });

  test.each([
    ["its intent", ({ name }) => name === "request"],
    ["it is sent", beforeSending],
  ])("a grant is given back if the run is aborted before %s", async (_, isThere) => {
    const site = await tenants();
    const harness = await granted(site, isThere);
    await harness.abort();
    await harness.waitForIdle();
    expect(await site.used(rate(1))).toEqual({ requests: 0, tokens: 0, costUsd: 0, waiting: 0 });
  });

  test("nodes whose clocks differ go by the store's, and each waits by its own", async () => {
    const storeClock = fakeClock(START);
    const site = await tenants("memory", (store) => {
      const { read, swap } = store.shared;
      const timed = async (...args) => ({ ...(await read(...args)), now: storeClock.now() });
      return Object.assign(store, { shared: { read: timed, swap } });
    });
    await site.ask("behind", [rate(1)], obedient, { clock: fakeClock(START - HOUR) });
    const ahead = await site.ask("ahead", [rate(1)], obedient, { clock: fakeClock(START + HOUR) });
    expect(ahead).toMatchObject(waitsFor("provider", START + HOUR + MINUTE));
  });
});

describe("every request counts", () => {
  const quota = { key: "acme", per: "day", requests: 100 };

  test("retries and fallbacks, of which a refused one has no tokens", async () => {
    const site = await tenants();
    const down = { error: { message: "Down", status: 503, retryable: true }, usage: {} };
    const options = { fallback: [MODEL], retry: { baseDelayMs: 0, maxAttempts: 3 } };
    expect(await site.ask("a", [quota], [down, down, spending(5)], options)).toMatchObject(completed);
    expect(await site.used(quota)).toMatchObject({ requests: 3, tokens: 5 });
  });

  test("the probes after a refusal", async () => {
    const site = await tenants();
    const port = scriptedModels(obedient, { refuses: () => true });
    let made = 0;
    const stream = (...args) => {
      made++;
      return port.stream(...args);
    };
    await site.ask("a", [quota], { find: port.find, defaultModel: port.defaultModel, stream });
    expect(made).toBeGreaterThan(1);
    expect(await site.used(quota)).toMatchObject({ requests: made });
  });

  test("a stream that was cut before its usage came, by what it had said", async () => {
    const site = await tenants();
    await site.ask("a", [quota], [{ text: "word ".repeat(4000), error: { message: "Cut" }, usage: {} }]);
    expect((await site.used(quota)).tokens).toBeGreaterThan(3000);
  });

  test("a summary, which waits or fails as a turn does", async () => {
    const site = await tenants();
    const options = { compaction: { keepRecentTokens: 0 } };
    const harness = await site.open("a", [rate(1)], ["Hello", "A summary"], options);
    await harness.prompt("Hi");
    expect(unwrap(await harness.compact())).toMatchObject(waitsFor("provider", START + MINUTE));
    expect(await site.repo.list()).toMatchObject([{ status: "waiting" }]);
    await site.clock.advance(MINUTE);
    expect(await site.resume("a")).toMatchObject({ operation: "compaction", kind: "completed" });
    expect(await site.used(rate(1))).toMatchObject({ requests: 1 });

    const other = await site.open("b", [{ ...quota, requests: 1 }], obedient, options);
    await other.prompt("Hi");
    expect(unwrap(await other.compact()).error.code).toBe("quota_reached");
  });

  test("a subagent's, whose wait is its parent's too", async () => {
    const site = await tenants();
    const tools = [subagent({ name: "helper", description: "Helps" })];
    const script = [{ toolCalls: [{ name: "helper", args: { task: "Help" } }] }, "Helped", "Done"];
    const harness = await site.open("a", [rate(1)], script, { tools });
    expect(unwrap(await harness.prompt("Hi")).waits).toMatchObject([
      { kind: "child" },
      { kind: "quota", until: START + MINUTE, lane: expect.stringMatching(/^helper/) },
    ]);
    expect((await harness.inspectExecution()).operation.status).toBe("waiting");
    await site.clock.advance(MINUTE);
    expect(await site.resume("a")).toMatchObject(waitsFor("provider", START + 2 * MINUTE));
    await site.clock.advance(MINUTE);
    expect(await site.resume("a")).toMatchObject(completed);
  });

  test("a deferred one once, though its answer is polled again after a crash", async () => {
    const site = await tenants();
    const quotas = [{ ...quota, requests: 1 }];
    const port = () => scriptedModels([{ deferred: "job" }], { polls: () => spending(40) });
    await site.ask("a", quotas, port());
    expect((await site.used(quota)).tokens).toBeGreaterThan(1000);
    await site.clock.advance(HOUR);

    const doomed = await site.open("a", quotas, port());
    const answered = gate();
    doomed.hooks.on("after_response", () => {
      answered.resolve();
      return gate();
    });
    void doomed.resume().catch(() => {});
    await answered;
    await site.open("a", quotas, port());
    expect(await site.resume("a")).toMatchObject(completed);
    expect(await site.used(quota)).toMatchObject({ requests: 1, tokens: 40 });
  });

  test("but not one that a hook has stopped", async () => {
    const site = await tenants();
    const port = scriptedModels([]);
    const stream = async (request) => void (await request.onPayload({}));
    const harness = await site.open("a", [quota], {
      find: port.find,
      defaultModel: port.defaultModel,
      stream,
    });
    harness.hooks.on("before_payload", () => Promise.reject(new Error("No")));
    expect(unwrap(await harness.prompt("Hi")).error.code).toBe("hook_failed");
    expect(await site.used(quota)).toMatchObject({ requests: 0, tokens: 0 });
  });
});

describe("the line", () => {
  test("a newcomer does not take the slot of a run whose turn has come", async () => {
    const site = await tenants();
    await site.ask("a", [rate(1)]);
    await site.ask("b", [rate(1)]);
    await site.clock.advance(MINUTE);
    expect(await site.ask("c", [rate(1)])).toMatchObject(waitsFor("provider", START + 2 * MINUTE));
    expect(await site.resume("b")).toMatchObject(completed);
  });

  test("an aborted run gives up its place, even where the agent has no quotas", async () => {
    const site = await tenants();
    await site.ask("a", [rate(1)]);
    await site.ask("b", [rate(1)]);
    const harness = await site.open("b", undefined);
    await harness.abort();
    await harness.waitForIdle();
    expect(await site.ask("c", [rate(1)])).toMatchObject(waitsFor("provider", START + MINUTE));
  });

  test("`answer` sits through the waits of a run of several turns", async () => {
    const site = await tenants();
    const tools = [tool("look", () => "seen")];
    const harness = await site.open("a", [rate(1)], [calls("look"), calls("look"), "Done"], { tools });
    const answer = unwrap(await harness.send("Hi")).answer();
    for (const minutes of [1, 2]) {
      await until(() => expect(site.clock.timers).toEqual([START + minutes * MINUTE]));
      await site.clock.advance(MINUTE);
    }
    expect(await answer).toMatchObject({ kind: "completed", endedAt: START + 2 * MINUTE });
  });
});

describe("what is refused", () => {
  test.each([
    [rate(1), "quotas must be an array"],
    [Array.from({ length: 17 }, (_, n) => rate(1, `k${n}`)), "up to 16"],
    [[null], "must be an object"],
    [[{ ...rate(1), request: 5 }], '"request" is not an option of quotas[0]'],
    [[{ per: "day", tokens: 1 }], "quotas[0].key must be a non-empty string"],
    [[rate(1, "k".repeat(257))], "over 256 characters"],
    [[{ key: "k", tokens: 1 }], "quotas[0].per is undefined. Use one of minute, hour, day, month."],
    [[{ key: "k", per: "day" }], "limits nothing"],
    [[rate(1.5)], "whole number"],
    [[rate(-1)], "from 0 up"],
    [[rate(Number.NaN)], "from 0 up"],
    [[{ ...rate(1), onReach: "drop" }], "Use one of wait, fail"],
    [[rate(1), rate(2)], "Put their limits in one"],
  ])("%#: bad quotas, by name", async (quotas, message) => {
    await expect((await tenants()).open("a", quotas)).rejects.toThrow(message);
  });

  test("a cost with a model that has no price, however that comes", async () => {
    const site = await tenants();
    const quotas = [{ key: "acme", per: "day", costUsd: 5 }];
    const problem = 'The costUsd of the quota "acme" cannot work with p/m';
    const tools = [subagent({ name: "helper", description: "Helps", model: MODEL })];
    for (const options of [{ model: MODEL }, { fallback: [MODEL] }, { tools }])
      await expect(site.open("a", quotas, obedient, options)).rejects.toThrow(problem);
    await expect((await site.open("a", quotas)).setModel(MODEL)).rejects.toThrow(problem);

    await (await site.open("a", undefined)).setModel(MODEL);
    const { error } = await site.ask(
      "a",
      quotas,
      scriptedModels([], { models: [scriptedModels([]).defaultModel, MODEL] }),
    );
    expect(error).toEqual({ code: "configuration_error", message: expect.stringContaining(problem) });
  });

  test("quotas on a backend that has no shared values, where other agents work", async () => {
    const site = await tenants("memory", (store) => Object.assign(store, { shared: undefined }));
    await expect(site.open("a", [rate(1)])).rejects.toThrow("cannot count `quotas`");
    expect(await site.ask("a", [])).toMatchObject(completed);
  });

  test("a reading of no quota", async () => {
    const { repo } = await tenants();
    await expect(quotaUsage(repo, "acme")).rejects.toThrow("quota.key must be");
    await expect(quotaUsage(rate(1))).rejects.toThrow("needs a repo or a session");
  });
});
