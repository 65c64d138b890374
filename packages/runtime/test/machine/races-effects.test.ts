import { messageText, unwrap } from "@keelson/session";
import { describe, expect, test } from "vitest";
import {
  BACKENDS,
  calls,
  elapse,
  ends,
  enters,
  expectUsable,
  gate,
  heldTool,
  history,
  holdCommit,
  lines,
  nextEvent,
  results,
  snapshotOf,
  texts,
  tool,
  world,
} from "./support.ts";

const GO = { prompt: "Go", operationId: "run" };
const startsTool = (writes) => writes.some((write) => write.value?.firstCall?.status === "effect_pending");

describe.each(BACKENDS)("races around effects on %s", (backend) => {
  describe("an abort and an effect", () => {
    test("abort while the intent commits: no request is made", async () => {
      const w = world(backend);
      const { harness, models } = await w.open(["Done"]);
      const intent = holdCommit(w, enters("assistant.effect_pending"));
      const run = harness.prompt(GO);
      await intent.reached;
      const abort = harness.requestAbort("run");
      intent.release();

      unwrap(await abort);
      expect(unwrap(await run).kind).toBe("aborted");
      expect(models.requests).toEqual([]);
      await expectUsable(w);
    });

    test("abort while a tool's intent commits: the tool never starts", async () => {
      const w = world(backend);
      const pay = heldTool("pay");
      const { harness } = await w.open([calls("pay")], { tools: [pay.tool] });
      const intent = holdCommit(w, startsTool);
      const run = harness.prompt(GO);
      await intent.reached;
      void harness.requestAbort("run");
      intent.release();

      expect(unwrap(await run).kind).toBe("aborted");
      expect(pay.runs).toBe(0);
      expect((await history(harness)).at(-1)).toMatch(/did not run/);
    });

    test("the tool starts first: it is signalled only once the abort is stored, and keeps its result", async () => {
      const w = world(backend);
      const pay = heldTool("pay");
      const { harness } = await w.open([calls("pay")], { tools: [pay.tool] });
      const run = harness.prompt(GO);
      const { signal } = await pay.started;
      const marker = holdCommit(w);
      const abort = harness.requestAbort("run");
      await marker.reached;
      expect(signal.aborted).toBe(false);
      marker.release();
      await abort;
      expect(signal.reason.name).toBe("RunAborted");
      pay.result.resolve("Paid");

      expect(unwrap(await run).kind).toBe("aborted");
      expect((await history(harness)).at(-1)).toBe("toolResult: Paid");
      await expectUsable(w);
    });

    test("abort before a whole response settles: it is stored as aborted, and its call never runs", async () => {
      const w = world(backend);
      const pay = heldTool("pay");
      const { harness } = await w.open([{ text: "Paying", ...calls("pay") }], { tools: [pay.tool] });
      harness.hooks.on("after_response", async () => void (await harness.requestAbort("run")));

      const { finalMessage } = unwrap(await harness.prompt(GO));
      expect(finalMessage.stopReason).toBe("aborted");
      expect(await history(harness)).toEqual(["user: Go", "assistant: Paying"]);
      expect(pay.runs).toBe(0);
    });

    test("the response settles first: it stands, and its call is cancelled", async () => {
      const w = world(backend);
      const pay = heldTool("pay");
      const { harness } = await w.open([calls("pay")], { tools: [pay.tool] });
      const settlement = holdCommit(w, enters("tools"));
      const run = harness.prompt(GO);
      await settlement.reached;
      void harness.requestAbort("run");
      settlement.release();

      expect(unwrap(await run)).toMatchObject({ kind: "aborted", finalMessage: { stopReason: "toolUse" } });
      expect((await history(harness)).at(-1)).toMatch(/did not run/);
      expect(pay.runs).toBe(0);
    });

    test("the run ends first: there is nothing to abort", async () => {
      const w = world(backend);
      const { harness } = await w.open(["Done"]);
      const end = holdCommit(w, ends);
      const run = harness.prompt(GO);
      await end.reached;
      const abort = harness.abort();
      end.release();

      expect((await abort).error.name).toBe("NothingToAbort");
      expect(unwrap(await run).kind).toBe("completed");
    });
  });

  describe("input and a boundary", () => {
    test("a steer before the checkpoint routes goes into that request", async () => {
      const w = world(backend);
      const { harness, models } = await w.open(["Done"]);
      harness.hooks.on("before_run", async () => void (await harness.steer("X")));
      await harness.prompt(GO);
      expect(models.requests.map(({ messages }) => lines(messages))).toEqual([["user: Go", "user: X"]]);
    });

    test("a steer after it has routed goes into the next", async () => {
      const w = world(backend);
      const { harness } = await w.open(["First", "Second"]);
      const routed = holdCommit(w, enters("assistant.effect_pending"));
      const run = harness.prompt(GO);
      await routed.reached;
      void harness.steer("X");
      routed.release();
      await run;
      expect(await history(harness)).toEqual([
        "user: Go",
        "assistant: First",
        "user: X",
        "assistant: Second",
      ]);
    });

    test("a follow-up just before the end is answered by the same run", async () => {
      const { harness } = await world(backend).open(["First", "Second"]);
      const stop = harness.hooks.on("before_run_end", async () => {
        stop();
        await harness.followUp("X");
      });
      expect(messageText(unwrap(await harness.prompt(GO)).finalMessage)).toBe("Second");
      expect(await history(harness)).toEqual([
        "user: Go",
        "assistant: First",
        "user: X",
        "assistant: Second",
      ]);
    });

    test("a follow-up just after the end waits for the next run", async () => {
      const w = world(backend);
      const { harness } = await w.open(["First", "Second"]);
      const end = holdCommit(w, ends);
      const run = harness.prompt(GO);
      await end.reached;
      const queued = harness.followUp("X");
      end.release();
      await Promise.all([run, queued]);

      expect(texts((await snapshotOf(harness)).queues.followUp)).toEqual(["X"]);
      await harness.prompt("More");
      expect((await history(harness)).slice(2)).toEqual(["user: X", "user: More", "assistant: Second"]);
    });
  });

  describe("sibling calls", () => {
    test.each([
      ["a", "b", ["a"]],
      ["b", "a", []],
    ])("%s finishes while %s runs: results are placed in source order", async (first, second, placed) => {
      const held = { a: heldTool("a"), b: heldTool("b") };
      const { harness } = await world(backend).open([calls("a", "b"), "Done"], {
        tools: [held.a.tool, held.b.tool],
      });
      const run = harness.prompt(GO);
      const staged = nextEvent(harness, "tool_end");
      held[first].result.resolve(first);
      await staged;
      expect((await results(harness)).map(messageText)).toEqual(placed);
      held[second].result.resolve(second);
      await run;
      expect((await results(harness)).map(messageText)).toEqual(["a", "b"]);
    });

    test.each([
      ["a", "b"],
      ["b", "a"],
    ])("%s commits while %s returns: neither outcome is lost", async (first, second) => {
      const w = world(backend);
      const held = { a: heldTool("a"), b: heldTool("b") };
      const { harness } = await w.open([calls("a", "b"), "Done"], { tools: [held.a.tool, held.b.tool] });
      const run = harness.prompt(GO);
      await held.b.started;
      const staging = holdCommit(w);
      held[first].result.resolve(first);
      await staging.reached;
      held[second].result.resolve(second);
      await w.clock.advance(0);
      staging.release();
      await run;
      expect((await results(harness)).map(messageText)).toEqual(["a", "b"]);
      await expectUsable(w);
    });
  });

  describe("progress and settlement", () => {
    const storesFrames = (writes) => writes.some((write) => write.type === "append");

    test("frames are being stored as the stream ends: settlement deletes them", async () => {
      const w = world(backend);
      const more = gate();
      async function* text() {
        yield "one";
        yield await more;
      }
      const { harness } = await w.open([{ text: text() }]);
      const flush = holdCommit(w, storesFrames);
      const run = harness.prompt(GO);
      await elapse(w, 40);
      await flush.reached;
      more.resolve(" two");
      await w.clock.advance(0);
      flush.release();

      expect(messageText(unwrap(await run).finalMessage)).toBe("one two");
      await expectUsable(w);
    });

    test("the response settles as a flush falls due: no frame lands", async () => {
      const w = world(backend);
      const { harness } = await w.open(["one"]);
      const settlement = holdCommit(w, (writes) => writes.some((write) => write.type === "usage"));
      const run = harness.prompt(GO);
      await settlement.reached;
      await w.clock.advance(50);
      settlement.release();
      await run;

      expect(w.commits.filter(storesFrames)).toEqual([]);
      await expectUsable(w);
    });

    test("a memo and a checkpoint are queued as the tool returns: its outcome deletes them", async () => {
      const w = world(backend);
      const hasty = tool("hasty", (_, call) => {
        void call.setMemo("m", 1);
        call.update("half", { checkpoint: true });
        return "Whole";
      });
      const { harness } = await w.open([calls("hasty"), "Done"], { tools: [hasty] });
      await harness.prompt(GO);

      expect(w.commits.flat()).toContainEqual(expect.objectContaining({ type: "set", value: { value: 1 } }));
      await expectUsable(w);
    });

    test("the outcome is committing first: a late memo is refused and a late checkpoint dropped", async () => {
      const w = world(backend);
      const late = heldTool("late");
      const { harness } = await w.open([calls("late"), "Done"], { tools: [late.tool] });
      const run = harness.prompt(GO);
      const call = await late.started;
      const outcome = holdCommit(w);
      late.result.resolve("Whole");
      await outcome.reached;
      call.update("half", { checkpoint: true });
      await expect(call.setMemo("m", 1)).rejects.toMatchObject({ name: "InvocationEnded" });
      outcome.release();
      await run;
      await expectUsable(w);
    });
  });
});
