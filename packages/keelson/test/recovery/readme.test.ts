import { execFile } from "node:child_process";
import { readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { LLMock } from "@copilotkit/aimock";
import { expect, onTestFinished, test } from "vitest";
import { tempDir } from "../support.ts";

const root = fileURLToPath(new URL("../../../..", import.meta.url));

/** Sends Anthropic's requests to the mock, and lets no other out. */
const REDIRECT = `
const { fetch } = globalThis;
globalThis.fetch = (url, init) => {
  const { origin, pathname } = new URL(url);
  if (origin !== "https://api.anthropic.com") throw new Error("Unexpected request to " + origin);
  return fetch(process.env.MOCK_URL + pathname, init);
};`;

test("the README's program completes as it is written, and a second run repeats nothing", async () => {
  const mock = new LLMock({ port: 0, host: "127.0.0.1" });
  mock.on({ hasToolResult: true }, { content: "Order 7 is refunded." });
  mock.onMessage("Refund order 7", { toolCalls: [{ name: "refund", arguments: '{"order":"7"}' }] });
  await mock.start();
  onTestFinished(() => mock.stop());

  const cwd = tempDir();
  const [, program] = /^```ts\n([\s\S]*?)^```/m.exec(readFileSync(join(root, "README.md"), "utf8"));
  writeFileSync(join(cwd, "agent.mjs"), program);
  writeFileSync(join(cwd, "redirect.mjs"), REDIRECT);
  symlinkSync(join(root, "node_modules"), join(cwd, "node_modules"));
  const env = { ANTHROPIC_API_KEY: "test-key", MOCK_URL: mock.url };
  const run = () =>
    promisify(execFile)(process.execPath, ["--import", "./redirect.mjs", "agent.mjs"], { cwd, env });

  expect([(await run()).stdout, (await run()).stdout]).toEqual(Array(2).fill("Order 7 is refunded.\n"));
  expect(readFileSync(join(cwd, "refunds.log"), "utf8")).toBe("7\n");
  expect(mock.getRequests().map(({ body }) => body.model)).toEqual(Array(2).fill("claude-sonnet-4-6"));
});
