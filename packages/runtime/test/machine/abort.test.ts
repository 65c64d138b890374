import { scriptedModels } from "@keelson/runtime/testing";
import { messageText, unwrap, withAbortSignal } from "@keelson/session";
import { describe, expect, test } from "vitest";
import {
  BACKENDS,
  calls,
  elapse,
  expectUsable,
  gate,
  heldTool,
  history,
  lines,
  never,
  nextEvent,
  results,
  tool,
  world,
} from "./support.ts";

const GRACE_MS = 5000;
const stopsWhenTold = (_, { signal }) =>
  new Promise((_resolve, reject) => signal.addEventListener("abort", () => reject(signal.reason)));

describe.each(BACKENDS)("abort on %s", (backend) => {
  test("is fenced by id, so a late abort of one run spares the next", async () => {
    const slow = heldTool("slow");
    const { harness } = await world(backend).open(["A", calls("slow"), "B"], { tools: [slow.tool] });
    await harness.prompt({ prompt: "First", operationId: "a" });
    const run = harness.prompt({ prompt: "Second", operationId: "b" });
    const { signal } = await slow.started;

    expect((await harness.requestAbort("a")).error.name).toBe("OperationMismatch");
    expect(signal.aborted).toBe(false);
    slow.result.resolve("Slow");
    expect(unwrap(await run).kind).toBe("completed");
  });

  test("reaches a prompt that was made in the same tick", async () => {
    const { harness, models } = await world(backend).open(["Done"]);
    const [run, abort] = await Promise.all([harness.prompt("Go"), harness.abort()]);
    expect(unwrap(run).kind).toBe("aborted");
    expect(abort).toEqual(run);
    expect(models.requests).toEqual([]);
  });

  test("keeps the text that had streamed", async () => {
    const w = world(backend);
    const { harness } = await w.open([{ text: ["one", " two"], hang: true }]);
    void harness.prompt("Go");
    await nextEvent(harness, "message_update", ({ frame }) => frame.delta === " two");
    await harness.abort();

    const [{ message }] = await (await w.open()).harness.findEntries();
    expect([messageText(message), message.stopReason]).toEqual(["one two", "aborted"]);
  });

  test("leaves a call that was streaming out of the next request", async () => {
    const pay = heldTool("pay");
    const { harness, models } = await world(backend).open([{ ...calls("pay"), hang: true }, "Done"], {
      tools: [pay.tool],
    });
    void harness.prompt("Go");
    await nextEvent(harness, "message_update", ({ frame }) => frame.type === "toolcall_delta");
    await harness.abort();
    await harness.prompt("Again");

    expect(pay.runs).toBe(0);
    expect(lines(models.requests[1].messages)).toEqual(["user: Go", "user: Again"]);
  });

  test("gives up on a tool that ignores its signal, and drops all that it does later", async () => {
    const w = world(backend);
    const deaf = heldTool("deaf");
    const later = heldTool("later");
    const { harness } = await w.open([calls("deaf", "later")], {
      tools: [deaf.tool, later.tool],
      toolExecution: "sequential",
    });
    void harness.prompt("Go");
    const call = await deaf.started;
    call.update("Step 3 of 9", { checkpoint: true });
    const abort = harness.abort();
    await elapse(w, GRACE_MS);
    expect(unwrap(await abort).kind).toBe("aborted");

    const commits = w.commits.length;
    call.update("Step 4 of 9", { checkpoint: true });
    await expect(call.recordUsage({ input: 1 })).rejects.toMatchObject({ name: "InvocationEnded" });
    deaf.result.resolve("Late");
    await w.clock.advance(0);
    expect(w.commits).toHaveLength(commits);
    expect((await results(harness)).map(messageText)).toEqual([
      expect.stringMatching(/outcome of this call is unknown.*Step 3 of 9$/s),
      expect.stringMatching(/did not run/),
    ]);
    expect(later.runs).toBe(0);
    await expectUsable(w);
  });

  test("gives up on a port that ignores its signal", async () => {
    const w = world(backend);
    const stream = (_request, onFrame) => {
      onFrame({ type: "text_delta", contentIndex: 0, delta: "one" });
      return never();
    };
    const { harness } = await w.open({ ...scriptedModels([]), stream });
    void harness.prompt("Go");
    await nextEvent(harness, "message_update");
    const abort = harness.abort();
    await elapse(w, GRACE_MS);

    expect(unwrap(await abort).kind).toBe("aborted");
    expect(await history(harness)).toEqual(["user: Go", "assistant: one"]);
    await expectUsable(w);
  });

  const prompt = (harness) => harness.prompt("Go");
  const hook = (name, start = prompt) => [name, (stuck) => ({ hook: [name, stuck], start })];
  test.each([
    hook("before_drive"),
    hook("before_run"),
    hook("transform_context"),
    hook("before_request"),
    hook("after_response"),
    hook("before_tool"),
    hook("after_tool"),
    hook("before_run_end"),
    hook("before_compaction", (harness) => harness.compact()),
    hook("before_navigation", (harness) => harness.navigateTree(null, { summarize: true })),
    ["systemPrompt", (stuck) => ({ options: { systemPrompt: stuck } })],
    ["toolContext", (stuck) => ({ options: { toolContext: stuck } })],
    ["toProviderMessages", (stuck) => ({ options: { toProviderMessages: stuck } })],
  ])("signals a stuck %s, and abandons it after the grace", async (_, arrange) => {
    const w = world(backend);
    const entered = gate();
    const {
      hook,
      options,
      start = prompt,
    } = arrange((event, context) => {
      entered.resolve(event.signal ?? context.abortSignal);
      return never();
    });
    const { harness } = await w.open([calls("look"), "Done"], {
      tools: [tool("look", () => "")],
      ...options,
    });
    await harness.appendMessage("One");
    if (hook) harness.hooks.on(...hook);
    const run = start(harness);
    const signal = await entered;
    void harness.abort();
    await elapse(w, GRACE_MS);

    expect(unwrap(await run).kind).toBe("aborted");
    expect(signal.reason.name).toBe("RunAborted");
    await expectUsable(w);
  });

  test("a caller's own signal ends its wait, and the run goes on", async () => {
    const slow = heldTool("slow");
    const { harness } = await world(backend).open([calls("slow"), "Done"], { tools: [slow.tool] });
    const caller = new AbortController();
    const run = harness.prompt({ prompt: "Go", operationId: "run" }, withAbortSignal(caller.signal));
    const { signal } = await slow.started;
    caller.abort(new Error("The caller left"));
    await expect(run).rejects.toThrow("The caller left");

    expect(signal.aborted).toBe(false);
    slow.result.resolve("Slow");
    await harness.waitForIdle();
    expect((await harness.getResult("run")).kind).toBe("completed");
  });
});

