import { subagent } from "@keelson/runtime";
import { scriptedModels } from "@keelson/runtime/testing";
import { messageText, unwrap } from "@keelson/session";
import { describe, expect, test } from "vitest";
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
  tool,
  world,
} from "../machine/support.ts";

const SECRET = "4242-4242";
const fail = () => {
  throw new Error("Broken");
};
const stored = async (w) => JSON.stringify(await records(w));
const HOOK_FAILED = { kind: "failed", error: { code: "hook_failed" } };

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
