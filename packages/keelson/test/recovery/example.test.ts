import { join } from "node:path";
import { getModel } from "@mariozechner/pi-ai";
import { AgentHarness, defineTool, messageText, sqliteRepo } from "keelson";
import { expect, onTestFinished, test, vi } from "vitest";
import { startModelServer } from "../../../../scripts/model-server.mjs";
import { tempDir } from "../support.ts";

test("the refund example runs with the default port, and running it again changes nothing", async () => {
  const replies = [{ toolCalls: [{ name: "refund", arguments: { order: "7" } }] }, "Refunded"];
  const server = await startModelServer((_, index) => replies[index]);
  onTestFinished(server.close);
  const path = join(tempDir(), "agent.db");
  const payments = { refund: vi.fn(async () => ({ status: "refunded" })) };

  async function example() {
    const refund = defineTool({
      name: "refund",
      description: "Refund an order",
      parameters: { type: "object", properties: { order: { type: "string" } }, required: ["order"] },
      replay: "safe",
      execute: (args, call) => payments.refund(args.order, { idempotencyKey: call.invocationId }),
    });

    const repo = await sqliteRepo(path);
    const session = await repo.open("ticket-42", { create: true });
    const { harness } = await AgentHarness.create({
      session,
      model: { ...getModel("anthropic", "claude-sonnet-4-6"), baseUrl: server.url },
      tools: [refund],
    });
    const result = await harness.prompt({ prompt: "Refund order 7", operationId: "message-1" });
    await harness.close();
    await repo.close();
    return result;
  }

  const result = await example();
  expect(result).toMatchObject({ ok: true, value: { kind: "completed", runId: "message-1" } });
  expect(messageText(result.value.finalMessage)).toBe("Refunded");
  expect(result.value.usage.cost.total).toBeGreaterThan(0);
  expect(await example()).toEqual(result);

  expect(payments.refund.mock.calls).toEqual([["7", { idempotencyKey: expect.any(String) }]]);
  expect(server.requests).toHaveLength(2);
  expect(server.requests[1].messages.at(-1).text).toBe('{"status":"refunded"}');
});
