import { subagent } from "@keelson/runtime";
import { scriptedModels } from "@keelson/runtime/testing";
import { addUsage, completeUsage, unwrap, write, ZERO_USAGE } from "@keelson/session";
import { describe, expect, test, vi } from "vitest";
import { BACKENDS, BUSY, calls, eventually, heldTool, storedAt, tool, world } from "./support.ts";

const HOUR = 3_600_000;
const DAY = 24 * HOUR;
/** Each cost is a sum of powers of two, so the order of addition does not matter. */
const usage = (input) => ({ input, output: 1, cacheRead: 2, cost: { input: input / 64, output: 0.5 } });
const answer = (input) => ({ text: "Done", usage: usage(input) });
const calling = (input, name) => ({ toolCalls: [{ name, args: { task: "Go" } }], usage: usage(input) });
const sum = (rows) => rows.reduce((total, row) => addUsage(total, row.usage), ZERO_USAGE);
const statuses = async ({ repo }, query) => (await repo.runs(query)).runs.map(({ status }) => status);

/** Every period that starts and ends at a charge, or just after one, sums as the ledger does. */
async function expectLedger({ repo, harness }) {
  const ledger = await harness.session.readUsage();
  const times = [undefined, ...new Set(ledger.flatMap(({ timestamp }) => [timestamp, timestamp + 1]))];
  for (const time of times) {
    const before = ledger.filter(({ timestamp }) => time === undefined || timestamp < time);
    const after = ledger.filter(({ timestamp }) => time === undefined || timestamp >= time);
    expect((await repo.spend({ until: time })).total).toEqual(sum(before));
    expect((await repo.spend({ since: time })).total).toEqual(sum(after));
  }
  return ledger;
}

