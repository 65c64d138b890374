import { scriptedModels } from "@keelson/runtime/testing";
import { unwrap } from "@keelson/session";
import { describe, expect, test } from "vitest";
import { z } from "zod";
import { BACKENDS, calls, lastText, nextEvent, tool, world } from "../support.ts";

const looping = () => ({ ...calls("work"), usage: { input: 100, cost: { total: 0.25 } } });
const tools = [tool("work", () => "worked")];

describe.each(BACKENDS)("limits on %s", (backend) => {
  test.each([{ maxTurns: 4 }, { maxTokens: 400 }, { maxCostUsd: 1 }])(
    "a request's %o holds through a restart with other options, and the next prompt starts afresh",
    async (limits) => {
      const site = world(backend);
      const first = await site.open(looping, { tools });
      const second = nextEvent(first.harness, "turn_end", () => first.models.requests.length === 2);
      first.harness.hooks.on("before_request", () =>
        first.models.requests.length === 2 ? new Promise(() => {}) : undefined,
      );
      void first.harness.prompt({ prompt: "go", limits });
      await second;
      const { harness, models } = await site.open(looping, { tools, limits: { maxTurns: 9 } });
      expect(unwrap(await harness.resume())).toMatchObject({
        kind: "failed",
        error: { code: "limit_reached" },
      });
      expect(models.requests).toHaveLength(2);
      unwrap(await harness.prompt("go on"));
      expect(models.requests).toHaveLength(11);
    },
  );

  test("a tool's spend and a failed request's count too", async () => {
    const usage = { cost: { total: 0.5 } };
    const spend = tool("spend", (_, call) => call.recordUsage(usage));
    const script = [calls("spend"), { usage, error: { message: "busy", retryable: true } }, "too late"];
    const options = { tools: [spend], limits: { maxCostUsd: 1 }, retry: { baseDelayMs: 0 } };
    const { harness } = await world(backend).open(script, options);
    expect(unwrap(await harness.prompt("go")).error.code).toBe("limit_reached");
  });

  test("a request's limit leaves the harness's others in force, and a bad one is refused", async () => {
    const { harness, models } = await world(backend).open(looping, { tools, limits: { maxCostUsd: 0.5 } });
    for (const limits of [{ maxTurns: -1 }, { maxCostUsd: Number.NaN }, { maxCost: 1 }]) {
      expect((await harness.prompt({ prompt: "go", limits })).error?.name).toBe("InvalidInput");
    }
    unwrap(await harness.prompt({ prompt: "go", limits: { maxTurns: 50, maxCostUsd: undefined } }));
    expect(models.requests).toHaveLength(2);
  });
});

describe.each(BACKENDS)("typed output on %s", (backend) => {
  const output = z.object({
    n: z.number().refine((n) => n % 2 === 0, "must be even"),
    unit: z.string().default("m"),
  });

  test("reminds the model of what is wrong, and gives the parsed value", async () => {
    const { harness, models } = await world(backend).open(["two", '{"n":1}', '```json\n{"n":2}\n```']);
    const request = { prompt: "n?", output, operationId: "n" };
    expect(unwrap(await harness.prompt(request)).output).toEqual({ n: 2, unit: "m" });
    expect(lastText(models.requests[2])).toMatch(/must be even/);
    expect(unwrap(await harness.prompt(request)).output).toEqual({ n: 2, unit: "m" });
  });

  test("checks a resumed run against the stored schema, and counts reminders through a restart", async () => {
    const site = world(backend);
    const first = await site.open(['{"n":"two"}', { hang: true }]);
    const again = nextEvent(first.harness, "turn_start", () => first.models.requests.length === 1);
    void first.harness.prompt({ prompt: "n?", output });
    await again;
    const { harness, models } = await site.open(() => "{}", { retry: { baseDelayMs: 0 } });
    const resumed = harness.resume();
    await nextEvent(harness, "retry_scheduled");
    await site.clock.advance(1000);
    await site.clock.advance(1000);
    expect(unwrap(await resumed)).toMatchObject({ kind: "failed", error: { code: "invalid_output" } });
    expect(models.requests).toHaveLength(2);
  });

  test("still asks for it after a tool that ends the run", async () => {
    const end = tool("end", () => ({ content: "bye", terminate: true }));
    const { harness } = await world(backend).open([calls("end"), '{"n":4}'], { tools: [end] });
    expect(unwrap(await harness.prompt({ prompt: "n?", output })).output.n).toBe(4);
  });
});

describe("a request that passes a cap and brings no answer is the last", () => {
  const [usage, limits] = [{ input: 500 }, { maxTokens: 400 }];

  test("if it overflows, no summary is asked for", async () => {
    const { harness, models } = await world().open([
      { error: { message: "Too long", overflow: true }, usage },
    ]);
    expect(unwrap(await harness.prompt({ prompt: "Go", limits })).error.code).toBe("limit_reached");
    expect(models.requests).toHaveLength(1);
  });

  test("if it is deferred, a port that cannot poll does not ask afresh", async () => {
    const site = world();
    const first = await site.open([{ deferred: "job", usage }], { streamOptions: { deferred: true } });
    expect(unwrap(await first.harness.prompt({ prompt: "Go", limits })).reason).toBe("deferred");
    const { harness, models } = await site.open({ ...scriptedModels(["Done"]), poll: undefined });
    expect(unwrap(await harness.resume()).error.code).toBe("limit_reached");
    expect(models.requests).toHaveLength(0);
  });
});
