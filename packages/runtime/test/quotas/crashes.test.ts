import { quotaUsage } from "@keelson/runtime";
import { crashAtEveryCommit, scriptedModels } from "@keelson/runtime/testing";
import { unwrap } from "@keelson/session";
import { expect, test } from "vitest";
import { calls, tool } from "../support.ts";
import { rate, spending } from "./support.ts";

test("a crash at any commit leaves each request counted once, and the limit kept", async () => {
  const { states } = await crashAtEveryCommit(
    async ({ run, clock }) => {
      const sentAt = [];
      const models = scriptedModels(({ messages }) => {
        sentAt.push(clock.now());
        return messages.at(-1).role === "user" ? { ...calls("look"), usage: { input: 10 } } : spending(10);
      });
      const budget = { key: "acme", per: "month", tokens: 1e6 };
      const agent = { models, tools: [tool("look", () => "seen")], quotas: [rate(1), budget] };
      const used = await run(agent, async (harness) => {
        const prompt = async () => unwrap(await harness.prompt({ prompt: "Hi", operationId: "once" }));
        let outcome = await prompt();
        for (; outcome.kind === "suspended"; outcome = await prompt())
          await clock.advance(outcome.waits[0].until - clock.now());
        expect(outcome.kind).toBe("completed");
        return quotaUsage(harness.session, budget, { clock });
      });
      for (const [index, at] of sentAt.slice(1).entries())
        expect(at - sentAt[index]).toBeGreaterThanOrEqual(60_000);
      // A crash between a grant and its request leaves an estimate, since nobody can tell that it was not sent.
      const estimates = used.requests - sentAt.length;
      expect([0, 1]).toContain(estimates);
      if (estimates === 0) expect(used.tokens).toBe(10 * sentAt.length);
      else expect(used.tokens).toBeGreaterThan(1000);
    },
    { maxCrashes: 1 },
  );
  expect(states).toEqual(expect.arrayContaining(["assistant.retry_wait", "assistant.effect_pending"]));
});
