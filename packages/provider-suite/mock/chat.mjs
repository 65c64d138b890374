// OpenAI's Chat Completions, which many others serve too. A model named like Gemini 3 adds Google's rule of signatures.
import { signatureFaults, signsCalls } from "./gemini.mjs";
import { blocksOf, fromDataUrl, message, openAiError, openAiFaults, sign } from "./shared.mjs";

const FINISHES = { toolUse: "tool_calls", filtered: "content_filter" };

const isSystem = ({ role }) => role === "system" || role === "developer";

function partOf({ text, image_url, file }) {
  const url = image_url?.url ?? file?.file_data;
  return url ? { media: fromDataUrl(url) } : { text };
}

function readMessage({ role, content, reasoning_content, tool_calls = [], tool_call_id }) {
  const calls = tool_calls.map(({ id, function: { name, arguments: json }, extra_content }) => {
    const signature = extra_content?.google?.thought_signature;
    return { call: { id, name, arguments: JSON.parse(json), ...(signature && { signature }) } };
  });
  const thinking = reasoning_content ? [{ thinking: { text: reasoning_content } }] : [];
  const parts = [...thinking, ...blocksOf(content).map(partOf), ...calls];
  return message(role, parts, role === "tool" && { toolCallId: tool_call_id });
}

function* faults(request) {
  const { body, messages, maxTokens, model } = request;
  yield* openAiFaults(request);
  if (maxTokens < 1) yield "Invalid 'max_tokens': the least is 1";
  if (body.tools?.length > 128) yield "Invalid 'tools': the most is 128";
  for (const { content, tool_calls } of body.messages) {
    if (content == null && !tool_calls) yield "Invalid value for 'content': expected a string, got null";
    if (Array.isArray(content) && content.length === 0) yield "Invalid 'content': empty array";
    if (tool_calls?.length === 0) yield "Invalid 'tool_calls': empty array";
  }
  for (const { role, images, toolCalls } of messages) {
    if (role !== "user" && images.length > 0)
      yield "Image URLs are only allowed for messages with role 'user'";
    if (toolCalls.some(({ id }) => id.length > 40))
      yield "Invalid 'tool_calls.id': the most is 40 characters";
  }
  if (signsCalls(model)) yield* signatureFaults(request);
}

export const chat = {
  path: /\/chat\/completions$/,
  event: (event) => `data: ${JSON.stringify(event)}\n\n`,
  keepAlive: ": keep-alive\n\n",
  trailer: "data: [DONE]\n\n",
  errorBody: openAiError,
  faults,

  overflow: ({ tokens, maxTokens = 0 }, window) =>
    tokens + maxTokens > window && {
      code: "context_length_exceeded",
      message: `This model's maximum context length is ${window} tokens. However, you requested ${tokens + maxTokens} tokens (${tokens} in the messages, ${maxTokens} in the completion).`,
    },

  read: ({ model, messages, tools = [], max_tokens, max_completion_tokens }) => ({
    model,
    maxTokens: max_completion_tokens ?? max_tokens,
    system: message("system", blocksOf(messages.find(isSystem)?.content)).text,
    tools: tools.map((tool) => tool.function),
    messages: messages.filter((message) => !isSystem(message)).map(readMessage),
  }),

  writer({ model }, { input, cacheRead, reasoning, raw }, { id }) {
    const chunk = (fields) => ({
      id: `chatcmpl-${id}`,
      object: "chat.completion.chunk",
      created: 0,
      model,
      ...fields,
    });
    const choice = (delta, finish_reason = null) => chunk({ choices: [{ index: 0, delta, finish_reason }] });
    const call = (block, fields) => choice({ tool_calls: [{ index: block.position, ...fields }] });
    const signed = ({ position }) =>
      position === 0 &&
      signsCalls(model) && { extra_content: { google: { thought_signature: sign(model, "call") } } };
    const fields = { text: "content", thinking: "reasoning_content", refusal: "refusal" };
    return {
      start: () => choice({ role: "assistant", content: "" }),
      open: (block) =>
        block.type === "call"
          ? call(block, {
              id: block.id,
              type: "function",
              function: { name: block.name, arguments: "" },
              ...signed(block),
            })
          : [],
      delta: (block, text) =>
        block.type === "call"
          ? call(block, { function: { arguments: text } })
          : choice({ [fields[block.type]]: text }),
      close: () => [],
      error: (error) => ({ error }),
      end(finish, output) {
        const usage = {
          prompt_tokens: input + cacheRead,
          completion_tokens: output,
          total_tokens: input + cacheRead + output,
          prompt_tokens_details: { cached_tokens: cacheRead },
          completion_tokens_details: { reasoning_tokens: reasoning },
          ...raw,
        };
        return [choice({}, FINISHES[finish] ?? finish), chunk({ choices: [], usage })];
      },
    };
  },
};
