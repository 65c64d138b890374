// A strict provider on loopback, which speaks Anthropic's messages, OpenAI's chat completions and responses, and
// Gemini's generateContent. It refuses what that provider refuses, and asks a script for the rest. It is plain
// JavaScript, so that a child process on any Node can import it.
import { once } from "node:events";
import { createServer } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { anthropic } from "./anthropic.mjs";
import { chat } from "./chat.mjs";
import { gemini } from "./gemini.mjs";
import { responses } from "./responses.mjs";
import { countTokens, pairingFaults } from "./shared.mjs";

/**
 * A request, the same for all formats.
 * @typedef {object} Request
 * @property {"anthropic" | "chat" | "responses" | "gemini"} format
 * @property {string} model
 * @property {string} system
 * @property {Message[]} messages
 * @property {{ name: string, parameters: object }[]} tools
 * @property {number} [maxTokens] The output limit.
 * @property {number} tokens The size of the input, as this provider counts it.
 * @property {object} body As it was sent.
 * @property {number} bytes The size of the body.
 * @property {object} headers
 * @property {Promise<void>} closed Resolves when the response has ended or the client has gone.
 * @property {string} [refused] The rule that it broke. The script is not asked then.
 *
 * @typedef {object} Message
 * @property {"user" | "assistant" | "tool"} role
 * @property {string} text
 * @property {{ mimeType: string, data: string, width?: number, height?: number }[]} images
 * @property {{ mimeType: string, data: string }[]} files
 * @property {{ text: string, signature?: string }[]} thinking
 * @property {{ id: string, name: string, arguments: object, signature?: string }[]} toolCalls
 * @property {string} [toolCallId] On a tool message.
 * @property {boolean} [isError] On a tool message, in the formats that say.
 */

/**
 * Text to stream. A string is one delta. In a list each string is a delta, `KEEP_ALIVE` is the format's keep-alive, and
 * a plain object goes out as an event. The stream holds at each promise until it resolves; a function is called when
 * the stream reaches it, and its result awaited.
 * @typedef {string | (string | symbol | object | Promise<unknown> | (() => unknown))[]} Deltas
 */

/**
 * What the script answers. A string is short for `{ text }`.
 * @typedef {object} Reply
 * @property {Deltas} [thinking] It is signed for this model, in the formats that sign.
 * @property {string} [signature] In place of the true one, in Anthropic's format.
 * @property {Deltas} [text]
 * @property {Deltas} [refusal] In OpenAI's two formats.
 * @property {{ name: string, id?: string, arguments?: object | Deltas }[]} [toolCalls] `Deltas` go out as they are.
 * @property {"stop" | "length" | "toolUse" | "filtered" | string} [finish] Any other word goes out as it is.
 * @property {Usage} [usage]
 * @property {number} [chunkChars] Splits each string into deltas of this length.
 * @property {number} [delayMs] A pause before each delta.
 * @property {"end" | "reset"} [cut] Stops after the last delta, by ending the body or by dropping the connection.
 * @property {{ type: string, message: string }} [error] An error event after the last delta.
 * @property {object[]} [events] The whole stream, in the format's own events.
 * @property {number} [status] With this or `body`, the answer is plain HTTP and not a model's stream.
 * @property {string} [message] With `status`: the text of the format's own error body.
 * @property {string | object} [body] A string goes out as HTML, anything else as JSON.
 * @property {Record<string, string>} [headers]
 *
 * @typedef {object} Usage
 * @property {number} [input] Without what the cache read or wrote. By default, the request's `tokens`.
 * @property {number} [output] With `reasoning`. By default, a token per four bytes.
 * @property {number} [reasoning]
 * @property {number} [cacheRead]
 * @property {number} [cacheWrite] Only Anthropic's format carries it.
 * @property {object} [raw] Fields to lay over the format's own usage object.
 */

export const KEEP_ALIVE = Symbol("keep-alive");

const FORMATS = { anthropic, chat, responses, gemini };
const SAYS_NOTHING = "Request failed (ref 7f3a).";

/**
 * Starts a provider. `index` counts the requests that reached the script, from 0.
 * @param {(request: Request, index: number) => Reply | string | Promise<Reply | string>} respond
 * @param {object} [options]
 * @param {((request: Request) => boolean | Reply | undefined)[]} [options.rules] Rules of your own. One that returns
 *   `true` refuses the request with a 400 that says nothing, and one that returns a reply refuses it with that.
 * @param {boolean} [options.mute] The format's own refusals say nothing either.
 * @param {number} [options.contextWindow] Anthropic's and the chat format count the output limit against it too.
 * @param {boolean} [options.strict] If false, the only rule of the format is that calls and results pair, `tokens`
 *   is a quarter of `bytes`, and the ids of calls are the same in each run.
 * @param {boolean} [options.record] If false, `requests` stays empty.
 * @param {(request: Request) => object} [options.show] What the script and `requests` get in place of a request.
 * @param {number} [options.port]
 */
