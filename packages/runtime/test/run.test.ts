import { applyEvent } from "@keelson/core";
import { defineTool, subagent } from "@keelson/runtime";
import { unwrap } from "@keelson/session";
import { describe, expect, test } from "vitest";
import { z } from "zod";
import { BACKENDS, calls, gate, history, lines, nextEvent, tool, world } from "./support.ts";

describe.each(BACKENDS)("a run on %s", (backend) => {
  test("calls a tool, answers, and leaves nothing pending", async () => {
    const w = world(backend);
    const add = defineTool({
      name: "add",
      description: "Adds",
      parameters: z.object({ a: z.number(), b: z.number().default(1) }),
      execute: ({ a, b }) => a + b,
    });
    const { harness, models } = await w.open([{ toolCalls: [{ name: "add", args: { a: 2 } }] }, "Three"], {
      tools: [add],
    });
    const outcome = unwrap(await harness.prompt("Add"));

    expect(outcome).toMatchObject({
      operation: "run",
      kind: "completed",
      finalMessage: { stopReason: "stop" },
    });
    expect(await history(harness)).toEqual(["user: Add", "assistant: ", "toolResult: 3", "assistant: Three"]);
    expect(lines(models.requests[1].messages)).toEqual(["user: Add", "assistant: ", "toolResult: 3"]);
    expect(await w.repo.list({ pending: true })).toEqual([]);
    const reopened = await w.open();
    expect(reopened.open).toEqual([]);
    expect((await reopened.harness.watch()).snapshot.lastResult).toStrictEqual(outcome);
  });

  test("stages parallel results as they finish, and places them in source order", async () => {
    const slow = gate();
    const { harness } = await world(backend).open([calls("a", "b"), "Done"], {
      tools: [tool("a", () => slow), tool("b", () => "B")],
    });
    const staged = nextEvent(harness, "tool_end");
    const run = harness.prompt("Go");
    await staged;
    const watch = await harness.watch();
    let folded = watch.snapshot;
    watch.start((event) => {
      folded = applyEvent(folded, event);
    });
    expect(folded.operation.runningTools).toMatchObject([{ toolName: "a" }]);
    expect(folded.operation.finishedTools).toMatchObject([{ toolName: "b" }]);

    slow.resolve("A");
    await run;
    expect((await history(harness)).slice(2)).toEqual(["toolResult: A", "toolResult: B", "assistant: Done"]);
    expect(folded).toStrictEqual((await harness.watch()).snapshot);
  });

  test("runs a sequential batch one call at a time", async () => {
    const order = [];
    const logged = (name, more) =>
      tool(
        name,
        async (_, call) => {
          order.push(`start ${name}`);
          await call.setMemo("x", 1);
          order.push(`end ${name}`);
        },
        more,
      );
    const { harness } = await world(backend).open([calls("a", "b"), "Done"], {
      tools: [logged("a"), logged("b", { executionMode: "sequential" })],
    });
    await harness.prompt("Go");
    expect(order).toEqual(["start a", "end a", "start b", "end b"]);
  });

  test("goes through compaction, navigation and a subagent", async () => {
    const helper = subagent({ name: "helper", description: "Helps", systemPrompt: "You help." });
    const script = [
      { toolCalls: [{ name: "helper", args: { task: "Find it" } }] },
      "Found",
      "Done",
      "Notes",
      "Left",
    ];
    const { harness, models } = await world(backend).open(script, { tools: [helper] });
    await harness.prompt("Go");
    expect(models.requests[1].systemPrompt).toBe("You help.");
    expect(unwrap(await harness.compact()).kind).toBe("completed");
    expect(await history(harness)).toEqual([
      "user: Go",
      "assistant: ",
      "toolResult: Found",
      "assistant: Done",
      "compaction",
    ]);
    expect(unwrap(await harness.navigateTree(null, { summarize: true })).kind).toBe("completed");
    expect(await history(harness)).toEqual(["branch_summary"]);
  });
});
