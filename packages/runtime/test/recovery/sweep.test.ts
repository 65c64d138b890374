import { subagent } from "@keelson/runtime";
import { crashAtEveryCommit, scriptedModels } from "@keelson/runtime/testing";
import { messageText, unwrap } from "@keelson/session";
import { describe, expect, test } from "vitest";
import { calls, gate, history, tool } from "../support.ts";

const prompt = (harness, id = "m1", more = {}) =>
  harness.prompt({ prompt: `Prompt ${id}`, operationId: id, ...more }).then(unwrap);

/** A branch without the failed responses that a crash in mid-request leaves. */
async function settled(lane) {
  const entries = await lane.findEntries({ order: "oldestFirst" });
  const lines = await history(lane);
  return lines.filter((_, index) => entries[index].message?.stopReason !== "error");
}

const SCENARIOS = {
  async "a retry, then parallel calls that finish out of order"({ run }) {
    const sent = [];
    const keys = new Set();
    const tools = [
      tool("mail", async (_, call) => {
        sent.push(call.invocationId);
        await new Promise(setImmediate);
        return "sent";
      }),
      tool("pay", (_, call) => keys.add(call.invocationId) && "paid", { replay: "safe" }),
    ];
    const models = scriptedModels([
      { error: { message: "503", retryable: true } },
      calls("mail", "pay"),
      "Done",
    ]);
    const lines = await run({ models, tools }, async (harness) => {
      expect((await prompt(harness)).kind).toBe("completed");
      return settled(harness);
    });
    const mailed = sent.length === 1 ? /^toolResult: (sent|.*unknown)/ : /unknown/;
    expect(sent.length).toBeLessThanOrEqual(1);
    expect(keys.size).toBe(1);
    expect(lines).toEqual([
      "user: Prompt m1",
      "assistant: ",
      expect.stringMatching(mailed),
      "toolResult: paid",
      "assistant: Done",
    ]);
  },

  async "a free call and a gated one, approved by a later process"({ run }) {
    const ran = new Set();
    const logged = (name, more) => tool(name, () => ran.add(name) && name, { replay: "safe", ...more });
    const tools = [logged("look"), logged("wipe", { approval: () => true })];
    const agent = { models: scriptedModels([calls("look", "wipe"), "Done"]), tools };
    const { approvals } = await run(agent, prompt);
    expect([...ran]).toEqual(["look"]);
    const lines = await run(agent, async (harness) => {
      unwrap(await harness.approve(approvals[0].invocationId));
      await prompt(harness);
      return settled(harness);
    });
    expect(lines.slice(2)).toEqual(["toolResult: look", "toolResult: wipe", "assistant: Done"]);
  },

  async "a deferred response"({ run }) {
    const models = scriptedModels([{ deferred: "job" }], { polls: [{ deferred: "job" }, "Late"] });
    const outcome = await run({ models }, async (harness) => {
      let outcome = await prompt(harness);
      while (outcome.kind === "suspended") outcome = await prompt(harness);
      return outcome;
    });
    expect(messageText(outcome.finalMessage)).toBe("Late");
  },

  async "a compaction that is retried, then a navigation"({ run }) {
    const models = scriptedModels([{ error: { message: "503", retryable: true } }, "Notes"]);
    await run({ models }, async (harness) => {
      if ((await history(harness)).length === 0 && !(await harness.getResult("c")))
        await harness.appendMessage("Old");
      const { tipId } = unwrap(await harness.compact({ operationId: "c" }));
      expect(await harness.session.getEntry(tipId)).toMatchObject({ type: "compaction", summary: "Notes" });
      unwrap(await harness.navigateTree(null, { operationId: "n" }));
      expect(await history(harness)).toEqual([]);
      expect(await harness.session.scanEntries()).toHaveLength(2);
    });
  },

  async "a subagent with memoised steps"({ run, crashes }) {
    let steps = 0;
    const work = tool("work", (_, call) => call.step("one", () => ++steps).then(() => "ok"), {
      replay: "safe",
    });
    const tools = [subagent({ name: "child", description: "Helps", systemPrompt: "Help.", tools: [work] })];
    const script = [{ toolCalls: [{ name: "child", args: { task: "Go" } }] }, calls("work"), "Found", "Done"];
    await run({ models: scriptedModels(script), tools }, async (harness) => {
      await prompt(harness);
      expect((await settled(harness)).slice(2)).toEqual(["toolResult: Found", "assistant: Done"]);
      expect(await harness.lanes()).toHaveLength(2);
    });
    // Only the loss of the memo's own commit repeats its step.
    const lost = crashes.filter(
      ({ side, writes }) => side === "before" && /memo|call is effect/.test(writes),
    );
    expect(steps).toBeLessThanOrEqual(1 + lost.length);
  },

  async "a sent steer and an abort while a tool runs"({ run }) {
    let started = gate();
    const wait = tool(
      "wait",
      (_, { signal }) => {
        started.resolve();
        return new Promise((resolve) => signal.addEventListener("abort", () => resolve("stopped")));
      },
      { replay: "safe" },
    );
    await run({ models: scriptedModels([calls("wait")]), tools: [wait] }, async (harness) => {
      started = gate();
      const outcome = prompt(harness);
      await Promise.race([started, outcome]);
      unwrap(await harness.send("X", { id: "x", whenBusy: "steer" }));
      await harness.abort();
      const { kind, drained } = await outcome;
      expect([kind, drained.steer.map(({ message }) => messageText(message))]).toEqual(["aborted", ["X"]]);
      expect(await history(harness)).not.toContain("user: X");
    });
  },
};

