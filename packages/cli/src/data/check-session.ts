import {
  addresses,
  hydrateLanes,
  isTimed,
  ownWaits,
  readLaneMarks,
  readTimers,
  timerAddress,
  timersDueAt,
  UPCOMING_KINDS,
  upcomingFolder,
  upcomingTimerRow,
  upcomingWaitRow,
} from "@keelson/core/internal";
import { DUE_PREFIX, dueRow, INDEX_NAMESPACE, indexRow, laneHead, Session } from "@keelson/session";
import { BACKGROUND_CONTEXT, entryLabel, errorMessage, HarnessFault, readResult } from "keelson";
import { readSetAside } from "keelson/read";
import { checkOperationRows, checkRunRows, checkSpendRows } from "./check-run-rows.ts";
import { entryShape, misfit } from "./shapes.ts";

const OWNED_BY_OPERATIONS = "keelson.op.";
const PENDING = addresses.pending("");
const OUTBOX = addresses.outbox();
const quote = JSON.stringify;

/** What the lanes of a session have open. */
interface Open {
  /** The open operation's id, or null, for each lane. */
  readonly lanes: Map<string, string | null>;
  /** The ids of the open operations, and of their responses and calls. */
  readonly owners: Set<string>;
  /** The keys of the timers that lanes have, and from when each lane has one to deliver. */
  readonly timers: Set<string>;
  readonly timersDue: Map<string, number>;
  /** The keys of the rows that list those timers, and the timed waits. */
  readonly upcoming: Set<string>;
}

/**
 * Reads every record of a read-only session, and yields what is wrong. `onRecord` hears of each record.
 * @param isUnmigrated Whether the session is of format 1, and so has yet to be given its rows of the index.
 */
export async function* checkSession(
  session: Session,
  onRecord: () => void,
  isUnmigrated: boolean,
): AsyncIterable<string> {
  const entryIds = new Set<string>();
  const reserved: { namespace: string; key: string }[] = [];
  for await (const record of Session.dump(session, BACKGROUND_CONTEXT)) {
    onRecord();
    if (record.type === "entry") {
      const { id, parentId } = record.entry;
      const where = `entry ${id} (seq ${record.seq})`;
      const problem = misfit(entryShape, record.entry);
      if (problem) yield `${where} is malformed: ${problem}`;
      if (parentId !== null && !entryIds.has(parentId)) yield `${where} lacks its parent ${parentId}`;
      entryIds.add(id);
    } else if (record.type !== "usage" && record.namespace.startsWith("keelson.")) {
      const { namespace, key } = record;
      const last = reserved.at(-1);
      if (last?.namespace !== namespace || last.key !== key) reserved.push({ namespace, key });
    }
  }

  const misplaced = await checkPendingMarks(session);
  // No harness attaches while these are wrong, so the lanes cannot be read for the other checks.
  if (misplaced.length > 0) return yield* misplaced;
  const open = await readOpen(session);
  for (const [lane, id] of open.lanes) {
    if (id === null) continue;
    const operation = `operation ${quote(id)} of lane ${quote(lane)}`;
    if (await session.getValue(addresses.result(id))) yield `${operation} is open, and has a result too`;
  }
  for (const { namespace, key } of reserved) {
    const problem = await checkAddress(session, namespace, key, open, entryIds).catch((error: unknown) => {
      if (error instanceof HarnessFault) return `cannot be read: ${errorMessage(error)}`;
      throw error;
    });
    if (problem) yield `${namespace}/${key} ${problem}`;
  }
  yield* checkTimerMarks(session, open);
  if (isUnmigrated) return;
  yield* checkIndex(session, open);
  yield* checkUpcomingRows(session, open);
  yield* checkRunRows(session);
  yield* checkOperationRows(session);
  yield* checkSpendRows(session);
}

/** A lane is marked as pending exactly while it has an open operation. */
async function checkPendingMarks(session: Session): Promise<string[]> {
  const marks = new Map((await session.scanValues(PENDING)).map(({ key, value }) => [key, value]));
  const problems: string[] = [];
  for (const { key: lane, value: head } of await session.scanValues(laneHead(""))) {
    const id = head?.operationId;
    if (id === undefined) continue;
    const { key } = addresses.pending(lane);
    if (marks.get(key) !== id)
      problems.push(`operation ${quote(id)} of lane ${quote(lane)} is not marked as pending`);
    marks.delete(key);
  }
  const leftOver = (key: string) => `${PENDING.namespace}/${key} is left over: that lane has no operation`;
  return [...problems, ...[...marks.keys()].map(leftOver)];
}

/** A harness goes by the marks, so a timer without its mark is never delivered. */
async function* checkTimerMarks(session: Session, { timersDue }: Open): AsyncIterable<string> {
  const marks = (await readLaneMarks(session)).timersDue;
  for (const lane of new Set([...marks.keys(), ...timersDue.keys()])) {
    if (marks.get(lane) !== timersDue.get(lane))
      yield `${PENDING.namespace}/${addresses.timersMark(lane).key} does not match that lane's timers`;
  }
}

