// All that time alone will set off, across sessions. Each such thing has a row in the index, in order of its time.
//
// The due rows would not do. A lane has one for all its timers, so each page would open the sessions of all the pages
// before it. And a lane has none while its schedule is held back, which is when somebody looks for it.
import {
  BACKGROUND_CONTEXT,
  type Context,
  checkOptions,
  type IndexRow,
  messageText,
  oneOf,
  type Repo,
  SessionNotFound,
  type SessionReader,
} from "@keelson/session";
import { readOperations } from "../restore.ts";
import { readSetAside } from "../set-aside.ts";
import { addresses } from "../state/addresses.ts";
import type { DelayedMessage, Schedule, Timer } from "../state/timers.ts";
import {
  isTimed,
  kindOfWait,
  type TimedWait,
  UPCOMING_KINDS,
  type UpcomingKind,
  type UpcomingRow,
  upcomingFolder,
  upcomingTimerRow,
  upcomingWaitRow,
} from "../state/upcoming.ts";
import { ownWaits } from "../waits.ts";
import { ACROSS, type AcrossQuery, badCursor, checkAcross, firstRows, type RowPlace } from "./across.ts";
import { detached } from "./pages.ts";
import { viewSession } from "./sessions.ts";

const PREVIEW_CHARS = 200;

/** Selects what is upcoming. */
export interface UpcomingQuery extends AcrossQuery {
  readonly kind?: UpcomingKind;
}

/** A timer or a timed wait, without its large parts. `preview` is the start of a message's text. */
export type Upcoming = {
  readonly sessionId: string;
  readonly lane: string;
  /** When it is due. It is overdue if that is in the past. */
  readonly at: number;
  readonly actor?: string;
  /** What would hold it back if it were due: its session is set aside, or its lane has yet to answer earlier timers. */
  readonly heldBy?: "set_aside" | "unanswered";
} & (
  | (Pick<Schedule, "kind" | "name" | "cron" | "timezone"> & { readonly preview: string })
  | (Pick<DelayedMessage, "kind" | "entryId"> & { readonly preview: string })
  | {
      readonly kind: "sleep" | "timeout";
      readonly invocationId: string;
      readonly wait: TimedWait["kind"];
      /** Those of the call's sleeps or signals that end then, or else its tool's. */
      readonly names: readonly string[];
    }
);

/** A page of what is upcoming, soonest first. Only the last has no `cursor`. */
export interface UpcomingPage {
  readonly upcoming: readonly Upcoming[];
  readonly cursor?: string;
  /** The sessions that have something on this page, and could not be read. */
  readonly unreadable?: readonly string[];
}

/**
 * The schedules, delayed messages, sleeps and timeouts of a store. It opens only the sessions of the page, once each.
 * @throws InvalidInput, or MigrationNeeded on a store of format 1.
 */
export async function findUpcoming(
  repo: Repo,
  query: UpcomingQuery = {},
  context: Context = BACKGROUND_CONTEXT,
): Promise<UpcomingPage> {
  const { prefix, limit } = checkAcross(
    checkOptions(query, "a query of what is upcoming", [...ACROSS, "kind"]),
  );
  const kinds = query.kind === undefined ? UPCOMING_KINDS : [oneOf("kind", query.kind, UPCOMING_KINDS)];
  const folders = kinds.map(upcomingFolder);
  const search = { folders, prefix, after: readCursor(query.cursor), count: limit + 1 };
  const found = await firstRows((page) => repo.scanIndex(page, context), search);
  const rows = found.slice(0, limit);

  const items = new Map<IndexRow, Upcoming | undefined>();
  const unreadable: string[] = [];
  for (const sessionId of new Set(rows.map((row) => row.sessionId))) {
    const read = async (session: SessionReader) => {
      const readItem = await itemReader(session, sessionId, context);
      for (const row of rows) if (row.sessionId === sessionId) items.set(row, await readItem(row));
    };
    await viewSession(repo, sessionId, read, context).catch((error: unknown) => {
      context.abortSignal?.throwIfAborted();
      // One damaged session must not hide the others.
      if (!(error instanceof SessionNotFound)) unreadable.push(sessionId);
    });
  }
  const last = found.length > limit ? rows.at(-1) : undefined;
  return {
    upcoming: rows.flatMap((row) => items.get(row) ?? []),
    cursor: last && JSON.stringify([last.name, last.sessionId]),
    ...(unreadable.length > 0 && { unreadable }),
  };
}

/** A timer, as a list shows it. */
export function upcomingTimer(sessionId: string, lane: string, timer: Timer): Upcoming {
  const text = messageText(timer.message);
  const preview =
    text.length > PREVIEW_CHARS ? detached(`${text.slice(0, PREVIEW_CHARS).toWellFormed()}…`) : text;
  const common = { sessionId, lane, at: timer.at, actor: timer.actor, preview };
  if (timer.kind === "delayed") return { kind: "delayed", ...common, entryId: timer.entryId };
  return { kind: "schedule", ...common, name: timer.name, cron: timer.cron, timezone: timer.timezone };
}

/** Reads what a session's rows stand for. It gives nothing for one that has gone or moved since the scan. */
async function itemReader(session: SessionReader, sessionId: string, context: Context) {
  const setAside = (await readSetAside(session, context)) && "set_aside";
  let operations: Awaited<ReturnType<typeof readOperations>> | undefined;
  return async ({ key, value }: IndexRow): Promise<Upcoming | undefined> => {
    const { lane, timer: timerKey } = value as UpcomingRow;
    if (timerKey !== undefined) {
      const timer = await session.getValue<Timer>({ ...addresses.schedule(lane), key: timerKey }, context);
      if (!timer || upcomingTimerRow(lane, timer).key !== key) return undefined;
      const dueAt = await session.getValue(addresses.timersMark(lane), context);
      const isPassedOver = dueAt === undefined || dueAt > timer.at;
      return {
        ...upcomingTimer(sessionId, lane, timer),
        heldBy: setAside ?? (isPassedOver ? "unanswered" : undefined),
      };
    }
    operations ??= await readOperations(session, context);
    const operation = operations.get(lane);
    if (!operation) return undefined;
    const waits = ownWaits(operation)
      .filter(isTimed)
      .filter((wait) => upcomingWaitRow(wait).key === key);
    const [first] = waits;
    return (
      first && {
        kind: kindOfWait(first),
        sessionId,
        lane,
        at: first.until,
        actor: operation.meta.actor,
        invocationId: first.invocationId,
        wait: first.kind,
        names: waits.map((wait) => ("name" in wait ? wait.name : wait.toolName)),
        heldBy: setAside,
      }
    );
  };
}

function readCursor(cursor: string | undefined): RowPlace | undefined {
  if (cursor === undefined) return undefined;
  try {
    const [name, sessionId] = JSON.parse(cursor);
    if (typeof name === "string" && typeof sessionId === "string") return { name, sessionId };
  } catch {
    // The error below names the next step, as that of JSON would not.
  }
  throw badCursor("what is upcoming");
}
