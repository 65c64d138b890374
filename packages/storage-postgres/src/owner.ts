// One writer for each session, across machines. A process has one lease, a row of `owners`, and claims a session by
// putting that row's id on it. Safety rests on no clock: each commit is one statement, which writes only if the session
// still has this owner, this claim and the `last_seq` that the writer knows. So a process that was paused and replaced
// stores nothing. The lease only decides when another may take over, and a takeover deletes the very row that a renewal
// updates, so exactly one of the two wins. An effect cannot be fenced as a commit can, so a tool starts only when the
// server has just said that the session is held, and a renewal has shown the lease to last beyond that moment.
import { type OpenMode, SessionExists, SessionInUse, SessionNotFound } from "@keelson/session";
import type { Database } from "./database.ts";
import { OwnershipLost } from "./errors.ts";
import { forEachCall, unflushed } from "./gather.ts";
import { Lease } from "./lease.ts";
import { storedName, toCodePoints } from "./names.ts";

const RENEWALS_PER_LEASE = 5;
const REFUSALS = { missing: SessionNotFound, exists: SessionExists, held: SessionInUse };

const CLAIM = forEachCall(
  "session_id text, spelling integer[], mode text, claimant uuid, new_claim bigint",
  "SELECT * FROM claim_session(session_id, spelling, mode, claimant, new_claim)",
);
const RELEASE = unflushed(
  forEachCall(
    "target bigint, holder uuid, held_claim bigint",
    "SELECT release_session(target, holder, held_claim)",
  ),
);
const RELEASE_STRAYS = `UPDATE sessions SET owner = NULL, claim = NULL
  WHERE owner = $1 AND claim <= $2 AND claim NOT IN (SELECT unnest($3::bigint[]))`;

/** The right to write to one session. `ownerId` and `number` are the fence that each commit shows. */
export interface Claim {
  readonly ownerId: string;
  readonly number: number;
  readonly sessionId: string;
  readonly sessionNumber: number;
  /** The session's, when it was claimed. */
  readonly lastSeq: number;
}

interface ClaimRow {
  readonly outcome: "claimed" | "evicted" | keyof typeof REFUSALS;
  readonly number: number;
  readonly last_seq: number;
}

/** This process as a holder of sessions. One lease covers them all, and it is taken with the first claim. */
export class Owner {
  /** Called when another process has ended the lease, and so freed every session that it covered. */
  onEvicted: () => void = () => {};
  readonly #database: Database;
  readonly #line: Database;
  readonly #heartbeat: NodeJS.Timeout;
  /** The claims that are held or being asked for. */
  readonly #live = new Set<number>();
  readonly #held = new Map<string, Claim>();
  #lastClaim = 0;
  #lease: Lease | undefined;
  #registering: Promise<Lease> | undefined;
  #beating = false;

  constructor(database: Database) {
    const { leaseMs } = database.settings;
    this.#database = database;
    this.#line = database.sibling({ max: 1, idleTimeoutMillis: 0, query_timeout: Math.max(leaseMs, 10_000) });
    // Without its connection this process looks dead, so it makes a new one at once.
    this.#line.pool.on("remove", () => void this.#beat());
    this.#heartbeat = setInterval(() => void this.#beat(), leaseMs / RENEWALS_PER_LEASE).unref();
  }

  /** What `sessions.owner` holds for this process's sessions, while it has a lease. */
  get id(): string | undefined {
    return this.#lease?.id;
  }

  /**
   * Its commit is flushed, and with it whatever the last writer left unsynced.
   * @throws SessionNotFound, SessionExists or SessionInUse.
   */
  async claim(sessionId: string, mode: Exclude<OpenMode, "read">): Promise<Claim> {
    const number = ++this.#lastClaim;
    this.#live.add(number);
    try {
      for (;;) {
        const lease = await this.#register();
        const [row] = (await this.#database.gather(CLAIM, {
          session_id: storedName(sessionId),
          spelling: toCodePoints(sessionId),
          mode,
          claimant: lease.id,
          new_claim: number,
        })) as [ClaimRow];
        if (row.outcome === "claimed") {
          const claim = {
            ownerId: lease.id,
            number,
            sessionId,
            sessionNumber: row.number,
            lastSeq: row.last_seq,
          };
          this.#held.set(sessionId, claim);
          return claim;
        }
        if (row.outcome !== "evicted") throw new REFUSALS[row.outcome](sessionId);
        this.#evict(lease);
      }
    } catch (error) {
      this.#live.delete(number);
      throw error;
    }
  }

  /** The claim under which a session is open here. */
  claimOf(sessionId: string): Claim | undefined {
    return this.#held.get(sessionId);
  }

  /**
   * Flushes the commits up to `seq`, and resolves only while the lease is known to last. A tool starts next.
   * @throws OwnershipLost
   */
  async prove(claim: Claim, seq: number): Promise<void> {
    const { ownerId, sessionId, sessionNumber } = claim;
    while (this.#lease?.id === ownerId) {
      const intact = await this.#lease.renew({ sessionNumber, seq });
      if (!intact.has(sessionNumber)) break;
      // A process that was paused while the answer was on its way must ask again.
      if (this.lasts(claim)) return;
    }
    throw new OwnershipLost(sessionId);
  }

  /** Whether the claim's lease is known to last beyond this moment. */
  lasts({ ownerId }: Claim): boolean {
    return this.#lease?.id === ownerId && performance.now() < this.#lease.validUntil;
  }

  /** It never rejects: if the server cannot be reached, the next heartbeat that gets through frees the session. */
  async release({ sessionId, sessionNumber, ownerId, number }: Claim): Promise<void> {
    if (this.claimOf(sessionId)?.number === number) this.#held.delete(sessionId);
    await this.#database
      .gather(RELEASE, { target: sessionNumber, holder: ownerId, held_claim: number })
      .catch(() => {});
    this.#live.delete(number);
  }

  async close(): Promise<void> {
    clearInterval(this.#heartbeat);
    const { id } = this;
    this.#lease = undefined;
    // If this fails, the end of the connection says the same.
    if (id) await this.#database.query("DELETE FROM owners WHERE id = $1", [id]).catch(() => {});
    await this.#line.close();
  }

  #register(): Promise<Lease> {
    if (!this.#registering) {
      const lease: Lease = new Lease(this.#line, () => this.#evict(lease));
      this.#registering = lease.register().then(() => (this.#lease = lease));
      this.#registering.catch(() => (this.#registering = undefined));
    }
    return this.#registering;
  }

  #evict(lease: Lease): void {
    if (this.#lease !== lease) return;
    this.#lease = undefined;
    this.#registering = undefined;
    this.onEvicted();
  }

  /** Renews the lease, and frees what a claim or a release of unknown outcome left behind. */
  async #beat(): Promise<void> {
    const lease = this.#lease;
    if (!lease || this.#beating) return;
    this.#beating = true;
    try {
      await lease.renew();
      await this.#line.query(RELEASE_STRAYS, [lease.id, this.#lastClaim, [...this.#live]]);
    } catch {
      // The next beat tries again. If none gets through in time, the sessions' own commits say so.
    } finally {
      this.#beating = false;
    }
  }
}
