import { type PostgresStore, SESSION_OF_WAKE } from "@keelson/storage-postgres";
import { MAILBOX_CALLS } from "./mailbox-calls.ts";

/** The pg-boss queue whose jobs say that a session needs a worker. The store's `delete_session` names it too. */
export const WAKE_QUEUE = "wakes";

/** `short` keeps one waiting job for each key. A job is active only until its session has a place on a worker. */
const QUEUE_OPTIONS = { policy: "short", expireInSeconds: 10, retryLimit: 1_000_000, retryDelay: 1 };

/** The queue is made here, under the store's lock, because two calls of `createQueue` at once can deadlock. */
const SCHEMA = `
CREATE TABLE commands (
  number      bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
  session     text COLLATE "C" NOT NULL,
  code_points integer[] NOT NULL,
  kind        text NOT NULL,
  body        text,
  taken_at    bigint,
  reply       text,
  replied_at  timestamptz
);
CREATE INDEX commands_waiting ON commands (session, number) WHERE reply IS NULL;
CREATE INDEX commands_by_age ON commands (replied_at) WHERE reply IS NOT NULL;

CREATE TABLE last_sweep (at timestamptz NOT NULL);
INSERT INTO last_sweep VALUES ('-infinity');

SELECT create_queue('${WAKE_QUEUE}', '${JSON.stringify(QUEUE_OPTIONS)}');`;

/** Without these, pg-boss's maintenance reads every delayed job. */
const JOB_INDEXES = `
  CREATE INDEX job_by_start ON job (started_on) WHERE state = 'active';
  CREATE INDEX job_by_end ON job (completed_on) WHERE completed_on IS NOT NULL;
  CREATE INDEX job_by_lapse ON job (keep_until) WHERE state < 'active';`;

/** Without these, each delete reads every reply of the last hour and every delayed job. */
const DELETION_INDEXES = `
  CREATE INDEX commands_answered ON commands (session) WHERE reply IS NOT NULL;
  CREATE INDEX job_by_session ON job (${SESSION_OF_WAKE}) WHERE name = '${WAKE_QUEUE}';`;

/** All works without these indexes, for a role that may not add them. */
const ifAllowed = (indexes: string) =>
  `DO $$ BEGIN ${indexes} EXCEPTION WHEN insufficient_privilege THEN NULL; END $$`;

/** Adds the cluster's tables to a store that has pg-boss's, unless they are there. */
export async function addClusterTables(store: PostgresStore): Promise<void> {
  await store.extend("commands", SCHEMA);
  await store.extend("post_commands", MAILBOX_CALLS);
  await store.extend("job_by_start", ifAllowed(JOB_INDEXES));
  await store.extend("job_by_session", ifAllowed(DELETION_INDEXES));
}
