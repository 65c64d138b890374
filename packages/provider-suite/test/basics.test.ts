import { messageText } from "keelson";
import { describe, expect, test } from "vitest";
import { png } from "../mock/png.mjs";
import { API_KEY, FORMATS } from "../mock/sources.mjs";
import {
  agent,
  eachSource,
  eventually,
  expectEachExtendsTheLast,
  looking,
  never,
  refusals,
  text,
  tool,
} from "./support.ts";

const CITY = { type: "object", properties: { city: { type: "string" } }, required: ["city"] };

eachSource((source) =>
  describe.each(FORMATS)("%s", (format) => {
    test("answers, given the key and the system prompt", async () => {
      const reply = { text: "Grüße, 世界 🌍", chunkChars: 2 };
      const { ask, requests } = await agent(source, format, [reply], { systemPrompt: "Be brief." });
      expect(await ask("Hello")).toBe(reply.text);
      expect(requests).toMatchObject([{ system: "Be brief.", messages: [{ role: "user", text: "Hello" }] }]);
      expect(JSON.stringify(requests[0].headers)).toContain(API_KEY);
    });

    test("thinks over several turns, and each request extends the last", async () => {
      const script = (request, index) => ({ ...looking(request), thinking: `Thought ${index}` });
      // OpenAI's own chat models show no reasoning.
      const model = format === "chat" ? { provider: "local" } : {};
      const { ask, requests } = await agent(source, format, script, {
        model,
        tools: tool("look").tools,
        thinkingLevel: "medium",
      });
      for (const prompt of ["Look", "Hello", "Look"]) expect(await ask(prompt)).toBe("Fine");
      expect(refusals(requests)).toEqual([]);
      const thoughts = requests.at(-1).messages.flatMap(({ thinking }) => thinking.map(({ text }) => text));
      expect(thoughts).toEqual(["Thought 0", "Thought 1", "Thought 2", "Thought 3"]);
      expectEachExtendsTheLast(requests);
    });

    test("runs parallel calls, and returns each result to its call", async () => {
      const { tools } = tool("weather", ({ city }) => `Rain in ${city}`, CITY);
      const toolCalls = ["Oslo", "Köln"].map((city) => ({ name: "weather", arguments: { city } }));
      const { ask, requests } = await agent(source, format, [{ toolCalls, chunkChars: 3 }, "Wet"], { tools });
      expect(await ask("Weather?")).toBe("Wet");
      expect(requests[0].tools).toMatchObject([{ name: "weather", parameters: { required: ["city"] } }]);
      const [, asked, ...results] = requests[1].messages;
      expect(results.map(({ toolCallId, text }) => [toolCallId, text])).toEqual(
        asked.toolCalls.map((call) => [call.id, `Rain in ${call.arguments.city}`]),
      );
      expect(results).toHaveLength(2);
    });

    test("sends the images of a prompt and of a result", async () => {
      const { tools } = tool("look", () => ({ content: [text("A page"), png(30, 40)] }));
      const { ask, requests } = await agent(source, format, looking, { tools });
      expect(await ask({ prompt: "Look", images: [png(10, 20)] })).toBe("Fine");
      expect(requests[1].messages.flatMap(({ images }) => images.map(({ width }) => width))).toEqual([
        10, 30,
      ]);
      expect(refusals(requests)).toEqual([]);
    });

    test("a file is sent, or else refused by name with no request", async () => {
      const file = {
        type: "file",
        mimeType: "application/pdf",
        filename: "bill.pdf",
        data: btoa("%PDF-1.7"),
      };
      const { harness, requests } = await agent(source, format, ["Fine"]);
      const { error } = await harness.prompt({ role: "user", content: [text("Read"), file], timestamp: 0 });
      const sent = requests.map(({ messages }) => messages[0].files);
      if (source === "ai-sdk") expect(sent).toEqual([[{ mimeType: file.mimeType, data: file.data }]]);
      else expect([error.message, sent]).toEqual([expect.stringContaining("bill.pdf"), []]);
    });

    test("no session id reaches the provider", async () => {
      const keys = [];
      for (const sessionId of ["заказ-7", `tenant-${"x".repeat(66)}`]) {
        const { ask, requests } = await agent(source, format, ["Fine"], { sessionId });
        expect([await ask("Hello"), await ask("Again")]).toEqual(["Fine", "Fine"]);
        expect(JSON.stringify(requests.map(({ body, headers }) => [body, headers]))).not.toMatch(
          /заказ|%D0|tenant-/,
        );
        keys.push(...requests.map(({ body }) => body.prompt_cache_key));
      }
      // Each session still has a cache key of its own.
      if (format === "responses") expect(keys.map((key) => keys.indexOf(key))).toEqual([0, 0, 2, 2]);
    });

    test("keeps an answer that the output limit cut", async () => {
      const { run, requests } = await agent(source, format, [{ text: "Half", finish: "length" }], {
        streamOptions: { maxTokens: 100 },
      });
      const { finalMessage } = await run("Hello");
      expect([messageText(finalMessage), finalMessage.stopReason]).toEqual(["Half", "length"]);
      expect(requests.map(({ maxTokens }) => maxTokens)).toEqual([100]);
    });

    test("an abort closes the connection, and the next prompt works", async () => {
      const { harness, run, ask, requests } = await agent(source, format, [
        { thinking: "Hm", text: ["Half", never] },
        "Fine",
      ]);
      let heard = "";
      harness.events.on("message_update", (event) => {
        heard += JSON.stringify(event);
      });
      const outcome = run("Hello");
      await eventually(() => expect(heard).toContain("Half"));
      await harness.abort();
      expect((await outcome).kind).toBe("aborted");
      await requests[0].closed;
      expect(await ask("Again")).toBe("Fine");
      expect(requests).toHaveLength(2);
    });

    const toolCalls = [{ name: "look" }];
    test.each([
      ["a stream that ends early", { text: "Half", toolCalls, cut: "end" }, 1000],
      ["a dropped connection", { text: "Half", toolCalls, cut: "reset" }, 1000],
      [
        "an error in mid-stream",
        { text: "Half", error: { type: "overloaded_error", message: "Overloaded" } },
        1000,
      ],
      ["a gateway's page", { status: 200, body: "<html>Wait</html>" }, 1000],
      ["a 503", { status: 503 }, 1000],
      ["a 429, no sooner than it says", { status: 429, headers: { "retry-after": "7" } }, 7000],
    ])("tries again after %s", async (_, failure, wait) => {
      const { tools, ran } = tool("look");
      const { ask, requests, waits } = await agent(source, format, [failure, "Whole"], { tools });
      expect(await ask("Hello")).toBe("Whole");
      expect([waits, ran]).toEqual([[wait], []]);
      expect(requests.map(({ body }) => body)).toEqual([requests[0].body, requests[0].body]);
    });

    test.each([401, 403, 404])(
      "fails at once for a %i, and stores neither the key nor the URL",
      async (status) => {
        const message = `No entry for ${API_KEY} at https://internal.example/v1?token=abc`;
        const { harness, ask, requests } = await agent(source, format, [{ status, message }]);
        const error = await ask("Hello");
        expect(error.message).toContain("No entry for");
        expect(JSON.stringify([error, await harness.findEntries()])).not.toMatch(
          /sk-loopback|internal\.example/,
        );
        // Anthropic's errors name their cause. For the others, a tiny request shows that the history is not it.
        expect(requests).toHaveLength(status === 401 || format === "anthropic" ? 1 : 2);
      },
    );
  }),
);
