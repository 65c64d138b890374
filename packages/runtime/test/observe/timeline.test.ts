import { Readable } from "node:stream";
import { readSubagents, readTimeline } from "@keelson/core/read";
import { defineTool, subagent } from "@keelson/runtime";
import { scriptedModels } from "@keelson/runtime/testing";
import { BACKGROUND_CONTEXT, unwrap } from "@keelson/session";
import { describe, expect, test } from "vitest";
import { BUSY, heldTool } from "../machine/support.ts";
import { calls, tool, until, world } from "../support.ts";

const GO = { prompt: "Go", operationId: "run" };
const DAY_S = 86_400;

/** A world that counts in seconds. Its `spans` are lines of `kind name from-to`, and then the flags that are set. */
function site() {
  const w = world();
  const epoch = w.clock.now();
  const seconds = (at) => (at === undefined ? "" : (at - epoch) / 1000);
  const read = (runId = "run", session = w.harness.session) =>
    readTimeline(session, { runId, now: w.clock.now() }, BACKGROUND_CONTEXT);
  const line = (span) => {
    const { kind, name, startedAt, endedAt, again, decision, by, inPlaceOf } = span;
    const flags = ["recovered", "unknownOutcome", "untimed"].filter((flag) => span[flag]);
    const time = `${seconds(startedAt)}-${seconds(endedAt)}`;
    const words = [kind, kind !== "request" && name, time, again, decision, by, inPlaceOf, ...flags];
    return words.filter(Boolean).join(" ");
  };
  return Object.assign(w, {
    read,
    pass: (count) => w.clock.advance(count * 1000),
    spans: async (...args) => (await read(...args)).spans.map(line),
    stored: async () => JSON.stringify(await Readable.from(w.repo.export("s")).toArray()),
    resume: async () => unwrap(await w.harness.resume()),
  });
}

/** The session as format 1 would have stored it. */
function withoutMarks(session) {
  const isNew = (address) => /^keelson\.(mark|subagent)/.test(address.namespace);
  const own = {
    walkValues: (address, ...rest) => (isNew(address) ? [] : session.walkValues(address, ...rest)),
    getValue: async (address, ...rest) => (isNew(address) ? undefined : session.getValue(address, ...rest)),
  };
  return new Proxy(session, {
    get: (_, name) => own[name] ?? session[name]?.bind?.(session) ?? session[name],
  });
}

const clerk = (tools, more) =>
  subagent({ name: "clerk", description: "-", systemPrompt: "clerk", tools, ...more });
const delegating = (task) => ({ toolCalls: [{ name: "clerk", args: { task } }] });

test("a plain turn stores no mark, and the mark of a late start takes no commit of its own", async () => {
  const startedAfter = async (seconds) => {
    const w = site();
    const look = tool("look", () => w.pass(5).then(() => "Seen"));
    const { harness } = await w.open([calls("look"), "Done"], { tools: [look] });
    unwrap(await harness.accept({ kind: "prompt", ...GO }));
    await w.pass(seconds);
    await w.resume();
    return w;
  };
  const [prompt, late] = [await startedAfter(0), await startedAfter(9)];
  expect(await prompt.spans()).toEqual(["request 0-0", "tool look 0-5", "request 5-5"]);
  expect(await prompt.stored()).not.toMatch(/keelson\.(mark|subagent)/);
  expect(await late.spans()).toContain("downtime 0-9");
  expect(late.commits).toHaveLength(prompt.commits.length);
});

