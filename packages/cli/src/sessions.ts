import {
  type LaneSnapshot,
  type PendingApproval,
  type Repo,
  readSnapshots,
  type Session,
  type SessionInfo,
} from "keelson";
import type { Status } from "keelson/read";
import { CommandError } from "./errors.ts";

/** The session that a command names, as its argument or with `--session`. */
export function namedSession(
  argument: string | undefined,
  flags: { readonly session?: string },
): string | undefined {
  if (argument !== undefined && flags.session !== undefined && argument !== flags.session) {
    throw new CommandError(`Two sessions are named, "${argument}" and "${flags.session}". Give one.`);
  }
  return argument ?? flags.session;
}

/** The same, for a command that has no default. */
export function requiredSession(argument: string | undefined, flags: { readonly session?: string }): string {
  const session = namedSession(argument, flags);
  if (!session) throw new CommandError("Name the session with --session; ls lists them.");
  return session;
}

/** The one session with unfinished work. @throws CommandError if there is none, or more. */
export async function onlyPending(repo: Repo, verb: string): Promise<string> {
  const [only, another] = await repo.list({ pending: true, limit: 2 });
  if (!only)
    throw new CommandError(`No session of this store is unfinished, so there is nothing to ${verb}.`);
  if (another)
    throw new CommandError("Several sessions are unfinished. Name one with --session; ls lists them.");
  return only.id;
}

/** Sorts sessions, newest first. */
export function newestFirst(sessions: readonly SessionInfo[]): SessionInfo[] {
  return sessions.toSorted((a, b) => b.createdAt - a.createdAt);
}

/** The snapshot of every lane, with its status. */
export async function readAllLanes(
  session: Session,
): Promise<(LaneSnapshot & { readonly status: Status })[]> {
  const lanes = await readSnapshots(session, { now: Date.now() });
  return lanes.map((lane) => ({ ...lane, status: lane.operation?.status ?? "idle" }));
}

/** The calls that wait for a decision, on any lane. A subagent's is also in its parent's snapshot. */
export function approvalsOf(lanes: readonly LaneSnapshot[]): PendingApproval[] {
  const all = lanes.flatMap(({ operation }) =>
    operation && operation.status !== "aborting" ? operation.approvals : [],
  );
  return [...new Map(all.map((approval) => [approval.invocationId, approval])).values()];
}
