// OpenAI's Responses API. The rules are from its reference, its guide to reasoning, and its errors.
import { blocksOf, fromDataUrl, message, namedEvent, openAiError, openAiFaults, sign } from "./shared.mjs";

const INCOMPLETE = { length: "max_output_tokens", filtered: "content_filter" };
const ID_PREFIXES = { message: "msg", function_call: "fc", reasoning: "rs" };

const isSystem = ({ role }) => role === "system" || role === "developer";
const isOutput = (item) => item?.role === "assistant" || item?.type === "function_call";
const itemsOf = ({ input }, stored) =>
  input.map((item) => (item.type === "item_reference" && stored.get(item.id)) || item);

function partsOf(item) {
  if (item.type === "function_call") {
    return [{ call: { id: item.call_id, name: item.name, arguments: JSON.parse(item.arguments) } }];
  }
  if (item.type === "reasoning") {
    return [{ thinking: { text: message("", item.summary ?? []).text, signature: item.encrypted_content } }];
  }
  return blocksOf(item.content ?? item.output).map(({ text, refusal, image_url, file_data }) =>
    (image_url ?? file_data) ? { media: fromDataUrl(image_url ?? file_data) } : { text: text ?? refusal },
  );
}

// The items of one response are one message.
function readMessages(items) {
  const groups = [];
  for (const item of items) {
    const role = item.type === "function_call_output" ? "tool" : (item.role ?? "assistant");
    if (role === "assistant" && groups.at(-1)?.role === role) groups.at(-1).parts.push(...partsOf(item));
    else groups.push({ role, parts: partsOf(item), fields: role === "tool" && { toolCallId: item.call_id } });
  }
  return groups.map(({ role, parts, fields }) => message(role, parts, fields));
}

function* faults(request, stored) {
  const { body, model, maxTokens } = request;
  yield* openAiFaults(request);
  if (maxTokens < 16) yield "Invalid 'max_output_tokens': the least is 16";
  const items = itemsOf(body, stored);
  const ids = items.flatMap((item) => item.id ?? []);
  if (new Set(ids).size < ids.length) yield "Duplicate item found. Remove duplicate items from your input.";
  for (const [at, item] of items.entries()) {
    const { type = "message", id, call_id, encrypted_content: sealed } = item;
    if (type === "item_reference" || (type === "reasoning" && !sealed && !stored.has(id))) {
      yield {
        status: 404,
        message: `Item with id '${id}' not found. Items are not persisted when \`store\` is set to false.`,
      };
    }
    if (id?.length > 64 || call_id?.length > 64)
      yield `Invalid 'input[${at}]': an id has at most 64 characters`;
    if (id && !new RegExp(`^${ID_PREFIXES[type] ?? ""}[\\w-]*$`).test(id))
      yield `Invalid 'input[${at}].id': '${id}'`;
    if (type === "reasoning") {
      if (!item.summary) yield `Missing required parameter: 'input[${at}].summary'`;
      if (sealed && sealed !== sign(model, "reasoning"))
        yield `The encrypted content for item ${id} could not be verified`;
      if (!isOutput(items.slice(at).find((next) => next.type !== "reasoning"))) {
        yield `Item '${id}' of type 'reasoning' was provided without its required following item`;
      }
    }
    // The id of an item that followed reasoning names that reasoning.
    const [, needed] = /_after_(\w+)$/.exec(id ?? "") ?? [];
    if (needed && !ids.includes(needed))
      yield `Item '${id}' was provided without its required 'reasoning' item: '${needed}'`;
  }
}

export const responses = {
  path: /\/responses$/,
  event: namedEvent,
  keepAlive: namedEvent({ type: "keepalive", sequence_number: 0 }),
  errorBody: openAiError,
  faults,

  overflow: ({ tokens }, window) =>
    tokens > window && {
      code: "context_length_exceeded",
      message: "Your input exceeds the context window of this model.",
    },

  read: (body, { stored }) => ({
    model: body.model,
    maxTokens: body.max_output_tokens,
    system: body.instructions ?? message("system", blocksOf(body.input.find(isSystem)?.content)).text,
    tools: body.tools ?? [],
    messages: readMessages(itemsOf(body, stored).filter((item) => !isSystem(item))),
  }),

  writer({ model, body }, { input, cacheRead, reasoning, raw }, { id, stored }) {
    const output = [];
    let sequence = 0;
    const event = (type, fields) => ({ type: `response.${type}`, sequence_number: sequence++, ...fields });
    const response = (fields) => ({
      response: { id: `resp_${id}`, object: "response", created_at: 0, model, output, ...fields },
    });
    const itemId = ({ type, index }) => {
      if (type === "thinking") return `rs_${id}`;
      return `${type === "call" ? "fc" : "msg"}_${id}_${index}${output[0]?.type === "reasoning" ? `_after_rs_${id}` : ""}`;
    };
    const partOf = ({ type, sent }) =>
      ({
        thinking: { type: "summary_text", text: sent },
        text: { type: "output_text", text: sent, annotations: [] },
        refusal: { type: "refusal", refusal: sent },
      })[type];
    const itemOf = (block, done) => {
      const common = { id: itemId(block), status: done ? "completed" : "in_progress" };
      const parts = done ? [partOf(block)] : [];
      if (block.type === "call") {
        return {
          type: "function_call",
          ...common,
          call_id: block.id,
          name: block.name,
          arguments: block.sent,
        };
      }
      if (block.type !== "thinking") return { type: "message", ...common, role: "assistant", content: parts };
      return {
        type: "reasoning",
        id: common.id,
        summary: parts,
        encrypted_content: sign(model, "reasoning"),
      };
    };
    const about = (block, type, fields) => {
      const within = block.type === "thinking" ? { summary_index: 0 } : { content_index: 0 };
      return event(type, { item_id: itemId(block), output_index: block.index, ...within, ...fields });
    };
    const partEvent = (block, stage) =>
      about(block, `${block.type === "thinking" ? "reasoning_summary_part" : "content_part"}.${stage}`, {
        part: partOf(block),
      });
    const streams = {
      thinking: "reasoning_summary_text",
      text: "output_text",
      refusal: "refusal",
      call: "function_call_arguments",
    };
    return {
      start: () => event("created", response({ status: "in_progress" })),
      open: (block) => [
        event("output_item.added", { output_index: block.index, item: itemOf(block, false) }),
        ...(block.type === "call" ? [] : [partEvent(block, "added")]),
      ],
      delta: (block, delta) => about(block, `${streams[block.type]}.delta`, { delta }),
      close(block) {
        const item = itemOf(block, true);
        output.push(item);
        if (body.store !== false) stored.set(item.id, item);
        return [
          block.type === "call"
            ? about(block, `${streams.call}.done`, { arguments: block.sent })
            : partEvent(block, "done"),
          event("output_item.done", { output_index: block.index, item }),
        ];
      },
      error: ({ type, message }) =>
        event("failed", response({ status: "failed", error: { code: type, message } })),
      end(finish, output_tokens) {
        const usage = {
          input_tokens: input + cacheRead,
          input_tokens_details: { cached_tokens: cacheRead },
          output_tokens,
          output_tokens_details: { reasoning_tokens: reasoning },
          total_tokens: input + cacheRead + output_tokens,
          ...raw,
        };
        const whole = finish === "stop" || finish === "toolUse";
        const status = whole ? "completed" : "incomplete";
        const incomplete_details = whole ? null : { reason: INCOMPLETE[finish] ?? finish };
        return event(status, response({ status, incomplete_details, usage }));
      },
    };
  },
};
