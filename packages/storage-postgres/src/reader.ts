import {
  type BranchQuery,
  compareKeys,
  type Entry,
  EntryNotFound,
  type PageBounds,
  type PageQuery,
  type SessionRecord,
  type Stored,
  type UsageRow,
  type ValuePage,
  WALK_PAGE,
  walkPages,
} from "@keelson/session";
import type { Query } from "./database.ts";
import { storedName, storedRange } from "./names.ts";

const ADDRESSED = "seq, namespace, key, address, json";
const MATCHES = "(($6::text IS NULL OR type = $6) AND ($7::text IS NULL OR custom_type = $7)) IS TRUE";

/**
 * $2 is the start, $3 whether it counts, $4 and $5 the stops, $8 a stop that does not count, and $9 and $10 how many
 * entries and bytes will do.
 */
const WALK = `WITH RECURSIVE walk AS (
    SELECT *, wanted::int AS found, wanted::int * octet_length(json)::bigint AS bytes FROM (
      SELECT seq, id, parent_id, type, json, $3 AND ${MATCHES} AS wanted
      FROM entries WHERE session = $1 AND id = $2) start
  UNION ALL
    SELECT parent.*, child.found + parent.wanted::int, child.bytes + parent.wanted::int * octet_length(parent.json)
    FROM walk child, LATERAL (
      SELECT seq, id, parent_id, type, json, ${MATCHES} AS wanted
      FROM entries WHERE session = $1 AND id = child.parent_id LIMIT 1) parent
    WHERE parent.seq < child.seq AND child.id IS DISTINCT FROM $4 AND child.type IS DISTINCT FROM $5
      AND child.id IS DISTINCT FROM $8 AND ($9::bigint IS NULL OR child.found < $9)
      AND ($10::bigint IS NULL OR child.bytes < $10))
  SELECT seq, json FROM walk WHERE wanted AND id IS DISTINCT FROM $8`;

/** A page of at most $2 rows, which ends once it has $3 bytes. The server knows a text's length without reading it. */
const pageOf = (columns: string, table: string, condition: string, order: string) =>
  `SELECT ${columns} FROM (
    SELECT ${columns}, sum(octet_length(json)) OVER (ORDER BY ${order} ROWS UNBOUNDED PRECEDING) AS bytes
    FROM ${table} WHERE session = $1 AND ${condition} ORDER BY ${order} LIMIT $2) page
  WHERE $3::bigint IS NULL OR bytes - octet_length(json) < $3 ORDER BY ${order}`;

