import { type PostgresOptions, postgresStore } from "@keelson/storage-postgres";
import type { Backend } from "../backend.ts";
import { bossJobs } from "./jobs.ts";
import { postgresHintLine, postgresRelayLine } from "./lines.ts";
import { PostgresMailbox } from "./mailbox.ts";
import { addClusterTables } from "./schema.ts";
import { postgresSessions } from "./sessions.ts";

/** Opens a store, brings it to this release's format, and adds the cluster's tables unless they are there. */
export async function connect(
  url: string,
  options: PostgresOptions,
  report: (error: unknown) => void,
): Promise<Backend> {
  const store = await postgresStore(url, options);
  const jobs = bossJobs(store.database, report);
  try {
    await store.migrate();
    await jobs.start();
    await addClusterTables(store);
  } catch (error) {
    await Promise.allSettled([jobs.stop(), store.close()]);
    throw error;
  }
  return {
    store,
    jobs,
    mailbox: new PostgresMailbox(store.database),
    sessions: postgresSessions(store),
    hintLine: postgresHintLine(store),
    relayLine: postgresRelayLine(store),
  };
}
