// A redaction is one job on the mutation line, as a commit is: plan, store, and then replace what memory holds. Only
// the erasure of the store's files comes after it, so that the session's other lanes do not wait for that.
import { hydrateLane, type LaneView, planRedaction, type Redaction } from "@keelson/core/internal";
import { type Context, InvalidInput, Session, SessionReadOnly } from "@keelson/session";
import type { Shared } from "../commit/live-lane.ts";
import { LaneBusy } from "../errors.ts";

/** Erases the content of an entry of any lane, and the copies that were made of it. */
export async function redact(shared: Shared, entryId: string, context: Context): Promise<Redaction> {
  const redaction = await shared.session.mutate(() => replaceEntry(shared, entryId, context));
  await shared.sync(context);
  await Session.erase(shared.session, context);
  return redaction;
}

async function replaceEntry(shared: Shared, entryId: string, context: Context): Promise<Redaction> {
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
    await Session.replace(session, records, context);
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
