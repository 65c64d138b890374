import type { AgentHarness, AgentLane } from "@keelson/runtime";
import { laneHead, MAIN_LANE } from "@keelson/session";

/** The session has no lane with this name. */
export class LaneNotFound extends Error {
  override readonly name = "LaneNotFound";
  constructor(sessionId: string, lane: string) {
    super(
      `Session ${JSON.stringify(sessionId)} has no lane ${JSON.stringify(lane)}. Check the name, or send it a message first.`,
    );
  }
}

/** The lanes that are being looked up. Callers for one lane take turns, so their commands keep their order. */
const lookups = new WeakMap<AgentHarness, Map<string, Promise<AgentLane | undefined>>>();

/** A lane of the harness, unless it does not exist and is not to be made. */
export function findLane(
  harness: AgentHarness,
  name: string,
  create = false,
): Promise<AgentLane | undefined> {
  if (name === MAIN_LANE) return Promise.resolve(harness);
  const pending = lookups.get(harness) ?? new Map<string, Promise<AgentLane | undefined>>();
  const look = async () =>
    create || (await harness.session.getValue(laneHead(name))) ? harness.lane(name) : undefined;
  const lookup = (pending.get(name) ?? Promise.resolve(undefined)).then((found) => found ?? look(), look);
  const forget = () => pending.get(name) === lookup && pending.delete(name);
  lookups.set(harness, pending.set(name, lookup));
  lookup.then(forget, forget);
  return lookup;
}
