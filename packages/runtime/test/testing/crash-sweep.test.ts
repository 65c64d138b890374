import { CrashTestFailed, crashAtEveryCommit, scriptedModels } from "@keelson/runtime/testing";
import { messageText, unwrap } from "@keelson/session";
import { describe, expect, test } from "vitest";
import { calls, tool } from "../support.ts";
import { request } from "./support.ts";

const ONCE = { maxCrashes: 1 };
const PROMPT = { prompt: "Go", operationId: "one" };

/** A program whose only commit is the one that creates its lane. */
const start = (run) => run({ models: scriptedModels([]) }, () => "Started");
const LANE = "keelson.lane, keelson.lane.pins";

describe("a sweep", () => {
  test.each([
    [ONCE, ["", "before", "after"]],
    [undefined, ["", "before", "after", "before before", "before after"]],
  ])("with %j crashes on each side of each commit, the fewest crashes first", async (options, expected) => {
    const played = [];
    const report = await crashAtEveryCommit(async ({ run, crashes }) => {
      expect(await start(run)).toBe("Started");
      played.push(crashes.map(({ side }) => side).join(" "));
    }, options);
    expect(played).toEqual(expected);
    expect(report).toEqual({ commits: 1, trials: expected.length, states: [], callStates: [] });
  });

  const before = { commit: 1, side: "before", writes: LANE };
  test.each([
    ["no crash", []],
    [`a crash before commit 1 (${LANE})`, [before]],
    [
      `a crash before commit 1 (${LANE}), and another before commit 1 of the recovery (${LANE})`,
      [before, before],
    ],
  ])("says that a scenario failed with %s", async (when, crashes) => {
    const cause = new Error("Wrong");
    const error = await crashAtEveryCommit(async (trial) => {
      await start(trial.run);
      if (trial.crashes.length === crashes.length) throw cause;
    }).catch((error) => error);
    expect(error).toBeInstanceOf(CrashTestFailed);
    expect([error.name, error.message, error.crashes, error.cause]).toEqual([
      "CrashTestFailed",
      `The scenario failed with ${when}: Wrong`,
      crashes,
      cause,
    ]);
  });

  test.each([
    ["It committed nothing. Await `run` in it.", () => {}],
    ["Pass `run` the agent's options, then a function.", ({ run }) => run(() => {})],
    [
      "It did not end within 1 ms. Does it wait for a time that the clock has not reached, or for something that the crash took away?",
      () => new Promise(() => {}),
      { timeoutMs: 1 },
    ],
  ])("fails with: %s", async (message, scenario, options = {}) => {
    await expect(crashAtEveryCommit(scenario, options)).rejects.toMatchObject({
      message: `The scenario failed with no crash: ${message}`,
      crashes: [],
    });
  });

  test.each([
    [{ maxCrashes: 0 }, "maxCrashes is 0. Pass a number from 1 up."],
    [{ timeoutMs: 0 }, "timeoutMs is 0. Pass a number from 1 up."],
    [{ crashes: 1 }, '"crashes" is not an option of crashAtEveryCommit. Use: maxCrashes, timeoutMs.'],
  ])("refuses %j", async (options, message) => {
    await expect(crashAtEveryCommit(() => {}, options)).rejects.toThrow(message);
  });
});

describe("a swept run", () => {
  test("has each commit described, and the states that its crashes left listed in order", async () => {
    const described = [];
    const report = await crashAtEveryCommit(async ({ run, crashes }) => {
      const models = scriptedModels([calls("look", "look"), "Done"]);
      const tools = [tool("look", () => "Seen", { replay: "safe" })];
      const { finalMessage } = unwrap(await run({ models, tools }, (harness) => harness.prompt(PROMPT)));
      expect(messageText(finalMessage)).toBe("Done");
      if (crashes[0]?.side === "after") described.push(crashes[0].writes);
    }, ONCE);
    expect(described).toEqual([
      LANE,
      "user entry, enters starting",
      "enters assistant.effect_pending",
      "assistant entry, enters tools, call is effect_pending",
      "toolResult entry, enters tools, call is completed",
      "toolResult entry, enters assistant.effect_pending",
      "assistant entry, ends the operation",
    ]);
    expect(report).toEqual({
      commits: 7,
      trials: 15,
      states: ["assistant.effect_pending", "starting", "tools"],
      callStates: ["completed", "effect_pending"],
    });
  });

  test("gets a reply again that a crash lost, but not one that failed, and does not wait for its retry", async () => {
    await crashAtEveryCommit(async ({ run }) => {
      const models = scriptedModels([{ error: { message: "Busy", retryable: true } }, "Done", "Too far"]);
      const { finalMessage } = unwrap(await run({ models }, (harness) => harness.prompt(PROMPT)));
      expect(messageText(finalMessage)).toBe("Done");
    }, ONCE);
  });

  test("gets the next reply for the same request, if no crash lost the last", async () => {
    await crashAtEveryCommit(async ({ run }) => {
      const models = scriptedModels(["One", "Two"]);
      await run({ models }, (harness) => harness.prompt(PROMPT));
      const { messages, sessionId, systemPrompt } = models.requests.at(-1);
      const { message } = await models.stream(request({ messages, sessionId, systemPrompt }), () => {});
      expect(messageText(message)).toBe("Two");
    }, ONCE);
  });

  test("does not get a reply again that was stored, when a later run makes the same request", async () => {
    await crashAtEveryCommit(async ({ run }) => {
      const models = scriptedModels(["One", "Two"]);
      const ask = async (operationId) => {
        const prompt = (harness) => harness.prompt({ prompt: "Go", operationId, at: null });
        return messageText(unwrap(await run({ models }, prompt)).finalMessage);
      };
      expect([await ask("one"), await ask("two")]).toEqual(["One", "Two"]);
    });
  });

  test("has the wait for a retry skipped on top of an advance", async () => {
    await crashAtEveryCommit(async ({ run, clock, crashes }) => {
      const startedAt = clock.now();
      const models = scriptedModels([{ error: { message: "Busy", retryable: true } }, "Done"]);
      await run({ models, retry: { baseDelayMs: 700 } }, (harness) => harness.prompt(PROMPT));
      const skipped = clock.now() - startedAt;
      if (crashes.length === 0) expect(skipped).toBe(700);
      await clock.advance(50);
      expect(clock.now() - startedAt).toBe(skipped + 50);
    }, ONCE);
  });
});
