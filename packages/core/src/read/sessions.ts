import {
  type Context,
  laneHead,
  MAIN_LANE,
  type Repo,
  type Session,
  type SessionInfo,
  type SessionReader,
} from "@keelson/session";
import { type OperationStatus, operationStatus } from "../classify.ts";
import { readOperation } from "../restore.ts";

/** An open operation's status, or `idle`. */
export type Status = OperationStatus | "idle";

/** A lane at a glance. */
export interface LaneSummary {
  readonly name: string;
  readonly tipId: string | null;
  readonly status: Status;
}

/** Where a listed session stands. */
export type Standing<Lane> =
  | { readonly status: Status; readonly lanes: readonly Lane[]; readonly error?: never }
  | { readonly status: "unreadable"; readonly lanes: readonly []; readonly error: unknown };

const MOST_URGENT_FIRST: readonly Status[] = ["blocked", "waiting", "aborting", "running", "resumable"];
const HAS_EVERYTHING = { hasModel: () => true, hasTool: () => true };

/** Reads a session as it is now, beside its writer and with no lock. */
export async function viewSession<T>(
  repo: Repo,
  id: string,
  read: (session: Session) => Promise<T>,
  context?: Context,
): Promise<T> {
  const session = await repo.open(id, { readOnly: true }, context);
  try {
    return await read(session);
  } finally {
    await session.close();
  }
}

/** A session's lanes, `main` first. It reads no transcript. A store cannot tell that one is `running` or `blocked`. */
export async function readLanes(
  reader: SessionReader,
  now: number,
  context: Context,
): Promise<LaneSummary[]> {
  const lanes: LaneSummary[] = [];
  for (const { key: name, value: head } of await reader.scanValues(laneHead(""), context)) {
    const operation = head.operationId && (await readOperation(reader, name, {}, context));
    const status = operation ? operationStatus(operation, HAS_EVERYTHING, now).status : "idle";
    lanes[name === MAIN_LANE ? "unshift" : "push"]({ name, tipId: head.tipId, status });
  }
  return lanes;
}

/** A session's status is that of the lane that most needs a person. */
export function sessionStatus(lanes: readonly { readonly status: Status }[]): Status {
  return MOST_URGENT_FIRST.find((status) => lanes.some((lane) => lane.status === status)) ?? "idle";
}

/**
 * Where a session of a list stands. One with no unfinished work is not read, so that a large store lists quickly.
 * It never throws, so that one damaged session does not hide the others.
 */
export async function readStanding<Lane extends { readonly status: Status }>(
  { id, pending }: SessionInfo,
  lanesOf: (sessionId: string) => Promise<readonly Lane[]>,
): Promise<Standing<Lane>> {
  try {
    const lanes = pending ? await lanesOf(id) : [];
    return { status: sessionStatus(lanes), lanes };
  } catch (error) {
    return { status: "unreadable", lanes: [], error };
  }
}
