// Gemini's generateContent. The rules are from its reference, its guides to thinking and thought signatures, and its errors.
import { imageFaults, message, sign, subschemas } from "./shared.mjs";

const FINISHES = { stop: "STOP", toolUse: "STOP", length: "MAX_TOKENS", filtered: "SAFETY" };
const STATUSES = {
  401: "UNAUTHENTICATED",
  403: "PERMISSION_DENIED",
  404: "NOT_FOUND",
  429: "RESOURCE_EXHAUSTED",
  500: "INTERNAL",
  503: "UNAVAILABLE",
};
/** What Google says to send with a call that Gemini did not make. */
const STAND_INS = ["skip_thought_signature_validator", "context_engineering_is_the_way_to_go"].flatMap(
  (text) => [text, btoa(text)],
);
/** JSON Schema's keywords that `parameters` lacks. `parametersJsonSchema` has them. */
const NOT_OPENAPI = ["$schema", "$ref", "$defs", "const", "additionalProperties", "exclusiveMinimum"];

export const signsCalls = (model) => /gemini-(?:[3-9]|\w+-latest)/.test(model);

/** The first call of each step since the user last spoke needs a signature, and any signature must be the model's own. */
export function* signatureFaults({ model, messages }) {
  const turnStart = messages.findLastIndex(({ role }) => role === "user");
  for (const [at, { toolCalls }] of messages.entries()) {
    if (signsCalls(model) && at > turnStart && toolCalls.length > 0 && !toolCalls[0].signature) {
      yield "Function call is missing a thought_signature in functionCall parts";
    }
    for (const { signature } of toolCalls) {
      if (signature && ![sign(model, "call"), ...STAND_INS].includes(signature))
        yield "Corrupted thought signature";
    }
  }
}

function partOf({ text, thought, inlineData, thoughtSignature: signature }) {
  if (inlineData) return { media: inlineData };
  return thought ? { thinking: { text, signature } } : { text };
}

// Calls and results pair by their order, so each gets its place as its id.
function readContent({ role, parts = [] }, at) {
  const calls = parts
    .filter((part) => part.functionCall)
    .map(({ functionCall: { name, args }, thoughtSignature: signature }, position) => ({
      call: { id: `${name}_${at}_${position}`, name, arguments: args ?? {}, ...(signature && { signature }) },
    }));
  if (role === "model") return [message("assistant", [...parts.map(partOf), ...calls])];
  const results = parts
    .flatMap((part) => part.functionResponse ?? [])
    .map(({ name, response, parts = [] }, position) => {
      const value = response.output ?? response.error ?? response.content ?? response;
      const text = typeof value === "string" ? value : JSON.stringify(value);
      const fields = { toolCallId: `${name}_${at - 1}_${position}`, isError: "error" in response };
      return message("tool", [{ text }, ...parts.map(partOf)], fields);
    });
  const onlyResults = results.length > 0 && results.length === parts.length;
  return onlyResults ? results : [...results, message("user", parts.map(partOf))];
}

