// KeelsonChatTransport under the AI SDK's own chat, over a network that fails.
import { createHandler } from "@keelson/server";
import { hasUnsentAnswers, isUnsent, KeelsonChatTransport, waitsOf } from "@keelson/server/chat";
import { AbstractChat } from "ai";
import { build } from "esbuild";
import { expect, onTestFinished, test, vi } from "vitest";
import { calls, chatState, eventually, gate, idle, paced, served, tool, until } from "./support.ts";

const shown = ({ messages }) =>
  messages.map(({ parts }) =>
    parts
      .flatMap(({ type, text, state }) => (type === "data-waiting" ? [] : (text ?? state ?? type)))
      .join(" "),
  );

function chatOn({ server, headers }, options = {}, id = "chat/1") {
  const state = chatState([]);
  const transport = new KeelsonChatTransport({ api: `${server.url}/api/chat`, headers, ...options });
  const chat = new AbstractChat({ id, state, transport, sendAutomaticallyWhen: hasUnsentAnswers });
  const setMessages = (change) => {
    chat.messages = change(chat.messages);
  };
  const follow = () => onTestFinished(transport.follow({ id, setMessages, resumeStream: chat.resumeStream }));
  return { chat, transport, follow };
}

/** A `fetch` that cuts its connection after so many events, counted over all its answers, once. */
function cutAfter(count) {
  const cutting = async (url, init) => {
    const response = await fetch(url, init);
    async function* events() {
      let rest = "";
      for await (const text of response.body.pipeThrough(new TextDecoderStream())) {
        const whole = (rest + text).split("\n\n");
        rest = whole.pop();
        for (const event of whole.filter((each) => each.startsWith("data:"))) {
          if (count-- === 0) {
            cutting.hasCut = true;
            throw new TypeError("network error");
          }
          yield Buffer.from(`${event}\n\n`);
        }
      }
    }
    return new Response(ReadableStream.from(events()), response);
  };
  return cutting;
}

test("wherever the connection is cut, the answer ends the same and nothing runs twice", async () => {
  const ran = [];
  const tools = ["look", "refund"].map((name) =>
    tool(name, () => void ran.push(name), { approval: name === "refund" }),
  );
  const turns = [
    { thinking: "Hm", text: "Looking", ...calls("look") },
    { text: "Asking", ...calls("refund") },
    "Done",
  ];
  const script = ({ messages }) => turns[messages.filter(({ role }) => role === "assistant").length];
  const world = await served(script, { agent: { tools } });
  let count = 0;
  for (let hasCut = true; hasCut; count++) {
    const fetch = cutAfter(count);
    const { chat } = chatOn(world, { fetch }, `cut-${count}`);
    await chat.sendMessage({ text: "Go" });
    expect(waitsOf(chat.lastMessage), `cut at ${count}`).toMatchObject([{ kind: "approval" }]);
    const { approval } = chat.lastMessage.parts.find(({ state }) => state === "approval-requested");
    await chat.addToolApprovalResponse({ id: approval.id, approved: true });
    const answer =
      "step-start Hm Looking output-available step-start Asking output-available step-start Done";
    await eventually(() =>
      expect([count, chat.error ?? chat.status, shown(chat), waitsOf(chat.lastMessage)]).toEqual([
        count,
        "ready",
        ["Go", answer],
        [],
      ]),
    );
    expect(ran.splice(0)).toEqual(["look", "refund"]);
    hasCut = fetch.hasCut;
  }
  expect(count).toBeGreaterThan(25);
});

test("the text of an attempt that fails is taken back", async () => {
  const seen = gate();
  const { chat } = chatOn(
    await served([{ text: paced("Half", seen), error: { message: "Cut", retryable: true } }, "Whole"]),
  );
  const sent = chat.sendMessage({ text: "Go" });
  await eventually(() => expect(shown(chat)).toEqual(["Go", "step-start Half"]));
  seen.resolve();
  await sent;
  expect(shown(chat)).toEqual(["Go", "step-start Whole"]);
});

