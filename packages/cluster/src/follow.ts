// What a cluster adds to the host's follower: signals between nodes, and care over outages.
import { type Database, OwnershipLost, StoreFailed, storedName } from "@keelson/storage-postgres";
import { HarnessFault, type Repo } from "keelson";
import { type SessionStamp, StoreFollower } from "keelson/hosting";
import type { Signals } from "./signals.ts";
import { parsePause } from "./wakes.ts";

/** How often the sessions that run elsewhere are checked for changes. */
const POLL_INTERVAL_MS = 200;
/** Those who only wait for a result are signalled, so their sessions are checked less often. */
const RESULT_POLL_INTERVAL_MS = 2000;

/** Follows a store's sessions on whichever node they run. */
export class ClusterFollower extends StoreFollower {
  constructor(
    repo: Repo,
    database: Database,
    signals: Signals,
    report: (error: unknown, id?: string) => void,
  ) {
    const stamps = (ids: readonly string[]) => readStamps(database, ids);
    super({
      repo,
      report,
      stamps,
      onEnded: (id) => signals.tellOthers("end", storedName(id)),
      isTransient,
      pollMs: POLL_INTERVAL_MS,
      resultPollMs: RESULT_POLL_INTERVAL_MS,
    });
  }
}

async function readStamps(database: Database, ids: readonly string[]): Promise<SessionStamp[]> {
  const rows = await database.query<{ revision: string | null; missing: string | null }>(
    `SELECT number || '/' || last_seq AS revision, missing FROM unnest($1::text[]) WITH ORDINALITY asked (name, position)
      LEFT JOIN sessions ON id = name ORDER BY position`,
    [ids.map(storedName)],
  );
  return rows.map((row) => ({
    revision: row.revision ?? undefined,
    missing: parsePause(row.missing)?.missing,
  }));
}

/** An outage, or the loss of a session, after which the same call can succeed. */
export function isTransient(error: unknown): boolean {
  return error instanceof StoreFailed || error instanceof OwnershipLost || error instanceof HarnessFault;
}
