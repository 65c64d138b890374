import { setImmediate } from "node:timers/promises";
import type {
  Frame,
  Model,
  ModelCall,
  ModelFailure,
  ModelRequest,
  ModelResponse,
  Models,
} from "@keelson/core";
import {
  type AssistantMessage,
  checkOptions,
  completeUsage,
  type DeferredHandle,
  messageText,
  type PartialUsage,
  type ToolCall,
} from "@keelson/session";
import { brokenRule, countTokens, requestTokens } from "./request-rules.ts";
import { cursorsOf, ScriptCursor } from "./script-cursor.ts";

/** A call that the scripted model makes. */
export interface ScriptedCall {
  readonly name: string;
  /** Text is sent as it is, so it can be JSON that is cut short. */
  readonly args?: object | string;
  readonly id?: string;
}

/** One response of the scripted model. A string is an answer with that text. */
export type ScriptedReply =
  | string
  | {
      readonly thinking?: string;
      readonly thinkingSignature?: string;
      /** An iterable is streamed piece by piece, so an async generator sets the pace. */
      readonly text?: string | Iterable<string> | AsyncIterable<string>;
      readonly toolCalls?: readonly ScriptedCall[];
      /** Ends the response as the output limit would. */
      readonly stopReason?: "length";
      readonly usage?: PartialUsage;
      /** Fails after the content. It is not retried unless `retryable` says so. */
      readonly error?: Partial<ModelFailure> & { readonly message: string };
      /** Answers with a handle of this id, to be polled. */
      readonly deferred?: string;
      /** Goes silent after the content, until its signal fires. */
      readonly hang?: boolean;
    };

type Block = AssistantMessage["content"][number];

type Responder<Request> = (request: Request, index: number) => ScriptedReply | Promise<ScriptedReply>;

/** The replies in order, or a function that gives each. Under `crashAtEveryCommit`, a lost reply is given again. */
export type Script<Request = ModelRequest> =
  readonly (ScriptedReply | Responder<Request>)[] | Responder<Request>;

/** The options of `scriptedModels`. */
export interface ScriptedOptions {
  /** If false, requests are not checked or measured, and a call costs the same at any length of history. */
  readonly check?: boolean;
  /** Laid over the default model. */
  readonly model?: Partial<Model>;
  /** The only models that the port has. By default it has whichever it is asked for by object. */
  readonly models?: readonly Model[];
  /** Refuses a request, and gives no reason. The port then answers a recovery's probes itself, so the script has only turns. */
  readonly refuses?: (request: ModelRequest) => boolean;
  /** The replies to polls of deferred responses. */
  readonly polls?: Script<ModelCall & { readonly handle: DeferredHandle }>;
}

/** A model port that follows a script. */
export interface ScriptedModels extends Models {
  readonly defaultModel: Model;
  /** Every request so far. */
  readonly requests: readonly ModelRequest[];
  /** The handle of every poll so far. */
  readonly polled: readonly DeferredHandle[];
  /** The handle of every deferred response that was cancelled. */
  readonly cancelled: readonly DeferredHandle[];
}

const DEFAULT_MODEL: Model = {
  provider: "scripted",
  id: "model",
  api: "scripted",
  contextWindow: 200_000,
  maxTokens: 16_384,
  // A reply's `usage` says what it costs.
  cost: { input: 0, output: 0 },
};

const REFUSED: ScriptedReply = { error: { status: 400, refused: true, message: "The request was refused." } };

/** A port for tests. As a strict provider does, it refuses a request that is malformed or over the window. */
export function scriptedModels(script: Script, options: ScriptedOptions = {}): ScriptedModels {
  checkOptions(options, "scriptedModels", ["check", "model", "models", "polls", "refuses"]);
  const { check = true, models, polls = [], refuses } = options;
  const defaultModel = models?.[0] ?? { ...DEFAULT_MODEL, ...options.model };
  const requests: ModelRequest[] = [];
  const polled: DeferredHandle[] = [];
  const cancelled: DeferredHandle[] = [];
  const replyCursor = new ScriptCursor<ModelRequest>(({ sessionId, systemPrompt, messages }) =>
    JSON.stringify([sessionId, systemPrompt, messages.map(messageText)]),
  );
  const pollCursor = new ScriptCursor<DeferredHandle>(({ id }) => id);
  const port: ScriptedModels = {
    defaultModel,
    requests,
    polled,
    cancelled,
    find: ({ provider, modelId }, supplied) =>
      (models ?? [supplied ?? defaultModel]).find(
        (model) => model.provider === provider && model.id === modelId,
      ),
    async stream(request, onFrame) {
      requests.push(request);
      const tokens = check ? requestTokens(request) : 0;
      const refusal = check ? refuse(request, tokens) : undefined;
      if (refusal) return play(request, () => refusal, "refused", tokens, onFrame);
      if (refuses?.(request)) return play(request, () => REFUSED, "refused", 0, onFrame);
      if (refuses && request.probe) return play(request, () => "OK", "probe", tokens, onFrame);
      const turn = replyCursor.take(request);
      const choose = () => next(script, request, turn.index);
      const response = await play(request, choose, `call_${turn.index}`, tokens, onFrame);
      turn.failed = response.failure !== undefined;
      return response;
    },
    async poll(request, onFrame) {
      polled.push(request.handle);
      const turn = pollCursor.take(request.handle);
      const choose = () => next(polls, request, turn.index);
      const response = await play(request, choose, `polled_${turn.index}`, 0, onFrame);
      turn.failed = response.failure !== undefined || response.message.stopReason === "deferred";
      return response;
    },
    async cancel({ handle }) {
      cancelled.push(handle);
    },
  };
  cursorsOf.set(port, [replyCursor, pollCursor]);
  return port;
}

