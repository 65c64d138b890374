import { AsyncLocalStorage } from "node:async_hooks";
import { setImmediate } from "node:timers/promises";
import { scriptedModels } from "@keelson/runtime/testing";
import { unwrap, value, withTelemetryContext } from "@keelson/session";
import { describe, expect, test } from "vitest";
import { z } from "zod";
import { BACKENDS, calls, gate, history, lines, tool, until, world } from "../support.ts";

const turns = (count) => (request) => (request.messages.length > count * 2 ? "Done" : calls("work"));
const work = tool("work", () => "ok");

describe.each(BACKENDS)("on %s", (backend) => {
  async function commitsATurn(options = {}, prepare = () => {}) {
    const counts = [];
    for (const count of [1, 2]) {
      const w = world(backend);
      const { harness } = await w.open(turns(count), { tools: [work], ...options });
      prepare(harness);
      expect(unwrap(await harness.prompt("Go")).kind).toBe("completed");
      counts.push(w.commits.length);
    }
    return counts[1] - counts[0];
  }

  test("a turn takes two commits, and one more for each place where the application acts", async () => {
    expect(await commitsATurn()).toBe(2);
    expect(await commitsATurn({}, (harness) => harness.events.on("run_end", () => {}))).toBe(2);
    expect(await commitsATurn({ systemPrompt: () => "Hi" })).toBe(2);
    expect(await commitsATurn({ systemPrompt: async () => "Hi" })).toBe(3);
    expect(await commitsATurn({}, (harness) => harness.hooks.on("before_request", () => {}))).toBe(3);
    expect(await commitsATurn({}, (harness) => harness.hooks.on("before_tool", () => {}))).toBe(3);
    expect(await commitsATurn({ toolContext: () => 1 })).toBe(3);
    expect(await commitsATurn({ tools: [{ ...work, approval: () => false }] })).toBe(3);
    expect(await commitsATurn({ tools: [{ ...work, parameters: z.object({}) }] })).toBe(2);
    const parameters = z.object({}).refine(async () => true);
    expect(await commitsATurn({ tools: [{ ...work, parameters }] })).toBe(3);
    expect(await commitsATurn({}, (harness) => harness.events.on("turn_end", () => {}))).toBe(3);
  });

  test("prompts that come together on many lanes are accepted in one commit", async () => {
    const w = world(backend);
    const { harness } = await w.open(() => "Done");
    const lanes = await Promise.all(["a", "b", "c"].map((name) => harness.lane(name)));
    const before = w.commits.length;
    const busy = [...lanes, lanes[0]].map((lane) => lane.accept({ kind: "prompt", prompt: "Go" }));
    expect((await Promise.all(busy)).map(({ ok }) => ok)).toEqual([true, true, true, false]);
    expect(w.commits.length - before).toBe(1);
  });

  test.each([
    ["text", "Hi"],
    ["a function", () => "Hi"],
    ["a function that waits", async () => "Hi"],
  ])(
    "a run that is answered at once takes three commits, with %s as its system prompt",
    async (_, systemPrompt) => {
      const w = world(backend);
      const { harness } = await w.open(() => "Done", { systemPrompt });
      const before = w.commits.length;
      await harness.prompt("Go");
      expect(w.commits.length - before).toBe(3);
    },
  );

  test("a system prompt that was made before a steer joined the first request is made again", async () => {
    let asked = 0;
    const systemPrompt = async () => {
      if (asked++ === 0) await harness.steer("Also this");
      return (await history(harness)).at(-1);
    };
    const { harness, models } = await world(backend).open(["Done"], { systemPrompt });
    await harness.prompt("Go");
    expect(models.requests.map((request) => request.systemPrompt)).toEqual(["user: Also this"]);
  });

  test.each([
    ["at once", (text) => text],
    ["later", async (text) => text],
  ])("a prompt function that answers %s is asked once for each request", async (_, answer) => {
    let asked = 0;
    const options = { tools: [work], systemPrompt: () => answer(`Prompt ${++asked}`) };
    const { harness, models } = await world(backend).open(turns(2), options);
    await harness.prompt("Go");
    expect(models.requests.map(({ systemPrompt }) => systemPrompt)).toEqual([
      "Prompt 1",
      "Prompt 2",
      "Prompt 3",
    ]);
  });

  test("a prompt function that begins to read the lane finds the tool's result there", async () => {
    let asked = 0;
    const systemPrompt = () => (asked++ === 0 ? "First" : history(harness).then((all) => all.at(-1)));
    const { harness, models } = await world(backend).open(turns(1), { tools: [work], systemPrompt });
    await harness.prompt("Go");
    expect(models.requests[1].systemPrompt).toBe("toolResult: ok");
  });

  test.each([
    ["aborts", "aborted", (harness) => void harness.requestAbort({})],
    ["throws", "failed", () => JSON.parse("Broken")],
  ])("a prompt function that %s within a commit loses nothing of it", async (_, kind, act) => {
    let asked = 0;
    const systemPrompt = () => (asked++ === 1 && act(harness)) || "Hi";
    const { harness, models } = await world(backend).open(turns(1), { tools: [work], systemPrompt });
    expect(unwrap(await harness.prompt("Go")).kind).toBe(kind);
    expect((await history(harness)).at(-1)).toBe("toolResult: ok");
    expect([models.requests.length, asked]).toEqual([1, 2]);
  });

  test("a prompt function sees what a hook changed between a run's start and its first request", async () => {
    let note = "Before";
    const compaction = { keepRecentTokens: 0, reserveTokens: 1000 };
    const port = scriptedModels(["Done"], { model: { contextWindow: 4000 } });
    const { harness } = await world(backend).open(port, { systemPrompt: () => note, compaction });
    harness.hooks.on("before_compaction", () => {
      note = "After";
      return { decline: true };
    });
    await harness.appendMessage("word ".repeat(2500));
    await harness.prompt("Go");
    expect(port.requests.map(({ systemPrompt }) => systemPrompt)).toEqual(["After"]);
  });

  test("a prompt function sees resources that were set while a run was parked at its start", async () => {
    const systemPrompt = ({ resources }) => `${resources.skills.length} skills`;
    const { harness, models } = await world(backend).open(["Done"], { systemPrompt, drive: "manual" });
    await harness.prompt("Go");
    await harness.setResources({ skills: [{ name: "refunds", description: "Refunds", content: "Pay." }] });
    while (await harness.peekAction()) await harness.executeAction();
    expect(models.requests.map(({ systemPrompt }) => systemPrompt)).toEqual(["1 skills"]);
  });

  test("a prompt function in a commit that lanes share sees its own caller's async context", async () => {
    const caller = new AsyncLocalStorage<string>();
    const seen = [];
    const systemPrompt = ({ lane }) => `${seen.push([lane, caller.getStore()])}`;
    const { harness } = await world(backend).open(turns(2), { tools: [work], systemPrompt });
    const lanes = await Promise.all(["a", "b"].map((name) => harness.lane(name)));
    await Promise.all(lanes.map((lane) => caller.run(lane.name, () => lane.prompt("Go"))));
    expect(seen).toHaveLength(6);
    expect(seen.filter(([lane, store]) => lane !== store)).toEqual([]);
  });

  test("a steer from a listener to a tool's end reaches the very next request", async () => {
    const { harness, models } = await world(backend).open([calls("work"), "Done"], { tools: [work] });
    harness.events.on("tool_end", () => harness.steer("Also this"));
    await harness.prompt("Go");
    expect(lines(models.requests[1].messages).at(-1)).toBe("user: Also this");
  });

  test("an abort during the shared commit keeps its request from being made", async () => {
    const w = world(backend);
    const aborted = gate();
    const arm = () => {
      w.before.commit = () => {
        w.before.commit = undefined;
        aborted.resolve(harness.abort());
      };
    };
    const { harness, models } = await w.open([calls("arm")], { tools: [tool("arm", arm)] });
    await harness.prompt("Go");
    expect(unwrap(await aborted).kind).toBe("aborted");
    expect(models.requests).toHaveLength(1);
  });

  test("an abort during a response's commit keeps its tool from running, and says so", async () => {
    const w = world(backend);
    const [aborted, ran] = [gate(), []];
    const arm = () => {
      w.before.commit = () => {
        w.before.commit = undefined;
        aborted.resolve(harness.abort());
      };
      return calls("work");
    };
    const { harness } = await w.open([arm], { tools: [tool("work", () => ran.push(1))] });
    await harness.prompt("Go");
    expect(unwrap(await aborted).kind).toBe("aborted");
    expect(ran).toEqual([]);
    expect((await history(harness)).at(-1)).toMatch(/^toolResult: The tool did not run/);
  });

  test("a request is made with the tools that its intent saw, whatever changes before it is sent", async () => {
    const { harness, models } = await world(backend).open([calls("work"), "Done"], { tools: [work] });
    harness.events.on("turn_start", () => models.requests.length > 0 && harness.setTools([]));
    await harness.prompt("Go");
    expect(models.requests[1].tools.map(({ name }) => name)).toEqual(["work"]);
  });

  test("a step does not join a commit that is ahead of the application's own write", async () => {
    const w = world(backend);
    const [both, started] = [gate(), []];
    const meet = tool("work", async (_, { lane, harness }) => {
      if (started.push(lane) === 2) both.resolve();
      await both;
      // With the line held, the first lane's result waits there, and the second's comes after this write.
      if (lane === "a") return void harness.session.mutate(() => setImmediate().then(setImmediate));
      await setImmediate();
      void harness.session.setValue(value("app", "paid"), true);
    });
    const { harness } = await w.open(turns(1), { tools: [meet] });
    await Promise.all([..."ab"].map(async (name) => (await harness.lane(name)).prompt("Go")));
    const order = w.commits
      .flat()
      .flatMap(({ key, entry }) => (key === "paid" ? key : (entry?.message.toolName ?? [])));
    expect(order).toEqual(["work", "paid", "work"]);
  });

  test("on the system's clock, responses that arrive in one turn of the event loop share a commit", async () => {
    const w = world(backend);
    const [all, asked] = [gate(), []];
    const answer = async () => {
      if (asked.push(1) === 8) all.resolve();
      await all;
      await setImmediate();
      return "Done";
    };
    const { harness } = await w.open(answer, { clock: undefined });
    const lanes = await Promise.all([..."abcdefgh"].map((name) => harness.lane(name)));
    await Promise.all(lanes.map((lane) => lane.prompt("Go")));
    const responses = (writes) => writes.filter(({ entry }) => entry?.message.role === "assistant").length;
    expect(w.commits.map(responses).filter(Boolean)).toEqual([8]);
  });

  test("lanes that move together share commits, and each entry has the seq that its event gave", async () => {
    const w = world(backend);
    const [all, started] = [gate(), []];
    const meet = tool("work", (_, { lane }) => {
      if (started.push(lane) === 8) all.resolve("ok");
      return all;
    });
    const { harness, session } = await w.open(turns(1), { tools: [meet] });
    const heard = [];
    (await harness.watchSession()).start(({ type, entry }) => type === "entry_added" && heard.push(entry));
    const lanes = await Promise.all([..."abcdefgh"].map((name) => harness.lane(name)));
    await Promise.all(lanes.map((lane) => lane.prompt(lane.name)));

    const results = (writes) => writes.filter(({ entry }) => entry?.message.role === "toolResult").length;
    expect(Math.max(...w.commits.map(results))).toBeGreaterThan(1);
    expect(heard).toEqual(await session.scanEntries());
    for (const lane of lanes) {
      expect(await history(lane)).toEqual([
        `user: ${lane.name}`,
        "assistant: ",
        "toolResult: ok",
        "assistant: Done",
      ]);
    }
  });

  test("lanes of different traces share no commit, so each write is traced under its own", async () => {
    const w = world(backend);
    const [all, started] = [gate(), []];
    const meet = tool("work", (_, { lane }) => (started.push(lane) === 2 && all.resolve("ok")) || all);
    const { harness } = await w.open(turns(1), { tools: [meet] });
    const trace = (name) => ({
      name,
      getValue() {},
      setValue: () => trace(name),
      deleteValue: () => trace(name),
    });
    const lanes = await Promise.all([..."ab"].map((name) => harness.lane(name)));
    await Promise.all(
      lanes.map((lane) => lane.prompt("Go", undefined, withTelemetryContext(trace(lane.name)))),
    );

    const traced = w.log
      .filter(({ method }) => method === "commit")
      .flatMap(({ args: [writes, context] }) =>
        writes.flatMap(({ row }) => (row ? `${row.lane} under ${context.telemetryContext.name}` : [])),
      );
    expect(traced.sort()).toEqual(["a under a", "a under a", "b under b", "b under b"]);
  });

  test("whatever the application adds between the steps, they store the same and emit the same", async () => {
    async function story(options, prepare = () => {}) {
      const tools = [
        { ...work, ...options.tool },
        tool("steer", (_, call) => call.harness.steer("Also").then(() => "ok")),
      ];
      const script = [calls("work", "nope"), calls("steer"), "Done"];
      const { harness } = await world(backend).open(script, { ...options.agent, tools });
      prepare(harness);
      const heard = [];
      (await harness.watch()).start(({ type }) => void heard.push(type));
      await harness.prompt("Go");
      await until(() => expect(heard).toContain("run_end"));
      return { history: await history(harness), heard };
    }
    const bare = await story({});
    expect(bare.history).toHaveLength(8);
    expect(
      await story({
        tool: { parameters: z.object({}) },
        agent: { systemPrompt: () => "", toolContext: () => 1 },
      }),
    ).toEqual(bare);
    expect(await story({}, (harness) => harness.events.on("*", () => {}))).toEqual(bare);
    for (const hook of ["before_tool", "before_request", "transform_context", "before_run_end"])
      expect(await story({}, (harness) => harness.hooks.on(hook, () => {}))).toEqual(bare);
  });
});
