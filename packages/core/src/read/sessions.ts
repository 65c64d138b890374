import {
  BACKGROUND_CONTEXT,
  type Context,
  laneHead,
  MAIN_LANE,
  type Repo,
  type Session,
  type SessionInfo,
  type SessionReader,
} from "@keelson/session";
import { HAS_EVERYTHING, type OperationStatus, operationStatus } from "../classify.ts";
import { readOperations } from "../restore.ts";
import { readSetAside, type SetAside } from "../set-aside.ts";
import type { ClassifiedOperation } from "../state/family.ts";
import type { PendingApproval, Wait } from "../state/wait.ts";
import { approvalsAmong, waitsOf } from "../waits.ts";

/** An open operation's status, or `idle`. In a session that is set aside, `main` and every open lane say so. */
export type Status = OperationStatus | "idle" | "set_aside";

/** A lane at a glance. */
export interface LaneSummary {
  readonly name: string;
  readonly tipId: string | null;
  readonly status: Status;
  /** Why, if its status is `set_aside`. */
  readonly setAside?: SetAside | undefined;
}

/** A lane, with its open operation and what that waits for. The `inbox` of the operation is not read. */
export interface LaneStanding extends LaneSummary {
  readonly waits: readonly Wait[];
  readonly operation: ClassifiedOperation | undefined;
  readonly lastOperationId?: string | undefined;
}

/** Where a listed session stands. */
export type Standing<Lane> =
  | { readonly status: Status; readonly lanes: readonly Lane[]; readonly error?: never }
  | { readonly status: "unreadable"; readonly lanes: readonly []; readonly error: unknown };

const MOST_URGENT_FIRST: readonly Status[] = [
  "set_aside",
  "blocked",
  "waiting",
  "aborting",
  "running",
  "resumable",
];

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
  context: Context = BACKGROUND_CONTEXT,
): Promise<LaneStanding[]> {
  const operations = await readOperations(reader, context);
  const lanes: LaneStanding[] = [];
  for (const { key: name, value: head } of await reader.scanValues(laneHead(""), context)) {
    const operation = operations.get(name);
    const status = operation ? operationStatus(operation, HAS_EVERYTHING, now).status : "idle";
    const waits = operation ? waitsOf(operation) : [];
    const { tipId, lastOperationId } = head;
    lanes[name === MAIN_LANE ? "unshift" : "push"]({
      name,
      tipId,
      status,
      waits,
      operation,
      lastOperationId,
    });
  }
  const setAside = await readSetAside(reader, context);
  if (!setAside) return lanes;
  // An `agent` that kills does so before the first lane is stored.
  if (lanes[0]?.name !== MAIN_LANE)
    lanes.unshift({ name: MAIN_LANE, tipId: null, status: "idle", waits: [], operation: undefined });
  return lanes.map((lane) =>
    lane.operation || lane.name === MAIN_LANE ? { ...lane, status: "set_aside", setAside } : lane,
  );
}

/** The calls of some lanes that wait for a decision. A subagent's is among its parent's waits too, and is given once. */
export function approvalsOf(lanes: readonly { readonly waits?: readonly Wait[] }[]): PendingApproval[] {
  const all = approvalsAmong(lanes.flatMap(({ waits = [] }) => waits));
  return [...new Map(all.map((approval) => [approval.invocationId, approval])).values()];
}

/** All that the lanes of a session wait for, each once and with its lane. Waits for a subagent are left out. */
export function waitsOfLanes(
  lanes: readonly Pick<LaneStanding, "name" | "waits">[],
): (Wait & { lane: string })[] {
  return lanes.flatMap(({ name, waits }) =>
    waits.filter(({ lane }) => lane === undefined).map((wait) => ({ ...wait, lane: name })),
  );
}

/** A session's status is that of the lane that most needs a person. */
export function sessionStatus(lanes: readonly LaneSummary[]): Status {
  return MOST_URGENT_FIRST.find((status) => lanes.some((lane) => lane.status === status)) ?? "idle";
}

/**
 * Where a session of a list stands. It is read only if the list cannot say all: one that is `resumable` may be running,
 * blocked or damaged, and one that is set aside has a reason.
 * It never throws, so that one damaged session does not hide the others.
 */
export async function readStanding<Lane extends LaneSummary>(
  { id, status }: SessionInfo,
  lanesOf: (sessionId: string) => Promise<readonly Lane[]>,
): Promise<Standing<Lane>> {
  if (status !== "resumable" && status !== "set_aside") return { status, lanes: [] };
  try {
    const lanes = await lanesOf(id);
    return { status: sessionStatus(lanes), lanes };
  } catch (error) {
    return { status: "unreadable", lanes: [], error };
  }
}
