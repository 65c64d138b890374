import type {
  CompactionSettings,
  EntryProjectors,
  Limits,
  Model,
  Models,
  QueueMode,
  Quota,
  RetryPolicy,
  StreamOptions,
  ToolExecution,
} from "@keelson/core";
import type { Context, Message, Session, ThinkingLevel } from "@keelson/session";
import type { Clock } from "../clock.ts";
import type { Resources } from "../resources/resources.ts";
import type { Tool } from "../tool.ts";
import type { SystemPrompt } from "./run-ref.ts";
import type { Supplying, ToolContextSource } from "./tool-context.ts";

/** The key of an option that only Keelson's hosts set. `LaneSettings` says what its values mean. */
export const HOSTING = Symbol("hosting");

/** All that makes an agent, apart from its session. Name a `ToolContext`, and `toolContext` is required. */
export type AgentOptions<ToolContext = unknown> = AgentFields<ToolContext> & Supplying<ToolContext>;

/** The fields of `AgentOptions`, each of them optional. */
export interface AgentFields<ToolContext> {
  /** The model of every lane that has not pinned one. It can be left out if the port has a default. */
  readonly model?: Model;
  /** The models that answer in its place, in order, while it is down, overloaded or out of quota. */
  readonly fallback?: readonly Model[];
  /** The model port. The `keelson` package defaults it to `piModels()`. */
  readonly models?: Models;
  readonly tools?: readonly Tool<unknown, NoInfer<ToolContext>>[];
  /** The tools that the model is offered. Defaults to all of them. */
  readonly activeToolNames?: readonly string[];
  readonly systemPrompt?: SystemPrompt;
  /** Given to tools as `call.toolContext`. A function is asked once for each batch. */
  readonly toolContext?: ToolContextSource<ToolContext>;
  readonly resources?: Resources;
  readonly thinkingLevel?: ThinkingLevel;
  readonly streamOptions?: StreamOptions;
  readonly retry?: Partial<RetryPolicy>;
  readonly compaction?: Partial<CompactionSettings>;
  readonly limits?: Partial<Limits>;
  /** Limits that it shares with every agent of the store that names the same keys. They bind its subagents too. */
  readonly quotas?: readonly Quota[];
  readonly steeringMode?: QueueMode;
  readonly followUpMode?: QueueMode;
  readonly toolExecution?: ToolExecution;
  /** A `manual` drive parks before each step, until `executeAction`. */
  readonly drive?: "automatic" | "manual";
  /** Shows custom entries to the model, by custom type. */
  readonly entryProjectors?: EntryProjectors;
  /** The last word on a request's messages. It must give the same answer every time. */
  readonly toProviderMessages?: (
    messages: readonly Message[],
    context: Context,
  ) => readonly Message[] | Promise<readonly Message[]>;
  /** Keeps each run's result, and its session pending, until `acknowledgeResult`. */
  readonly outbox?: boolean;
  readonly clock?: Clock;
}

/** What `AgentHarness.create` takes. */
export type AgentHarnessOptions<ToolContext = unknown> = AgentOptions<ToolContext> & {
  /** The harness owns it from here on, and closes it. */
  readonly session: Session;
};
