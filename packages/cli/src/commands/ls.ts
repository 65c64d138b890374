import type { Schedule } from "@keelson/core";
import { deadlineOf, isQuestion } from "@keelson/core/internal";
import { type Command, Option } from "commander";
import {
  errorMessage,
  type PendingApproval,
  type Repo,
  type Session,
  type SessionInfo,
  type SessionQuery,
  type SessionStatus,
  type SetAside,
  StoreNotFound,
  type Wait,
} from "keelson";
import { approvalsOf, viewSession, waitsOfLanes } from "keelson/read";
import { EXIT } from "../errors.ts";
import { pastTime } from "../input.ts";
import { jsonOption, onlyOne, repeated, storeOption, wholeNumber } from "../options.ts";
import { atPaceOfOutput, note, print, printJson } from "../output.ts";
import { lanesNow } from "../sessions.ts";
import { DEFAULT_STORE, withStore } from "../store.ts";
import { oneLine } from "../text.ts";
import { count, describeSetAside, describeStatus, describeTime } from "../view/describe.ts";
import { startTable } from "../view/table.ts";
import type { Line } from "../view/transcript.ts";
import { describeQuestion, describeSchedule, describeWait } from "../view/waits.ts";
import { readAllTimers, readStatus } from "../work.ts";

/** What a session waits for is read from it. A table of more unfinished sessions than this opens none, unless asked to. */
const MAX_DETAILED = 50;

interface ListFlags extends Omit<SessionQuery, "status" | "lastRunFailed" | "cursor"> {
  readonly store: string;
  readonly status?: readonly string[];
  readonly failed?: boolean;
  readonly details?: boolean;
  readonly json?: boolean;
}

/** What only opening a session tells. */
interface Work {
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

type Row = Omit<SessionInfo, "status"> & Pick<Work, "status"> & Partial<Work>;

/** Adds `keelson ls`. */
export function addLs(program: Command): void {
  program
    .command("ls")
    .description("list sessions, the last active first, and what each waits for")
    .addOption(storeOption())
    .option("--pending", "only those with unfinished work")
    .option("--prefix <text>", "only ids that start with this", onlyOne)
    .option("--status <status>", "idle, unfinished, waiting, aborting or set_aside (repeatable)", repeated)
    .option("--failed", "only those whose last run failed")
    .option(
      "--active-since <time>",
      "last active from this time on: how long ago, as in 1d, or a date or a time",
      pastTime,
    )
    .option("--active-before <time>", "last active before this time", pastTime)
    .addOption(
      new Option("--order <order>", "by last activity, or by id")
        .choices(["newest", "oldest", "id"])
        .default("newest"),
    )
    .option("--details", "open each unfinished session, however many there are, to show what it waits for")
    .option("--no-details", "open none")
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
  const sessions = await repo.list(queryOf(flags));
  if (sessions.length === 0) return printNone(flags);
  // A program must get the same fields from a store of any size.
  const { json, details = json || sessions.filter(({ pending }) => pending).length <= MAX_DETAILED } = flags;
  const rowOf = async (info: SessionInfo) => (details ? readRow(repo, info) : briefRow(info));
  if (json) {
    const rows: Row[] = [];
    for (const info of sessions) rows.push(await rowOf(info));
    return printJson(rows);
  }
  await printTable(sessions, rowOf);
  if (!details && flags.details === undefined) note("--details shows what each waits for, as does show.");
}

function queryOf({
  pending,
  prefix,
  status,
  failed,
  activeSince,
  activeBefore,
  order,
  limit,
}: ListFlags): SessionQuery {
  const statuses = status?.map(
    (word) => (word === "unfinished" ? "resumable" : word.replace(" ", "_")) as SessionStatus,
  );
  return {
    pending,
    prefix,
    status: statuses,
    lastRunFailed: failed,
    activeSince,
    activeBefore,
    order,
    limit,
  };
}

function printNone(flags: ListFlags): void {
  const { order: _order, limit: _limit, ...filters } = queryOf(flags);
  if (flags.json) printJson([]);
  else if (Object.values(filters).some((filter) => filter !== undefined)) note("No sessions match.");
  else note("No sessions in this store. --store names another.");
}

/** An idle session that has work is `queued`, `scheduled` or `undelivered`, and only opening it tells which. */
function briefRow(info: SessionInfo): Row {
  return {
    ...info,
    status: info.pending && info.status === "idle" ? "pending" : describeStatus(info.status),
  };
}

async function readRow(repo: Repo, info: SessionInfo): Promise<Row> {
  const idle = { ...info, approvals: [], waits: [] };
  try {
    // A session with no work is not read, so that a large store lists quickly.
    return info.pending ? { ...idle, ...(await viewSession(repo, info.id, readWork)) } : idle;
  } catch (error) {
    process.exitCode = EXIT.failed;
    return { ...idle, status: "unreadable", error: errorMessage(error) };
  }
}

async function readWork(session: Session): Promise<Work> {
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

/** Each row is printed as soon as it is read, since opening thousands of sessions takes seconds. */
async function printTable(
  sessions: readonly SessionInfo[],
  rowOf: (info: SessionInfo) => Promise<Row>,
): Promise<void> {
  const cellsOf = ({ id, activeAt, status, lastRunFailed }: Row) => [
    id,
    describeTime(activeAt),
    lastRunFailed ? `${status}, last run failed` : status,
  ];
  const printRow = startTable(["SESSION", "ACTIVE", "STATUS"], sessions.map(cellsOf));
  for await (const info of atPaceOfOutput(sessions)) {
    const row = await rowOf(info);
    printRow(cellsOf(row));
    for (const [text, style] of workLines(row)) print(`  ${text}`, style);
  }
}

function* workLines(row: Row): Iterable<Line> {
  const { background = [], waits = [], nextAttemptAt, delayed, schedules = [], setAside, error } = row;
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