describe.each(BACKENDS)("on %s", (backend) => {
  test("a run is found under its status at each step, and its rows hold none of its text", async () => {
    const w = world(backend);
    const held = heldTool("pay", { approval: true });
    const script = [calling(8, "pay"), { error: { message: "Secret failure" }, usage: usage(4) }];
    const { harness } = await w.open(script, { tools: [held.tool] });
    const startedAt = w.clock.now();
    const request = { prompt: "Secret", operationId: "r", actor: "ann", metadata: { note: "Secret" } };
    const { approvals } = unwrap(await harness.prompt(request));
    const run = { sessionId: "s", runId: "r", lane: "main", startedAt, actor: "ann" };
    expect(await w.repo.runs()).toStrictEqual({ runs: [{ ...run, status: "waiting" }] });

    await w.clock.advance(50);
    unwrap(await harness.approve(approvals[0].invocationId));
    expect(await statuses(w, { actor: "ann" })).toEqual(["resumable"]);
    held.result.resolve("Secret result");
    unwrap(await harness.resume());
    const ending = { status: "failed", endedAt: startedAt + 50, error: { code: "provider_error" } };
    const runs = [{ ...run, ...ending, totalTokens: 18, costUsd: 1.1875 }];
    for (const query of [{}, { actor: "ann", status: "failed", since: startedAt + 50, prefix: "s" }])
      expect(await w.repo.runs(query)).toStrictEqual({ runs });
    for (const query of [{ actor: "an" }, { status: "waiting" }, { until: startedAt + 50 }])
      expect(await statuses(w, query)).toEqual([]);
    expect(JSON.stringify(await w.repo.scanIndex())).not.toContain("Secret");
  });

  test("an aborted run is found, and a compaction is not a run", async () => {
    const w = world(backend);
    const { harness } = await w.open(() => answer(1), { compaction: { keepRecentTokens: 1 } });
    for (const prompt of ["One", "Two"]) unwrap(await harness.prompt(prompt));
    expect(unwrap(await harness.compact()).kind).toBe("completed");
    await w.clock.advance(1);
    unwrap(await harness.accept({ kind: "prompt", prompt: "Three", operationId: "r" }));
    unwrap(await harness.requestAbort("r"));
    expect(await statuses(w)).toEqual(["aborting", "completed", "completed"]);
    await harness.resume();
    expect(await statuses(w)).toEqual(["aborted", "completed", "completed"]);
    expect((await expectLedger(w)).map(({ source }) => source)).toContain("summary");
  });

  test("spend equals the ledger while a run works, waits, passes midnight and has ended", async () => {
    const w = world(backend);
    const midnight = (Math.floor(w.clock.now() / DAY) + 1) * DAY;
    await w.clock.advance(midnight - 25 - w.clock.now());
    const work = async (_, call) => {
      await w.clock.advance(10);
      await call.recordUsage(usage(32));
      await harness.recordUsage(usage(64));
      await expectLedger(w);
      return "Worked";
    };
    const tools = [
      tool("work", work),
      tool("ask", () => "Asked", { approval: true }),
      subagent({ name: "child", description: "Helps", systemPrompt: "Help", tools: [tool("work", work)] }),
    ];
    const [parent, child] = [
      [calling(1, "work"), calling(2, "ask"), calling(3, "child")],
      [calling(4, "work"), answer(5)],
    ];
    const { harness } = await w.open([...parent, ...child, calling(6, "work"), answer(7)], { tools });
    await harness.recordUsage(usage(128));
    const { approvals } = unwrap(await harness.prompt({ prompt: "Go", actor: "ann" }));
    await expectLedger(w);
    const open = vi.spyOn(w.repo, "open");
    await w.repo.spend();
    expect(open).not.toHaveBeenCalled();

    unwrap(await harness.approve(approvals[0].invocationId));
    const result = unwrap(await harness.resume());
    expect(result.finalMessage.usage.input).toBe(7);
    const own = { id: "own", timestamp: midnight + DAY, lane: "main", source: "application" };
    await harness.session.commit([write.usage({ ...own, usage: completeUsage(usage(256)) })]);
    const ledger = await expectLedger(w);
    expect(ledger).toHaveLength(15);
    open.mockClear();

    const keys = {
      day: ({ timestamp }) => new Date(timestamp).toISOString().slice(0, 10),
      model: ({ model }) => (model ? `${model.provider}/${model.modelId}` : null),
      actor: ({ runId }) => (runId ? "ann" : null),
      session: () => "s",
    };
    for (const [groupBy, keyOf] of Object.entries(keys)) {
      const groups = [...new Set(ledger.map(keyOf))].map((key) => ({
        key,
        usage: sum(ledger.filter((row) => keyOf(row) === key)),
      }));
      if (groupBy === "day") expect(groups).toHaveLength(3);
      else groups.sort((a, b) => b.usage.cost.total - a.usage.cost.total);
      expect(await w.repo.spend({ groupBy })).toEqual({ total: sum(ledger), groups });
    }
    expect(await w.repo.spend({ actor: "ann" })).toEqual({ total: result.usage, groups: [] });
    expect(open).not.toHaveBeenCalled();
    const { runs } = await w.repo.runs({ actor: "ann" });
    expect(runs.map(({ subagent, costUsd }) => [subagent, costUsd])).toEqual([
      [undefined, result.usage.cost.total],
      [true, sum(ledger.filter(({ lane }) => lane !== "main")).cost.total],
    ]);
  });

  test("spend equals the ledger with lanes side by side, a clock that is set back, and a crash", async () => {
    const w = world(backend);
    let now = 5 * HOUR + 100;
    const steps = [7, 7, -60, 7, -200, 7, 300];
    const clock = { ...w.clock, now: () => now };
    const held = heldTool("hold");
    const script = ({ messages }, index) => {
      now += steps[index % steps.length];
      return calling(index + 1, messages.length < 9 ? "work" : "hold");
    };
    const tools = [tool("work", () => "Worked"), held.tool];
    const { harness } = await w.open(script, { tools, clock });
    for (const name of ["a", "b"]) void (await harness.lane(name)).prompt("Go").catch(() => {});
    await vi.waitFor(() => expect(held.runs).toBe(2), { interval: 1, timeout: 20_000 });
    expect(await expectLedger(w)).toHaveLength(10);

    const reopened = await w.open(() => answer(20), { tools, clock });
    for (const name of ["a", "b"]) unwrap(await (await reopened.harness.lane(name)).resume());
    expect(await expectLedger(w)).toHaveLength(12);
  });

  test("a fork adds nothing, an import brings its rows under its new id, and a delete takes them away", async () => {
    const w = world(backend);
    const { harness } = await w.open([answer(8)]);
    const { usage: spent } = unwrap(await harness.prompt("Go"));
    const { repo } = w;
    await repo.fork("s", { id: "fork" });
    await repo.import("t/copy", repo.export("s"));
    const sessions = async () => (await repo.runs()).runs.map(({ sessionId }) => sessionId);
    expect(await sessions()).toEqual(["t/copy", "s"]);
    expect((await repo.spend()).total).toEqual(addUsage(spent, spent));
    expect((await repo.spend({ prefix: "t/", groupBy: "session" })).groups).toEqual([
      { key: "t/copy", usage: spent },
    ]);
    await repo.delete("t/copy");
    expect([await sessions(), (await repo.spend()).total]).toEqual([["s"], spent]);
  });
});

