import { scriptedModels } from "@keelson/runtime/testing";
import { unwrap } from "@keelson/session";
import { describe, expect, test } from "vitest";
import { BACKENDS, calls, heldTool, history, stepUntil, storedAt, tool, world } from "./support.ts";

const model = (id) => ({
  provider: "scripted",
  id,
  api: "scripted",
  contextWindow: 100_000,
  maxTokens: 1000,
});
const port = (...ids) => scriptedModels(() => "Done", { models: ids.map(model) });
const look = tool("look", () => "Seen");
const find = tool("find", () => "Found");
const asked = ({ requests }) =>
  requests.map((request) => [request.model.id, request.thinkingLevel, request.tools.map(({ name }) => name)]);

describe.each(BACKENDS)("a lane's model and tools on %s", (backend) => {
  test("follow the harness's options through a restart, unless they are pinned", async () => {
    const w = world(backend);
    const { harness } = await w.open(port("old", "new"), { tools: [look] });
    const pinned = await harness.lane("pinned");
    await pinned.setModel(model("old"));
    await pinned.setThinkingLevel("low");
    await pinned.setActiveTools(["look"]);
    await harness.prompt("Go");

    const next = await w.open(port("new", "old"), { tools: [look, find], thinkingLevel: "high" });
    await next.harness.prompt("Go");
    await (await next.harness.lane("pinned")).prompt("Go");
    expect(asked(next.models)).toEqual([
      ["new", "high", ["look", "find"]],
      ["old", "low", ["look"]],
    ]);
  });

  test("a change during a turn applies from the next", async () => {
    const slow = heldTool("slow");
    const { harness, models } = await world(backend).open([calls("slow", "look"), "Done"], {
      tools: [slow.tool, look],
      toolExecution: "sequential",
    });
    const run = harness.prompt("Go");
    await slow.started;
    await harness.setModel(model("other"));
    await harness.setActiveTools([]);
    slow.result.resolve("Slow");
    await run;
    expect(await history(harness)).toContain("toolResult: Seen");
    expect(asked(models)[1]).toEqual(["other", "off", []]);
  });

  test("a prompt is refused, unwritten, while a pinned one is missing", async () => {
    const w = world(backend);
    const { harness } = await w.open(port("new"));
    await harness.setModel({ provider: "scripted", modelId: "old" });
    await harness.setActiveTools(["look"]);
    expect((await harness.prompt("Go")).error).toMatchObject({
      name: "MissingIdentities",
      missing: { model: "scripted/old", tools: ["look"] },
    });
    expect(await history(harness)).toEqual([]);
  });

  /** Leaves a run at a state with the model "old" and the tool "look", and reopens with the model "new" only. */
  async function stranded(at) {
    const w = world(backend);
    const first = await w.open(scriptedModels([calls("look")], { models: [model("old")] }), {
      tools: [look],
      drive: "manual",
    });
    // With these hooks, a request is stored as ready and calls as planned before they start.
    first.harness.hooks.on("before_request", () => {});
    first.harness.hooks.on("before_tool", () => {});
    await first.harness.prompt("Go");
    await stepUntil(first.harness, async () => (await storedAt(first.harness)) === at);
    return { w, ...(await w.open(port("new"))) };
  }

  describe.each([
    {
      what: "model",
      at: "assistant.ready",
      missing: { model: "scripted/old", tools: [] },
      register: (harness) => harness.setModels(port("new", "old")),
      replace: (harness) => harness.setModel(model("new")),
    },
    {
      what: "tool",
      at: "tools",
      missing: { tools: ["look"] },
      register: (harness) => harness.setTools([look]),
      replace: (harness) => harness.setActiveTools([]),
    },
  ])("a run whose $what is missing", ({ at, missing, register, replace }) => {
    test("is blocked, and a drive writes nothing", async () => {
      const { w, harness, open } = await stranded(at);
      expect(open).toMatchObject([{ status: "blocked", missing }]);
      expect(unwrap(await harness.resume())).toMatchObject({ reason: "missing_identities", missing });
      expect(w.commits).toEqual([]);
      expect(unwrap(await harness.abort()).kind).toBe("aborted");
    });

    test.each([
      ["registering it", register],
      ["the lane's setter", replace],
    ])("is freed by %s", async (_, free) => {
      const { harness } = await stranded(at);
      await free(harness);
      expect((await harness.inspectExecution()).operation.status).toBe("resumable");
      expect(unwrap(await harness.resume()).kind).toBe("completed");
    });

    test("is freed by the setter even while a drive is starting", async () => {
      const { harness } = await stranded(at);
      harness.hooks.on("before_drive", () => replace(harness));
      expect(unwrap(await harness.resume()).kind).toBe("completed");
    });
  });

  test("a compaction whose model goes away during transform_context is suspended", async () => {
    const { harness } = await world(backend).open(port("old"));
    await harness.setModel({ provider: "scripted", modelId: "old" });
    for (const text of ["One", "Two"]) await harness.appendMessage(text);
    const stop = harness.hooks.on("transform_context", () => harness.setModels(port("new")));
    expect(unwrap(await harness.compact())).toMatchObject({ reason: "missing_identities" });
    stop();
    await harness.setModels(port("old"));
    expect(unwrap(await harness.resume()).kind).toBe("completed");
  });

  test("a request offers those of its captured tools that are registered", async () => {
    const { harness } = await stranded("assistant.ready");
    const models = port("new", "old");
    await harness.setModels(models);
    await harness.setTools([find]);
    await harness.resume();
    expect(asked(models)).toEqual([["old", "off", []]]);
  });
});
