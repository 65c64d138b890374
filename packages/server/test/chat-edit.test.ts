import { createHandler } from "@keelson/server";
import { AbstractChat, DefaultChatTransport, validateUIMessages } from "ai";
import { messageText, subagent } from "keelson";
import { scriptedModels } from "keelson/testing";
import { afterAll, describe, expect, test } from "vitest";
import { canTestPostgres, startPostgres } from "../../../scripts/postgres.mjs";
import {
  calls,
  chatState,
  eventually,
  external,
  gate,
  idle,
  served,
  tool,
  until,
  waiting,
  withMethods,
} from "./support.ts";

const postgres = canTestPostgres("edits on a cluster") ? await startPostgres() : undefined;
afterAll(() => postgres?.remove());

const texts = (messages) =>
  messages.map(({ parts }) =>
    parts.flatMap(({ type, text }) => (type === "step-start" ? [] : (text ?? type))).join("+"),
  );
const said = (id, text) => ({ id, role: "user", parts: [{ type: "text", text }] });
const DOWN = { error: { message: "Down" } };

/** A shop whose customers get a plain yes. `page` opens a chat, with the history unless it is given messages. */
async function shop(script, { tools = [], models = scriptedModels(script), authorize, ...options } = {}) {
  const refunds = [];
  const refund = tool("refund", () => `Refund ${refunds.push(1)}`, { replay: "safe" });
  const agent = { models, tools: [refund, tool("look", () => "Seen"), ...tools] };
  const world = await served([], { agent, ...options });
  const hooks = { beforeExecute: undefined };
  const execute = async (...args) => {
    await hooks.beforeExecute?.();
    return world.host.execute(...args);
  };
  const handler = createHandler({
    host: withMethods(world.host, { execute }),
    chatReadOnlyTools: ["look"],
    onError: (error) => world.errors.push(error),
    authorize:
      authorize ??
      (({ headers }) => ({ actor: headers.get("user"), mayOperate: headers.get("user") === "staff" })),
  });
  const request = (path, init, user = "ann") =>
    handler(new Request(new URL(path, "http://shop.test"), { ...init, headers: { user } }));
  const history = async (query = "") => (await request(`/api/chat/c/messages${query}`)).json();
  const post = async (body) => {
    const response = await request("/api/chat", {
      method: "POST",
      body: JSON.stringify({ id: "c", ...body }),
    });
    return { status: response.status, text: await response.text() };
  };
  async function page({ user, messages } = {}) {
    const network = { isDown: false };
    const state = chatState(messages ?? (await history()));
    const fetch = (path, init) =>
      network.isDown ? Promise.reject(new Error("Offline")) : request(path, init, user);
    return Object.assign(
      new AbstractChat({ id: "c", state, transport: new DefaultChatTransport({ fetch }) }),
      {
        network,
      },
    );
  }
  /** The page and the store both have these messages. */
  const expectChat = async (chat, expected) =>
    expect([chat.error, texts(chat.messages), texts(await history())]).toEqual([
      undefined,
      expected,
      expected,
    ]);
  const lastAsked = () => models.requests.at(-1).messages.map(messageText);
  return { ...world, models, refunds, hooks, history, post, page, expectChat, lastAsked };
}

