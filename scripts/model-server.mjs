// A scripted model on loopback, for tests, the demo and the benchmark. It streams in the OpenAI chat-completions and
// Anthropic messages formats, and refuses a history that a real provider would refuse.
import { once } from "node:events";
import { createServer } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";

/**
 * A request, the same for both formats.
 * @typedef {object} Request
 * @property {"openai" | "anthropic"} format
 * @property {string} system
 * @property {Message[]} messages
 * @property {string[]} tools The names of the tools offered.
 * @property {object} body As it was sent.
 * @property {number} bytes The size of the body.
 * @property {object} headers
 * @property {Promise<void>} closed Resolves when the response has ended or the client has gone.
 * @property {string} [refused] Why the server answered 400 without asking the script.
 *
 * @typedef {object} Message
 * @property {"user" | "assistant" | "tool"} role
 * @property {string} text
 * @property {{ id: string, name: string, arguments: object }[]} [toolCalls] On an assistant message.
 * @property {string} [toolCallId] On a tool message.
 */

/**
 * Text to stream. A string is one delta. In a list each string is a delta, and the stream holds at each promise until
 * it resolves; a function is called when the stream reaches it, and its result awaited.
 * @typedef {string | (string | Promise<unknown> | (() => unknown))[]} Deltas
 */

/**
 * What the script answers. A string is short for `{ text }`.
 * @typedef {object} Reply
 * @property {Deltas} [thinking]
 * @property {string} [signature] Of the thinking. Only Anthropic's format carries it.
 * @property {Deltas} [text]
 * @property {{ name: string, id?: string, arguments?: object | Deltas }[]} [toolCalls] `Deltas` go out as they are.
 * @property {"stop" | "length" | "toolUse" | string} [finish] Any other word goes out as it is.
 * @property {{ input?: number, output?: number, cacheRead?: number }} [usage] By default, a token per four bytes.
 * @property {number} [chunkChars] Splits each string into deltas of this length.
 * @property {number} [delayMs] A pause before each delta.
 * @property {"end" | "reset"} [cut] Stops after the last delta, by ending the body or by dropping the connection.
 * @property {{ type: string, message: string }} [error] An error event after the last delta.
 * @property {number} [status] With this or `body`, the answer is plain HTTP and not a model's stream.
 * @property {string | object} [body] A string goes out as HTML, anything else as JSON.
 * @property {Record<string, string>} [headers]
 */

/**
 * Starts a server. `index` counts the requests that reached the script, from 0.
 * @param {(request: Request, index: number) => Reply | string | Promise<Reply | string>} respond
 * @param {{ port?: number, record?: boolean }} [options] With `record: false`, `requests` stays empty.
 */
export async function startModelServer(respond, { port = 0, record = true } = {}) {
  /** @type {Request[]} */
  const requests = [];
  let count = 0;

  async function serve(incoming, response) {
    const format = FORMAT_BY_PATH[incoming.url.split("?")[0]];
    if (!format) return sendPlain(response, problem(404, `No model is served at ${incoming.url}`));
    const closed = new Promise((resolve) => response.once("close", resolve));
    const raw = Buffer.concat(await incoming.toArray());
    const body = JSON.parse(raw.toString());
    const { headers } = incoming;
    const request = { format, ...FORMATS[format].read(body), body, bytes: raw.length, headers, closed };
    if (record) requests.push(request);
    request.refused = checkHistory(request.messages);
    if (request.refused) return sendPlain(response, problem(400, request.refused));

    const index = count++;
    const answer = await respond(request, index);
    if (answer == null) throw new Error(`There is no reply for request ${index}`);
    const reply = typeof answer === "string" ? { text: answer } : answer;
    if (reply.status !== undefined || reply.body !== undefined) return sendPlain(response, reply);
    await sendStream(response, request, reply, index);
  }

  const server = createServer((incoming, response) =>
    serve(incoming, response).catch((error) => {
      // A 400, so that a broken script fails its run at once and is not retried.
      if (response.headersSent) response.destroy();
      else sendPlain(response, problem(400, `The model script failed: ${error.message}`));
    }),
  );
  // Left to the client, so that a pause in a test never meets a connection that is just closing.
  server.keepAliveTimeout = 0;
  await once(server.listen({ port, host: "127.0.0.1", backlog: 4096 }), "listening");
  const url = `http://127.0.0.1:${server.address().port}`;

  return {
    url,
    requests,
    /** The pi-ai model that reaches this server in a format. It is plain JSON, and needs no key. */
    model: (format = "openai", overrides = {}) => ({
      provider: `scripted-${format}`,
      id: "scripted",
      name: "Scripted model",
      api: FORMATS[format].api,
      baseUrl: url + FORMATS[format].basePath,
      reasoning: true,
      input: ["text", "image"],
      cost: { input: 0, output: 0, cacheRead: 0, cacheWrite: 0 },
      contextWindow: 200_000,
      maxTokens: 8192,
      ...overrides,
    }),
    /** Stops listening and drops every connection. */
    close: () =>
      new Promise((resolve) => {
        server.close(() => resolve());
        server.closeAllConnections();
      }),
  };
}

