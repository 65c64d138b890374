import { messageText, unwrap } from "@keelson/session";
import { describe, expect, test } from "vitest";
import { z } from "zod";
import { answerText, BACKENDS, calls, gate, history, nextEvent, obedient, tool, world } from "../support.ts";

describe.each(BACKENDS)("send on %s", (backend) => {
  test("answers a message that arrives at any commit of a run", async () => {
    for (let at = 1, reached = true; reached; at++) {
      const site = world(backend);
      const { harness } = await site.open(obedient, { tools: [tool("work", () => "worked")] });
      let [commits, late] = [0, undefined];
      site.before.commit = () => {
        if (++commits === at) late = harness.send("late", { id: "late" });
      };
      await unwrap(await harness.send("call work")).answer();
      reached = late !== undefined;
      if (reached) {
        expect(await answerText(unwrap(await late))).toBe("re: late");
        expect((await history(harness)).filter((line) => line === "user: late")).toHaveLength(1);
      } else expect(at).toBeGreaterThan(4);
      await site.close();
    }
  });

  test("takes an id once for the whole session, through a restart", async () => {
    const site = world(backend);
    let { harness } = await site.open([]);
    const first = unwrap(await harness.send("hi", { id: "m", drive: false }));
    ({ harness } = await site.open(obedient));
    const again = unwrap(await harness.send("hi", { id: "m" }));
    expect(again).toMatchObject({ duplicate: true, entryId: first.entryId });
    expect(await answerText(again)).toBe("re: hi");
    const other = await harness.lane("other");
    expect(await answerText(unwrap(await other.send("hi", { id: "m" })))).toBe("re: hi");
    expect(await history(other)).toEqual([]);
  });

  test("gives a drained message the aborted result, and starts a run for one sent after the abort", async () => {
    const stopped = gate();
    const { harness } = await world(backend).open([calls("work"), "after"], {
      tools: [tool("work", () => stopped)],
    });
    const started = nextEvent(harness, "tool_start");
    await harness.send("go");
    const { runId } = await started;
    const before = unwrap(await harness.send("before"));
    unwrap(await harness.requestAbort(runId));
    const after = unwrap(await harness.send("after"));
    stopped.resolve("stopped");
    expect(await before.answer()).toMatchObject({ kind: "aborted", drained: { followUp: [{}] } });
    expect(await answerText(after)).toBe("after");
  });

  test("steers the open run, and tells a cancelled message's sender", async () => {
    const finish = gate();
    const { harness } = await world(backend).open(obedient, { tools: [tool("work", () => finish)] });
    const started = nextEvent(harness, "tool_start");
    const first = unwrap(await harness.send("call work"));
    await started;
    const steer = unwrap(await harness.send("turn left", { whenBusy: "steer" }));
    const cancelled = unwrap(await harness.send("never mind"));
    const refused = cancelled.answer().catch((error) => error.name);
    unwrap(await harness.cancelQueued(cancelled.entryId));
    finish.resolve("worked");
    expect(await steer.answer()).toEqual(await first.answer());
    expect([await answerText(steer), await refused]).toEqual(["re: turn left", "SendCancelled"]);
  });

  test("answers a message that waited behind a compaction", async () => {
    const summary = gate();
    const { harness } = await world(backend).open(["one", () => summary, "two"]);
    unwrap(await harness.prompt("first"));
    const started = nextEvent(harness, "compaction_start");
    const compacted = harness.compact();
    await started;
    const receipt = unwrap(await harness.send("second"));
    summary.resolve("a summary");
    expect(unwrap(await compacted).kind).toBe("completed");
    expect(await answerText(receipt)).toBe("two");
  });

  test("answers a follow-up that arrives when the run has used its last turn", async () => {
    const reply = gate();
    const { harness } = await world(backend).open([() => reply, "two"], { limits: { maxTurns: 1 } });
    const started = nextEvent(harness, "turn_start");
    const first = unwrap(await harness.send("first"));
    await started;
    const second = unwrap(await harness.send("second"));
    reply.resolve("one");
    const answers = await Promise.all([first.answer(), second.answer()]);
    expect(answers.map(({ kind, finalMessage }) => [kind, messageText(finalMessage)])).toEqual([
      ["completed", "one"],
      ["completed", "two"],
    ]);
  });

  test("in manual mode `answer` gives the parked step, and the result once the steps are released", async () => {
    const { harness } = await world(backend).open(["Done"], { drive: "manual" });
    const receipt = unwrap(await harness.send("Hi"));
    expect(await receipt.answer()).toMatchObject({
      kind: "action_required",
      lane: "main",
      action: { name: "start" },
    });
    await harness.executeAction();
    expect((await receipt.answer()).action).toEqual(await harness.peekAction());
    await harness.runToCompletion();
    expect(await answerText(receipt)).toBe("Done");
  });

  test("a message with `output` gets a run of its own, in its turn and through a restart", async () => {
    const w = world(backend);
    const script = (request) =>
      request.systemPrompt.includes("JSON Schema") ? '{"n":7}' : obedient(request);
    const output = { type: "object", properties: { n: { type: "number" } }, required: ["n"] };
    const messages = [
      ["first"],
      ["typed", { output, whenBusy: "steer" }],
      ["after", { whenBusy: "steer" }],
      ["typed too", { output }],
    ];
    const sendAll = (harness, drive) =>
      Promise.all(messages.map(async ([id, more]) => unwrap(await harness.send(id, { id, drive, ...more }))));
    await sendAll((await w.open(script)).harness, false);
    const receipts = await sendAll((await w.open(script)).harness, true);

    const results = await Promise.all(receipts.map((receipt) => receipt.answer()));
    expect(results.map(({ output }) => output)).toEqual([undefined, { n: 7 }, undefined, { n: 7 }]);
    expect(new Set(results.map(({ runId }) => runId)).size).toBe(4);
    expect((await history(w.harness)).filter((line) => line.startsWith("user"))).toEqual(
      messages.map(([id]) => `user: ${id}`),
    );
    expect((await w.harness.send("bad", { output: { n: "number" } })).error.name).toBe("InvalidInput");
  });

  test("a sent schema's refinements hold, also for a message that had to queue", async () => {
    const { harness } = await world(backend).open(["First", "-1", "2"]);
    await harness.send("first", { drive: false });
    const receipt = unwrap(await harness.send("typed", { output: z.number().refine((n) => n > 0) }));
    expect((await receipt.answer()).output).toBe(2);
  });
});
