// A hook that throws, answers wrongly or is abandoned stops what it guards.
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { AgentHarness, jsonlRepo, messageText, piModels, subagent, unwrap } from "keelson";
import { scriptedModels } from "keelson/testing";
import { describe, expect, onTestFinished, test } from "vitest";
import { startModelServer } from "../../../../scripts/model-server.mjs";
import {
  BACKENDS,
  calls,
  elapse,
  expectUsable,
  gate,
  history,
  never,
  nextEvent,
  records,
  requestText,
  results,
  tempDir,
  tool,
  world,
} from "../machine/support.ts";
import { record } from "../observe/helpers.ts";
import { hosting, send } from "../production/support.ts";

const SECRET = "4242-4242";
const fail = () => {
  throw new Error("Broken");
};
const handlerErrors = (events) => events.filter(({ type }) => type === "handler_error");
const stored = async (w) => JSON.stringify(await records(w));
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

test("a port that catches the failure of before_payload finds its signal fired", async () => {
  const scripted = scriptedModels(["Done"]);
  const aborted = [];
  const stream = async (request, ...rest) => {
    await request.onPayload({}).catch(() => aborted.push(request.signal.aborted));
    return scripted.stream(request, ...rest);
  };
  const { harness } = await world().open({ ...scripted, stream });
  harness.hooks.on("before_payload", fail);
  expect(unwrap(await harness.prompt("Go"))).toMatchObject(HOOK_FAILED);
  expect(aborted).toEqual([true]);
});

test("a prompt that before_run stopped is shown to it again by the next run", async () => {
  const { harness, models } = await world().open(() => "Done");
  await harness.prompt("Hello");
  harness.hooks.on("before_run", ({ prompt }) => {
    if (prompt.some((message) => messageText(message).includes(SECRET))) fail();
  });
  for (const start of [() => harness.prompt(SECRET), () => harness.continue(), () => harness.prompt("Well?")])
    expect(unwrap(await start())).toMatchObject(HOOK_FAILED);
  expect(models.requests).toHaveLength(1);
});

test("an answer may be a spread of its event", async () => {
  const { harness, models } = await world().open(["Done"]);
  harness.hooks.on("transform_context", (event) => ({ ...event, messages: ["Redacted"] }));
  expect(unwrap(await harness.prompt(SECRET)).kind).toBe("completed");
  expect(models.requests.map(requestText)).toEqual(["Redacted"]);
});

test("a poll whose before_request fails cancels the response at the provider", async () => {
  const w = world();
  const { harness, models } = await w.open([{ deferred: "job" }]);
  await harness.prompt("Go");
  harness.hooks.on("before_request", fail);
  expect(unwrap(await harness.resume())).toMatchObject(HOOK_FAILED);
  expect([models.polled, models.cancelled]).toMatchObject([[], [{ id: "job" }]]);
  await expectUsable(w);
});

