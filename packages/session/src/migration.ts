// Gives sessions of format 1 their rows where no backend's own migration does: in an import, and in a store that has no
// `migrate`. In format 2, whatever a harness has done and all spend has left a row, so a session with none is of format 1.
import { value } from "./addresses.ts";
import type { Context } from "./context.ts";
import { Migration } from "./format-1.ts";
import { walkPages } from "./pages.ts";
import { laneHead, PENDING_NAMESPACE } from "./reserved.ts";
import type { Session } from "./session.ts";
import type { BareSessionInfo } from "./session-info.ts";
import { isOwnCharge } from "./spend-rows.ts";
import type { Storage, Store } from "./storage.ts";
import { INDEX_NAMESPACE, isIndexWrite, type SetWrite } from "./store-index.ts";
import type { SessionRecord } from "./writes.ts";

const PAGE_SIZE = 1000;
/** A session with a value in neither of these has had no harness. */
const HARNESS_NAMESPACES = [laneHead("").namespace, PENDING_NAMESPACE];

/** Records in format 2. The new rows take the last `seq`s, so they are held until the end. */
export async function* migrateRecords(records: AsyncIterable<SessionRecord>): AsyncIterable<SessionRecord> {
  const migration = new Migration();
  const rows: SetWrite[] = [];
  let [isIndexed, needsRows, lastSeq] = [false, false, 0];
  for await (const record of records) {
    isIndexed ||= isIndexWrite(record);
    needsRows ||= record.type === "set" ? HARNESS_NAMESPACES.includes(record.namespace) : isOwnCharge(record);
    if (!isIndexed) rows.push(...migration.add(record));
    lastSeq = Math.max(lastSeq, record.seq);
    yield record;
  }
  if (isIndexed || !needsRows) return;
  for (const row of rows.concat(migration.finish())) yield { ...row, seq: ++lastSeq };
}

/** The rows that an open session lacks because it is of format 1. One that has its rows costs one small read. */
export async function missingRows(session: Session, storage: Storage, context: Context): Promise<SetWrite[]> {
  const holds = async (namespace: string) => {
    const first = storage.pageValues?.(namespace, "", { limit: 1 }, context);
    return (await (first ?? storage.scanValues(namespace, "", context))).length > 0;
  };
  if (await holds(INDEX_NAMESPACE)) return [];
  if (!(await Promise.all(HARNESS_NAMESPACES.map(holds))).includes(true)) return [];
  const migration = new Migration();
  const rows: SetWrite[] = [];
  for await (const row of session.walkUsage({}, context))
    rows.push(...migration.add({ type: "usage", seq: row.seq, row }));
  for (const namespace of Migration.namespaces) {
    for await (const found of session.walkValues(value(namespace), context))
      rows.push(...migration.add({ type: "set", namespace, ...found }));
  }
  return rows.concat(migration.finish());
}

/** The sessions that have no rows, in a store that has no `migrate`. */
export async function* sessionsWithoutRows(store: Store, context: Context): AsyncIterable<string> {
  const sessions = walkPages<BareSessionInfo>((last) =>
    store.list({ limit: PAGE_SIZE, cursor: last?.id }, context),
  );
  for await (const { id } of sessions) {
    const [row] = await store.scanIndex({ sessionPrefix: id, limit: 1 }, context);
    if (row?.sessionId !== id) yield id;
  }
}
