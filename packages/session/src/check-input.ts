import { refuseIfCut } from "./check-message.ts";
import { checkOptions, oneOf } from "./check-options.ts";
import { InvalidInput } from "./errors.ts";
import { deepFreeze, isJsonObject, toJson } from "./json.ts";
import type { BranchQuery, IndexQuery, PageQuery } from "./storage.ts";
import type { Write } from "./writes.ts";

const ENTRY_TYPES = ["message", "compaction", "branch_summary", "custom"] as const;

/** @throws InvalidInput unless `id` is a string with something in it. */
export function checkName(id: string, what: string): string {
  if (typeof id !== "string" || id === "") throw new InvalidInput(`${what} must be a non-empty string.`);
  return id;
}

/** @throws InvalidInput unless the query's `limit` is absent or a count. */
export function checkLimit<T extends { readonly limit?: number }>(query: T): T {
  if (query.limit !== undefined && !(Number.isSafeInteger(query.limit) && query.limit >= 0)) {
    throw new InvalidInput(`limit is ${query.limit}. Pass a whole number from 0 up, or leave it out.`);
  }
  return query;
}

/** @throws InvalidInput unless the page's `limit` and `cursor` are absent or counts. */
export function checkPage(page: PageQuery): PageQuery {
  checkOptions(page, "a page", ["limit", "cursor"]);
  if (page.cursor !== undefined && !Number.isSafeInteger(page.cursor)) {
    throw new InvalidInput("cursor is not a seq. Pass the seq of the last item that you read.");
  }
  return checkLimit(page);
}

/** @throws InvalidInput for a field or a choice that does not exist, which would select other entries. */
export function checkBranchQuery(query: BranchQuery): BranchQuery {
  checkOptions(query, "a branch scan", [
    "from",
    "stopAtType",
    "stopAtId",
    "type",
    "customType",
    "order",
    "limit",
    "cursor",
  ]);
  checkText(query.from, "from");
  oneOf("order", query.order, ["newestFirst", "oldestFirst"]);
  oneOf("type", query.type, ENTRY_TYPES);
  oneOf("stopAtType", query.stopAtType, ENTRY_TYPES);
  return checkLimit(checkTexts(query, "cursor", "stopAtId", "customType"));
}

/** @throws InvalidInput for a field or a choice that does not exist, which would select other rows. */
export function checkIndexQuery(query: IndexQuery): IndexQuery {
  checkOptions(query, "an index scan", [
    "sessionPrefix",
    "folders",
    "prefix",
    "from",
    "before",
    "order",
    "limit",
    "cursor",
  ]);
  oneOf("order", query.order, ["ascending", "descending"]);
  const { cursor } = query;
  if (cursor !== undefined && (typeof cursor?.key !== "string" || typeof cursor.sessionId !== "string")) {
    throw new InvalidInput("cursor is not a row of the index. Pass the last row that you read.");
  }
  if (query.folders !== undefined) checkFolders(query.folders, cursor?.key);
  return checkLimit(checkTexts(query, "sessionPrefix", "prefix", "from", "before"));
}

function checkFolders(folders: readonly string[], cursorKey: string | undefined): void {
  const isFolder = (folder: unknown) => typeof folder === "string" && folder.endsWith("/");
  const isInside = (folder: string, index: number, sorted: string[]) =>
    index > 0 && folder.startsWith(sorted[index - 1] as string);
  if (!Array.isArray(folders) || !folders.every(isFolder) || [...folders].sort().some(isInside))
    throw new InvalidInput("folders is wrong. Pass texts that each end with a slash, none inside another.");
  if (cursorKey !== undefined && !folders.some((folder) => cursorKey.startsWith(folder)))
    throw new InvalidInput("cursor is in none of the folders. Pass the last row that you read.");
}

/** Text that may be left out, ready to be stored. @throws InvalidInput */
export function optionalText(text: string | undefined, what: string): string | undefined {
  if (text !== undefined && typeof text !== "string") throw new InvalidInput(`${what} must be a string.`);
  return text && toJson(text, what);
}

/** @throws InvalidInput unless each of the fields is absent or a boolean. */
export function checkFlags<T>(options: T, ...fields: (keyof T & string)[]): T {
  for (const field of fields) oneOf(field, options[field], [true, false]);
  return options;
}

/** @throws InvalidInput unless each of the fields is absent or a string. */
export function checkTexts<T>(query: T, ...fields: (keyof T & string)[]): T {
  for (const field of fields) if (query[field] !== undefined) checkText(query[field], field);
  return query;
}

/** @throws InvalidInput unless `text` is a string. Backends would each treat anything else in their own way. */
export function checkText(text: unknown, what: string): string {
  if (typeof text === "string") return text;
  throw new InvalidInput(`${what} is ${text === null ? "null" : typeof text}. Pass a string.`);
}

/** @throws InvalidInput unless the address has a namespace and a key. */
export function checkAddress(address: { readonly namespace: string; readonly key: string }): void {
  checkName(address?.namespace, "A namespace");
  checkText(address.key, "An address's key");
}

/** @throws InvalidInput if the write lacks a field that backends index. */
export function checkWrite<T extends Write>(write: T): T {
  switch (write?.type) {
    case "entry":
      checkName(write.entry?.id, "An entry's id");
      if (write.entry.parentId !== null) checkName(write.entry.parentId, "An entry's parentId, unless null,");
      if (write.entry.type === "custom") checkName(write.entry.customType, "A custom entry's customType");
      if (ENTRY_TYPES.includes(write.entry.type)) return write;
      throw new InvalidInput(`An entry's type must be one of ${ENTRY_TYPES.join(", ")}.`);
    case "usage":
      checkName(write.row?.id, "A usage row's id");
      return write;
    case "set":
    case "append":
    case "delete":
    case "deleteList":
      checkAddress(write);
      return write;
    default:
      throw new InvalidInput("A write has an unknown type. Build writes with `write.set` and its siblings.");
  }
}

/** A frozen copy of an application's write, as it would read back from disk. */
export function normalizeWrite(write: Write): Write {
  checkWrite(write);
  switch (write.type) {
    case "entry": {
      const entry = refuseIfCut(toJson(write.entry, "The entry"));
      if (entry.type === "message" && isJsonObject(entry.message)) refuseIfCut(entry.message);
      return deepFreeze({ type: "entry", entry });
    }
    case "usage":
      return deepFreeze({ type: "usage", row: toJson(write.row, "The usage row") });
    case "set":
    case "append":
      return deepFreeze({ ...write, value: toJson(write.value, `The value for ${write.namespace}`) });
    default:
      return deepFreeze({ ...write });
  }
}
