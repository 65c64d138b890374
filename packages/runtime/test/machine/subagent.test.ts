import { applyEvent } from "@keelson/core";
import { subagent } from "@keelson/runtime";
import { messageText, unwrap } from "@keelson/session";
import { describe, expect, test } from "vitest";
import { BACKENDS, gate, history, nextEvent, obedient, tool, until, world } from "../support.ts";

const helper = (name, tools, more) =>
  subagent({ name, description: name, systemPrompt: name, tools, ...more });
/** "call a" has `a` call its subagent `a_tool`, which calls `a_tool_tool`. */
const nested = (execute, more) => [helper("a", [helper("a_tool", [tool("a_tool_tool", execute, more)])])];
const openLanes = async (harness) => (await harness.lanes()).filter(({ operation }) => operation);
const textOf = (result) => messageText(unwrap(result).finalMessage);
const untilSignal =
  (started) =>
  (_, { signal }) =>
    new Promise((resolve) => {
      signal.addEventListener("abort", () => resolve(signal.reason.name));
      started.resolve(signal);
    });

describe.each(BACKENDS)("subagents on %s", (backend) => {
  test("nest, each with its own prompt and tools, and their spend adds up", async () => {
    const script = (request) => {
      const reply = obedient(request);
      return { ...(typeof reply === "string" ? { text: reply } : reply), usage: { input: 10 } };
    };
    const { harness, models } = await world(backend).open(script, { tools: nested(() => "leaf") });
    const result = await harness.prompt("call a");
    expect([textOf(result), unwrap(result).usage.input]).toEqual(["re: re: re: leaf", 60]);
    expect(models.requests.slice(1, 3)).toMatchObject([
      { systemPrompt: "a", tools: [{ name: "a_tool" }], messages: [{}] },
      { systemPrompt: "a_tool", tools: [{ name: "a_tool_tool" }], messages: [{}] },
    ]);
    expect(await harness.getUsage()).toHaveLength(6);
  });

  test("an approval two levels down parks the root through any number of restarts", async () => {
    const site = world(backend);
    let runs = 0;
    const options = { tools: nested(() => `ran ${++runs}`, { approval: true }) };
    let { harness } = await site.open(obedient, options);
    const watch = await harness.watch();
    let { snapshot } = watch;
    watch.start((event) => {
      snapshot = applyEvent(snapshot, event);
    });
    const { approvals } = unwrap(await harness.prompt("call a"));
    await until(() => expect(snapshot.operation).toMatchObject({ status: "waiting", approvals }));
    for (let restarts = 0; restarts < 5; restarts++) {
      ({ harness } = await site.open(obedient, options));
      expect((await harness.watch()).snapshot.operation).toMatchObject({ status: "waiting", approvals });
      expect(unwrap(await harness.resume()).approvals).toEqual(approvals);
    }
    unwrap(await harness.approve(approvals[0].invocationId));
    ({ harness } = await site.open(obedient, options));
    expect((await harness.inspectExecution()).operation.status).toBe("resumable");
    expect(textOf(await harness.resume())).toBe("re: re: re: ran 1");
  });

  test("the root's abort reaches a running tool two levels down", async () => {
    const started = gate();
    const { harness } = await world(backend).open(obedient, { tools: nested(untilSignal(started)) });
    void harness.prompt("call a");
    const signal = await started;
    expect(unwrap(await harness.abort()).kind).toBe("aborted");
    expect([signal.reason.name, await openLanes(harness)]).toEqual(["RunAborted", []]);
  });

  test("an abort of a parked family winds it all down after a restart, with no tools registered", async () => {
    const site = world(backend);
    let { harness } = await site.open(obedient, { tools: nested(() => "ran", { approval: true }) });
    unwrap(await harness.requestAbort(unwrap(await harness.prompt("call a")).runId));
    ({ harness } = await site.open([]));
    expect(unwrap(await harness.resume()).kind).toBe("aborted");
    expect(await site.repo.list({ pending: true })).toEqual([]);
  });

  test("close aborts no child, and the same children go on", async () => {
    const [site, started] = [world(backend), gate()];
    let { harness } = await site.open(obedient, { tools: nested(untilSignal(started), { replay: "safe" }) });
    void harness.prompt("call a");
    await started;
    ({ harness } = await site.open(obedient, { tools: nested(() => "again", { replay: "safe" }) }));
    expect(textOf(await harness.resume())).toBe("re: re: re: again");
    expect(await harness.lanes()).toHaveLength(3);
  });

  test("a drain lets a child's tool finish, and fails no call", async () => {
    const [site, started, finish] = [world(backend), gate(), gate()];
    const work = () => {
      started.resolve();
      return finish;
    };
    let { harness } = await site.open(obedient, { tools: nested(work) });
    void harness.prompt("call a");
    await started;
    const drained = harness.drain();
    finish.resolve("leaf");
    expect(await drained).toEqual({ settled: true });
    ({ harness } = await site.open(obedient, { tools: nested(work) }));
    expect(textOf(await harness.resume())).toBe("re: re: re: leaf");
  });

  test("a child's typed answer reaches its parent as JSON, and a failure as an error", async () => {
    const tools = [helper("a", [], { output: { type: "object", required: ["n"] } })];
    const replies = [obedient, '```json\n{ "n": 1 }\n```', obedient, obedient, "x", "y", "z", obedient];
    const { harness } = await world(backend).open(replies, { tools });
    expect(textOf(await harness.prompt("call a"))).toBe('re: {"n":1}');
    expect(textOf(await harness.prompt("call a"))).toMatch(/did not finish/);
  });

  const beside = async (site, more) => {
    const slow = gate();
    const tools = [
      tool("slow", () => slow),
      helper("a", [tool("a_tool", () => "ran", { approval: true, ...more })]),
    ];
    const { harness } = await site.open(obedient, { tools });
    const parked = nextEvent(harness, "run_suspend");
    const run = harness.prompt("call slow a");
    const { lane, runId, approvals } = await parked;
    await site.clock.advance(0);
    const childEnds = async () => {
      await until(async () => expect(await harness.getResult(runId)).toBeDefined());
      slow.resolve("slow");
      expect(unwrap(await run).kind).toBe("completed");
      return (await history(harness))[3];
    };
    return { harness, lane, runId, approvals, childEnds };
  };

  test("a child's approval is picked up while its parent's other call runs", async () => {
    const { harness, approvals, childEnds } = await beside(world(backend));
    unwrap(await harness.approve(approvals[0].invocationId));
    expect(await childEnds()).toBe("toolResult: re: ran");
  });

  test("a child's approval expires while its parent's other call runs", async () => {
    const site = world(backend);
    const { childEnds } = await beside(site, { approvalTimeoutMs: 1000 });
    await site.clock.advance(1000);
    expect(await childEnds()).not.toMatch(/re: ran/);
  });

  test("a parked child can be aborted alone while its parent's other call runs", async () => {
    const { harness, lane, runId, childEnds } = await beside(world(backend));
    unwrap(await (await harness.lane(lane)).requestAbort(runId));
    expect(await childEnds()).toMatch(/aborted/);
  });
});

test("the error of a before_drive that stops a subagent is not shown to its parent's model", async () => {
  const { harness, models } = await world().open(obedient, { tools: [helper("a", [])] });
  const errors = [];
  harness.events.on("handler_error", ({ error }) => void errors.push(error));
  harness.hooks.on("before_drive", ({ lane }) => {
    if (lane !== "main") throw new Error("No lease from db.internal");
  });
  expect(textOf(await harness.prompt("call a"))).toBe(
    "re: The subagent did not finish: a hook kept it from going on.",
  );
  expect(models.requests.at(-1).messages.at(-1).isError).toBe(true);
  expect(errors).toEqual(["No lease from db.internal"]);
});