describe.each([["a host", {}], ...(postgres ? [["a cluster", { postgresUrl: postgres.url }]] : [])])(
  "on %s",
  (_, options) => {
    test("any turn is edited or answered anew, again and again, before and after a reload", async () => {
      const { page, expectChat, lastAsked, client, errors } = await shop((_, index) => `A${index}`, options);
      const chat = await page();
      await chat.sendMessage({ text: "One" });
      await chat.sendMessage({ text: "Two" });
      await chat.regenerate();
      await expectChat(chat, ["One", "A0", "Two", "A2"]);
      for (const text of ["Too", "To"]) await chat.sendMessage({ text, messageId: chat.messages[2].id });
      await chat.regenerate();
      await expectChat(chat, ["One", "A0", "To", "A5"]);
      expect(lastAsked()).toEqual(["One", "A0", "To"]);

      const reloaded = await page();
      expect(reloaded.messages.map(({ id }) => id)).toEqual(chat.messages.map(({ id }) => id));
      await reloaded.regenerate({ messageId: reloaded.messages[1].id });
      await expectChat(reloaded, ["One", "A6"]);
      await reloaded.sendMessage({ text: "Won", messageId: reloaded.messages[0].id });
      await expectChat(reloaded, ["Won", "A7"]);
      expect(lastAsked()).toEqual(["Won"]);

      const leftId = chat.lastMessage.id.replace("-answer", "");
      await chat.regenerate();
      expect(chat.error.message).toMatch(/LaneMoved.*Load it anew/);
      const left = await client.entry("c", leftId);
      expect(messageText(left.message)).toBe("To");
      expect(errors).toEqual([]);
    });

    test("a request that is repeated runs once, whether beside the first or long after it", async () => {
      const { post, history, models } = await shop((_, index) => `A${index}`, options);
      const requests = [
        { requestId: "1", trigger: "regenerate-message", messages: [said("m", "Never came")] },
        { requestId: "2", trigger: "regenerate-message", messages: [said("m", "Never came")] },
        { requestId: "3", messageId: "m", messages: [said("m", "Edited")] },
        { requestId: "4", messageId: "m", messages: [said("m", "Edited")] },
        { requestId: "5", messageId: "m", messages: [said("m", "Last")] },
      ];
      for (const [index, body] of requests.entries()) {
        const replies = [...(await Promise.all([post(body), post(body)])), await post(body)];
        for (const { text } of replies) expect(text).toContain(`"A${index}"`);
      }
      expect((await post(requests[2])).text).toContain('"A2"');
      expect((await post({ ...requests[4], requestId: undefined })).text).toContain('"A4"');
      for (const body of requests) await post(body);
      expect([models.requests.length, texts(await history())]).toEqual([5, ["Last", "A4"]]);
    });

    test.each(["regenerate", "edit"])(
      "a refund that is paid while a request to %s is judged stays",
      async (how) => {
        const { page, hooks, history, refunds } = await shop(["Hello", calls("refund"), "Paid"], options);
        const chat = await page();
        await chat.sendMessage({ text: "Hi" });
        hooks.beforeExecute = async () => {
          hooks.beforeExecute = undefined;
          await (await page()).sendMessage({ text: "Refund" });
        };
        await (how === "edit"
          ? chat.sendMessage({ text: "Ho", messageId: chat.messages[0].id })
          : chat.regenerate());
        expect(chat.error.message).toContain("LaneMoved");
        expect([texts(await history()), refunds]).toEqual([
          ["Hi", "Hello", "Refund", "tool-refund+Paid"],
          [1],
        ]);
      },
    );

    test("an open answer is followed and not edited, and a stopped one is edited at once", async () => {
      const [started, ended] = [gate(), gate()];
      const look = tool("look", () => {
        started.resolve();
        return ended;
      });
      const models = scriptedModels([calls("look"), "New"]);
      const world = await shop([], { ...options, models, agent: { models, tools: [look] } });
      const chat = await world.page();
      const sent = chat.sendMessage({ text: "Old" });
      await started;
      await chat.stop();
      await sent;
      const again = chat.regenerate();
      await eventually(() => expect(texts(chat.messages)).toEqual(["Old", "tool-look"]));
      await chat.stop();
      await again;
      const edit = () => chat.sendMessage({ text: "Edited", messageId: chat.messages[0].id });
      await edit();
      expect(chat.error.message).toMatch(/LaneBusy.*Stop the answer/);
      await world.client.abort("c");
      await Promise.all([edit(), world.history().then(() => ended.resolve("Seen"))]);
      await world.expectChat(chat, ["Edited", "New"]);
    });
  },
);

test("a customer cannot go back over a refund, but over what came after it; an operator can", async () => {
  const script = [calls("look"), "Found", calls("refund"), "Paid", "Bye", "Ciao", calls("refund"), "Again"];
  const { page, history, refunds, expectChat } = await shop(script);
  const chat = await page();
  for (const text of ["Find", "Refund", "Thanks"]) await chat.sendMessage({ text });
  const before = await history();
  expect([await history(`?from=${before[2].id}`), await history("?from=gone")]).toEqual([
    before.slice(2),
    before,
  ]);
  for (const index of [0, 2]) {
    const [editing, regenerating] = [await page(), await page()];
    await editing.sendMessage({ text: "More", messageId: before[index].id });
    await regenerating.regenerate({ messageId: before[index + 1].id });
    for (const { error } of [editing, regenerating])
      expect(error.message).toMatch(/Forbidden.*a call of refund.*mayOperate.*Send a new message/);
  }
  expect([await history(), refunds]).toEqual([before, [1]]);
  await chat.regenerate();
  expect(texts(chat.messages).at(-1)).toBe("Ciao");
  const staff = await page({ user: "staff" });
  await staff.regenerate({ messageId: before[3].id });
  await expectChat(staff, ["Find", "tool-look+Found", "Refund", "tool-refund+Again"]);
});