export async function startProvider(respond, options = {}) {
  const { rules = [], mute, contextWindow = Infinity, strict = true, record = true, port = 0 } = options;
  /** @type {Request[]} */
  const requests = [];
  /** What the responses format has been asked to store, by id. */
  const stored = new Map();
  let count = 0;

  function* faults(format, request) {
    yield* pairingFaults(request.messages);
    if (!strict) return;
    yield* format.faults(request, stored);
    const overflow = format.overflow(request, contextWindow);
    if (overflow) yield overflow;
  }

  function refusalOf(format, request) {
    const [fault] = faults(format, request);
    if (fault) {
      const refusal = { status: 400, ...(typeof fault === "string" ? { message: fault } : fault) };
      request.refused = refusal.message;
      return mute ? { status: refusal.status } : refusal;
    }
    for (const [at, rule] of rules.entries()) {
      const verdict = rule(request);
      if (!verdict) continue;
      request.refused = rule.name || `Rule ${at}`;
      return verdict === true ? { status: 400 } : verdict;
    }
    return undefined;
  }

  async function serve(name, format, incoming, response) {
    const closed = new Promise((resolve) => response.once("close", resolve));
    const raw = Buffer.concat(await incoming.toArray());
    const body = JSON.parse(raw.toString());
    const { headers, url } = incoming;
    const view = format.read(body, { url, stored });
    const tokens = strict ? countTokens(view) : Math.ceil(raw.length / 4);
    const request = { format: name, ...view, tokens, body, bytes: raw.length, headers, closed };
    const refusal = refusalOf(format, request);
    const shown = options.show?.(request) ?? request;
    if (record) requests.push(shown);
    if (refusal) return send(response, format, request, refusal, { id: "refused", stored });

    const index = count++;
    const answer = await respond(shown, index);
    if (answer == null) throw new Error(`There is no reply for request ${index}`);
    const reply = typeof answer === "string" ? { text: answer } : answer;
    // With the port in them, the ids of two providers differ.
    const id = strict ? `${incoming.socket.localPort}x${index}` : index;
    await send(response, format, request, reply, { id, stored });
  }

  const server = createServer((incoming, response) => {
    const path = incoming.url.split("?")[0];
    const [name, format] = Object.entries(FORMATS).find(([, format]) => format.path.test(path)) ?? [];
    if (!format)
      return sendPlain(response, anthropic, {
        status: 404,
        message: `No model is served at ${incoming.url}`,
      });
    serve(name, format, incoming, response).catch((error) => {
      // A 400, so that a broken script fails its run at once and is not retried.
      if (response.headersSent) response.destroy();
      else sendPlain(response, format, { status: 400, message: `The model script failed: ${error.message}` });
    });
  });
  // Left to the client, so that a pause in a test never meets a connection that is just closing.
  server.keepAliveTimeout = 0;
  await once(server.listen({ port, host: "127.0.0.1", backlog: 4096 }), "listening");

  return {
    url: `http://127.0.0.1:${server.address().port}`,
    requests,
    /** Stops listening and drops every connection. */
    close: () =>
      new Promise((resolve) => {
        server.close(() => resolve());
        server.closeAllConnections();
      }),
  };
}

function send(response, format, request, reply, exchange) {
  if (reply.status !== undefined || reply.body !== undefined) return sendPlain(response, format, reply);
  response.writeHead(200, { "content-type": "text/event-stream", ...reply.headers });
  if (reply.events) return response.end(reply.events.map(format.event).join("") + (format.trailer ?? ""));
  return sendStream(response, format, request, reply, exchange);
}

function sendPlain(response, format, { status = 200, headers, message = SAYS_NOTHING, code, ...reply }) {
  const body = reply.body ?? format.errorBody(status, message, code);
  const html = typeof body === "string";
  response.writeHead(status, { "content-type": html ? "text/html" : "application/json", ...headers });
  response.end(html ? body : JSON.stringify(body));
}

async function sendStream(response, format, request, reply, exchange) {
  const { signature, toolCalls = [], chunkChars, delayMs } = reply;
  const blocks = [
    ...["thinking", "text", "refusal"]
      .filter((type) => reply[type] !== undefined)
      .map((type) => ({ type, deltas: reply[type], ...(type === "thinking" && { signature }) })),
    ...toolCalls.map(({ name, id, arguments: input = {} }, position) => ({
      type: "call",
      name,
      position,
      id: id ?? `call_${exchange.id}_${position}`,
      deltas: typeof input === "string" || Array.isArray(input) ? input : JSON.stringify(input),
    })),
  ].map((block, index) => ({ ...block, index, sent: "" }));
  const usage = { input: request.tokens, cacheRead: 0, cacheWrite: 0, reasoning: 0, ...reply.usage };
  const wire = format.writer(request, usage, exchange);
  const write = (events) => response.write([events].flat().map(format.event).join(""));

  response.flushHeaders();
  write(wire.start());
  for (const block of blocks) {
    write(wire.open(block));
    for (const part of [block.deltas].flat().flatMap((part) => split(part, chunkChars))) {
      if (response.destroyed) return;
      if (part === KEEP_ALIVE) response.write(format.keepAlive);
      else if (part?.constructor === Object) write(part);
      else if (typeof part !== "string") await (typeof part === "function" ? part() : part);
      else {
        if (delayMs) await sleep(delayMs);
        block.sent += part;
        write(wire.delta(block, part));
      }
    }
    if (block !== blocks.at(-1) || !(reply.cut || reply.error)) write(wire.close(block));
  }
  // The callback waits for the deltas to leave, which dropping the connection at once would lose.
  if (reply.cut === "reset") return response.write(":\n\n", () => response.destroy());
  if (reply.cut) return response.end();
  if (reply.error) return response.end(format.event(wire.error(reply.error)));
  const bytes = blocks.reduce((sum, block) => sum + Buffer.byteLength(block.sent), 0);
  const finish = reply.finish ?? (toolCalls.length > 0 ? "toolUse" : "stop");
  write(wire.end(finish, usage.output ?? Math.ceil(bytes / 4)));
  response.end(format.trailer);
}

function split(part, chars) {
  return chars && typeof part === "string" ? (part.match(new RegExp(`.{1,${chars}}`, "gsu")) ?? []) : [part];
}
