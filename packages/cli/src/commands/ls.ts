import type { Command } from "commander";
import {
  errorMessage,
  type PendingApproval,
  type Repo,
  type SessionInfo,
  type SetAside,
  StoreNotFound,
} from "keelson";
import { approvalsOf, readStanding, viewSession } from "keelson/read";
import { EXIT } from "../errors.ts";
import { jsonOption, onlyOne, storeOption, wholeNumber } from "../options.ts";
import { note, print, printJson } from "../output.ts";
import { lanesNow, newestFirst } from "../sessions.ts";
import { DEFAULT_STORE, withStore } from "../store.ts";
import { oneLine } from "../text.ts";
import { describeApproval, describeSetAside, describeStatus, describeTime } from "../view/describe.ts";

interface ListFlags {
  readonly store: string;
  readonly pending?: boolean;
  readonly prefix?: string;
  readonly limit?: number;
  readonly json?: boolean;
}

interface Row extends SessionInfo {
  readonly status: string;
  readonly approvals: readonly PendingApproval[];
  /** When a run that waits to retry a request does so. */
  readonly nextAttemptAt?: number;
  readonly setAside?: SetAside;
  readonly error?: string;
}

/** Adds `keelson ls`. */
export function addLs(program: Command): void {
  program
    .command("ls")
    .description("list sessions, newest first, and the calls that wait for approval")
    .addOption(storeOption())
    .option("--pending", "only those with unfinished work")
    .option("--prefix <text>", "only ids that start with this", onlyOne)
    .option("--limit <count>", "at most this many", wholeNumber(1))
    .addOption(jsonOption())
    .action(async (flags: ListFlags) => {
      const rows = await withStore(flags.store, { create: false }, (repo) => readRows(repo, flags)).catch(
        (error) => {
          // Before the first run there is no default store. A named one that is missing is a mistake.
          if (error instanceof StoreNotFound && flags.store === DEFAULT_STORE) return [];
          throw error;
        },
      );
      if (rows.some(({ error }) => error)) process.exitCode = EXIT.failed;
      if (flags.json) printJson(rows);
      else if (rows.length === 0) note("No sessions in this store. --store names another.");
      else printTable(rows);
    });
}

async function readRows(repo: Repo, { pending, prefix, limit }: ListFlags): Promise<Row[]> {
  const rows: Row[] = [];
  for (const info of newestFirst(await repo.list({ pending, prefix })).slice(0, limit)) {
    const { status, lanes, error } = await readStanding(info, (id) => viewSession(repo, id, lanesNow));
    rows.push({
      ...info,
      status: info.pending && status === "idle" ? "undelivered" : describeStatus(status),
      approvals: approvalsOf(lanes),
      nextAttemptAt: lanes.flatMap(({ waits }) => waits).find(({ kind }) => kind === "retry")?.until,
      setAside: lanes[0]?.setAside,
      error: status === "unreadable" ? errorMessage(error) : undefined,
    });
  }
  return rows;
}

function printTable(rows: readonly Row[]): void {
  const width = rows.reduce(
    (widest, { id }) => Math.max(widest, Math.min(oneLine(id).length, 40)),
    "SESSION".length,
  );
  const line = (id: string, created: string, status: string) =>
    `${oneLine(id).padEnd(width)}  ${created.padEnd(19)}  ${status}`;
  print(line("SESSION", "CREATED", "STATUS"), "dim");
  for (const { id, createdAt, status, approvals, nextAttemptAt, setAside, error } of rows) {
    print(line(id, describeTime(createdAt), status));
    for (const approval of approvals)
      print(`  ${approval.invocationId}  ${describeApproval(approval)}`, "yellow");
    if (setAside) print(`  ${describeSetAside(setAside)}`, "red");
    else if (nextAttemptAt) print(`  waits for its provider until ${describeTime(nextAttemptAt)}`, "yellow");
    if (error) print(`  ${oneLine(error)}`, "red");
  }
}
