// The one model script that every subject follows. It looks only at the last message, so a call costs O(1).
import { setImmediate } from "node:timers/promises";

/** A tool's result, and each message of the reopen workload. */
export const KILOBYTE = "0123456789abcdef".repeat(64);

/** One delta of the stream workload. */
export const DELTA = "abc ";

/** Asks the model server not to pace its answer. */
export const HURRY = "Hurry";

/** The tool, without its `execute`. */
export const TOOL = {
  name: "work",
  description: "Does one piece of work",
  parameters: { type: "object", properties: { turn: { type: "number" } }, required: ["turn"] },
};

/** The model, in pi-ai's shape. Its window is too large for any subject to trim a request. */
export const MODEL = {
  provider: "script",
  id: "script",
  name: "script",
  api: "script",
  baseUrl: "http://127.0.0.1",
  reasoning: false,
  input: ["text"],
  cost: { input: 0, output: 0, cacheRead: 0, cacheWrite: 0 },
  contextWindow: 1e9,
  maxTokens: 1e6,
};

/**
 * The calls of the next response: none once `turns` have been made. A call's id carries its turn.
 * @param {string | undefined} lastCallId The id of the call that the last message answers.
 */
export function nextCalls({ turns = 0, width = 1 }, lastCallId) {
  const turn = lastCallId === undefined ? 0 : Number(lastCallId.split("_")[1]) + 1;
  return Array.from({ length: turn < turns ? width : 0 }, (_, at) => ({
    type: "toolCall",
    id: `call_${turn}_${at}`,
    name: TOOL.name,
    arguments: { turn },
  }));
}

/** Streams the answer, with a turn of the event loop after each delta, and returns it whole. */
export async function streamAnswer({ deltas = 1 }, emit) {
  for (let sent = 0; sent < deltas; sent++) {
    emit(DELTA);
    await setImmediate();
  }
  return DELTA.repeat(deltas);
}

/** A response in pi-ai's shape. */
export function response(content, stopReason) {
  const usage = { ...MODEL.cost, totalTokens: 0, cost: { ...MODEL.cost, total: 0 } };
  const { api, provider, id: model } = MODEL;
  return { role: "assistant", content, api, provider, model, usage, stopReason, timestamp: Date.now() };
}

/** The script as a pi-ai stream function, given that version's `createAssistantMessageEventStream`. */
export function piStream(plan, createStream) {
  async function play(stream, calls) {
    const partial = response([], "pending");
    await setImmediate();
    stream.push({ type: "start", partial });
    for (const toolCall of calls) {
      const contentIndex = partial.content.push(toolCall) - 1;
      stream.push({ type: "toolcall_start", contentIndex, partial });
      stream.push({
        type: "toolcall_delta",
        contentIndex,
        delta: JSON.stringify(toolCall.arguments),
        partial,
      });
      stream.push({ type: "toolcall_end", contentIndex, toolCall, partial });
    }
    if (calls.length === 0) {
      const block = { type: "text", text: "" };
      partial.content.push(block);
      stream.push({ type: "text_start", contentIndex: 0, partial });
      await streamAnswer(plan, (delta) => {
        block.text += delta;
        stream.push({ type: "text_delta", contentIndex: 0, delta, partial });
      });
      stream.push({ type: "text_end", contentIndex: 0, content: block.text, partial });
    }
    const message = response(partial.content, calls.length > 0 ? "toolUse" : "stop");
    stream.push({ type: "done", reason: message.stopReason, message });
    stream.end(message);
  }
  return (_model, { messages }) => {
    const stream = createStream();
    void play(stream, nextCalls(plan, messages.at(-1).toolCallId));
    return stream;
  };
}

/** The script as the `Models` object of pi-ai's successor, given that module. */
export function piModelsOf(piAi, plan) {
  const stream = piStream(plan, piAi.createAssistantMessageEventStream);
  const auth = { apiKey: { name: "None", resolve: async () => ({ auth: {} }) } };
  const models = piAi.createModels();
  models.setProvider(
    piAi.createProvider({ id: MODEL.provider, auth, models: [MODEL], api: { stream, streamSimple: stream } }),
  );
  return models;
}

/** A user message of one kilobyte. */
export const filler = () => ({ role: "user", content: [{ type: "text", text: KILOBYTE }], timestamp: 0 });

/** A message in pi-ai's shape, as the checks read it. */
export function plain({ role, content }) {
  return {
    role,
    text: typeof content === "string" ? content : content.map((block) => block.text ?? "").join(""),
  };
}
