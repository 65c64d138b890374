// Whoever asks what a run waits for, be it a live harness, a fresh one, a reader or the index, is told the same.

import { applyEvent, operationStatus, readOperation, readSnapshots } from "@keelson/core";
import { openRuns, subagent } from "@keelson/runtime";
import { scriptedModels } from "@keelson/runtime/testing";
import { dueRow, indexRow, laneHead, messageText, unwrap, write } from "@keelson/session";
import { describe, expect, test } from "vitest";
import { workRows } from "../../../session/test/work-rows.ts";
import { BACKENDS, gate, obedient, tool, until, world } from "../support.ts";

const EVERYTHING = { hasModel: () => true, hasTool: () => true };
const LONG_RETRY = { error: { message: "429", retryable: true, retryAfter: { delayMs: 120_000 } } };
const helper = (tools) => subagent({ name: "a", description: "a", systemPrompt: "a", tools });
const operationOf = async (lane) => (await lane.watch()).snapshot.operation;
const childOf = async (harness) =>
  harness.lane((await harness.lanes()).find(({ name }) => name !== "main").name);

/** When the index says that the session is due, as milliseconds from now, and the kinds of its waits. */
async function indexed({ repo, clock }) {
  const rows = await workRows(repo);
  const [due, waits] = ["due/", "wait/"].map((prefix) => rows.filter(({ key }) => key.startsWith(prefix)));
  return {
    due: due.map(({ value }) => (value === 0 ? "now" : value - clock.now())),
    waits: waits.map(({ key }) => key.split("/")[1]),
  };
}

/** The status and the waits of `main`, having checked that every way to ask gives the same. */
async function standing(w, reopen) {
  const now = w.clock.now();
  const { session } = w.harness;
  const { status, waits } = await operationOf(w.harness);
  const [read] = await readSnapshots(session, { now, lane: "main" });
  expect(read.operation).toMatchObject({ status, waits });
  expect(operationStatus(await readOperation(session, "main"), EVERYTHING, now)).toEqual({ status });
  const { harness, open } = await reopen();
  expect(open.find(({ lane }) => lane === "main").status).toBe(status);
  expect(await operationOf(harness)).toMatchObject({ status, waits });
  expect(openRuns(harness)).toMatchObject([{ lane: "main", status, waits }]);
  return { status, waits, dueAt: openRuns(harness)[0].dueAt };
}

