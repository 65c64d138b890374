import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import { scriptedModels } from "@keelson/runtime/testing";
import { unwrap, withAbortSignal } from "@keelson/session";
import { describe, expect, test } from "vitest";
import { BACKENDS, calls, gate, history, nextEvent, tool, world } from "../support.ts";
import { distinctContext, HOOKS, holdCommit, settle, withPayload } from "./helpers.ts";

function cancellable() {
  const controller = new AbortController();
  return {
    context: withAbortSignal(controller.signal),
    cancel: () => controller.abort(new Error("Client left")),
  };
}

describe.each(BACKENDS)("a context on %s", (backend) => {
  test("reaches its own run's hooks and listeners as the same object, and is never stored", async () => {
    const w = world(backend);
    const script = ({ messages, tools }) => (tools.length > 0 && messages.length === 1 ? calls("t") : "Done");
    const tools = [tool("t", (_, call) => call.update("Half", { checkpoint: true }))];
    const { harness } = await w.open(withPayload(scriptedModels(script)), { tools });
    const lanes = [await harness.lane("a"), await harness.lane("b")];
    const contexts = { a: { ...cancellable().context, user: "secret" }, b: distinctContext() };
    const hooks = new Set();
    const strays = [];
    const check = (name, { lane }, context) =>
      void (context === contexts[lane] || strays.push(`${lane} ${name}`));
    for (const name of HOOKS) harness.hooks.on(name, (...args) => check(hooks.add(name) && name, ...args));
    harness.events.on("*", (event, context) => check(event.type, event, context));
    const work = async (lane) => {
      unwrap(await lane.prompt("Go", undefined, contexts[lane.name]));
      unwrap(await lane.compact({}, contexts[lane.name]));
      unwrap(await lane.navigateTree(null, { summarize: true }, contexts[lane.name]));
    };
    await Promise.all(lanes.map(work));
    expect([hooks.size, strays]).toEqual([11, []]);
    expect(JSON.stringify(w.commits)).not.toMatch(/secret|abortSignal|telemetryContext/);
  });

  test("cancelling it ends only that caller's wait", async () => {
    const slow = gate();
    const started = gate();
    const t = (_, call) => started.resolve(call) ?? slow;
    const { harness } = await world(backend).open([calls("t"), "Done"], { tools: [tool("t", t)] });
    const [starter, joiner] = [cancellable(), cancellable()];
    const first = harness.prompt("Go", undefined, starter.context);
    const call = await started;
    const waits = [first, harness.resume(joiner.context), harness.waitForIdle(joiner.context)];
    const patient = harness.resume();
    await settle();
    starter.cancel();
    joiner.cancel();
    expect((await Promise.allSettled(waits)).map(({ reason }) => reason.message)).toEqual(
      Array(3).fill("Client left"),
    );
    expect([call.signal.aborted, call.context.abortSignal.aborted]).toEqual([false, false]);
    slow.resolve("Ran");
    expect(unwrap(await patient).kind).toBe("completed");
  });

  test("cancelling it never interrupts a commit, and the run that it began goes on", async () => {
    const w = world(backend);
    const { harness } = await w.open(["Done"]);
    const { context, cancel } = cancellable();
    const commit = holdCommit(w);
    const ended = nextEvent(harness, "run_end");
    const run = harness.prompt("Go", undefined, context);
    await commit.reached;
    cancel();
    commit.release();
    await expect(run).rejects.toThrow("Client left");
    expect((await ended).result.kind).toBe("completed");
  });

  test("one that is cancelled already rejects the call before it writes, and the harness is fine", async () => {
    const w = world(backend);
    const { harness } = await w.open(["Done"]);
    const from = unwrap(await harness.appendMessage("Earlier")).entryId;
    const { context, cancel } = cancellable();
    cancel();
    w.log = [];
    const argumentsOf = {
      steer: ["X"],
      prompt: ["X", undefined],
      send: ["X", {}],
      accept: [{ kind: "prompt", prompt: "X" }],
      appendMessage: ["X"],
      lane: ["x", {}],
      setThinkingLevel: ["high"],
      setTools: [[]],
      setSessionName: ["X"],
      findEntries: [{ from }],
      abort: [],
      watch: [],
    };
    for (const [method, args] of Object.entries(argumentsOf)) {
      await expect(harness[method](...args, context), method).rejects.toThrow("Client left");
    }
    expect(w.log).toEqual([]);
    await harness.prompt("Go");
    expect(await history(harness)).toEqual(["user: Earlier", "user: Go", "assistant: Done"]);
  });

  test("is let go once its call is over", async () => {
    setFlagsFromString("--expose-gc");
    const collect = runInNewContext("gc");
    const w = world(backend);
    const references = [];
    const fresh = () => references[references.push(new WeakRef(distinctContext())) - 1].deref();
    const script = ({ messages }) => (messages.length === 1 ? calls("t") : "Done");
    // A scripted port keeps its requests, so each gets one of its own.
    const models = { ...scriptedModels([]), stream: (...args) => scriptedModels(script).stream(...args) };
    const { harness } = await w.open(models, { tools: [tool("t", () => "")] }, fresh());
    harness.events.on("*", () => {});
    (await harness.watch(fresh())).start(() => {});
    await harness.lane("x", {}, fresh());
    await harness.prompt("Go", undefined, fresh());
    await harness.navigateTree(null, {}, fresh());
    await harness.steer("Later", fresh());
    w.log = [];
    const retained = async () => {
      await settle();
      collect();
      return references.map((reference) => reference.deref() !== undefined);
    };
    await expect.poll(retained, { timeout: 30_000 }).toEqual(Array(6).fill(false));
  });
});
