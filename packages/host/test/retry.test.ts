import { SET_ASIDE } from "@keelson/core/internal";
import { AgentHarness, standIn } from "@keelson/runtime";
import { scriptedModels } from "@keelson/runtime/testing";
import { ASIDE_ROW, messageText, unwrap, write } from "@keelson/session";
import { describe, expect, test } from "vitest";
import { BACKENDS, calls, tool, until } from "../../runtime/test/support.ts";
import { dispatch } from "../src/index.ts";
import { hosting, send } from "./support.ts";

const refusal = { error: { message: "bad key", retryable: false } };

/** A host whose model fails until `mend` is called. */
async function failing(backend, answer = "fine") {
  const site = await hosting(backend);
  let isMended = false;
  const script = () => (isMended ? answer : refusal);
  const host = site.start({ script, idleMs: 0 });
  const run = async (...args) => (await send(host, ...args)).answer();
  return { site, host, run, script, mend: () => (isMended = true) };
}

const completed = (site) => site.results.filter(({ kind }) => kind === "completed");

describe.each(BACKENDS)("retrying failed runs on %s", (backend) => {
  test("only a lane's last run is tried again, once, as its own actor, and its result is delivered", async () => {
    const { site, host, run, mend } = await failing(backend);
    await run("acme/1", "first");
    const second = await run("acme/1", "second", { actor: "ann", metadata: { plan: "pro" } });
    const side = await run("acme/1", "aside", { lane: "side" });
    await run("acme/2", "hi");
    await run("other/1", "hi");
    mend();
    await run("acme/2", "never mind");
    await site.allClosed();
    site.opened.length = 0;

    const page = await host.retry({ prefix: "acme/" });
    expect(page).toMatchObject({ skipped: 2, refused: [], cursor: undefined });
    expect(page.retried.map(({ runId }) => runId).sort()).toEqual([second.runId, side.runId].sort());
    expect(await host.retry({ prefix: "acme/" })).toMatchObject({ retried: [], skipped: 4 });
    await until(() => expect(completed(site)).toHaveLength(3));
    expect(completed(site).find(({ actor }) => actor)).toMatchObject({
      sessionId: "acme/1",
      actor: "ann",
      metadata: { plan: "pro" },
    });
    expect(new Set(site.opened)).toEqual(new Set(["acme/1"]));
  });

  test("a stand-in leaves the retry for a host, which runs it with the agent's settings", async () => {
    const { site, host, run, mend, script } = await failing(backend);
    const { runId } = await run("s", "hi", { actor: "ann" });
    await host.close();
    mend();
    const harness = await standIn(await site.repo.open("s"));
    const command = { kind: "continue", failedRun: runId, operationId: "again" };
    unwrap(await dispatch(harness, command));
    expect(unwrap(await dispatch(harness, command)).operationId).toBe("again");
    expect((await dispatch(harness, { ...command, operationId: "twice" })).error.name).toBe("NothingToRetry");
    await harness.close();
    expect(await site.pending()).toEqual(["s"]);

    site.start({ script, idleMs: 0 });
    await until(() => expect(completed(site)).toMatchObject([{ runId: "again", actor: "ann" }]));
    await until(async () => expect(await site.pending()).toEqual([]));
  });
});

test("a retry keeps the output schema and the limits that its message had, however often it fails", async () => {
  const { site, host, run, mend } = await failing("memory", '{"total":7}');
  const output = { type: "object", properties: { total: { type: "integer" } }, required: ["total"] };
  await run("s", "How many?", { output, limits: { maxTurns: 3 } });
  await host.retry({});
  await until(() => expect(site.results).toHaveLength(2));
  expect(site.results[1].terms.limits).toEqual({ maxTurns: 3 });
  mend();
  await host.retry({});
  await until(() => expect(completed(site)).toMatchObject([{ output: { total: 7 } }]));
});

test("pages go back in time, so a run that fails again is not met twice", async () => {
  const { site, host, run } = await failing("memory");
  for (let n = 0; n < 5; n++) {
    await run(`s${n}`, "hi");
    await site.clock.advance(1000);
  }
  const retried = [];
  let page = {};
  do {
    page = await host.retry({ limit: 2, cursor: page.cursor });
    retried.push(...page.retried.map(({ sessionId }) => sessionId));
    await until(() => expect(site.results).toHaveLength(5 + retried.length));
  } while (page.cursor);
  expect(retried.sort()).toEqual(["s0", "s1", "s2", "s3", "s4"]);
});

test("a session that another writer holds is reported, and the others are retried", async () => {
  const { site, host, run } = await failing("memory");
  await Promise.all([run("held", "hi"), run("free", "hi")]);
  await site.allClosed();
  const held = await site.repo.open("held");
  expect(await host.retry({})).toMatchObject({
    retried: [{ sessionId: "free" }],
    refused: [{ sessionId: "held", error: { name: "SessionInUse" } }],
  });
  await held.close();
  await expect(host.retry({ status: "aborted" })).rejects.toThrow(/status/);
});

test("a retry is refused once its lane has gone on, and for a run that did not fail", async () => {
  const { host, run, mend } = await failing("memory");
  const failed = await run("s", "hi", { actor: "ann" });
  const refusalOf = async (options) => (await host.continue("s", options)).error.name;
  expect(await refusalOf({ failedRun: failed.runId, at: null })).toBe("InvalidInput");
  expect(await refusalOf({ failedRun: failed.runId, ifActor: "bob" })).toBe("ActorMismatch");
  mend();
  const later = await run("s", "again");
  for (const { runId } of [failed, later])
    expect(await refusalOf({ failedRun: runId })).toBe("NothingToRetry");
});