function refuse(request: ModelRequest, tokens: number): ScriptedReply | undefined {
  const rule = brokenRule(request);
  if (rule) return { error: { status: 400, message: `The request is malformed: ${rule}.` } };
  const { contextWindow, maxTokens } = request.model;
  const limit = request.options?.maxTokens ?? maxTokens;
  // The runtime asks for this little whatever is left, and many providers do not count the limit at all.
  const isCounted = tokens <= contextWindow && limit > Math.min(2048, contextWindow / 8);
  if (isCounted ? tokens + limit <= contextWindow || isUnderstated(request) : tokens <= contextWindow)
    return undefined;
  return {
    error: {
      status: 400,
      overflow: true,
      message: `${tokens} tokens${isCounted ? ` and an output limit of ${limit}` : ""} do not fit a window of ${contextWindow}.`,
    },
  };
}

/** Whether the last count is too low for what is now before it, as when a script has stated its own usage. */
function isUnderstated(request: ModelRequest): boolean {
  const { messages } = request;
  const at = messages.findLastIndex(
    (message) => message.role === "assistant" && message.usage.totalTokens > 0,
  );
  const last = messages[at];
  if (last?.role !== "assistant") return false;
  return last.usage.totalTokens < requestTokens({ ...request, messages: messages.slice(0, at + 1) });
}

function next<Request>(
  script: Script<Request>,
  request: Request,
  index: number,
): ScriptedReply | Promise<ScriptedReply> {
  const step = typeof script === "function" ? script : script[index];
  if (step === undefined)
    return { error: { message: `The script has no reply number ${index + 1}. Add one.` } };
  return typeof step === "function" ? step(request, index) : step;
}

async function play(
  { model, signal }: ModelCall,
  choose: () => ScriptedReply | Promise<ScriptedReply>,
  idPrefix: string,
  inputTokens: number,
  onFrame: (frame: Frame) => void,
): Promise<ModelResponse> {
  const content: Block[] = [];
  const respond = (fields: Partial<AssistantMessage>): AssistantMessage => ({
    role: "assistant",
    content: content.map((block) => ({ ...block })),
    api: model.api,
    provider: model.provider,
    model: model.id,
    usage: completeUsage(undefined),
    stopReason: "stop",
    timestamp: 0,
    ...fields,
  });
  let onAbort = () => {};
  const aborted = new Promise<ModelResponse>((resolve) => {
    onAbort = () => resolve({ message: respond({ stopReason: "aborted" }) });
  });
  signal.addEventListener("abort", onAbort);

  const perform = async (): Promise<ModelResponse> => {
    const chosen = await choose();
    const reply = typeof chosen === "string" ? { text: chosen } : chosen;
    // A real response never comes in the turn of the event loop that asked for it.
    await setImmediate();
    const outputTokens = await streamContent(reply, content, idPrefix, signal, onFrame);
    if (reply.hang) return aborted;
    const usage = completeUsage(
      reply.usage ?? (inputTokens > 0 ? { input: inputTokens, output: outputTokens } : {}),
    );
    if (reply.error) {
      const { message: errorMessage, ...failure } = reply.error;
      return {
        message: respond({ usage, stopReason: "error", errorMessage }),
        failure: { retryable: false, ...failure },
      };
    }
    if (reply.deferred !== undefined) {
      const deferred = { provider: model.provider, modelId: model.id, api: model.api, id: reply.deferred };
      return { message: respond({ usage: completeUsage(reply.usage), stopReason: "deferred", deferred }) };
    }
    return {
      message: respond({
        usage,
        stopReason: reply.stopReason ?? (reply.toolCalls?.length ? "toolUse" : "stop"),
      }),
    };
  };
  return Promise.race([aborted, perform()]).finally(() => signal.removeEventListener("abort", onAbort));
}

/** Emits a reply's frames, builds its content alongside, and returns how many tokens that took. */
async function streamContent(
  { thinking, thinkingSignature, text, toolCalls = [] }: Exclude<ScriptedReply, string>,
  content: Block[],
  idPrefix: string,
  signal: AbortSignal,
  onFrame: (frame: Frame) => void,
): Promise<number> {
  const deltas: string[] = [];
  const emit = (type: Exclude<Frame["type"], "toolcall_start">, delta: string) => {
    deltas.push(delta);
    onFrame({ type, contentIndex: content.length - 1, delta });
  };
  if (signal.aborted) return 0;
  if (thinking !== undefined) {
    content.push({ type: "thinking", thinking, thinkingSignature });
    emit("thinking_delta", thinking);
  }
  if (text) {
    const block = { type: "text" as const, text: "" };
    content.push(block);
    for await (const delta of typeof text === "string" ? [text] : text) {
      if (signal.aborted) return countTokens(deltas);
      block.text += delta;
      emit("text_delta", delta);
    }
  }
  for (const [index, { name, args = {}, id = `${idPrefix}_${index}` }] of toolCalls.entries()) {
    const raw = typeof args === "string" ? args : JSON.stringify(args);
    const contentIndex = content.push({ type: "toolCall", id, name, ...parseArguments(raw) }) - 1;
    onFrame({ type: "toolcall_start", contentIndex, id, name });
    emit("toolcall_delta", raw);
  }
  return countTokens(deltas);
}

function parseArguments(raw: string): Pick<ToolCall, "arguments" | "partialArguments"> {
  try {
    if (raw.trimStart().startsWith("{")) return { arguments: JSON.parse(raw) };
  } catch {
    // Cut short, which is what the script asked for.
  }
  return { arguments: {}, partialArguments: raw };
}
