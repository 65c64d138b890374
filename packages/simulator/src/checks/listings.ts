// A listing opens no session, so what it says of one must be what opening it would show.
import { deadlineOf } from "@keelson/core/internal";
import { type LaneStanding, readLanes, sessionStatus } from "@keelson/core/read";
import type { Run } from "../session/run.ts";

/** Compares the listed status with that of the stored lanes. */
export async function compareListing({ world, disk }: Run) {
  const [listed, view] = await Promise.all([disk.listed(), disk.view()]);
  const lanes = await readLanes(view, world.now);
  const opened = sessionStatus(lanes);
  const mayLag = listed.status === "waiting" && lanes.some((lane) => movesWithNoCommit(lane, world.now));
  world.check(
    "the index agrees with the state",
    listed.status === opened || mayLag,
    () => `the session is listed as ${listed.status}, and is ${opened}`,
  );
}

/** A run's row changes only with a commit to its own lane, so it knows neither the time nor how its subagents stand. */
function movesWithNoCommit({ waits, operation }: LaneStanding, now: number): boolean {
  const ends = [operation && deadlineOf(operation), ...waits.map(({ until }) => until)];
  return waits.some(({ kind }) => kind === "child") || ends.some((end) => end !== undefined && end <= now);
}
