import { readTimeline } from "@keelson/core/read";
import { AgentHarness, subagent } from "@keelson/runtime";
import { crashAtEveryCommit, fakeClock, scriptedModels } from "@keelson/runtime/testing";
import { BACKGROUND_CONTEXT, completeUsage, memoryRepo, messageText, unwrap } from "@keelson/session";
import { describe, expect, onTestFinished, test } from "vitest";
import { BUSY, calls, elapse, lastText, nextEvent, tool, world } from "./support.ts";

const GO = { prompt: "Go", operationId: "run" };
const MINUTE = 60_000;
const model = (id, more) => ({
  provider: "p",
  id,
  api: "scripted",
  contextWindow: 200_000,
  maxTokens: 100,
  cost: { input: 1, output: 1 },
  ...more,
});
const [A, B, C] = ["a", "b", "c"].map((id) => model(id));
const UNPRICED = model("b", { cost: undefined });
const failing = (more) => ({ error: { message: "No", ...more } });
const NO_QUOTA = failing({ status: 429, outOfQuota: true });
const BAD_KEY = failing({ status: 401, message: "Bad key" });
const CUT = { text: "Half", ...failing({ retryable: true }) };

/** A port whose models reply as `replies` says at the time, or else with their own id. */
function port(replies, models = [A, B, C]) {
  const reply = (request) => {
    const given = replies[request.model.id] ?? request.model.id;
    return typeof given === "function" ? given(request) : given;
  };
  return scriptedModels(reply, { models });
}
const asked = (models) => models.requests.map((request) => request.model.id).join("");
const answer = (outcome) => messageText(unwrap(outcome).finalMessage);

/** Drives the run one attempt at a time, as a host does, until it ends or `ms` have passed. */
async function driveFor({ clock }, harness, ms) {
  const end = clock.now() + ms;
  while (true) {
    const outcome = unwrap(await harness.drive({ operationId: "run" }));
    if (outcome.kind !== "suspended" || outcome.nextAttemptAt > end) return outcome;
    await clock.advance(outcome.nextAttemptAt - clock.now());
  }
}

async function accepted(replies, options = {}) {
  const w = world();
  const { harness, models } = await w.open(port(replies), { fallback: [B], ...options });
  unwrap(await harness.accept({ kind: "prompt", ...GO }));
  return { w, harness, models };
}

describe("the next model takes the attempt at once", () => {
  test.each([
    ["overloaded", failing({ status: 529, retryable: true })],
    ["rate limited", failing({ status: 429, retryable: true, retryAfter: { delayMs: 3_600_000 } })],
    ["out of reach", failing({ unreachable: true, retryable: true })],
    ["out of quota", NO_QUOTA],
    ["cut off in mid-stream", { ...CUT, ...calls("pay") }],
    ["out of quota in mid-stream", { text: "Half", ...NO_QUOTA }],
    ["empty", { usage: {} }],
  ])("from one that is %s", async (_, a) => {
    const w = world();
    const tools = [tool("pay", () => expect.unreachable())];
    const options = { fallback: [B, C], tools, retry: { maxAttempts: 1 } };
    const { harness, models } = await w.open(port({ a }), options);
    expect(answer(await harness.prompt(GO))).toBe("b");
    expect(asked(models)).toBe("ab");
    expect(models.requests[1].messages.map(messageText)).toEqual(["Go"]);
  });

  test("from one that stalls, which then cools down", async () => {
    const w = world();
    const options = { fallback: [B], limits: { streamIdleMs: 500 } };
    const { harness, models } = await w.open(port({ a: { text: "Half", hang: true } }), options);
    const run = harness.prompt(GO);
    await elapse(w, 500);
    expect(answer(await run)).toBe("b");
    await harness.prompt("Again");
    expect(asked(models)).toBe("abb");
  });

  test.each([
    ["a bad key", BAD_KEY, "aa"],
    ["a wrong model name", failing({ status: 404 }), "aa"],
    // A second block in a row is followed by a probe.
    ["a content filter", { text: "Half", ...failing({ filtered: true }) }, "aaa"],
  ])("but never after %s", async (_, a, expected) => {
    const { harness, models } = await world().open(port({ a }), { fallback: [B] });
    expect(unwrap(await harness.prompt(GO)).error).toEqual({
      code: "provider_error",
      message: a.error.message,
    });
    await harness.prompt("Again");
    expect(asked(models)).toBe(expected);
  });

  test("and a fallback's content filter ends the run", async () => {
    const replies = { a: BUSY, b: failing({ filtered: true }) };
    const { harness, models } = await world().open(port(replies), { fallback: [B, C] });
    expect(unwrap(await harness.prompt(GO)).error).toEqual({ code: "provider_error", message: "No" });
    expect(asked(models)).toBe("ab");
  });

  test("unless the failure has spent the run's budget", async () => {
    const a = { ...NO_QUOTA, usage: { input: 50 } };
    const { harness, models } = await world().open(port({ a }), { fallback: [B], limits: { maxTokens: 50 } });
    expect(unwrap(await harness.prompt(GO)).error.code).toBe("limit_reached");
    expect(asked(models)).toBe("a");
  });
});