test.each([
  ["a read-only tool", "look", undefined],
  ["a tool that does not exist", "missing", undefined],
  ["a call that was denied", "guarded", (client, { invocationId }) => client.deny("c", invocationId)],
  ["a call that was stopped before it ran", "guarded", (client) => client.abort("c")],
  ["a client's tool", "locate", (client, { invocationId }) => client.resolve("c", invocationId, "Here")],
])("a customer can go back over %s", async (_, name, settle) => {
  const tools = [
    tool("guarded", () => "Done", { approval: true }),
    external("locate", { external: "client" }),
  ];
  const { page, client, expectChat } = await shop((_, index) => (index === 0 ? calls(name) : "Fine"), {
    tools,
  });
  await (await page()).sendMessage({ text: "Go" });
  if (settle) await settle(client, (await waiting(client, "c"))[0]);
  await until(client, "c", idle);
  const chat = await page();
  await chat.regenerate();
  await expectChat(chat, ["Go", "Fine"]);
});

const append = (write) => (world) => world.host.use("c", write);
test.each([
  [
    "someone else's message",
    async ({ page }) => (await page({ user: "bob" })).sendMessage({ text: "Me too" }),
  ],
  ["what the application has added", append((harness) => harness.appendCustomEntry("warned", {}))],
  ["a call of crash", async ({ page }) => (await page()).sendMessage({ text: "Crash" })],
])("a customer cannot go back over %s", async (why, add) => {
  const crash = tool("crash", () => Promise.reject(new Error("Half done")));
  const script = ({ messages }) => (messageText(messages.at(-1)) === "Crash" ? calls("crash") : "Fine");
  const world = await shop(script, { tools: [crash] });
  const chat = await world.page();
  await chat.sendMessage({ text: "Hi" });
  await add(world);
  await chat.regenerate();
  expect(chat.error.message).toContain(`go back over ${why}`);
});

test("nobody but an operator edits or regenerates another's turn, and a ban on sending holds for both", async () => {
  let isBanned = false;
  const authorize = ({ headers }, { action }) =>
    !(isBanned && action === "send") && { actor: headers.get("user") };
  const { page, models } = await shop(["Hello"], { authorize });
  await (await page()).sendMessage({ text: "Hi" });
  for (const user of ["bob", "ann"]) {
    isBanned = user === "ann";
    const chat = await page({ user });
    await chat.regenerate();
    expect(chat.error.message).toContain("Forbidden");
    await chat.sendMessage({ text: "Ho", messageId: chat.messages[0].id });
    expect(chat.error.message).toContain("Forbidden");
  }
  expect(models.requests).toHaveLength(1);
});

test("after an error the answer is tried again, and a refund that was paid is not", async () => {
  const { page, expectChat, refunds } = await shop([DOWN, calls("refund"), DOWN, "Paid"]);
  const chat = await page();
  await chat.sendMessage({ text: "Refund" });
  await chat.regenerate();
  expect(chat.error.message).toContain("provider_error");
  await chat.regenerate();
  await expectChat(chat, ["Refund", "tool-refund+Paid"]);
  expect(refunds).toEqual([1]);
});

test("a refund is not paid again because a file that was refused went with its message", async () => {
  const { page, lastAsked } = await shop([calls("refund"), DOWN, "Paid"]);
  const chat = await page({ user: "staff" });
  await chat.sendMessage({
    files: [{ type: "file", mediaType: "text/csv", url: "data:text/csv;base64,AAAA" }],
  });
  await chat.sendMessage({ text: "Refund" });
  await chat.regenerate();
  expect(lastAsked()).toEqual(["[A file part could not be sent.]Refund", "", "Refund 1"]);
});

