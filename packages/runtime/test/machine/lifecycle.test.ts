import { unwrap } from "@keelson/session";
import { describe, expect, test } from "vitest";
import {
  BACKENDS,
  BUSY,
  calls,
  elapse,
  eventually,
  expectUsable,
  gate,
  heldTool,
  history,
  NO_BACKOFF,
  nextEvent,
  results,
  snapshotOf,
  storedAt,
  tool,
  world,
} from "./support.ts";

const GO = { prompt: "Go", operationId: "run" };

describe.each(BACKENDS)("drain on %s", (backend) => {
  test("lets a running tool settle, starts no other, and the next process repeats nothing", async () => {
    const w = world(backend);
    const [a, b] = [heldTool("a"), heldTool("b")];
    const options = { tools: [a.tool, b.tool], toolExecution: "sequential" };
    const { harness } = await w.open([calls("a", "b")], options);
    const run = harness.prompt(GO);
    const { signal } = await a.started;
    const drained = harness.drain();
    expect((await (await harness.lane("side")).prompt("Go")).error.name).toBe("Closed");
    a.result.resolve("A");

    expect(await drained).toEqual({ settled: true });
    expect((await run).error.name).toBe("Closed");
    expect([signal.aborted, b.runs, w.clock.timers]).toEqual([false, 0, []]);
    b.result.resolve("B");
    const next = (await w.open(["Done"], options)).harness;
    await next.prompt(GO);
    expect((await history(next)).slice(2)).toEqual(["toolResult: A", "toolResult: B", "assistant: Done"]);
    expect([a.runs, b.runs]).toEqual([1, 1]);
  });

  test("lets a run end if its answer is on the way", async () => {
    const reply = gate();
    const { harness, models } = await world(backend).open([() => reply]);
    const run = harness.prompt(GO);
    await eventually(() => expect(models.requests).toHaveLength(1));
    const drained = harness.drain();
    reply.resolve("Done");
    expect([await drained, unwrap(await run).kind]).toEqual([{ settled: true }, "completed"]);
  });

  test("does not sit through a backoff", async () => {
    const w = world(backend);
    const { harness } = await w.open([BUSY]);
    void harness.prompt(GO);
    await eventually(() => expect(w.clock.timers).toEqual([w.clock.now() + 1000]));
    expect(await harness.drain()).toEqual({ settled: true });
    expect([await storedAt(harness), w.clock.timers]).toEqual(["assistant.retry_wait", []]);
  });

  test("says so when time runs out, and an abort still works", async () => {
    const w = world(backend);
    const slow = heldTool("slow");
    const { harness } = await w.open([calls("slow")], { tools: [slow.tool] });
    void harness.prompt(GO);
    await slow.started;
    const drained = harness.drain({ timeoutMs: 700 });
    await elapse(w, 700);
    expect(await drained).toEqual({ settled: false });

    const abort = harness.abort();
    await elapse(w, 5000);
    expect(unwrap(await abort).kind).toBe("aborted");
  });
});

describe.each(BACKENDS)("closing on %s", (backend) => {
  test.each([
    ["the harness", (w) => w.harness.close()],
    ["the session", (w) => w.harness.session.close()],
    ["the repo", (w) => w.repo.close()],
  ])("%s signals effects, frees callers, clears timers and writes nothing", async (_, close) => {
    const w = world(backend);
    const slow = heldTool("slow", { timeoutMs: 700 });
    const { harness } = await w.open([calls("slow")], { tools: [slow.tool] });
    const run = harness.prompt(GO);
    const { signal } = await slow.started;
    const commits = w.commits.length;
    await close(w);

    expect([signal.reason?.name, w.clock.timers]).toEqual(["Closed", []]);
    expect((await run).error.name).toBe("Closed");
    slow.result.resolve("Late");
    expect((await harness.steer("X")).error.name).toBe("Closed");
    expect(w.commits).toHaveLength(commits);
  });
});

