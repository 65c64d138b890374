// One throwaway PostgreSQL with its default settings, and a new database in it for each trial.
import pg from "pg";
import { startPostgres } from "../postgres.mjs";

let server;

async function run(statement, url = server.url) {
  const client = new pg.Client(url);
  await client.connect();
  return client.query(statement).finally(() => client.end());
}

/** Gives `work` the database's `url` and the server's `pid`. */
export async function withDatabase(work) {
  server ??= await startPostgres();
  await run("CREATE DATABASE trial");
  try {
    return await work({ url: new URL("/trial", server.url).href, pid: server.pid });
  } finally {
    // This also makes a checkpoint, so no trial pays for the writes of the one before.
    await run("DROP DATABASE trial WITH (FORCE)");
  }
}

export const logPosition = async (url) =>
  Number((await run("SELECT pg_current_wal_insert_lsn() - '0/0' AS bytes", url)).rows[0].bytes);

export const removeDatabases = async () => server?.remove();
