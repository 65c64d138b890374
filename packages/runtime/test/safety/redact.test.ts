import { Readable } from "node:stream";
import { applyEvent } from "@keelson/core";
import { AgentHarness, subagent } from "@keelson/runtime";
import { scriptedModels } from "@keelson/runtime/testing";
import { memoryStore, messageText, Repo, unwrap } from "@keelson/session";
import { describe, expect, test } from "vitest";
import { family, helper, start, wait } from "../background.ts";
import { calls, gate, history, lines, tool, until, world } from "../support.ts";

const SECRET = "4111-secret";
const GONE = "[redacted]";
const image = { type: "image", mimeType: "image/png", data: Buffer.from(SECRET).toString("base64") };
const calling = (name, args, more = {}) => ({ toolCalls: [{ name, args }], ...more });

/** A session whose model gives these replies, and then "ok". Its port refuses what a strict provider would. */
async function site(replies = [], options = {}) {
  const place = world();
  const script = typeof replies === "function" ? replies : (_, index) => replies[index] ?? "ok";
  const { harness, models, session } = await place.open(script, options);
  const records = () => Readable.from(place.repo.export("s")).toArray();
  const stored = async () => JSON.stringify(await records());
  return {
    ...{ place, harness, models, session, stored },
    values: async (namespace) =>
      (await records()).filter((each) => each.namespace === namespace).map(({ value }) => value),
    ask: async (...args) => unwrap(await harness.prompt(...args)),
    /** The oldest entry that holds this text. */
    find: async (text = SECRET) =>
      (await session.scanEntries()).find((entry) => JSON.stringify(entry).includes(text)),
    /** Redacts, and checks that the store, a snapshot and the next request lack the text, and that a repeat does nothing. */
    async erase(entryId, text = SECRET) {
      expect(await stored()).toContain(text);
      const redaction = unwrap(await harness.redact(entryId));
      expect(await stored()).not.toContain(text);
      const before = await stored();
      expect([unwrap(await harness.redact(entryId)), await stored()]).toEqual([redaction, before]);
      expect(JSON.stringify((await harness.watch()).snapshot)).not.toContain(text);
      expect(unwrap(await harness.prompt("Next")).kind).toBe("completed");
      expect(JSON.stringify(models.requests.at(-1).messages)).not.toContain(text);
      return redaction;
    },
  };
}

