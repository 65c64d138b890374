// node write-samples.mjs VERSION: stores the sample session on each backend, in a new folder of samples/.
// The folder of a release is never written again, since it stands for the stores that users have.
import { execFileSync } from "node:child_process";
import { mkdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { postgresRepo } from "@keelson/storage-postgres";
import { jsonlRepo, sqliteRepo } from "keelson";
import { findPostgres, startPostgres } from "../../../../scripts/postgres.mjs";
import { SESSION_ID } from "./agent.mjs";
import { writeSample } from "./scenario.mjs";

const [version] = process.argv.slice(2);
if (!version) throw new Error("Give the release's version, as in: node write-samples.mjs 0.1.0");
const near = (path) => fileURLToPath(new URL(path, import.meta.url));
const folder = near(`samples/${version}`);
mkdirSync(folder);
process.chdir(folder);

const postgres = await startPostgres();
try {
  for (const repo of [
    await sqliteRepo("store.db"),
    await jsonlRepo("jsonl"),
    await postgresRepo(postgres.url),
  ])
    await writeSample(repo).finally(() => repo.close());
  const flags = ["--schema=keelson", "--no-owner", "--no-privileges", postgres.url];
  const dump = execFileSync(join(findPostgres(), "pg_dump"), flags, { encoding: "utf8" });
  // Older versions of psql do not know these two commands.
  writeFileSync("postgres.sql", dump.replace(/^\\(?:un)?restrict .*\n/gm, ""));
} finally {
  await postgres.remove();
}

const command = ["export", "--session", SESSION_ID, "--store", "store.db"];
writeFileSync(
  "export.jsonl",
  execFileSync(process.execPath, [near("../../../cli/bin/keelson.js"), ...command]),
);
for (const locks of ["store.db-lock", "store.db-locks", "jsonl/.writers"])
  rmSync(locks, { recursive: true, force: true });
