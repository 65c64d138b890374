// A store across a network can fail one read and answer the next. That is no outcome of the tool or run that it was made for.

import { HarnessFault } from "@keelson/core";
import { subagent } from "@keelson/runtime";
import { scriptedModels } from "@keelson/runtime/testing";
import { messageText, StoreFailed, sessionName, unwrap } from "@keelson/session";
import { expect, test } from "vitest";
import { family, helper, start, wait } from "../background.ts";
import { calls, lastText, tool, world } from "../support.ts";

const READS = ["getEntry", "scanBranch", "scanEntries", "getValue", "scanValues", "pageValues", "readList"];
/** Too large to be held in memory, so each entry of the tool reads it from the store. */
const LARGE = "x".repeat(1024 * 1024 + 1);

const safe = (name, execute) => tool(name, execute, { replay: "safe" });
const nap = safe("nap", (_, call) => call.sleep("nap", 1000).then(() => "rested"));

const SCENARIOS = {
  "a signal and a timeout": {
    tools: [
      safe("listen", async (_, call) => [
        await call.waitFor("paid"),
        (await call.waitFor("paid", { timeoutMs: 1000 })) ?? "no more",
      ]),
    ],
    replies: [calls("listen")],
    answer: 'heard: [7,"no more"]',
  },
  "a step whose tool catches errors": {
    tools: [
      safe("fetch", (_, call) =>
        call
          .step("large", () => LARGE)
          .then(
            ({ length }) => length,
            () => "gave up",
          ),
      ),
    ],
    replies: [calls("fetch")],
    answer: `heard: ${LARGE.length}`,
  },
  "a subagent": {
    tools: [subagent({ name: "clerk", description: "clerk", systemPrompt: "child", tools: [nap] })],
    replies: [{ toolCalls: [{ name: "clerk", args: { task: "call nap" } }] }],
    answer: "heard: re: rested",
  },
  "a background subagent": {
    tools: [helper([nap])],
    replies: [start("call nap"), wait],
    answer: "heard: re: rested",
  },
};

/** Plays a run to its end, and opens the session again after a failure. Gives how many reads it made. */
async function play({ tools, replies, answer }, failingRead) {
  const site = world();
  let reads = 0;
  for (const method of READS)
    site.before[method] = () => {
      if (++reads === failingRead) throw new StoreFailed("the store", new Error("connection reset"));
    };
  const finish = async () => {
    const { harness } = await site.open(family(replies), { tools, retry: { baseDelayMs: 0 } });
    unwrap(await harness.signal("paid", 7, { id: "paid" }));
    let outcome = unwrap(await harness.prompt({ prompt: "Go", operationId: "run" }));
    for (let waits = 0; outcome.kind === "suspended" && waits < 5; waits++) {
      await site.clock.advance(1000);
      outcome = unwrap(await harness.resume());
    }
    return outcome;
  };
  const outcome = await finish().catch((error) => {
    expect(error.message).toContain("connection reset");
    return finish();
  });
  expect(outcome.finalMessage && messageText(outcome.finalMessage), `read ${failingRead}`).toBe(answer);
  await site.close();
  return reads;
}

test.each(Object.keys(SCENARIOS))("a run with %s ends the same, whichever read fails", async (name) => {
  const reads = await play(SCENARIOS[name]);
  expect(reads).toBeGreaterThan(5);
  for (let read = 1; read <= reads; read++) await play(SCENARIOS[name], read);
});

/** Ways in which a run comes to read its session. */
const READERS = {
  "a hook": (harness, _, read) => harness.hooks.on("before_request", read),
  "a guard of a tool": (harness, _, read) => harness.hooks.on("before_tool", read),
  "the system prompt": (_, code, read) => Object.assign(code, { prompt: read }),
  // Keelson looks up whether this address has ever answered.
  "a provider that cannot be reached": (_, code) => Object.assign(code, { isUnreachable: true }),
};

test.each(Object.keys(READERS))(
  "a read that fails for %s leaves the run to the next harness",
  async (name) => {
    const site = world();
    const failNextRead = () => {
      site.before.getValue = () => {
        site.before.getValue = undefined;
        throw new StoreFailed("the store", new Error("connection reset"));
      };
    };
    const open = (code) => {
      const script = (request) => {
        if (!code.isUnreachable)
          return request.messages.length > 1 ? `heard: ${lastText(request)}` : calls("look");
        failNextRead();
        return { error: { message: "No route", retryable: true, unreachable: true } };
      };
      const models = scriptedModels(script, { model: { baseUrl: "http://provider.test" } });
      const systemPrompt = async () => (await code.prompt?.()) ?? "Help.";
      const tools = [tool("look", () => "seen")];
      return site.open(models, { systemPrompt, tools, retry: { baseDelayMs: 0 } });
    };
    const code = {};
    const { harness } = await open(code);
    READERS[name](harness, code, () => {
      failNextRead();
      return harness.session.getValue(sessionName);
    });
    await expect(harness.prompt("Go")).rejects.toThrow(HarnessFault);

    const { finalMessage } = unwrap(await (await open({})).harness.resume());
    expect(messageText(finalMessage)).toBe("heard: seen");
  },
);
