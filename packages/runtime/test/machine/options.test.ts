import { subagent } from "@keelson/runtime";
import { crashAtEveryCommit, scriptedModels } from "@keelson/runtime/testing";
import { memoryRepo } from "@keelson/session";
import { expect, test } from "vitest";
import { z } from "zod";
import { calls, history, tool, world } from "../support.ts";

const unknown = (name) => ({
  name: "InvalidInput",
  message: expect.stringContaining(`"${name}" is not an option`),
});
const pay = (more) => tool("pay", () => "Paid", more);

test.each([
  ["system", { system: "Never pay" }],
  ["needsApproval", { tools: [pay({ needsApproval: true })] }],
  ["max_tokens", { streamOptions: { max_tokens: 1 } }],
  ["skill", { resources: { skill: [] } }],
])("an agent with %s is refused", async (name, options) => {
  await expect(world().open([], options)).rejects.toMatchObject(unknown(name));
});

test.each([
  ["id", (harness) => harness.prompt({ prompt: "Go", id: "1" })],
  ["limit", (harness) => harness.accept({ kind: "prompt", prompt: "Go", limit: { maxTurns: 1 } })],
  ["from", (harness) => harness.continue({ from: null })],
  ["instructions", (harness) => harness.compact({ instructions: "Short" })],
  ["summary", (harness) => harness.navigateTree(null, { summary: true })],
  ["operationId", (harness) => harness.send("Go", { operationId: "1" })],
  ["message", (harness) => harness.deny("call", { message: "No" })],
])("a call with %s is refused, and writes nothing", async (name, call) => {
  const w = world();
  const { harness } = await w.open();
  const commits = w.commits.length;
  expect(await call(harness)).toMatchObject({ error: unknown(name) });
  expect(w.commits).toHaveLength(commits);
});

test.each([
  ["readonly", async () => (await memoryRepo()).open("s", { readonly: true })],
  ["sessionId", async () => (await memoryRepo()).create({ sessionId: "s" })],
  ["state", async () => (await memoryRepo()).list({ state: "pending" })],
  ["as", async () => (await memoryRepo()).fork("s", { as: "t" })],
  ["from", async () => (await world().open()).harness.lane("side", { from: null })],
  ["timeout", async () => (await world().open()).harness.drain({ timeout: 1 })],
  ["retry", () => subagent({ name: "a", description: "", systemPrompt: "", retry: {} })],
  ["strict", () => scriptedModels([], { strict: false })],
  ["crashes", () => crashAtEveryCommit(() => {}, { crashes: 1 })],
])("%s is thrown out where it is no option", async (name, call) => {
  await expect((async () => call())()).rejects.toMatchObject(unknown(name));
});

test("a misspelt block stops the call too", async () => {
  const { harness } = await world().open([calls("pay"), "Done"], { tools: [pay()] });
  harness.hooks.on("before_tool", () => ({ blocked: "No" }));
  await harness.prompt("Go");
  expect((await history(harness))[2]).toMatch(/did not run.*blocked, because a check of it failed/);
});

test("an option that is undefined is left out, and a tool's class may have fields of its own", async () => {
  class Pay {
    name = "pay";
    description = "Pays";
    parameters = {};
    receipt = "Paid";
    execute() {
      return this.receipt;
    }
  }
  const { harness } = await world().open([calls("pay"), "Done"], { tools: [new Pay()], other: undefined });
  await harness.prompt("Go");
  expect((await history(harness))[2]).toBe("toolResult: Paid");
});

test.each([
  [{ cents: z.number() }, /"cents".*z\.object\(\)/],
  [{ type: "object", properties: { cents: z.number() } }, /"cents".*z\.object\(\)/],
  [{ cents: { type: "number" } }, /no "type"/],
  [{ type: { type: "string" }, description: { type: "string" } }, /no "type"/],
])("a schema that would check nothing is refused: case %#", async (schema, message) => {
  await expect(world().open([], { tools: [pay({ parameters: schema })] })).rejects.toThrow(message);
  const { harness } = await world().open();
  expect((await harness.prompt({ prompt: "Go", output: schema })).error.message).toMatch(message);
});
