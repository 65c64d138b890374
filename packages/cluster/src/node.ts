import type { Clock, Context, Repo } from "keelson";
import type { Backend } from "./backend.ts";
import type { ClusterFollower } from "./follow.ts";
import type { Settings } from "./options.ts";
import type { Signals } from "./signals.ts";
import type { Wakes } from "./wakes.ts";

/** What the parts of one node share. */
export interface Node extends Pick<Backend, "store" | "mailbox" | "sessions"> {
  readonly settings: Settings;
  readonly clock: Clock;
  readonly repo: Repo;
  readonly wakes: Wakes;
  readonly signals: Signals;
  readonly follower: ClusterFollower;
  /** The calls made on this node that wait for their reply, by command. */
  readonly calls: Map<number, Call>;
}

/** A caller that waits for the reply to its command. */
interface Call {
  /** The caller's trace, which the command keeps if it is applied on the same node. */
  readonly context: Context;
  resolve(reply: string): void;
  reject(error: unknown): void;
}
