import { validateUIMessages } from "ai";
import { scriptedModels } from "keelson/testing";
import { afterAll, describe, expect, test } from "vitest";
import { z } from "zod";
import { canTestPostgres, startPostgres } from "../../../scripts/postgres.mjs";
import {
  calls,
  clerkWith,
  eventually,
  gate,
  idle,
  openChat,
  paced,
  resyncOnly,
  served,
  tool,
  until,
} from "./support.ts";

const shown = (messages) =>
  messages.map(({ parts }) =>
    parts
      .filter(({ type }) => type !== "step-start" && type !== "data-waiting")
      .map((part) => part.text ?? `${part.type} ${part.output ?? part.errorText ?? part.state}`),
  );
const historyOf = async ({ request }) => (await request("/api/chat/chat%2F1/messages")).json();
const approvalsOf = (chat) => chat.lastMessage.parts.filter(({ state }) => state === "approval-requested");
const settled = (chat, text) =>
  eventually(() =>
    expect([chat.error ?? chat.status, chat.lastMessage.parts.at(-1).text]).toEqual(["ready", text]),
  );
const look = tool("look", ({ at }) => `saw ${at}`);
const refund = tool("refund", () => "refunded", { approval: true });

const postgres = canTestPostgres("the chat route on a cluster") ? await startPostgres() : undefined;
afterAll(() => postgres?.remove());

const CSV = { type: "file", mediaType: "text/csv", filename: "a.csv", url: "data:text/csv;base64,AAAA" };

