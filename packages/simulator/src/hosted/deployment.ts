import type { Host, HostOptions } from "@keelson/host";
import type { Debt, Node } from "./node.ts";

/** The options of a host that the application gives. A deployment adds its store and its own timings. */
export type Application = Required<
  Pick<HostOptions, "agent" | "onOpen" | "onError" | "clock" | "concurrency">
> &
  Pick<HostOptions, "onResult" | "onWait">;

/** All that differs between one way of running sessions and another. The clients and the checks know only a `Host`. */
export interface Deployment {
  /** How many processes run at once. One that dies or closes is replaced. */
  readonly size: number;
  /** Gives a new process its host. */
  start(node: Node, application: Application): Host | Promise<Host>;
  /** How long due work may lie unnoticed without any fault, as until a scan. It adds to the bound of liveness. */
  readonly lateMs: number;
  /** How long a session with nothing to do may stay open. */
  readonly idleMs: number;
  /** How often it looks at the store by itself, and so how far a watcher may be behind. */
  readonly pollMs: number;
  /** Whether a crash can take all the processes, and what was not synced. */
  readonly hasPowerLoss: boolean;
  /** Whether a run may wait for minutes. Where an idle process is busy, that is slow to simulate. */
  readonly hasLongWaits: boolean;
  /** Whether a delete ends the calls that its process has made before it, so that none can make the session again. */
  readonly ordersDelete: boolean;
  /** Injects faults of its own. It is called at each step of the storm, and may say in how long to take the next. */
  disturb?(): number | undefined;
  /** Whether its own faults account for an error that a call or `onError` gets. */
  explains?(error: Error): boolean;
  /** What it owes that no session shows yet. */
  debts?(): Debt[];
  /** Makes checks of its own, once nothing is left to do. */
  checkIdle?(): void;
}