describe.each(BACKENDS)("a tool's timeout on %s", (backend) => {
  async function timeOut(w, execute, ...waits) {
    const { harness } = await w.open([calls("slow"), "Done"], {
      tools: [tool("slow", execute, { timeoutMs: 700 })],
    });
    const run = harness.prompt("Go");
    for (const ms of waits) await elapse(w, ms);
    expect(unwrap(await run).kind).toBe("completed");
    const [result] = await results(harness);
    await expectUsable(w);
    return [messageText(result), result.isError];
  }

  test("tells the model why the tool stopped", async () => {
    expect(await timeOut(world(backend), stopsWhenTold, 700)).toEqual([
      "Tool slow timed out after 700 ms.",
      true,
    ]);
  });

  test("keeps a result that comes within the grace", async () => {
    const wrapsUp = (args, call) => stopsWhenTold(args, call).catch(({ name }) => `Stopped by ${name}`);
    expect(await timeOut(world(backend), wrapsUp, 700)).toEqual(["Stopped by ToolTimeout", false]);
  });

  test("gives up on a tool that ignores it", async () => {
    expect(await timeOut(world(backend), never, 700, GRACE_MS)).toEqual([
      expect.stringMatching(/unknown: it timed out after 700 ms/),
      true,
    ]);
  });

  test("leaves no timer behind a tool that is quick", async () => {
    expect(await timeOut(world(backend), () => "Quick")).toEqual(["Quick", false]);
  });
});
