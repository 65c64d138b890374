import { crashAtEveryCommit, scriptedModels } from "@keelson/runtime/testing";
import { unwrap } from "@keelson/session";
import { describe, expect, test } from "vitest";
import {
  BUSY,
  calls,
  eventually,
  expectUsable,
  history,
  lines,
  NO_BACKOFF,
  records,
  requestText,
  tool,
} from "../machine/support.ts";
import {
  append,
  BROKEN,
  blocks,
  FILTERED,
  failing,
  hasBadImage,
  hasResult,
  image,
  imagesOf,
  looks,
  OTHER,
  picky,
  REFUSED,
  reader,
  says,
  shots,
} from "./picky.ts";

describe("a refusal", () => {
  test("that a tiny history gets too fails with the first error, and changes nothing", async () => {
    const script = scriptedModels((_, index) => ({ error: { ...REFUSED.error, message: `Error ${index}` } }));
    const { ask, harness, adapted } = await picky(
      undefined,
      { tools: reader, streamOptions: { temperature: 1 } },
      script,
    );
    const { answer, requests } = await ask("Go", [image("GOOD")]);
    expect(answer).toEqual({ code: "provider_error", message: "Error 0" });
    const [first, tiny] = requests;
    expect([requests.length, tiny.tools, tiny.options]).toEqual([2, first.tools, first.options]);
    expect([await history(harness), adapted]).toEqual([["user: Go", "assistant: "], []]);
    expect(imagesOf((await ask("Again")).requests[0])).toEqual(["GOOD"]);
  });

  test("that does not come again leaves nothing out", async () => {
    const { ask, adapted } = await picky(
      undefined,
      {},
      failing(
        () => false,
        undefined,
        () => replies.shift() ?? "Fine",
      ),
    );
    const replies = [REFUSED];
    const { answer, last } = await ask("Go", [image("GOOD")]);
    expect([answer, imagesOf(last), adapted]).toEqual(["Fine", ["GOOD"], []]);
  });

  test("costs only the offending image, for that model alone, and leaves no failed attempt", async () => {
    const { ask, harness, adapted, w } = await picky(
      (request) => request.model.id === "model" && hasBadImage(request),
      { tools: shots("AAAA", "BAAD", "CCCC") },
    );
    const events = [];
    for (const type of ["turn_start", "turn_end", "message_start"])
      harness.events.on(type, () => void events.push(type));
    await ask("Look");
    events.length = 0;
    const { answer, last, requests } = await ask("Look");
    expect([answer, imagesOf(last), adapted]).toEqual(["Fine", ["AAAA"], ["1 image left out"]]);
    expect(lines(last.messages).at(-1)).toMatch(/^toolResult: .*image was left out/);
    expect((await history(harness)).slice(4)).toEqual([
      "user: Look",
      "assistant: ",
      "toolResult: ",
      "assistant: Fine",
    ]);
    const count = (type) => events.filter((other) => other === type).length;
    expect(["turn_start", "turn_end", "message_start"].map(count)).toEqual([3, 3, 4]);
    const rows = (await records(w)).filter(({ type }) => type === "usage");
    expect(rows).toHaveLength(2 + requests.length);

    const next = await ask("Look");
    expect([next.requests.length, imagesOf(next.last)]).toEqual([2, ["AAAA", "CCCC"]]);
    await harness.setModel(OTHER);
    expect(imagesOf((await ask("More")).last)).toEqual(["AAAA", "BAAD", "CCCC"]);
  });

  test("of one image in a short history takes eight requests, of which three are billed probes", async () => {
    const { ask } = await picky(hasBadImage, { tools: shots("BAAD") });
    const [, ...requests] = (await ask("Look")).requests;
    const shown = requests.map(
      (request) => `${request.probe ? "probe" : "whole"} ${hasBadImage(request) ? "refused" : "taken"}`,
    );
    expect(shown).toEqual([
      "whole refused",
      "probe taken",
      "probe refused",
      "probe taken",
      "probe refused",
      "probe refused",
      "probe taken",
      "whole taken",
    ]);
  });

  test.each([
    ["an image", [image("GOOD"), image("BAAD")], ["GOOD"]],
    ["a file", [{ type: "file", mimeType: "application/pdf", data: "BAAD" }], []],
    ["the text", [{ type: "text", text: "BAAD" }], []],
  ])("of %s of the prompt fails that run, and the next one works", async (what, content, kept) => {
    const model = { ...OTHER, takesFiles: true };
    const { ask } = await picky((request) => JSON.stringify(request.messages).includes("BAAD"), { model });
    const prompt = { role: "user", content: [{ type: "text", text: "See" }, ...content] };
    const failed = await ask(prompt);
    expect(failed.answer.message).toContain(`refuses ${what} of the prompt`);
    expect(failed.requests.filter(({ probe }) => !probe)).toHaveLength(1);
    const next = await ask("Next");
    expect([next.answer, next.requests.length, imagesOf(next.last)]).toEqual(["Fine", 1, kept]);
    expect(requestText(next.last)).toContain("was left out");
    // The same again is not taken for the one that was left out.
    expect((await ask(prompt)).answer.message).toContain(`refuses ${what}`);
  });

  test("of an image that an earlier run left unanswered does not fail this one", async () => {
    const { ask, harness } = await picky(hasBadImage);
    await append(harness, [image("BAAD")]);
    const { answer, last } = await ask("Go", [image("GOOD")]);
    expect([answer, imagesOf(last)]).toEqual(["Fine", ["GOOD"]]);
  });

  test.each([
    ["a form", hasResult, reader, [4, 2, 2]],
    ["every image", (request) => imagesOf(request).length > 0, shots(...Array(4).fill("AAAA")), [4, 4, 4]],
  ])("that each turn gets for %s is searched only once", async (_, refuses, tools, counts) => {
    const { ask } = await picky(refuses, { tools });
    await ask("Look");
    for (const count of counts) {
      const { answer, requests } = await ask("Look");
      expect([answer, requests.length, requests.some(({ probe }) => probe)]).toEqual(["Fine", count, false]);
    }
  });

  test("of too many images keeps the newest, even of equal ones, and of more than are tried one by one", async () => {
    const { ask, harness } = await picky((request) => imagesOf(request).length > 20, {
      tools: shots("NEWW"),
    });
    for (let count = 0; count < 70; count++) await append(harness, [image("AAAA")]);
    const { last, requests } = await ask("Go");
    expect(last.messages.map((message) => imagesOf({ messages: [message] }).length).join("")).toMatch(
      /^0{50}1{20}0$/,
    );
    expect(requests.length).toBeLessThan(55);
    const next = await ask("Look");
    expect([next.requests.length, imagesOf(next.last)]).toEqual([4, [...Array(19).fill("AAAA"), "NEWW"]]);
  });

  test("of old thinking leaves the later thinking alone, and tells the model", async () => {
    let turn = 0;
    const thinks = () => ({ thinking: "Hm", thinkingSignature: `signature ${++turn}`, text: "Fine" });
    const signatures = (request) =>
      blocks(request).flatMap(({ thinkingSignature }) => thinkingSignature ?? []);
    const { ask } = await picky((request) => signatures(request).includes("signature 1"), {}, thinks);
    await ask("One");
    expect(requestText((await ask("Two")).last)).toContain("Reasoning was left out");
    const { requests, last } = await ask("Three");
    expect([requests.length, signatures(last)]).toEqual([1, ["signature 2"]]);
  });

  test("is remembered through a compaction", async () => {
    const model = { ...OTHER, contextWindow: 40_000 };
    const { ask, harness } = await picky(hasBadImage, { model, tools: shots("BAAD", "GOOD") });
    await append(harness, "word ".repeat(21_000));
    await ask("Look");
    await ask("Look");
    const { requests, last } = await ask("word ".repeat(4000));
    expect([requests.map(({ purpose }) => purpose).at(0), requests.some(hasBadImage)]).toEqual([
      "compaction",
      false,
    ]);
    expect(imagesOf(last)).toEqual(["GOOD"]);
  });
});

