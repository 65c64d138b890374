// Leases, claims and deletes, as storage-postgres has them in SQL.
import { DELETED_REPLY } from "@keelson/storage-postgres";
import type {
  Claim,
  ClaimMode,
  ClaimOutcome,
  DeletionKind,
  DeletionOutcome,
  Progress,
} from "@keelson/storage-postgres/internal";
import type { Tables } from "./tables.ts";

export function register(tables: Tables, id: string, leaseMs: number) {
  tables.evictDead();
  tables.locks.add(id);
  tables.owners.put({ id, leaseMs, renewedAt: tables.now });
}

export function renew(tables: Tables, ownerId: string, asked: readonly Progress[]) {
  const owner = tables.owners.get(ownerId);
  if (!owner) return undefined;
  tables.locks.add(ownerId);
  tables.owners.put(owner, { renewedAt: tables.now });
  const held = tables.sessions.where((row) => row.owner === ownerId);
  const isIntact = ({ sessionNumber, seq }: Progress) =>
    held.some(({ id, number }) => number === sessionNumber && tables.contents.lastSeq(id) >= seq);
  return asked.filter(isIntact).map(({ sessionNumber }) => sessionNumber);
}

export function resign({ owners }: Tables, ownerId: string) {
  const owner = owners.get(ownerId);
  if (owner) owners.delete(owner);
}

export function claim(
  tables: Tables,
  { ownerId, number, sessionId: id }: Pick<Claim, "ownerId" | "number" | "sessionId">,
  mode: ClaimMode,
): ClaimOutcome {
  if (!tables.owners.get(ownerId)) return { outcome: "evicted" };
  const row = tables.sessions.get(id);
  if (!row && mode === "write") return { outcome: "missing" };
  if (row && mode === "createNew") return { outcome: "exists" };
  const holder = tables.leaseOf(id);
  if (holder && (holder.id === ownerId || !tables.isDead(holder))) return { outcome: "held" };
  if (holder) tables.owners.delete(holder);
  const sessionNumber = row?.number ?? tables.nextNumber("sessions");
  tables.sessions.put({
    id,
    number: sessionNumber,
    owner: ownerId,
    claim: number,
    parkedUntil: Number.NEGATIVE_INFINITY,
  });
  return { outcome: "claimed", sessionNumber, lastSeq: row ? tables.contents.lastSeq(id) : 0 };
}

/** The session's row, if it still has this claim. */
function rowOf({ sessions }: Tables, { sessionId, sessionNumber, ownerId, number }: Claim) {
  const row = sessions.get(sessionId);
  return row?.number === sessionNumber && row.owner === ownerId && row.claim === number ? row : undefined;
}

/** Whether a claim stands, under a lease that has not been ended. */
export function holds(tables: Tables, held: Claim) {
  return !!rowOf(tables, held) && !!tables.owners.get(held.ownerId);
}

/** The fence of a commit, whose writer knows of the commits up to `seq`. */
export function mayCommit(tables: Tables, held: Claim, seq: number) {
  return holds(tables, held) && tables.contents.lastSeq(held.sessionId) === seq;
}

const UNCLAIMED = { owner: undefined, claim: undefined };

export function release(tables: Tables, held: Claim) {
  tables.journal.skipFlush();
  const row = rowOf(tables, held);
  if (row) tables.sessions.put(row, UNCLAIMED);
}

export function releaseStrays(
  { sessions }: Tables,
  ownerId: string,
  lastClaim: number,
  live: readonly number[],
) {
  const strays = sessions.where(
    ({ owner, claim = 0 }) => owner === ownerId && claim <= lastClaim && !live.includes(claim),
  );
  for (const row of strays) sessions.put(row, UNCLAIMED);
}

/** With no claim, it deletes whoever holds the session. */
export function deleteSession(tables: Tables, id: string, kind: DeletionKind, held?: Claim): DeletionOutcome {
  const { sessions, commands, jobs } = tables;
  if (held && !rowOf(tables, held)) return "lost";
  const wasCalled = kind !== "discard" && tables.waiting(id).length > 0;
  if (wasCalled && kind === "prune") return "called";
  const [row, wasHeld] = [sessions.get(id), !held && tables.hasLiveHolder(id)];
  if (row) {
    sessions.delete(row);
    tables.contents.erase(id);
  }
  if (kind !== "discard") {
    for (const command of commands.where(({ session }) => session === id))
      commands.put(command, { session: "", reply: DELETED_REPLY });
    for (const job of jobs.where(({ wake }) => wake.session === id)) jobs.delete(job);
  }
  if (!row && !wasCalled) return "missing";
  return wasHeld ? "evicted" : "deleted";
}
