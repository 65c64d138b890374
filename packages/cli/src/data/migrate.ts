import { MigrationNeeded, type Repo } from "keelson";
import { FORMAT } from "./export-format.ts";
import { withProgress } from "./progress.ts";

/** A store's format. Only format 1 lacks the index. */
export async function formatOf(repo: Repo): Promise<number> {
  try {
    await repo.scanIndex({ limit: 0 });
    return FORMAT;
  } catch (error) {
    if (error instanceof MigrationNeeded) return 1;
    throw error;
  }
}

/** Brings a store to this release's format, and gives the format that it had. */
export function migrateStore(repo: Repo): Promise<{ from: number; to: number }> {
  return withProgress("Migrating", async () => {
    const from = await formatOf(repo);
    await repo.migrate();
    // A JSONL store reads every file at its first scan, which would otherwise delay the host's start.
    await repo.scanIndex({ limit: 1 });
    return { from, to: FORMAT };
  });
}