test("messages, usage rows and events name each model, for summaries too", async () => {
  const w = world();
  const { harness } = await w.open(port({ a: NO_QUOTA, b: CUT }), { fallback: [B, C] });
  const events = [];
  harness.events.on(
    "model_fallback",
    ({ from, to, error }) => void events.push([from.modelId, to.modelId, error]),
  );
  await harness.prompt(GO);
  await harness.prompt("Again");
  await w.clock.advance(MINUTE);
  expect(unwrap(await harness.compact()).kind).toBe("completed");
  const round = [
    ["a", "b", "No"],
    ["a", "c", "No"],
  ];
  expect(events).toEqual([...round, ["a", "c", undefined], ...round]);
  expect(await harness.getModel()).toEqual({ provider: "p", modelId: "a" });

  const session = await w.session();
  const rows = await session.readUsage();
  expect(rows.map(({ source, model }) => `${source} ${model.provider}/${model.modelId}`)).toEqual([
    ...["a", "b", "c", "c"].map((id) => `assistant p/${id}`),
    ...["a", "b", "c"].map((id) => `summary p/${id}`),
  ]);
  for (const { entryId, model } of rows.slice(0, 4))
    expect((await session.getEntry(entryId)).message.model).toBe(model.modelId);
});

test("a timeline shows no wait before a fallback, and names the model of a summary", async () => {
  const { harness, session } = await world().open(port({ a: BUSY }), { fallback: [B] });
  await harness.prompt(GO);
  await harness.compact({ operationId: "compact" });
  const names = async (id) =>
    (await readTimeline(session, { runId: id, now: 0 }, BACKGROUND_CONTEXT)).spans.map(
      ({ kind, name, inPlaceOf }) => [kind, name, inPlaceOf],
    );
  const first = `${B.provider}/a`;
  expect(await names("run")).toEqual([
    ["request", "a", undefined],
    ["request", "b", first],
  ]);
  expect(await names("compact")).toEqual([["summary", "b", first]]);
});