test.each([
  ["resume", (harness) => harness.resume(), "again"],
  ["a prompt", (harness) => harness.prompt({ prompt: "Other", operationId: "own" }), "own"],
])("on a bare harness, %s settles a retry that a stand-in left", async (_, act, runId) => {
  const { site, host, run } = await failing("memory");
  const failed = await run("s", "hi");
  await host.close();
  const aside = await standIn(await site.repo.open("s"));
  unwrap(await dispatch(aside, { kind: "continue", failedRun: failed.runId, operationId: "again" }));
  await aside.close();

  const models = scriptedModels(["fine"]);
  const { harness } = await AgentHarness.create({ models, session: await site.repo.open("s") });
  const result = unwrap(await act(harness));
  expect([result.runId, messageText(result.finalMessage)]).toEqual([runId, "fine"]);
  expect((await harness.resume()).error.name).toBe("NothingToResume");
  await harness.close();
  expect(await site.pending()).toEqual([]);
});

test("a retry keeps the limits that a prompt had, and takes the agent's present ones for the rest", async () => {
  const site = await hosting();
  const tools = [tool("work", () => "Worked")];
  const models = scriptedModels(() => calls("work"));
  const output = { type: "object" };
  for (const [id, terms] of Object.entries({
    typed: { output },
    capped: { limits: { maxTurns: 1 }, timeoutMs: 5000 },
  })) {
    const session = await site.repo.create({ id });
    const { harness } = await AgentHarness.create({ session, models, tools, limits: { maxTurns: 2 } });
    expect(unwrap(await harness.prompt({ prompt: "Go", ...terms })).error.code).toBe("limit_reached");
    await harness.close();
  }
  await site.start({ models, options: { tools, limits: { maxTurns: 4 } } }).retry({});
  await until(() => expect(site.results).toHaveLength(2));
  expect(Object.fromEntries(site.results.map(({ sessionId, error }) => [sessionId, error.message]))).toEqual({
    typed: expect.stringContaining("4 turns"),
    capped: expect.stringContaining("1 turn"),
  });
  expect(site.results.find(({ sessionId }) => sessionId === "capped").terms.timeoutMs).toBe(5000);
});

test("a message that was answered by hand is not retried, and a note in the history is no answer", async () => {
  const { site, host, run, mend } = await failing("memory");
  await Promise.all([run("answered", "hi"), run("noted", "hi")]);
  await site.allClosed();
  const append = async (id, act) => {
    const session = await site.repo.open(id);
    const { harness } = await AgentHarness.create({ session, models: scriptedModels([]) });
    unwrap(await act(harness));
    await harness.close();
  };
  await append("answered", (lane) => lane.appendMessage("Support has called them back."));
  await append("noted", (lane) => lane.appendCustomEntry("alerted"));
  mend();
  expect(await host.retry({})).toMatchObject({ retried: [{ sessionId: "noted" }], skipped: 1 });
});

describe("a retry that a stand-in left", () => {
  /** Gives the stand-in more commands after it, and then starts a host. */
  async function leave(more) {
    const { site, host, run, mend, script } = await failing("memory");
    const { runId } = await run("s", "hi", { actor: "ann" });
    await host.close();
    mend();
    const harness = await standIn(await site.repo.open("s"));
    const give = async (command) => unwrap(await dispatch(harness, command));
    await give({ kind: "continue", failedRun: runId, operationId: "again" });
    await more(give);
    await harness.close();
    site.start({ script, idleMs: 0 });
    await until(async () => expect(await site.pending()).toEqual([]));
    return site.results.slice(1);
  }
  const message = { kind: "send", message: "Me too", id: "m", actor: "bob" };
  const retried = { runId: "again", kind: "completed", actor: "ann" };

  test("runs before a message that came after it", async () => {
    expect(await leave((give) => give(message))).toMatchObject([retried, { actor: "bob" }]);
  });

  test("stays when that message is taken back", async () => {
    const cancel = async (give) => give({ kind: "cancelQueued", entryId: (await give(message)).entryId });
    expect(await leave(cancel)).toMatchObject([retried]);
  });
});

test("of two retries that race one is taken, and one that loses to a message is not", async () => {
  const { site, host, run, mend } = await failing("memory");
  const failed = { twice: await run("twice", "hi"), late: await run("late", "hi") };
  mend();
  const retry = (id) => host.continue(id, { failedRun: failed[id].runId });
  const race = async (...replies) => (await Promise.all(replies)).map(({ error }) => error?.name);
  expect(await race(retry("twice"), retry("twice"))).toEqual([undefined, "NothingToRetry"]);
  expect(await race(host.send("late", "Me too"), retry("late"))).toEqual([undefined, "NothingToRetry"]);
  await until(async () => expect(await site.pending()).toEqual([]));
  expect(completed(site)).toHaveLength(2);
});

test("a retry does not release a session that is set aside", async () => {
  const { site, host, run } = await failing("memory");
  await run("s", "hi");
  await site.allClosed();
  const session = await site.repo.open("s");
  await session.commit([write.set(SET_ASIDE, { at: 1, exits: 3, reason: "" }), write.set(ASIDE_ROW, 1)]);
  await session.close();
  expect((await host.retry({})).refused).toMatchObject([{ error: { name: "SessionSetAside" } }]);
  expect(await site.repo.list()).toMatchObject([{ status: "set_aside" }]);
});