describe("a message", () => {
  test("loses its content, label and fingerprint, and keeps its place, actor and ids", async () => {
    const { harness, ask, find, erase, values, session } = await site();
    await ask("Before");
    const request = { prompt: `Card ${SECRET}`, images: [image], operationId: "op", actor: "ann" };
    await ask({ ...request, metadata: { note: SECRET } });
    const entry = await find();
    await harness.setLabel(entry.id, `has ${SECRET}`);
    const fingerprint = (await values("keelson.admission")).find(
      ({ operationId }) => operationId === "op",
    ).fingerprint;

    expect(await erase(entry.id)).toEqual({ entryIds: [entry.id], summaries: [] });
    expect(JSON.stringify(await values("keelson.admission"))).not.toContain(fingerprint);
    expect(await session.getEntry(entry.id)).toEqual({
      ...entry,
      metadata: undefined,
      redactedAt: expect.any(Number),
      message: { ...entry.message, content: [{ type: "text", text: GONE }] },
    });
    expect((await ask(request)).runId).toBe("op");
    expect((await history(harness)).filter((line) => line.startsWith("user"))).toEqual([
      "user: Before",
      `user: ${GONE}`,
      "user: Next",
    ]);
  });

  test("that was sent stays a duplicate, for its own actor only", async () => {
    const { harness, erase } = await site();
    const sent = unwrap(await harness.send(SECRET, { id: "m", actor: "ann" }));
    await sent.answer();
    await erase(sent.entryId);
    expect(unwrap(await harness.send(SECRET, { id: "m", actor: "ann" })).duplicate).toBe(true);
    expect((await harness.send(SECRET, { id: "m", actor: "bob" })).error.name).toBe("SendConflict");
  });

  test("takes the failure of its run with it, and the details of what that run recorded", async () => {
    const note = tool("note", (_, call) =>
      call.harness.recordUsage({ input: 1 }, { details: SECRET }).then(() => "Noted"),
    );
    const app = await site([calls("note"), { error: { message: `Cannot take ${SECRET}` } }], {
      tools: [note],
    });
    const { runId } = await app.ask(SECRET);
    await app.harness.recordUsage({ input: 1 }, { details: "other" });
    await app.erase((await app.find()).id);
    expect((await app.harness.getResult(runId)).error).toEqual({ code: "provider_error", message: GONE });
    expect((await app.harness.getUsage()).flatMap(({ details }) => details ?? [])).toEqual(["other"]);
  });

  test("takes its metadata from the runs that inherited it, unless another message came with the same", async () => {
    const clerk = subagent({ name: "clerk", description: "Helps", systemPrompt: "child" });
    const { harness, ask, find, erase } = await site([calling("clerk", { task: "Look" })], {
      tools: [clerk],
    });
    await ask({ prompt: "Mine", metadata: { card: SECRET } });
    unwrap(await harness.continue());
    const [, other] = [
      await ask({ prompt: "One", metadata: { plan: 1 } }),
      await ask({ prompt: "Two", metadata: { plan: 1 } }),
    ];
    await erase((await find()).id);
    await erase((await find("One")).id, "One");
    expect([(await find("Two")).metadata, (await harness.getResult(other.runId)).metadata]).toEqual([
      { plan: 1 },
      { plan: 1 },
    ]);
  });

  test("that is queued is refused, and can be redacted once it is drained or cancelled", async () => {
    const { harness, erase, values, place } = await site([{ hang: true }]);
    await harness.send("Start");
    const queued = unwrap(await harness.send(SECRET, { id: "m" }));
    const delayed = unwrap(await harness.send("Later", { id: "d", notBefore: place.clock.now() + 1e6 }));
    for (const { entryId } of [queued, delayed])
      expect((await harness.redact(entryId)).error.message).toContain("cancelQueued");
    await harness.cancelQueued(delayed.entryId);
    await harness.abort();
    await erase(queued.entryId);
    unwrap(await harness.redact(delayed.entryId));
    expect((await values("keelson.send")).find(({ cancelled }) => cancelled).fingerprint).toBe(GONE);
    for (const [text, id] of [
      [SECRET, "m"],
      ["Later", "d"],
    ])
      expect(unwrap(await harness.send(text, { id })).duplicate).toBe(true);
  });

  test("that a provider refused leaves no hash in the record of that", async () => {
    const place = world();
    const refuses = (request) => JSON.stringify(request.messages).includes(SECRET);
    const { harness, session } = await place.open(scriptedModels(() => "ok", { refuses }));
    const { entryId } = unwrap(await harness.appendMessage(SECRET));
    await harness.appendMessage("Harmless");
    const omissions = async () =>
      (await session.scanEntries()).flatMap(({ adapted = [] }) => adapted.filter(({ key }) => key));
    expect(unwrap(await harness.prompt("Go")).kind).toBe("completed");
    expect(await omissions()).toHaveLength(1);
    unwrap(await harness.redact(entryId));
    expect([await omissions(), unwrap(await harness.prompt("Again")).kind]).toEqual([[], "completed"]);
  });

  test("no longer counts towards the size of the context", async () => {
    const script = (_, index) => (index === 0 ? { text: "ok", usage: { input: 80_000, output: 1 } } : "ok");
    const models = scriptedModels(script, { model: { contextWindow: 100_000, maxTokens: 50_000 } });
    const { harness, session } = await world().open(models);
    const { tipId } = unwrap(await harness.prompt("Long"));
    await harness.prompt("Before");
    unwrap(await harness.redact((await session.scanEntries())[0].id));
    await harness.prompt({ prompt: "After", at: tipId });
    expect(models.requests.map(({ options }) => options.maxTokens < 20_000)).toEqual([false, true, false]);
  });
});