describe.each(BACKENDS)("a fault on %s", (backend) => {
  test.each([
    ["before", "commit"],
    ["after", "commit"],
    ["before", "sync"],
  ])(
    "%s any %s stops the harness, and the next one finishes with at most one effect",
    async (when, method) => {
      for (let count = 1, faulted = true; faulted; count++) {
        const w = world(backend);
        let runs = 0;
        const options = { tools: [tool("pay", () => `Paid ${++runs}`)], retry: NO_BACKOFF };
        const script = ({ messages }) => (messages.length === 1 ? calls("pay") : "Done");
        const { harness } = await w.open(script, options);
        let left = count;
        w[when][method] = () => (--left === 0 ? Promise.reject(new Error("Disk full")) : undefined);
        const error = await harness.prompt(GO).then(
          () => undefined,
          (thrown) => thrown,
        );
        faulted = left <= 0;
        expect(faulted || count > 2).toBe(true);
        if (faulted) {
          expect(error).toMatchObject({
            name: "HarnessFault",
            message: expect.stringContaining("Disk full"),
          });
          await expect(harness.steer("X")).rejects.toBe(error);
          expect([left, w.clock.timers]).toEqual([0, []]);
        }
        w[when][method] = undefined;

        const next = (await w.open(script, options)).harness;
        expect(unwrap(await next.prompt(GO)).kind, `failure ${count}`).toBe("completed");
        expect(runs).toBeLessThanOrEqual(1);
        expect(await results(next)).toHaveLength(1);
        await w.close();
      }
    },
  );

  test("is announced, and signals the tools of every lane", async () => {
    const w = world(backend);
    const slow = heldTool("slow");
    const { harness } = await w.open([calls("slow")], { tools: [slow.tool] });
    const run = (await harness.lane("side")).prompt(GO).catch((error) => error);
    const { signal } = await slow.started;
    const announced = nextEvent(harness, "fault");
    w.before.commit = () => Promise.reject(new Error("Disk full"));

    await expect(harness.steer("X")).rejects.toMatchObject({ name: "HarnessFault" });
    expect((await announced).error).toContain("Disk full");
    expect([(await run).name, signal.aborted]).toEqual(["HarnessFault", true]);
  });

  test("is not what a throwing before_drive causes: the run stays resumable", async () => {
    const w = world(backend);
    const { harness } = await w.open(["Done"]);
    const stop = harness.hooks.on("before_drive", () => Promise.reject(new Error("No lease")));
    await expect(harness.prompt(GO)).rejects.toThrow("No lease");
    expect((await snapshotOf(harness)).operation.status).toBe("resumable");
    stop();
    expect(unwrap(await harness.resume()).kind).toBe("completed");
    await expectUsable(w);
  });
});

describe.each(BACKENDS)("the ledger on %s", (backend) => {
  test("has a row for each request and charge, and a run's usage is their sum through a restart", async () => {
    const w = world(backend);
    const cost = (total) => ({ input: total * 10, cost: { total } });
    const paid = tool("paid", async (_, call) => {
      await call.recordUsage(cost(4));
      return { content: "Paid", usage: cost(8) };
    });
    const first = await w.open(
      [
        { ...BUSY, usage: cost(1) },
        { ...calls("paid"), usage: cost(2) },
        { error: { message: "Long", overflow: true }, usage: cost(16) },
        { text: "Notes", usage: cost(32) },
        { deferred: "job" },
      ],
      { tools: [paid], retry: NO_BACKOFF },
    );
    await first.harness.recordUsage(cost(1000));
    await first.harness.prompt(GO);
    const { harness } = await w.open();
    await harness.recordUsage(cost(64), { details: { for: "search" } });
    const { usage } = unwrap(await harness.abort());

    const rows = await harness.getUsage();
    expect(rows.map((row) => [row.source, row.usage.cost.total, row.runId])).toEqual([
      ["application", 1000, undefined],
      ["assistant", 1, "run"],
      ["assistant", 2, "run"],
      ["tool", 4, "run"],
      ["tool", 8, "run"],
      ["assistant", 16, "run"],
      ["summary", 32, "run"],
      ["assistant", 0, "run"],
      ["application", 64, "run"],
    ]);
    expect(usage).toMatchObject({ input: 1270, totalTokens: 1270, cost: { total: 127 } });
    expect(await harness.getUsage({ cursor: rows[0].seq, limit: 2 })).toEqual(rows.slice(1, 3));
  });

  test("keeps what a response cost when a hook replaces it", async () => {
    const { harness } = await world(backend).open([{ text: "Secret", usage: { cost: { total: 2 } } }]);
    const content = [{ type: "text", text: "Withheld" }];
    harness.hooks.on("after_response", () => ({
      message: { role: "assistant", content, stopReason: "stop" },
    }));
    expect(unwrap(await harness.prompt(GO))).toMatchObject({
      finalMessage: { content },
      usage: { cost: { total: 2 } },
    });
  });
});
