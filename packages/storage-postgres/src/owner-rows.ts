// What the server does for an owner. See owner.ts for why it is safe.
import type { OpenMode } from "@keelson/session";
import type { Database } from "./database.ts";
import { forEachCall, unflushed } from "./gather.ts";
import { storedName, toCodePoints } from "./names.ts";

/** The right to write to one session. `ownerId` and `number` are the fence that each commit shows. */
export interface Claim {
  readonly ownerId: string;
  readonly number: number;
  readonly sessionId: string;
  readonly sessionNumber: number;
  /** The session's, when it was claimed. */
  readonly lastSeq: number;
}

/** A session, and the last commit that its writer made. */
export interface Progress {
  readonly sessionNumber: number;
  readonly seq: number;
}

export type ClaimMode = Exclude<OpenMode, "read">;

/** `evicted` says that the claimant's own lease is over. */
export type ClaimOutcome =
  | ({ readonly outcome: "claimed" } & Pick<Claim, "sessionNumber" | "lastSeq">)
  | { readonly outcome: "evicted" | "missing" | "exists" | "held" };

/** The leases and the claims, as one process reaches them. */
export interface OwnerRows {
  readonly leaseMs: number;
  /** Is called when the connection has ended by which other processes know that this one lives. */
  onDisconnect: () => void;
  /** Begins a lease, and ends those of dead owners. */
  register(ownerId: string): Promise<void>;
  /**
   * Renews a lease, and flushes every commit before. Gives the sessions, of those asked about, that are still this
   * owner's and have all their commits, or undefined if the lease is over.
   */
  renew(ownerId: string, asked: readonly Progress[]): Promise<readonly number[] | undefined>;
  /** @throws StoreFailed if the store was dropped or replaced. */
  confirm(): Promise<void>;
  /** Takes a session that has no live owner. Its commit is flushed. */
  claim(asked: Pick<Claim, "ownerId" | "number" | "sessionId">, mode: ClaimMode): Promise<ClaimOutcome>;
  release(claim: Claim): Promise<void>;
  /** Releases an owner's claims up to `lastClaim`, except the `live` ones. */
  releaseStrays(ownerId: string, lastClaim: number, live: readonly number[]): Promise<void>;
  /** Ends a lease. */
  resign(ownerId: string): Promise<void>;
  close(): Promise<void>;
}

const REGISTER = `INSERT INTO owners (id, lease)
  SELECT $1, $2 * interval '1 ms' FROM evict_dead_owners(NULL), pg_advisory_lock_shared(lock_key($1))`;

/** It writes a row, so its commit flushes the log, and with it every commit before. */
const RENEW = `UPDATE owners SET renewed_at = clock_timestamp()
  FROM pg_advisory_lock_shared(lock_key($1)),
    (SELECT CASE WHEN NOT $2 THEN set_config('synchronous_commit', 'off', true) END OFFSET 0) flush (setting)
  WHERE id = $1
  RETURNING flush.setting, (
    SELECT coalesce(json_agg(asked.number), '[]') FROM unnest($3::bigint[], $4::bigint[]) asked (number, seq)
    WHERE (SELECT owner = $1 AND last_seq >= asked.seq FROM sessions WHERE number = asked.number)) AS intact`;

const CLAIM = forEachCall(
  "session_id text, spelling integer[], mode text, claimant uuid, new_claim bigint",
  `SELECT outcome, number AS "sessionNumber", last_seq AS "lastSeq"
    FROM claim_session(session_id, spelling, mode, claimant, new_claim)`,
);
const RELEASE = unflushed(
  forEachCall(
    "target bigint, holder uuid, held_claim bigint",
    "SELECT release_session(target, holder, held_claim)",
  ),
);
const RELEASE_STRAYS = `UPDATE sessions SET owner = NULL, claim = NULL
  WHERE owner = $1 AND claim <= $2 AND claim NOT IN (SELECT unnest($3::bigint[]))`;

/** The table `owners`, and the claims in `sessions`. */
export function postgresOwnerRows(database: Database): OwnerRows {
  const { leaseMs, durability } = database.settings;
  const line = database.sibling({ max: 1, idleTimeoutMillis: 0, query_timeout: Math.max(leaseMs, 10_000) });
  // A network that lost this connection has likely lost the others. A new line can save the lease, and this process would
  // then keep sessions whose statements wait for their own, far longer, time limit.
  line.onSilence = () => database.dropConnections();
  const rows: OwnerRows = {
    leaseMs,
    onDisconnect() {},
    register: async (ownerId) => void (await line.query(REGISTER, [ownerId, leaseMs])),
    async renew(ownerId, asked) {
      const [row] = await line.queryPatiently<{ intact: number[] }>(RENEW, [
        ownerId,
        durability === "power",
        asked.map(({ sessionNumber }) => sessionNumber),
        asked.map(({ seq }) => seq),
      ]);
      return row?.intact;
    },
    confirm: () => line.confirm(),
    async claim({ ownerId, number, sessionId }, mode) {
      const [row] = await database.gather<ClaimOutcome>(CLAIM, {
        session_id: storedName(sessionId),
        spelling: toCodePoints(sessionId),
        mode,
        claimant: ownerId,
        new_claim: number,
      });
      return row as ClaimOutcome;
    },
    async release({ sessionNumber, ownerId, number }) {
      await database.gather(RELEASE, { target: sessionNumber, holder: ownerId, held_claim: number });
    },
    releaseStrays: async (...values) => void (await line.query(RELEASE_STRAYS, values)),
    resign: async (ownerId) => void (await database.query("DELETE FROM owners WHERE id = $1", [ownerId])),
    close: () => line.close(),
  };
  line.pool.on("remove", () => rows.onDisconnect());
  return rows;
}
