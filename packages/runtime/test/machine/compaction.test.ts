import { scriptedModels } from "@keelson/runtime/testing";
import { messageText, unwrap } from "@keelson/session";
import { describe, expect, test } from "vitest";
import {
  BACKENDS,
  calls,
  eventually,
  expectUsable,
  history,
  IMAGE,
  lines,
  NO_BACKOFF,
  nextEvent,
  requestText,
  results,
  snapshotOf,
  tool,
  world,
} from "./support.ts";

const SMALL = {
  provider: "scripted",
  id: "small",
  api: "scripted",
  contextWindow: 8000,
  maxTokens: 2000,
  cost: { input: 1, output: 1 },
};
const TOO_LONG = { error: { message: "Too long", overflow: true } };
const filler = (tokens) => "word".repeat(tokens);
const purposes = ({ requests }) => requests.map(({ purpose }) => purpose);

/** A summary holds every code that its request was shown, and nothing else. */
const faithful = (request) => `Notes ${[...new Set(requestText(request).match(/code \d+/g))].join(", ")}`;
const agent =
  (turn = () => "Done", summary = faithful) =>
  (request) =>
    request.purpose === "turn" ? turn(request) : summary(request);

async function append(lane, ...messages) {
  for (const message of messages) unwrap(await lane.appendMessage(message));
}

