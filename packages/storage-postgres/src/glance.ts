// Reads a result from a session that runs elsewhere. That takes a message's record, the result of the run that it
// names, and the entry that the result names. A view would cost six more statements, and keep a connection for them all.
// So the statement for the first value follows those names on the server. It only guesses, and what it has not brought
// is asked for in turn.
//
// Another node can see a commit that is not flushed yet. A statement that finds a result, or that the message was taken
// back, locks a row. That flushes, so the news is for good by the time that it arrives.
import {
  type Entry,
  PENDING_NAMESPACE,
  SessionNotFound,
  SessionReadOnly,
  type Storage,
} from "@keelson/session";
import type { Database } from "./database.ts";
import { forEachCall } from "./gather.ts";
import { storedName } from "./names.ts";
import { SessionReader } from "./reader.ts";
import { entryWithId } from "./schema.ts";

const RESULTS = "keelson.result";
/** Whoever finds no result asks next whether the session is set aside. */
const ASIDE = "aside";

const valueAt = (namespace: string, key: string) =>
  `(SELECT json_build_array(${namespace}, ${key}, seq, json) AS item, json
    FROM (SELECT) one LEFT JOIN session_values ON session = target AND namespace = ${namespace} AND key = ${key} OFFSET 0)`;
const named = (field: string, json: string) => `split_part(split_part(${json}, '"${field}":"', 2), '"', 1)`;
const ENDS_THE_WAIT = `result.json IS NOT NULL OR strpos(asked.json, '"cancelled":true') > 0`;

const GLANCE = forEachCall(
  "session_id text, space text, wanted text",
  `SELECT target AS number, json_build_array(asked.item, result.item, aside.item) AS items, entry.*,
    (SELECT true FROM sessions WHERE (${ENDS_THE_WAIT}) AND number = target FOR KEY SHARE)
  FROM (SELECT number FROM sessions WHERE id = session_id) found (target),
    LATERAL ${valueAt("space", "wanted")} asked,
    LATERAL ${valueAt(`'${PENDING_NAMESPACE}'`, `'${ASIDE}'`)} aside,
    LATERAL (SELECT CASE space WHEN '${RESULTS}' THEN wanted ELSE ${named("runId", "asked.json")} END OFFSET 0) run (run_id),
    LATERAL ${valueAt(`'${RESULTS}'`, "run_id")} result
    LEFT JOIN LATERAL (SELECT id, seq, json ${entryWithId(named("finalEntryId", "result.json"))}) entry ON true`,
);

type Item = readonly [namespace: string, key: string, seq: number, json: string | null];

interface Row {
  readonly number: number;
  readonly items: readonly Item[];
  /** Of the entry that the result names, if there is one. */
  readonly id: string | null;
  readonly seq: number;
  readonly json: string;
}

/** One look for a result. It holds nothing on the server, and keeps what it has read, so the next look needs a new one. */
export class Glance extends SessionReader implements Storage {
  /** It is of no one moment, unlike a view. */
  readonly lastSeq = 0;
  readonly #database: Database;
  readonly #id: string;
  readonly #rows: Row[] = [];

  constructor(database: Database, id: string) {
    super(async (text, values) => {
      const { number } = this.#rows[0] ?? (await this.#read(PENDING_NAMESPACE, ASIDE));
      return database.gather(text, { ...values, target: number });
    });
    this.#database = database;
    this.#id = id;
  }

  override async getValue(namespace: string, key: string) {
    const [space, wanted] = [storedName(namespace), storedName(key)];
    const known = this.#rows
      .flatMap(({ items }) => items)
      .find((item) => item[0] === space && item[1] === wanted);
    const [, , seq, json] = known ?? ((await this.#read(space, wanted)).items[0] as Item);
    return json === null ? undefined : { seq, value: JSON.parse(json) as unknown };
  }

  override async getEntry(id: string): Promise<Entry | undefined> {
    const known = this.#rows.find((row) => row.id === id);
    return known ? { ...JSON.parse(known.json), seq: known.seq } : super.getEntry(id);
  }

  async commit(): Promise<void> {
    throw new SessionReadOnly(this.#id);
  }

  async sync() {}

  async close() {}

  async #read(space: string, wanted: string): Promise<Row> {
    const [row] = await this.#database.gather<Row>(GLANCE, {
      session_id: storedName(this.#id),
      space,
      wanted,
    });
    if (!row || row.number !== (this.#rows[0] ?? row).number) {
      await this.#database.confirm();
      throw new SessionNotFound(this.#id, "deleted");
    }
    this.#rows.push(row);
    return row;
  }
}
