import { scriptedModels } from "@keelson/runtime/testing";
import { unwrap } from "@keelson/session";
import { describe, expect, test } from "vitest";
import { BACKENDS, calls, gate, history, tool, world } from "../support.ts";
import { follow, hasSettled, record, recordHooks, settle, snapshotOf, withPayload } from "./helpers.ts";

const MANUAL = { drive: "manual" };
const label = ({ kind, name, toolName, purpose }) => `${kind} ${name ?? toolName ?? purpose ?? ""}`.trim();

/** Releases steps up to the one with this label, which stays parked. */
async function stepTo(lane, wanted) {
  while (label(await lane.peekAction()) !== wanted) unwrap(await lane.executeAction());
}

/** Commits with each random id replaced by the order of its first appearance. */
function canonical(commits) {
  const ids = [];
  return JSON.stringify(commits, null, 1).replace(/[0-9a-f]{8}-[0-9a-f-]{27}/g, (id) => {
    if (!ids.includes(id)) ids.push(id);
    return `#${ids.indexOf(id)}`;
  });
}

/** A run with every hook, a retry and two tools, whose effects are logged. */
async function busyRun(backend, options) {
  const w = world(backend);
  const effects = [];
  const tools = ["a", "b"].map((name) =>
    tool(name, (_, call) => call.step("once", () => effects.push(name))),
  );
  const script = (_, index) =>
    [{ error: { message: "Busy", retryable: true } }, calls("a", "b")][index] ?? "Done";
  const models = withPayload(scriptedModels(script));
  const all = { tools, retry: { baseDelayMs: 0 }, ...options };
  const { harness } = await w.open(models, all);
  const hooks = recordHooks(harness);
  const progress = () => [...effects, ...hooks, models.requests.length];
  return {
    w,
    harness,
    effects,
    hooks,
    progress,
    reopen: () => w.open(models, { ...all, drive: "automatic" }),
  };
}

