import {
  type BranchQuery,
  compareKeys,
  type Entry,
  EntryNotFound,
  type PageQuery,
  type SessionRecord,
  type Stored,
  type UsageRow,
} from "@keelson/session";
import type { Query } from "./database.ts";
import { storedName, storedRange } from "./names.ts";

const DUMP_PAGE_SIZE = 200;

const PAGE = "session = $1 AND seq > $2 ORDER BY seq LIMIT $3";
const ADDRESSED = "seq, namespace, key, address, json";
const MATCHES = "(($6::text IS NULL OR type = $6) AND ($7::text IS NULL OR custom_type = $7)) IS TRUE";

/** $2 is the start, $3 whether it counts, $4 and $5 the stops, $8 a stop that does not count, $9 how many will do. */
const WALK = `WITH RECURSIVE walk AS (
    SELECT *, wanted::int AS found FROM (
      SELECT seq, id, parent_id, type, json, $3 AND ${MATCHES} AS wanted
      FROM entries WHERE session = $1 AND id = $2) start
  UNION ALL
    SELECT parent.*, child.found + parent.wanted::int FROM walk child, LATERAL (
      SELECT seq, id, parent_id, type, json, ${MATCHES} AS wanted
      FROM entries WHERE session = $1 AND id = child.parent_id LIMIT 1) parent
    WHERE parent.seq < child.seq AND child.id IS DISTINCT FROM $4 AND child.type IS DISTINCT FROM $5
      AND child.id IS DISTINCT FROM $8 AND ($9::bigint IS NULL OR child.found < $9))
  SELECT seq, json FROM walk WHERE wanted AND id IS DISTINCT FROM $8`;

interface Row {
  readonly seq: number;
  readonly json: string;
}

interface AddressedRow extends Row {
  readonly namespace: string;
  readonly key: string;
  readonly address: string | null;
}

/** The reads of one session. Each is one statement, so it sees a commit whole or not at all. */
export class SessionReader {
  readonly #query: Query;
  readonly #number: number;

  constructor(query: Query, number: number) {
    this.#query = query;
    this.#number = number;
  }

  async getEntry(id: string) {
    const rows = await this.#select(
      "SELECT seq, json FROM entries WHERE session = $1 AND id = $2",
      storedName(id),
    );
    return rows.map(withSeq<Entry>)[0];
  }

  async scanBranch({ from, cursor, stopAtId, stopAtType, type, customType, limit, order }: BranchQuery) {
    const filters = [optionalName(stopAtId), stopAtType, type, optionalName(customType)];
    const rows = await (order === "oldestFirst"
      ? this.#select(
          `${WALK} ORDER BY seq LIMIT $10`,
          storedName(from),
          true,
          ...filters,
          optionalName(cursor),
          null,
          limit,
        )
      : this.#select(
          `${WALK} ORDER BY seq DESC LIMIT $9`,
          storedName(cursor ?? from),
          cursor === undefined,
          ...filters,
          null,
          limit,
        ));
    const unproven = cursor !== undefined ? [from, cursor] : rows.length === 0 ? [from] : [];
    for (const id of unproven) {
      const found = await this.#select("SELECT FROM entries WHERE session = $1 AND id = $2", storedName(id));
      if (found.length === 0) throw new EntryNotFound(id);
    }
    return rows.map(withSeq<Entry>);
  }

  async scanEntries({ cursor = 0, limit }: PageQuery) {
    return (await this.#select(`SELECT seq, json FROM entries WHERE ${PAGE}`, cursor, limit)).map(
      withSeq<Entry>,
    );
  }

  async readUsage({ cursor = 0, limit }: PageQuery) {
    return (await this.#select(`SELECT seq, json FROM usage WHERE ${PAGE}`, cursor, limit)).map(
      withSeq<UsageRow>,
    );
  }

  async getValue(namespace: string, key: string) {
    const text = "SELECT seq, json FROM session_values WHERE session = $1 AND namespace = $2 AND key = $3";
    return (await this.#select(text, storedName(namespace), storedName(key))).map(toStored)[0];
  }

  async scanValues(namespace: string, keyPrefix: string) {
    const text = `SELECT ${ADDRESSED} FROM session_values
      WHERE session = $1 AND namespace = $2 AND key >= $3 AND key < $4`;
    return (await this.#select<AddressedRow>(text, storedName(namespace), ...storedRange(keyPrefix)))
      .map((row) => ({ key: addressOf(row).key, ...toStored(row) }))
      .filter(({ key }) => key.startsWith(keyPrefix))
      .sort((a, b) => compareKeys(a.key, b.key));
  }

  async readList(namespace: string, key: string, { cursor = 0, limit }: PageQuery) {
    const text = `SELECT seq, json FROM list_items WHERE namespace = $4 AND key = $5 AND ${PAGE}`;
    return (await this.#select(text, cursor, limit, storedName(namespace), storedName(key))).map(toStored);
  }

  async *dump(): AsyncIterable<SessionRecord> {
    const after = (last?: { seq: number }) => ({ cursor: last?.seq, limit: DUMP_PAGE_SIZE });
    for await (const { seq, ...entry } of pages<Entry>((last) => this.scanEntries(after(last)))) {
      yield { type: "entry", seq, entry };
    }
    for await (const { seq, ...row } of pages<UsageRow>((last) => this.readUsage(after(last)))) {
      yield { type: "usage", seq, row };
    }
    for (const [type, table] of [
      ["set", "session_values"],
      ["append", "list_items"],
    ] as const) {
      const text = `SELECT ${ADDRESSED} FROM ${table} WHERE session = $1 AND (namespace, key, seq) > ($2, $3, $4)
        ORDER BY namespace, key, seq LIMIT ${DUMP_PAGE_SIZE}`;
      const rows = pages<AddressedRow>((last) =>
        this.#select(text, last?.namespace ?? "", last?.key ?? "", last?.seq ?? 0),
      );
      for await (const row of rows) yield { type, ...addressOf(row), ...toStored(row) };
    }
  }

  #select<T = Row>(text: string, ...values: unknown[]): Promise<T[]> {
    return this.#query(text, [this.#number, ...values]);
  }
}

async function* pages<T>(read: (last: T | undefined) => Promise<T[]>): AsyncIterable<T> {
  let page: T[] = [];
  do {
    page = await read(page.at(-1));
    yield* page;
  } while (page.length === DUMP_PAGE_SIZE);
}

function optionalName(name: string | undefined): string | null {
  return name === undefined ? null : storedName(name);
}

function withSeq<T>(row: Row): T {
  return { ...JSON.parse(row.json), seq: row.seq };
}

function toStored(row: Row): Stored<unknown> {
  return { seq: row.seq, value: JSON.parse(row.json) };
}

/** The exact names of a value or a list. */
export function addressOf(row: Omit<AddressedRow, keyof Row>): { namespace: string; key: string } {
  const [namespace, key] = row.address === null ? [row.namespace, row.key] : JSON.parse(row.address);
  return { namespace, key };
}