/** Work without a row is never woken, and a due row without work has a host open the session for ever. */
async function* checkIndex(session: Session, { lanes, timersDue }: Open): AsyncIterable<string> {
  const work = new Set(
    [...lanes].filter(([, id]) => id !== null).map(([lane]) => addresses.pending(lane).key),
  );
  for (const { key } of await session.scanValues(OUTBOX)) {
    if (await session.getValue(addresses.result(key.slice(OUTBOX.key.length)))) work.add(key);
  }
  for (const { key } of await session.scanValues(addresses.sent(""))) work.add(key);
  for (const lane of timersDue.keys()) work.add(addresses.timersMark(lane).key);
  // A session that is set aside is not to be woken, and its release makes the rows again.
  const unwoken = new Set((await readSetAside(session)) ? [] : work);
  for (const { key, value } of await session.scanValues(indexRow<number>(DUE_PREFIX))) {
    const pendingKey = key.slice(dueRow(0, "").key.length);
    unwoken.delete(pendingKey);
    const where = `${INDEX_NAMESPACE}/${key}`;
    if (!work.has(pendingKey)) yield `${where} is left over: there is no such work`;
    else if (dueRow(value, pendingKey).key !== key) yield `${where} holds another time than it names`;
  }
  for (const { value } of await session.scanValues(indexRow<{ lane?: string } | null>("wait/"))) {
    if (value?.lane !== undefined) unwoken.delete(addresses.pending(value.lane).key);
  }
  for (const key of unwoken)
    yield `${PENDING.namespace}/${key} has no row in the index, so no host will wake it`;
}

/** Nothing is woken by these rows, but the list of what is upcoming has only what they name. */
async function* checkUpcomingRows(session: Session, { upcoming }: Open): AsyncIterable<string> {
  const missing = new Set(upcoming);
  for (const kind of UPCOMING_KINDS) {
    for await (const { key } of session.walkValues(indexRow(upcomingFolder(kind)))) {
      if (!missing.delete(key))
        yield `${INDEX_NAMESPACE}/${key} is left over: there is no such timer or wait`;
    }
  }
  for (const key of missing) yield `${INDEX_NAMESPACE}/${key} is missing, so a timer or a wait is not listed`;
}

/** @throws HarnessFault for whatever would keep a harness from attaching. */
async function readOpen(session: Session): Promise<Open> {
  const open: Open = {
    lanes: new Map(),
    owners: new Set(),
    timers: new Set(),
    timersDue: new Map(),
    upcoming: new Set(),
  };
  const views = hydrateLanes(session, undefined, BACKGROUND_CONTEXT, () => ({ transcriptBytes: 0 }));
  for await (const view of views) {
    const { name, operation, timerTally } = view.state;
    open.lanes.set(name, operation?.meta.id ?? null);
    if (timerTally) {
      for (const timer of await readTimers(session, name)) {
        open.timers.add(timerAddress(name, timerTally, timer).key);
        open.upcoming.add(upcomingTimerRow(name, timer).key);
        if (timer.kind === "delayed") open.timers.add(addresses.delayedPlace(name, timer.entryId).key);
      }
    }
    const timerAt = timersDueAt(view.state);
    if (timerAt !== undefined) open.timersDue.set(name, timerAt);
    if (!operation) continue;
    // One that comes from format 1 gets the rows of its waits when it is next driven.
    if (!view.state.unindexed)
      for (const wait of ownWaits(operation).filter(isTimed)) open.upcoming.add(upcomingWaitRow(wait).key);
    const { meta, state } = operation;
    open.owners.add(meta.id);
    if ("request" in state) open.owners.add(state.request.responseId);
    if (state.at !== "tools") continue;
    open.owners.add(state.batch.responseId);
    for (const call of state.batch.calls) open.owners.add(call.invocationId);
  }
  return open;
}

/** What is wrong with one of the runtime's own values or lists, if anything. */
async function checkAddress(
  session: Session,
  namespace: string,
  key: string,
  { lanes, owners, timers }: Open,
  entryIds: Set<string>,
): Promise<string | undefined> {
  const after = (prefix: { namespace: string; key: string }) =>
    namespace === prefix.namespace && key.startsWith(prefix.key) ? key.slice(prefix.key.length) : undefined;
  const lacksResult = async (id: string) => !(await session.getValue(addresses.result(id)));

  if (namespace.startsWith(OWNED_BY_OPERATIONS)) {
    const owned = owners.has(key) || owners.has(key.replace(/\/.*/s, ""));
    return owned ? undefined : "is left over: no open operation owns it";
  }
  const undelivered = after(OUTBOX);
  if (undelivered !== undefined && (await lacksResult(undelivered)))
    return "waits to deliver a missing result";

  switch (namespace) {
    case addresses.admission("").namespace:
      return !owners.has(key) && (await lacksResult(key)) ? "is neither open nor ended" : undefined;
    case addresses.result("").namespace: {
      const tipId = (await readResult(session, key))?.tipId;
      return tipId === null || (tipId && entryIds.has(tipId)) ? undefined : "names a missing entry";
    }
    case addresses.inboxItem("").namespace: {
      const lane = key.slice(0, key.lastIndexOf("/"));
      return [...lanes.keys()].some((name) => quote(name) === lane) ? undefined : "is queued on no lane";
    }
    case addresses.schedule("").namespace:
    case addresses.delayedPlace("", "").namespace:
      return timers.has(key) ? undefined : "is left over: no lane counts it among its timers";
    case entryLabel("").namespace:
      return entryIds.has(key) ? undefined : "labels a missing entry";
    default:
      return undefined;
  }
}