describe("a wait is no part of its call's time", () => {
  test("an approval, a signal and a sleep", async () => {
    const w = site();
    const execute = async (_, call) => {
      await call.waitFor("paid");
      await call.sleep("settle", DAY_S * 1000);
      return "Paid";
    };
    const tools = [tool("pay", execute, { approval: true, replay: "safe" })];
    const { harness } = await w.open([calls("pay"), "Done"], { tools });
    const [{ invocationId }] = unwrap(await harness.prompt(GO)).approvals;
    await w.pass(10);
    expect(await w.spans()).toEqual(["request 0-0", "approval pay 0-"]);
    await harness.approve(invocationId, { by: "Ann" });
    await w.resume();
    await w.pass(20);
    await harness.signal("paid", 1);
    await w.resume();
    await w.pass(DAY_S);
    await w.resume();
    expect(await w.spans()).toEqual([
      "request 0-0",
      "approval pay 0-10 approved Ann",
      "tool pay 10-10",
      "signal paid 10-30",
      "tool pay 30-30 wake",
      "sleep settle 30-86430",
      "tool pay 86430-86430 wake",
      "request 86430-86430",
    ]);
  });

  test("an external call ends at its answer or its timeout, and a late drive is downtime", async () => {
    const w = site();
    const ask = defineTool({
      name: "ask",
      description: "-",
      parameters: { type: "object" },
      external: true,
      timeoutMs: 60_000,
    });
    const { harness } = await w.open([calls("ask", "ask"), "Done"], { tools: [ask] });
    const { waits } = unwrap(await harness.prompt(GO));
    await w.pass(5);
    unwrap(await harness.resolve(waits[0].invocationId, "Yes", { by: "Bo" }));
    await w.resume();
    await w.pass(95);
    await w.resume();
    expect(await w.spans()).toEqual([
      "request 0-0",
      "external ask 0-5 Bo",
      "external ask 0-60 unknownOutcome",
      "downtime 60-100",
      "request 100-100",
    ]);
  });

  test("an abort ends a wait", async () => {
    const w = site();
    const { harness } = await w.open([calls("pay")], { tools: [tool("pay", () => "", { approval: true })] });
    await harness.prompt(GO);
    await w.pass(7);
    await harness.abort();
    expect(await w.spans()).toEqual(["request 0-0", "approval pay 0-7"]);
  });
});

describe("between requests", () => {
  test("a retry waits only until its time", async () => {
    const w = site();
    const error = { ...BUSY.error, retryAfter: { delayMs: 600_000 } };
    const { harness } = await w.open([{ error }, "Done"]);
    await harness.prompt(GO);
    expect(await w.spans()).toEqual(["request 0-0", "retry 0-"]);
    await w.pass(1000);
    await w.resume();
    expect(await w.spans()).toEqual(["request 0-0", "retry 0-600", "downtime 600-1000", "request 1000-1000"]);
  });

  test("a quota's wait is one span, however often the run asks", async () => {
    const w = site();
    const { harness } = await w.open(() => "Done", { quotas: [{ key: "acme", per: "hour", requests: 1 }] });
    await harness.prompt("First");
    const [{ until: freeAt }] = unwrap(await harness.prompt(GO)).waits;
    await w.pass(10);
    await w.resume();
    expect(await w.spans()).toEqual(["quota acme 0-"]);
    await w.clock.advance(freeAt - w.clock.now());
    expect((await w.resume()).kind).toBe("completed");
    expect((await w.read()).spans.map(({ kind }) => kind)).toEqual(["quota", "request"]);
  });

  test("a deferred response is one wait across its polls", async () => {
    const w = site();
    const { harness } = await w.open(
      scriptedModels([{ deferred: "job" }], { polls: [{ deferred: "job" }, "Done"] }),
    );
    await harness.prompt(GO);
    for (const _ of [1, 2]) {
      await w.pass(30);
      await w.resume();
    }
    expect(await w.spans()).toEqual([
      "request 0-0",
      expect.stringMatching(/^deferred \S+ 0-60$/),
      "request 60-60",
    ]);
  });
});