describe("a response", () => {
  test("loses its thinking, signature and arguments, also as they were edited, and its calls keep their results", async () => {
    const reply = calling(
      "pay",
      { card: SECRET },
      { thinking: SECRET, thinkingSignature: SECRET, text: SECRET },
    );
    const { harness, ask, find, erase, models } = await site([reply], {
      tools: [tool("pay", () => "Paid", { approval: true })],
    });
    const [{ invocationId }] = (await ask("Pay")).approvals;
    unwrap(await harness.approve(invocationId, { args: { card: `${SECRET}2` } }));
    await harness.resume();
    await erase((await find()).id);
    expect(lines(models.requests.at(-1).messages).slice(1, 3)).toEqual([
      `assistant: ${GONE}`,
      "toolResult: Paid",
    ]);
  });

  test("takes its run's typed output with it", async () => {
    const { harness, ask, find, erase } = await site([JSON.stringify({ card: SECRET })]);
    const { runId, output } = await ask({ prompt: "Which?", output: { type: "object" } });
    expect(output).toEqual({ card: SECRET });
    await erase((await find()).id);
    expect(messageText((await harness.getResult(runId)).finalMessage)).toBe(GONE);
  });
});

describe("a tool's result", () => {
  test("loses its details, and a repeat of its resolve stays a duplicate", async () => {
    const { harness, ask, erase, values } = await site([calls("ask")], {
      tools: [tool("ask", undefined, { external: true })],
    });
    const [{ invocationId }] = (await ask("Ask")).waits;
    const result = { content: SECRET, details: { card: SECRET } };
    await harness.resolve(invocationId, result);
    await harness.resume();
    await erase(invocationId);
    expect([await values("keelson.resolved"), unwrap(await harness.resolve(invocationId, result))]).toEqual([
      [GONE],
      { duplicate: true },
    ]);
  });

  test("takes with it the fingerprints of the signals that came while it waited", async () => {
    const listen = tool("listen", (_, call) => call.waitFor("pin"), { replay: "safe" });
    const { harness, ask, find, erase, values } = await site([calls("listen")], { tools: [listen] });
    await ask("Listen");
    await harness.signal("pin", SECRET, { id: "a" });
    await harness.resume();
    await harness.signal("other", 1, { id: "b" });
    await erase((await find()).id);
    expect((await values("keelson.signal")).map((each) => each === GONE)).toEqual([true, false]);
    expect(unwrap(await harness.signal("pin", SECRET, { id: "a" })).duplicate).toBe(true);
  });
});

describe("a signal", () => {
  test("is refused while a call may hold it", async () => {
    const both = async (_, call) => `${await call.waitFor("pin")} ${await call.waitFor("go")}`;
    const { harness, ask, stored } = await site([calls("both")], {
      tools: [tool("both", both, { replay: "safe" })],
    });
    await ask("Listen");
    await harness.signal("pin", SECRET, { id: "a" });
    await harness.resume();
    expect((await harness.redact("a")).error.name).toBe("LaneBusy");
    await harness.abort();
    unwrap(await harness.redact("a"));
    expect(await stored()).not.toContain(SECRET);
  });
});

