import type { ModelCall, ModelRequest } from "@keelson/core";

/** A request to a model, or a poll, which has no more than `ModelCall`. */
export type Call = ModelCall & Partial<ModelRequest>;

/** The wire formats that are read and repaired. Each ends every whole response with a reason. */
export type Format = "chat" | "responses" | "anthropic" | "gemini";

/** What is known of one response, from the wire or from a library. */
export interface Seen {
  format?: Format;
  status?: number;
  headers?: Headers;
  /** The start of the body, if the status is an error. */
  errorBody?: string;
  /** The provider's own word for why the response ended. */
  finishReason?: string;
  /** What broke the connection. */
  networkError?: unknown;
  /** An error that came as an event, with the HTTP status that it names, if it names one. */
  errorEvent?: { readonly message: string; readonly json: string; readonly status?: number };
  /** Why the prompt was blocked. */
  blockReason?: string;
  /** What the model said in declining to answer. */
  refusal?: string;
  /** The first and the last event that state usage, as JSON. Some servers state it in every event. */
  usageEvents?: [first: string, last: string];
  /** Gemini's signatures in the chat format, by call id. */
  signatures?: Map<string, string>;
}
