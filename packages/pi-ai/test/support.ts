import { once } from "node:events";
import { createServer } from "node:http";
import { piModels } from "@keelson/pi-ai";
import { BACKGROUND_CONTEXT, deepFreeze } from "@keelson/session";
import { afterEach, beforeEach, onTestFinished, vi } from "vitest";
import { startModelServer } from "../../../scripts/model-server.mjs";

export const FORMATS = ["openai", "anthropic"];

const realFetch = globalThis.fetch;

/** Lets no request leave loopback. One for any other host fails, or goes to `standIn` if there is one. */
export function confineFetch(standIn) {
  vi.stubGlobal("fetch", (input, init) => {
    const url = new URL(input.url ?? input);
    if (url.hostname === "127.0.0.1") return realFetch(input, init);
    if (standIn) return realFetch(standIn + url.pathname.replace(/^.*(?=\/v1\/)/, ""), init);
    throw new Error("A test tried to leave loopback");
  });
}

beforeEach(() => {
  confineFetch();
  for (const name in process.env) if (/_KEY$|_TOKEN$/.test(name)) vi.stubEnv(name, undefined);
});

afterEach(() => {
  vi.unstubAllGlobals();
  vi.unstubAllEnvs();
});

/** A model server that answers with a script, or always with one reply, until the test ends. */
export async function serve(reply) {
  const server = await startModelServer(typeof reply === "function" ? reply : () => reply);
  onTestFinished(server.close);
  return server;
}

/** A bare HTTP server, for bytes that the model server would not send. */
export async function serveRaw(handle) {
  const server = createServer((request, response) => request.resume().on("end", () => handle(response)));
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => {
    server.close();
    server.closeAllConnections();
  });
  return `http://127.0.0.1:${server.address().port}`;
}

export const user = (content) => ({ role: "user", content, timestamp: 0 });

export const resultOf = (call) => ({
  role: "toolResult",
  toolCallId: call.id,
  toolName: call.name,
  content: [{ type: "text", text: "done" }],
  isError: false,
  timestamp: 0,
});

export const WRITE = {
  name: "write",
  description: "Write a file",
  parameters: { type: "object", properties: { path: { type: "string" } }, required: ["path"] },
};

/** One request through the port, with its data frozen as the runtime's is. */
export async function ask(model, { port = piModels(), onFrame, signal, ...fields } = {}) {
  const request = {
    ...deepFreeze({
      model,
      purpose: "turn",
      sessionId: "session",
      systemPrompt: "Be brief.",
      messages: [user("hello")],
      tools: [],
      thinkingLevel: "off",
      options: {},
      ...fields,
    }),
    signal: signal ?? new AbortController().signal,
  };
  const frames = [];
  const collect = (frame) => {
    frames.push(frame);
    onFrame?.(frame);
  };
  return { ...(await port.stream(request, collect, BACKGROUND_CONTEXT)), frames };
}

/** The port's response to one reply in one format. */
export async function answer(format, reply, fields) {
  const server = await serve(reply);
  return { ...(await ask(server.model(format), fields)), requests: server.requests };
}