describe("size", () => {
  const tooLong = (request) => requestText(request).length > 8000;
  const fill = async (harness) => {
    for (let code = 0; code < 20; code++) await append(harness, `code ${code}. ${"word ".repeat(300)}`);
  };
  const notes = (request) => [...new Set(requestText(request).match(/code \d+/g))].join(", ") || "Fine";

  test("has a history compacted for a window far smaller than stated, and loses no part of it", async () => {
    const { ask, harness, adapted } = await picky(tooLong, {}, notes);
    await fill(harness);
    const { answer, last } = await ask("Go");
    expect([answer.split(", ").length, lines(last.messages).at(-1), adapted]).toEqual([20, "user: Go", []]);
  });

  test("has the newest results summarised too if they are too large by themselves", async () => {
    const { ask } = await picky(tooLong, { tools: [tool("look", () => "word ".repeat(2000))] });
    await ask("Hello");
    expect((await ask("Look")).answer).toBe("Fine");
  });

  test("fails the run if compaction is off", async () => {
    const { ask, harness } = await picky(tooLong, { compaction: { enabled: false } });
    await fill(harness);
    expect((await ask("Go")).answer).toEqual({
      code: "context_overflow",
      message: expect.stringContaining("compact"),
    });
  });

  test("fails a run whose image and text fit only apart, and does not summarise the image away", async () => {
    const { ask } = await picky(
      (request) => imagesOf(request).length > 0 && requestText(request).length > 3000,
    );
    expect((await ask("word ".repeat(800), [image("GOOD")])).answer.code).toBe("context_overflow");
    expect((await ask("Next")).answer).toBe("Fine");
  });

  test.each([
    ["refused", REFUSED],
    ["filtered", FILTERED],
  ])("a summary that is %s for one message leaves out only that", async (_, failure) => {
    const { harness } = await picky(
      undefined,
      { compaction: { keepRecentTokens: 0 } },
      failing(says("code 7."), failure, notes),
    );
    await fill(harness);
    expect(unwrap(await harness.compact()).kind).toBe("completed");
    const [{ summary }] = await harness.findEntries({ type: "compaction" });
    expect([summary.split(", ").length, summary.includes("code 7")]).toEqual([19, false]);
  });

  test("a summary fails, and loses nothing, if every request is refused", async () => {
    const { harness, models } = await picky(() => true);
    await fill(harness);
    expect(unwrap(await harness.compact()).error.code).toBe("summary_failed");
    expect([models.requests.length, (await history(harness)).length]).toEqual([3, 20]);
  });
});