describe("the cool-down", () => {
  test("lasts a minute, across turns, runs and harnesses, and ends with an answer", async () => {
    const w = world();
    const replies = { a: BUSY, b: (request) => (lastText(request) === "Go" ? calls("look") : "b") };
    const [models, options] = [port(replies), { fallback: [B], tools: [tool("look", () => "Seen")] }];
    await (await w.open(models, options)).harness.prompt(GO);
    const { harness } = await w.open(models, options);
    const later = async (ms) => {
      await w.clock.advance(ms);
      const before = models.requests.length;
      await harness.prompt("Again");
      return asked(models).slice(before);
    };
    expect([asked(models), await later(MINUTE - 1), await later(1)]).toEqual(["abb", "b", "ab"]);
    replies.a = "a";
    expect([await later(MINUTE - 1), await later(1), await later(0)]).toEqual(["b", "a", "a"]);
  });

  test("does not keep a run from the first model when the others fail", async () => {
    const replies = { a: BUSY };
    const { harness, models } = await world().open(port(replies), { fallback: [B] });
    await harness.prompt(GO);
    Object.assign(replies, { a: "a", b: NO_QUOTA });
    expect(answer(await harness.prompt("Again"))).toBe("a");
    expect(asked(models)).toBe("abba");
  });

  test("lasts as long as a Retry-After, also when the fallback fails meanwhile", async () => {
    const replies = { a: failing({ status: 429, retryable: true, retryAfter: { delayMs: 10 * MINUTE } }) };
    const w = world();
    const { harness, models } = await w.open(port(replies), { fallback: [B] });
    await harness.prompt("First");
    Object.assign(replies, { a: "a", b: BUSY });
    unwrap(await harness.accept({ kind: "prompt", ...GO }));
    expect((await driveFor(w, harness, 10 * MINUTE - 1)).kind).toBe("suspended");
    expect(asked(models)).toMatch(/^ab{5,}$/);
    expect(messageText((await driveFor(w, harness, 10 * MINUTE)).finalMessage)).toBe("a");
  });

  async function sessions(count, models, optionsOf = () => ({})) {
    const [repo, clock, harnesses] = [memoryRepo(), fakeClock(), []];
    onTestFinished(() => repo.close());
    for (let index = 0; index < count; index++) {
      const options = { session: await repo.create(), models, clock, fallback: [B], ...optionsOf(index) };
      harnesses.push((await AgentHarness.create(options)).harness);
    }
    return { clock, harnesses };
  }

  test.each([
    ["down", BUSY],
    ["out of quota", NO_QUOTA],
  ])("lets one of many sessions probe a model that is %s", async (_, a) => {
    const models = port({ a });
    const { clock, harnesses } = await sessions(100, models);
    for (const harness of harnesses) expect(answer(await harness.prompt("Go"))).toBe("b");
    // The first failure could have been that session's own.
    expect(asked(models)).toBe(`abab${"b".repeat(98)}`);
    await clock.advance(MINUTE);
    await Promise.all(harnesses.map((harness) => harness.prompt("Again")));
    expect(asked(models).replaceAll("b", "")).toBe("aaa");
  });

  test("spares a model that is out of quota while many sessions wait for its fallback", async () => {
    const replies = { a: NO_QUOTA, b: BUSY };
    const models = port(replies);
    const { clock, harnesses } = await sessions(20, models);
    const step = async () => {
      const kinds = new Set();
      for (const harness of harnesses) kinds.add(unwrap(await harness.drive({ operationId: "run" })).kind);
      return [...kinds];
    };
    for (const harness of harnesses) await harness.accept({ kind: "prompt", ...GO });
    for (let round = 0; round < 6; round++) {
      expect(await step()).toEqual(["suspended"]);
      await clock.advance(MINUTE / 2);
    }
    expect(asked(models).replaceAll("b", "")).toBe("aaaa");
    expect(models.requests.length).toBeLessThanOrEqual(12);
    replies.a = "a";
    await clock.advance(MINUTE);
    expect(await step()).toEqual(["completed"]);
  });

  test("has `before_request` see each request once", async () => {
    const w = world();
    const { harness, models } = await w.open(port({ a: BUSY }), { fallback: [B] });
    let count = 0;
    harness.hooks.on("before_request", () => ({ streamOptions: { headers: { count: `${++count}` } } }));
    await harness.prompt(GO);
    await w.clock.advance(MINUTE);
    await harness.prompt("Again");
    await w.clock.advance(MINUTE);
    await harness.compact();
    expect(asked(models)).toBe("ababab");
    expect(models.requests.map(({ options }) => options.headers.count).join("")).toBe("123456");
  });

  test("belongs to one credential", async () => {
    const keyOf = ({ options }) => options.headers.key;
    const models = {
      ...port({ a: (request) => (keyOf(request) === "spent" ? NO_QUOTA : "a") }),
      credential: keyOf,
    };
    const optionsOf = (index) => ({ streamOptions: { headers: { key: index === 2 ? "paid" : "spent" } } });
    for (const harness of (await sessions(4, models, optionsOf)).harnesses) await harness.prompt("Go");
    expect(asked(models)).toBe("abab" + "a" + "b");
  });
});