describe("after a crash", () => {
  async function crashed(replay) {
    const w = site();
    const [held, quick] = [heldTool("charge", { replay }), heldTool("look")];
    const { harness } = await w.open([calls("charge", "look")], { tools: [held.tool, quick.tool] });
    harness.prompt(GO).catch(() => {});
    await quick.started;
    await w.pass(2);
    quick.result.resolve("Seen");
    await until(async () => expect(await w.spans()).toContain("tool look 0-2"));
    await w.close();
    await w.pass(598);
    const again = tool("charge", () => w.pass(3).then(() => "Charged"), { replay });
    await w.open(["Done"], { tools: [again, quick.tool] });
    await w.resume();
    return w;
  }

  test("a `never` tool ends at the last sign of life, with its outcome unknown", async () => {
    const w = await crashed("never");
    const spans = [
      "request 0-0",
      "tool charge 0-2 recovered unknownOutcome",
      "tool look 0-2",
      "downtime 2-600 recovered",
      "request 600-600",
    ];
    expect(await w.spans()).toEqual(spans);
    const result = (await w.harness.findEntries()).find(({ message }) => message?.toolName === "charge");
    unwrap(await w.harness.redact(result.id));
    expect(await w.spans()).toEqual(spans);
    expect(await w.spans("run", withoutMarks(w.harness.session))).toEqual(
      expect.arrayContaining(["tool charge 0-0 recovered unknownOutcome", "downtime 0-600 recovered"]),
    );
  });

  test("a `safe` tool is replayed, and format 1 does not know for how long", async () => {
    const w = await crashed("safe");
    expect(await w.spans()).toEqual([
      "request 0-0",
      "tool charge 0-2 recovered",
      "tool look 0-2",
      "downtime 2-600 recovered",
      "tool charge 600-603 replay",
      "request 603-603",
    ]);
    expect(await w.spans("run", withoutMarks(w.harness.session))).toContain(
      "tool charge 603-603 replay untimed",
    );
  });

  test("a request is cut off, and the downtime is apart from the wait for its retry", async () => {
    const w = site();
    const { harness, models } = await w.open([{ text: "Half", hang: true }]);
    harness.prompt(GO).catch(() => {});
    await until(() => expect(models.requests).toHaveLength(1));
    await w.close();
    await w.pass(60);
    await w.open(["Done"]);
    const resumed = w.resume();
    await until(async () => expect(await w.spans()).toContain("retry 60-"));
    await w.pass(5);
    await resumed;
    expect((await w.spans()).slice(0, 2)).toEqual(["request 0-0 recovered", "downtime 0-60 recovered"]);
  });
});

