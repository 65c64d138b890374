import type { Limits, Model, ToolExecution } from "@keelson/core";
import type {
  Context,
  Entry,
  InputContent,
  JsonObject,
  JsonValue,
  Metadata,
  PartialUsage,
  ThinkingLevel,
} from "@keelson/session";
import { InvalidInput } from "@keelson/session";
import type { SystemPrompt } from "./config/run-ref.ts";
import type { Infer, Schema } from "./input/schema.ts";

/** The full form of what a tool returns. */
export interface ToolResult {
  /** What the model sees. */
  readonly content: string | readonly InputContent[];
  /** `content` is the JSON text of a value, and a chat shows that value. */
  readonly json?: true;
  /** JSON for the application. The model does not see it. */
  readonly details?: unknown;
  readonly isError?: boolean;
  /** What the tool spent. It counts towards the run's limits. */
  readonly usage?: PartialUsage;
  /** If every call of the batch sets this, the run may end without another request. */
  readonly terminate?: boolean;
}

/** What a value is once it has been stored as JSON: a `Date` comes back as a string, and a `Map` as its entries. */
export type AsJson<T> = T extends { toJSON(): infer Json }
  ? Json
  : T extends ReadonlyMap<unknown, unknown> | ReadonlySet<unknown>
    ? T extends Iterable<infer Item>
      ? AsJson<Item>[]
      : never
    : T extends bigint
      ? string
      : T extends (...args: never) => unknown
        ? undefined
        : T extends JsonValue
          ? T
          : T extends object
            ? { [Key in keyof T]: AsJson<T[Key]> }
            : T;

/** The options of `call.waitFor`. */
export interface WaitOptions {
  /** Counted from the first entry that reaches the wait. Without it, the wait has no end. */
  readonly timeoutMs?: number;
  /** A signal that fails it is reported and stays kept, and the wait goes on. */
  readonly schema?: Schema;
}

/** What `call.waitFor` gives with these options. */
type SignalValue<Options extends WaitOptions> =
  | (Options extends { readonly schema: infer S extends Schema } ? Infer<S> : JsonValue)
  | ("timeoutMs" extends keyof Options ? undefined : never);

/** One call of a tool, as its `execute` sees it. It also has the `harness`, which is declared beside that class. */
export interface ToolInvocation<ToolContext = unknown> {
  /** Unique, and the same through every replay: use it as an idempotency key. */
  readonly invocationId: string;
  /** The provider's id for the call, which need not be unique. */
  readonly toolCallId: string;
  readonly operationId: string;
  /** The name of the lane that made the call. */
  readonly lane: string;
  /** Who the run acts for, if it was told. */
  readonly actor?: string;
  /** What the message that began the run came with. */
  readonly metadata?: Metadata;
  /** Whether the lane's model takes `file` blocks. If not, one makes the result an error. */
  readonly takesFiles: boolean;
  /** Its reason is a `RunAborted`, a `ToolTimeout`, or on close or fault a `Closed`. */
  readonly signal: AbortSignal;
  /** The run's trace, with `signal`. */
  readonly context: Context;
  /** The harness's `toolContext`. */
  readonly toolContext: ToolContext;
  /** The lane's entries from its newest compaction up to this call, as memory holds them. */
  transcript(): readonly Entry[];
  /** Shows progress. A checkpoint is also stored, and shown to the model if the outcome is lost. */
  update(partial: string | ToolResult, options?: { readonly checkpoint?: boolean }): void;
  /** What `setMemo` or `step` stored under this name, in this run of the call or an earlier one. */
  getMemo<T = JsonValue>(name: string): Promise<T | undefined>;
  /** Durably stores JSON for later replays of this call. */
  setMemo(name: string, value: unknown): Promise<void>;
  /** Runs `work` unless its result is memoised under this name, and returns that result as JSON. */
  step<T>(name: string, work: () => T | Promise<T>): Promise<AsJson<T>>;
  /**
   * For a `safe` tool: waits for some milliseconds, or until a `Date`. Meanwhile the tool is not in memory. It is then
   * entered again from the top, so keep its effects in steps.
   */
  sleep(name: string, time: number | Date): Promise<void>;
  /** As `sleep`, until a signal of this name comes. It gives that signal's value or `true`, or undefined on timeout. */
  waitFor<const Options extends WaitOptions = Record<never, never>>(
    name: string,
    options?: Options,
  ): Promise<SignalValue<Options>>;
  /** Durably adds to the ledger, and to what the run has spent. */
  recordUsage(usage: PartialUsage): Promise<void>;
}