describe.each(BACKENDS)("compaction on %s", (backend) => {
  const open = async (script, options) => {
    const w = world(backend);
    return { w, ...(await w.open(script, { model: SMALL, retry: NO_BACKOFF, ...options })) };
  };

  describe("by hand", () => {
    test("replaces what the model sees, and deletes nothing", async () => {
      const { w, harness, models } = await open(agent());
      await append(harness, `code 1 ${filler(3000)}`, "Recent");
      const outcome = unwrap(await harness.compact({ customInstructions: "Keep the codes." }));
      expect(outcome).toMatchObject({ operation: "compaction", kind: "completed" });
      expect(requestText(models.requests[0])).toMatch(/Goal, Constraints, Progress.*Keep the codes\.$/s);
      expect((await harness.compact()).error.name).toBe("NothingToCompact");

      const reopened = await w.open(agent());
      expect((await snapshotOf(reopened.harness)).transcript).toMatchObject([{ summary: "Notes code 1" }]);
      await reopened.harness.prompt("Go");
      expect(lines(reopened.models.requests[0].messages)).toEqual([
        expect.stringContaining("Notes code 1"),
        "user: Recent",
        "user: Go",
      ]);
      expect(await history(reopened.harness)).toHaveLength(5);
    });

    test("refuses an empty lane", async () => {
      expect((await (await open([])).harness.compact()).error.name).toBe("NothingToCompact");
    });

    test.each([
      [{ decline: true }, "declined", "user: One"],
      [{ summary: "Mine" }, "completed", "compaction"],
    ])("a hook that answers %o spares the request", async (answer, kind, last) => {
      const { harness, models } = await open([]);
      await append(harness, "One");
      harness.hooks.on("before_compaction", () => answer);
      expect(unwrap(await harness.compact()).kind).toBe(kind);
      expect([(await history(harness)).at(-1), models.requests]).toEqual([last, []]);
    });

    test("uses the model that the lane has once the hook is done", async () => {
      const { harness, models } = await open(agent());
      await append(harness, "One");
      harness.hooks.on("before_compaction", () => harness.setModel({ ...SMALL, id: "cheap" }));
      await harness.compact();
      expect(models.requests[0].model.id).toBe("cheap");
    });

    test.each([
      ["blank", " \n"],
      ["cut off", { text: "Half", stopReason: "length" }],
    ])("a summary that is %s is a failed attempt", async (why, reply) => {
      const { w, harness, models } = await open(() => reply, { retry: { ...NO_BACKOFF, maxAttempts: 3 } });
      await append(harness, "One");
      const { error } = unwrap(await harness.compact());
      expect(error).toMatchObject({ code: "summary_failed", message: expect.stringContaining(why) });
      expect([models.requests.length, (await harness.getUsage()).length]).toEqual([3, 3]);
      expect(await history(harness)).toEqual(["user: One"]);
      await expectUsable(w);
    });

    test("a model whose every other summary is cut off makes a bounded number of requests", async () => {
      const { harness, models } = await open((_, index) => {
        if (index >= 300) return { error: { message: "Enough" } };
        return index % 2 === 0 ? { text: "Half", stopReason: "length" } : "Notes";
      });
      await append(harness, filler(8000));
      await harness.compact();
      expect(models.requests.length).toBeLessThan(150);
    });

    test("an abort discards the summary, and places what was written meanwhile", async () => {
      const { w, harness, models } = await open([{ text: "Half", hang: true }]);
      await append(harness, "One");
      void harness.compact();
      await eventually(() => expect(models.requests).toHaveLength(1));
      await append(harness, "Two");
      expect(unwrap(await harness.abort()).kind).toBe("aborted");
      expect(await history(harness)).toEqual(["user: One", "user: Two"]);
      await expectUsable(w);
    });

    test("frees a lane from an image that its provider refuses", async () => {
      const picky = (request) =>
        JSON.stringify(request.messages).includes('"image"')
          ? { error: { status: 400, message: "Could not process image" } }
          : "Done";
      const { harness } = await open(agent(picky), { model: undefined });
      await harness.prompt("One");
      expect(unwrap(await harness.prompt("Look", [IMAGE])).error.code).toBe("provider_error");
      await harness.compact();
      expect(unwrap(await harness.prompt("Next")).kind).toBe("completed");
    });
  });

  test("no cut point parts a call from its result", async () => {
    const script = [
      calls("look", "look", "look"),
      calls("look", "look"),
      "One",
      calls("look", "look"),
      "Two",
    ];
    const { harness } = await open(script, { tools: [tool("look", () => "Seen")] });
    await harness.prompt("Go and look");
    const { tipId } = unwrap(await harness.prompt("More"));
    await harness.setModels(scriptedModels(agent()));

    const sizes = new Set();
    for (let keepRecentTokens = 0; keepRecentTokens <= 30; keepRecentTokens++) {
      await harness.navigateTree(tipId);
      await harness.setCompaction({ keepRecentTokens });
      await harness.compact();
      const [{ retainedTail }] = await harness.findEntries({ limit: 1 });
      const blocks = retainedTail.flatMap(({ content }) => content);
      expect(retainedTail.flatMap(({ toolCallId }) => toolCallId ?? [])).toEqual(
        blocks.flatMap(({ id }) => id ?? []),
      );
      sizes.add(retainedTail.length);
    }
    // Each message but the first and the results began a tail, and one tail was empty.
    expect([...sizes]).toEqual([0, 1, 4, 5, 6, 9, 13]);
  });

  describe("at the threshold", () => {
    test.each([
      [6000, ["turn"]],
      [6001, ["compaction", "turn"]],
    ])("%i tokens of 8,000 make the requests %j", async (tokens, expected) => {
      const { harness, models } = await open([{ text: "One", usage: { input: tokens - 2500 } }]);
      await harness.prompt("Go");
      const next = scriptedModels(agent());
      await harness.setModels(next);
      await harness.prompt(filler(2500));
      expect([purposes(models), purposes(next)]).toEqual([["turn"], expected]);
      expect(messageText(next.requests.at(-1).messages.at(-1))).toBe(filler(2500));
    });

    test.each([
      ["fails", () => ({ error: { message: "No" } }), {}, ["compaction", "turn"]],
      ["is useless", () => filler(6500), {}, ["compaction", "turn"]],
      ["is turned off", faithful, { enabled: false }, ["turn"]],
    ])("the run goes on if compaction %s", async (_, summary, compaction, expected) => {
      const { harness, models } = await open(agent(undefined, summary), { compaction });
      await append(harness, { role: "user", content: Array(4).fill(IMAGE) });
      expect(unwrap(await harness.prompt("Go")).kind).toBe("completed");
      expect(purposes(models)).toEqual(expected);
    });

    test("a steer that comes during the summary is in the request after it", async () => {
      const { harness, models } = await open(agent());
      await append(harness, filler(3500), filler(3500));
      harness.hooks.on("before_compaction", async () => void (await harness.steer("X")));
      await harness.prompt("Go");
      expect(lines(models.requests.at(-1).messages).slice(1)).toEqual(["user: Go", "user: X"]);
    });

    test.each([
      ["cuts inside a turn", faithful],
      [
        "is answered with nothing",
        (request) => (/earlier_notes/.test(requestText(request)) ? "" : faithful(request)),
      ],
    ])("a fact of the first summary outlives a second compaction that %s", async (_, summary) => {
      let turns = 0;
      const turn = () => (++turns <= 5 ? calls("read") : "Done");
      const { harness, models } = await open(agent(turn, summary), {
        tools: [tool("read", () => filler(1500))],
      });
      await append(harness, "Remember code 42");
      await harness.compact();
      expect(unwrap(await harness.prompt("Go")).kind).toBe("completed");

      expect(purposes(models).lastIndexOf("compaction")).toBeGreaterThan(1);
      expect(requestText(models.requests.at(-1))).toContain("code 42");
    });
  });

  describe("on overflow", () => {
    test("compacts once, and a second overflow in a row fails the run", async () => {
      const { w, harness, models } = await open(agent(() => TOO_LONG));
      expect(unwrap(await harness.prompt("Go")).error.code).toBe("context_overflow");
      expect(purposes(models)).toEqual(["turn", "compaction", "turn"]);
      await expectUsable(w);
    });

    test("a later turn may overflow again", async () => {
      const turns = [TOO_LONG, calls("look"), TOO_LONG, "Done"];
      const { harness } = await open(
        agent(() => turns.shift()),
        { tools: [tool("look", () => "Seen")] },
      );
      expect(unwrap(await harness.prompt("Go")).kind).toBe("completed");
      expect(await harness.findEntries({ type: "compaction" })).toHaveLength(2);
    });

    test("fails the run if compaction is off or declined", async () => {
      const { harness, models } = await open(() => TOO_LONG, { compaction: { enabled: false } });
      expect(unwrap(await harness.prompt("Go")).error.code).toBe("context_overflow");
      await harness.setCompaction({ enabled: true });
      harness.hooks.on("before_compaction", () => ({ decline: true }));
      expect(unwrap(await harness.continue()).error.message).toMatch(/compaction was declined/);
      expect(purposes(models)).toEqual(["turn", "turn"]);
    });

    test("a system prompt that nearly fills the window gives a clear failure, not a loop", async () => {
      const { w, harness, models } = await open(agent(), { systemPrompt: filler(7995) });
      const { error } = unwrap(await harness.prompt(filler(50)));
      expect(error).toMatchObject({
        code: "context_overflow",
        message: expect.stringMatching(/system prompt/),
      });
      expect(purposes(models)).toEqual(["turn", "compaction", "turn"]);
      await expectUsable(w);
    });

    test("a prompt far over the window is summarised whole", async () => {
      const { harness, models } = await open(agent());
      const prompt = `code 1 ${filler(15_000)} code 2 ${filler(15_000)} code 3`;
      expect(unwrap(await harness.prompt(prompt)).kind).toBe("completed");
      expect(requestText(models.requests.at(-1))).toContain("code 1, code 2, code 3");
    });

    test("a summary in many parts stops at the run's cap on spend", async () => {
      const costly = () => ({ text: "Notes", usage: { cost: { total: 1 } } });
      const { harness } = await open(agent(undefined, costly), { limits: { maxCostUsd: 3 } });
      expect(unwrap(await harness.prompt(filler(60_000)))).toMatchObject({
        error: { code: "limit_reached" },
        usage: { cost: { total: 3 } },
      });
    });

    test("a request for a summary that overflows is halved", async () => {
      const strict = (request) => (requestText(request).length > 6000 ? TOO_LONG : faithful(request));
      const { harness } = await open(agent(undefined, strict), { compaction: { keepRecentTokens: 0 } });
      await append(harness, ...[1, 2, 3, 4].map((code) => `code ${code} ${filler(700)}`));
      await harness.compact();
      expect((await harness.findEntries())[0].summary).toBe("Notes code 1, code 2, code 3, code 4");
    });
  });

  test("a 5 MB result is stored whole, and sent as its head and tail", async () => {
    const huge = `HEAD${"x".repeat(5_000_000)}TAIL`;
    const { harness, models } = await open([calls("small", "huge"), "Done"], {
      tools: [tool("small", () => "Small"), tool("huge", () => huge)],
    });
    expect(unwrap(await harness.prompt("Go")).kind).toBe("completed");
    const [small, clipped] = models.requests[1].messages.slice(2).map(messageText);
    expect([small, clipped]).toEqual(["Small", expect.stringMatching(/^HEAD.*left out.*TAIL$/s)]);
    expect(small.length + clipped.length).toBeLessThanOrEqual(8000);
    expect(messageText((await results(harness))[1]) === huge).toBe(true);
  });

  test("history from a larger model is summarised in parts, and a crash loses only one", async () => {
    const codes = Array.from({ length: 30 }, (_, index) => `code ${index}`);
    const { w, harness } = await open(agent(), { model: undefined });
    for (const code of codes) await append(harness, `${code} ${filler(1000)}`);
    await harness.prompt("Go");
    await harness.setModel(SMALL);
    void harness.prompt("More");
    await nextEvent(harness, "usage");

    const reopened = await w.open(agent(), { model: SMALL, retry: NO_BACKOFF });
    expect(unwrap(await reopened.harness.resume()).kind).toBe("completed");
    const sent = reopened.models.requests.map(requestText);
    expect(sent.length).toBeGreaterThan(5);
    expect(sent[0]).toMatch(/<earlier_notes>\nNotes code 0/);
    expect(sent.at(-1).match(/code \d+/g)).toEqual(codes);
  });
});
