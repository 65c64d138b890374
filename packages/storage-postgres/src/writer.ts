import { ActivityPace, isMarkWrite, type Replacement, type Storage, type Write } from "@keelson/session";
import type { Database } from "./database.ts";
import { OwnershipLost } from "./errors.ts";
import { type Owner, Proof } from "./owner.ts";
import type { Claim } from "./owner-rows.ts";
import { SessionReader } from "./reader.ts";
import { redactMailbox } from "./redact-mailbox.ts";
import { explainRefusal, WriteBatch } from "./writes.ts";

const COMMIT = "CALL commit_batches($1, true, NULL)";
/** The next sync flushes it. */
const COMMIT_UNFLUSHED = "CALL commit_batches($1, false, NULL)";

/** Gives the hint, if any, that the store's nodes are sent once a commit is stored. */
export type Announce = (sessionId: string, writes: readonly Write[]) => string | undefined;

/** One statement, under the same conditions as a commit. */
const REPLACE = `WITH held AS (
    UPDATE sessions SET last_seq = last_seq + 1
    WHERE number = $1 AND owner IS NOT DISTINCT FROM $2 AND claim = $3 AND last_seq = $4
      AND EXISTS (SELECT FROM owners WHERE id = $2) RETURNING number),
  given AS (SELECT * FROM held, ROWS FROM (
    json_to_recordset($5) AS (kind text, seq bigint, namespace text, key text), string_to_table($6, E'\\n')
  ) AS record (kind, seq, namespace, key, json)),
  new_entries AS (UPDATE entries kept SET json = given.json FROM given
    WHERE kind = 'entry' AND session = $1 AND kept.seq = given.seq),
  new_usage AS (UPDATE usage kept SET json = given.json FROM given
    WHERE kind = 'usage' AND session = $1 AND kept.seq = given.seq),
  new_values AS (UPDATE session_values kept SET json = given.json FROM given
    WHERE kind = 'set' AND session = $1 AND kept.namespace = given.namespace AND kept.key = given.key)
  SELECT FROM held`;

/** A session that this process has claimed. It holds no connection between statements. */
export class SessionWriter extends SessionReader implements Storage {
  lastSeq: number;
  readonly #database: Database;
  readonly #owner: Owner;
  readonly #claim: Claim;
  readonly #announce: Announce;
  readonly #activity = new ActivityPace();
  readonly #proof: Proof;

  constructor(database: Database, owner: Owner, claim: Claim, announce: Announce) {
    super((text, values) => database.gatherPatiently(text, { ...values, target: claim.sessionNumber }));
    this.lastSeq = claim.lastSeq;
    this.#database = database;
    this.#owner = owner;
    this.#claim = claim;
    this.#announce = announce;
    this.#proof = new Proof(owner, claim);
  }

  async commit(writes: readonly Write[]) {
    const { sessionId, sessionNumber, ownerId, number } = this.#claim;
    const batch = new WriteBatch(sessionId);
    for (const write of writes) batch.add(write, this.lastSeq + batch.size + 1);
    // Such a commit begins, suspends or ends an operation. A sync always follows, so it brings that along.
    const marks = writes.some(isMarkWrite);
    const isFlushed = marks && this.#database.settings.durability === "power";
    const stored = await this.#database
      .gatherPatiently(isFlushed ? COMMIT : COMMIT_UNFLUSHED, {
        target: sessionNumber,
        holder: ownerId,
        held_claim: number,
        seq_before: this.lastSeq,
        seq_after: this.lastSeq + batch.size,
        ...batch.values,
        marks,
        is_activity: this.#activity.counts(writes, Date.now()),
        hint: this.#announce(sessionId, writes),
      })
      .catch(explainRefusal);
    await this.#advance(stored, writes.length);
    if (marks) this.#proof.note(this.lastSeq);
  }

  async replace(records: readonly Replacement[]) {
    const { sessionId, sessionNumber, ownerId, number } = this.#claim;
    // Other copies go first, so a kill leaves the text erased or the redaction undone.
    await redactMailbox(this.#database, sessionId);
    const batch = new WriteBatch(sessionId);
    for (const record of records) batch.add(record, record.seq);
    const { writes, jsons } = batch.values;
    const values = [sessionNumber, ownerId, number, this.lastSeq, JSON.stringify(writes), jsons];
    await this.#advance(await this.#database.queryPatiently(REPLACE, values), 1);
  }

  async #advance(stored: readonly unknown[], count: number) {
    if (stored.length === 0) {
      await this.#database.confirm(this.#database.queryPatiently);
      throw new OwnershipLost(this.#claim.sessionId);
    }
    this.lastSeq += count;
  }

  sync() {
    return this.#proof.require(this.lastSeq);
  }

  async confirm() {
    if (!this.#proof.isFresh) await this.#database.confirmTogether();
  }

  close() {
    return this.#owner.release(this.#claim);
  }
}