describe("summaries", () => {
  const projectors = { note: ({ data }) => [{ role: "user", content: `Note: ${data.text}`, timestamp: 1 }] };

  test("lose their retained copies, are named, and can be redacted in turn", async () => {
    const { harness, ask, find, erase, session } = await site([
      "ok",
      "ok",
      "First gist",
      "ok",
      "Second gist",
    ]);
    await ask("Old");
    await ask(SECRET, [image]);
    const { id } = await find();
    unwrap(await harness.compact());
    await ask("More");
    unwrap(await harness.compact());
    const summaries = (await session.scanEntries()).filter(({ type }) => type === "compaction");
    expect(JSON.stringify(summaries[0].retainedTail)).toContain(SECRET);

    expect((await erase(id)).summaries).toEqual(summaries.map((summary) => summary.id));
    expect(lines((await session.getEntry(summaries[0].id)).retainedTail)).toEqual([
      `user: ${GONE}`,
      "assistant: ok",
    ]);
    expect((await erase(summaries[0].id, "First gist")).summaries).toEqual([summaries[1].id]);
    await erase(summaries[1].id, "Second gist");
    expect(lines((await session.getEntry(summaries[1].id)).retainedTail)).toEqual([
      "user: More",
      "assistant: ok",
    ]);
    expect(unwrap(await harness.redact(id)).summaries).toEqual([]);
  });

  test("of a branch that was left are named, and those of other branches are not", async () => {
    const { harness, ask, find, erase } = await site(["ok", "ok", "Left gist", "ok", "Clean gist"]);
    const { tipId } = await ask("Root");
    await ask(SECRET);
    const left = unwrap(await harness.navigateTree(tipId, { summarize: true })).tipId;
    await ask({ prompt: "Clean", at: tipId });
    unwrap(await harness.navigateTree(tipId, { summarize: true }));
    expect((await erase((await find()).id)).summaries).toEqual([left]);
    await erase(left, "Left gist");
  });

  test("lose what was projected from a custom entry, whose projector is not called again", async () => {
    const { harness, ask, erase, session } = await site(["ok", "ok", "ok", "Gist"], {
      entryProjectors: projectors,
    });
    await ask("Old");
    await ask("Recent");
    const { entryId } = unwrap(await harness.appendCustomEntry("note", { text: SECRET }));
    await harness.appendMessage({
      role: "assistant",
      content: [{ type: "text", text: "Seen" }],
      api: "a",
      provider: "p",
      model: "m",
      stopReason: "stop",
    });
    const early = await harness.lane("early", { at: (await harness.inspectExecution()).tipId });
    const { tipId } = unwrap(await harness.compact());
    await erase(entryId);
    expect(lines((await session.getEntry(tipId)).retainedTail)).toEqual([`user: ${GONE}`, "assistant: Seen"]);
    expect(unwrap(await early.prompt("Go")).kind).toBe("completed");
  });

  test("keep what was projected from the custom entries beside it", async () => {
    const { harness, ask, find, erase, session } = await site([], {
      entryProjectors: projectors,
      compaction: { keepRecentTokens: 200 },
    });
    await ask("Old ".repeat(1000));
    for (const text of ["Left", SECRET, "Right"]) await harness.appendCustomEntry("note", { text });
    const { tipId } = unwrap(await harness.compact());
    const tail = async () => lines((await session.getEntry(tipId)).retainedTail).slice(-3);
    expect(await tail()).toEqual(["user: Note: Left", `user: Note: ${SECRET}`, "user: Note: Right"]);
    await erase((await find()).id);
    expect(await tail()).toEqual(["user: Note: Left", `user: ${GONE}`, "user: Note: Right"]);
  });
});

