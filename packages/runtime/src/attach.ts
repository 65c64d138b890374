import { emptyLane, HarnessFault, hydrateLanes, readTranscript } from "@keelson/core/internal";
import {
  Closed,
  type Context,
  checkName,
  checkOptions,
  enterContext,
  InvalidInput,
  MAIN_LANE,
  type Session,
} from "@keelson/session";
import { resolveConfig } from "./config/config.ts";
import type { AgentHarnessOptions } from "./config/options.ts";
import { Hub } from "./hub.ts";
import { LaneKernel } from "./lane/kernel.ts";

/** How a lane starts, if it does not exist yet. */
export interface LaneOptions {
  /** The entry that is its first tip. By default it starts empty. */
  readonly at?: string | null;
  /** The name of a tool whose `profile` it follows in place of the harness's options. */
  readonly profile?: string;
}

/** Two harnesses on one session would each take the other's live effects for orphans. */
const attached = new WeakSet<Session>();

/** Reads every lane into memory. It starts nothing, and writes only the `main` lane of a new session. */
export async function attach({ session, ...options }: AgentHarnessOptions, context: Context): Promise<Hub> {
  enterContext(context);
  if (typeof session?.mutate !== "function")
    throw new InvalidInput("The harness needs a `session`. Await repo.open for one.");
  if (attached.has(session))
    throw new InvalidInput(
      "This session has a harness. Use that one, or close it and open the session again.",
    );
  const hub = new Hub(session, resolveConfig(options));
  attached.add(session);
  try {
    const views = await session
      .mutate(() => hydrateLanes(session, context))
      .catch((error: unknown) => {
        throw error instanceof Closed ? error : HarnessFault.from(error);
      });
    for (const view of views) hub.lanes.set(view.state.name, new LaneKernel(hub, view, true));
    if (session.readOnly && !hub.lanes.has(MAIN_LANE)) hub.lanes.set(MAIN_LANE, blankLane(hub, MAIN_LANE));
    if (!hub.lanes.has(MAIN_LANE)) await acquireLane(hub, MAIN_LANE, {}, context);
    await hub.loadModels();
    // Nobody listens yet, so this only records each lane's first status.
    for (const lane of hub.lanes.values()) lane.progressEvents();
    return hub;
  } catch (error) {
    attached.delete(session);
    throw error;
  }
}

/** Gets a lane, or creates it. The winner of a race is published before its job leaves the line. */
export async function acquireLane(
  hub: Hub,
  name: string,
  options: LaneOptions,
  context: Context,
): Promise<LaneKernel> {
  const { at = null, profile } = checkOptions(options, "lane", ["at", "profile"]);
  const existing = hub.lanes.get(checkName(name, "A lane's name"));
  if (existing) {
    await hub.sync(context);
    return existing;
  }
  if (profile !== undefined && !hub.config.agents.has(profile)) {
    throw new InvalidInput(`No tool named ${JSON.stringify(profile)} has a profile. Register one that does.`);
  }
  const lane = blankLane(hub, name);
  return lane.durably(context, async (tx) => {
    const winner = hub.lanes.get(name);
    if (winner) return winner;
    tx.change({ pins: { profile } });
    if (at !== null)
      tx.moveTip(await readTranscript(hub.session, checkName(at, "at"), hub.knownEntries(), context));
    tx.emit({ type: "lane_created", at });
    tx.onCommit(() => hub.lanes.set(name, lane));
    return lane;
  });
}

function blankLane(hub: Hub, name: string): LaneKernel {
  return new LaneKernel(
    hub,
    { state: emptyLane(name), transcript: [], frames: [], toolUpdates: new Map() },
    false,
  );
}
