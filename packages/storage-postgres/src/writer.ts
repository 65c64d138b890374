import { PENDING_NAMESPACE, type Storage, type Write } from "@keelson/session";
import type { Database } from "./database.ts";
import { OwnershipLost } from "./errors.ts";
import type { Claim, Owner } from "./owner.ts";
import { SessionReader } from "./reader.ts";
import { explainRefusal, WriteBatch } from "./writes.ts";

/** A session that this process has claimed. It holds no connection between statements. */
export class SessionWriter extends SessionReader implements Storage {
  lastSeq: number;
  readonly #database: Database;
  readonly #owner: Owner;
  readonly #claim: Claim;

  constructor(database: Database, owner: Owner, claim: Claim) {
    super(database.queryPatiently, claim.sessionNumber);
    this.lastSeq = claim.lastSeq;
    this.#database = database;
    this.#owner = owner;
    this.#claim = claim;
  }

  async commit(writes: readonly Write[]) {
    const { sessionId, sessionNumber, ownerId, number } = this.#claim;
    const batch = new WriteBatch(sessionId);
    for (const write of writes) batch.add(write, this.lastSeq + batch.size + 1);
    const touchesPending = writes.some(
      (write) => "namespace" in write && write.namespace === PENDING_NAMESPACE,
    );
    const [row] = await this.#database
      .queryPatiently<{ stored: boolean }>("SELECT commit_writes($1, $2, $3, $4, $5, $6, $7) AS stored", [
        sessionNumber,
        ownerId,
        number,
        this.lastSeq,
        touchesPending ? PENDING_NAMESPACE : null,
        ...batch.arguments,
      ])
      .catch(explainRefusal);
    if (!row?.stored) {
      await this.confirm();
      throw new OwnershipLost(sessionId);
    }
    this.lastSeq += writes.length;
  }

  sync() {
    return this.#owner.prove(this.#claim, this.lastSeq);
  }

  confirm() {
    return this.#database.confirm(this.#database.queryPatiently);
  }

  close() {
    return this.#owner.release(this.#claim);
  }
}