function checkHistory(messages) {
  const seen = new Set();
  const waiting = new Set();
  for (const { role, toolCallId, toolCalls = [] } of messages) {
    if (role !== "tool" && waiting.size > 0) break;
    if (role === "tool" && !waiting.delete(toolCallId)) return `Tool result ${toolCallId} has no call`;
    for (const { id } of toolCalls) {
      if (!id) return "A tool call has no id";
      if (seen.has(id)) return `Tool call id ${id} is not unique`;
      seen.add(id);
      waiting.add(id);
    }
  }
  if (waiting.size > 0) return `Tool call ${[...waiting][0]} has no result`;
  return messages.length === 0 ? "There are no messages" : undefined;
}

function problem(status, message) {
  return { status, body: { type: "error", error: { type: "invalid_request_error", message } } };
}

function sendPlain(response, { status = 200, headers, body = "" }) {
  const html = typeof body === "string";
  response.writeHead(status, { "content-type": html ? "text/html" : "application/json", ...headers });
  response.end(html ? body : JSON.stringify(body));
}

async function sendStream(response, request, reply, index) {
  const { thinking, signature, text, toolCalls = [], chunkChars, delayMs } = reply;
  const blocks = [
    ...(thinking === undefined ? [] : [{ type: "thinking", deltas: thinking, signature }]),
    ...(text === undefined ? [] : [{ type: "text", deltas: text }]),
    ...toolCalls.map(({ name, id, arguments: input = {} }, position) => ({
      type: "call",
      name,
      position,
      id: id ?? `call_${index}_${position}`,
      deltas: typeof input === "string" || Array.isArray(input) ? input : JSON.stringify(input),
    })),
  ];
  const usage = { input: Math.ceil(request.bytes / 4), cacheRead: 0, ...reply.usage };
  const wire = FORMATS[request.format].writer(`response_${index}`, request.body.model, usage);
  let outputBytes = 0;

  response.writeHead(200, { "content-type": "text/event-stream", ...reply.headers });
  response.write(wire.start());
  for (const [at, block] of blocks.entries()) {
    response.write(wire.open(block, at));
    for (const part of [block.deltas].flat().flatMap((part) => split(part, chunkChars))) {
      if (response.destroyed) return;
      if (typeof part !== "string") {
        await (typeof part === "function" ? part() : part);
        continue;
      }
      if (delayMs) await sleep(delayMs);
      outputBytes += Buffer.byteLength(part);
      response.write(wire.delta(block, at, part));
    }
    if (at < blocks.length - 1 || !(reply.cut || reply.error)) response.write(wire.close(block, at));
  }
  // The callback waits for the deltas to leave, which dropping the connection at once would lose.
  if (reply.cut === "reset") return response.write(":\n\n", () => response.destroy());
  if (reply.cut) return response.end();
  if (reply.error) return response.end(wire.error(reply.error));
  const finish = reply.finish ?? (toolCalls.length > 0 ? "toolUse" : "stop");
  response.end(wire.end(finish, usage.output ?? Math.ceil(outputBytes / 4)));
}

function split(part, chars) {
  return chars && typeof part === "string" ? (part.match(new RegExp(`.{1,${chars}}`, "gsu")) ?? []) : [part];
}

function textOf(content) {
  return Array.isArray(content) ? content.map((block) => block.text ?? "").join("") : (content ?? "");
}