describe("a crash at every commit, and at every commit of each recovery", () => {
  const reports = new Map();
  const sweep = (name) =>
    reports.get(name) ?? reports.set(name, crashAtEveryCommit(SCENARIOS[name])).get(name);

  test.each(Object.keys(SCENARIOS))("%s", async (name) => {
    const { commits, trials } = await sweep(name);
    expect(trials).toBeGreaterThan(1 + 2 * commits);
  });

  test("leaves operations in all 13 states, and calls in all 5", async () => {
    const all = await Promise.all(Object.keys(SCENARIOS).map(sweep));
    const union = (field) => [...new Set(all.flatMap((report) => report[field]))].sort();
    expect(union("states")).toEqual([
      "assistant.effect_pending",
      "assistant.ready",
      "assistant.retry_wait",
      "checkpoint",
      "deferred.effect_pending",
      "deferred.suspended",
      "navigation.ready_to_commit",
      "starting",
      "summary.deciding",
      "summary.effect_pending",
      "summary.ready",
      "summary.retry_wait",
      "tools",
    ]);
    expect(union("callStates")).toEqual([
      "awaiting_approval",
      "completed",
      "effect_pending",
      "outcome_ready",
      "planned",
    ]);
  });
});

describe("crashAtEveryCommit", () => {
  const charging =
    (most) =>
    async ({ run }) => {
      let charges = 0;
      const tools = [tool("charge", () => ++charges, { replay: "safe" })];
      await run({ models: scriptedModels([calls("charge"), "Done"]), tools }, prompt);
      if (charges > most) throw new Error(`Charged ${charges} times.`);
    };

  test("names the commit and side that show a tool is not safe to replay", async () => {
    await expect(crashAtEveryCommit(charging(1))).rejects.toMatchObject({
      name: "CrashTestFailed",
      message: expect.stringMatching(/crash before commit \d+ \(toolResult entry.*\): Charged 2 times\.$/),
      crashes: [{ side: "before" }],
    });
  });

  test("finds a fault that takes two crashes, unless it is held to one", async () => {
    await expect(crashAtEveryCommit(charging(2))).rejects.toThrow(
      /and another before commit 2 of the recovery/,
    );
    const { commits, trials } = await crashAtEveryCommit(charging(2), { maxCrashes: 1 });
    expect(trials).toBe(1 + 2 * commits);
  });

  test("fails a scenario that hangs, throws by itself or never runs an agent", async () => {
    const agent = { models: scriptedModels([]) };
    const hanging = ({ run }) => run(agent, gate);
    await expect(crashAtEveryCommit(hanging, { timeoutMs: 20 })).rejects.toThrow(/no crash: It did not end/);
    const throwing = ({ run }) => run(agent, () => Promise.reject(new Error("Mine")));
    await expect(crashAtEveryCommit(throwing)).rejects.toThrow("The scenario failed with no crash: Mine");
    await expect(crashAtEveryCommit(() => {})).rejects.toThrow(/committed nothing/);
  });
});