describe("a subagent", () => {
  const script = (child) => (request) => {
    const isFirst = request.messages.length === 1;
    if (request.systemPrompt === "clerk") return isFirst ? child : { text: "Refunded", usage: { input: 9 } };
    return isFirst ? delegating("Refund 4111") : "Done";
  };
  const subagentsOf = (session) =>
    readSubagents(session, { operations: new Map(), now: 0 }, BACKGROUND_CONTEXT);

  test("that waits makes its call wait, and is linked to it for good", async () => {
    const w = site();
    const tools = [clerk([tool("refund", () => "ok", { approval: true })])];
    const { harness, session } = await w.open(script(calls("refund")), { tools });
    const [{ invocationId }] = unwrap(await harness.prompt(GO)).approvals;
    expect((await w.read()).spans[1].subagents).toMatchObject([{ status: "waiting" }]);
    await w.pass(3 * DAY_S);
    await harness.approve(invocationId);
    await w.resume();
    expect(await w.spans()).toEqual([
      "request 0-0",
      "subagent clerk 0-0",
      "child clerk 0-259200",
      "subagent clerk 259200-259200 wake",
      "request 259200-259200",
    ]);
    const span = (await w.read()).spans[1];
    const link = { task: "Refund 4111", status: "completed", invocationId: span.invocationId };
    expect(span.subagents).toMatchObject([{ ...link, parent: { lane: "main", runId: "run" } }]);
    expect(span.tokens).toBe((await w.read(span.subagents[0].runId)).usage.totalTokens);
    expect(await w.spans(span.subagents[0].runId)).toContain("approval refund 0-259200 approved");
    expect(await subagentsOf(withoutMarks(session))).toMatchObject([link]);
    expect(await w.spans("run", withoutMarks(session))).toEqual(await w.spans());

    const fork = await w.repo.fork("s", { id: "copy" });
    expect(await subagentsOf(fork)).toMatchObject([{ ...link, status: "unknown" }]);
    await fork.close();
  });

  test("in the background outlasts its run", async () => {
    const w = site();
    const held = heldTool("refund");
    const { harness } = await w.open(script(calls("refund")), {
      tools: [clerk([held.tool], { background: true })],
    });
    await harness.prompt(GO);
    await held.started;
    expect(await w.spans()).toContain("subagent clerk 0-");
    await w.pass(9);
    held.result.resolve("ok");
    await until(async () => expect(await w.spans()).toContain("subagent clerk 0-9"));
  });

  test("loses its task with a redaction, as do the names of waits that a call made from its arguments", async () => {
    const w = site();
    const wait = tool(
      "wait",
      async ({ card }, call) => `${await call.waitFor(`paid/${card}`, { timeoutMs: 1000 })}`,
      { replay: "safe" },
    );
    const { harness, session } = await w.open(
      script({ toolCalls: [{ name: "wait", args: { card: "card-5500" } }] }),
      { tools: [clerk([wait])] },
    );
    await harness.prompt(GO);
    await w.pass(1);
    await w.resume();
    for (const secret of ["Refund 4111", "card-5500"]) {
      const entry = (await session.scanEntries()).find((each) => JSON.stringify(each).includes(secret));
      unwrap(await harness.redact(entry.id));
      expect(await w.stored()).not.toContain(secret);
    }
    expect(await subagentsOf(session)).toMatchObject([{ task: "[redacted]" }]);
  });
});

test("a summary's failure shows, until a redaction erases what it may quote", async () => {
  const w = site();
  const { harness } = await w.open(["Hi", { error: { message: "Cannot take card-5500" } }]);
  await harness.prompt("My card-5500");
  await harness.compact({ operationId: "shrink" });
  expect((await w.read("shrink")).spans).toMatchObject([{ kind: "summary", error: "Cannot take card-5500" }]);
  unwrap(await harness.redact((await harness.findEntries({ order: "oldestFirst" }))[0].id));
  expect((await w.read("shrink")).spans).toMatchObject([{ error: "[redacted]" }]);
});

test("a redaction erases a summary's instructions, a message's metadata and an error's cause from timelines", async () => {
  const w = site();
  const execute = async (_, call) => {
    await call.sleep(`for ${call.metadata.card}`, 1000);
    throw new Error("fetch failed", { cause: new Error("No route to host-77") });
  };
  const refused = {
    error: { ...BUSY.error, message: "Cannot take name-Okafor", retryAfter: { delayMs: 0 } },
  };
  const { harness } = await w.open([calls("pay"), "Done", refused, "In short"], {
    tools: [tool("pay", execute, { replay: "safe" })],
  });
  await harness.prompt({ ...GO, metadata: { card: "card-5500" } });
  await w.pass(1);
  await w.resume();
  const compacted = harness.compact({ operationId: "shrink", customInstructions: "Keep name-Okafor" });
  await until(async () => expect(await w.spans("shrink")).toContainEqual(expect.stringMatching(/^retry/)));
  await w.pass(60);
  await compacted;
  const [prompt, , result, , summary] = await harness.findEntries({ order: "oldestFirst" });
  const shown = async () => JSON.stringify([await w.read(), await w.read("shrink")]) + (await w.stored());
  for (const [secret, { id }] of [
    ["name-Okafor", summary],
    ["card-5500", prompt],
    ["fetch failed: No route to host-77", result],
  ]) {
    expect(await shown()).toContain(secret);
    unwrap(await harness.redact(id));
    expect(await shown()).not.toContain(secret);
  }
});