const openai = {
  api: "openai-completions",
  basePath: "/v1",

  read({ messages, tools = [] }) {
    const isSystem = ({ role }) => role === "system" || role === "developer";
    const readCall = ({ id, function: call }) => ({
      id,
      name: call.name,
      arguments: JSON.parse(call.arguments),
    });
    return {
      system: textOf(messages.find(isSystem)?.content),
      tools: tools.map((tool) => tool.function.name),
      messages: messages
        .filter((message) => !isSystem(message))
        .map(({ role, content, tool_calls = [], tool_call_id }) => ({
          role,
          text: textOf(content),
          ...(role === "assistant" && { toolCalls: tool_calls.map(readCall) }),
          ...(role === "tool" && { toolCallId: tool_call_id }),
        })),
    };
  },

  writer(id, model, { input, cacheRead }) {
    const data = (value) => `data: ${JSON.stringify(value)}\n\n`;
    const chunk = (fields) => data({ id, object: "chat.completion.chunk", created: 0, model, ...fields });
    const choice = (delta, finish_reason = null) => chunk({ choices: [{ index: 0, delta, finish_reason }] });
    const call = (block, fields) => choice({ tool_calls: [{ index: block.position, ...fields }] });
    return {
      start: () => choice({ role: "assistant", content: "" }),
      open: (block) =>
        block.type === "call"
          ? call(block, { id: block.id, type: "function", function: { name: block.name, arguments: "" } })
          : "",
      delta: (block, _at, text) =>
        block.type === "call"
          ? call(block, { function: { arguments: text } })
          : choice({ [block.type === "text" ? "content" : "reasoning_content"]: text }),
      close: () => "",
      error: (error) => data({ error }),
      end(finish, output) {
        const usage = {
          prompt_tokens: input + cacheRead,
          completion_tokens: output,
          total_tokens: input + cacheRead + output,
          prompt_tokens_details: { cached_tokens: cacheRead },
        };
        const reason = finish === "toolUse" ? "tool_calls" : finish;
        return `${choice({}, reason)}${chunk({ choices: [], usage })}data: [DONE]\n\n`;
      },
    };
  },
};

const anthropic = {
  api: "anthropic-messages",
  basePath: "",

  read({ system, messages, tools = [] }) {
    const readMessage = ({ role, content }) => {
      const blocks = Array.isArray(content) ? content : [{ type: "text", text: content }];
      if (role === "assistant") {
        const calls = blocks.filter((block) => block.type === "tool_use");
        const toolCalls = calls.map(({ id, name, input }) => ({ id, name, arguments: input }));
        return [{ role, text: textOf(blocks), toolCalls }];
      }
      const results = blocks
        .filter((block) => block.type === "tool_result")
        .map((block) => ({ role: "tool", text: textOf(block.content), toolCallId: block.tool_use_id }));
      return results.length < blocks.length ? [...results, { role, text: textOf(blocks) }] : results;
    };
    return {
      system: textOf(system),
      tools: tools.map((tool) => tool.name),
      messages: messages.flatMap(readMessage),
    };
  },

  writer(id, model, { input, cacheRead }) {
    const event = (type, fields) => `event: ${type}\ndata: ${JSON.stringify({ type, ...fields })}\n\n`;
    const grow = (index, delta) => event("content_block_delta", { index, delta });
    const usage = { input_tokens: input, cache_read_input_tokens: cacheRead, output_tokens: 0 };
    const reasons = { stop: "end_turn", length: "max_tokens", toolUse: "tool_use" };
    return {
      start: () =>
        event("message_start", {
          message: { id, type: "message", role: "assistant", model, content: [], stop_reason: null, usage },
        }),
      open: ({ type, id, name }, index) =>
        event("content_block_start", {
          index,
          content_block: type === "call" ? { type: "tool_use", id, name, input: {} } : { type, [type]: "" },
        }),
      delta: ({ type }, index, text) =>
        grow(
          index,
          type === "call"
            ? { type: "input_json_delta", partial_json: text }
            : { type: `${type}_delta`, [type]: text },
        ),
      close: ({ signature }, index) =>
        (signature ? grow(index, { type: "signature_delta", signature }) : "") +
        event("content_block_stop", { index }),
      error: (error) => event("error", { error }),
      end: (finish, output_tokens) =>
        event("message_delta", {
          delta: { stop_reason: reasons[finish] ?? finish },
          usage: { output_tokens },
        }) + event("message_stop"),
    };
  },
};

const FORMATS = { openai, anthropic };
const FORMAT_BY_PATH = { "/v1/chat/completions": "openai", "/v1/messages": "anthropic" };
