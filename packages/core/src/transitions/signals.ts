// How a signal finds its wait. Only a tool can say whether a signal fits its schema, and the process that stores the
// signal may have none of the application's code. So a signal is always stored as kept, and is then *offered* to the
// oldest wait that may have it. That makes the wait's call due. The tool's next entry takes the signal or declines it.
//
// A signal is taken once, because it is offered to one wait at a time, and the commit that takes it also deletes it.
// It is never lost, because nothing else deletes it before it expires, and an offer that lapses moves on in the same
// commit. Whether it beats a deadline depends on when it was stored, so it does not matter when a process next runs.
import { InvalidInput, jsonSize, write } from "@keelson/session";
import { addresses } from "../state/addresses.ts";
import { findCall } from "../state/family.ts";
import type { KeptSignal, NamedWait, SignalBody, SignalTally } from "../state/signal.ts";
import { amendCall } from "./call-state.ts";
import type { Draft, LaneInput } from "./draft.ts";

const MAX_SIGNALS = 10_000;
const MAX_BYTES = 128 * 1024 * 1024;
/** A flood of others must not shut out a signal that a run waits for. */
const AWAITED_ROOM = 1.1;
const DAY_MS = 86_400_000;
const KEPT_MS = 30 * DAY_MS;

/** The kept signals of a name, oldest first. */
export type KeptSignals = (name: string) => Iterable<KeptSignal>;

/** A wait, with where it is stored. */
interface Waiter {
  readonly lane: LaneInput;
  readonly invocationId: string;
  readonly wait: NamedWait;
}

/**
 * Stores a signal under a new id, and offers it.
 * @param tally Undefined if none is kept.
 * @throws InvalidInput if too many are kept.
 */
export function keepSignal(
  draft: Draft,
  { name, fingerprint, ...body }: SignalBody & { readonly name: string; readonly fingerprint: string },
  tally: SignalTally = { count: 0, bytes: 0, since: draft.now },
): KeptSignal {
  const seq = draft.write(write.set(addresses.signalId(body.id), fingerprint));
  const signal = { name, seq, at: draft.now, bytes: jsonSize([name, body]) };
  if (!hasRoom(tally, signal.bytes, offer(draft, signal) ? AWAITED_ROOM : 1)) {
    throw new InvalidInput(
      "The session keeps as many signals as it can (10,000 or 128 MiB), so this one was not stored. Have a tool wait for those, or send it again when some have expired.",
    );
  }
  draft.write(write.set(addresses.keptSignal(name, seq), signal));
  draft.write(write.set(addresses.signalBody(seq), body));
  setTally(draft, { ...tally, count: tally.count + 1, bytes: tally.bytes + signal.bytes });
  return signal;
}

/** Whether to look for expired signals before one of this size is kept. That reads them all, so it is not done for each. */
export function shouldExpireSignals(tally: SignalTally, bytes: number, now: number): boolean {
  return tally.since + KEPT_MS + (hasRoom(tally, bytes, 1) ? DAY_MS : 0) <= now;
}

/** Deletes those of all the kept signals that have expired, and gives the tally of the rest. One on offer stays. */
export function expireSignals(draft: Draft, all: Iterable<KeptSignal>): SignalTally {
  const offered = offeredSignals(draft);
  const tally = { count: 0, bytes: 0, since: draft.now };
  for (const signal of all) {
    const isOld = hasExpired(signal, draft.now);
    if (isOld && !offered.has(signal.seq)) {
      deleteSignal(draft, signal);
      continue;
    }
    tally.count++;
    tally.bytes += signal.bytes;
    if (!isOld) tally.since = Math.min(tally.since, signal.at);
  }
  return tally;
}

/** Stores what a running call awaits now. A wait that it no longer awaits, such as the loser of a race, takes nothing. */
export function setWaits(draft: Draft, invocationId: string, awaited: readonly NamedWait[]): void {
  const before = new Map(namedWaitsOf(draft, invocationId).map((wait) => [wait.seq, wait]));
  if (before.size === awaited.length && awaited.every(({ seq }) => before.has(seq))) return;
  const waits = awaited.map((wait) => before.get(wait.seq) ?? wait).sort((a, b) => a.seq - b.seq);
  amendCall(draft, invocationId, () => ({ waits: waits.length > 0 ? waits : undefined }));
  for (const { seq } of waits) before.delete(seq);
  const lapsed = [...before.values()].flatMap((wait) => wait.offer ?? []);
  for (const signal of lapsed.sort((a, b) => a.seq - b.seq)) offer(draft, signal);
}

/** Offers each of a call's waits the oldest kept signal that it may have. */
export function offerKeptSignals(draft: Draft, invocationId: string, kept: KeptSignals): void {
  let offered: Set<number> | undefined;
  for (const wait of namedWaitsOf(draft, invocationId)) {
    if (wait.kind !== "signal" || wait.offer) continue;
    for (const signal of kept(wait.name)) {
      offered ??= offeredSignals(draft);
      if (offered.has(signal.seq) || !mayHave(wait, signal, draft.now)) continue;
      offered.add(signal.seq);
      amendWait(draft, invocationId, wait, { offer: signal });
      break;
    }
  }
}

