import { AgentHarness, quotaUsage } from "@keelson/runtime";
import { fakeClock, scriptedModels } from "@keelson/runtime/testing";
import { Repo, unwrap } from "@keelson/session";
import { onTestFinished } from "vitest";
import { obedient, STORES } from "../support.ts";

export const MINUTE = 60_000;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;
/** Noon on the last day of a month. */
export const START = Date.UTC(2027, 0, 31, 12);

export const spending = (tokens, usd = 0) => ({ text: "ok", usage: { input: tokens, cost: { total: usd } } });

/** Many sessions in one store. Opening a session again is a crash of the harness that had it. */
export async function tenants(backend = "memory", wrap = (store) => store) {
  const repo = new Repo(wrap(await STORES[backend]()()));
  const clock = fakeClock(START);
  const open = new Map();
  onTestFinished(async () => {
    for (const harness of open.values()) await harness.close().catch(() => {});
    await repo.close();
  });
  const self = {
    repo,
    clock,
    async open(id, quotas, script = obedient, options = {}) {
      await open.get(id)?.close();
      const models = script.stream ? script : scriptedModels(script);
      const session = await repo.open(id, { create: true });
      const { harness } = await AgentHarness.create({ session, models, clock, quotas, ...options }).catch(
        async (error) => {
          await session.close();
          throw error;
        },
      );
      open.set(id, harness);
      return Object.assign(harness, { models });
    },
    /** Opens a session, and gives the outcome of one prompt. */
    ask: async (...args) => unwrap(await (await self.open(...args)).prompt("Hi")),
    resume: async (id) => unwrap(await open.get(id).resume()),
    used: (quota) => quotaUsage(repo, quota, { clock }),
  };
  return self;
}

export const rate = (requests, key = "provider") => ({ key, per: "minute", requests });
export const waitsFor = (key, until) => ({
  kind: "suspended",
  reason: "waiting",
  waits: [{ kind: "quota", key, until }],
});
export const completed = { kind: "completed" };
export const MODEL = { provider: "p", id: "m", api: "a", contextWindow: 100_000, maxTokens: 500 };
export const PRICED = { model: { cost: { input: 1000, output: 2000 }, maxTokens: 500 } };