describe("when every model fails", () => {
  test.each(["a", "b"])("the run waits as in any outage, and takes %s when it is back", async (back) => {
    const replies = { a: BUSY, b: BUSY };
    const { w, harness, models } = await accepted(replies);
    expect(await driveFor(w, harness, 60 * MINUTE)).toMatchObject({ kind: "suspended", attempt: 21 });
    expect([...asked(models)].sort().join("")).toBe("a".repeat(20) + "b".repeat(20));
    replies[back] = back;
    expect(messageText((await driveFor(w, harness, 5 * MINUTE)).finalMessage)).toBe(back);
  });

  test("a run fails at once if none has quota, and names them all", async () => {
    const models = port({ a: NO_QUOTA, b: NO_QUOTA }, [A, B]);
    const { harness } = await world().open(models, { fallback: [B, C] });
    const message = "p/a: No | p/b: No | p/c: The model port does not have it.";
    expect(unwrap(await harness.prompt(GO)).error).toEqual({ code: "provider_error", message });
    expect(unwrap(await harness.prompt("Again")).error.code).toBe("provider_error");
    expect(asked(models)).toBe("abab");
  });

  test.each([
    [
      "refuses every history",
      BUSY,
      (request) => (request.probe ? "OK" : failing({ status: 400, refused: true })),
    ],
    [
      "gives the same 500",
      failing({ status: 500, retryable: true }),
      failing({ status: 500, retryable: true }),
    ],
  ])("a fallback that %s does not keep the waits from growing, or the run from ending", async (_, a, b) => {
    const { w, harness, models } = await accepted({ a, b }, { retry: { giveUpAfterMs: 30 * MINUTE } });
    expect((await driveFor(w, harness, 40 * MINUTE)).error.code).toBe("retries_exhausted");
    expect(models.requests.length).toBeLessThan(60);
  });

  test("a search that a rate limit keeps interrupting goes on where it was", async () => {
    let count = 0;
    const a = (request) => {
      if (++count % 2 === 0) return failing({ status: 429, retryable: true });
      const isRefused = request.messages.some(({ role }) => role === "toolResult");
      return isRefused ? failing({ status: 400, refused: true }) : "a";
    };
    const replies = { a: (request) => (lastText(request) === "First" ? calls("look") : "a"), b: BUSY };
    const w = world();
    const { harness, models } = await w.open(port(replies), {
      fallback: [B],
      tools: [tool("look", () => "Seen")],
    });
    await harness.prompt("First");
    replies.a = a;
    unwrap(await harness.accept({ kind: "prompt", ...GO }));
    expect((await driveFor(w, harness, 2 * MINUTE)).kind).toBe("completed");
    expect(asked(models)).toContain("b");
  });

  test("a fallback that was cut off is tried again without waiting for the first model's Retry-After", async () => {
    const cuts = [CUT, CUT];
    const a = failing({ status: 429, retryable: true, retryAfter: { delayMs: 60 * MINUTE } });
    const { w, harness, models } = await accepted({ a, b: () => cuts.pop() ?? "b" });
    expect((await driveFor(w, harness, 3000)).kind).toBe("completed");
    expect(asked(models)).toBe("abbb");
  });

  test("the first model's Retry-After still holds when a deploy takes the fallback away", async () => {
    const a = failing({ status: 429, retryable: true, retryAfter: { delayMs: 60 * MINUTE } });
    const { w, harness: before } = await accepted({ a, b: BUSY });
    await driveFor(w, before, 0);
    const { harness, models } = await w.open(port({}));
    expect((await driveFor(w, harness, 60 * MINUTE - 1)).kind).toBe("suspended");
    expect(asked(models)).toBe("");
    expect(messageText((await driveFor(w, harness, 60 * MINUTE)).finalMessage)).toBe("a");
  });

  test("maxAttempts counts rounds", async () => {
    const { w, harness, models } = await accepted({ a: BUSY, b: BUSY }, { retry: { maxAttempts: 3 } });
    expect((await driveFor(w, harness, MINUTE)).error.code).toBe("retries_exhausted");
    expect(asked(models)).toBe("ababab");
  });

  test("one model's outage does not buy another more billed attempts", async () => {
    const { w, harness, models } = await accepted({ a: BUSY, b: CUT });
    expect((await driveFor(w, harness, 60 * MINUTE)).kind).toBe("suspended");
    expect(asked(models).replaceAll("a", "")).toBe("bbbbb");
  });

  test("a fallback's bad key is reported, reaches no later model, and leaves the run to wait", async () => {
    const replies = { a: BUSY, b: BAD_KEY };
    const { w, harness, models } = await accepted(replies, { fallback: [B, C] });
    const scheduled = nextEvent(harness, "retry_scheduled");
    const failures = [];
    harness.events.on("fallback_failed", ({ model, error }) => void failures.push([model.modelId, error]));
    expect((await driveFor(w, harness, MINUTE)).kind).toBe("suspended");
    expect((await scheduled).error).toContain("p/b: Bad key");
    replies.a = "a";
    expect(messageText((await driveFor(w, harness, 5 * MINUTE)).finalMessage)).toBe("a");
    expect(asked(models)).not.toContain("c");
    expect(failures).toEqual([["b", "Bad key"]]);
  });
});

