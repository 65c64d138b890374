import { readdir } from "node:fs/promises";
import { indexRow } from "@keelson/session";
import {
  checkSqliteFile,
  errorMessage,
  MigrationNeeded,
  type Repo,
  type Session,
  SessionNotFound,
  StoreCorrupt,
} from "keelson";
import { parseStore, withStore } from "../store.ts";
import { checkSession } from "./check-session.ts";
import { counted, type Report, withProgress } from "./progress.ts";

const PAGE_SIZE = 500;

/** What a check found. A problem without a session is the store's own. */
export interface Findings {
  sessions: number;
  records: number;
  readonly problems: { readonly session?: string; readonly problem: string }[];
}

/** Verifies a store, or one session of it, beside its writers. It changes nothing. */
export function checkStore(store: string, only: string | undefined): Promise<Findings> {
  const location = parseStore(store);
  const findings: Findings = { sessions: 0, records: 0, problems: [] };
  const add = (problems: string[]) => findings.problems.push(...problems.map((problem) => ({ problem })));

  return withProgress("Checking", async (report) => {
    const checkSessions = async (repo: Repo) => {
      if (only !== undefined) return checkOne(repo, only, findings, report);
      const before = location.kind === "jsonl" ? await readdir(location.directory) : [];
      const ids = await listIds(repo);
      if (location.kind === "jsonl") add(await unlistedFiles(location.directory, before, ids.length));
      for (const id of ids) {
        await checkOne(repo, id, findings, report).catch((error: unknown) => {
          // It was deleted after it was listed.
          if (!(error instanceof SessionNotFound)) throw error;
        });
      }
    };
    if (location.kind === "sqlite" && only === undefined) add(await checkSqliteFile(location.path));
    await withStore(store, { create: false }, checkSessions).catch((error: unknown) => {
      if (!(error instanceof StoreCorrupt)) throw error;
      if (!findings.problems.some(({ problem }) => problem === error.message)) add([error.message]);
    });
    return findings;
  });
}

async function listIds(repo: Repo): Promise<string[]> {
  const ids: string[] = [];
  for (;;) {
    const page = await repo.list({ limit: PAGE_SIZE, cursor: ids.at(-1) });
    ids.push(...page.map(({ id }) => id));
    if (page.length < PAGE_SIZE) return ids;
  }
}

async function checkOne(repo: Repo, id: string, findings: Findings, report: Report): Promise<void> {
  const onRecord = () => report(`session ${findings.sessions + 1}, ${++findings.records} records`);
  try {
    const session = await repo.open(id, { readOnly: true });
    try {
      for await (const problem of checkSession(session, onRecord, await isUnmigrated(repo, session)))
        findings.problems.push({ session: id, problem });
    } finally {
      await session.close();
    }
  } catch (error) {
    if (error instanceof SessionNotFound) throw error;
    // Whatever keeps one session from being read must not hide the state of the others.
    findings.problems.push({ session: id, problem: errorMessage(error) });
  }
  findings.sessions++;
}

/** A migrated JSONL store may still hold files of format 1. They have no rows, though its index has some for them. */
async function isUnmigrated(repo: Repo, session: Session): Promise<boolean> {
  for await (const _ of session.walkValues(indexRow(""))) return false;
  try {
    const [row] = await repo.scanIndex({ sessionPrefix: session.id, limit: 1 });
    return row?.sessionId === session.id;
  } catch (error) {
    if (error instanceof MigrationNeeded) return true;
    throw error;
  }
}

/** A listing passes over a file whose id it cannot tell, which would otherwise go unchecked. */
async function unlistedFiles(directory: string, before: string[], listed: number): Promise<string[]> {
  const after = new Set(await readdir(directory));
  const files = before.filter((name) => name.endsWith(".jsonl") && after.has(name));
  if (files.length <= listed) return [];
  const suspects = files.filter((name) => !/^[a-z\d_+%-]+\.jsonl$/.test(name));
  const count = counted(files.length - listed, "file has", "files have");
  const hint = suspects.length > 0 ? ` Look at: ${suspects.slice(0, 10).join(", ")}` : "";
  return [
    `${directory}: ${count} a name that is no session's, or a shortened name and a damaged header.${hint}`,
  ];
}
