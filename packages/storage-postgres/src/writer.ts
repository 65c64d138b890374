import {
  ActivityPace,
  isMarkWrite,
  PENDING_NAMESPACE,
  type Replacement,
  type Storage,
  type Write,
} from "@keelson/session";
import type { Database } from "./database.ts";
import { OwnershipLost } from "./errors.ts";
import type { Claim, Owner } from "./owner.ts";
import { SessionReader } from "./reader.ts";
import { redactMailbox } from "./redact-mailbox.ts";
import { explainRefusal, WriteBatch } from "./writes.ts";

const COMMIT_WRITES = "commit_writes($1, $2, $3, $4, $5, $6, $7)";
const COMMIT = `SELECT ${COMMIT_WRITES} AS stored`;
const COMMIT_AND_RESTATE = `SELECT CASE WHEN ${COMMIT_WRITES} THEN restate($1, $8) END AS stored`;

/** One statement, under the conditions of `commit_writes`, whose first four arguments it has. */
const REPLACE = `WITH held AS (
    UPDATE sessions SET last_seq = last_seq + 1
    WHERE number = $1 AND owner IS NOT DISTINCT FROM $2 AND claim = $3 AND last_seq = $4
      AND EXISTS (SELECT FROM owners WHERE id = $2) RETURNING number),
  given AS (SELECT * FROM held, ROWS FROM (
    json_to_recordset($5) AS (kind text, seq bigint, namespace text, key text), unnest($6::text[])
  ) AS record (kind, seq, namespace, key, json)),
  new_entries AS (UPDATE entries kept SET json = given.json FROM given
    WHERE kind = 'entry' AND session = $1 AND kept.seq = given.seq),
  new_usage AS (UPDATE usage kept SET json = given.json FROM given
    WHERE kind = 'usage' AND session = $1 AND kept.seq = given.seq),
  new_values AS (UPDATE session_values kept SET json = given.json FROM given
    WHERE kind = 'set' AND session = $1 AND kept.namespace = given.namespace AND kept.key = given.key)
  SELECT true AS stored FROM held`;

/** A session that this process has claimed. It holds no connection between statements. */
export class SessionWriter extends SessionReader implements Storage {
  lastSeq: number;
  readonly #database: Database;
  readonly #owner: Owner;
  readonly #claim: Claim;
  readonly #activity = new ActivityPace();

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
    const isActive = this.#activity.counts(writes, Date.now());
    const restates = isActive || writes.some(isMarkWrite);
    const [row] = await this.#database
      .queryPatiently<{ stored: boolean }>(restates ? COMMIT_AND_RESTATE : COMMIT, [
        sessionNumber,
        ownerId,
        number,
        this.lastSeq,
        touchesPending ? PENDING_NAMESPACE : null,
        ...batch.arguments,
        ...(restates ? [isActive] : []),
      ])
      .catch(explainRefusal);
    await this.#advance(row, writes.length);
  }

  async replace(records: readonly Replacement[]) {
    const { sessionId, sessionNumber, ownerId, number } = this.#claim;
    // Other copies go first, so a kill leaves the text erased or the redaction undone.
    await redactMailbox(this.#database, sessionId);
    const batch = new WriteBatch(sessionId);
    for (const record of records) batch.add(record, record.seq);
    const values = [sessionNumber, ownerId, number, this.lastSeq, ...batch.arguments];
    const [row] = await this.#database.queryPatiently<{ stored: boolean }>(REPLACE, values);
    await this.#advance(row, 1);
  }

  async #advance(row: { stored: boolean } | undefined, count: number) {
    if (!row?.stored) {
      await this.confirm();
      throw new OwnershipLost(this.#claim.sessionId);
    }
    this.lastSeq += count;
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
