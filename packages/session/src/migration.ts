// Format 1 marked unfinished work only by pending values. These add the due rows where no backend's own migration does.
import { value } from "./addresses.ts";
import type { Context } from "./context.ts";
import { PENDING_NAMESPACE } from "./reserved.ts";
import type { Session } from "./session.ts";
import type { IndexRow, SessionInfo, Store } from "./storage.ts";
import { indexRow, isIndexWrite, migrationWrites } from "./store-index.ts";
import type { SessionRecord } from "./writes.ts";

const PAGE_SIZE = 1000;

/** Records in format 2. There, pending work always has a row, so records with none at all are of format 1. */
export async function* migrateRecords(records: AsyncIterable<SessionRecord>): AsyncIterable<SessionRecord> {
  const pendingKeys = new Set<string>();
  let indexed = false;
  let lastSeq = 0;
  for await (const record of records) {
    if (record.type === "set" && record.namespace === PENDING_NAMESPACE) pendingKeys.add(record.key);
    indexed ||= isIndexWrite(record);
    lastSeq = Math.max(lastSeq, record.seq);
    yield record;
  }
  if (!indexed) for (const write of migrationWrites(pendingKeys)) yield { ...write, seq: ++lastSeq };
}

/** For a store that has no `migrate`: migrates a session that was just opened for writing, if it is of format 1. */
export async function migrateSession(session: Session, context: Context): Promise<void> {
  const pending = await session.scanValues(value(PENDING_NAMESPACE), context);
  if (pending.length === 0 || (await session.scanValues(indexRow(""), context)).length > 0) return;
  await session.commit(migrationWrites(pending.map(({ key }) => key)), context);
}

/** The pending sessions that have no rows, in a store that has no `migrate`. */
export async function* unmigratedSessions(store: Store, context: Context): AsyncIterable<string> {
  const limit = PAGE_SIZE;
  const indexed = new Set<string>();
  for await (const row of pages<IndexRow>((cursor) => store.scanIndex({ limit, cursor }, context))) {
    indexed.add(row.sessionId);
  }
  const pending = pages<SessionInfo>((last) =>
    store.list({ pending: true, limit, cursor: last?.id }, context),
  );
  for await (const { id } of pending) if (!indexed.has(id)) yield id;
}

async function* pages<T>(read: (last: T | undefined) => Promise<T[]>): AsyncIterable<T> {
  let page: T[] = [];
  do {
    page = await read(page.at(-1));
    yield* page;
  } while (page.length === PAGE_SIZE);
}