/** A call that has not started, as its tool's `approval` sees it. */
export type PlannedCall<ToolContext = unknown> = Pick<
  ToolInvocation<ToolContext>,
  | "invocationId"
  | "toolCallId"
  | "operationId"
  | "lane"
  | "actor"
  | "metadata"
  | "harness"
  | "toolContext"
  | "transcript"
>;

/** What the lanes that work for a tool follow, in place of the harness's options. */
export interface AgentProfile {
  readonly systemPrompt: SystemPrompt;
  /** Defaults to the harness's. */
  readonly model?: Model;
  /** Defaults to the harness's, unless the profile has a `model` of its own. */
  readonly fallback?: readonly Model[];
  /** Defaults to the harness's. */
  readonly thinkingLevel?: ThinkingLevel;
  readonly tools?: readonly Tool[];
  /** For each run, laid over the harness's. A parent's caps on spend bind a subagent as well. */
  readonly limits?: Partial<Limits>;
  /** A schema that a subagent's answer must match. The parent then gets that JSON. */
  readonly output?: Schema;
}

/** Something that the model can call. `defineTool` infers `Args` from the schema. */
export interface Tool<Args = unknown, ToolContext = unknown> {
  /** Up to 64 letters, digits, `_` and `-`. */
  readonly name: string;
  readonly description: string;
  readonly parameters: Schema;
  /** Whether a call that a crash cut short is run again. With `never`, the default, it runs at most once. */
  readonly replay?: "never" | "safe";
  /** Whether a call must be approved before it runs. (Method syntax lets tools of any `Args` share a list.) */
  readonly approval?:
    | boolean
    | { check(args: Args, call: PlannedCall<ToolContext>): boolean | Promise<boolean> }["check"];
  /** A call that nobody decides within this time is denied. */
  readonly approvalTimeoutMs?: number;
  readonly timeoutMs?: number;
  /** Whether a message to its lane ends a call's wait for a time, a signal or an external result. */
  readonly interruptible?: boolean;
  /** `sequential` makes every batch that holds this tool run one call at a time. */
  readonly executionMode?: ToolExecution;
  /** Followed by the lanes that are created with `{ profile: name }`, where `name` is this tool's. */
  readonly profile?: AgentProfile;
  /** @internal Set by `subagent`: tools that are registered with this one, and active whenever it is. */
  readonly companions?: readonly Tool[];
  /** For the model port, each under a name of its own. A port passes over the others. */
  readonly portOptions?: JsonObject;
  /**
   * It runs elsewhere, or a person answers it: each call waits until `resolve` gives its result. With `client`, the person
   * who is chatting may give that over HTTP.
   */
  readonly external?: boolean | "client";
  /** Makes an external call's result from what `resolve` was given, unless that is an error. It may be called again. */
  toResult?(
    given: JsonValue,
    call: Pick<ToolInvocation, "invocationId" | "toolCallId"> & { readonly args: JsonObject },
  ): unknown;
  /** Returns text, a `ToolResult` or other JSON. A throw gives the model an error result. */
  execute(args: Args, call: ToolInvocation<ToolContext>): unknown;
}

type Definition<S extends Schema, ToolContext> = Omit<Tool<NoInfer<Infer<S>>, ToolContext>, "parameters"> & {
  readonly parameters: S;
};

/** Declares an external tool, with the type of its arguments taken from `parameters`. */
export function defineTool<const S extends Schema, ToolContext = unknown>(
  tool: Omit<Definition<S, ToolContext>, "execute" | "replay" | "profile"> & {
    readonly external: true | "client";
    readonly execute?: never;
  },
): Tool<Infer<S>, ToolContext>;
/** Declares a tool, with the type of its arguments taken from `parameters`. */
export function defineTool<const S extends Schema, ToolContext = unknown>(
  tool: Definition<S, ToolContext>,
): Tool<Infer<S>, ToolContext>;
export function defineTool(tool: Omit<Tool, "execute"> & Partial<Tool>): Tool {
  if (!tool?.external || tool.execute !== undefined) return tool as Tool;
  // An instance of a class keeps its methods.
  return Object.setPrototypeOf({ ...tool, execute: cannotExecute }, Object.getPrototypeOf(tool));
}

/** What `defineTool` gives an external tool for an `execute`, so that all tools have one type. */
export function cannotExecute(): never {
  throw new InvalidInput(
    "This tool is external, so it cannot be run here. Give its calls' results to resolve.",
  );
}
