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
import { forEachCall, type Gather } from "./gather.ts";
import { storedName, storedRange } from "./names.ts";
import { entryWithId } from "./schema.ts";

const ADDRESSED = "seq, namespace, key, address, json";
const MATCHES =
  "((of_type IS NULL OR type = of_type) AND (of_custom IS NULL OR custom_type = of_custom)) IS TRUE";

/** A read of the session `target`. */
const read = (parameters: string, select: string) => forEachCall(`target bigint, ${parameters}`, select);

const ENTRY = read("wanted text", `SELECT seq, json ${entryWithId("wanted")}`);
const HAS_ENTRY = read("wanted text", `SELECT ${entryWithId("wanted")}`);
const VALUE = read(
  "space text, wanted text",
  "SELECT seq, json FROM session_values WHERE session = target AND namespace = space AND key = wanted",
);

const RANGE = "space text, first text, past text";
const IN_RANGE = "namespace = space AND key >= first AND key < past";
const VALUES = read(RANGE, `SELECT ${ADDRESSED} FROM session_values WHERE session = target AND ${IN_RANGE}`);

/** It climbs from `start` until a stop, or until it has `enough` entries or `budget` bytes. `short_of` does not count. */
const walk = (order: string) =>
  read(
    `start text, counts boolean, stop_id text, stop_type text, short_of text, of_type text, of_custom text,
      enough bigint, budget bigint, most bigint`,
    `WITH RECURSIVE walk AS (
      SELECT *, wanted::int AS found, wanted::int * octet_length(json)::bigint AS bytes FROM (
        SELECT seq, id, parent_id, type, json, counts AND ${MATCHES} AS wanted
        ${entryWithId("start")}) tip
    UNION ALL
      SELECT parent.*, child.found + parent.wanted::int, child.bytes + parent.wanted::int * octet_length(parent.json)
      FROM walk child, LATERAL (
        SELECT seq, id, parent_id, type, json, ${MATCHES} AS wanted
        ${entryWithId("child.parent_id")}) parent
      WHERE parent.seq < child.seq AND child.id IS DISTINCT FROM stop_id AND child.type IS DISTINCT FROM stop_type
        AND child.id IS DISTINCT FROM short_of AND (enough IS NULL OR child.found < enough)
        AND (budget IS NULL OR child.bytes < budget))
    SELECT seq, json FROM walk WHERE wanted AND id IS DISTINCT FROM short_of ORDER BY ${order} LIMIT most`,
  );

const OLDEST_FIRST = walk("seq");
const NEWEST_FIRST = walk("seq DESC");

/** A page of `most` rows at most, which ends once it has `budget` bytes. The server knows a text's length without reading it. */
const pageOf = (parameters: string, columns: string, table: string, condition: string, order: string) =>
  read(
    `most bigint, budget bigint, ${parameters}`,
    `SELECT ${columns} FROM (
      SELECT ${columns}, sum(octet_length(json)) OVER (ORDER BY ${order} ROWS UNBOUNDED PRECEDING) AS bytes
      FROM ${table} WHERE session = target AND ${condition} ORDER BY ${order} LIMIT most) page
    WHERE budget IS NULL OR bytes - octet_length(json) < budget ORDER BY ${order}`,
  );