test.each([
  ["answer", "ask", (client, id) => client.resolve("c", id, "Blue")],
  ["denial", "guarded", (client, id) => client.deny("c", id)],
])("after an error a person's %s stands", async (_, name, reply) => {
  const tools = [tool("guarded", () => "Done", { approval: true }), external("ask", { external: "client" })];
  const { page, client, expectChat } = await shop([calls(name), DOWN, "Fine"], { tools });
  await (await page()).sendMessage({ text: "Go" });
  await reply(client, (await waiting(client, "c"))[0].invocationId);
  await until(client, "c", idle);
  const chat = await page();
  await chat.regenerate();
  await expectChat(chat, ["Go", `tool-${name}+Fine`]);
});

test("a turn that the application began is no part of the answer before it", async () => {
  const { page, host, request } = await shop(["Hello", calls("refund"), DOWN]);
  await (await page()).sendMessage({ text: "Hi" });
  await (await host.send("c", "Refund", { actor: "ann" })).value.answer();
  const chat = await page();
  const messageId = chat.messages[1].id;
  const replay = await (await request(`/api/chat/c/stream?answer=${messageId}`)).text();
  expect(replay.match(/Hello|refund|failed|"stop"/g)).toEqual(["Hello", '"stop"']);
  await chat.regenerate({ messageId });
  expect(chat.error.message).toContain("go back over a call of refund");
});

test("what a hook adds to a run does not make it another turn", async () => {
  const { page, host, refunds } = await shop([calls("refund"), DOWN, "Paid"]);
  const messages = [{ role: "user", content: "It is Monday.", timestamp: 0 }];
  await host.use("c", ({ hooks }) => hooks.on("before_run", () => ({ messages })));
  const chat = await page();
  await chat.sendMessage({ text: "Refund" });
  await chat.regenerate();
  expect([chat.error, texts(chat.messages), refunds]).toEqual([
    undefined,
    ["Refund", "tool-refund+Paid"],
    [1],
  ]);
});

test("the answer to a background subagent's report is regenerated, and the report stays", async () => {
  const reported = gate();
  const clerk = subagent({ name: "clerk", description: "Checks", systemPrompt: "Clerk", background: true });
  const replies = [
    { toolCalls: [{ name: "clerk", args: { task: "Check" } }] },
    "Started",
    "Heard",
    "Noted",
    "Bye",
  ];
  const script = ({ systemPrompt }) => (systemPrompt === "Clerk" ? reported : replies.shift());
  const { page, client, history, expectChat, post } = await shop(script, { tools: [clerk] });
  await (await page()).sendMessage({ text: "Go" });
  reported.resolve("Checked");
  await eventually(async () => expect(texts(await history()).at(-1)).toBe("Heard"));
  await until(client, "c", idle);
  const chat = await page();
  await chat.regenerate();
  await expectChat(chat, ["Go", "tool-clerk+Started", "Noted"]);
  await chat.sendMessage({ text: "Thanks" });
  const stray = await post({ trigger: "regenerate-message", messages: chat.messages });
  expect(stray).toMatchObject({ status: 400, text: expect.stringContaining("no message to answer again") });
});

test("a message or an edit whose request was lost is stored by the next try", async () => {
  const { page, expectChat, history, lastAsked } = await shop((_, index) => `A${index}`);
  const chat = await page();
  const offline = async (message) => {
    chat.network.isDown = true;
    await chat.sendMessage(message);
    chat.network.isDown = false;
  };
  await offline({ text: "One" });
  await chat.regenerate();
  await offline({ text: "Won", messageId: chat.messages[0].id });
  await chat.regenerate();
  await expectChat(chat, ["Won", "A1"]);

  await offline({ text: "Lost" });
  await chat.sendMessage({ text: "Two" });
  await chat.regenerate();
  await chat.sendMessage({ text: "Too", messageId: chat.messages[3].id });
  expect(texts(await history())).toEqual(["Won", "A1", "Lost+Too", "A4"]);
  await chat.sendMessage({ text: "Found", messageId: chat.messages[2].id });
  await expectChat(chat, ["Won", "A1", "Found", "A5"]);
  expect(lastAsked()).toEqual(["Won", "A1", "Found"]);
});

