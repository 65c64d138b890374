import type {
  AssistantMessage,
  Context,
  DeferredHandle,
  JsonObject,
  Message,
  ModelIdentity,
  ThinkingLevel,
} from "@keelson/session";
import type { Frame } from "./frames.ts";

/** What the runtime knows of a model. A pi-ai `Model` is one. */
export interface Model {
  readonly provider: string;
  readonly id: string;
  readonly api: string;
  /** In tokens. */
  readonly contextWindow: number;
  /** The most tokens that one response can hold. */
  readonly maxTokens: number;
  /** Without it, the model cannot be used under `limits.maxCostUsd`. */
  readonly cost?: ModelCost;
  /** Where it is served. A session remembers the addresses that have answered it. */
  readonly baseUrl?: string;
  /** Whether its port can send `file` blocks. If not, a new file is refused, and an earlier one becomes a note. */
  readonly takesFiles?: boolean;
}

/** A model's prices, in US dollars per million tokens. */
export interface ModelCost {
  readonly input: number;
  readonly output: number;
  /** By default, the price of input. */
  readonly cacheRead?: number;
  /** By default, the price of input, and a quarter more in Anthropic's format. */
  readonly cacheWrite?: number;
  /** Prices for the whole of a request whose input, cached or not, is above a size. The highest that it passes applies. */
  readonly tiers?: readonly (Omit<ModelCost, "tiers" | "known"> & { readonly inputTokensAbove: number })[];
  /** Whether zeros mean that the model is free. If false, they only stand in for prices that nobody stated. */
  readonly known?: boolean;
}

/** The request options that are harmless to store. An operation captures them, so a retry repeats them. */
export interface CapturedStreamOptions {
  readonly temperature?: number;
  readonly maxTokens?: number;
  readonly cacheRetention?: "none" | "short" | "long";
  readonly transport?: "sse" | "websocket" | "auto";
  /** How long to wait for response headers. */
  readonly timeoutMs?: number;
  /** Asks the provider to answer later, through a handle that is polled. */
  readonly deferred?: boolean;
}

/** Provider-neutral request options. Those beyond `CapturedStreamOptions` are read live and never stored. */
export interface StreamOptions extends CapturedStreamOptions {
  readonly headers?: Readonly<Record<string, string>>;
  readonly metadata?: JsonObject;
}

/** A tool as the model sees it. */
export interface ToolDeclaration {
  readonly name: string;
  readonly description: string;
  /** JSON Schema. */
  readonly parameters: JsonObject;
  /** The tool's own, if it has any. */
  readonly portOptions?: JsonObject;
}

/** What every call to a provider carries. */
export interface ModelCall {
  /** Its `maxTokens` is cut to what the window has left. A port asks for no more than that, thinking included. */
  readonly model: Model;
  readonly options: StreamOptions;
  /** Fires on abort, on close and when the stream stalls. The runtime waits at most `abortGraceMs` after that. */
  readonly signal: AbortSignal;
}

/** One request to a model. Its messages are frozen, and a strict provider accepts them as they are. */
export interface ModelRequest extends ModelCall {
  readonly purpose: "turn" | "compaction" | "branch_summary";
  /** Stable for a session, for providers that key their prompt cache on it: 32 hex digits, not the session's id. */
  readonly sessionId: string;
  readonly systemPrompt: string;
  readonly messages: readonly Message[];
  readonly tools: readonly ToolDeclaration[];
  readonly thinkingLevel: ThinkingLevel;
  /** It is made after a refusal, only to see whether the provider takes it. Its answer is thrown away. */
  readonly probe?: true;
  /** If present, the port passes it the wire payload and sends what it returns. */
  readonly onPayload?: (payload: unknown) => Promise<unknown>;
  /** The port calls it when the provider shows that it is still working, as with a keep-alive, but has no frame. */
  readonly onKeepAlive?: () => void;
}

