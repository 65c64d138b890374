import type { AgentLane } from "@keelson/runtime";
import type { Attribution, Context } from "@keelson/session";
import type { Run } from "../session/run.ts";
import type { Process, Success } from "../world/process.ts";
import type { World } from "../world/world.ts";

export type Act = ReturnType<typeof actOn>;
export type LaneCall<Given> = (lane: AgentLane, context: Context) => Promise<Given>;

/** What an action on this lane is given. */
export function actOn(run: Run, owner: Process, name: string) {
  const { world, promises } = run;
  const { records } = run.disk;
  const callAs = <Given>(
    by: Process,
    label: string,
    make: LaneCall<Given>,
    heard?: (value: Success<Given>) => void,
  ) => by.call(`${name}.${label}`, async (context) => make(await laneOf(by, name), context), heard);
  const call = <Given>(label: string, make: LaneCall<Given>, heard?: (value: Success<Given>) => void) =>
    callAs(owner, label, make, heard);
  return { run, world, promises, records, owner, name, call, callAs, head: records.all("lane").get(name) };
}

/** Makes a call that is safe to repeat, and keeps it to be repeated by any later process. */
export function repeatable<Given>(
  { run, owner, callAs }: Act,
  label: string,
  make: LaneCall<Given>,
  heard: (value: Success<Given>, by: Process) => void,
) {
  const again = (by: Process) => callAs(by, label, make, (value) => heard(value, by));
  run.repeatable.push(again);
  again(owner);
}

/** A lane that is at hand is called in the same tick, with no sync before it. */
async function laneOf(owner: Process, name: string) {
  const lane = owner.lanes.get(name) ?? (await owner.harness.lane(name));
  owner.lanes.set(name, lane);
  return lane;
}

const SENDERS = [
  {},
  { metadata: { role: "guest" } },
  { actor: "ann" },
  { actor: "ann", metadata: { role: "guest" } },
  { actor: "ann", metadata: { role: "owner" } },
  { actor: "bob", metadata: { role: "owner" } },
] as const;

/** Who a message is from. Some runs know nobody, some meet a stranger now and then, and some have a crowd. */
export function someSender(world: World): Attribution {
  return world.chance(0.3 * world.intensity("actors")) ? world.pick(SENDERS) : {};
}