test("a message that was sent from elsewhere, or that the history has cut, is answered anew as it is stored", async () => {
  const models = scriptedModels(() => "Fine", { check: false, model: { contextWindow: 10 ** 8 } });
  const { host, page, lastAsked } = await shop([], { models });
  const long = "x".repeat(2000);
  for (const text of [long, "y".repeat(4_500_000), "z".repeat(4_500_000)])
    await (await host.send("c", text, { actor: "ann" })).value.answer();
  const chat = await page();
  expect(chat.messages[0].parts[0].text).toContain("Left out");
  await chat.regenerate({ messageId: chat.messages[0].id });
  expect([chat.error, lastAsked()]).toEqual([undefined, [long]]);
});

test("a message behind an approval is in the history as queued, and is sent anew after an abort", async () => {
  const tools = [tool("guarded", () => "Done", { approval: true })];
  const { page, client, history } = await shop([{ text: "Wait", ...calls("guarded") }, "Here"], { tools });
  const chat = await page();
  await chat.sendMessage({ text: "Go" });
  await chat.sendMessage({ text: "Well?", metadata: { n: 2 } });
  const { id } = chat.messages[2];
  const messages = await validateUIMessages({ messages: await history() });
  expect(texts(messages)).toEqual(["Go", "Well?", "Wait"]);
  expect(messages[1]).toMatchObject({
    id,
    metadata: { n: 2 },
    parts: [{ providerMetadata: { keelson: { queued: true } } }],
  });
  await chat.sendMessage({ text: "Well!", messageId: id });
  expect(chat.error.message).toContain("LaneBusy");
  await client.abort("c");
  await chat.regenerate();
  expect([chat.error, texts(await history()).slice(2)]).toEqual([undefined, ["Well!", "Here"]]);
});

test("files stay with a message that is answered anew, and an edit can take them away", async () => {
  const { page, history, models, expectChat } = await shop((_, index) => `A${index}`);
  const image = {
    type: "file",
    mediaType: "image/png",
    url: "data:image/png;base64,AAAA",
    filename: "dot.png",
  };
  await (await page()).sendMessage({ text: "See", files: [image] });
  const chat = await page();
  await chat.regenerate();
  expect(models.requests[1].messages).toEqual(models.requests[0].messages);
  expect((await history())[0].parts[0]).toEqual(image);
  await chat.sendMessage({ text: "See", messageId: chat.messages[0].id });
  await expectChat(chat, ["See", "A2"]);
});

test("a page's metadata is kept for the page alone, and the body's other fields are for authorize", async () => {
  const seen = [];
  const tools = [tool("who", (_, call) => String(seen.push([call.actor, call.metadata])))];
  const authorize = async (request, { action }) => ({
    actor: "ann",
    ...(action === "send" && { metadata: { plan: "free", locale: (await request.clone().json()).locale } }),
  });
  const { page, history, models, host, client } = await shop([calls("who"), "Hello"], { tools, authorize });
  const chat = await page();
  const body = { locale: "fr", actor: "staff", metadata: { plan: "gold" } };
  await chat.sendMessage({ text: "Hi", metadata: { plan: "platinum" } }, { body });
  expect(seen).toEqual([["ann", { plan: "free", locale: "fr" }]]);
  expect((await history())[0].metadata).toEqual({ plan: "platinum" });
  expect(JSON.stringify(models.requests)).not.toMatch(/platinum|gold/);

  const { entries } = await client.entries("c");
  await host.redact("c", entries.at(-1).id);
  expect(JSON.stringify([await history(), await client.entries("c")])).not.toContain("platinum");
});

test("metadata that is too large or too deep is refused, and does not stop the chat", async () => {
  const { page, history, errors, request } = await shop(["Hello"]);
  const chat = await page();
  await chat.sendMessage({ text: "Big", metadata: "é".repeat(4096) });
  expect([chat.error.message, await history()]).toEqual([expect.stringContaining("over 8 KiB"), []]);
  const deep = "[".repeat(100_000) + "]".repeat(100_000);
  const body = JSON.stringify({ id: "c", messages: [{ ...said("m", "Deep"), metadata: 0 }] }).replace(
    ":0",
    `:${deep}`,
  );
  expect((await request("/api/chat", { method: "POST", body })).status).toBe(400);
  await chat.sendMessage({ text: "Small" });
  expect([texts(await history()), errors]).toEqual([["Big+Small", "Hello"], []]);
});