describe("a content filter", () => {
  test("fails a prompt once, and later requests and summaries go without it", async () => {
    const { ask, harness, models } = await picky(undefined, {}, failing(says("forbidden"), FILTERED));
    await ask("Hello");
    const blocked = await ask("Something forbidden");
    expect([blocked.answer.message, blocked.requests.length]).toEqual(["Blocked", 1]);
    expect(unwrap(await harness.continue()).error.message).toBe("Blocked");
    expect((await ask("Also forbidden")).answer.message).toBe("Blocked");
    expect(models.requests.filter(says("Also forbidden"))).toHaveLength(1);
    const { answer, requests, last } = await ask("Innocent");
    expect([answer, requests.length, says("Hello")(last)]).toEqual(["Fine", 1, true]);
    await harness.compact();
    expect(models.requests.filter(says("forbidden"))).toHaveLength(3);
  });

  test.each([
    ["a message", "forbidden"],
    ["an image", [image("BAAD")]],
  ])("that blocks %s of the earlier history fails only one prompt", async (_, content) => {
    const blocks = (request) => says("forbidden")(request) || hasBadImage(request);
    const { ask, harness } = await picky(undefined, {}, failing(blocks, FILTERED));
    await append(harness, "Hello");
    await append(harness, content);
    expect((await ask("One")).answer.message).toBe("Blocked");
    const { answer, last } = await ask("Two");
    expect([answer, says("Hello")(last)]).toEqual(["Fine", true]);
  });

  test("does not take an application's own reply for an answer to the blocked prompt", async () => {
    const { ask, harness } = await picky(undefined, {}, failing(says("forbidden"), FILTERED));
    const { finalMessage } = unwrap(await harness.prompt("Hello"));
    await ask("Something forbidden");
    await harness.appendMessage({ ...finalMessage, model: "canned" });
    expect((await ask("Innocent")).answer).toBe("Fine");
  });

  test("that blocks a result fails that run, and the next one works", async () => {
    const { ask } = await picky(undefined, { tools: reader }, failing(says("Seen"), FILTERED));
    expect((await ask("Look")).answer.message).toBe("Blocked");
    expect((await ask("Next")).answer).toBe("Fine");
  });
});

describe("server errors", () => {
  test("that only one history gets are a refusal, even with no other session to tell by", async () => {
    const { ask, adapted } = await picky(undefined, { tools: reader }, failing(hasResult, BROKEN));
    expect([(await ask("Look")).answer, adapted]).toEqual(["Fine", ["calls and results as text"]]);
  });

  test("under an explicit maxAttempts are found out by the second run", async () => {
    const options = { tools: reader, retry: { ...NO_BACKOFF, maxAttempts: 2 } };
    const { ask } = await picky(undefined, options, failing(hasResult, BROKEN));
    const { answer, requests } = await ask("Look");
    expect([answer.code, requests.length]).toEqual(["retries_exhausted", 3]);
    expect((await ask("Next")).answer).toBe("Fine");
  });

  test.each([
    [500, BROKEN],
    [503, BUSY],
  ])(
    "of status %i that all requests get, from any point of a search on, cost nothing more",
    async (_, down) => {
      for (let from = 0; from < 9; from++) {
        const script = (request, index) =>
          index >= from && index < from + 8 ? down : hasBadImage(request) ? REFUSED : "Fine";
        const { w, harness, models, adapted } = await picky(undefined, {}, scriptedModels(script));
        await append(harness, [image("GOOD"), image("BAAD")]);
        const answer = unwrap(await harness.send("Go")).answer();
        await w.clock.advance(3_600_000);
        expect([(await answer).kind, adapted]).toEqual(["completed", ["1 image left out"]]);
        expect(imagesOf(models.requests.at(-1))).toEqual(["GOOD"]);
      }
    },
  );
});