describe.each([
  ["a host that sends every event", {}],
  ["a host that sends only late snapshots", { wrap: resyncOnly }],
  ...(postgres ? [["a cluster's node that runs nothing", { postgresUrl: postgres.url }]] : []),
])("on %s", (_, options) => {
  const start = (script, agent) => served(script, { ...options, agent: { tools: [look, refund], ...agent } });

  test("a file reaches a model that takes files and is in the history, and is refused by name for any other", async () => {
    const models = scriptedModels(["Read"], { model: { takesFiles: true } });
    const world = await start([], { models });
    await openChat(world).sendMessage({ files: [CSV] });
    expect(models.requests[0].messages[0].content).toEqual([
      { type: "file", mimeType: "text/csv", filename: "a.csv", data: "AAAA" },
    ]);
    expect((await historyOf(world))[0].parts).toEqual([CSV]);
    const refused = openChat(await start([]));
    await refused.sendMessage({ files: [CSV] });
    expect(refused.error.message).toMatch(/takes no files.*a\.csv/);
  });

  test.each([
    [true, CSV],
    [false, { type: "text", text: "[A file part could not be sent.]" }],
  ])(
    "a file whose request failed goes with the next message, if it can (takesFiles: %s)",
    async (takesFiles, sent) => {
      const world = await start([], { models: scriptedModels(["Read"], { model: { takesFiles } }) });
      await openChat(world, [{ id: "lost", role: "user", parts: [CSV] }]).sendMessage({ text: "Well?" });
      expect((await historyOf(world))[0].parts).toEqual([sent, { type: "text", text: "Well?" }]);
    },
  );

  test("a history that is refused is mended with no trace in the chat", async () => {
    const refuses = ({ messages }) => messages.some(({ role }) => role === "toolResult");
    const script = [{ toolCalls: [{ name: "look", args: { at: "a" } }] }, "Seen"];
    const world = await start([], { models: scriptedModels(script, { refuses }) });
    const chat = openChat(world);
    await chat.sendMessage({ text: "Look" });
    const expected = [["Look"], ["tool-look saw a", "Seen"]];
    expect([chat.error, shown(chat.messages), shown(await historyOf(world))]).toEqual([
      undefined,
      expected,
      expected,
    ]);
  });

  test("a conversation with reasoning and tools completes, and the history is the same", async () => {
    const twins = ["a", "b"].map((at) => ({ name: "look", id: "call_0", args: { at } }));
    const world = await start([{ thinking: "Hm", text: ["Let ", "me"], toolCalls: twins }, "Both", "Bye"]);
    const chat = openChat(world);
    expect(await historyOf(world)).toEqual([]);
    await chat.resumeStream();
    await chat.sendMessage({ text: "Look" });
    await chat.sendMessage({ text: "Thanks" });
    expect([chat.status, chat.error]).toEqual(["ready", undefined]);
    const expected = [
      ["Look"],
      ["Hm", "Let me", "tool-look saw a", "tool-look saw b", "Both"],
      ["Thanks"],
      ["Bye"],
    ];
    expect(shown(chat.messages)).toEqual(expected);
    const history = await validateUIMessages({ messages: await historyOf(world) });
    expect(shown(history)).toEqual(expected);
    expect(history[1].id).toBe(chat.messages[1].id);
    expect(world.errors).toEqual([]);
  });

  test("in a long outage a chat is told when the next attempt is, and the run stays open", async () => {
    const busy = { error: { message: "Account 7 is busy", status: 503, retryable: true } };
    const longer = { error: { ...busy.error, retryAfter: { delayMs: 50_000 } } };
    const world = await start([busy, busy, busy, busy, longer]);
    const chat = openChat(world);
    await chat.sendMessage({ text: "Go" });
    const { operation } = await until(world.client, "chat/1", () => true);
    const time = new Date(operation.retry.nextAttemptAt).toISOString();
    const notice = `The model's provider is down or busy. The run is waiting, and tries again at ${time}.`;
    expect(chat.error.message).toBe(notice);
    await chat.sendMessage({ text: "Hello?" });
    expect(chat.error.message).toBe(`The message is queued. ${notice}`);
  });

  test("stopping leaves the run going; the same page and a reloaded one resume it whole", async () => {
    const go = gate();
    const world = await start([
      { text: "First", toolCalls: [{ name: "look", args: { at: "a" } }] },
      { text: paced("One ", go, "two") },
    ]);
    const chat = openChat(world);
    const sent = chat.sendMessage({ text: "Go" });
    await eventually(() => expect(chat.lastMessage.parts.at(-1).text).toBe("One "));
    await chat.stop();
    await sent;
    const reloaded = openChat(world, await historyOf(world));
    const resumed = [chat, reloaded].map((each) => each.resumeStream());
    await eventually(() => expect([chat.status, reloaded.status]).toEqual(["streaming", "streaming"]));
    go.resolve();
    await Promise.all(resumed);
    for (const { messages } of [chat, reloaded])
      expect(shown(messages)).toEqual([["Go"], ["First", "tool-look saw a", "One two"]]);
    expect((await world.request("/api/chat/chat%2F1/stream")).status).toBe(204);
  });

  test("approvals are asked in the chat, also after a reload, and the answer goes on in the same message", async () => {
    const world = await start([calls("refund", "look", "refund"), "Done"]);
    await openChat(world).sendMessage({ text: "Go" });
    const chat = openChat(world, await historyOf(world));
    await chat.resumeStream();
    const [first, second] = approvalsOf(chat).map(({ approval }) => approval.id);
    await chat.addToolApprovalResponse({ id: first, approved: true });
    await chat.addToolApprovalResponse({ id: second, approved: false, reason: "twice" });
    await settled(chat, "Done");
    expect(chat.messages).toHaveLength(2);
    expect(shown(chat.messages)[1].sort()).toEqual([
      "Done",
      "tool-look saw undefined",
      "tool-refund output-denied",
      "tool-refund refunded",
    ]);
    await validateUIMessages({ messages: await historyOf(world) });
  });

  test("a sequential batch asks for one approval after another", async () => {
    const chat = openChat(await start([calls("refund", "refund"), "Done"], { toolExecution: "sequential" }));
    await chat.sendMessage({ text: "Go" });
    for (let count = 0; count < 2; count++) {
      await eventually(() => expect([chat.status, approvalsOf(chat).length]).toEqual(["ready", 1]));
      await chat.addToolApprovalResponse({ id: approvalsOf(chat)[0].approval.id, approved: true });
    }
    await settled(chat, "Done");
    expect(shown(chat.messages)[1]).toEqual(["tool-refund refunded", "tool-refund refunded", "Done"]);
  });

  test("a subagent's approval is asked in its parent's chat", async () => {
    const clerk = clerkWith(refund);
    const script = [
      { toolCalls: [{ name: "clerk", args: { task: "Refund" } }] },
      calls("refund"),
      "Paid",
      "Done",
    ];
    const chat = openChat(await start(script, { tools: [clerk] }));
    await chat.sendMessage({ text: "Go" });
    await chat.addToolApprovalResponse({ id: approvalsOf(chat)[0].approval.id, approved: true });
    await settled(chat, "Done");
    expect(shown(chat.messages)[1].sort()).toEqual(["Done", "tool-clerk Paid", "tool-refund refunded"]);
  });

  test.each(["its own", "a subagent's"])(
    "%s call that a deploy changes is asked about anew",
    async (whose) => {
      const agent = { tools: [] };
      const deploy = (parameters) => {
        const changed = tool("refund", (args) => args, { parameters, approval: true });
        const clerk = clerkWith(changed);
        agent.tools = [changed, clerk];
      };
      deploy(z.object({ cents: z.number().default(500) }));
      const delegating = [
        { toolCalls: [{ name: "clerk", args: { task: "Refund" } }] },
        calls("refund"),
        "Paid",
      ];
      const world = await served([...(whose === "its own" ? [calls("refund")] : delegating), "Done"], {
        agent,
      });
      const chat = openChat(world);
      await chat.sendMessage({ text: "Go" });
      expect(approvalsOf(chat)).toMatchObject([{ input: { cents: 500 } }]);

      deploy(z.object({ amount: z.string().default("full") }));
      await world.host.use("chat/1", (harness) => harness.setTools(agent.tools));
      await chat.addToolApprovalResponse({ id: approvalsOf(chat)[0].approval.id, approved: true });
      await eventually(() =>
        expect([chat.status, approvalsOf(chat).map(({ input }) => input)]).toEqual([
          "ready",
          [{ amount: "full" }],
        ]),
      );
      await chat.addToolApprovalResponse({ id: approvalsOf(chat)[0].approval.id, approved: true });
      await settled(chat, "Done");
      expect(chat.messages[1].parts.filter(({ type }) => type === "tool-refund")).toMatchObject([
        { output: { amount: "full" } },
      ]);
      expect(chat.messages[1].parts.map(({ state }) => state)).not.toContain("approval-responded");
    },
  );

  test("a chat gets a response whole, as after_response leaves it", async () => {
    const world = await served([{ text: paced("Card ", "4242") }]);
    await world.host.use("chat/1", ({ hooks }) =>
      hooks.on("after_response", ({ message }) => ({
        message: { ...message, content: [{ type: "text", text: "Card XXXX" }] },
      })),
    );
    const chat = openChat(world);
    await chat.sendMessage({ text: "Go" });
    expect(shown(chat.messages)).toEqual([["Go"], ["Card XXXX"]]);
    expect(JSON.stringify(chat.messages)).not.toContain("4242");
  });

  test("a message behind an approval says so instead of hanging", async () => {
    const chat = openChat(await start([calls("refund")]));
    await chat.sendMessage({ text: "Go" });
    await chat.sendMessage({ text: "Well?" });
    expect(chat.error.message).toMatch(/queued behind a tool call/);
  });

  test("a message sent during a run gets its own answer, or none if an abort drains it", async () => {
    const go = gate();
    const world = await start([{ text: paced("One", go) }, "Two", { text: "Three", hang: true }]);
    const queued = () => until(world.client, "chat/1", ({ queues }) => queues.followUp.length > 0);
    const chat = openChat(world);
    await world.client.send("chat/1", "First");
    const second = chat.sendMessage({ text: "Second" });
    await queued().then(go.resolve);
    await second;
    await until(world.client, "chat/1", idle);
    await world.client.send("chat/1", "Third");
    const fourth = chat.sendMessage({ text: "Fourth" });
    await queued();
    await world.client.abort("chat/1");
    await fourth;
    expect([chat.status, shown(chat.messages)]).toEqual(["ready", [["Second"], ["Two"], ["Fourth"], []]]);
  });

  test("the text of a failed attempt is marked, and a failed run is an error", async () => {
    const go = gate();
    const cut = { text: paced("Hal", go), error: { message: "Cut", retryable: true } };
    const world = await start([cut, "Whole", { error: { message: "No credit" } }]);
    const chat = openChat(world);
    const sent = chat.sendMessage({ text: "Go" });
    await eventually(() => expect(shown(chat.messages)[1]).toEqual(["Hal"]));
    go.resolve();
    await sent;
    const texts = chat.lastMessage.parts.filter(({ type }) => type === "text");
    expect(texts.map(({ text, providerMetadata }) => [text, providerMetadata])).toEqual([
      ["Hal […]\n\n", { keelson: { discarded: true } }],
      ["Whole", undefined],
    ]);
    expect(shown(await historyOf(world))).toEqual([["Go"], ["Whole"]]);
    await chat.sendMessage({ text: "Again" });
    expect(chat.error.message).toBe("The run failed (provider_error).");
  });

  test("a compaction in mid-run loses no part", async () => {
    const big = { text: "Reading", ...calls("look"), usage: { input: 199_000 } };
    const replies = ["Hello ".repeat(50), big, "After"];
    const script = ({ purpose }) => (purpose === "turn" ? replies.shift() : "Summary");
    const world = await start(script, { compaction: { keepRecentTokens: 1 } });
    const chat = openChat(world);
    await chat.sendMessage({ text: "Hi" });
    await chat.sendMessage({ text: "Go" });
    const { transcript, lastResult } = await until(world.client, "chat/1", idle);
    expect(transcript[0].type).toBe("compaction");
    expect(shown(chat.messages)[3]).toEqual(["Reading", "tool-look saw undefined", "After"]);
    const { spans } = await world.client.timeline("chat/1", lastResult.runId);
    expect(spans.map(({ kind }) => kind)).toContain("summary");
  });
});

