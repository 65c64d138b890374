import { postgresRepo } from "@keelson/storage-postgres";
import pg from "pg";
import { afterAll, beforeAll, onTestFinished, vi, test as vitestTest } from "vitest";
import { canTestPostgres, startPostgres } from "../../../scripts/postgres.mjs";

/** Gives a test file a server of its own, and a `test` that is skipped where none is installed. */
export function usePostgres(what: string, settings = {}) {
  const available = canTestPostgres(what);
  let schemas = 0;
  const postgres = {
    server: undefined as unknown as Awaited<ReturnType<typeof startPostgres>>,
    /** The URL of a store that does not exist yet. */
    newUrl: () => `${postgres.server.url}?schema=store_${++schemas}`,
    /** Runs SQL beside the store at `url`, as an administrator would. */
    async sql(url: string, text: string, values?: unknown[]) {
      const schema = new URL(url).searchParams.get("schema") ?? "keelson";
      const client = new pg.Client({ connectionString: url, options: `-c search_path=${schema}` });
      await client.connect();
      try {
        return (await client.query(text, values)).rows;
      } finally {
        await client.end();
      }
    },
  };
  if (available) {
    beforeAll(async () => {
      postgres.server = await startPostgres({ fsync: "off", ...settings });
    });
    afterAll(() => postgres.server?.remove());
  }
  return { postgres, test: vitestTest.skipIf(!available) };
}

/** A repo that is closed when the test ends. */
export async function openRepo(url: string, options = {}) {
  const repo = await postgresRepo(url, options);
  onTestFinished(() => repo.close().catch(() => {}));
  return repo;
}

/** Repeats a call until it succeeds. Leases run on the database's clock, which no test can fake. */
export const eventually = <T>(call: () => T | Promise<T>) =>
  vi.waitFor(call, { timeout: 45_000, interval: 50 });
