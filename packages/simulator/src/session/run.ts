import type { AgentHarnessOptions } from "@keelson/runtime";
import { Promises } from "../checks/promises.ts";
import { Witness } from "../checks/witness.ts";
import type { Process } from "../world/process.ts";
import type { World } from "../world/world.ts";
import type { Disk } from "./disk.ts";

/** What a tool has done for one call, in all processes. */
export interface Invocation {
  readonly replay: "never" | "safe" | undefined;
  readonly steps: Set<string>;
  runs: number;
  /** When each of its waits was first asked for, and what it gave. */
  readonly waits: Map<string, { readonly askedAt: number; outcome?: unknown }>;
  /** The number of the approver's edit that it ran with. */
  readonly edit: unknown;
  /** It kills every process that runs it. */
  poisonous?: boolean;
}

/** What outlives the processes of one simulated run. */
export interface Run {
  readonly world: World;
  readonly disk: Disk;
  readonly promises: Promises;
  readonly witness: Witness;
  /** Whether a host or a cluster runs the session. */
  readonly hosted: boolean;
  /** The options that every process gives its harness. */
  readonly settings: Omit<AgentHarnessOptions, "session">;
  readonly invocations: Map<string, Invocation>;
  /** The invocation id of each of the model's calls, by the number in its arguments. */
  readonly invocationIds: Map<unknown, string>;
  /** The run that each subagent's run works for. */
  readonly parents: Map<string, string | undefined>;
  /** The calls that any later process may make again. */
  readonly repeatable: ((by: Process) => void)[];
  /** The acknowledged inputs that someone may try to take back. */
  readonly queued: { readonly token: string; readonly name: string; readonly entryId: string }[];
}

export function newRun(world: World, disk: Disk, settings: Run["settings"], { hosted = false } = {}): Run {
  return {
    world,
    disk,
    settings,
    hosted,
    promises: new Promises(world, disk),
    witness: new Witness(),
    invocations: new Map(),
    invocationIds: new Map(),
    parents: new Map(),
    repeatable: [],
    queued: [],
  };
}
