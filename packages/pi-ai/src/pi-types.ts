// Structural types that fit both @mariozechner/pi-ai and its successor, so that users need the types of neither.
import type { Model, ModelCost } from "@keelson/core";
import type { AssistantMessage, DeferredHandle, ThinkingLevel } from "@keelson/session";

/** A pi-ai model: one from its catalogue, or your own description of a server. */
export interface PiModel extends Omit<Model, "takesFiles"> {
  readonly name: string;
  readonly baseUrl: string;
  readonly reasoning: boolean;
  /** What the server calls each thinking level. With null, it does not have that one. */
  readonly thinkingLevelMap?: Partial<Record<ThinkingLevel, string | null>>;
  readonly input: ("text" | "image")[];
  /** US dollars per million tokens. */
  readonly cost: ModelCost & { readonly cacheRead: number; readonly cacheWrite: number };
  readonly headers?: Record<string, string>;
  /** pi-ai's switches for servers that depart from their wire format. */
  readonly compat?: object;
}

/** The `Models` object of `@earendil-works/pi-ai` 1.x, as far as Keelson uses it. */
export interface PiModelCollection {
  getProvider(id: string): object | undefined;
  getModel(provider: string, id: string): PiModel | undefined;
  streamSimple(model: Model, context: object, options?: object): AsyncIterable<object>;
  fetchDeferred(model: Model, handle: DeferredHandle, options?: object): Promise<object>;
  cancelDeferred(model: Model, handle: DeferredHandle, options?: object): Promise<void>;
}

/** Starts one request. Its events are `PiEvent`s. */
export type StreamSimple = PiModelCollection["streamSimple"];

/** A response, with the successor's fields that are read but not stored. */
export interface PiMessage extends AssistantMessage {
  readonly usage: AssistantMessage["usage"] & { readonly cacheWrite1h?: number };
  readonly rawStopReason?: string;
  readonly responseModel?: string;
}

/** The events that matter here. `partial` is one object that pi-ai keeps changing, ahead of the event. */
export type PiEvent =
  | {
      type: "text_delta" | "thinking_delta" | "toolcall_delta";
      contentIndex: number;
      delta: string;
      partial: AssistantMessage;
    }
  | { type: "toolcall_start"; contentIndex: number; partial: AssistantMessage }
  | { type: "done"; message: PiMessage }
  | { type: "error"; error: PiMessage };
