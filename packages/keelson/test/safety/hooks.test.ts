// A hook that fails stops what it guards on the wire, in a file and under a host too.
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { AgentHarness, jsonlRepo, messageText, piModels, unwrap } from "keelson";
import { scriptedModels } from "keelson/testing";
import { describe, expect, onTestFinished, test } from "vitest";
import { startModelServer } from "../../../../scripts/model-server.mjs";
import { hosting, send } from "../../../host/test/support.ts";
import { expectUsable, history, tempDir, tool, world } from "../../../runtime/test/machine/support.ts";
import { record } from "../../../runtime/test/observe/helpers.ts";

const SECRET = "4242-4242";
const fail = () => {
  throw new Error("Broken");
};
const handlerErrors = (events) => events.filter(({ type }) => type === "handler_error");
const HOOK_FAILED = { kind: "failed", error: { code: "hook_failed" } };

async function overLoopback(format, reply) {
  const server = await startModelServer(reply);
  onTestFinished(server.close);
  return { server, options: { model: server.model(format), models: piModels() } };
}

describe.each(["openai", "anthropic"])("before a request in %s's format", (format) => {
  test.each([
    ["before_run", "throws", fail],
    ["before_run", "gives a message that is not valid", () => ({ messages: [{ role: "system" }] })],
    ["transform_context", "throws", fail],
    [
      "transform_context",
      "assigns to the frozen text",
      ({ messages }) => {
        messages[0].content[0].text = "Redacted";
      },
    ],
    ["transform_context", "returns the bare messages", () => ["Redacted"]],
    ["transform_context", "misspells its field", () => ({ message: ["Redacted"] })],
    ["transform_context", "gives null for the messages", () => ({ messages: null })],
    ["transform_context", "gives a number for the prompt", () => ({ systemPrompt: 7 })],
    ["transform_context", "forgets to return the messages", () => ({ messages: undefined })],
    ["before_request", "throws", fail],
    [
      "before_request",
      "gives headers that JSON empties",
      () => ({ streamOptions: { headers: new Headers({ a: "b" }) } }),
    ],
    ["before_request", "misspells an option", () => ({ streamOptions: { header: {} } })],
    ["before_payload", "throws", fail],
    ["before_payload", "returns the bare payload", ({ payload }) => ({ ...payload, messages: [] })],
    ["before_payload", "gives an empty payload", () => ({ payload: null })],
  ])("a %s that %s sends nothing, and the run can go on once it is mended", async (name, _, handler) => {
    const { server, options } = await overLoopback(format, () => "Done");
    const w = world();
    const { harness } = await w.open([], options);
    const events = record(harness);
    const remove = harness.hooks.on(name, handler);
    let later = 0;
    harness.hooks.on(name, () => void later++);

    const outcome = unwrap(await harness.prompt(`Card ${SECRET}`));
    expect(outcome).toMatchObject(HOOK_FAILED);
    expect(outcome.error.message).toContain(name);
    expect([server.requests, later]).toEqual([[], 0]);
    expect(handlerErrors(events)).toMatchObject([{ handler: name, lane: "main", runId: outcome.runId }]);

    remove();
    expect(unwrap(await harness.continue()).kind).toBe("completed");
    expect(await history(harness)).toEqual([`user: Card ${SECRET}`, "assistant: Done"]);
    await expectUsable(w);
  });
});

test("text that after_response has yet to pass reaches no watcher, listener or file", async () => {
  const directory = tempDir();
  const repo = await jsonlRepo(directory);
  onTestFinished(() => repo.close());
  const { clock } = world();
  async function* text() {
    yield SECRET;
    // Past the time at which frames are stored.
    await clock.advance(1000);
  }
  const models = scriptedModels([{ text: text() }]);
  const { harness } = await AgentHarness.create({ session: await repo.create(), models, clock });
  const events = record(harness);
  const during = [];
  harness.hooks.on("after_response", async ({ message }) => {
    during.push((await harness.watch()).snapshot);
    return { message: { ...message, content: [{ type: "text", text: "XXXX" }] } };
  });
  expect(messageText(unwrap(await harness.prompt("Go")).finalMessage)).toBe("XXXX");
  const [file] = readdirSync(directory).filter((name) => name.endsWith(".jsonl"));
  const seen = JSON.stringify([events, during]) + readFileSync(join(directory, file), "utf8");
  expect(seen).toContain("XXXX");
  expect(seen).not.toContain(SECRET);
});

describe.each([
  ["before_compaction", (harness) => harness.compact()],
  ["before_navigation", (harness) => harness.navigateTree(null, { summarize: true })],
])("the summary of %s", (own, start) => {
  test.each([
    [own, fail, "summary_failed"],
    [own, () => ({ summary: " " }), "summary_failed"],
    [own, () => "A bare summary", "summary_failed"],
    ["transform_context", fail, "hook_failed"],
    ["before_request", fail, "hook_failed"],
    ["before_payload", fail, "hook_failed"],
  ])("fails when %s does, and nothing is sent", async (name, handler, code) => {
    const { server, options } = await overLoopback("openai", () => "Done");
    const w = world();
    const { harness } = await w.open([], options);
    const { tipId } = unwrap(await harness.prompt(SECRET));
    harness.hooks.on(name, handler);
    expect(unwrap(await start(harness))).toMatchObject({ kind: "failed", error: { code }, tipId });
    expect(server.requests).toHaveLength(1);
    await expectUsable(w);
  });
});

test.each(["transform_context", "after_response", "after_tool", "before_tool"])(
  "a host tells onError of a failed %s",
  async (name) => {
    const site = await hosting();
    const host = site.start({
      options: { tools: [tool("t", () => "Ran")] },
      onOpen: (harness) => harness.hooks.on(name, fail),
    });
    await (await send(host, "s", "call t")).answer();
    expect(site.errors).toMatchObject([
      {
        sessionId: "s",
        error: { name: "HookFailed", hook: name, message: `The ${name} hook failed: Broken` },
      },
    ]);
  },
);
