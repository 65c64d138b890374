// Both pi-ais reach Bedrock through Amazon's SDK over HTTP/2, so no `fetch` sees the status of a refusal.
import { once } from "node:events";
import { createServer } from "node:http2";
import { crc32 } from "node:zlib";
import { expect, onTestFinished, test, vi } from "vitest";
import { png } from "../mock/png.mjs";
import { connect } from "../mock/sources.mjs";
import { attach, eachSource, text, tool } from "./support.ts";

const uint32 = (value) => Buffer.from(value.toString(16).padStart(8, "0"), "hex");
const withChecksum = (bytes) => Buffer.concat([bytes, uint32(crc32(bytes))]);

/** A message in Amazon's event stream encoding. */
function frame(kind, type, value) {
  const header = (name, text) =>
    `${String.fromCharCode(name.length)}${name}\x07\0${String.fromCharCode(text.length)}${text}`;
  const headers = Buffer.from(header(":message-type", kind) + header(`:${kind}-type`, type));
  const payload = Buffer.from(JSON.stringify(value));
  const prelude = withChecksum(
    Buffer.concat([uint32(16 + headers.length + payload.length), uint32(headers.length)]),
  );
  return withChecksum(Buffer.concat([prelude, headers, payload]));
}

function answer(call, stopReason = call ? "tool_use" : "end_turn") {
  const toolUse = { toolUseId: "tooluse_1", name: "look" };
  const events = {
    messageStart: { role: "assistant" },
    ...(call && { contentBlockStart: { contentBlockIndex: 0, start: { toolUse } } }),
    contentBlockDelta: {
      contentBlockIndex: 0,
      delta: call ? { toolUse: { input: "{}" } } : { text: "Fine" },
    },
    contentBlockStop: { contentBlockIndex: 0 },
    messageStop: { stopReason },
    metadata: { usage: { inputTokens: 10, outputTokens: 2, cacheWriteInputTokens: 1000, totalTokens: 1012 } },
  };
  const [start, ...rest] = Object.entries(events);
  const thought = [
    ["contentBlockDelta", { contentBlockIndex: 1, delta: { reasoningContent: { signature: "c2ln" } } }],
    ["contentBlockStop", { contentBlockIndex: 1 }],
  ];
  return Buffer.concat([start, ...thought, ...rest].map(([type, value]) => frame("event", type, value)));
}

/** An agent on a Bedrock that answers with `refuse(response)` if a request holds the image. */
async function onBedrock(source, refuse, options) {
  vi.stubEnv("AWS_ACCESS_KEY_ID", "dummy");
  vi.stubEnv("AWS_SECRET_ACCESS_KEY", "dummy");
  vi.stubEnv("AWS_EC2_METADATA_DISABLED", "true");
  const screenshot = png(1440, 8570);
  const bodies = [];
  const server = createServer(async (request, response) => {
    const body = Buffer.concat(await request.toArray()).toString();
    bodies.push(body);
    if (body.includes(screenshot.data)) refuse(response);
    else response.end(answer(JSON.parse(body).messages.at(-1).content[0].text === "Look"));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close());
  const port = await connect(source, {
    url: `http://127.0.0.1:${server.address().port}`,
    format: "anthropic",
    provider: "amazon-bedrock",
    api: "bedrock-converse-stream",
    id: "us.anthropic.claude-sonnet-4-6",
  });
  const { tools } = tool("look", () => ({ content: [text("The page"), screenshot] }));
  return { bodies, ...(await attach(port, { tools, ...options })) };
}

const plain = (status, type, message) => (response) =>
  response.writeHead(status, { "x-amzn-errortype": type }).end(JSON.stringify({ message }));

eachSource(
  (source) => {
    test.each([
      [
        "in Claude's words",
        plain(
          400,
          "ValidationException",
          "At least one of the image dimensions exceed max allowed size: 8000 pixels",
        ),
      ],
      ["without a reason", plain(400, "ValidationException", "No.")],
      [
        "in the stream",
        (response) => response.end(frame("exception", "validationException", { message: "No." })),
      ],
    ])("the session goes on when Bedrock refuses a screenshot %s", async (_, refuse) => {
      const { ask, bodies } = await onBedrock(source, refuse);
      expect(await ask("Look")).toBe("Fine");
      const before = bodies.length;
      expect(await ask("Next")).toBe("Fine");
      expect(bodies.slice(before)).toEqual([expect.stringContaining("The page")]);
    });

    test("a guardrail fails the run once, with its reason or with why there is none", async () => {
      const { ask, bodies } = await onBedrock(source, (response) =>
        response.end(answer(true, "guardrail_intervened")),
      );
      expect((await ask("Look")).message).toContain(
        source === "pi-ai" ? "drops Bedrock's reason" : "guardrail_intervened",
      );
      expect(bodies).toHaveLength(2);
    });

    test.each([
      ["short", 2540],
      ["long", 4040],
    ])("a cache write with retention %s is billed at its own price", async (cacheRetention, cost) => {
      const { run } = await onBedrock(source, undefined, { streamOptions: { cacheRetention } });
      expect((await run("Hello")).usage.cost.total * 1e6).toBeCloseTo(cost);
    });

    test("a signed thought with no text goes back", async () => {
      const { ask, bodies } = await onBedrock(source, undefined, { thinkingLevel: "low" });
      expect([await ask("Hello"), await ask("Again")]).toEqual(["Fine", "Fine"]);
      expect(JSON.parse(bodies[1]).messages[1].content[0]).toEqual({
        reasoningContent: { reasoningText: { text: "", signature: "c2ln" } },
      });
    });

    test("a denied request is not taken for a fault of the history", async () => {
      const { ask, bodies } = await onBedrock(source, plain(403, "AccessDeniedException", "Not for you."));
      expect((await ask("Look")).message).toContain("Not for you.");
      expect(bodies).toHaveLength(2);
    });
  },
  ["pi-ai", "successor"],
);