test("a post carries only what is new, and runs once though it or its answer is lost", async () => {
  const world = await served(["First", "Second", "Third"]);
  const posts = [];
  const lossy = async (url, init) => {
    const tries = posts.push({ ...JSON.parse(init.body), credentials: init.credentials }) % 3;
    if (tries === 1) throw new TypeError("Failed to fetch");
    const response = await fetch(url, init);
    return tries === 2 ? response.text().then(() => new Response("Bad gateway", { status: 502 })) : response;
  };
  const { chat } = chatOn(world, { fetch: lossy, credentials: () => "include", body: { shop: 7 } });
  await chat.sendMessage({ text: "One" });
  await chat.sendMessage({ text: "Two" });
  await chat.regenerate();
  expect(shown(chat)).toEqual(["One", "step-start First", "Two", "step-start Third"]);
  expect(world.models.requests).toHaveLength(3);
  expect(shown(posts.at(-1))).toEqual(["", "Two"]);
  expect(posts.at(-1)).toMatchObject({ credentials: "include", shop: 7 });
});

test("a stop does not overtake the message before it", async () => {
  const world = await served([{ text: paced(gate()) }]);
  const slow = gate();
  const delayed = async (url, init) => {
    if (url.endsWith("/chat")) await slow;
    return fetch(url, init);
  };
  const { chat, transport } = chatOn(world, { fetch: delayed });
  void chat.sendMessage({ text: "Go" });
  await eventually(() => expect(chat.status).toBe("submitted"));
  const stopped = transport.stop("chat/1");
  await chat.stop();
  slow.resolve();
  await stopped;
  expect((await until(world.client, "chat/1", idle)).lastResult.kind).toBe("aborted");
  await transport.stop("chat/1");
  await transport.stop("unknown");
});

test("an open page forgets a message that is redacted, also one of an earlier turn", async () => {
  const world = await served(["One", "Two"]);
  const { entryId, answer } = (await world.host.send("chat/1", "My secret")).value;
  await answer();
  await (await world.host.send("chat/1", "More")).value.answer();
  const { chat, follow } = chatOn(world);
  follow();
  await eventually(() => expect(shown(chat).join()).toMatch(/My secret.*Two/));
  await world.host.redact("chat/1", entryId);
  await eventually(() => expect(shown(chat).join()).toMatch(/^\[redacted\].*Two/));
});

test("a page makes no request while its run waits, and hears how the run ends", async () => {
  const tools = [tool("pay", (_, call) => call.waitFor("paid"), { replay: "safe" })];
  const world = await served(["Hello", calls("pay"), "Other", { error: { message: "No" } }], {
    agent: { tools },
  });
  const urls = [];
  const { chat, follow } = chatOn(world, { fetch: (url, init) => urls.push(url) && fetch(url, init) });
  follow();
  await chat.sendMessage({ text: "Hi" });
  await eventually(() => expect(urls.at(-1)).toMatch(/changes\?after/));
  await chat.sendMessage({ text: "Pay" });
  await eventually(() => expect(urls.at(-1)).toMatch(/changes\?after/));
  expect(urls.at(-2)).toContain(`messages?from=${chat.messages[0].id}`);

  const countBefore = urls.length;
  await chatOn(world, {}, "other").chat.sendMessage({ text: "Hi" });
  expect(urls).toHaveLength(countBefore);
  await world.client.signal("chat/1", "paid", "Paid");
  await eventually(() => expect(chat.error?.message).toMatch(/The run failed/));
  expect(shown(chat)).toEqual(["Hi", "step-start Hello", "Pay", "step-start output-available"]);
});

test("authorize is asked of following and stopping, and a refused decision can be given again", async () => {
  const world = await served([calls("refund")], {
    agent: { tools: [tool("refund", () => "", { approval: true })] },
  });
  let refused = [];
  const handler = createHandler({
    host: world.host,
    authorize: (_, { action }) => !refused.includes(action),
  });
  const { chat, transport, follow } = chatOn(world, {
    fetch: (url, init) => handler(new Request(url, init)),
  });
  follow();
  await chat.sendMessage({ text: "Go" });
  const asking = structuredClone(chat.messages);
  await chat.addToolApprovalResponse({ id: waitsOf(chat.lastMessage)[0].invocationId, approved: true });
  await eventually(() =>
    expect([chat.error?.status, shown(chat)]).toEqual([403, shown({ messages: asking })]),
  );

  refused = ["send", "abort", "read"];
  await chat.sendMessage({ text: "More" });
  expect(isUnsent(chat.lastMessage)).toBe(true);
  await expect(transport.stop("chat/1")).rejects.toMatchObject({ status: 403 });
  expect((await handler(new Request("http://app.test/api/chat/chat%2F1/changes"))).status).toBe(403);
});

