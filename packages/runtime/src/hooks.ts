import type { OperationKind, StreamOptions, SummaryDecision, ToolCallRef, ToolOutcome } from "@keelson/core";
import type { MessageInput } from "@keelson/session";
import {
  type AssistantMessage,
  type Context,
  InvalidInput,
  type JsonObject,
  type Message,
  type ModelIdentity,
} from "@keelson/session";
import type { RunRef } from "./config/run-ref.ts";
import { checkCallback } from "./events/check-listener.ts";
import type { Resources } from "./resources/resources.ts";
import type { ToolResult } from "./tool.ts";

interface SummaryEvent {
  readonly previousSummary: string;
  /** What the summary is to cover. */
  readonly messages: readonly Message[];
  readonly customInstructions?: string;
}

interface RequestEvent {
  readonly model: ModelIdentity;
  readonly purpose: "turn" | "compaction" | "branch_summary" | "poll";
}

/** What each hook is told, and what it may return. A throw, or any other answer, stops what the hook guards. */
export interface HookMap {
  /** Once each time that a drive starts. A throw stops that drive, and the operation stays as it was. */
  before_drive: { event: { readonly operation: OperationKind }; result: never };
  /** Before a run's first request. The messages are stored after the prompt. */
  before_run: {
    event: { readonly prompt: readonly Message[]; readonly resources: Resources };
    result: { readonly messages?: readonly MessageInput[] };
  };
  /** Changes one request. Nothing of it is stored, so it must give the same answer every time. */
  transform_context: {
    event: {
      /** For a summary, `messages` are those that it is to cover, and `systemPrompt` is not used. */
      readonly purpose: "turn" | "compaction" | "branch_summary";
      readonly messages: readonly Message[];
      readonly systemPrompt: string;
    };
    result: { readonly messages?: readonly MessageInput[]; readonly systemPrompt?: string };
  };
  /** The options that it returns are laid over the request's. */
  before_request: {
    event: RequestEvent & { readonly streamOptions: StreamOptions };
    result: { readonly streamOptions?: StreamOptions };
  };
  /** Replaces the provider's wire payload. */
  before_payload: {
    event: RequestEvent & { readonly payload: unknown };
    result: { readonly payload?: unknown };
  };
  /** Replaces a response before it is shown or stored, so responses do not stream. Its usage stays what was billed. */
  after_response: {
    event: { readonly message: AssistantMessage };
    result: { readonly message?: AssistantMessage };
  };
  /** Replaces a call's arguments, or blocks it with a reason for the model. After an approval it runs again, and can only block. */
  before_tool: {
    event: ToolCallRef & { readonly args: JsonObject };
    result: { readonly args?: JsonObject; readonly block?: string };
  };
  /** The fields that it returns are laid over the result of a tool that ran, or the checkpoint that stands in for one. */
  after_tool: {
    event: ToolCallRef & { readonly args: JsonObject; readonly result: ToolOutcome };
    result: Partial<ToolResult>;
  };
  before_compaction: {
    event: SummaryEvent & {
      readonly reason: "manual" | "threshold" | "overflow";
      readonly retainedTail: readonly Message[];
      readonly tokensBefore: number;
    };
    result: SummaryDecision;
  };
  /** Before a navigation that summarises. */
  before_navigation: { event: SummaryEvent & { readonly targetId: string | null }; result: SummaryDecision };
  /** When a run would complete. If any handler returns messages, they are placed and the run goes on. */
  before_run_end: {
    event: { readonly finalMessage?: AssistantMessage };
    result: { readonly messages?: readonly MessageInput[] };
  };
}

/** What every hook is told. */
export interface HookInvocation extends RunRef {
  /** Fires when the run is aborted or the harness closes. The context's signal is only the caller's. */
  readonly signal: AbortSignal;
}

/** The name of a hook. */
export type HookName = keyof HookMap;

/** The fields that each hook may return. */
export const ANSWER_FIELDS: { readonly [Name in HookName]: readonly (keyof HookMap[Name]["result"])[] } = {
  before_drive: [],
  before_run: ["messages"],
  transform_context: ["messages", "systemPrompt"],
  before_request: ["streamOptions"],
  before_payload: ["payload"],
  after_response: ["message"],
  before_tool: ["args", "block"],
  after_tool: ["content", "details", "isError", "usage", "terminate", "json"],
  before_compaction: ["decline", "summary"],
  before_navigation: ["decline", "summary"],
  before_run_end: ["messages"],
};

const HOOK_NAMES = Object.keys(ANSWER_FIELDS);

/** Whether there is a hook of this name. */
export function isHookName(name: string): name is HookName {
  return Object.hasOwn(ANSWER_FIELDS, name);
}

// biome-ignore lint/suspicious/noConfusingVoidType: a handler that has nothing to say needs no return statement
type Answer<Name extends HookName> = HookMap[Name]["result"] | undefined | void;

/** Handles a hook. It runs at least once, and again after a crash that came before its answer was stored. */
export type HookHandler<Name extends HookName> = (
  event: HookMap[Name]["event"] & HookInvocation,
  context: Context,
) => Answer<Name> | Promise<Answer<Name>>;

/** Where hooks are registered. */
export interface Hooks {
  /** Adds a handler after those that the hook has. Returns a function that removes it. */
  on<Name extends HookName>(name: Name, handler: HookHandler<Name>): () => void;
}

type Handlers<Names extends HookName = HookName> = {
  [Name in Names]: readonly { readonly call: HookHandler<Name> }[];
};

/** The handlers of each hook. A list is replaced, never changed, so a run of a hook sees one set. */
export class HookRegistry {
  readonly handlers = Object.fromEntries(HOOK_NAMES.map((name) => [name, []])) as Record<
    HookName,
    never[]
  > as Handlers;

  add<Name extends HookName>(name: Name, call: HookHandler<Name>): () => void {
    if (!isHookName(name))
      throw new InvalidInput(`There is no hook ${name}. Use one of ${HOOK_NAMES.join(", ")}.`);
    const handlers: Handlers<Name> = this.handlers;
    const handler = { call: checkCallback(call) };
    handlers[name] = [...handlers[name], handler];
    return () => {
      handlers[name] = handlers[name].filter((other) => other !== handler);
    };
  }

  has(name: HookName): boolean {
    return this.handlers[name].length > 0;
  }
}
