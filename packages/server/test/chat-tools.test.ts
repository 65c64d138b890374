import { once } from "node:events";
import { serve } from "@hono/node-server";
import { createHandler } from "@keelson/server";
import { editedApproval, hasUnsentAnswers, KeelsonChatTransport } from "@keelson/server/chat";
import * as v7 from "ai";
import * as v6 from "ai-v6";
import { messageText, subagent } from "keelson";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { z } from "zod";
import {
  calls,
  chatState,
  clerkWith,
  DAY,
  eventually,
  external,
  gate,
  idle,
  resyncOnly,
  served,
  tool,
  until,
  waiting,
} from "./support.ts";

const id = "ticket";
const calling = (...each) => ({ toolCalls: each.map(([name, args]) => ({ name, args })) });
const locate = external("locate", { external: "client" });
const ask = external("ask", { external: "client" });
const look = tool("look", () => "Seen");

function refunding(execute = ({ cents }) => ({ paid: cents })) {
  const parameters = z.object({ cents: z.number().positive(), note: z.string().default("none") });
  const spy = vi.fn(execute);
  const paid = () => spy.mock.calls.map(([{ cents }]) => cents);
  return { refund: tool("refund", spy, { approval: true, parameters }), paid };
}

/** Whoever signs in may decide on up to 100 cents, and Bob only watches. */
function upTo100(request, { call }) {
  const actor = request.headers.get("user");
  return { actor, mayDecide: actor !== "bob" && call?.args.cents <= 100 };
}

const plain = (sdk) => (options) => new sdk.DefaultChatTransport(options);
const ours = (options) => new KeelsonChatTransport(options);

/** An application with its own `authorize`, beside an operator's server on the same host. */
async function application(script, tools, { sdk = v7, transport = plain(sdk), wrap = (host) => host } = {}) {
  const world = await served(script, { agent: { tools } });
  const authorize = vi.fn(upTo100);
  const handler = createHandler({ host: wrap(world.host), authorize });
  const listener = serve({ fetch: handler, hostname: "127.0.0.1", port: 0, overrideGlobalObjects: false });
  await once(listener, "listening");
  onTestFinished(() => listener.close().closeAllConnections());
  const api = `http://127.0.0.1:${listener.address().port}/api/chat`;

  /** A page as it loads. It answers `locate` by itself. */
  async function load({ user = "ann", located = { output: { city: "Oslo" } }, ...options } = {}) {
    const headers = { user };
    const messages = await (await fetch(`${api}/${id}/messages`, { headers })).json();
    if (messages.length > 0) await sdk.validateUIMessages({ messages });
    const state = chatState(messages);
    const [ran, posts] = [[], []];
    const counting = (url, init) => {
      if (init.body) posts.push(init.body);
      return fetch(url, init);
    };
    const chat = new sdk.AbstractChat({
      id,
      state,
      transport: transport({ api, headers, fetch: counting }),
      sendAutomaticallyWhen: hasUnsentAnswers,
      onToolCall({ toolCall: { toolName, toolCallId } }) {
        ran.push(toolName);
        if (toolName === "locate") void chat.addToolOutput({ toolCallId, ...located });
      },
      ...options,
    });
    await chat.resumeStream();
    const parts = () =>
      chat.lastMessage.parts.filter(({ type }) => type.startsWith("tool-") || type === "text");
    const lineOf = ({ type, text, output, errorText, state }) =>
      text ?? `${type.slice(5)} ${errorText ?? JSON.stringify(output) ?? state}`;
    const part = (name, index = 0) => parts().filter(({ type }) => type === `tool-${name}`)[index];
    return {
      chat,
      ran,
      posts,
      part,
      info: (name, index) => part(name, index).callProviderMetadata.keelson,
      shows: (status, ...lines) =>
        eventually(() => expect([chat.status, ...parts().map(lineOf)]).toEqual([status, ...lines])),
      say: (text = "Go") => chat.sendMessage({ text }),
      answer: (name, output) => chat.addToolOutput({ toolCallId: part(name).toolCallId, output }),
      decide: (approved, index) =>
        chat.addToolApprovalResponse({ id: part("refund", index).approval.id, approved }),
      edit: (input) => chat.addToolApprovalResponse(editedApproval(part("refund").approval.id, input)),
    };
  }
  const post = (body) =>
    fetch(api, { method: "POST", headers: { user: "ann", "content-type": "application/json" }, body });
  const results = () =>
    world.models.requests
      .at(-1)
      .messages.flatMap((each) => (each.role === "toolResult" ? messageText(each) : []));
  return { ...world, load, post, results, authorize };
}