/** The wait of a call that was over first, if one is over. */
export function firstEndedWait(draft: Draft, invocationId: string): NamedWait | undefined {
  const endOf = ({ offer, until = Number.POSITIVE_INFINITY }: NamedWait) => offer?.at ?? until;
  return namedWaitsOf(draft, invocationId)
    .filter((wait) => wait.offer || endOf(wait) <= draft.now)
    .sort((a, b) => endOf(a) - endOf(b) || (a.offer?.seq ?? 0) - (b.offer?.seq ?? 0))[0];
}

/** Ends a wait that is over, and takes the signal that it was offered. Its outcome is stored in the same commit. */
export function endWait(
  draft: Draft,
  invocationId: string,
  { seq, offer: signal }: NamedWait,
  tally: SignalTally | undefined,
): void {
  const waits = namedWaitsOf(draft, invocationId).filter((wait) => wait.seq !== seq);
  amendCall(draft, invocationId, () => ({ waits: waits.length > 0 ? waits : undefined }));
  if (!signal || !tally) return;
  deleteSignal(draft, signal);
  setTally(draft, { ...tally, count: tally.count - 1, bytes: tally.bytes - signal.bytes });
}

/** The signal that a wait was offered has failed its schema. It stays kept for others, and the wait goes on. */
export function declineSignal(
  draft: Draft,
  invocationId: string,
  wait: NamedWait,
  { body, problem, kept }: { body: SignalBody; problem: string; kept: KeptSignals },
): void {
  const signal = wait.offer as KeptSignal;
  amendWait(draft, invocationId, wait, { offer: undefined, declined: signal.seq });
  offer(draft, signal);
  offerKeptSignals(draft, invocationId, kept);
  if (body.reported) return;
  draft.write(write.set(addresses.signalBody(signal.seq), { ...body, reported: true }));
  const toolName = findCall(draft.state, invocationId)?.toolName as string;
  const error = `Signal ${JSON.stringify(signal.name)} with id ${JSON.stringify(body.id)} does not fit the schema that ${toolName} waits with, so the wait goes on. Send one that fits, under a new id. ${problem}`;
  draft.emit({ type: "wait_error", invocationId, toolName, signalId: body.id, error });
}

/** Says whether there was a wait to offer it to. */
function offer(draft: Draft, signal: KeptSignal): boolean {
  const [oldest] = waiters(
    draft,
    (wait, isAborted) => !isAborted && !wait.offer && mayHave(wait, signal, draft.now),
  ).sort((a, b) => a.wait.seq - b.wait.seq);
  if (oldest) amendWait(draft.on(oldest.lane), oldest.invocationId, oldest.wait, { offer: signal });
  return oldest !== undefined;
}

function mayHave(wait: NamedWait, signal: KeptSignal, now: number): boolean {
  const { kind, name, until = Number.POSITIVE_INFINITY, declined = 0 } = wait;
  // One that was there before the wait is in time even for a timeout of 0.
  const isInTime = signal.at < until || signal.seq < wait.seq;
  return (
    signal.seq > declined && kind === "signal" && name === signal.name && isInTime && !hasExpired(signal, now)
  );
}

/** Those waits of the session's runs that pass a test, as this commit has them so far. */
function waiters({ plan }: Draft, test: (wait: NamedWait, isAborted: boolean) => boolean): Waiter[] {
  const found: Waiter[] = [];
  for (const lane of plan.around.lanes.values()) {
    const state = (plan.drafts.find((draft) => draft.lane === lane) ?? lane).state.operation?.state;
    if (state?.at !== "tools") continue;
    for (const call of state.batch.calls) {
      for (const wait of (call.status === "effect_pending" && call.waits) || [])
        if (test(wait, state.control.status !== "running"))
          found.push({ lane, invocationId: call.invocationId, wait });
    }
  }
  return found;
}

/** An aborted run holds its offers until it has wound down. */
function offeredSignals(draft: Draft): Set<number> {
  return new Set(waiters(draft, (wait) => !!wait.offer).flatMap(({ wait }) => wait.offer?.seq ?? []));
}

function namedWaitsOf(draft: Draft, invocationId: string): readonly NamedWait[] {
  const call = findCall(draft.state, invocationId);
  return (call?.status === "effect_pending" && call.waits) || [];
}

function amendWait(
  draft: Draft,
  invocationId: string,
  { seq }: NamedWait,
  changes: Partial<NamedWait>,
): void {
  amendCall(draft, invocationId, ({ waits = [] }) => ({
    waits: waits.map((wait) => (wait.seq === seq ? { ...wait, ...changes } : wait)),
  }));
}

function hasExpired({ at }: KeptSignal, now: number): boolean {
  return at + KEPT_MS <= now;
}

function hasRoom(tally: SignalTally, bytes: number, share: number): boolean {
  return tally.count + 1 <= MAX_SIGNALS * share && tally.bytes + bytes <= MAX_BYTES * share;
}

function deleteSignal(draft: Draft, { name, seq }: KeptSignal): void {
  draft.write(write.delete(addresses.keptSignal(name, seq)));
  draft.write(write.delete(addresses.signalBody(seq)));
}

function setTally(draft: Draft, tally: SignalTally): void {
  draft.write(
    tally.count > 0 ? write.set(addresses.signalTally, tally) : write.delete(addresses.signalTally),
  );
}
