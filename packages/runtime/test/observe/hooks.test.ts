import { scriptedModels } from "@keelson/runtime/testing";
import { messageText, unwrap } from "@keelson/session";
import { describe, expect, test } from "vitest";
import { BACKENDS, calls, gate, history, lines, nextEvent, tool, world } from "../support.ts";
import { HOOKS, holdCommit, recordHooks, settle, snapshotOf, withPayload } from "./helpers.ts";

const fail = () => {
  throw new Error("Broken");
};
const echo = tool("echo", (args) => args);

describe.each(BACKENDS)("hooks on %s", (backend) => {
  test("all eleven run, in this order, and each is told its lane and run", async () => {
    const models = withPayload(scriptedModels([calls("echo"), "Done", "Notes", "Left"]));
    const { harness } = await world(backend).open(models, { tools: [echo] });
    const ran = [];
    for (const name of HOOKS)
      harness.hooks.on(name, ({ lane, runId }) => void ran.push(`${lane} ${runId} ${name}`));
    const lane = await harness.lane("side");
    await lane.prompt({ prompt: "Go", operationId: "r" });
    await lane.compact({ operationId: "c" });
    await lane.appendMessage("More to summarise");
    await lane.navigateTree(null, { summarize: true, operationId: "n" });
    const request = ["before_request", "before_payload"];
    const turn = ["transform_context", ...request, "after_response"];
    const expected = {
      r: ["before_drive", "before_run", ...turn, "before_tool", "after_tool", ...turn, "before_run_end"],
      c: ["before_drive", "before_compaction", "transform_context", ...request],
      n: ["before_drive", "before_navigation", "transform_context", ...request],
    };
    expect(ran).toEqual(
      Object.entries(expected).flatMap(([id, names]) => names.map((name) => `side ${id} ${name}`)),
    );
  });

  test("before_drive runs once for each drive, and not for a caller that joins", async () => {
    const slow = gate();
    const tools = [tool("gated", () => slow, { approval: true })];
    const { harness } = await world(backend).open([calls("gated"), "Done"], { tools });
    const seen = [];
    harness.hooks.on("before_drive", ({ operation }) => void seen.push(operation));
    const { approvals } = unwrap(await harness.prompt("Go"));
    await harness.approve(approvals[0].invocationId);
    const started = nextEvent(harness, "tool_start");
    const first = harness.resume();
    await started;
    const joined = harness.resume();
    await settle();
    slow.resolve("Done");
    expect(await joined).toStrictEqual(await first);
    expect(seen).toEqual(["run", "run"]);
  });

  test("a throw in before_drive rejects that drive, writes nothing and faults nothing", async () => {
    const w = world(backend);
    const { harness } = await w.open(["Done"]);
    const remove = harness.hooks.on("before_drive", fail);
    const ran = recordHooks(harness);
    await harness.accept({ kind: "prompt", prompt: "Go" });
    w.log = [];
    await expect(harness.resume()).rejects.toThrow("Broken");
    expect([w.commits, ran]).toEqual([[], []]);
    expect((await harness.inspectExecution()).operation.status).toBe("resumable");
    remove();
    expect(unwrap(await harness.resume()).kind).toBe("completed");
  });

  test("a run that is aborted while starting runs no hook", async () => {
    const { harness } = await world(backend).open();
    const ran = recordHooks(harness);
    await harness.requestAbort(unwrap(await harness.accept({ kind: "prompt", prompt: "Go" })).operationId);
    expect(unwrap(await harness.resume()).kind).toBe("aborted");
    expect(ran).toEqual([]);
  });

  test("before_run sees only the prompt, and its messages are stored once, crash or not", async () => {
    const w = world(backend);
    const resources = { promptTemplates: [{ name: "t", content: "T" }] };
    const seen = [];
    const attach = async (script) => {
      const opened = await w.open(script, { resources });
      opened.harness.hooks.on("before_run", (event) => {
        seen.push([lines(event.prompt), event.resources]);
        return { messages: ["First"] };
      });
      opened.harness.hooks.on("before_run", () => ({ messages: ["Second"] }));
      return opened.harness;
    };
    let harness = await attach([]);
    await harness.nextRun("Queued");
    await harness.accept({ kind: "prompt", prompt: "Go" });
    const commit = holdCommit(w);
    const crashed = harness.resume().catch((error) => error.name);
    await commit.reached;
    commit.fail(new Error("Power cut"));
    expect(await crashed).toBe("HarnessFault");

    harness = await attach([{ hang: true }]);
    const asked = nextEvent(harness, "turn_start");
    void harness.resume();
    await asked;

    harness = await attach([]);
    await harness.drive({ operationId: (await harness.inspectExecution()).operation.id });
    expect(seen).toEqual(Array(2).fill([["user: Go"], resources]));
    expect((await history(harness)).slice(0, -1)).toEqual([
      "user: Queued",
      "user: Go",
      "user: First",
      "user: Second",
    ]);
  });

  test("transform_context is chained, changes only the request, and cannot make it invalid", async () => {
    const { harness, models } = await world(backend).open([calls("echo"), "Done"], {
      tools: [echo],
      systemPrompt: "S",
    });
    harness.hooks.on("transform_context", ({ messages, systemPrompt }) => ({
      messages: [...messages.filter(({ role }) => role !== "assistant"), "Note"],
      systemPrompt: `${systemPrompt}1`,
    }));
    harness.hooks.on("transform_context", ({ systemPrompt }) => ({ systemPrompt: `${systemPrompt}2` }));
    expect(unwrap(await harness.prompt("Go")).kind).toBe("completed");
    const sent = models.requests.map(({ systemPrompt, messages }) => [systemPrompt, ...lines(messages)]);
    expect(sent).toEqual(Array(2).fill(["S12", "user: Go", "user: Note"]));
    expect(await history(harness)).toEqual(["user: Go", "assistant: ", "toolResult: {}", "assistant: Done"]);
  });

  test("before_request, before_payload and after_response are chained, and only the response is stored", async () => {
    const w = world(backend);
    const models = withPayload(scriptedModels(["Raw"]));
    const { harness } = await w.open(models, { streamOptions: { temperature: 1 } });
    for (const mark of [1, 2]) {
      harness.hooks.on("before_request", ({ streamOptions }) => ({
        streamOptions: { temperature: streamOptions.temperature * 10 + mark, headers: { key: "secret" } },
      }));
      harness.hooks.on("before_payload", ({ payload }) => ({ payload: { [mark]: payload } }));
      harness.hooks.on("after_response", ({ message }) => ({
        message: { ...message, content: [{ type: "text", text: messageText(message) + mark }] },
      }));
    }
    expect(messageText(unwrap(await harness.prompt("Go")).finalMessage)).toBe("Raw12");
    expect(models.requests[0].options).toEqual({ temperature: 112, headers: { key: "secret" } });
    expect(models.sent).toEqual([{ 2: { 1: { wire: true } } }]);
    expect(JSON.stringify(w.commits)).not.toMatch(/secret|wire|"Raw"/);
  });

  test("what transform_context hides from a turn is hidden from a summary too", async () => {
    const { harness, models } = await world(backend).open(["Done", "Notes"]);
    const purposes = [];
    harness.hooks.on("transform_context", ({ messages, purpose }) => {
      purposes.push(purpose);
      return { messages: messages.map((message) => (message.role === "user" ? "Hidden" : message)) };
    });
    await harness.prompt("Card 4242");
    await harness.compact();
    expect(purposes).toEqual(["turn", "compaction"]);
    const sent = models.requests.map(({ messages }) => lines(messages).join());
    expect(sent.map((text) => text.match(/Hidden|4242/g))).toEqual([["Hidden"], ["Hidden"]]);
  });

  test("after_response cannot change what a request cost", async () => {
    const { harness } = await world(backend).open([{ text: "Raw", usage: { output: 7 } }]);
    harness.hooks.on("after_response", ({ message }) => ({ message: { ...message, usage: undefined } }));
    expect(unwrap(await harness.prompt("Go")).usage.output).toBe(7);
  });

  test("before_tool and after_tool are chained, and rewritten arguments are kept on the result", async () => {
    const { harness } = await world(backend).open([calls("echo"), "Done"], { tools: [echo] });
    harness.hooks.on("before_tool", () => ({ args: { a: 1 } }));
    harness.hooks.on("before_tool", ({ args }) => ({ args: { ...args, b: 2 } }));
    harness.hooks.on("after_tool", ({ args, result }) => ({
      content: `${result.content[0].text}!`,
      details: args,
    }));
    harness.hooks.on("after_tool", () => ({ isError: true, terminate: true }));
    await harness.prompt("Go");
    const args = { a: 1, b: 2 };
    expect((await snapshotOf(harness)).transcript.at(-1)).toMatchObject({
      args,
      message: { content: [{ text: '{"a":1,"b":2}!' }], details: args, isError: true },
    });
  });

  test.each([
    ["a block", () => ({ block: "Not today" }), /blocked: Not today/],
    ["a block with no reason", () => ({ block: "" }), /blocked/],
    ["a throw", fail, /blocked, because a check of it failed\.$/],
  ])("%s in before_tool stops the call, and no later handler can lift it", async (_, handler, text) => {
    const ran = [];
    const { harness } = await world(backend).open([calls("t"), "Done"], {
      tools: [tool("t", () => ran.push("t"))],
    });
    harness.hooks.on("before_tool", handler);
    harness.hooks.on("before_tool", () => ({ args: {}, block: undefined }));
    harness.hooks.on("after_tool", () => void ran.push("after_tool"));
    expect(unwrap(await harness.prompt("Go")).kind).toBe("completed");
    expect((await history(harness))[2]).toMatch(text);
    expect(ran).toEqual([]);
  });

  test.each([
    ["before_compaction", (harness) => harness.compact(), { reason: "manual" }],
    ["before_navigation", (harness) => harness.navigateTree(null, { summarize: true }), { targetId: null }],
  ])("in %s the first refusal or summary wins, and the model is not asked", async (name, start, told) => {
    const { harness, models } = await world(backend).open(["Done"]);
    const { tipId } = unwrap(await harness.prompt("Go"));
    const seen = [];
    harness.hooks.on(name, (event) => void seen.push(event));
    const remove = harness.hooks.on(name, () => ({ decline: true }));
    harness.hooks.on(name, () => ({ summary: "Mine" }));
    harness.hooks.on(name, () => ({ summary: "Too late" }));
    expect(unwrap(await start(harness))).toMatchObject({ kind: "declined", tipId });
    remove();
    expect(unwrap(await start(harness)).kind).toBe("completed");
    expect((await snapshotOf(harness)).transcript).toMatchObject([{ summary: "Mine" }]);
    expect(seen).toMatchObject([told, told]);
    expect(lines(seen[0].messages)).toEqual(["user: Go", "assistant: Done"]);
    expect(models.requests).toHaveLength(1);
  });

  test("every handler's follow-ups from before_run_end are placed", async () => {
    const { harness } = await world(backend).open(["Draft", "Final"]);
    for (const text of ["Check", "Shorten"]) {
      harness.hooks.on("before_run_end", ({ finalMessage }) => ({
        messages: messageText(finalMessage) === "Draft" ? [text] : [],
      }));
    }
    await harness.prompt("Go");
    expect(await history(harness)).toEqual([
      "user: Go",
      "assistant: Draft",
      "user: Check",
      "user: Shorten",
      "assistant: Final",
    ]);
  });

  test("a hook holds no lock: other lanes and its own inbox go on", async () => {
    const { harness } = await world(backend).open(() => "Done");
    const other = await harness.lane("other");
    harness.hooks.on("before_run", async ({ lane }) => {
      if (lane !== "main") return;
      unwrap(await harness.steer("Steered"));
      return { messages: [`Other ${unwrap(await other.prompt("Aside")).kind}`] };
    });
    await harness.prompt("Go");
    expect(await history(harness)).toEqual([
      "user: Go",
      "user: Other completed",
      "user: Steered",
      "assistant: Done",
    ]);
  });

  test.each([
    "before_drive",
    "before_run",
    "before_request",
    "after_response",
    "before_tool",
    "after_tool",
    "before_run_end",
  ])("an abort signals a stuck %s, and abandons it after the grace", async (name) => {
    const w = world(backend);
    const { harness } = await w.open([calls("echo"), "Done"], { tools: [echo] });
    const entered = gate();
    harness.hooks.on(name, ({ signal }) => new Promise(() => entered.resolve(signal)));
    const run = harness.prompt({ prompt: "Go", operationId: "op" });
    const signal = await entered;
    await harness.requestAbort("op");
    expect(signal.reason.name).toBe("RunAborted");
    await w.clock.advance(5000);
    expect(unwrap(await run).kind).toBe("aborted");
  });
});

test("a misspelt hook or event, or a missing function, is refused", async () => {
  const { harness } = await world().open();
  expect(() => harness.hooks.on("before_resume", () => {})).toThrow(/no hook before_resume/);
  expect(() => harness.events.on("run_ended", () => {})).toThrow(/no event run_ended/);
  expect(() => harness.hooks.on("before_run")).toThrow(/function/);
  expect(() => harness.events.on("run_end")).toThrow(/function/);
});