function* faults(request) {
  const { body, model, messages, tools, maxTokens } = request;
  if (maxTokens < 1) yield "max_output_tokens must be positive";
  if (messages.at(-1).role === "assistant") yield "Requests ending with a model turn are not supported";
  for (const [at, { parts = [] }] of body.contents.entries()) {
    if (parts.length === 0) yield "contents.parts must not be empty";
    if (parts.some((part) => part.functionCall) && body.contents[at - 1]?.role !== "user") {
      yield "A function call turn must come immediately after a user turn or a function response turn";
    }
    for (const { text, thoughtSignature, functionResponse } of parts) {
      // Vertex refuses this.
      if (text === "" && !thoughtSignature)
        yield "Unable to submit request because it must have a text parameter";
      if (text !== undefined && thoughtSignature && thoughtSignature !== sign(model, "text"))
        yield "Corrupted thought signature";
      if (functionResponse?.parts && !signsCalls(model))
        yield "Multimodal function responses are not supported for this model";
    }
  }
  yield* signatureFaults(request);
  yield* imageFaults(messages, { types: ["png", "jpeg", "webp", "heic", "heif"], most: 3600 });

  for (const { name } of tools)
    if (!/^[a-z_][\w.:-]{0,127}$/i.test(name)) yield `Invalid function name ${name}`;
  for (const { parameters } of declarations(body)) {
    for (const schema of subschemas(parameters)) {
      const unknown = NOT_OPENAPI.find((keyword) => keyword in schema);
      if (unknown) yield `Invalid JSON payload received. Unknown name "${unknown}"`;
    }
  }
  for (const { name, parameters } of tools) {
    if (parameters && parameters.type?.toLowerCase() !== "object")
      yield `The parameters of ${name} should be of type OBJECT`;
  }

  const { thinkingBudget: budget, thinkingLevel: level } = body.generationConfig?.thinkingConfig ?? {};
  const alwaysThinks = model.includes("-pro");
  if (level && budget !== undefined) yield "Only one of thinking budget and thinking level may be set";
  if (level && !signsCalls(model)) yield "Thinking level is not supported for this model";
  if (alwaysThinks && budget >= 0 && budget < 128)
    yield `Budget ${budget} is invalid. This model only works in thinking mode.`;
  if ((alwaysThinks || /gemini-3\.[78]-flash$/.test(model)) && /minimal/i.test(level))
    yield "Thinking level MINIMAL is not supported for this model";
}

const declarations = ({ tools = [] }) => tools.flatMap((tool) => tool.functionDeclarations ?? []);

export const gemini = {
  path: /\/models\/[^/]+:streamGenerateContent$/,
  event: (event) => `data: ${JSON.stringify(event)}\r\n\r\n`,
  keepAlive: ": keep-alive\r\n\r\n",
  errorBody: (code, message) => ({ error: { code, message, status: STATUSES[code] ?? "INVALID_ARGUMENT" } }),
  faults,

  overflow: ({ tokens }, window) =>
    tokens > window &&
    `The input token count (${tokens}) exceeds the maximum number of tokens allowed (${window}).`,

  read: (body, { url }) => ({
    model: /\/models\/([^/]+):/.exec(url)[1],
    maxTokens: body.generationConfig?.maxOutputTokens,
    system: message("system", body.systemInstruction?.parts ?? []).text,
    tools: declarations(body).map((tool) => ({
      name: tool.name,
      parameters: tool.parametersJsonSchema ?? tool.parameters,
    })),
    messages: body.contents.flatMap(readContent),
  }),

  writer({ model }, { input, cacheRead, reasoning, raw }, { id }) {
    const chunk = (parts, candidate, fields) => ({
      candidates: [{ content: { role: "model", parts }, index: 0, ...candidate }],
      modelVersion: model,
      responseId: id,
      ...fields,
    });
    let called = false;
    return {
      start: () => [],
      open: () => [],
      delta: ({ type }, text) =>
        type === "call" ? [] : chunk([{ text, ...(type === "thinking" && { thought: true }) }]),
      // A call comes whole.
      close({ type, name, sent, position }) {
        if (type !== "call") return [];
        called = true;
        const signed = position === 0 && { thoughtSignature: sign(model, "call") };
        return chunk([{ functionCall: { name, args: JSON.parse(sent) }, ...signed }]);
      },
      error: ({ message }) => gemini.errorBody(503, message),
      end(finish, output) {
        const usageMetadata = {
          promptTokenCount: input + cacheRead,
          cachedContentTokenCount: cacheRead,
          candidatesTokenCount: output - reasoning,
          thoughtsTokenCount: reasoning,
          totalTokenCount: input + cacheRead + output,
          ...raw,
        };
        // An answer with no call has its signature in a last, empty part.
        const signed = !called && signsCalls(model) && { thoughtSignature: sign(model, "text") };
        return chunk(
          [{ text: "", ...signed }],
          { finishReason: FINISHES[finish] ?? finish },
          { usageMetadata },
        );
      },
    };
  },
};
