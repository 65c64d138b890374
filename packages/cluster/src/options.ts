import type { PostgresOptions } from "@keelson/storage-postgres";
import { type Clock, type HostOptions, InvalidInput } from "keelson";
import { checkCallbacks, checkOptions, checkWhole, errorReporter, type ToolList } from "keelson/hosting";

/** What `createCluster` takes. Every worker on a store should have the same `agent`, `onResult` and `onWait`. */
export interface ClusterOptions<ToolContext = unknown, Tools extends ToolList = ToolList>
  extends PostgresOptions,
    Pick<HostOptions, "onOpen" | "onResult" | "onWait" | "onError"> {
  /** The store: `postgres://user:password@host/database`. */
  readonly url: string;
  /** Asked each time that a session is opened here. A node without it runs nothing, and only calls and watches. */
  readonly agent?: HostOptions<ToolContext, Tools>["agent"];
  /** How many sessions this node holds at once (100). */
  readonly concurrency?: number;
  /** How long a session with nothing to do stays here, unless its place is needed (2,000). */
  readonly idleMs?: number;
}

/** Options, checked and with their defaults. */
export interface Settings extends Pick<ClusterOptions, "agent" | "onOpen" | "onResult" | "onWait"> {
  readonly concurrency: number;
  readonly idleMs: number;
  readonly report: ReturnType<typeof errorReporter>;
  /** The simulator's, for the node and its harnesses. */
  readonly clock?: Clock;
}

/** @throws InvalidInput */
export function resolveSettings(options: ClusterOptions): Settings {
  checkOptions(options, "createCluster", [
    "url",
    "agent",
    "onOpen",
    "onResult",
    "onWait",
    "onError",
    "concurrency",
    "idleMs",
    "schema",
    "create",
    "durability",
    "poolSize",
    "leaseMs",
  ]);
  const { agent, onOpen, onResult, onWait, onError, concurrency = 100, idleMs = 2000 } = options;
  if (agent !== undefined && typeof agent !== "function") {
    throw new InvalidInput("`agent` is not a function. Pass one such as () => ({ model, tools }).");
  }
  if (!agent && (onResult || onWait || onOpen)) {
    throw new InvalidInput(
      "onWait, onResult and onOpen are called where a session runs. Pass them beside an `agent`.",
    );
  }
  checkCallbacks(options);
  checkWhole("concurrency", concurrency, 1);
  checkWhole("idleMs", idleMs, 0);
  return { agent, onOpen, onResult, onWait, concurrency, idleMs, report: errorReporter(onError) };
}