describe("a fallback with a smaller window", () => {
  const [LARGE, SMALL] = [model("a", { contextWindow: 20_000 }), model("b", { contextWindow: 2000 })];
  const filler = (words) => "word ".repeat(words);
  const texts = (request) => request.messages.map(messageText);
  const compactions = (harness) => harness.findEntries({ type: "compaction" });

  /** A session of some 6,000 tokens, whose first model has just gone down. */
  async function grown(b, fallback = SMALL, options = {}) {
    const w = world();
    const replies = { a: filler(200), b };
    const { harness, models } = await w.open(port(replies, [LARGE, fallback]), {
      fallback: [fallback],
      ...options,
    });
    for (let turn = 0; turn < 24; turn++) await harness.prompt(`Prompt ${turn}`);
    replies.a = BUSY;
    return { w, harness, models, replies };
  }

  test("is shown the start, the user's words and the end, and the first model all of it again", async () => {
    const { w, harness, models, replies } = await grown("b");
    const event = nextEvent(harness, "model_fallback");
    expect(answer(await harness.prompt("Now"))).toBe("b");
    const [whole, shown] = models.requests.slice(-2).map(texts);
    const note = shown.findIndex((text) => text.includes("earlier messages are left out"));
    expect(shown.slice(0, note)).toEqual(whole.filter((text) => text.startsWith("Prompt")).slice(0, note));
    expect(shown.slice(note + 1)).toEqual(whole.slice(note + 1 - shown.length));
    expect((await event).omitted).toBe(whole.length - shown.length + 1);

    replies.a = "a";
    await w.clock.advance(MINUTE);
    expect(answer(await harness.prompt("Later"))).toBe("a");
    expect(texts(models.requests.at(-1))).toEqual([...whole, "b", "Later"]);
    expect(await compactions(harness)).toEqual([]);
  });

  test("keeps the prompt through a long loop of calls, and most of its requests extend the last", async () => {
    let turns = 0;
    const tools = [tool("look", () => filler(60))];
    const { harness, models } = await grown(() => (++turns < 40 ? calls("look") : "b"), SMALL, { tools });
    const task = `Task ${filler(300)}`;
    expect(answer(await harness.prompt(task))).toBe("b");
    const sent = models.requests.filter((request) => request.model.id === "b").map(texts);
    expect(sent.map((messages) => messages.includes(task))).toEqual(Array(40).fill(true));
    const moves = sent.slice(1).filter((next, at) => sent[at].some((text, index) => next[index] !== text));
    expect(moves.length).toBeLessThan(12);
  });

  /** A model that pays each of `count` orders that its request does not tell of. */
  const paying = (count) => (request) => {
    const told = JSON.stringify(request.messages);
    const order = Array.from({ length: count }, (_, at) => `#${at}#`).find((each) => !told.includes(each));
    return order ? { toolCalls: [{ name: "pay", args: { memo: filler(100), order } }] } : request.model.id;
  };
  function payments() {
    const paid = [];
    const execute = ({ order }) => `Paid ${paid.push(order)}. ${filler(100)}`;
    return { paid, tools: [{ name: "pay", description: "Pays", parameters: { type: "object" }, execute }] };
  }

  test("is told of each call of the run that it is not shown, and repeats none", async () => {
    const { paid, tools } = payments();
    const { harness, models } = await grown(paying(10), SMALL, { tools });
    expect(answer(await harness.prompt("Pay"))).toBe("b");
    expect(paid).toHaveLength(10);
    expect(texts(models.requests.at(-1)).join()).toMatch(/^pay \{.*"order":"#0#"\} → "Paid 1\. word/m);
  });

  const ASIDE = {
    role: "assistant",
    content: [{ type: "text", text: "An aside" }],
    api: "other",
    provider: "other",
    model: "other",
    usage: completeUsage({}),
    stopReason: "stop",
    timestamp: 0,
  };
  const withAsides = ({ messages }) => ({
    messages: messages.flatMap((message) => (message.role === "toolResult" ? [message, ASIDE] : message)),
  });

  test.each([
    ["appends", (harness) => harness.hooks.on("before_tool", () => void harness.appendMessage(ASIDE))],
    ["projects", (harness) => harness.hooks.on("before_tool", () => void harness.appendCustomEntry("aside"))],
    ["has a hook add", (harness) => harness.hooks.on("transform_context", withAsides)],
  ])("repeats no call of a run in which the application %s responses", async (_, addResponses) => {
    const { paid, tools } = payments();
    const options = { tools, entryProjectors: { aside: () => [ASIDE] } };
    const { harness } = await grown(paying(10), SMALL, options);
    addResponses(harness);
    // So that the last words of the user do not show where the run begins.
    harness.hooks.on("after_tool", () => void harness.steer("Hurry"));
    await harness.prompt({ prompt: "Pay", limits: { maxTurns: 20 } });
    expect(paid).toEqual(Array.from({ length: 10 }, (_, at) => `#${at}#`));
  });

  test.each([
    ["a prompt", (harness, at) => harness.prompt({ prompt: "Now", at })],
    ["no prompt", (harness, at) => harness.continue({ at })],
  ])("does not take earlier calls for those of a run with %s that names an entry", async (_, run) => {
    const { tools } = payments();
    const { w, harness, replies } = await grown("b", SMALL, { tools });
    replies.a = paying(25);
    await harness.prompt("Pay");
    await harness.prompt("Then");
    replies.a = BUSY;
    await w.clock.advance(MINUTE);
    const [last] = await harness.findEntries({ order: "newestFirst", limit: 1 });
    expect(answer(await run(harness, last.parentId))).toBe("b");
  });

  test("lists the newest calls of earlier runs, and counts the others", async () => {
    const { tools } = payments();
    const { harness, models, replies } = await grown("b", SMALL, { tools });
    replies.a = paying(10);
    await harness.prompt("Pay");
    replies.a = BUSY;
    expect(answer(await harness.prompt("Now"))).toBe("b");
    expect(texts(models.requests.at(-1)).join()).toMatch(/^Older calls.*: pay \(\d times\)\npay \{/m);
  });

  test("is not asked once the run's calls are too many to list", async () => {
    const { paid, tools } = payments();
    const { w, harness, replies } = await grown(paying(25), SMALL, { tools });
    const failed = nextEvent(harness, "fallback_failed");
    unwrap(await harness.accept({ kind: "prompt", ...GO }));
    expect((await driveFor(w, harness, MINUTE)).kind).toBe("suspended");
    expect((await failed).error).toContain("cannot hold a list of the calls");
    replies.a = paying(25);
    expect(messageText((await driveFor(w, harness, 5 * MINUTE)).finalMessage)).toBe("a");
    expect(paid).toHaveLength(25);
  });

  test("is shown the whole summary that holds the run's first calls", async () => {
    const summary = `${filler(300)}Paid #0# ${filler(300)}`;
    const w = world();
    const steps = [calls("look"), { ...calls("look"), usage: { input: 19_000 } }];
    const a = ({ purpose }) => (purpose === "turn" ? (steps.shift() ?? BUSY) : summary);
    let turns = 0;
    const b = () => {
      if (turns === 0) void harness.steer("Hurry");
      return ++turns < 4 ? calls("look") : "b";
    };
    const { harness, models } = await w.open(port({ a, b }, [LARGE, SMALL]), {
      fallback: [SMALL],
      tools: [tool("look", () => filler(300))],
      compaction: { keepRecentTokens: 1 },
    });
    expect(answer(await harness.prompt(GO))).toBe("b");
    const shown = texts(models.requests.at(-1));
    expect([shown[0].includes(summary.trim()), shown.join().includes("left out here")]).toEqual([true, true]);
  });

  test("writes no summary: the run goes on, and the first model writes it when it is back", async () => {
    const { w, harness, models, replies } = await grown("b");
    replies.a = { text: "a", usage: { input: 19_000 } };
    await harness.prompt("Full");
    replies.a = BUSY;
    const before = models.requests.length;
    expect([answer(await harness.prompt("Now")), answer(await harness.prompt("Again"))]).toEqual(["b", "b"]);
    expect(await compactions(harness)).toEqual([]);
    replies.a = "a";
    await w.clock.advance(MINUTE);
    await harness.prompt("Later");
    expect(models.requests.slice(before).map(({ model, purpose }) => `${model.id} ${purpose}`)).toEqual([
      "a compaction",
      "b turn",
      "b turn",
      "a compaction",
      "a turn",
    ]);
  });

  test("leaves a summary that was asked for to wait for the first model", async () => {
    const { w, harness, replies } = await grown("b");
    const scheduled = nextEvent(harness, "retry_scheduled");
    unwrap(await harness.accept({ kind: "compaction", operationId: "run" }));
    expect((await driveFor(w, harness, MINUTE)).kind).toBe("suspended");
    expect((await scheduled).error).toContain("p/b: Its window is too small");
    replies.a = "a";
    await driveFor(w, harness, 5 * MINUTE);
    expect((await compactions(harness)).map(({ summary }) => summary)).toEqual(["a"]);
  });

  test.each([
    ["says so", { overflow: true }],
    ["gives no reason", { refused: true }],
  ])("than it declares is shown less until it answers, if it %s", async (_, why) => {
    const b = (request) => (texts(request).join("").length > 8000 ? failing({ status: 400, ...why }) : "b");
    const { harness } = await grown(b, B);
    expect(answer(await harness.prompt("Now"))).toBe("b");
    expect(await compactions(harness)).toEqual([]);
  });

  test("than the prompt is not asked for ever, and the run waits for the first model", async () => {
    const { w, harness, models, replies } = await grown("b");
    unwrap(await harness.accept({ kind: "prompt", ...GO, prompt: filler(3000) }));
    expect((await driveFor(w, harness, 10 * MINUTE)).kind).toBe("suspended");
    expect(asked(models).replaceAll("a", "")).toBe("bbbbb");
    replies.a = "a";
    expect(messageText((await driveFor(w, harness, 10 * MINUTE)).finalMessage)).toBe("a");
    expect(await compactions(harness)).toEqual([]);
  });

  test.each([
    ["much", 19_000, 10, 0],
    ["little", 10, 11_000, 1],
  ])("that reports %s does not change when the lane is compacted", async (_, input, words, expected) => {
    const { w, harness, replies } = await grown({ text: "b", usage: { input } }, B);
    await harness.prompt("Now");
    replies.a = "a";
    await w.clock.advance(MINUTE);
    await harness.prompt(filler(words));
    expect(await compactions(harness)).toHaveLength(expected);
  });
});

describe("after a deploy", () => {
  /** A session whose process died while `b` was answering for `a`. */
  async function interrupted(options) {
    const w = world();
    const { harness } = await w.open(port({ a: BUSY, b: { text: "Half", hang: true } }), {
      fallback: [B],
      ...options,
    });
    const streaming = nextEvent(harness, "message_update");
    harness.prompt(GO).catch(() => {});
    await streaming;
    return w;
  }

  test.each([
    ["dropped the fallback", {}, [A], [], "a"],
    ["has a port without it", { a: BUSY }, [A, C], [B, C], "ac"],
    ["took its price from a capped run", { a: BUSY }, [A, UNPRICED, C], [UNPRICED, C], "ac"],
  ])("that %s, the run goes on", async (_, replies, known, fallback, expected) => {
    const w = await interrupted({ limits: { maxCostUsd: 1 } });
    const { harness, models } = await w.open(port(replies, known), { fallback });
    expect((await driveFor(w, harness, MINUTE)).kind).toBe("completed");
    expect(asked(models)).toBe(expected);
  });

  test("that added a fallback, a run that was waiting takes it", async () => {
    const { w, harness: before } = await accepted({ a: BUSY }, { fallback: [] });
    await driveFor(w, before, MINUTE);
    const { harness } = await w.open(port({ a: BUSY }), { fallback: [B] });
    expect(messageText((await driveFor(w, harness, 2 * MINUTE)).finalMessage)).toBe("b");
  });
});

describe("the option", () => {
  const helper = (more) => subagent({ name: "helper", description: "Helps", systemPrompt: "Help", ...more });

  test.each([
    ["follows the harness", {}, "b"],
    ["has a list of its own", { fallback: [C] }, "c"],
    [
      "has its own model, and so none",
      { model: A },
      "The subagent did not finish: it failed with provider_error.",
    ],
  ])("of a subagent that %s", async (_, profile, expected) => {
    const delegates = { toolCalls: [{ name: "helper", args: { task: "Task" } }] };
    const a = (request) => ({ Go: delegates, Task: NO_QUOTA })[lastText(request)] ?? lastText(request);
    const b = (request) => (lastText(request) === "Task" ? "b" : lastText(request));
    const { harness } = await world().open(port({ a, b }), { fallback: [B], tools: [helper(profile)] });
    expect(answer(await harness.prompt(GO))).toBe(expected);
  });

  test.each([
    ["the agent's", { fallback: [UNPRICED] }],
    ["a subagent's", { tools: [helper({ fallback: [UNPRICED] })] }],
  ])("refuses maxCostUsd if %s fallback has no price", async (_, options) => {
    const [w, models, limits] = [world(), port({}, [A, UNPRICED]), { maxCostUsd: 1 }];
    const refusal = "limits.maxCostUsd cannot work with p/b";
    await expect(w.open(models, { ...options, limits })).rejects.toThrow(refusal);
    const { harness } = await w.open(models, options);
    await expect(harness.prompt({ prompt: "Go", limits }).then(unwrap)).rejects.toThrow(refusal);
    expect(models.requests).toEqual([]);
  });

  test.each([
    [B, "The fallback is not an array"],
    [[B, undefined], "fallback[1] is no model"],
    [["p/b"], "A model needs a provider"],
    [[{ ...A, baseUrl: "http://other.test" }], "Give fallback[0] a provider of its own"],
  ])("refuses %j", async (fallback, message) => {
    await expect(world().open(port({}), { fallback })).rejects.toThrow(message);
  });

  test("names the sources of newer models for one that is unknown, as `model` does", async () => {
    const [w, advice] = [world(), /@earendil-works\/pi-ai.*AI SDK/];
    await expect(w.open(port({}), { fallback: [undefined] })).rejects.toThrow(advice);
    await expect(w.open({ ...port({}), defaultModel: undefined }, { model: undefined })).rejects.toThrow(
      advice,
    );
    const { harness } = await w.open(port({}), { model: model("newer") });
    expect((await harness.prompt(GO)).error.message).toMatch(advice);
    await expect(harness.setModel(undefined)).rejects.toThrow(advice);
  });

  test("asks a model once, however often it is named", async () => {
    const { harness, models } = await world().open(port({ a: NO_QUOTA, b: NO_QUOTA }), {
      fallback: [A, B, B],
    });
    await harness.prompt(GO);
    expect(asked(models)).toBe("ab");
  });
});

test("a crash at any commit loses neither the answer nor a summary, and repeats no tool", async () => {
  const report = await crashAtEveryCommit(
    async ({ run }) => {
      let paid = 0;
      const c = (request) => (request.purpose === "turn" && lastText(request) === "Go" ? calls("pay") : "c");
      const tools = [tool("pay", () => `Paid ${++paid}`)];
      const agent = () => ({ models: port({ a: NO_QUOTA, b: CUT, c }), fallback: [B, C], tools });
      expect(answer(await run(agent(), (harness) => harness.prompt(GO)))).toBe("c");
      const entries = await run(agent(), async (harness) => {
        expect(unwrap(await harness.compact({ operationId: "compact" })).kind).toBe("completed");
        return harness.findEntries({ type: "compaction" });
      });
      expect(entries.map(({ summary }) => summary)).toEqual(["c"]);
      expect(paid).toBeLessThanOrEqual(1);
    },
    { maxCrashes: 1 },
  );
  expect(report.states).toEqual(expect.arrayContaining(["assistant.effect_pending", "summary.ready"]));
});

test("a small fallback that is to continue is shown the last prompt and the answer to go on from", async () => {
  const small = model("b", { contextWindow: 1000 });
  const replies = { a: (request) => `Answer to ${lastText(request)}` };
  const { harness, models } = await world().open(port(replies, [A, small]), { fallback: [small] });
  const prompts = ["first", "second", "third"].map((word) => `${word} `.repeat(300).trim());
  for (const prompt of prompts) unwrap(await harness.prompt(prompt));
  replies.a = BUSY;
  expect(answer(await harness.continue())).toBe("b");
  const shown = models.requests.at(-1).messages.map(messageText);
  expect(shown).toContain(prompts[2]);
  expect(shown).not.toContain(prompts[1]);
  expect(shown.slice(-2)).toEqual([`Answer to ${prompts[2]}`, "(Continue.)"]);
});
