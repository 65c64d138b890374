import { subagent } from "@keelson/runtime";
import { unwrap, value } from "@keelson/session";
import { describe, expect, test } from "vitest";
import { z } from "zod";
import { gate, history, tool, until } from "../support.ts";
import { DAY, flow, safe, said, show } from "./waiting-flow.ts";

describe("a signal and its wait", () => {
  const twice = async (call) =>
    show([
      show(await call.waitFor("paid", { timeoutMs: DAY })),
      show(await call.waitFor("paid", { timeoutMs: DAY })),
    ]);

  test.each([
    ["just before", DAY - 1, ["7", "timed out"]],
    ["at", DAY, ["timed out", "7"]],
    ["after", DAY + 1, ["timed out", "7"]],
  ])("one stored %s the deadline has the same fate however late a process runs", async (_, at, expected) => {
    const w = await flow(twice);
    await w.start();
    await w.clock.advance(at);
    await w.signal("paid", 7);
    await w.clock.advance(5 * DAY);
    let outcome = await w.resume();
    if (expected[1] === "timed out") {
      await w.clock.advance(DAY);
      outcome = await w.resume();
    }
    expect(JSON.parse(said(outcome))).toEqual(expected);
  });

  test("a wait that timed out does not swallow the next signal", async () => {
    const w = await flow(twice);
    await w.start();
    await w.clock.advance(DAY);
    await w.resume();
    await w.signal("paid", 7);
    expect(said(await w.resume())).toBe('["timed out","7"]');
  });

  test("a timeout of 0 takes what is kept, and does not stop for more", async () => {
    const poll = async (call) => show(await call.waitFor("a", { timeoutMs: 0 }));
    const w = await flow(async (call) => `${await poll(call)}, ${await poll(call)}`);
    await w.signal("a", 1);
    expect(said(await w.start())).toBe("1, timed out");
  });

  test("it is taken once for each id, also after its wait has had it", async () => {
    const w = await flow((call) => call.waitFor("a"));
    expect(await w.signal("a", { x: 1, y: 2 }, { id: "hook" })).toEqual({ id: "hook", duplicate: false });
    await w.start();
    expect(await w.signal("a", { y: 2, x: 1 }, { id: "hook" })).toEqual({ id: "hook", duplicate: true });
    for (const [name, sent] of [
      ["b", { x: 1, y: 2 }],
      ["a", { x: 2 }],
    ])
      expect((await w.harness.signal(name, sent, { id: "hook" })).error.name).toBe("SignalConflict");
    expect([w.commits, await w.kept()]).toEqual([[], []]);
  });

  test("the oldest wait takes it, on any lane and whichever is resumed first", async () => {
    const w = await flow((call) => call.waitFor("a"));
    await (await w.harness.lane("old")).prompt("call t");
    await w.start();
    await w.signal("a", "first");
    expect(unwrap(await w.resume()).kind).toBe("suspended");
    await w.signal("a", "second");
    expect([said(await w.resume()), said(await w.resume("old"))]).toEqual(["second", "first"]);
  });

  test.each(["signal", "abort"])(
    "an aborted run leaves it to the next wait, with the %s first",
    async (first) => {
      const w = await flow((call) => call.waitFor("a"));
      const { runId } = unwrap(await w.start());
      await (await w.harness.lane("next")).prompt("call t");
      const acts = [() => w.signal("a", "mine"), () => w.harness.requestAbort(runId)];
      for (const act of first === "signal" ? acts : acts.reverse()) await act();
      expect(unwrap(await w.resume()).kind).toBe("aborted");
      expect((await history(w.harness)).at(-1)).toMatch(/stopped while it was waiting/);
      expect(said(await w.resume("next"))).toBe("mine");
      expect([await w.kept(), await w.leftovers()]).toEqual([[], []]);
    },
  );

  test("one that fails a schema is reported once, and stays for a wait that it fits", async () => {
    const schema = z.object({ on: z.string().transform((day) => new Date(day)) });
    const w = await flow(
      async (call) => {
        const { on } = await call.waitFor("a", { schema });
        await call.waitFor("a", { schema, timeoutMs: DAY });
        return `${on.getUTCFullYear()}`;
      },
      { others: [safe("any", (call) => call.waitFor("a"))] },
    );
    await w.start();
    await w.signal("a", "bad", { id: "bad-1" });
    expect(unwrap(await w.resume()).waits).toMatchObject([{ kind: "signal", name: "a" }]);
    await w.signal("a", { on: "2031-01-01" });
    await w.resume();
    await w.clock.advance(DAY);
    expect(said(await w.resume())).toBe("2031");
    expect(w.errors).toMatchObject([
      { toolName: "t", signalId: "bad-1", error: expect.stringMatching(/schema/) },
    ]);
    expect(said(await w.start("call any"))).toBe("bad");
  });

  test("one that an older wait declines goes to a younger one", async () => {
    const others = [safe("any", (call) => call.waitFor("a"))];
    const w = await flow((call) => call.waitFor("a", { schema: { type: "number" } }), { others });
    await w.start();
    await (await w.harness.lane("young")).prompt("call any");
    await w.signal("a", "text");
    await w.resume();
    expect(said(await w.resume("young"))).toBe("text");
  });

  test("a live drive picks up a signal and the end of a sleep while another call runs", async () => {
    const [slow, log] = [gate(), []];
    const w = await flow(
      async (call) => {
        await call.waitFor("a");
        await call.sleep("nap", 500);
        log.push("woke");
      },
      { others: [tool("slow", () => slow)] },
    );
    const waitsFor = (kind) =>
      until(async () => expect((await w.harness.watch()).snapshot.operation.waits).toMatchObject([{ kind }]));
    const run = w.start("call t slow");
    await waitsFor("signal");
    await w.harness.signal("a");
    await waitsFor("sleep");
    await w.clock.advance(500);
    await until(() => expect(log).toEqual(["woke"]));
    slow.resolve("slow");
    expect(said(await run)).toBe("slow");
  });

  test("a subagent's wait is its parent's, and a signal to the session ends it", async () => {
    const tools = [safe("a_tool", (call) => call.waitFor("go"))];
    const w = await flow(() => "", {
      others: [subagent({ name: "a", description: "a", systemPrompt: "a", tools })],
    });
    const { reason, waits } = unwrap(await w.start("call a"));
    expect([reason, waits]).toMatchObject([
      "waiting",
      [{ kind: "child" }, { kind: "signal", lane: waits[0].lane }],
    ]);
    await w.signal("go", "gone");
    expect(said(await w.resume())).toBe("gone");
  });

  test("beside an approval, the run's reason is the approval", async () => {
    const w = await flow((call) => call.sleep("nap", DAY), {
      others: [tool("pay", () => "", { approval: true })],
    });
    expect(unwrap(await w.start("call t pay"))).toMatchObject({
      reason: "approval",
      approvals: [{ toolName: "pay" }],
    });
  });

  test("a fork has neither the kept signals nor their ids", async () => {
    const w = await flow(() => "");
    await w.signal("a", 1, { id: "hook" });
    const fork = await w.repo.fork("s");
    for (const kind of ["", ".kept", ".body", ".tally"]) {
      const address = value(`keelson.signal${kind}`, "");
      expect([(await w.harness.session.scanValues(address)).length, await fork.scanValues(address)]).toEqual([
        1,
        [],
      ]);
    }
  });
});

