import { spellOutLossy } from "./json-replacers.ts";

/** An argument or a piece of data that Keelson cannot take. Nothing was written. */
export class InvalidInput extends Error {
  override readonly name = "InvalidInput";
}

/** The harness, session or repo was closed. */
export class Closed extends Error {
  override readonly name = "Closed";
}

/** A commit broke a storage rule (a duplicate id or a missing parent). None of it was written. */
export class CommitRefused extends Error {
  override readonly name = "CommitRefused";
}

/** The store holds damage that a crash cannot explain. It is left untouched. */
export class StoreCorrupt extends Error {
  override readonly name = "StoreCorrupt";
}

/** The store was written in a newer format. It is left untouched. */
export class FormatTooNew extends Error {
  override readonly name = "FormatTooNew";
  constructor(location: string, found: number, supported: number) {
    super(`${location} has format ${found}, and this Keelson reads format ${supported}. Upgrade Keelson.`);
  }
}

/** The store has an older format, and what was asked needs the present one. Nothing was changed. */
export class MigrationNeeded extends Error {
  override readonly name = "MigrationNeeded";
  constructor(location: string, obstacle = "which has no index") {
    super(
      `${location} has format 1, ${obstacle}. Stop every Keelson 0.1.0 that uses it, back it up, and run keelson migrate.`,
    );
  }
}

/** There is no store at a path, and the caller asked not to create one. */
export class StoreNotFound extends Error {
  override readonly name = "StoreNotFound";
  constructor(path: string) {
    super(`There is no Keelson store at ${path}. Check the path.`);
  }
}

/** The disk or the database refused a read, a write or a sync, or was not reached. A write may have been stored. */
export class StoreFailed extends Error {
  override readonly name = "StoreFailed";
  constructor(
    location: string,
    cause: unknown,
    advice = "Check its disk and permissions, then open it again.",
  ) {
    // A host with several addresses fails with one error for each, and no message of its own.
    const reason = errorMessage(cause instanceof AggregateError ? cause.errors[0] : cause);
    super(`Cannot use ${location} (${reason}). ${advice}`, { cause });
  }
}

/** A delete or a redaction has taken effect, but a reader keeps the old text in the store's files. */
export class NotErased extends Error {
  override readonly name = "NotErased";
  constructor() {
    super(
      "The delete or redaction has taken effect, but the text is still in the store's files, because a read-only session, an export or another program is reading the store. Let that end, and call again.",
    );
  }
}

/** Another writer holds the session. */
export class SessionInUse extends Error {
  override readonly name = "SessionInUse";
  constructor(id: string) {
    super(`Session ${JSON.stringify(id)} is in use by another writer. Close that one, or open it read-only.`);
  }
}

/** The store has no session with this id. */
export class SessionNotFound extends Error {
  override readonly name = "SessionNotFound";
  /** @param when `deleted` is for a caller that knew the session. Its id may stand for a new one by now. */
  constructor(id: string, when?: "deleted") {
    const why = when
      ? "was deleted, with all its work. Stop waiting for it, or begin a new one."
      : "does not exist in this store. Check the id, or create it.";
    super(`Session ${JSON.stringify(id)} ${why}`);
  }
}

/** The store already has a session with this id. */
export class SessionExists extends Error {
  override readonly name = "SessionExists";
  constructor(id: string) {
    super(`Session ${JSON.stringify(id)} already exists. Choose another id, or delete it first.`);
  }
}

/** A write was asked of a session that was opened with `readOnly`. */
export class SessionReadOnly extends Error {
  override readonly name = "SessionReadOnly";
  constructor(id: string) {
    super(`Session ${JSON.stringify(id)} is open read-only. Open it without readOnly to change it.`);
  }
}

/** The session has no entry with this id. */
export class EntryNotFound extends Error {
  override readonly name = "EntryNotFound";
  constructor(id: string) {
    super(`Entry ${JSON.stringify(id)} is not in this session. Use an id from its transcript.`);
  }
}

/** The text of anything that was thrown. */
export function errorMessage(error: unknown): string {
  if (error instanceof Error) return String(error.message);
  try {
    return typeof error === "string" ? error : (JSON.stringify(error, spellOutLossy) ?? String(error));
  } catch {
    return "A value that cannot be shown was thrown";
  }
}
