import { setImmediate } from "node:timers/promises";
import { subagent } from "@keelson/runtime";
import { indexRow, unwrap, write } from "@keelson/session";
import { describe, expect, test, vi } from "vitest";
import { recordMetrics } from "../../runtime/test/observe/meter.ts";
import { calls, gate, tool, until } from "../../runtime/test/support.ts";
import { approvalOf, hosting, send } from "./support.ts";

const HOUR_MS = 3_600_000;
const queue = (name) => ({ "keelson.queue": name });

describe("metrics", () => {
  test("a run that passes from one host to the next is counted once, with its waits", async () => {
    const site = await hosting();
    const meter = recordMetrics();
    const nap = tool("nap", (_, call) => call.sleep("nap", HOUR_MS), { replay: "safe", approval: true });
    const first = site.start({ options: { tools: [nap] } });
    await send(first, "secret-session", "call nap", { actor: "secret-actor", lane: "secret-lane" });
    const { invocationId } = await approvalOf(first, "secret-session", { lane: "secret-lane" });
    expect(await meter.openWaits()).toEqual({ approval: 1 });
    unwrap(await first.approve("secret-session", invocationId));
    await until(async () => expect(await meter.openWaits()).toEqual({ approval: 0, sleep: 1 }));
    await first.close();
    expect(await meter.openWaits()).toEqual({ approval: 0, sleep: 0 });

    await site.clock.advance(HOUR_MS + 7000);
    site.start({ options: { tools: [nap] } });
    await until(() => expect(site.results).toHaveLength(1));
    expect(meter.sum("keelson.run.started")).toBe(1);
    expect(meter.values("keelson.run.duration", { "keelson.outcome": "completed" })).toEqual([3607]);
    for (const name of ["keelson.wait.started", "keelson.wait.ended"]) {
      const kinds = meter.points.filter((point) => point.name === name).map((point) => point.attributes);
      expect(kinds).toEqual([{ "keelson.wait.kind": "approval" }, { "keelson.wait.kind": "sleep" }]);
    }
    expect(meter.values("keelson.queue.delay", queue("wake"))).toEqual([7]);
    expect(meter.values("keelson.command.duration", { "keelson.command": "approve" })).toHaveLength(1);
    expect(JSON.stringify(meter.points)).not.toContain("secret");
  });

  test("a count of thousands of waits is not made again at once", async () => {
    const site = await hosting();
    const meter = recordMetrics();
    const { repo } = site.start();
    const session = await repo.create();
    const rows = Array.from({ length: 5000 }, (_, n) => write.set(indexRow(`wait/signal/${n}`), 1));
    await session.mutate((commit) => commit(rows, {}));
    expect(await meter.openWaits()).toMatchObject({ signal: 5000 });
    const scans = vi.spyOn(repo, "scanIndex");
    expect(await meter.openWaits()).toMatchObject({ signal: 5000 });
    expect(scans.mock.calls.filter(([{ prefix }]) => prefix === "wait/")).toEqual([]);
  });

  test("tokens and cost equal the ledger, with a subagent's and a tool's once", async () => {
    const site = await hosting();
    const meter = recordMetrics();
    const usage = { input: 10, cacheRead: 100, output: 1, cost: { total: 0.25 } };
    const search = tool("search", () => ({
      content: "found",
      usage: { totalTokens: 5, cost: { total: 2 } },
    }));
    const clerk = subagent({ name: "clerk", description: "Looks", systemPrompt: "Look.", tools: [search] });
    const script = [
      { toolCalls: [{ name: "clerk", args: { task: "look" } }], usage },
      { ...calls("search"), usage },
      { text: "found", usage },
      { text: "done", usage },
    ];
    const host = site.start({ script, options: { tools: [clerk] } });
    const result = await (await send(host, "s", "go")).answer();
    expect([result.usage.totalTokens, result.usage.cost.total]).toEqual([449, 3]);
    expect([meter.sum("keelson.usage.tokens"), meter.sum("keelson.usage.cost")]).toEqual([449, 3]);
    expect(meter.sum("keelson.usage.cost", { "keelson.usage.source": "tool" })).toBe(2);
    const input = { "gen_ai.token.type": "input", "gen_ai.request.model": host.models.defaultModel.id };
    expect(meter.values("gen_ai.client.token.usage", input)).toEqual([110, 110, 110, 110]);
    expect(meter.values("gen_ai.client.operation.duration")).toHaveLength(4);
    expect(meter.sum("keelson.run.started")).toBe(2);
    expect(meter.values("keelson.run.duration", { "gen_ai.agent.name": "clerk" })).toHaveLength(1);
  });

  test("a failure has its code and no text, and each retry is a wait", async () => {
    const site = await hosting();
    const meter = recordMetrics();
    const error = { message: "secret", retryable: true };
    const host = site.start({ script: () => ({ error }), options: { retry: { maxAttempts: 3 } } });
    await send(host, "s", "go");
    await site.clock.advance(HOUR_MS);
    await until(() => expect(site.results).toHaveLength(1));
    const failed = { "keelson.outcome": "failed", "error.type": "retries_exhausted" };
    expect(meter.values("keelson.run.duration", failed)).toHaveLength(1);
    expect(meter.sum("keelson.wait.started", { "keelson.wait.kind": "retry" })).toBe(2);
    expect(meter.values("gen_ai.client.operation.duration", { "error.type": "_OTHER" })).toHaveLength(3);
    await host.abort("s");
    expect(meter.values("keelson.command.duration", { "error.type": "NothingToAbort" })).toHaveLength(1);
    expect(JSON.stringify(meter.points)).not.toContain("secret");
  });

  test("queue delay is the time that a run waits for a place, and a message for its run", async () => {
    const site = await hosting();
    const meter = recordMetrics();
    const [entered, leave] = [gate(), gate()];
    const slow = tool("slow", () => entered.resolve() ?? leave);
    const host = site.start({ options: { tools: [slow] }, concurrency: 1 });
    await send(host, "a", "call slow");
    await entered;
    await send(host, "b", "hello");
    await site.clock.advance(2000);
    await send(host, "a", "and then");
    await site.clock.advance(3000);
    leave.resolve("done");
    await until(() => expect(site.results).toHaveLength(2));
    expect(meter.values("keelson.queue.delay", queue("start"))).toEqual([0, 5]);
    expect(meter.values("keelson.queue.delay", queue("inbox"))).toEqual([3]);
  });

  test("a delayed message counts only the time by which it is late", async () => {
    const site = await hosting();
    const meter = recordMetrics();
    const first = site.start();
    await send(first, "s", "later", { notBefore: site.clock.now() + HOUR_MS });
    await first.close();
    await site.clock.advance(HOUR_MS + 4000);
    site.start();
    await until(() => expect(site.results).toHaveLength(1));
    expect(meter.values("keelson.queue.delay")).toEqual([4, 0]);
  });

  test("a commit that fails counts nothing, and a meter that throws harms no run", async () => {
    const site = await hosting();
    let asked = 0;
    const meter = recordMetrics(() => {
      if (site.beforeCommit) return;
      asked++;
      throw new Error("The meter is broken");
    });
    const host = site.start();
    await host.use("s", () => {});
    site.beforeCommit = () => Promise.reject(new Error("The disk is full"));
    await expect(host.send("s", "hello")).rejects.toThrow();
    expect(meter.points.map(({ name }) => name)).toEqual(["keelson.command.duration"]);
    site.beforeCommit = undefined;
    expect((await (await send(host, "t", "hello")).answer()).kind).toBe("completed");
    expect(asked).toBeGreaterThan(0);
  });
});

