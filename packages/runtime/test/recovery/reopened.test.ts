import { messageText, unwrap } from "@keelson/session";
import { describe, expect, test, vi } from "vitest";
import { BACKENDS, calls, gate, history, lines, nextEvent, tool, world } from "../support.ts";

const UNKNOWN = expect.stringMatching(/^toolResult: The outcome of this call is unknown/);

/** A tool body that hangs in its first `hangs` runs. `started()` resolves when the next run has begun. */
function hanging(hangs = 1) {
  const runs = [];
  let next = gate();
  const execute = (args, { invocationId }) => {
    runs.push({ args, invocationId });
    next.resolve();
    next = gate();
    return runs.length > hangs ? "Sent" : gate();
  };
  return { runs, execute, started: () => next };
}

/** Starts a run or resumes one, and returns once the tool is in it. */
async function runInto(body, start) {
  const started = body.started();
  start().catch(() => {});
  await started;
}

describe.each(BACKENDS)("after a crash on %s", (backend) => {
  test("a finished call keeps its result, and a running one has an unknown outcome", async () => {
    const w = world(backend);
    const a = vi.fn(() => "A");
    const b = hanging();
    const tools = [tool("a", a), tool("b", b.execute)];
    const first = await w.open([calls("a", "b")], { tools });
    await Promise.all([nextEvent(first.harness, "tool_end"), runInto(b, () => first.harness.prompt("Go"))]);

    const { harness, models } = await w.open(["Done"], { tools });
    expect(unwrap(await harness.resume()).kind).toBe("completed");
    expect(lines(models.requests[0].messages)).toEqual(["user: Go", "assistant: ", "toolResult: A", UNKNOWN]);
    expect([a.mock.calls.length, b.runs.length]).toEqual([1, 1]);
  });

  test.each([
    ["never", "never", 1],
    ["never", "safe", 1],
    ["safe", "never", 1],
    ["safe", "safe", 2],
  ])("a tool that was %s and is now %s runs %i times", async (before, after, count) => {
    const w = world(backend);
    const send = hanging();
    const first = await w.open([{ toolCalls: [{ name: "send", args: { to: "x" } }] }], {
      tools: [tool("send", send.execute, { replay: before })],
    });
    await runInto(send, () => first.harness.prompt("Go"));

    const { harness } = await w.open(["Done"], { tools: [tool("send", send.execute, { replay: after })] });
    await harness.resume();
    const [result] = (await harness.findEntries({ order: "oldestFirst" })).slice(2);
    expect(send.runs).toEqual(Array(count).fill({ args: { to: "x" }, invocationId: result.id }));
    expect((await history(harness)).slice(2)).toEqual([
      count === 2 ? "toolResult: Sent" : UNKNOWN,
      "assistant: Done",
    ]);
  });

  test.each([
    ["before", UNKNOWN],
    ["after", "toolResult: Paid"],
  ])(
    "a commit of a result that fails %s it is written leaves one effect and one result",
    async (when, result) => {
      const w = world(backend);
      const pay = vi.fn(() => {
        w[when].commit = () => Promise.reject(new Error("The disk is full"));
        return "Paid";
      });
      const tools = [tool("pay", pay)];
      const first = await w.open([calls("pay")], { tools });
      const fault = nextEvent(first.harness, "fault");
      await expect(first.harness.prompt("Go")).rejects.toMatchObject({ name: "HarnessFault" });
      expect((await fault).error).toContain("The disk is full");
      await expect(first.harness.steer("More")).rejects.toMatchObject({ name: "HarnessFault" });
      w[when].commit = undefined;

      const { harness } = await w.open(["Done"], { tools });
      harness.events.on("retry_scheduled", () => void w.clock.advance(1000));
      expect(unwrap(await harness.resume()).kind).toBe("completed");
      // The result's commit also holds the next request's intent, which recovery stores as a failed attempt.
      const orphan = when === "after" ? ["assistant: "] : [];
      expect((await history(harness)).slice(2)).toEqual([result, ...orphan, "assistant: Done"]);
      expect(pay).toHaveBeenCalledOnce();
    },
  );

  test("resuming twice while a slow tool runs executes it once", async () => {
    const w = world(backend);
    const [started, finish] = [gate(), gate()];
    const slow = vi.fn(() => {
      started.resolve();
      return finish;
    });
    const tools = [tool("slow", slow, { replay: "safe" })];
    unwrap(await (await w.open([], { tools })).harness.accept({ kind: "prompt", prompt: "Go" }));

    const { harness, models } = await w.open([calls("slow"), "Done"], { tools });
    const together = [harness.resume(), harness.resume()];
    await started;
    const late = harness.resume();
    await harness.setSessionName("A commit, so that the late call has had its turn");
    finish.resolve("Slow");
    const [outcome, ...others] = (await Promise.all([...together, late])).map(unwrap);
    expect(outcome.kind).toBe("completed");
    expect(others).toEqual([outcome, outcome]);
    expect(slow).toHaveBeenCalledOnce();
    expect(models.requests).toHaveLength(2);
  });

  test("a safe tool that never gets through is replayed three times, and the session goes on", async () => {
    const w = world(backend);
    const poison = hanging(Number.POSITIVE_INFINITY);
    const tools = [tool("poison", poison.execute, { replay: "safe" })];
    const first = await w.open([calls("poison")], { tools });
    await runInto(poison, () => first.harness.prompt("Go"));
    for (let replay = 0; replay < 3; replay++) {
      const { harness } = await w.open([], { tools });
      await runInto(poison, () => harness.resume());
    }

    const { harness } = await w.open(["Gave up", "Hello"], { tools });
    await harness.resume();
    await harness.prompt("Next");
    expect(poison.runs).toHaveLength(4);
    expect((await history(harness)).slice(2)).toEqual([
      UNKNOWN,
      "assistant: Gave up",
      "user: Next",
      "assistant: Hello",
    ]);
  });

  test("signed thinking is sent back unchanged, and thinking that was cut before its signature is not", async () => {
    const w = world(backend);
    const options = { tools: [tool("a", () => "A")], retry: { baseDelayMs: 0 } };
    const signed = { thinking: "First", thinkingSignature: "sig" };
    const first = await w.open(
      [
        { ...signed, ...calls("a") },
        { thinking: "Second", hang: true },
      ],
      options,
    );
    const streamed = nextEvent(first.harness, "message_update", ({ frame }) => frame.delta === "Second");
    first.harness.prompt("Go").catch(() => {});
    await streamed;
    await w.clock.advance(50);

    const { harness, models } = await w.open(["Done"], options);
    const { operation } = (await harness.watch()).snapshot;
    expect(operation.streamingMessage.content).toEqual([{ type: "thinking", thinking: "Second" }]);
    expect(unwrap(await harness.resume()).kind).toBe("completed");
    const blocks = models.requests[0].messages.flatMap(({ content }) => content);
    expect(blocks.filter(({ type }) => type === "thinking")).toEqual([{ type: "thinking", ...signed }]);
  });

  test("an operation id that is accepted again, before and after its end, is one run with one result", async () => {
    const w = world(backend);
    const request = { kind: "prompt", prompt: "Go", operationId: "once" };
    const first = await w.open();
    const admission = unwrap(await first.harness.accept(request));
    expect(unwrap(await first.harness.accept(request))).toEqual(admission);

    const second = await w.open(["Done"]);
    expect(unwrap(await second.harness.accept(request))).toEqual(admission);
    expect(w.commits).toEqual([]);
    const outcome = unwrap(await second.harness.prompt(request));
    expect(messageText(outcome.finalMessage)).toBe("Done");

    const { harness, models } = await w.open();
    expect(unwrap(await harness.accept(request))).toEqual(admission);
    expect(unwrap(await harness.prompt(request))).toEqual(outcome);
    expect((await harness.prompt({ ...request, prompt: "Other" })).error.name).toBe("OperationConflict");
    expect([w.commits, models.requests]).toEqual([[], []]);
    expect(await history(harness)).toEqual(["user: Go", "assistant: Done"]);
  });
});