/** Why a request failed, as far as the runtime needs to know. */
export interface ModelFailure {
  /** The HTTP status, or the one that the provider's error stands for. */
  readonly status?: number;
  /** The connection failed before any answer came. */
  readonly unreachable?: boolean;
  /** The same request may succeed later. */
  readonly retryable: boolean;
  /** The request is too large for the model or the provider. */
  readonly overflow?: boolean;
  /** The provider turned the request down for no known cause, with no output. A plainer history may pass. */
  readonly refused?: boolean;
  /** A content filter stopped the request or its answer, or the model declined to answer. */
  readonly filtered?: boolean;
  /** The account has no quota or credit left. */
  readonly outOfQuota?: boolean;
  /** The provider's `Retry-After`: a delay, or an instant in Unix milliseconds. */
  readonly retryAfter?: { readonly delayMs: number } | { readonly at: number };
}

/** A failure, with what the runtime knows of its circumstances. */
export interface FailedAttempt extends ModelFailure {
  /** The model that failed. An orphan has none, since it was the process that did. */
  readonly model?: ModelIdentity;
  /** The provider is down or busy, and has produced nothing. It is set only under a policy with `giveUpAfterMs`. */
  readonly outage?: boolean;
  /** The provider may well be up, as when it has answered others since this request last failed. The wait is short. */
  readonly busy?: boolean;
  /** Since this request last failed, the provider has answered others and failed none. */
  readonly alone?: boolean;
  /** It was no fault of the request's or the provider's, so it does not count, and the next is made at once. */
  readonly excused?: boolean;
}

/** A settled response. A `failure` goes with the stop reason `error`. */
export interface ModelResponse {
  readonly message: AssistantMessage;
  readonly failure?: ModelFailure;
}

/** The model port: all that the runtime knows of providers. It makes one attempt a call, and never retries. */
export interface Models {
  /** The model that a harness uses if it is given none. */
  readonly defaultModel?: Model;
  /**
   * The model with this identity, if the port can reach it.
   * @param supplied The application's own object for that identity, if it gave one.
   */
  find(identity: ModelIdentity, supplied?: Model): Model | undefined;
  /** Loads a catalogue that `find` needs. The runtime awaits it before it takes a model for missing. */
  load?(): Promise<void>;
  /**
   * Text that differs between the credentials that calls would use. It is asked for only during an outage or a
   * cool-down, and is never stored. Ports that have it share what they learn of an outage with all the others of
   * their process.
   */
  credential?(call: Omit<ModelCall, "signal">): string | Promise<string>;
  /** Streams one response. A rejection counts as a failure that is not retried. */
  stream(request: ModelRequest, onFrame: (frame: Frame) => void, context: Context): Promise<ModelResponse>;
  /** Asks once after a deferred response. One that is still pending has the stop reason `deferred`. */
  poll?(
    request: ModelCall & { readonly handle: DeferredHandle },
    onFrame: (frame: Frame) => void,
    context: Context,
  ): Promise<ModelResponse>;
  /** Tells the provider that a deferred response is no longer wanted. */
  cancel?(request: ModelCall & { readonly handle: DeferredHandle }, context: Context): Promise<void>;
}

/** The time that the provider asked not to be tried before, or else `now`. */
export function retryAfterAt({ retryAfter }: ModelFailure, now: number): number {
  const asked = !retryAfter ? now : "at" in retryAfter ? retryAfter.at : now + retryAfter.delayMs;
  return Number.isFinite(asked) ? asked : now;
}

/** What an error says of a model that the built-in catalogue, which is frozen, may be too old to have. */
export const NEWER_MODELS =
  "Models newer than the built-in catalogue need @earendil-works/pi-ai 1.x, or the AI SDK with @keelson/ai-sdk, on Node 22.19 or later.";

/** The identity of a model. */
export function modelIdentity(model: Model | ModelIdentity): ModelIdentity {
  return { provider: model.provider, modelId: "modelId" in model ? model.modelId : model.id };
}

/** A model as `provider/id`. */
export function modelName(model: Model | ModelIdentity): string {
  const { provider, modelId } = modelIdentity(model);
  return `${provider}/${modelId}`;
}