describe("health", () => {
  test("a store that hangs fails the check in three seconds, and callers share one read", async () => {
    const site = await hosting();
    const host = site.start();
    expect(await host.health()).toEqual({ ok: true });
    const { revisions } = site.store;
    let reads = 0;
    site.store.revisions = () => new Promise((resolve) => site.clock.setTimer(resolve, 5000, reads++));
    const checks = Promise.all([host.health(), host.health()]);
    await site.clock.advance(3000);
    expect([await checks, reads]).toEqual([Array(2).fill({ ok: false, reason: "store_timeout" }), 1]);
    site.store.revisions = revisions;
    expect(await host.health()).toEqual({ ok: true });
    await site.clock.advance(2000);
  });

  test("a caller that asks without a pause cannot keep the store busy", async () => {
    const site = await hosting();
    const host = site.start();
    const reads = vi.spyOn(site.store, "revisions");
    for (let turn = 0; turn < 50; turn++) await Promise.race([host.health(), setImmediate()]);
    expect(await host.health()).toEqual({ ok: true });
    expect(reads.mock.calls.length).toBeLessThan(25);
  });

  test("it fails as soon as the host starts to close, while work still drains", async () => {
    const site = await hosting();
    const [entered, leave] = [gate(), gate()];
    const host = site.start({ options: { tools: [tool("slow", () => entered.resolve() ?? leave)] } });
    await send(host, "s", "call slow");
    await entered;
    const closed = host.close();
    expect(await host.health()).toEqual({ ok: false, reason: "closing" });
    leave.resolve("done");
    await closed;
  });
});
