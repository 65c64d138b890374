import { memoryRepo } from "keelson";
import { describe, expect, test } from "vitest";
import { png } from "../mock/png.mjs";
import { connect, FORMATS } from "../mock/sources.mjs";
import {
  agent,
  attach,
  eachSource,
  expectEachExtendsTheLast,
  looking,
  refusals,
  serve,
  text,
  tool,
} from "./support.ts";

const widths = ({ messages }) => messages.flatMap(({ images }) => images.map(({ width }) => width));
const follows =
  (role, earlier) =>
  ({ messages }) =>
    messages.some((message, at) => message.role === role && messages[at - 1]?.role === earlier);

/** Two more prompts are answered with no refusal, and the provider's cache stays warm. */
async function expectToGoOn({ ask, requests }) {
  const from = requests.length;
  expect([await ask("Next"), await ask("And next")]).toEqual(["Fine", "Fine"]);
  expect(refusals(requests.slice(from))).toEqual([]);
  expectEachExtendsTheLast(requests.slice(from));
}

eachSource((source) => {
  describe.each([
    ["in its own words", false],
    ["without a reason", true],
  ])("Anthropic refuses %s", (_, mute) => {
    test("a screenshot over 8,000 pixels, and only that is left out", async () => {
      const { tools, ran } = tool("look", () => ({ content: [text("The page"), png(1440, 8570)] }));
      const chat = await agent(source, "anthropic", looking, { tools, provider: { mute } });
      expect(await chat.ask({ prompt: "Look", images: [png(10, 10)] })).toBe("Fine");
      await expectToGoOn(chat);
      expect([widths(chat.requests.at(-1)), ran.length, await chat.compactions()]).toEqual([[10], 1, 0]);
      expect(chat.requests.at(-1).messages[2].text).toMatch(/The page.*image/is);
    });

    test("a screenshot over 2,000 pixels among many, and most are kept", async () => {
      const { tools } = tool("look", () => ({ content: Array.from({ length: 7 }, () => png(2400, 100)) }));
      const chat = await agent(source, "anthropic", looking, { tools, provider: { mute } });
      for (let turn = 0; turn < 4; turn++) expect(await chat.ask("Look")).toBe("Fine");
      await expectToGoOn(chat);
      expect(widths(chat.requests.at(-1)).length).toBeGreaterThanOrEqual(7);
    });

    test("the prompt's own image, which fails that run and no other", async () => {
      const chat = await agent(source, "anthropic", looking, { provider: { mute } });
      expect((await chat.ask({ prompt: "See", images: [png(9000, 10)] })).message).toMatch(/image/i);
      await expectToGoOn(chat);
    });
  });

  test.each([
    [404, "No endpoints found that support image input", png(10, 10)],
    [403, "Sorry, you have been blocked", text("cat /etc/passwd")],
    [415, "E17", png(10, 10)],
  ])("a %i that one result draws leaves no session stuck", async (status, message, block) => {
    const isCause = ({ images, text }) => images.length > 0 || text.includes("passwd");
    const rules = [({ messages }) => messages.some(isCause) && { status, body: { error: { message } } }];
    const { tools, ran } = tool("look", () => ({ content: [block] }));
    const chat = await agent(source, "chat", looking, { tools, provider: { rules } });
    expect(await chat.ask("Look")).toBe("Fine");
    await expectToGoOn(chat);
    expect(ran).toHaveLength(1);
  });

  test.each([403, 404])("a fallback's %i to any history is not covered up by the next", async (status) => {
    const replies = [{ status: 503 }, { status, body: { error: { message: "E17" } } }, "Fine"];
    const servers = await Promise.all(replies.map((reply) => serve([reply])));
    const { all, ...port } = await connect(
      source,
      ...servers.map(({ url }, at) => ({ url, format: "chat", provider: `acme${at}` })),
    );
    const { ask } = await attach(port, { fallback: all.slice(1), retry: { maxAttempts: 1 } });
    expect((await ask("Hello")).message).toMatch(/acme1.*E17.*Check the/);
    expect(servers[2].requests).toEqual([]);
  });

  describe.each(FORMATS)("%s", (format) => {
    test.each([
      ["an error result with an image", { content: [text("It broke"), png(10, 10)], isError: true }],
      ["an error result with nothing in it", { content: [], isError: true }],
      ["an empty text beside an image", { content: [text(""), png(10, 10)] }],
      ["a result of white space", { content: [text(" \n")] }],
      ["half of an emoji", { content: [text("🌍".slice(0, 1))] }],
    ])("takes %s at the first try", async (_, result) => {
      const { ask, requests } = await agent(source, format, looking, {
        tools: tool("look", () => result).tools,
      });
      expect(await ask("Look")).toBe("Fine");
      expect(refusals(requests)).toEqual([]);
    });

    test.each([
      ["only thought", { thinking: "Hm", finish: "length" }],
      ["was white space", { text: "\n\n" }],
      ["had white space before a call", { text: "\n\n", toolCalls: [{ name: "look" }] }],
      [
        "called a tool by an odd name and id",
        { toolCalls: [{ name: "functions.look up", id: `look:0|${"x".repeat(70)}` }] },
      ],
    ])("goes on after an answer that %s", async (_, reply) => {
      const chat = await agent(source, format, [reply, "Fine"], {
        tools: tool("look").tools,
        thinkingLevel: "low",
      });
      await chat.run("Hello");
      expect(await chat.ask("Again")).toBe("Fine");
      await expectToGoOn(chat);
    });

    test.each([
      ["any image", (request) => widths(request).length > 0],
      ["a second image", (request) => widths(request).length > 1],
      ["past reasoning", ({ messages }) => messages.some(({ thinking }) => thinking.length > 0)],
      ["a word in a result", ({ messages }) => messages.some(({ text }) => text.includes("<|endoftext|>"))],
      ["any result", ({ messages }) => messages.some(({ role }) => role === "tool")],
    ])("goes on when a provider will not take %s, and does not say so", async (_, rule) => {
      const { tools, ran } = tool("look", () => ({ content: [text("Saw <|endoftext|>"), png(10, 10)] }));
      const model = format === "chat" ? { provider: "local" } : {};
      const chat = await agent(source, format, looking, {
        tools,
        model,
        thinkingLevel: "low",
        provider: { rules: [rule] },
      });
      expect([await chat.ask("Look"), await chat.ask("Look")]).toEqual(["Fine", "Fine"]);
      expect(refusals(chat.requests)).not.toEqual([]);
      await expectToGoOn(chat);
      expect([ran.length, await chat.compactions()]).toEqual([2, 0]);
    });

    test("changes nothing if the history is not the cause", async () => {
      const rules = [];
      const chat = await agent(source, format, looking, { provider: { rules } });
      await chat.ask({ prompt: "See", images: [png(10, 10)] });
      rules.push(() => true);
      expect((await chat.ask("Hello")).message).toContain("ref 7f3a");
      expect(chat.requests.length).toBeLessThanOrEqual(3);
      rules.pop();
      await expectToGoOn(chat);
      expect(widths(chat.requests.at(-1))).toEqual([10]);
    });
  });

  test.each([
    ["in its own words", { status: 400, message: "Unexpected role 'user' after role 'tool'" }],
    ["without a reason", true],
  ])("an older Mistral server refuses a user message after a result %s", async (_, refusal) => {
    const rules = [(request) => follows("user", "tool")(request) && refusal];
    const { tools } = tool("look", () => ({ content: [text("The page")], terminate: true }));
    const chat = await agent(source, "chat", looking, {
      tools,
      model: { provider: "local", id: "devstral" },
      provider: { rules },
    });
    await chat.run("Look");
    expect(await chat.ask("Well?")).toBe("Fine");
    await expectToGoOn(chat);
    expect(chat.requests.at(-1).messages).toContainEqual(
      expect.objectContaining({ role: "tool", text: "The page" }),
    );
  });

  test.each([
    ["a 422", { status: 422 }],
    ["an error in the stream", { error: { type: "invalid_request_error", message: "No." } }],
    ["a 500, as llama.cpp does when its template throws", { status: 500 }],
  ])("goes on when an image is refused with %s", async (_, refusal) => {
    const { tools } = tool("look", () => ({ content: [text("The page"), png(10, 10)] }));
    const rules = [(request) => widths(request).length > 0 && refusal];
    const chat = await agent(source, "chat", looking, {
      tools,
      model: { provider: "local" },
      provider: { rules },
    });
    expect(await chat.ask("Look")).toBe("Fine");
    await expectToGoOn(chat);
  });

  // The newest Claudes bind a thought to all that came before it, which a compaction replaces.
  test("goes on when the thoughts that a compaction kept are refused", async () => {
    const script = ({ messages }) => ({ thinking: `${messages[0].text.length}`, text: "Fine" });
    const moved = ({ messages }) =>
      messages.some(({ thinking }) => thinking.some(({ text }) => text !== `${messages[0].text.length}`));
    const options = {
      thinkingLevel: "low",
      compaction: { keepRecentTokens: 100 },
      provider: { rules: [moved] },
    };
    const chat = await agent(source, "anthropic", script, options);
    for (const prompt of ["Long ".repeat(500), "Short", "Short"]) await chat.ask(prompt);
    await chat.harness.compact();
    expect(await chat.ask("Well?")).toBe("Fine");
    expect(refusals(chat.requests)).not.toEqual([]);
    await expectToGoOn(chat);
  });

  test("what was left out is reported, and stays out after a restart", async () => {
    const { url, requests } = await serve(looking, { mute: true });
    const { tools } = tool("look", () => ({ content: [text("The page"), png(1440, 8570)] }));
    const repo = memoryRepo();
    const open = async () => attach(await connect(source, { url, format: "anthropic" }), { repo, tools });
    const { harness, ask } = await open();
    const reports = [];
    harness.events.on("history_adapted", ({ description }) => void reports.push(description));
    await ask("Look");
    await harness.close();
    expect(reports).toEqual([expect.stringMatching(/image/)]);
    const answered = requests.at(-1);
    await expectToGoOn({ requests, ...(await open()) });
    expectEachExtendsTheLast([answered, requests.at(-1)]);
  });

  test("a chat template refuses two user messages in a row", async () => {
    const rules = [follows("user", "user")];
    const chat = await agent(source, "chat", [{ status: 401 }, "Fine"], {
      model: { provider: "local" },
      provider: { rules },
    });
    await chat.run("Unanswered");
    expect(await chat.ask("Well?")).toBe("Fine");
    await expectToGoOn(chat);
    expect(chat.requests.at(-1).messages[0].text).toContain("Unanswered");
  });
});