const ENTRY_PAGE = pageOf("seq, json", "entries", "seq > $4", "seq");
const USAGE_PAGE = pageOf("seq, json", "usage", "seq > $4", "seq");
const LIST_PAGE = pageOf("seq, json", "list_items", "seq > $4 AND namespace = $5 AND key = $6", "seq");
const VALUE_PAGE = pageOf(ADDRESSED, "session_values", "namespace = $4 AND key >= $5 AND key < $6", "key");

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

  async scanBranch(query: BranchQuery & PageBounds) {
    const { from, cursor, stopAtId, stopAtType, type, customType, limit, maxBytes, order } = query;
    const filters = [optionalName(stopAtId), stopAtType, type, optionalName(customType)];
    const rows = await (order === "oldestFirst"
      ? this.#select(
          `${WALK} ORDER BY seq LIMIT $11`,
          storedName(from),
          true,
          ...filters,
          optionalName(cursor),
          null,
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
          maxBytes,
        ));
    const unproven = cursor !== undefined ? [from, cursor] : rows.length === 0 ? [from] : [];
    for (const id of unproven) {
      const found = await this.#select("SELECT FROM entries WHERE session = $1 AND id = $2", storedName(id));
      if (found.length === 0) throw new EntryNotFound(id);
    }
    return rows.map(withSeq<Entry>);
  }

  async scanEntries(page: PageQuery & PageBounds) {
    return (await this.#page(ENTRY_PAGE, page, page.cursor ?? 0)).map(withSeq<Entry>);
  }

  async readUsage(page: PageQuery & PageBounds) {
    return (await this.#page(USAGE_PAGE, page, page.cursor ?? 0)).map(withSeq<UsageRow>);
  }

  async getValue(namespace: string, key: string) {
    const text = "SELECT seq, json FROM session_values WHERE session = $1 AND namespace = $2 AND key = $3";
    return (await this.#select(text, storedName(namespace), storedName(key))).map(toStored)[0];
  }

  async scanValues(namespace: string, keyPrefix: string) {
    const text = `SELECT ${ADDRESSED} FROM session_values
      WHERE session = $1 AND namespace = $2 AND key >= $3 AND key < $4`;
    return (await this.#select<AddressedRow>(text, storedName(namespace), ...storedRange(keyPrefix)))
      .map(toScanned)
      .filter(({ key }) => key.startsWith(keyPrefix))
      .sort((a, b) => compareKeys(a.key, b.key));
  }

  async pageValues(namespace: string, keyPrefix: string, page: ValuePage) {
    const [first, end] = storedRange(keyPrefix);
    // The range may hold keys with another prefix, and a page of only those must not pass for the end.
    for (let after = optionalName(page.cursor); ; ) {
      // No stored name holds NUL, so this is the first that could follow.
      const start = after === null ? first : `${after}\x01`;
      const rows = await this.#page<AddressedRow>(VALUE_PAGE, page, storedName(namespace), start, end);
      const found = rows.map(toScanned).filter(({ key }) => key.startsWith(keyPrefix));
      after = rows.at(-1)?.key ?? null;
      if (found.length > 0 || after === null) return found;
    }
  }

  async readList(namespace: string, key: string, page: PageQuery & PageBounds) {
    return (await this.#page(LIST_PAGE, page, page.cursor ?? 0, storedName(namespace), storedName(key))).map(
      toStored,
    );
  }

  async *dump(): AsyncIterable<SessionRecord> {
    const after = (last?: { seq: number }) => ({ ...WALK_PAGE, cursor: last?.seq });
    for await (const { seq, ...entry } of walkPages<Entry>((last) => this.scanEntries(after(last)))) {
      yield { type: "entry", seq, entry };
    }
    for await (const { seq, ...row } of walkPages<UsageRow>((last) => this.readUsage(after(last)))) {
      yield { type: "usage", seq, row };
    }
    for (const [type, table] of [
      ["set", "session_values"],
      ["append", "list_items"],
    ] as const) {
      // A value has one row, so the key of its table has no `seq` to sort by.
      const order = type === "set" ? "namespace, key" : "namespace, key, seq";
      const text = pageOf(ADDRESSED, table, "(namespace, key, seq) > ($4, $5, $6)", order);
      const rows = walkPages<AddressedRow>((last) =>
        this.#page(text, WALK_PAGE, last?.namespace ?? "", last?.key ?? "", last?.seq ?? 0),
      );
      for await (const row of rows) yield { type, ...addressOf(row), ...toStored(row) };
    }
  }

  #page<T = Row>(text: string, { limit, maxBytes }: PageBounds, ...values: unknown[]): Promise<T[]> {
    return this.#select(text, limit, maxBytes, ...values);
  }

  #select<T = Row>(text: string, ...values: unknown[]): Promise<T[]> {
    return this.#query(text, [this.#number, ...values]);
  }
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

function toScanned(row: AddressedRow) {
  return { key: addressOf(row).key, ...toStored(row) };
}

/** The exact names of a value or a list. */
export function addressOf(row: Omit<AddressedRow, keyof Row>): { namespace: string; key: string } {
  const [namespace, key] = row.address === null ? [row.namespace, row.key] : JSON.parse(row.address);
  return { namespace, key };
}
