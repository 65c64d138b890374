import { subagent } from "@keelson/runtime";
import { scriptedModels } from "@keelson/runtime/testing";
import { laneHead, unwrap } from "@keelson/session";
import { describe, expect, test } from "vitest";
import { answerText, BACKENDS, gate, history, obedient, world } from "../support.ts";

describe.each(BACKENDS)("idle lanes on %s", (backend) => {
  test("finished subagents add nothing to what an attachment reads", async () => {
    const w = world(backend);
    const options = { tools: [subagent({ name: "a", description: "a", systemPrompt: "a" })] };
    async function readsAfter(subagents) {
      const delegate = {
        toolCalls: Array.from({ length: subagents }, () => ({ name: "a", args: { task: "Go" } })),
      };
      const script = ({ messages }) => (messages.at(-1).content[0].text === "Delegate" ? delegate : "Done");
      await (await w.open(script, options)).harness.prompt("Delegate");
      await w.open(script, options);
      return w.log.map(({ method, args }) =>
        method.startsWith("scanV") ? args.slice(0, 2).join(" ") : method,
      );
    }
    const reads = await readsAfter(2);
    expect(await readsAfter(30)).toEqual(reads);
    expect(reads).not.toContain("keelson.lane ");
    expect(await w.harness.lanes()).toHaveLength(33);
  });

  test("one is listed before its first use, and whole on it, once for callers who race", async () => {
    const w = world(backend);
    const side = await (await w.open(obedient)).harness.lane("side");
    const { tipId } = unwrap(await side.prompt("Hi"));
    await side.nextRun("Later");

    const { harness } = await w.open(obedient);
    expect((await harness.lanes())[1]).toEqual({ name: "side", tipId, operation: null });
    const [first, second] = await Promise.all([harness.lane("side", { at: null }), harness.lane("side")]);
    expect([first === second, w.commits]).toEqual([true, []]);
    const next = unwrap(await first.prompt("Again"));
    expect(await history(first)).toEqual([
      "user: Hi",
      "assistant: re: Hi",
      "user: Later",
      "user: Again",
      "assistant: re: Again",
    ]);
    expect((await harness.lanes())[1].tipId).toBe(next.tipId);
  });

  test("a message that was sent to one is still a duplicate, with its answer", async () => {
    const w = world(backend);
    await unwrap(
      await (await (await w.open(obedient)).harness.lane("side")).send("Hi", { id: "m" }),
    ).answer();
    const { harness } = await w.open(obedient);
    const again = unwrap(await harness.send("Hi", { id: "m" }));
    expect([again.duplicate, await answerText(again)]).toEqual([true, "re: Hi"]);
    expect((await harness.send("Other", { id: "m" })).error.name).toBe("SendConflict");
  });

  test("its pinned model is found in a catalogue that loads late", async () => {
    const w = world(backend);
    const late = { provider: "scripted", modelId: "late" };
    await (await (await w.open()).harness.lane("side")).setModel(late);
    const scripted = scriptedModels(["Done"]);
    let loaded = false;
    const find = (identity) => (loaded ? scripted.defaultModel : scripted.find(identity));
    const [asked, fetched] = [gate(), gate()];
    const load = async () => {
      asked.resolve();
      await fetched;
      loaded = true;
    };
    const { harness } = await w.open({ ...scripted, find, load });
    void harness.lane("side");
    await asked;
    setImmediate(fetched.resolve);
    expect(unwrap(await (await harness.lane("side")).prompt("Go")).kind).toBe("completed");
  });

  test("a damaged one faults on first use, and is not made anew", async () => {
    const w = world(backend);
    await (await (await w.open(obedient)).harness.lane("side")).prompt("Hi");
    await (await w.session()).deleteValue(laneHead("side"));
    const { harness } = await w.open();
    await expect(harness.lane("side")).rejects.toThrow(
      'Lane "side" is corrupt: keelson.lane/side is missing',
    );
    expect(w.commits).toEqual([]);
  });
});