describe.each(BACKENDS)("manual mode on %s", (backend) => {
  test("parks before each transition, hook, request and tool, and does nothing until released", async () => {
    const w = world(backend);
    const ran = [];
    const models = withPayload(scriptedModels([calls("t"), "Done"]));
    const { harness } = await w.open(models, { ...MANUAL, tools: [tool("t", () => ran.push("tool t"))] });
    const hooks = recordHooks(harness);
    const view = follow(await harness.watch());
    const counts = () => ({
      transition: w.commits.length,
      hook: hooks.length,
      request: models.sent.length,
      tool: ran.length,
    });
    const steps = [];
    let outcome = unwrap(await harness.prompt({ prompt: "Go", operationId: "op" }));
    while (outcome.kind === "action_required") {
      const { action } = outcome;
      const before = counts();
      expect(outcome).toStrictEqual({
        operation: "run",
        runId: "op",
        kind: "action_required",
        action: JSON.parse(JSON.stringify(action)),
      });
      expect([unwrap(await harness.resume()), await harness.peekAction()]).toStrictEqual([outcome, action]);
      await settle();
      expect(view.snapshot.operation).toMatchObject({ status: "running", action });
      expect(counts()).toEqual(before);

      steps.push(label(action));
      outcome = unwrap(await harness.executeAction());
      // A request is sent only once its payload's hook has run.
      if (action.kind !== "request") before[action.kind]++;
      if (action.name === "before_payload") before.request++;
      expect(counts()).toEqual(before);
    }
    const turn = [
      ...["hook transform_context", "hook before_request", "transition request"],
      ...["request turn", "hook before_payload", "hook after_response", "transition settle"],
    ];
    expect(steps).toEqual([
      ...["hook before_drive", "hook before_run", "transition start", ...turn],
      ...[
        "hook before_tool",
        "transition start_calls",
        "tool t",
        "hook after_tool",
        "transition finish_call",
      ],
      ...[...turn, "hook before_run_end", "transition finish"],
    ]);
    expect(outcome.kind).toBe("completed");
    expect(await harness.peekAction()).toBeUndefined();
    expect((await harness.executeAction()).error.name).toBe("NothingToResume");
    expect((await harness.runToCompletion()).error.name).toBe("NothingToResume");
  });

  test.each(["sequential", "parallel"])(
    "makes the same commits as automatic mode, with %s tools",
    async (toolExecution) => {
      const runs = [];
      for (const drive of ["automatic", "manual"]) {
        const { w, harness } = await busyRun(backend, { drive, toolExecution });
        // Calls that store nothing, so that the order of the commits is the order of the calls.
        if (toolExecution === "parallel")
          await harness.setTools(["a", "b"].map((name) => tool(name, () => name)));
        const finish = async (started) => {
          const outcome = unwrap(await started);
          expect(outcome.kind).toBe(drive === "manual" ? "action_required" : "completed");
          if (drive === "manual") expect(unwrap(await harness.runToCompletion()).kind).toBe("completed");
        };
        await harness.followUp("Queued");
        await finish(harness.prompt({ prompt: "Go", operationId: "r" }));
        await finish(harness.compact({ operationId: "c" }));
        await finish(harness.navigateTree(null, { summarize: true, operationId: "n" }));
        runs.push(canonical(w.commits));
      }
      expect(runs[1]).toBe(runs[0]);
    },
  );

  test("parks before a retry's timer", async () => {
    const w = world(backend);
    const { harness } = await w.open([{ error: { message: "Busy", retryable: true } }, "Done"], MANUAL);
    await harness.prompt("Go");
    await stepTo(harness, "timer");
    expect([await harness.peekAction(), w.clock.timers]).toEqual([
      { kind: "timer", until: w.clock.now() + 1000 },
      [],
    ]);
    const released = harness.executeAction();
    expect(await hasSettled(released)).toBe(false);
    await w.clock.advance(1000);
    expect(unwrap(await released).action).toEqual({
      kind: "transition",
      at: "assistant.retry_wait",
      name: "retry",
    });
  });

  test("releases parallel tools one at a time, while those that have started go on and store memos", async () => {
    const slow = gate();
    const stored = gate();
    const ran = [];
    const a = async (_, call) => {
      ran.push("a");
      stored.resolve(await call.setMemo("m", 1));
      return slow;
    };
    const tools = [tool("a", a), tool("b", () => ran.push("b") && "B")];
    const { harness } = await world(backend).open([calls("a", "b"), "Done"], { ...MANUAL, tools });
    await harness.prompt("Go");
    await stepTo(harness, "tool a");
    expect(label(unwrap(await harness.executeAction()).action)).toBe("tool b");
    await stored;
    expect(ran).toEqual(["a"]);
    expect(label(unwrap(await harness.executeAction()).action)).toBe("transition finish_call");
    const staged = harness.executeAction();
    await expect
      .poll(async () => (await snapshotOf(harness)).operation.finishedTools, { timeout: 30_000 })
      .toMatchObject([{ toolName: "b" }]);
    slow.resolve("A");
    expect(label(unwrap(await staged).action)).toBe("transition finish_call");
    await harness.runToCompletion();
    expect((await history(harness)).slice(2)).toEqual(["toolResult: A", "toolResult: B", "assistant: Done"]);
  });

  test("runToCompletion stops at a suspension, and executeAction starts a drive without releasing a step", async () => {
    const tools = [tool("t", () => "Ran", { approval: true })];
    const { harness } = await world(backend).open([calls("t"), "Done"], { ...MANUAL, tools });
    await harness.prompt("Go");
    const { approvals } = unwrap(await harness.runToCompletion());
    expect((await snapshotOf(harness)).operation).not.toHaveProperty("action");
    await harness.approve(approvals[0].invocationId);
    expect(label(unwrap(await harness.executeAction()).action)).toBe("transition start_calls");
    expect(unwrap(await harness.runToCompletion()).kind).toBe("completed");
  });

  test("a drain does not call a tool settled whose result is still parked", async () => {
    const { harness } = await world(backend).open([calls("a", "b")], {
      ...MANUAL,
      tools: [tool("a", gate), tool("b", gate)],
    });
    await harness.prompt("Go");
    await stepTo(harness, "tool b");
    expect(await harness.drain()).toEqual({ settled: false });
  });

  /** Gives a new run parked at each of its steps in turn. */
  async function* everyStep() {
    for (let count = 0; ; count++) {
      const run = await busyRun(backend, MANUAL);
      let outcome = unwrap(await run.harness.prompt("Go"));
      for (let step = 0; step < count; step++) outcome = unwrap(await run.harness.executeAction());
      if (outcome.kind !== "action_required") return expect(count).toBeGreaterThan(30);
      // A tool that was released may still be storing its memo.
      await run.harness.session.commit([]);
      yield { ...run, action: outcome.action };
      await run.w.close();
    }
  }

  test("an abort at any step needs no release, and starts no effect", async () => {
    for await (const { harness, progress, action } of everyStep()) {
      const started = () => progress().filter((name) => name !== "after_response" && name !== "after_tool");
      const before = started();
      const events = record(harness);
      expect(unwrap(await harness.abort()).kind, label(action)).toBe("aborted");
      expect(started(), label(action)).toEqual(before);
      expect(events.filter((event) => event.action || event.entry?.recovered)).toEqual([]);
      expect(await harness.peekAction()).toBeUndefined();
    }
  });

  test("a close at any step writes nothing and runs nothing, and the run goes on after a restart", async () => {
    for await (const { w, harness, progress, effects, reopen, action } of everyStep()) {
      const before = [progress(), w.commits.length];
      await harness.close();
      await settle();
      expect([progress(), w.commits.length], label(action)).toEqual(before);
      expect((await harness.executeAction()).error.name).toBe("Closed");
      const reopened = (await reopen()).harness;
      expect((await snapshotOf(reopened)).operation).not.toHaveProperty("action");
      expect(unwrap(await reopened.resume()).kind).toBe("completed");
      expect(new Set(effects).size).toBe(effects.length);
    }
  });
});
