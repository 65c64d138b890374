import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { attempt, emptyMessage } from "@keelson/providers";
import { afterAll } from "vitest";

const PATHS = {
  chat: "/chat/completions",
  responses: "/responses",
  anthropic: "/messages",
  gemini: "/models/a:streamGenerateContent?alt=sse",
  other: "/converse-stream",
};

let handle: (body: unknown, response) => void;
const server = createServer(async (request, response) => handle(await json(request), response));
await once(server.listen(0, "127.0.0.1"), "listening");
afterAll(() => {
  server.close();
  server.closeAllConnections();
});

/**
 * One attempt over a socket, through a library that understands nothing: it fails on an error status, and takes any
 * stream for a good answer with this `content`.
 */
export async function exchange(
  format,
  { status = 200, events = [], body, sends = {}, content = [], model, ...fields },
) {
  let [sent, received] = [undefined, ""];
  handle = (request, response) => {
    sent = request;
    response.writeHead(status, { "content-type": "text/event-stream" });
    response.end(body ?? events.map((event) => `data: ${JSON.stringify(event)}\n\n`).join(""));
  };
  const call = {
    model: { provider: "acme", id: "a", api: "a", contextWindow: 1e6, maxTokens: 4096, ...model },
    options: {},
    signal: new AbortController().signal,
    ...fields,
  };
  const response = await attempt(call, {
    start: () =>
      fetch(`http://127.0.0.1:${server.address().port}${PATHS[format]}`, {
        method: "POST",
        headers: { "anthropic-version": "2023-06-01" },
        body: JSON.stringify(sends),
      }),
    async read(started) {
      received = await (await started).text();
      const ending = status === 200 ? { stopReason: "stop" } : { errorMessage: `${status} ${received}` };
      return { message: { ...emptyMessage(call), content, ...ending } };
    },
  });
  return { ...response, sent, received };
}

export const chatEnd = (finish_reason, fields) => ({ choices: [{ delta: {}, finish_reason, ...fields }] });
export const geminiEnd = (finishReason) => ({ candidates: [{ finishReason }] });
export const TEXT = [{ type: "text", text: "So" }];
export const CALL = { type: "toolCall", id: "a", name: "write", arguments: {} };
