import { aiSdkTools } from "@keelson/ai-sdk";
import { dynamicTool, jsonSchema, tool } from "ai";
import { messageText, unwrap } from "keelson";
import { scriptedModels } from "keelson/testing";
import { describe, expect, test, vi } from "vitest";
import { z } from "zod";
import { z as zod3 } from "zod/v3";
import { OLD_NODE } from "../../../scripts/old-node.mjs";
import { gate } from "../../keelson/test/support.ts";
import { agent, provider } from "./support.ts";

const none = z.object({});

/** A harness whose model calls the tool `it` with the JSON of each prompt. */
function calling(definition, { options, ...more } = {}) {
  const models = scriptedModels(
    ({ messages }) =>
      messages.at(-1).role === "user"
        ? { toolCalls: [{ name: "it", args: JSON.parse(messageText(messages.at(-1))) }] }
        : "Done.",
    { model: { takesFiles: true } },
  );
  return agent({ models, tools: aiSdkTools({ it: definition }, { it: options }), ...more });
}

async function resultOf(harness, args = {}) {
  await harness.ask(JSON.stringify(args));
  return (await harness.findEntries()).find(({ message }) => message.role === "toolResult").message;
}

describe.skipIf(OLD_NODE)("aiSdkTools", () => {
  const json = { type: "object", properties: { n: { type: "number", minimum: 1 } }, required: ["n"] };
  const validate = async (value) =>
    value.n >= 1
      ? { success: true, value: { unit: "m", ...value } }
      : { success: false, error: new Error("Low n") };

  test.each([
    [
      "Zod 4",
      z.object({ n: z.number().min(1), unit: z.string().default("m") }),
      { n: 2, unit: "m" },
      /\/n: Too small/,
    ],
    [
      "Zod 3",
      zod3.object({ n: zod3.number().min(1), unit: zod3.string().default("m") }),
      { n: 2, unit: "m" },
      /\/n: Number must/,
    ],
    ["jsonSchema with validate", jsonSchema(json, { validate }), { n: 2, unit: "m" }, /Low n/],
    ["jsonSchema alone", jsonSchema(json), { n: 2 }, /\/n: 0 is less than 1/],
    ["a lazy schema", () => jsonSchema(json), { n: 2 }, /\/n: 0 is less than 1/],
  ])("%s validates, and fills in its defaults", async (_, inputSchema, parsed, complaint) => {
    const execute = vi.fn((input) => input);
    const harness = await calling(tool({ inputSchema, execute }));
    expect(JSON.parse(messageText(await resultOf(harness, { n: 2 })))).toEqual(parsed);
    expect(messageText(await resultOf(harness, { n: 0 }))).toMatch(complaint);
    expect(execute).toHaveBeenCalledOnce();
  });

  test.each([
    ["42", undefined],
    [42, true],
    [{ content: "a file" }, true],
  ])("the output %j is stored as what it is, a text or a value", async (output, json) => {
    const harness = await calling(tool({ inputSchema: none, execute: () => output }));
    await resultOf(harness);
    const entry = (await harness.findEntries()).find(({ message }) => message.role === "toolResult");
    expect([messageText(entry.message), entry.json]).toEqual([json ? JSON.stringify(output) : output, json]);
  });

  test.each([
    [4, z],
    [3, zod3],
  ])("Zod %i has its slips read, but not text that it understands and turns down", async (_, zod) => {
    const cents = zod.preprocess(
      (sum) => (typeof sum === "string" ? sum * 100 : sum),
      zod.number().max(5000),
    );
    const inputSchema = zod.object({ cents, v: zod.literal(2) });
    const harness = await calling(tool({ inputSchema, execute: (input) => input }));
    expect(messageText(await resultOf(harness, { cents: "20", v: "2" }))).toBe('{"cents":2000,"v":2}');
    expect(messageText(await resultOf(harness, { cents: "60", v: 2 }))).toMatch(/did not run.*5000/);

    const either = zod.object({ pay: zod.union([zod.object({ iban: zod.string() }), inputSchema]) });
    const other = await calling(tool({ inputSchema: either, execute: ({ pay }) => pay }));
    expect(messageText(await resultOf(other, { pay: { cents: "20", v: "2" } }))).toBe('{"cents":2000,"v":2}');
  });

  test("a validate function of one's own does not say what it understood, so no slip is read for it", async () => {
    const validate = ({ sum }) => {
      const cents = typeof sum === "string" ? sum * 100 : sum;
      return cents > 5000
        ? { success: false, error: new Error("Too much.") }
        : { success: true, value: cents };
    };
    const inputSchema = jsonSchema(
      { type: "object", properties: { sum: { type: "integer" } } },
      { validate },
    );
    const harness = await calling(tool({ inputSchema, execute: (cents) => cents }));
    expect(messageText(await resultOf(harness, { sum: "60" }))).toMatch(/did not run.*Too much/);
  });

  test("what execute returns is data, whatever it looks like, and what it throws is an error", async () => {
    const outputs = ["text", undefined, { content: "a page", isError: true, terminate: true }];
    const execute = ({ at }) => (at in outputs ? outputs[at] : Promise.reject(new Error("Broken.")));
    const harness = await calling(dynamicTool({ inputSchema: z.object({ at: z.number() }), execute }));
    const results = [];
    for (const at of [0, 1, 2, 3]) results.push(await resultOf(harness, { at }));
    expect(results.map((result) => [messageText(result), result.isError])).toEqual([
      ["text", false],
      ["null", false],
      [JSON.stringify(outputs[2]), false],
      [expect.stringContaining("Broken."), true],
    ]);
  });

  const text = (text) => ({ type: "text", text });
  const file = (mediaType, data) => ({ type: "file", mediaType, data, filename: "a" });
  test.each([
    [{ type: "text", value: "Short." }, [text("Short.")], false],
    [{ type: "json", value: "quoted" }, [text("quoted")], false],
    [{ type: "error-json", value: { code: 7 } }, [text('{"code":7}')], true],
    [{ type: "execution-denied", reason: "No." }, [text("No.")], true],
    [
      {
        type: "content",
        value: [
          text("See:"),
          file("image/png", { type: "data", data: new Uint8Array([1, 2, 3]) }),
          { type: "image-data", mediaType: "image/gif", data: "AQID" },
          file("application/pdf", { type: "data", data: "AQID" }),
          file("text/plain", { type: "text", text: "Notes" }),
        ],
      },
      [
        text("See:"),
        { type: "image", mimeType: "image/png", data: "AQID" },
        { type: "image", mimeType: "image/gif", data: "AQID" },
        { type: "file", mimeType: "application/pdf", data: "AQID", filename: "a" },
        text("Notes"),
      ],
      false,
    ],
  ])(
    "toModelOutput says what the model sees, and the output is kept in details: %#",
    async (shown, content, isError) => {
      const toModelOutput = vi.fn(async () => shown);
      const harness = await calling(tool({ inputSchema: none, execute: () => ({ rows: 9 }), toModelOutput }));
      const result = await resultOf(harness);
      expect(result).toMatchObject({ content, isError, details: { rows: 9 } });
      expect(toModelOutput).toHaveBeenCalledWith({
        toolCallId: result.toolCallId,
        input: {},
        output: { rows: 9 },
      });
    },
  );

  test("a part of the output that cannot be stored is named, and so is that the tool ran", async () => {
    const value = [file("image/png", { type: "url", url: new URL("http://127.0.0.1/a.png") })];
    const definition = tool({
      inputSchema: none,
      execute() {},
      toModelOutput: () => ({ type: "content", value }),
    });
    expect(messageText(await resultOf(await calling(definition)))).toMatch(/The tool ran.*file url part/);
  });

  test("each value of an async iterable is progress, and the last is the result", async () => {
    const shown = gate();
    async function* execute() {
      yield { done: 1 };
      await shown;
      yield { done: 2 };
    }
    const harness = await calling(tool({ inputSchema: none, execute }));
    const updates = [];
    harness.events.on("tool_update", ({ partialResult }) => {
      updates.push(messageText(partialResult));
      shown.resolve();
    });
    expect(messageText(await resultOf(harness))).toBe('{"done":2}');
    expect(updates[0]).toBe('{"done":1}');
  });

  test("an abort fires abortSignal", async () => {
    const signals = [];
    function execute(_, { abortSignal }) {
      signals.push(abortSignal);
      return new Promise((resolve) => abortSignal.addEventListener("abort", resolve));
    }
    const harness = await calling(tool({ inputSchema: none, execute }));
    const run = harness.ask("{}");
    await vi.waitUntil(() => signals[0], { interval: 1 });
    await harness.abort();
    expect([(await run).kind, signals[0].aborted]).toEqual(["aborted", true]);
  });

  test("execute and its callbacks get the call's id, the messages before its response, and the context", async () => {
    const [execute, onInputStart, onInputAvailable] = [vi.fn(() => "Ran."), vi.fn(), vi.fn()];
    const contextSchema = z.object({ tenant: z.string() });
    const harness = await calling(
      tool({ inputSchema: none, contextSchema, execute, onInputStart, onInputAvailable }),
      {
        toolContext: { tenant: "acme", other: 1 },
      },
    );
    await resultOf(harness);
    const { toolCallId } = await resultOf(harness);
    const given = execute.mock.calls[1][1];
    expect(given).toMatchObject({ toolCallId });
    expect(given.context).toEqual({ tenant: "acme" });
    expect(given.messages).toMatchObject([
      { role: "user", content: [text("{}")] },
      { role: "assistant", content: [{ type: "tool-call", toolName: "it" }] },
      { role: "tool", content: [{ output: { type: "text", value: "Ran." } }] },
      { role: "assistant", content: [text("Done.")] },
      { role: "user" },
    ]);
    expect(onInputStart).toHaveBeenLastCalledWith(given);
    expect(onInputAvailable).toHaveBeenLastCalledWith({ ...given, input: {} });
  });

  test("after a compaction, messages start with its summary", async () => {
    const execute = vi.fn((_, { messages }) => messages.length);
    const models = scriptedModels(({ purpose, messages }) => {
      if (purpose !== "turn") return "So far, nothing.";
      return messages.at(-1).role === "user" ? { toolCalls: [{ name: "it", args: {} }] } : "Done.";
    });
    const harness = await calling(tool({ inputSchema: none, execute }), {
      models,
      compaction: { keepRecentTokens: 1 },
    });
    await resultOf(harness);
    unwrap(await harness.compact());
    await resultOf(harness, { last: true });
    const { messages } = execute.mock.calls[1][1];
    expect(messages[0].content[0].text).toContain("So far, nothing.");
    expect(messages.at(-1).content).toEqual([text('{"last":true}')]);
  });

  test("a context that does not fit its schema runs nothing, and is not shown to the model", async () => {
    const execute = vi.fn();
    const definition = tool({ inputSchema: none, contextSchema: z.object({ tenant: z.string() }), execute });
    const said = messageText(await resultOf(await calling(definition, { toolContext: { key: "made-up" } })));
    expect(said).toMatch(/contextSchema/);
    expect(said).not.toContain("made-up");
    expect(execute).not.toHaveBeenCalled();
  });

  const inputSchema = z.object({ cents: z.number(), key: z.string().default(() => crypto.randomUUID()) });
  const overLimit = async ({ cents }, { context, messages, toolCallId }) =>
    cents > context.limit && messages.length === 1 && toolCallId !== "";
  test.each([
    [{ needsApproval: true }, 1, true],
    [{ needsApproval: false }, 9, false],
    [{ needsApproval: overLimit }, 9, true],
    [{ needsApproval: overLimit }, 1, false],
    [{ options: { approval: true } }, 1, true],
  ])(
    "approval %#: a call waits if it must, and runs as it was shown",
    async ({ needsApproval, options }, cents, waits) => {
      const execute = vi.fn();
      const harness = await calling(tool({ inputSchema, needsApproval, execute }), {
        options,
        toolContext: { limit: 5 },
      });
      const { approvals: [asked] = [] } = await harness.ask(JSON.stringify({ cents }));
      expect([asked !== undefined, execute.mock.calls.length]).toEqual([waits, waits ? 0 : 1]);
      if (!waits) return;
      unwrap(await harness.approve(asked.invocationId));
      expect(unwrap(await harness.resume()).kind).toBe("completed");
      expect(execute.mock.calls.map(([input]) => input)).toEqual([asked.args]);
    },
  );

  test("Keelson's options win over the definition's, and a description may be a function", () => {
    const plain = tool({ description: () => "Made", inputSchema: none, replay: "safe", execute() {} });
    expect(aiSdkTools({ a: plain, b: plain }, { b: { replay: "never", timeoutMs: 5 } })).toMatchObject([
      { name: "a", description: "Made", replay: "safe" },
      { name: "b", replay: "never", timeoutMs: 5 },
    ]);
  });

  const measure = {
    inputSchema: z.object({ unit: z.string().default("cm") }),
    outputSchema: z.object({ content: z.string() }),
  };
  const toModelOutput = ({ input, output }) => ({ type: "text", value: `${output.content} ${input.unit}` });
  test.each([
    ["is data", {}, { content: "5" }, false, /^\{"content":"5"\}$/],
    ["passes toModelOutput", { toModelOutput }, { content: "5" }, false, /^5 cm$/],
    [
      "is held to outputSchema",
      { toModelOutput },
      { content: 5 },
      true,
      /does not fit the tool's outputSchema/,
    ],
    ["may be an error", { toModelOutput }, new Error("No ruler"), true, /^No ruler$/],
  ])("a tool with no execute is external, and its result %s", async (_, more, given, isError, text) => {
    const harness = await calling(tool({ ...measure, ...more }));
    const { waits } = unwrap(await harness.prompt("{}"));
    expect(waits).toEqual([
      { kind: "external", invocationId: expect.any(String), toolName: "it", args: { unit: "cm" } },
    ]);
    unwrap(await harness.resolve(waits[0].invocationId, given));
    expect(unwrap(await harness.resume()).kind).toBe("completed");
    const { message } = await harness.session.getEntry(waits[0].invocationId);
    expect([message.isError, messageText(message)]).toEqual([isError, expect.stringMatching(text)]);
  });

  test("only its options open an external tool to the person who is chatting", async () => {
    const harness = await calling(tool(measure), { options: { external: "client" } });
    expect(unwrap(await harness.prompt("{}")).waits).toMatchObject([{ client: true }]);
  });

  test("what Keelson cannot run is refused at once, by name, with the next step", async () => {
    const { anthropic } = await provider();
    const good = tool({ inputSchema: none, execute() {} });
    for (const [given, pattern] of [
      [[{ ask: tool({ inputSchema: none, onInputAvailable() {} }) }], /ask has no execute.*onInputAvailable/],
      [[{ ask: tool({ inputSchema: none }) }, { ask: { replay: "safe" } }], /ask has no execute.*replay/],
      [[{ good }, { good: { external: true } }], /good has an execute function, so it is not external/],
      [[{ ask: undefined }], /Tool ask has neither/],
      [
        [{ search: anthropic.tools.webSearch_20250305() }],
        /Tool search is a provider's own \(anthropic\.web_search/,
      ],
      [[{ sh: anthropic.tools.bash_20250124({ execute() {} }) }], /Tool sh is a provider's own/],
      [[{ it: { ...good, description: () => "", contextSchema: none } }], /description of tool it depends/],
      [[{ it: { ...good, inputSchema: jsonSchema(Promise.resolve({})) } }], /tool it is a promise/],
      [[{ good }, { goof: { approval: true } }], /options for goof/],
      [[{ good }, { good: { needsApproval: true } }], /"needsApproval" is not an option of tool good/],
      [[good], /tools by name/],
      [[[good]], /tools by name/],
    ])
      expect(() => aiSdkTools(...given)).toThrow(pattern);
  });
});