test("a message that is too large does not hold back the next", async () => {
  const world = await served(["Fine"]);
  const handler = createHandler({ host: world.host, authorize: () => true, maxBodyBytes: 100_000 });
  const { chat } = chatOn(world, { fetch: (url, init) => handler(new Request(url, init)) });
  const long = "AAAA".repeat(30_000);
  const file = { type: "file", mediaType: "image/png", url: `data:image/png;base64,${long}` };
  for (const message of [{ text: "Look", files: [file] }, { text: long }]) {
    await chat.sendMessage(message);
    expect(chat.error.status).toBe(413);
  }
  await chat.sendMessage({ text: "Well?" });
  expect(chat.error).toBeUndefined();
  expect(world.models.requests[0].messages[0].content.map(({ text }) => text)).toEqual([
    "[A file part could not be sent.]",
    "Look",
    "[A text part could not be sent.]",
    "Well?",
  ]);
});

test.each([
  ["the page then loads the chat", [], []],
  ["another message gets through first", ["More"], ["More", "step-start Second"]],
])("an edit that never arrived stays on the page when %s", async (_, texts, added) => {
  const world = await served(["First", "Second"]);
  const urls = [];
  let network = gate();
  network.resolve();
  const flaky = async (url, init) => {
    urls.push(url);
    if (init.body?.includes('"messageId"')) throw new TypeError("Failed to fetch");
    if (!init.body) await network;
    return fetch(url, init);
  };
  const { chat, follow } = chatOn(world, { fetch: flaky });
  follow();
  await chat.sendMessage({ text: "Helo" });
  await eventually(() => expect(urls.at(-1)).toMatch(/changes\?after/));
  network = gate();
  void chat.sendMessage({ text: "Hello", messageId: chat.messages[0].id });
  await eventually(() => expect(urls.at(-1)).toMatch(/chat$/));
  await chat.stop();
  await eventually(() => expect(isUnsent(chat.lastMessage)).toBe(true));
  for (const text of texts) await chat.sendMessage({ text });
  network.resolve();
  await eventually(() => expect(shown(chat)).toEqual(["Helo", "step-start First", ...added, "Hello"]));
  expect(isUnsent(chat.lastMessage)).toBe(true);
});

test("an answer goes on at another server when its own closes", async () => {
  const first = await served([{ text: "Draft", hang: true }]);
  let handler = createHandler({ host: first.host, authorize: () => true });
  const { chat } = chatOn(first, { fetch: (url, init) => handler(new Request(url, init)) });
  const sent = chat.sendMessage({ text: "Go" });
  await eventually(() => expect(shown(chat)).toEqual(["Go", "step-start Draft"]));
  await first.close();
  const { host } = await served(["Final"], { repo: first.repo });
  handler = createHandler({ host, authorize: () => true });
  await sent;
  expect([chat.error, shown(chat)]).toEqual([undefined, ["Go", "step-start Final"]]);
});

test("a page is told when the server has been out of reach for a minute", async () => {
  vi.useFakeTimers();
  onTestFinished(() => vi.useRealTimers());
  const down = vi.fn().mockRejectedValue(new TypeError("Failed to fetch"));
  const { chat } = chatOn({ server: { url: "http://app.test" } }, { fetch: down });
  const sent = chat.sendMessage({ text: "Go" });
  await vi.advanceTimersByTimeAsync(55_000);
  expect(chat.status).toBe("submitted");
  await vi.advanceTimersByTimeAsync(10_000);
  await sent;
  expect(chat.error.message).toMatch(/not answered for a minute \(Failed to fetch\)/);
  expect(down.mock.calls.length).toBeLessThan(50);
});

test("what a page imports has nothing of the server's in it", async () => {
  const { metafile } = await build({
    stdin: {
      contents: 'export * from "@keelson/server/chat"; export * from "@keelson/server/react";',
      resolveDir: import.meta.dirname,
    },
    external: ["react", "@ai-sdk/react"],
    platform: "browser",
    bundle: true,
    write: false,
    metafile: true,
  });
  const isOwn = (path) =>
    /^<stdin>$|dist\/(?:chat-client|client)\/|dist\/chat\/(?:answers|protocol)\.js$/.test(path);
  expect(Object.keys(metafile.inputs).filter((path) => !isOwn(path))).toEqual([
    expect.stringContaining("eventsource-parser"),
  ]);
});