describe("a subagent", () => {
  const child = ({ messages }) => (messageText(messages[0]).includes("card") ? "Answer 42" : "Nothing");
  const tasks = (name) => ({
    toolCalls: [`card ${SECRET}`, "Innocent"].map((task) => ({ name, args: { task } })),
  });
  const clerk = subagent({ name: "clerk", description: "Helps", systemPrompt: "child" });
  const holders = async ({ session }, text) =>
    (await session.scanEntries()).filter((entry) => JSON.stringify(entry).includes(text));

  test.each([0, 1])("loses its task and its answer on both lanes, from copy %i", async (which) => {
    const app = await site(family([tasks("clerk"), "Done"], child), { tools: [clerk] });
    await app.ask("Go");
    await app.erase((await holders(app, SECRET))[which].id);
    // Only the response holds both tasks.
    expect((await holders(app, "Innocent")).length).toBe(which === 0 ? 0 : 2);
    const answers = await holders(app, "Answer 42");
    expect((await app.erase(answers[which].id, "Answer 42")).entryIds.toSorted()).toEqual(
      answers.map(({ id }) => id).toSorted(),
    );
    expect(await holders(app, "Nothing")).toHaveLength(2);
  });

  test("takes with its task the signatures of the response that gave it", async () => {
    const signed = ({ message }) => ({
      message: {
        ...message,
        content: message.content.map((block) => ({ ...block, thoughtSignature: "Signed" })),
      },
    });
    const app = await site(family([tasks("clerk"), "Done"], child), { tools: [clerk] });
    app.harness.hooks.on("after_response", (event) =>
      event.message.stopReason === "toolUse" ? signed(event) : undefined,
    );
    await app.ask("Go");
    await app.erase((await holders(app, SECRET))[1].id, "Signed");
  });

  test.each([
    ["a report", "Started"],
    ["a wait", wait],
  ])("in the background loses them in %s too", async (_, second) => {
    const mayEnd = gate();
    const replies = [
      start(`card ${SECRET}`),
      calls("list_subagents"),
      (request) => {
        mayEnd.resolve();
        return second.call ? second(request) : second;
      },
      "Done",
    ];
    const app = await site(
      family(replies, (request) => mayEnd.then(() => child(request))),
      { tools: [helper()] },
    );
    await app.ask("Go");
    await until(async () =>
      expect([
        (await holders(app, "Answer 42")).length,
        (await app.harness.inspectExecution()).operation,
      ]).toEqual([2, null]),
    );
    await app.erase((await app.find()).id);
    await app.erase((await holders(app, "Answer 42"))[1].id, "Answer 42");
    expect(await holders(app, "Started helper")).toHaveLength(1);
  });

  test("that was stopped loses its task in the report that is still queued", async () => {
    const app = await site(
      family([start(SECRET), "Started", "ok"], () => ({ hang: true })),
      { tools: [helper()] },
    );
    await app.ask("Go");
    const { id } = await app.find();
    expect((await app.harness.redact(id)).error).toMatchObject({
      name: "LaneBusy",
      message: expect.stringContaining("helper/"),
    });
    await app.harness.abort();
    expect(JSON.stringify(await app.values("keelson.inbox"))).toContain(SECRET);
    await app.erase(id);
  });
});

describe("lanes", () => {
  test("that share the entry forget it, as their watchers do, and only one that holds it must be idle", async () => {
    const { harness, ask, find, erase, stored, models } = await site(({ messages }) =>
      messageText(messages.at(-1)) === "Hang" ? { hang: true } : "ok",
    );
    const { tipId } = await ask(SECRET);
    const [sharing, apart] = [await harness.lane("sharing", { at: tipId }), await harness.lane("apart")];
    const watch = await sharing.watch();
    let { snapshot } = watch;
    watch.start((event) => (snapshot = applyEvent(snapshot, event)));
    for (const lane of [sharing, apart]) await lane.send("Hang");
    const { id } = await find();
    expect((await harness.redact(id)).error).toMatchObject({
      name: "LaneBusy",
      message: expect.stringContaining("sharing"),
    });
    expect(await stored()).toContain(SECRET);

    await sharing.abort();
    await erase(id);
    await until(() => expect(JSON.stringify(snapshot)).not.toContain(SECRET));
    await sharing.prompt("Again");
    expect(lines(models.requests.at(-1).messages)[0]).toBe(`user: ${GONE}`);
    expect(unwrap(await apart.abort()).kind).toBe("aborted");
  });

  test("that are navigating hold only the branch that they lead to", async () => {
    const { harness, ask, find } = await site();
    const { tipId } = await ask("Root");
    await ask(SECRET);
    const other = await harness.lane("other");
    unwrap(await other.accept({ kind: "navigation", targetId: tipId }));
    unwrap(await harness.redact((await find()).id));
    expect((await harness.redact(tipId)).error.message).toMatch(/"other" is busy.*then redact/);
  });

  test("refuse an unknown entry and a backend that cannot redact, and go on", async () => {
    const { harness } = await site();
    expect([(await harness.redact("none")).error.name, (await harness.redact("")).error.name]).toEqual([
      "EntryNotFound",
      "InvalidInput",
    ]);

    const store = memoryStore();
    const open = async (...args) => Object.assign(await store.open(...args), { replace: undefined });
    const session = await new Repo({ ...store, open }).create();
    const { harness: old } = await AgentHarness.create({ session, models: scriptedModels(["ok"]) });
    const { entryId } = unwrap(await old.appendMessage(SECRET));
    expect((await old.redact(entryId)).error.message).toContain("This backend cannot redact");
    expect(unwrap(await old.prompt("Go")).kind).toBe("completed");
  });
});