describe.each([
  ["AI SDK 7", {}],
  ["AI SDK 6", { sdk: v6 }],
  ["Keelson's transport", { transport: ours }],
  ["a host that sends only late snapshots", { wrap: resyncOnly }],
])("with %s", (_, setUp) => {
  const start = (script, tools) => application(script, tools, setUp);

  test("a client's tool, a question and an approval of one turn are each posted once, across a reload", async () => {
    const { refund, paid } = refunding();
    const turn = calling(["look"], ["ask"], ["locate"], ["refund", { cents: 50 }]);
    const app = await start([turn, "Done"], [look, ask, locate, refund]);
    const first = await app.load();
    await first.say();
    const open = [
      'look "Seen"',
      "ask input-available",
      'locate {"city":"Oslo"}',
      "refund approval-requested",
    ];
    await first.shows("ready", ...open);
    expect([first.ran, first.posts.length]).toEqual([["ask", "locate"], 2]);

    const page = await app.load();
    await page.shows("ready", open[0], open[2], open[1], open[3]);
    await page.answer("ask", "42");
    await eventually(() => expect(page.info("ask").answeredBy).toBe("ann"));
    await page.decide(true);
    const ended = ['look "Seen"', 'locate {"city":"Oslo"}', 'ask "42"', 'refund {"paid":50}', "Done"];
    await page.shows("ready", ...ended);
    expect([page.ran, page.posts.length, paid()]).toEqual([["ask"], 2, [50]]);
    expect(app.results()).toEqual(["Seen", "42", '{"city":"Oslo"}', '{"paid":50}']);

    for (const body of [first.posts[1], ...page.posts])
      expect(await (await app.post(body)).text()).toContain("Done");
    expect([paid(), app.models.requests.length]).toEqual([[50], 2]);
    const later = await app.load();
    expect([later.ran, later.posts, later.info("refund").decidedBy]).toEqual([[], [], "ann"]);
    for (const name of ["ask", "locate", "refund"]) {
      const { input, output, callProviderMetadata } = page.part(name);
      expect(later.part(name)).toMatchObject({ input, output, callProviderMetadata });
    }
  });

  test("a client's tool that needs approval runs only after it, and may fail", async () => {
    const guarded = external("locate", { external: "client", approval: true });
    const app = await start([calling(["locate", { cents: 1 }]), "Done"], [guarded]);
    const page = await app.load({ located: { state: "output-error", errorText: "No signal" } });
    await page.say();
    expect(page.ran).toEqual([]);
    await page.chat.addToolApprovalResponse({ id: page.part("locate").approval.id, approved: true });
    await page.shows("ready", "locate No signal", "Done");
    expect(page.ran).toEqual(["locate"]);
    expect(app.models.requests[1].messages.at(-1)).toMatchObject({ isError: true });
  });

  test("an edit that is refused can be corrected, and the part shows what runs while it does", async () => {
    const finish = gate();
    const { refund, paid } = refunding(({ cents }) => finish.then(() => ({ paid: cents })));
    const page = await (await start([calling(["refund", { cents: 50 }]), "Done"], [refund])).load();
    await page.say();
    for (const [input, why] of [
      [{ cents: -1 }, /do not fit tool refund/],
      [undefined, /The edit is not JSON/],
      [null, /args/],
      [{ cents: 500 }, /these args, which needs mayDecide/],
    ]) {
      await page.edit(input);
      await eventually(() => expect(page.chat.error?.message).toMatch(why));
      await page.shows("error", "refund approval-requested");
      expect(page.info("refund")).toMatchObject({ mayDecide: true, refused: page.chat.error.message });
    }
    await page.edit({ cents: 20 });
    await page.shows("streaming", "refund input-available");
    finish.resolve();
    await page.shows("ready", 'refund {"paid":20}', "Done");
    expect([paid(), page.part("refund").input]).toEqual([[20], { cents: 20, note: "none" }]);
    expect(page.info("refund")).toEqual({
      invocationId: expect.any(String),
      decision: "approved",
      decidedBy: "ann",
    });
  });

  test("answers that lose to someone else's show what stands", async () => {
    const { refund, paid } = refunding();
    const turn = calling(["refund", { cents: 1 }], ["refund", { cents: 2 }], ["ask"]);
    const app = await start([turn, "Done"], [refund, ask]);
    const page = await app.load({ sendAutomaticallyWhen: undefined });
    await page.say();
    const [one, two, question] = (await waiting(app.client, id)).map(({ invocationId }) => invocationId);
    await app.host.approve(id, one, { by: "kim", args: { cents: 9 } });
    await app.host.deny(id, two, { by: "kim", reason: "Twice" });
    await app.host.resolve(id, question, "Red", { by: "kim" });
    await Promise.all([page.decide(false, 0), page.decide(true, 1), page.answer("ask", "Blue")]);
    await page.chat.sendMessage();
    await page.shows("ready", 'refund {"paid":9}', "refund output-denied", 'ask "Red"', "Done");
    expect([page.info("refund", 0), page.info("refund", 1), page.info("ask")]).toMatchObject([
      { decision: "approved", decidedBy: "kim" },
      { decision: "denied", decidedBy: "kim", reason: "Twice" },
      { answeredBy: "kim" },
    ]);
    const verdicts = [0, 1].map((index) => page.part("refund", index).approval.approved);
    expect([paid(), page.part("refund").input.cents, verdicts]).toEqual([[9], 9, [undefined, undefined]]);
  });

  test("a subagent's questions are answered one by one, beside a call that goes on sleeping", async () => {
    const { refund } = refunding();
    const clerk = subagent({
      name: "clerk",
      description: "Refunds",
      systemPrompt: "Go.",
      tools: [refund, ask],
    });
    const nap = tool("nap", (_, call) => call.sleep("long", DAY), { replay: "safe" });
    const script = [
      calling(["nap"], ["clerk", { task: "Go" }]),
      calling(["ask"], ["refund", { cents: 50 }]),
      "Paid",
    ];
    const page = await (await start(script, [nap, clerk])).load();
    await page.say();
    const going = ["nap input-available", "clerk input-available"];
    await page.shows("ready", ...going, "ask input-available", "refund approval-requested");
    expect(page.info("ask").lane).toMatch(/^clerk\//);
    await page.edit({ cents: 20 });
    await page.shows("ready", ...going, "ask input-available", 'refund {"paid":20}');
    await page.answer("ask", true);
    await page.shows("ready", going[0], 'clerk "Paid"', "ask true", 'refund {"paid":20}');
    expect([page.ran, page.posts.length, page.part("refund").input.cents]).toEqual([["ask"], 3, 20]);
  });

  test.each([
    ["has ended", "Started", ["Started"]],
    ["waits", calls("nap"), ["nap input-available"]],
  ])("a background subagent is answered while the chat's own run %s", async (_, next, own) => {
    const { refund, paid } = refunding();
    const tools = [refund, locate];
    const clerk = subagent({
      name: "clerk",
      description: "Refunds",
      systemPrompt: "Clerk",
      tools,
      background: true,
    });
    const nap = tool("nap", (_, call) => call.sleep("long", DAY), { replay: "safe" });
    const replies = {
      child: [calling(["refund", { cents: 50 }], ["locate"]), "Paid"],
      parent: [calling(["clerk", { task: "Go" }]), next, "Heard"],
    };
    const script = ({ systemPrompt }) => replies[systemPrompt === "Clerk" ? "child" : "parent"].shift();
    const app = await start(script, [clerk, nap]);
    await (await app.load()).say();
    await eventually(async () => expect((await app.client.waits({ prefix: id })).waits).toHaveLength(2));

    const page = await app.load();
    const before = own[0] === "Started" ? [] : [expect.stringMatching(/^clerk /), ...own];
    await page.shows("ready", ...before, "refund approval-requested", 'locate {"city":"Oslo"}');
    await page.edit({ cents: 20 });
    await page.shows("ready", ...before, 'refund {"paid":20}', 'locate {"city":"Oslo"}');
    expect([paid(), page.ran, page.posts.length]).toEqual([[20], ["locate"], 2]);
    await eventually(() => expect(replies.child).toEqual([]));
  });
});

test.each([
  ["7", v7],
  ["6", v6],
])("the predicates of AI SDK %s post a client's output once", async (_, sdk) => {
  const app = await application([calls("locate", "look"), calls("locate"), "Done"], [locate, look], { sdk });
  const page = await app.load({ sendAutomaticallyWhen: sdk.lastAssistantMessageIsCompleteWithToolCalls });
  await page.say();
  await page.shows("ready", 'look "Seen"', 'locate {"city":"Oslo"}', 'locate {"city":"Oslo"}', "Done");
  expect(page.posts).toHaveLength(3);
});

test("a decision on a subagent's call that has been stopped is void, and is posted once", async () => {
  const { refund, paid } = refunding();
  const script = [calling(["clerk", { task: "Go" }]), calling(["refund", { cents: 50 }])];
  const app = await application(script, [clerkWith(refund)]);
  const page = await app.load();
  await page.say();
  await app.client.abort(id);
  await until(app.client, id, idle);
  await page.decide(true);
  await page.shows("ready", expect.stringMatching(/^clerk The /), expect.stringContaining("withdrawn"));
  expect([paid(), page.posts.length]).toEqual([[], 2]);
});

test("a page with an answer that it cannot post goes on after its session is deleted", async () => {
  const app = await application([calls("ask"), "Hello"], [ask]);
  const page = await app.load({ sendAutomaticallyWhen: undefined });
  await page.say();
  await page.answer("ask", "Blue");
  await app.host.delete(id);
  await page.say();
  await page.shows("ready", "Hello");
});

describe("rights", () => {
  test("a page knows which calls it may answer, and one refusal loses no other answer", async () => {
    const { refund, paid } = refunding();
    const turn = calling(["refund", { cents: 500 }], ["refund", { cents: 50 }], ["ask"]);
    const app = await application([turn, "Done"], [refund, ask]);
    const page = await app.load({ sendAutomaticallyWhen: undefined });
    await page.say();
    const rights = (each) =>
      [each.info("refund", 0), each.info("refund", 1), each.info("ask")].map(({ mayDecide }) => mayDecide);
    const watcher = await app.load({ user: "bob" });
    expect([rights(page), rights(watcher), watcher.ran]).toEqual([
      [false, true, true],
      [false, false, false],
      [],
    ]);
    const given = () =>
      app.authorize.mock.calls.flatMap(([, { action, call, preview }]) =>
        call && !preview ? `${action} ${call.toolName} ${call.args.cents}` : [],
      );
    expect(given()).toEqual([]);

    await watcher.answer("ask", "Mine");
    await eventually(() => expect(watcher.chat.error?.message).toContain("another actor's call"));
    app.authorize.mockClear();
    await Promise.all([page.decide(false, 0), page.decide(true, 1), page.answer("ask", "Red")]);
    await page.chat.sendMessage();
    await page.shows("ready", "refund approval-requested", 'refund {"paid":50}', 'ask "Red"');
    expect(given()).toEqual([
      "deny refund 500",
      "approve refund 50",
      "resolve ask undefined",
      "send ask undefined",
    ]);
    expect([paid(), page.info("refund").refused]).toEqual([[50], expect.stringContaining("needs mayDecide")]);
    expect(hasUnsentAnswers(page.chat)).toBe(false);
  });

  test("an output for a tool that is not a client's is never taken, whatever its part claims", async () => {
    const { refund, paid } = refunding();
    const app = await application(
      [calling(["vet", { cents: 1 }], ["refund", { cents: 1 }])],
      [external("vet"), refund],
    );
    const page = await app.load();
    await page.say();
    const waits = await waiting(app.client, id);
    const parts = waits.map(({ toolName, invocationId }) => ({
      ...page.part(toolName),
      state: "output-available",
      output: "Forged",
      providerExecuted: false,
      callProviderMetadata: { keelson: { invocationId, asks: "result" } },
    }));
    const response = await app.post(JSON.stringify({ id, messages: [{ ...page.chat.lastMessage, parts }] }));
    expect(await response.text()).not.toContain("Forged");
    expect([paid(), await waiting(app.client, id)]).toEqual([[], waits]);
  });

  test("an output that is refused is handed back without running the tool again, and another is taken", async () => {
    const app = await application([calls("locate"), "Done"], [locate]);
    const page = await app.load({ located: { output: { content: "Here", terminate: true } } });
    await page.say();
    await page.shows("error", "locate input-available");
    expect([page.ran, page.info("locate").refused]).toEqual([
      ["locate"],
      expect.stringContaining("terminate"),
    ]);
    await page.answer("locate", null);
    await page.shows("ready", "locate null", "Done");
  });

  test("a message with no answer in it is refused, so that no page posts it for ever", async () => {
    const page = await (await application([calls("look"), "Done"], [look])).load({
      sendAutomaticallyWhen: () => true,
    });
    await page.say();
    expect([page.posts.length, page.chat.error.message]).toEqual([
      2,
      expect.stringContaining("new decision"),
    ]);
  });
});

describe("outputs", () => {
  /** What a page gets for each thing that a tool returns, which must be the same live, in a replay and in the history. */
  async function outputsOf(returned, afterTool) {
    const give = tool("give", ({ index }) => returned[index]);
    const turn = calling(...returned.map((_, index) => ["give", { index }]));
    const app = await application([turn, calls("ask"), "Done"], [give, ask]);
    if (afterTool) await app.host.use(id, ({ hooks }) => hooks.on("after_tool", afterTool));
    const live = await app.load();
    await live.say();
    const replay = await app.load();
    await live.answer("ask", "Yes");
    await until(app.client, id, idle);
    const [first, ...others] = [live, replay, await app.load()].map((page) =>
      returned
        .map((_, index) => page.part("give", index))
        .map(({ output, errorText }) => errorText ?? output),
    );
    expect(others).toEqual([first, first]);
    return first;
  }

  test("a value comes as that value, and a text as that text", async () => {
    const values = [42, "42", null, false, '{"a":1}', { a: [1] }, [], { content: "x", json: true }];
    const results = [
      { content: "[1]", details: { secret: 1 } },
      { content: "[1]", json: true },
    ];
    expect(await outputsOf([...values, ...results])).toEqual([...values, "[1]", [1]]);
  });

  test("a value that the AI SDK would refuse to parse comes as its text", async () => {
    const texts = ['{"a":{"__proto__":1}}', '{"constructor":{"prototype":1}}'];
    expect(await outputsOf(texts.map((text) => JSON.parse(text)))).toEqual(texts);
  });

  test("a page gets only what after_tool leaves", async () => {
    const answers = [
      () => undefined,
      (result) => ({ ...result, details: 1 }),
      (result) => ({ ...result, content: "7" }),
      () => ({ content: '{"card":"XXXX"}', json: true }),
      () => ({ content: "masked", json: true }),
      () => Promise.reject(new Error("4242")),
    ];
    const card = { card: "4242" };
    const withheld = expect.stringMatching(/^[^4]*withheld[^4]*$/);
    expect(
      await outputsOf(
        answers.map(() => card),
        ({ args, result }) => answers[args.index]?.(result),
      ),
    ).toEqual([card, card, "7", { card: "XXXX" }, withheld, withheld]);
  });

  test("in a long history an older value is cut as a text is", async () => {
    const give = tool("give", () => ({ text: "x".repeat(5 * 2 ** 20) }));
    const app = await application([calls("give", "give", "give"), "Done"], [give]);
    await app.client.send(id, "Go");
    await until(app.client, id, idle, { tail: 1 });
    const page = await app.load();
    expect(page.part("give", 0).output).toMatch(/^\{"text":"x{991}… \[Left out/);
    expect(page.part("give", 2).output.text).toHaveLength(5 * 2 ** 20);
  });

  test("a subagent's typed output is a value", async () => {
    const counter = subagent({
      name: "counter",
      description: "Counts",
      systemPrompt: "Count.",
      output: z.object({ n: z.number() }),
    });
    const page = await (
      await application([calling(["counter", { task: "Go" }]), '{"n":3}', "Done"], [counter])
    ).load();
    await page.say();
    await page.shows("ready", 'counter {"n":3}', "Done");
  });
});