const AFTER_ITEM = "space text, list text, after bigint";
const IN_LIST = "namespace = space AND key = list AND seq > after";
const ENTRY_PAGE = pageOf("after bigint", "seq, json", "entries", "seq > after", "seq");
const USAGE_PAGE = pageOf("after bigint", "seq, json", "usage", "seq > after", "seq");
const LIST_PAGE = pageOf(AFTER_ITEM, "seq, json", "list_items", IN_LIST, "seq");
const VALUE_PAGE = pageOf(RANGE, ADDRESSED, "session_values", IN_RANGE, "key");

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
  readonly #select: <T = Row>(text: string, values: object) => Promise<T[]>;

  /** @param select Adds the session's number to the call, as `target`. */
  constructor(select: Gather) {
    this.#select = select;
  }

  async getEntry(id: string) {
    return (await this.#select(ENTRY, { wanted: storedName(id) })).map(withSeq<Entry>)[0];
  }

  async scanBranch(query: BranchQuery & PageBounds) {
    const { from, cursor, limit, maxBytes } = query;
    const filters = {
      stop_id: optionalName(query.stopAtId),
      stop_type: query.stopAtType,
      of_type: query.type,
      of_custom: optionalName(query.customType),
      most: limit,
    };
    const rows = await (query.order === "oldestFirst"
      ? this.#select(OLDEST_FIRST, {
          ...filters,
          start: storedName(from),
          counts: true,
          short_of: optionalName(cursor),
        })
      : this.#select(NEWEST_FIRST, {
          ...filters,
          start: storedName(cursor ?? from),
          counts: cursor === undefined,
          enough: limit,
          budget: maxBytes,
        }));
    const unproven = cursor !== undefined ? [from, cursor] : rows.length === 0 ? [from] : [];
    for (const id of unproven) {
      const found = await this.#select(HAS_ENTRY, { wanted: storedName(id) });
      if (found.length === 0) throw new EntryNotFound(id);
    }
    return rows.map(withSeq<Entry>);
  }

  async scanEntries(page: PageQuery & PageBounds) {
    return (await this.#page(ENTRY_PAGE, page, { after: page.cursor ?? 0 })).map(withSeq<Entry>);
  }

  async readUsage(page: PageQuery & PageBounds) {
    return (await this.#page(USAGE_PAGE, page, { after: page.cursor ?? 0 })).map(withSeq<UsageRow>);
  }

  async getValue(namespace: string, key: string) {
    return (await this.#select(VALUE, { space: storedName(namespace), wanted: storedName(key) })).map(
      toStored,
    )[0];
  }

  async scanValues(namespace: string, keyPrefix: string) {
    const [first, past] = storedRange(keyPrefix);
    return (await this.#select<AddressedRow>(VALUES, { space: storedName(namespace), first, past }))
      .map(toScanned)
      .filter(({ key }) => key.startsWith(keyPrefix))
      .sort((a, b) => compareKeys(a.key, b.key));
  }

  async pageValues(namespace: string, keyPrefix: string, page: ValuePage) {
    const [first, past] = storedRange(keyPrefix);
    // The range may hold keys with another prefix, and a page of only those must not pass for the end.
    for (let after = optionalName(page.cursor); ; ) {
      // No stored name holds NUL, so this is the first that could follow.
      const start = after === null ? first : `${after}\x01`;
      const rows = await this.#page<AddressedRow>(VALUE_PAGE, page, {
        space: storedName(namespace),
        first: start,
        past,
      });
      const found = rows.map(toScanned).filter(({ key }) => key.startsWith(keyPrefix));
      after = rows.at(-1)?.key ?? null;
      if (found.length > 0 || after === null) return found;
    }
  }

  async readList(namespace: string, key: string, page: PageQuery & PageBounds) {
    const place = { space: storedName(namespace), list: storedName(key), after: page.cursor ?? 0 };
    return (await this.#page(LIST_PAGE, page, place)).map(toStored);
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
      const text = pageOf(
        AFTER_ITEM,
        ADDRESSED,
        table,
        "(namespace, key, seq) > (space, list, after)",
        order,
      );
      const rows = walkPages<AddressedRow>((last) =>
        this.#page(text, WALK_PAGE, {
          space: last?.namespace ?? "",
          list: last?.key ?? "",
          after: last?.seq ?? 0,
        }),
      );
      for await (const row of rows) yield { type, ...addressOf(row), ...toStored(row) };
    }
  }

  #page<T = Row>(text: string, { limit, maxBytes }: PageBounds, values: object): Promise<T[]> {
    return this.#select(text, { ...values, most: limit, budget: maxBytes });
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
