// One writer for each session, across machines. A process has one lease, a row of `owners`, and claims a session by
// putting that row's id on it. Safety rests on no clock: each commit is one statement, which writes only if the session
// still has this owner, this claim and the `last_seq` that the writer knows. So a process that was paused and replaced
// stores nothing. The lease only decides when another may take over, and a takeover deletes the very row that a renewal
// updates, so exactly one of the two wins. An effect cannot be fenced as a commit can, so a tool starts only when the
// server has just said that the session is held, and a renewal has shown the lease to last beyond that moment.
import { SessionExists, SessionInUse, SessionNotFound } from "@keelson/session";
import { OwnershipLost } from "./errors.ts";
import { Lease, type LeaseClock, processClock } from "./lease.ts";
import type { Claim, ClaimMode, OwnerRows } from "./owner-rows.ts";

const RENEWALS_PER_LEASE = 5;
const REFUSALS = { missing: SessionNotFound, exists: SessionExists, held: SessionInUse };

/** This process as a holder of sessions. One lease covers them all, and it is taken with the first claim. */
export class Owner {
  /** Called when another process has ended the lease, and so freed every session that it covered. */
  onEvicted: () => void = () => {};
  readonly clock: LeaseClock;
  readonly #rows: OwnerRows;
  readonly #stopBeating: () => void;
  /** The claims that are held or being asked for. */
  readonly #live = new Set<number>();
  readonly #held = new Map<string, Claim>();
  #lastClaim = 0;
  #lease: Lease | undefined;
  #registering: Promise<Lease> | undefined;
  #beating = false;

  constructor(rows: OwnerRows, clock = processClock) {
    this.#rows = rows;
    this.clock = clock;
    // Without its connection this process looks dead, so it makes a new one at once.
    rows.onDisconnect = () => void this.#beat();
    this.#stopBeating = clock.every(rows.leaseMs / RENEWALS_PER_LEASE, () => void this.#beat());
  }

  /** What `sessions.owner` holds for this process's sessions, while it has a lease. */
  get id(): string | undefined {
    return this.#lease?.id;
  }

  /**
   * Its commit is flushed, and with it whatever the last writer left unsynced.
   * @throws SessionNotFound, SessionExists or SessionInUse.
   */
  async claim(sessionId: string, mode: ClaimMode): Promise<Claim> {
    const number = ++this.#lastClaim;
    this.#live.add(number);
    try {
      for (;;) {
        const lease = await this.#register();
        const asked = { ownerId: lease.id, number, sessionId };
        const row = await this.#rows.claim(asked, mode);
        if (row.outcome === "claimed") {
          const claim = { ...asked, sessionNumber: row.sessionNumber, lastSeq: row.lastSeq };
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
    return this.#lease?.id === ownerId && this.#lease.lasts;
  }

  /** It never rejects: if the server cannot be reached, the next heartbeat that gets through frees the session. */
  async release(claim: Claim): Promise<void> {
    const { sessionId, number } = claim;
    if (this.claimOf(sessionId)?.number === number) this.#held.delete(sessionId);
    await this.#rows.release(claim).catch(() => {});
    this.#live.delete(number);
  }

  async close(): Promise<void> {
    this.#stopBeating();
    const { id } = this;
    this.#lease = undefined;
    // If this fails, the end of the connection says the same.
    if (id) await this.#rows.resign(id).catch(() => {});
    await this.#rows.close();
  }

  #register(): Promise<Lease> {
    if (!this.#registering) {
      const lease: Lease = new Lease(this.#rows, this.clock, () => this.#evict(lease));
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
      await this.#rows.releaseStrays(lease.id, this.#lastClaim, [...this.#live]);
    } catch {
      // The next beat tries again. If none gets through in time, the sessions' own commits say so.
    } finally {
      this.#beating = false;
    }
  }
}

/** What the server has just shown to be held and flushed. Asking again in this turn of the event loop tells no more. */
export class Proof {
  readonly #owner: Owner;
  readonly #claim: Claim;
  #seq: number | undefined;

  constructor(owner: Owner, claim: Claim) {
    this.#owner = owner;
    this.#claim = claim;
  }

  get isFresh(): boolean {
    return this.#seq !== undefined;
  }

  /** As `Owner.prove`, unless that is known already. */
  async require(seq: number): Promise<void> {
    if (this.#seq === seq && this.#owner.lasts(this.#claim)) return;
    await this.#owner.prove(this.#claim, seq);
    this.note(seq);
  }

  note(seq: number): void {
    this.#seq = seq;
    void this.#owner.clock.nextTurn().then(() => (this.#seq = undefined));
  }
}
