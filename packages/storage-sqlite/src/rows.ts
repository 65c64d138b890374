import type { EntryType, NewEntry, NewUsageRow, Stored } from "@keelson/session";
import { decodeName } from "./names.ts";

/** The columns that every content table has. */
export interface Row {
  readonly seq: number;
  readonly json: string;
}

/** A row of `usage`. */
export interface IdentifiedRow extends Row {
  readonly id: string;
}

/** A row of `entries`. */
export interface EntryRow extends IdentifiedRow {
  readonly parent_id: string | null;
  readonly type: EntryType;
}

/** A row of `session_values` or `list_items`. */
export interface AddressedRow extends Row {
  readonly namespace: string;
  readonly key: string;
}

/** The entry that a row holds, with `extra` fields. */
export function toEntry<T>(row: EntryRow, extra: T): NewEntry & T {
  const parentId = row.parent_id === null ? null : decodeName(row.parent_id);
  return { id: decodeName(row.id), parentId, type: row.type, ...JSON.parse(row.json), ...extra };
}

/** The usage that a row holds, with `extra` fields. */
export function toUsage<T>(row: IdentifiedRow, extra: T): NewUsageRow & T {
  return { id: decodeName(row.id), ...JSON.parse(row.json), ...extra };
}

/** The value or list item that a row holds. */
export function toStored(row: Row): Stored<unknown> {
  return { seq: row.seq, value: JSON.parse(row.json) };
}