test("inline images reach the model; files by URL are refused", async () => {
  const world = await served(["A dot"]);
  const chat = openChat(world);
  const file = (url) => ({ files: [{ type: "file", mediaType: "image/png", url }] });
  await chat.sendMessage(file("data:image/png;base64,AAAA"));
  expect(world.models.requests[0].messages[0].content).toEqual([
    { type: "image", mimeType: "image/png", data: "AAAA" },
  ]);
  await chat.sendMessage(file(`${world.server.url}/icon.svg`));
  expect(chat.error.message).toMatch(/data URLs/);
  expect(world.models.requests).toHaveLength(1);
});

test.skipIf(!postgres)(
  "a cluster's node that runs nothing ends a blocked answer with its cause",
  async () => {
    const tools = [refund];
    const world = await served([calls("refund")], { postgresUrl: postgres.url, agent: { tools } });
    const chat = openChat(world);
    await chat.sendMessage({ text: "Go" });
    await eventually(async () => (await world.repo.open("chat/1")).close());
    tools.pop();
    await chat.addToolApprovalResponse({ id: approvalsOf(chat)[0].approval.id, approved: true });
    await eventually(() => expect(chat.error?.message).toContain("lacks refund"));
  },
);

test("a message whose request failed goes with the next one, and a refused file does not stop the chat", async () => {
  const world = await served(["Both", "Bye"]);
  const chat = openChat(world, [{ id: "lost", role: "user", parts: [{ type: "text", text: "Order 7" }] }]);
  const files = [{ type: "file", mediaType: "application/pdf", url: "data:application/pdf;base64,AAAA" }];
  await chat.sendMessage({ files });
  expect(chat.error.message).toMatch(/only images/);
  await chat.sendMessage({ text: "Refund it" });
  await chat.sendMessage({ text: "Thanks" });
  expect(shown(await historyOf(world))).toEqual([
    ["Order 7", "[A file part could not be sent.]", "Refund it"],
    ["Both"],
    ["Thanks"],
    ["Bye"],
  ]);
});

