import type { ModelFailure } from "@keelson/core";
import type { HookInvocation, HookMap, HookName } from "@keelson/runtime";
import type { AssistantMessage, Attribution, ToolCall } from "@keelson/session";
import type { Bill, Process } from "../world/process.ts";

/** A request, as the provider saw it. */
export interface Asked {
  readonly model: string;
  readonly purpose: Bill["purpose"];
  readonly isProbe: boolean;
  /** Unset until it has ended, and for good if it was given up. */
  reply?: Reply;
  threw?: boolean;
}

export interface Reply {
  readonly message: AssistantMessage;
  readonly failure: ModelFailure | undefined;
  readonly at: number;
}

/** One call of a hook's handler. */
export interface HookCall<Name extends HookName = HookName> {
  readonly name: Name;
  readonly owner: Process;
  readonly event: HookMap[Name]["event"] & HookInvocation;
  state: "running" | "returned" | "failed";
  answer?: HookMap[Name]["result"];
  /** A request has been sent on the strength of it. */
  isUsed?: boolean;
  /** Its request was given up while it ran, so nothing is left for it to stop. */
  isMoot?: boolean;
}

/** A tool's result, as far as a model is concerned. */
export interface Told {
  readonly text: string;
  readonly isError: boolean;
}

/** What a tool returned or threw. */
export interface ToolEnd extends Told {
  readonly owner: Process;
  readonly terminates?: boolean;
  readonly hasFile?: boolean;
  /** It had been told to stop, so it may have been given up. */
  readonly wasLate: boolean;
}

/** Who began a run, and on what terms. */
export interface Origin {
  /** It acts for one of these. Unset if no caller has said. */
  readonly senders: readonly Attribution[] | undefined;
  /** The run that started it, if it is a subagent's. */
  readonly parentId?: string;
  readonly limits?: { readonly maxTurns?: number; readonly maxTokens?: number };
}

/**
 * What a session's provider, tools and hooks have seen and done, in all its processes. The checks of meaning hold
 * Keelson to this record and to the manual, and use none of its logic.
 */
export class Witness {
  /** The content of each different probe that the provider has had. */
  readonly probes = new Set<string>();
  /** The hooks that the application has. */
  readonly hooks = new Set<HookName>();
  /** What the writer of each summary was shown, by the summary's mark. */
  readonly summaries = new Map<string, { readonly runId: string; notes: string; record: string }>();
  /** The calls that the model has made, by the number in their arguments. */
  readonly calls = new Map<unknown, ToolCall>();
  /** The marks of responses and results that their hook has not passed. */
  readonly unchecked = new Set<string>();
  /** The models that have turned a request down. */
  readonly refusers = new Set<string>();
  /** The operation that placed each entry. */
  readonly placedBy = new Map<string, string>();
  /** The process that began each operation, or last started each call. */
  readonly begunBy = new Map<string, Process>();
  /** The times that the application has given its subagents. */
  readonly timeouts = new Set<number>();
  /** Whether a tool has ever been missing or inactive, so that a call of it may find none. */
  hasLackedTools = false;
  readonly origins = new Map<string, Origin>();
  /** When the session last got somewhere, and what it has done since. */
  progress = { at: 0, commits: 0, requests: 0 };
  readonly #requests = new Map<string, Asked[]>();
  readonly #activeTools = new Map<string, string[]>();
  readonly #toolEnds = new Map<string, ToolEnd[]>();
  readonly #hookCalls = new Map<string, HookCall[]>();

  requestsOf(runId: string) {
    return listIn(this.#requests, runId);
  }

  /** All that a run has had, since a change can come between a request's preparation and its intent. */
  activeToolsOf(runId: string) {
    return listIn(this.#activeTools, runId);
  }

  endsOf(invocationId: string) {
    return listIn(this.#toolEnds, invocationId);
  }

  /** @param id The invocation's for a hook of tools, and otherwise the run's. */
  hookCalls<Name extends HookName>(name: Name, id: string) {
    return listIn(this.#hookCalls, `${name} ${id}`) as HookCall<Name>[];
  }
}

function listIn<Item>(lists: Map<string, Item[]>, key: string): Item[] {
  const list = lists.get(key) ?? [];
  lists.set(key, list);
  return list;
}

/** Whether a reply is a whole answer. */
export function isAnswer(reply: Reply | undefined): boolean {
  return !!reply && !reply.failure && hasCompleted(reply.message) && reply.message.content.length > 0;
}

export const hasCompleted = ({ stopReason }: AssistantMessage) => /^(stop|length|toolUse)$/.test(stopReason);

/** Whether a failure may be the fault of the request, so that Keelson may change or shorten that. */
export function isRefusal(failure: ModelFailure | undefined) {
  return !!(failure?.refused || failure?.filtered || failure?.overflow || Number(failure?.status) >= 500);
}