describe("bad input", () => {
  const many = (call, length) => Array.from({ length }, () => call.waitFor("a"));
  test.each([
    [
      "a wait in a never tool",
      (call) => call.sleep("a", 1),
      /t cannot wait.*replay: "safe"/,
      { replay: "never" },
    ],
    ["a wait in a step", (call) => call.step("s", () => call.waitFor("a")), /A step cannot wait/],
    [
      "a step that awaits an earlier wait",
      (call) => {
        const wait = call.waitFor("a");
        return call.step("s", () => wait);
      },
      /A step cannot wait/,
    ],
    ["no name", (call) => call.sleep(1000), /name must be a non-empty string/],
    ["no length", (call) => call.sleep("a"), /length is undefined/],
    ["a length that is text", (call) => call.sleep("a", "3d"), /length is 3d.*milliseconds/],
    ["an endless sleep", (call) => call.sleep("a", Number.POSITIVE_INFINITY), /not a time/],
    ["a bad Date", (call) => call.sleep("a", new Date("soon")), /not a time/],
    ["a negative timeout", (call) => call.waitFor("a", { timeoutMs: -1 }), /timeoutMs is -1/],
    ["a misspelt option", (call) => call.waitFor("a", { timeout: 1 }), /timeout.*timeoutMs/],
    ["a bad schema", (call) => call.waitFor("a", { schema: 7 }), /schema must be/],
    ["a wait's own memo", (call) => call.setMemo("keelson.wait/a", 1), /kept for waits/],
    ["too many at once", (call) => Promise.all(many(call, 257)), /256/],
    ["too many in all", (call) => many(call, 10_001).at(-1), /10,000 times/],
  ])("%s is the tool's error, and leaves nothing behind", async (_, execute, error, more = {}) => {
    const w = await flow(execute, more);
    expect(said(await w.start())).toMatch(error);
    expect(await w.leftovers()).toEqual([]);
  });

  test.each([
    [[""], /name/],
    [["a", () => {}], /value/],
    [["a", 1, { id: 7 }], /id/],
    [["a", 1, { lane: "main" }], /lane/],
  ])("the signal %j is refused", async (args, message) => {
    const w = await flow(() => "");
    const { lastSeq } = w.harness.session;
    expect((await w.harness.signal(...args)).error).toMatchObject({
      name: "InvalidInput",
      message: expect.stringMatching(message),
    });
    expect(w.harness.session.lastSeq).toBe(lastSeq);
  });

  test("a flood is refused at the limit, shuts out no awaited signal, loses none, and expires", async () => {
    const w = await flow(async (call) => show([await call.waitFor("paid"), await call.waitFor("flood")]));
    await w.start();
    for (let index = 0; index < 10_000; index++) unwrap(await w.harness.signal("flood", index));
    const oneMore = () => w.harness.signal("flood", "late", { id: "late" });
    expect((await oneMore()).error.message).toMatch(/10,000/);
    await w.signal("paid");
    expect(said(await w.resume())).toBe("[true,0]");
    expect(unwrap(await oneMore()).duplicate).toBe(false);

    await w.clock.advance(30 * DAY);
    await w.signal("paid", "new");
    expect(await w.kept()).toEqual(["new"]);
  });

  test("a signal expires after 30 days, unless a wait had it in time", async () => {
    const w = await flow(async (call) =>
      show([await call.waitFor("a"), show(await call.waitFor("a", { timeoutMs: 0 }))]),
    );
    await w.start();
    for (const sent of [1, 2]) await w.signal("a", sent);
    await w.clock.advance(40 * DAY);
    await w.signal("other");
    expect(said(await w.resume())).toBe('[1,"timed out"]');
  });
});