describe.each(BACKENDS)("on %s", (backend) => {
  test.each([
    ["throws with the text in its error", ({ message }) => JSON.parse(messageText(message))],
    ["gives a message that is not valid", () => ({ message: { content: "Bare" } })],
    ["returns the bare message", ({ message }) => ({ ...message, content: [] })],
  ])("an after_response that %s stores the usage and no response, and runs no tool", async (_, handler) => {
    const w = world(backend);
    const ran = [];
    const reply = { text: SECRET, ...calls("t"), usage: { output: 7 } };
    const { harness } = await w.open([reply], { tools: [tool("t", () => ran.push("t"))] });
    harness.hooks.on("after_response", handler);
    const outcome = unwrap(await harness.prompt("Go"));
    expect(outcome).toMatchObject({ ...HOOK_FAILED, usage: { output: 7 } });
    expect(await harness.getUsage()).toMatchObject([{ source: "assistant", usage: { output: 7 } }]);
    expect([await history(harness), ran]).toEqual([["user: Go"], []]);
    expect(JSON.stringify(w.commits)).not.toContain(SECRET);
    await expectUsable(w);
  });

  test.each([
    ["throws with the text in its error", ({ result }) => JSON.parse(messageText(result))],
    [
      "assigns to the frozen text",
      ({ result }) => {
        result.content[0].text = "Redacted";
      },
    ],
    ["returns bare text", () => "Redacted"],
    ["forgets to return the content", () => ({ content: undefined })],
    ["returns its event with another result", (event) => ({ ...event, result: { content: "Redacted" } })],
    ["gives content that is not valid", () => ({ content: { text: "Redacted" } })],
  ])("an after_tool that %s withholds the result, and keeps its spend", async (_, handler) => {
    const w = world(backend);
    const result = { content: SECRET, details: { card: SECRET }, usage: { cost: { total: 2 } } };
    const { harness, models } = await w.open([calls("t"), "Done"], { tools: [tool("t", () => result)] });
    harness.hooks.on("after_tool", handler);
    expect(unwrap(await harness.prompt("Go"))).toMatchObject({
      kind: "completed",
      usage: { cost: { total: 2 } },
    });
    expect(requestText(models.requests[1])).toMatch(/did run, but its result was withheld/);
    expect(JSON.stringify([w.commits, models.requests])).not.toContain(SECRET);
  });

  test.each(["after_response", "after_tool"])("an abandoned %s stores nothing unchecked", async (name) => {
    const w = world(backend);
    const reply = { text: name === "after_response" ? SECRET : "", ...calls("t") };
    const { harness } = await w.open([reply], { tools: [tool("t", () => SECRET)] });
    const entered = gate();
    harness.hooks.on(name, () => new Promise(() => entered.resolve()));
    const run = harness.prompt({ prompt: "Go", operationId: "op" });
    await entered;
    await harness.requestAbort("op");
    await elapse(w, 5000);
    expect(unwrap(await run).kind).toBe("aborted");
    expect(JSON.stringify(w.commits)).not.toContain(SECRET);
    await expectUsable(w);
  });

  describe("a checkpoint of a call whose outcome is lost", () => {
    const redact = ({ result }) => ({
      content: messageText(result).replace(SECRET, "XXXX"),
      details: undefined,
    });
    const execute = (_, call) => {
      call.update({ content: `Charged ${SECRET}`, details: SECRET }, { checkpoint: true });
      return never();
    };
    const tools = [tool("t", execute)];

    async function crashed() {
      const w = world(backend);
      const { harness } = await w.open([calls("t")], { tools });
      harness.hooks.on("after_tool", redact);
      const updated = nextEvent(harness, "tool_update");
      void harness.prompt({ prompt: "Go", operationId: "op" });
      await updated;
      await harness.setSessionName("Behind the checkpoint");
      return w;
    }

    test.each([
      ["passes after_tool", redact, "resume", /unknown.*Charged XXXX/s],
      ["passes after_tool when the run is aborted", redact, "abort", /unknown.*Charged XXXX/s],
      ["is left out if after_tool fails", fail, "resume", /unknown.*repeat it\.$/s],
      ["is left out by a process that lacks the hook", undefined, "abort", /unknown.*repeat it\.$/s],
    ])("%s", async (_, handler, next, text) => {
      const w = await crashed();
      const { harness } = await w.open(["Done"], { tools });
      if (handler) harness.hooks.on("after_tool", handler);
      unwrap(await harness[next]());
      expect((await results(harness)).map(messageText)).toEqual([expect.stringMatching(text)]);
      expect(await stored(w)).not.toContain(SECRET);
    });

    test("cannot hold up an abort that an earlier process stored", async () => {
      const w = await crashed();
      await (await w.open([], { tools })).harness.requestAbort("op");
      const { harness } = await w.open([], { tools });
      harness.hooks.on("after_tool", never);
      const resumed = harness.resume();
      await elapse(w, 5000);
      expect(unwrap(await resumed).kind).toBe("aborted");
      expect(await stored(w)).not.toContain(SECRET);
    });

    test("passes after_tool after a timeout too", async () => {
      const w = world(backend);
      const { harness, models } = await w.open([calls("t"), "Done"], {
        tools: [tool("t", execute, { timeoutMs: 10 })],
      });
      harness.hooks.on("after_tool", redact);
      const run = harness.prompt("Go");
      await elapse(w, 10);
      await elapse(w, 5000);
      await run;
      expect(requestText(models.requests[1])).toMatch(/timed out.*Charged XXXX/s);
    });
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
    await clock.advance(100);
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

test("frames from before a deploy added after_response do not enter the history", async () => {
  const w = world();
  let { harness } = await w.open([{ text: SECRET, hang: true }], { retry: { baseDelayMs: 0 } });
  const streamed = nextEvent(harness, "message_update");
  void harness.prompt("Go");
  await streamed;
  await w.clock.advance(50);
  expect(await stored(w)).toContain(SECRET);
  ({ harness } = await w.open(["Done"]));
  harness.hooks.on("after_response", () => {});
  expect(unwrap(await harness.resume()).kind).toBe("completed");
  expect(await stored(w)).not.toContain(SECRET);
});

test.each([fail, () => false])(
  "a before_run_end that fails does not let the run complete",
  async (handler) => {
    const w = world();
    const { harness } = await w.open(["Done"]);
    harness.hooks.on("before_run_end", handler);
    expect(unwrap(await harness.prompt("Go"))).toMatchObject(HOOK_FAILED);
    await expectUsable(w);
  },
);

test.each([() => false, () => "Not today", () => ({ args: null })])(
  "a before_tool that answers wrongly blocks the call: %s",
  async (handler) => {
    const ran = [];
    const { harness } = await world().open([calls("t"), "Done"], { tools: [tool("t", () => ran.push("t"))] });
    harness.hooks.on("before_tool", handler);
    await harness.prompt("Go");
    expect([(await history(harness))[2], ran]).toEqual([expect.stringMatching(/did not run.*blocked/), []]);
  },
);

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

test("the error of a subagent's hook does not reach its parent's model", async () => {
  const helper = subagent({ name: "helper", description: "Helps", systemPrompt: "Help" });
  const script = [{ toolCalls: [{ name: "helper", args: { task: "Look" } }] }, "Done"];
  const { harness, models } = await world().open(script, { tools: [helper] });
  harness.hooks.on("transform_context", ({ lane }) => {
    if (lane !== "main") throw new Error(`Cannot redact ${SECRET}`);
  });
  await harness.prompt("Go");
  expect(requestText(models.requests[1])).toMatch(/did not finish: it failed with hook_failed\.$/);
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
