// A redaction is one job on the mutation line, as a commit is: plan, store, and then replace what memory holds. Only
// the erasure of the store's files comes after it, so that the session's other lanes do not wait for that.
import { addresses, hydrateLane, type LaneView, planRedaction, type Redaction } from "@keelson/core/internal";
import {
  type Commit,
  type Context,
  InvalidInput,
  type Replacement,
  Session,
  SessionReadOnly,
  write,
} from "@keelson/session";
import type { Shared } from "../commit/live-lane.ts";
import { LaneBusy } from "../errors.ts";

/** Erases the content of an entry of any lane, and the copies that were made of it. */
export async function redact(shared: Shared, entryId: string, context: Context): Promise<Redaction> {
  const redaction = await shared.session.mutate((store) => replaceEntry(shared, entryId, store, context));
  await shared.sync(context);
  await Session.erase(shared.session, context);
  return redaction;
}

async function replaceEntry(
  shared: Shared,
  entryId: string,
  store: Commit,
  context: Context,
): Promise<Redaction> {
  const { session, clock, config } = shared;
  const { redaction, records, touches } = await planRedaction(
    session,
    entryId,
    config.projectors,
    clock.now(),
    context,
  );
  if (shared.stopped) throw shared.stopped;
  // A lane that is not in memory is idle, and is read at its next use.
  const lanes = shared.lanesInUse().filter(({ state }) => touches(state));
  for (const { name, state } of lanes)
    if (state.operation)
      throw new LaneBusy(name, state.operation.meta.id, "Let it end, or abort it, and then redact.");
  try {
    const marks = records.length > 0 ? await markRedaction(shared, store, context) : [];
    await Session.replace(session, [...records, ...marks], context);
    shared.keptSignals.forget();
    const memory = { ...shared.entryMemory(), known: new Map() };
    for (const lane of lanes)
      lane.reload((await hydrateLane(session, lane.name, false, () => memory, context)) as LaneView, context);
  } catch (error) {
    throw error instanceof InvalidInput || error instanceof SessionReadOnly
      ? error
      : shared.fault(error, context);
  }
  return redaction;
}

/** The time of the redaction, to be stored with it in one step. Only a value that exists can be replaced. */
async function markRedaction(
  { session, clock }: Shared,
  store: Commit,
  context: Context,
): Promise<Replacement[]> {
  const address = addresses.redactedAt;
  if ((await session.getValue(address, context)) === undefined) await store([write.set(address, 0)], context);
  const marks = await session.scanValues(address, context);
  return marks.map(({ seq, value }) => ({
    type: "set",
    namespace: address.namespace,
    key: address.key,
    seq,
    value: Math.max(clock.now(), value + 1),
  }));
}
