import type { Schedule } from "@keelson/core";
import { deadlineOf, isQuestion } from "@keelson/core/internal";
import type { Command } from "commander";
import {
  errorMessage,
  type PendingApproval,
  type Repo,
  type Session,
  type SessionInfo,
  type SetAside,
  StoreNotFound,
  type Wait,
} from "keelson";
import { approvalsOf, viewSession, waitsOfLanes } from "keelson/read";
import { EXIT } from "../errors.ts";
import { jsonOption, onlyOne, storeOption, wholeNumber } from "../options.ts";
import { atPaceOfOutput, note, print, printJson } from "../output.ts";
import { lanesNow, newestFirst } from "../sessions.ts";
import { DEFAULT_STORE, withStore } from "../store.ts";
import { oneLine } from "../text.ts";
import { count, describeSetAside, describeStatus, describeTime } from "../view/describe.ts";
import type { Line } from "../view/transcript.ts";
import { describeQuestion, describeSchedule, describeWait } from "../view/waits.ts";
import { readAllTimers, readStatus } from "../work.ts";

interface ListFlags {
  readonly store: string;
  readonly pending?: boolean;
  readonly prefix?: string;
  readonly limit?: number;
  readonly json?: boolean;
}

interface Row extends Omit<SessionInfo, "status"> {
  readonly status: string;
  readonly approvals: readonly PendingApproval[];
  /** All that its runs wait for, approvals included, each with its lane. */
  readonly waits: readonly Wait[];
  /** When a run that waits to retry a request does so. */
  readonly nextAttemptAt?: number;
  /** How many messages are delayed, and when the first is due. */
  readonly delayed?: { readonly count: number; readonly nextAt: number };
  readonly schedules?: readonly Pick<
    Schedule & { lane: string },
    "name" | "cron" | "timezone" | "at" | "lane"
  >[];
  /** The subagents that work in the background, each by its lane, and when it times out. */
  readonly background?: readonly {
    readonly lane: string;
    readonly status: string;
    readonly until?: number;
  }[];
  readonly setAside?: SetAside;
  readonly error?: string;
}

/** Adds `keelson ls`. */
export function addLs(program: Command): void {
  program
    .command("ls")
    .description("list sessions, newest first, and what each waits for")
    .addOption(storeOption())
    .option("--pending", "only those with unfinished work")
    .option("--prefix <text>", "only ids that start with this", onlyOne)
    .option("--limit <count>", "at most this many", wholeNumber(1))
    .addOption(jsonOption())
    .action((flags: ListFlags) =>
      withStore(flags.store, { create: false }, (repo) => list(repo, flags)).catch((error) => {
        // Before the first run there is no default store. A named one that is missing is a mistake.
        if (!(error instanceof StoreNotFound && flags.store === DEFAULT_STORE)) throw error;
        printNone(flags);
      }),
    );
}

async function list(repo: Repo, flags: ListFlags): Promise<void> {
  const { pending, prefix, limit, json } = flags;
  const sessions = newestFirst(await repo.list({ pending, prefix })).slice(0, limit);
  if (sessions.length === 0) return printNone(flags);
  if (!json) return printTable(repo, sessions);
  const rows: Row[] = [];
  for (const info of sessions) rows.push(await readRow(repo, info));
  printJson(rows);
}

function printNone({ json }: ListFlags): void {
  if (json) printJson([]);
  else note("No sessions in this store. --store names another.");
}

async function readRow(repo: Repo, info: SessionInfo): Promise<Row> {
  const idle = { ...info, status: "idle", approvals: [], waits: [] };
  try {
    // A session with no work is not read, so that a large store lists quickly.
    return info.pending ? { ...idle, ...(await viewSession(repo, info.id, readWork)) } : idle;
  } catch (error) {
    process.exitCode = EXIT.failed;
    return { ...idle, status: "unreadable", error: errorMessage(error) };
  }
}

async function readWork(session: Session): Promise<Omit<Row, Exclude<keyof SessionInfo, "status">>> {
  const lanes = await lanesNow(session);
  const waits = waitsOfLanes(lanes);
  const timers = await readAllTimers(session);
  const delayed = timers.filter(({ kind }) => kind === "delayed");
  const schedules = timers
    .filter((timer) => timer.kind === "schedule")
    .map(({ name, cron, timezone, at, lane }) => ({ name, cron, timezone, at, lane }));
  const background = lanes.flatMap(({ name, status, operation }) =>
    operation?.meta.background
      ? { lane: name, status: describeStatus(status), until: deadlineOf(operation) }
      : [],
  );
  return {
    status: await readStatus(session, lanes),
    approvals: approvalsOf(lanes),
    waits,
    nextAttemptAt: waits.find(({ kind }) => kind === "retry")?.until,
    delayed: delayed[0] && { count: delayed.length, nextAt: delayed[0].at },
    schedules: schedules.length > 0 ? schedules : undefined,
    background: background.length > 0 ? background : undefined,
    setAside: lanes[0]?.setAside,
  };
}

/** Each row is printed as soon as it is read, since thousands of waiting sessions take seconds. */
async function printTable(repo: Repo, sessions: readonly SessionInfo[]): Promise<void> {
  const width = sessions.reduce(
    (widest, { id }) => Math.max(widest, Math.min(oneLine(id).length, 40)),
    "SESSION".length,
  );
  const line = (id: string, created: string, status: string) =>
    `${oneLine(id).padEnd(width)}  ${created.padEnd(19)}  ${status}`;
  print(line("SESSION", "CREATED", "STATUS"), "dim");
  for await (const info of atPaceOfOutput(sessions)) {
    const row = await readRow(repo, info);
    print(line(row.id, describeTime(row.createdAt), row.status));
    for (const [text, style] of workLines(row)) print(`  ${text}`, style);
  }
}

function* workLines(row: Row): Iterable<Line> {
  const { background = [], waits, nextAttemptAt, delayed, schedules = [], setAside, error } = row;
  for (const { lane, status, until } of background) {
    const end = until === undefined ? "" : `, and times out at ${describeTime(until)}`;
    yield [oneLine(`subagent in the background, on lane ${lane}: ${status}${end}`), "cyan"];
  }
  for (const wait of waits.filter(({ kind }) => kind !== "retry")) {
    if (!isQuestion(wait)) yield [describeWait(wait), "yellow"];
    else {
      const needs = wait.kind === "external" ? "needs the result of " : "";
      yield [`${oneLine(wait.invocationId)}  ${needs}${describeQuestion(wait)}`, "yellow"];
    }
  }
  if (setAside) yield [describeSetAside(setAside), "red"];
  else if (nextAttemptAt) yield [`waits for its provider until ${describeTime(nextAttemptAt)}`, "yellow"];
  if (delayed)
    yield [`${count(delayed.count, "delayed message")}, next due at ${describeTime(delayed.nextAt)}`, "cyan"];
  for (const schedule of schedules) yield [describeSchedule(schedule), "cyan"];
  if (error) yield [oneLine(error), "red"];
}