describe("the requests of a recovery", () => {
  test("pass the hooks, which see the history as they always do", async () => {
    const toProviderMessages = (messages) => [
      ...messages,
      { role: "user", content: [image("GOOD")], timestamp: 0 },
    ];
    const tools = [tool("look", () => "secret")];
    const { ask, harness } = await picky(hasResult, { tools, toProviderMessages }, (_, index) =>
      index ? "Fine" : calls("look"),
    );
    const redact = (message) =>
      message.role === "toolResult" ? { ...message, content: [{ type: "text", text: "***" }] } : message;
    harness.hooks.on("transform_context", ({ messages }) => ({ messages: messages.map(redact) }));
    harness.hooks.on("before_request", () => ({ streamOptions: { headers: { tenant: "7" } } }));
    const { answer, requests, last } = await ask("Go");
    expect([answer, requests.some(says("secret")), says("***")(last)]).toEqual(["Fine", false, true]);
    expect(requests.map(({ options }) => options.headers.tenant).join("")).toMatch(/^7{5,}$/);
  });

  test("stop at a hook that fails", async () => {
    const { ask, harness, models } = await picky(hasResult, { tools: reader });
    harness.hooks.on("before_request", () => {
      if (models.requests.length === 3) throw new Error("No");
    });
    const { answer, requests } = await ask("Look");
    expect([answer.code, requests.length]).toEqual(["hook_failed", 3]);
  });

  test("find an image again that a hook has moved", async () => {
    const { ask, harness } = await picky(hasBadImage, { tools: shots("BAAD") });
    harness.hooks.on("transform_context", ({ messages }) => ({ messages: messages.slice(-7) }));
    for (const prompt of ["One", "Two", "Look"]) await ask(prompt);
    const { requests, last } = await ask("Next");
    expect([requests.length, says("image was left out")(last)]).toEqual([1, true]);
  });

  test("are short, and count towards the run's limits", async () => {
    const costly = failing(hasBadImage, REFUSED, () => ({ text: "OK", usage: { cost: { total: 1 } } }));
    const { ask, harness } = await picky(undefined, { limits: { maxCostUsd: 2 } }, costly);
    await append(harness, [image("BAAD"), { type: "text", text: "word ".repeat(10_000) }]);
    const { answer, requests, last } = await ask("Go");
    expect([answer.code, requests.filter((request) => !hasBadImage(request)).length]).toEqual([
      "limit_reached",
      2,
    ]);
    expect([last.options.maxTokens, requestText(last).length < 400]).toEqual([16, true]);
  });

  test("end at an abort, with nothing stored", async () => {
    const { w, harness, models } = await picky(
      undefined,
      {},
      scriptedModels([REFUSED, { text: "OK", hang: true }]),
    );
    void harness.prompt("Go");
    await eventually(() => expect(models.requests).toHaveLength(2));
    expect(unwrap(await harness.abort()).kind).toBe("aborted");
    expect(await history(harness)).toEqual(["user: Go"]);
    await expectUsable(w);
  });

  test.each([
    [
      "an image and a form",
      (request) => hasBadImage(request) || hasResult(request),
      ["calls_as_text", "image"],
    ],
    ["size", (request) => requestText(request).length > 4000, ["compaction"]],
  ])("come to the same end through a crash at any commit, for %s", async (_, refuses, expected) => {
    const look = tool(
      "look",
      () => ({ content: [image("BAAD"), { type: "text", text: "word ".repeat(600) }] }),
      { replay: "safe" },
    );
    const { commits } = await crashAtEveryCommit(
      async ({ run }) => {
        const agent = { models: scriptedModels(looks, { refuses }), tools: [look] };
        const prompt = { prompt: `${"word ".repeat(400)}Look`, operationId: "run" };
        const { kind } = unwrap(await run(agent, (harness) => harness.prompt(prompt)));
        const entries = await run(agent, (harness) => harness.findEntries());
        const kept = entries.flatMap(({ type, adapted = [] }) =>
          type === "compaction" ? type : adapted.map(({ kind }) => kind),
        );
        expect([kind, kept]).toEqual(["completed", expected]);
      },
      { maxCrashes: 1 },
    );
    expect(commits).toBeGreaterThan(8);
  });
});