describe.each(BACKENDS)("waits on %s", (backend) => {
  test("a retry is due at its time, and leaves the index when its run ends", async () => {
    const w = world(backend);
    await (await w.open([LONG_RETRY])).harness.prompt("Go");
    const until = w.clock.now() + 120_000;
    expect(await standing(w, () => w.open(["Done"]))).toEqual({
      status: "resumable",
      waits: [{ kind: "retry", until, attempt: 2, maxAttempts: 5 }],
      dueAt: until,
    });
    expect(await indexed(w)).toEqual({ due: [120_000], waits: ["retry"] });
    await w.clock.advance(120_000);
    await w.harness.resume();
    expect(await workRows(w.repo)).toEqual([]);
  });

  test("a deferred response is due at its next poll, which each poll moves on", async () => {
    const w = world(backend);
    const models = scriptedModels([{ deferred: "job" }], { polls: [{ deferred: "job" }] });
    await (await w.open(models)).harness.prompt("Go");
    expect(await standing(w, () => w.open(models))).toMatchObject({ waits: [{ kind: "deferred", poll: 0 }] });
    await w.clock.advance(10_000);
    expect(await indexed(w)).toEqual({ due: [20_000], waits: ["deferred"] });
    await w.harness.resume();
    expect(await indexed(w)).toEqual({ due: [30_000], waits: ["deferred"] });
  });

  test.each([
    ["approve", undefined, []],
    ["deny", 5000, [5000]],
    ["abort", undefined, []],
  ])(
    "an approval is due only at its expiry, until %s makes it due at once",
    async (end, approvalTimeoutMs, due) => {
      const w = world(backend);
      const options = { tools: [tool("pay", () => "paid", { approval: true, approvalTimeoutMs })] };
      const { runId } = unwrap(await (await w.open(obedient, options)).harness.prompt("call pay"));
      const { status, waits } = await standing(w, () => w.open(obedient, options));
      expect({ status, waits }).toMatchObject({
        status: "waiting",
        waits: [{ kind: "approval", toolName: "pay" }],
      });
      expect(await indexed(w)).toEqual({ due, waits: ["approval"] });
      unwrap(await (end === "abort" ? w.harness.requestAbort(runId) : w.harness[end](waits[0].invocationId)));
      expect(await indexed(w)).toEqual({ due: ["now"], waits: [] });
    },
  );

  test("a result in the outbox is due until it is acknowledged", async () => {
    const w = world(backend);
    const { harness } = await w.open(["Done"], { outbox: true });
    const { runId } = unwrap(await harness.prompt("Go"));
    expect(await indexed(w)).toEqual({ due: ["now"], waits: [] });
    await harness.acknowledgeResult(runId);
    expect(await workRows(w.repo)).toEqual([]);
  });

  describe("a subagent that waits for approval", () => {
    const options = { tools: [helper([tool("a_tool", () => "paid", { approval: true })])] };
    async function parked() {
      const w = world(backend);
      await (await w.open(obedient, options)).harness.prompt("call a");
      return w;
    }

    test("makes its parent wait, and resuming that writes nothing", async () => {
      const w = await parked();
      const { name: lane } = await childOf(w.harness);
      expect(await standing(w, () => w.open(obedient, options))).toMatchObject({
        status: "waiting",
        waits: [
          { kind: "child", lane },
          { kind: "approval", lane, toolName: "a_tool" },
        ],
        dueAt: undefined,
      });
      expect(await indexed(w)).toEqual({ due: [], waits: ["approval", "child"] });
      expect(unwrap(await w.harness.resume())).toMatchObject({
        reason: "approval",
        approvals: [{ toolName: "a_tool" }],
      });
      expect(w.commits).toEqual([]);
    });

    test("keeps its parent waiting while its own lane is driven", async () => {
      const w = await parked();
      const [entered, leave] = [gate(), gate()];
      w.harness.hooks.on("before_drive", () => entered.resolve() ?? leave);
      const resumed = (await childOf(w.harness)).resume();
      await entered;
      expect((await operationOf(w.harness)).status).toBe("waiting");
      leave.resolve();
      await resumed;
    });

    test("makes its parent due when it is ended on its own lane", async () => {
      const w = await parked();
      const watch = await w.harness.watch();
      let { snapshot } = watch;
      watch.start((event) => {
        snapshot = applyEvent(snapshot, event);
      });
      await (await childOf(w.harness)).abort();
      expect(await indexed(w)).toEqual({ due: ["now"], waits: [] });
      await until(() => expect(snapshot.operation).toMatchObject({ status: "resumable", waits: [] }));
      expect(messageText(unwrap(await w.harness.resume()).finalMessage)).toMatch(/it was aborted/);
    });

    test("gets its exact rows from the first drive, if it was stored with only the mark that it is due", async () => {
      const w = await parked();
      const session = await w.session();
      const heads = await session.scanValues(laneHead(""));
      await session.commit([
        ...(await session.scanValues(indexRow(""))).map(({ key }) => write.delete(indexRow(key))),
        ...heads.map(({ key, value }) => write.set(laneHead(key), { ...value, queued: undefined })),
        ...heads.map(({ key }) => write.set(dueRow(0, `lane/${key}`), 0)),
      ]);
      await (await w.open(obedient, options)).harness.resume();
      expect(await indexed(w)).toEqual({ due: [], waits: ["approval", "child"] });
    });
  });

  test("a subagent's retry is its parent's wake time, and not its parent's `retry`", async () => {
    const w = world(backend);
    const options = { tools: [helper([])] };
    const delegate = { toolCalls: [{ name: "a", args: { task: "Go" } }] };
    await (await w.open([delegate, LONG_RETRY], options)).harness.prompt("Go");
    expect(await standing(w, () => w.open(() => "Done", options))).toMatchObject({
      status: "resumable",
      waits: [{ kind: "child" }, { kind: "retry" }],
      dueAt: w.clock.now() + 120_000,
    });
    expect((await operationOf(w.harness)).retry).toBeUndefined();
    expect(unwrap(await w.harness.resume()).reason).toBe("retry");
    expect(w.commits).toEqual([]);
    await w.clock.advance(120_000);
    expect(unwrap(await w.harness.resume()).kind).toBe("completed");
  });

  test("a subagent that lacks the tool it was running blocks its parent, which writes nothing", async () => {
    const w = world(backend);
    const started = gate();
    const hanging = tool("a_tool", () => started.resolve() ?? gate(), { replay: "safe" });
    void (await w.open(obedient, { tools: [helper([hanging])] })).harness.prompt("call a");
    await started;

    const { harness, open } = await w.open(obedient, { tools: [helper([])] });
    const missing = { tools: ["a_tool"] };
    expect(open).toMatchObject([
      { status: "blocked", missing },
      { status: "blocked", missing },
    ]);
    expect(unwrap(await harness.resume())).toMatchObject({ reason: "missing_identities", missing });
    expect(w.commits).toEqual([]);
    await harness.setTools([helper([tool("a_tool", () => "found", { replay: "safe" })])]);
    expect((await operationOf(harness)).status).toBe("resumable");
    expect(messageText(unwrap(await harness.resume()).finalMessage)).toBe("re: re: found");
  });
});