test("tokens with no price are counted beside priced ones, and a free model's are not", async () => {
  const w = world();
  const model = (id, cost) => ({ provider: "p", id, api: "a", contextWindow: 9000, maxTokens: 900, cost });
  const [free, unknown] = [model("free", { input: 0, output: 0 }), model("unknown")];
  const reply = (input, total, name) => ({
    ...(name ? calling(0, name) : answer(0)),
    usage: { input, cost: { total } },
  });
  const script = [reply(1, 0), reply(2, 1, "child"), reply(4, 0, "work"), reply(8, 0), reply(16, 0)];
  const work = tool("work", async (_, call) => {
    await call.recordUsage({ input: 32 });
    await call.recordUsage({ input: 64, cost: { total: 2 } });
    return "Worked";
  });
  const child = subagent({
    name: "child",
    description: "Helps",
    systemPrompt: "Help",
    model: unknown,
    tools: [work],
  });
  const { harness } = await w.open(scriptedModels(script, { models: [free, unknown] }), {
    model: free,
    tools: [child],
  });
  for (const prompt of ["Free", "Mixed"]) {
    await w.clock.advance(1);
    unwrap(await harness.prompt(prompt));
  }

  const { runs } = await w.repo.runs();
  expect(
    runs.map((run) => [run.totalTokens, run.costUsd, run.unpricedTokens]).sort(([a], [b]) => a - b),
  ).toEqual([
    [1, 0, undefined],
    [108, 2, 44],
    [126, 3, 44],
  ]);
  const { groups } = await w.repo.spend({ groupBy: "model" });
  expect(groups.map(({ key, unpricedTokens }) => [key, unpricedTokens])).toEqual([
    [null, 32],
    ["p/free", undefined],
    ["p/unknown", 12],
  ]);
});

test("a run's later turns write no row", async () => {
  const rowsWritten = async (turns) => {
    const w = world();
    const script = (_, index) => (index < turns ? calls("work") : "Done");
    const { harness } = await w.open(script, { tools: [tool("work", () => "Worked")] });
    unwrap(await harness.prompt("Go"));
    return w.commits.flat().filter(({ key }) => /^(run|spend)\//.test(key)).length;
  };
  expect([await rowsWritten(0), await rowsWritten(1), await rowsWritten(20)]).toEqual([4, 5, 5]);
});

test("spend opens no session whose run waits to retry", async () => {
  const w = world();
  const { harness } = await w.open([{ ...BUSY, usage: usage(8) }]);
  void harness.prompt("Go").catch(() => {});
  await eventually(async () => expect(await storedAt(harness)).toBe("assistant.retry_wait"));
  const open = vi.spyOn(w.repo, "open");
  expect((await w.repo.spend()).total.input).toBe(8);
  expect(open).not.toHaveBeenCalled();
});