test("a message that the session has is not sent again with the next one", async () => {
  const world = await served([{ error: { message: "Down" } }, { error: { message: "Down" } }, "Up"]);
  const posted = (id) => ({ id, role: "user", parts: [{ type: "text", text: id }] });
  await world.client.send("chat/1", "Sent", { id: "Sent" });
  await until(world.client, "chat/1", idle);
  await openChat(world, [posted("Sent")]).sendMessage({ text: "Again" });
  await openChat(world, await historyOf(world)).sendMessage({ text: "Reloaded" });
  expect(shown(await historyOf(world))).toEqual([["Sent"], ["Again"], ["Reloaded"], ["Up"]]);
});

test.each([
  [
    "a data part",
    [],
    [
      {
        parts: [
          { type: "text", text: "Hi" },
          { type: "data-order", data: 7 },
        ],
      },
    ],
    /data-order/,
  ],
  ["a system message", [{ id: "s", role: "system", parts: [] }], [{ text: "Hi" }], /system prompt/],
])("a chat request with %s is refused, and stores nothing", async (_, messages, args, why) => {
  const world = await served(["Hello"]);
  const chat = openChat(world, messages);
  await chat.sendMessage(...args);
  expect(chat.error.message).toMatch(why);
  expect(await world.repo.list()).toEqual([]);
});

test("an answer that the output limit cut is marked, live and in the history", async () => {
  const world = await served([{ text: "The first of", stopReason: "length" }]);
  const chat = openChat(world);
  await chat.sendMessage({ text: "Go" });
  for (const messages of [chat.messages, await historyOf(world)])
    expect(messages[1].parts.at(-1).providerMetadata).toEqual({ keelson: { truncated: true } });
  const body = JSON.stringify({ id: "chat/1", messages: chat.messages.slice(0, 1) });
  const replay = await world.request("/api/chat", { method: "POST", body });
  expect(await replay.text()).toContain('"finishReason":"length"');
});

test.each(["audio/webm;codecs=vp8,opus", "text/plain; charset=utf-8"])(
  "a file of type %s is taken",
  async (type) => {
    const models = scriptedModels(["One", "Two"], { model: { takesFiles: true } });
    const world = await served([], { agent: { models } });
    await world.client.send("chat/1", [{ type: "file", mimeType: type, data: "AAAA" }]);
    await until(world.client, "chat/1", idle);
    await openChat(world).sendMessage({
      files: [{ type: "file", mediaType: type, url: `data:${type};base64,AAAA` }],
    });
    expect(models.requests.map(({ messages }) => messages.at(-1).content[0].mimeType)).toEqual([
      type,
      type.split(";")[0],
    ]);
  },
);
