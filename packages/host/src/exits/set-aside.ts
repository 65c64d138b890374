// Sets a session aside, and releases it.
//
// A session that is set aside has no due rows, so neither a scheduler nor a sweep comes to it. Its release derives
// them again from what is stored then, so it does not matter what another program has done with the session meanwhile.
// The rows of untold questions go and come back likewise, so `onWait` hears again of those that are still open.
// If a row appears all the same, the host that comes for it finds the session set aside, and drops the row.
import {
  type Admission,
  addresses,
  dueAt,
  isQuestion,
  namesUnder,
  ownWaits,
  questionId,
  readOpenLaneNames,
  readOperations,
  readSetAside,
  restoreLane,
  SET_ASIDE,
  type SetAside,
  timerRows,
} from "@keelson/core/internal";
import {
  ASIDE_ROW,
  BACKGROUND_CONTEXT,
  DUE_PREFIX,
  indexRow,
  type Session,
  type Write,
  write,
} from "@keelson/session";
import type { Handlers } from "../options.ts";
import { EXITS, type Exits, RELEASED } from "./record.ts";

/** A host has stopped running the session, because it kept killing its process. */
export class SessionSetAside extends Error {
  override readonly name = "SessionSetAside";
  readonly setAside: SetAside;
  constructor(sessionId: string, setAside: SetAside) {
    super(
      `Session ${JSON.stringify(sessionId)} is set aside. ${setAside.reason} Its messages are kept. Mend the cause and continue it, or abort it.`,
    );
    this.setAside = setAside;
  }
}

/** Durably sets a session aside. */
export async function setAside(
  session: Session,
  exits: Exits,
  at: number,
  handlers: Handlers,
): Promise<SetAside> {
  const { count, alone, opened } = exits;
  const doing = opened
    ? await describeWork(session, handlers)
    : "being opened (agent, loading its history, or onOpen)";
  const reason = `Its process died ${count} times in a row, the last ${alone} with no other suspect at work. It was ${doing}.`;
  const aside = { at, exits: count, reason };
  const marks = [write.set(SET_ASIDE, aside), write.set(ASIDE_ROW, at), write.delete(EXITS)];
  await change(session, async () => [...marks, ...(await dueRowDeletions(session))]);
  return aside;
}

/** Keeps hosts off a session that is set aside, after something has made it due. */
export function dropDueRows(session: Session): Promise<void> {
  return change(session, () => dueRowDeletions(session));
}

/** How a session comes to be released. */
export interface Release {
  readonly aborted?: boolean;
  /** The id that a `continue` was given, and its reply, which a repeat gets too. */
  readonly reply?: readonly [operationId: string, admission: Admission] | undefined;
}

/** Makes a session's work due again, if it is set aside. Says whether it was. */
export async function releaseSession(session: Session, { aborted, reply }: Release = {}): Promise<boolean> {
  if (!(await readSetAside(session))) return false;
  await change(session, async () => [
    write.delete(SET_ASIDE),
    write.delete(ASIDE_ROW),
    write.set(EXITS, { ...RELEASED, aborted }),
    ...(reply ? [write.set(addresses.release(reply[0]), reply[1])] : []),
    ...(await dueRows(session)),
  ]);
  return true;
}

/** Those of the handlers for which the session has something in an outbox. */
export async function handlersWithWork(session: Session, { onResult, onWait }: Handlers) {
  const names: (keyof Handlers)[] = [];
  if (onWait && (await session.scanValues(addresses.untold())).length > 0) names.push("onWait");
  if (onResult && (await session.scanValues(addresses.outbox())).length > 0) names.push("onResult");
  return names;
}

async function change(session: Session, plan: () => Promise<Write[]>): Promise<void> {
  await session.mutate(async (commit) => commit(await plan(), BACKGROUND_CONTEXT));
  await session.sync();
}

async function dueRowDeletions(session: Session): Promise<Write[]> {
  const rows = await Promise.all(
    [indexRow(DUE_PREFIX), addresses.untold()].map((row) => session.scanValues(row)),
  );
  return rows.flat().map(({ key }) => write.delete(indexRow(key)));
}

async function dueRows(session: Session): Promise<Write[]> {
  const rows = [
    ...(await namesUnder(session, addresses.outbox())).map(addresses.resultDue),
    ...(await namesUnder(session, addresses.sent(""))).map(addresses.sentDue),
  ].map((row) => write.set(row, 0));
  for (const name of await readOpenLaneNames(session, BACKGROUND_CONTEXT)) {
    const lane = await restoreLane(session, name, BACKGROUND_CONTEXT);
    const at = lane?.operation && (lane.unindexed ? 0 : dueAt(lane.operation));
    if (typeof at === "number") rows.push(write.set(addresses.laneDue(at, name), at));
    for (const wait of lane?.operation ? ownWaits(lane.operation).filter(isQuestion) : [])
      rows.push(write.set(addresses.untold(questionId(wait)), 0));
  }
  return [...rows, ...(await timerRows(session))];
}

async function describeWork(session: Session, handlers: Handlers): Promise<string> {
  // Damage that hides what it was doing must not keep it from being set aside.
  const operations = await readOperations(session).catch(() => []);
  const work = [...operations].map(([lane, { state }]) => {
    const calls = state.at === "tools" ? state.batch.calls : [];
    const tools = new Set(
      calls.flatMap(({ status, toolName }) => (status === "effect_pending" ? toolName : [])),
    );
    const step = tools.size > 0 ? `in the tool ${[...tools].join(", ")}` : `at the step ${state.at}`;
    return `${step} of lane ${JSON.stringify(lane)}`;
  });
  for (const name of await handlersWithWork(session, handlers))
    work.unshift(`giving a ${name === "onResult" ? "result" : "wait"} to ${name}`);
  return work.slice(0, 5).join(", and ") || "taking a command";
}
