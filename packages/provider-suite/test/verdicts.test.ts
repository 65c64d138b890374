import { describe, expect, test } from "vitest";
import { KEEP_ALIVE } from "../mock/provider.mjs";
import { FORMATS } from "../mock/sources.mjs";
import { agent, eachSource, looking, tool } from "./support.ts";

const half = { text: "Half", toolCalls: [{ name: "look" }] };
const chatError = (code, message) => ({ status: 400, code, message });

eachSource((source) => {
  test.each([
    ["responses", /content.filter/, { ...half, finish: "filtered" }],
    ["responses", /I cannot help/, { refusal: "I cannot help" }],
    [
      "responses",
      /usage policy/,
      chatError("invalid_prompt", "Your prompt was flagged as potentially violating our usage policy."),
    ],
    ["chat", /content.filter/, { ...half, finish: "filtered" }],
    ["chat", /I cannot help/, { refusal: "I cannot help" }],
    [
      "chat",
      /filtered/,
      chatError(
        "content_filter",
        "The response was filtered due to the prompt triggering the content management policy.",
      ),
    ],
    ["anthropic", /refus/, { ...half, finish: "filtered" }],
    ["gemini", /SAFETY/, { ...half, finish: "filtered" }],
    ["gemini", /RECITATION/, { text: "Half", finish: "RECITATION" }],
    ["gemini", /PROHIBITED_CONTENT/, { events: [{ promptFeedback: { blockReason: "PROHIBITED_CONTENT" } }] }],
    [
      "chat",
      /quota/,
      { status: 429, code: "insufficient_quota", message: "You exceeded your current quota." },
    ],
    [
      "anthropic",
      /credit/,
      { status: 400, message: "Your credit balance is too low to access the Anthropic API." },
    ],
  ])("%s fails once with %s, and runs nothing", async (format, reason, reply) => {
    const { tools, ran } = tool("look");
    const { ask, requests } = await agent(source, format, [reply, "Fine"], { tools });
    expect(await ask("Hello")).toMatchObject({ message: expect.stringMatching(reason) });
    expect([requests.length, ran]).toEqual([1, []]);
    expect(await ask("Something else")).toBe("Fine");
  });

  test.each(["MALFORMED_RESPONSE", "MALFORMED_FUNCTION_CALL"])(
    "tries again after Gemini's %s",
    async (finish) => {
      const { tools, ran } = tool("look");
      const { ask, waits } = await agent(source, "gemini", [{ ...half, finish }, "Whole"], { tools });
      expect([await ask("Hello"), waits, ran]).toEqual(["Whole", [1000], []]);
    },
  );

  describe.each(["anthropic", "chat", "responses"])(
    "an error event in the %s format that says nothing",
    (format) => {
      const fault = { error: { type: "e17", message: "E17" } };

      test("is retried while it meets every request", async () => {
        const { ask, waits } = await agent(source, format, [fault, fault, fault, "Fine"]);
        expect([await ask("Hello"), waits.length]).toEqual(["Fine", 3]);
      });

      test("leaves no session stuck if the history is its cause", async () => {
        const rules = [({ messages }) => messages.some(({ role }) => role === "tool") && fault];
        const { ask } = await agent(source, format, looking, {
          tools: tool("look").tools,
          provider: { rules },
        });
        expect(await ask("Look")).toBe("Fine");
      });
    },
  );

  const slowDown = {
    error: {
      code: 429,
      status: "RESOURCE_EXHAUSTED",
      message: "You exceeded your current quota, please check your plan and billing details.",
      details: [{ "@type": "type.googleapis.com/google.rpc.RetryInfo", retryDelay: "17s" }],
    },
  };
  test.each([
    ["gemini", slowDown],
    ["chat", [slowDown]],
  ])("waits for the retryDelay in the body of Gemini's 429, in the %s format", async (format, body) => {
    const { ask, waits } = await agent(source, format, [{ status: 429, body }, "Fine"]);
    expect([await ask("Hello"), waits]).toEqual(["Fine", [17_000]]);
  });

  test("reads Mistral's reasoning, which comes as a list of parts", async () => {
    const chunk = (content, finish_reason = null) => ({
      id: "1",
      choices: [{ index: 0, delta: { content }, finish_reason }],
    });
    const events = [
      chunk([{ type: "thinking", thinking: [{ type: "text", text: "Six sevens." }] }]),
      chunk([{ type: "text", text: "It is " }]),
      chunk("42.", "stop"),
    ];
    const { run } = await agent(source, "chat", [{ events }], {
      model: { provider: "local", id: "magistral" },
    });
    expect((await run("Hello")).finalMessage.content).toMatchObject([
      { type: "thinking", thinking: "Six sevens." },
      { type: "text", text: "It is 42." },
    ]);
  });

  describe.each(FORMATS)("a stream in the %s format", (format) => {
    /** The first answer pauses for this many periods of four minutes, each of which starts with `sign`. */
    async function pausing(periods, sign) {
      const pause = Array(periods)
        .fill([...sign, () => chat.clock.advance(240_000)])
        .flat();
      const chat = await agent(source, format, [{ text: ["", ...pause, "First"] }, "Second"]);
      return chat.ask("Hello");
    }

    test("is left alone while it sends keep-alives", async () =>
      expect(await pausing(14, [KEEP_ALIVE])).toBe("First"));
    test("is cut off when it is silent", async () => expect(await pausing(4, [])).toBe("Second"));
    test("is cut off after an hour of nothing else", async () =>
      expect(await pausing(18, [KEEP_ALIVE])).toBe("Second"));
  });
});
