import { AgentHarness } from "@keelson/runtime";
import { scriptedModels } from "@keelson/runtime/testing";
import { list, unwrap, value } from "@keelson/session";
import { describe, expect, test, vi } from "vitest";
import { BACKENDS, calls, history, lines, tool, world } from "../support.ts";

const ODD = "a\u2028b\u0000c\r";

async function attach(session, script, options = {}) {
  const models = scriptedModels(script);
  return { models, ...(await AgentHarness.create({ session, models, ...options })) };
}

describe.each(BACKENDS)("a harness on %s", (backend) => {
  test("gives odd characters back from a prompt, a result, an answer and a name", async () => {
    const w = world(backend);
    const first = await w.open([calls("odd"), ODD], { tools: [tool("odd", () => ODD)] });
    await first.harness.setSessionName(ODD);
    await first.harness.prompt({ prompt: ODD, operationId: ODD });
    await first.harness.lane(ODD);

    const { harness, models } = await w.open(["Done"]);
    const said = [`user: ${ODD}`, "assistant: ", `toolResult: ${ODD}`, `assistant: ${ODD}`];
    expect(await history(harness)).toEqual(said);
    expect(await harness.getSessionName()).toBe(ODD);
    expect((await harness.watch()).snapshot.lastResult.runId).toBe(ODD);
    expect(await harness.lanes()).toHaveLength(2);
    await harness.prompt("Next");
    expect(lines(models.requests[0].messages)).toEqual([...said, "user: Next"]);
  });

  test("keeps the runs of sessions with awkward ids apart", async () => {
    const w = world(backend);
    const ids = ["../x", "a/b", "A", "a"];
    await w.session();
    for (const id of ids) {
      const { harness } = await attach(await w.repo.create({ id }), ["Done"]);
      await harness.prompt({ prompt: id, operationId: "same" });
      await harness.close();
    }
    await w.session();
    for (const id of ids) {
      const { harness } = await attach(await w.repo.open(id), []);
      expect(await history(harness)).toEqual([`user: ${id}`, "assistant: Done"]);
    }
  });

  test("says that a tool ran when its result holds a promise or a cycle, and does not fault", async () => {
    const w = world(backend);
    const cycle = {};
    cycle.self = cycle;
    const tools = [
      tool("promise", () => ({ total: Promise.resolve(1) })),
      tool("cycle", () => ({ content: "Fine", details: cycle })),
    ];
    const first = await w.open([calls("promise", "cycle"), "Done"], { tools });
    expect(unwrap(await first.harness.prompt("Go")).kind).toBe("completed");

    const { transcript } = (await (await w.open()).harness.watch()).snapshot;
    const ran = {
      message: { isError: true, content: [{ text: expect.stringMatching(/tool (ran|did run)/) }] },
    };
    expect(transcript.slice(2, 4)).toMatchObject([ran, ran]);
  });

  test("forks in the middle of a run: the fork is idle and goes its own way, and the source goes on", async () => {
    const w = world(backend);
    const pay = vi.fn(() => "Paid");
    const tools = [tool("pay", pay, { approval: true })];
    const { harness, session } = await w.open([calls("pay"), "Done"], { tools });
    await session.setValue(value("app.owner"), "team");
    await session.appendList(list("app.notes"), "note");
    await harness.setThinkingLevel("high");
    const { approvals } = unwrap(await harness.prompt({ prompt: "Go", operationId: "one" }));
    await harness.nextRun("Queued");

    const copy = await w.repo.fork("s", { id: "copy" });
    const fork = await attach(copy, ["Forked"], { tools });
    expect([fork.open, await fork.harness.getUsage()]).toEqual([[], []]);
    expect(await w.repo.list({ pending: true })).toMatchObject([{ id: "s" }]);
    expect(await fork.harness.getThinkingLevel()).toBe("high");
    expect(await copy.getValue(value("app.owner"))).toBe("team");
    expect(await copy.readList(list("app.notes"))).toMatchObject([{ value: "note" }]);
    expect(unwrap(await fork.harness.prompt({ prompt: "Instead", operationId: "one" })).kind).toBe(
      "completed",
    );
    expect(await history(fork.harness)).toEqual([
      "user: Go",
      "assistant: ",
      "user: Instead",
      "assistant: Forked",
    ]);
    expect(pay).not.toHaveBeenCalled();

    await harness.approve(approvals[0].invocationId);
    await harness.resume();
    expect(await history(harness)).toEqual([
      "user: Go",
      "assistant: ",
      "toolResult: Paid",
      "assistant: Done",
    ]);
  });

  test("forks one lane up to an entry, which becomes main", async () => {
    const w = world(backend);
    const { harness } = await w.open(["M", "One", "Two"]);
    await harness.prompt("Main");
    const side = await harness.lane("side");
    const { tipId } = unwrap(await side.prompt("1"));
    await side.prompt("2");

    const fork = await attach(await w.repo.fork("s", { lane: "side", at: tipId }), ["Three"]);
    await fork.harness.prompt("3");
    expect(lines(fork.models.requests[0].messages)).toEqual(["user: 1", "assistant: One", "user: 3"]);
    expect(await fork.harness.lanes()).toHaveLength(1);
  });

  test("is the only writer, and one that reads beside it sees a still picture", async () => {
    const w = world(backend);
    const { harness } = await w.open(["One", "Two"]);
    await harness.prompt("1");
    await expect(w.repo.open("s")).rejects.toMatchObject({ name: "SessionInUse" });
    const reader = await attach(await w.repo.open("s", { readOnly: true }), []);
    await harness.prompt("2");
    expect(await history(reader.harness)).toEqual(["user: 1", "assistant: One"]);
  });
});
