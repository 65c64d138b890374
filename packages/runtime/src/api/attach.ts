// How lanes come into memory. Those with an open operation and `main` do when the harness attaches, and any other on
// its first use, so that a session costs no more to open for the subagents that it has finished with.
import {
  emptyLane,
  HarnessFault,
  hydrateLane,
  hydrateLanes,
  modelIdentity,
  readLaneMarks,
  readTranscript,
} from "@keelson/core/internal";
import {
  Closed,
  type Context,
  checkName,
  checkOptions,
  enterContext,
  InvalidInput,
  type LanePins,
  MAIN_LANE,
  type Session,
} from "@keelson/session";
import { commit, commitDurably } from "../commit/committer.ts";
import { LiveLane, type Shared } from "../commit/live-lane.ts";
import { SharedState } from "../commit/shared-state.ts";
import { resolveConfig } from "../config/config.ts";
import type { AgentHarnessOptions } from "../config/options.ts";

/** How a lane starts, if it does not exist yet. */
export interface LaneOptions {
  /** The entry that is its first tip. By default it starts empty. */
  readonly at?: string | null;
  /** The name of a tool whose `profile` it follows in place of the harness's options. */
  readonly profile?: string;
}

/** A session has one harness at most. Two would each take the other's live effects for orphans. */
export const attached = new WeakMap<Session, Shared>();

/** It starts nothing, and writes only the `main` lane of a new session. */
export async function attach(
  { session, ...options }: AgentHarnessOptions,
  context: Context,
): Promise<Shared> {
  enterContext(context);
  if (typeof session?.mutate !== "function")
    throw new InvalidInput("The harness needs a `session`. Await repo.open for one.");
  if (attached.has(session))
    throw new InvalidInput(
      "This session has a harness. Use that one, or close it and open the session again.",
    );
  const shared: Shared = new SharedState(session, resolveConfig(options));
  if (shared.config.quotas.length > 0 && !session.hasSharedValues)
    throw new InvalidInput(
      "This storage backend has no shared values, so it cannot count `quotas`. Use one that has, such as SQLite.",
    );
  attached.set(session, shared);
  try {
    await session
      .mutate(() => loadOpenLanes(shared, context))
      .catch((error: unknown) => {
        throw error instanceof Closed ? error : HarnessFault.from(error);
      });
    if (!shared.lanes.has(MAIN_LANE)) {
      const main = blankLane(shared, MAIN_LANE);
      shared.lanes.set(MAIN_LANE, main);
      if (!session.readOnly) await commitDurably(main, context, (tx) => tx.change({}));
    }
    await loadModels(shared);
    // Nobody listens yet, so this only records each lane's first status.
    for (const lane of shared.lanes.values()) lane.progressEvents();
    return shared;
  } catch (error) {
    attached.delete(session);
    throw error;
  }
}

async function loadOpenLanes(shared: Shared, context: Context): Promise<void> {
  const memory = shared.entryMemory();
  const { open, timersDue } = await readLaneMarks(shared.session, context);
  for (const [name, at] of timersDue) shared.timersDue.set(name, at);
  for await (const view of hydrateLanes(shared.session, [MAIN_LANE], context, () => memory, open))
    shared.restingLanes.note(new LiveLane(shared, view));
}

/** Gets a lane, loads it or creates it. */
export async function acquireLane(
  shared: Shared,
  name: string,
  options: LaneOptions,
  context: Context,
): Promise<LiveLane> {
  const { at = null, profile } = checkOptions(options, "lane", ["at", "profile"]);
  const lane =
    findLoaded(shared, checkName(name, "A lane's name")) ??
    (await loadOrCreate(shared, name, at, profile, context));
  await shared.sync(context);
  const { model } = lane.state.pins;
  if (model && !shared.findModel(model)) await shared.config.models.load?.();
  return lane;
}

function findLoaded({ lanes, restingLanes }: Shared, name: string): LiveLane | undefined {
  return lanes.get(name) ?? restingLanes.find(name);
}

/** A lane, if the session has it. Call it on the line, so that no lane is read twice. */
export async function loadLane(
  shared: Shared,
  name: string,
  context: Context,
): Promise<LiveLane | undefined> {
  const loaded = findLoaded(shared, name);
  if (loaded) return loaded;
  const view = await hydrateLane(shared.session, name, false, () => shared.entryMemory(), context);
  if (!view) return undefined;
  const lane = new LiveLane(shared, view);
  shared.restingLanes.note(lane);
  return lane;
}

/** The winner of a race is published before its job leaves the line. */
function loadOrCreate(
  shared: Shared,
  name: string,
  at: string | null,
  profile: string | undefined,
  context: Context,
): Promise<LiveLane> {
  const { session } = shared;
  const blank = blankLane(shared, name);
  return commit(blank, context, async (tx) => {
    const loaded = await loadLane(shared, name, context);
    if (loaded) return loaded;
    if (profile !== undefined && !shared.config.agents.has(profile))
      throw new InvalidInput(
        `No tool named ${JSON.stringify(profile)} has a profile. Register one that does.`,
      );
    tx.change({ pins: { profile } });
    if (at !== null)
      tx.moveTip(await readTranscript(session, checkName(at, "at"), shared.entryMemory(), context));
    tx.emit({ type: "lane_created", at });
    return blank;
  });
}

/** Has the port load its catalogue, if it does not know a model that is in use. */
export async function loadModels(shared: Shared): Promise<void> {
  const used = shared.config.supplied.map(modelIdentity);
  for (const { state } of shared.lanesInUse()) {
    if (state.pins.model) used.push(state.pins.model);
    if (state.operation) used.push(state.operation.state.capture.model);
  }
  if (used.some((identity) => !shared.findModel(identity))) await shared.config.models.load?.();
}

/** A lane that its first commit will create. */
export function blankLane(shared: Shared, name: string, pins: LanePins = {}): LiveLane {
  return new LiveLane(
    shared,
    { state: { ...emptyLane(name), pins }, transcript: [], frames: [], toolUpdates: new Map() },
    true,
  );
}
