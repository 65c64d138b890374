import {
  addresses,
  type CommandOptions,
  commandOfCall,
  expireSignals,
  keepSignal,
  type SignalTally,
  shouldExpireSignals,
} from "@keelson/core/internal";
import { type Context, type JsonValue, jsonSize, newId } from "@keelson/session";
import { commitDurably, type Transaction } from "../commit/committer.ts";
import type { LiveLane } from "../commit/live-lane.ts";
import { SignalConflict } from "../errors.ts";
import { fingerprint, repeats } from "../input/fingerprint.ts";

/** A signal that was durably taken. */
export interface SignalReceipt {
  readonly id: string;
  /** This id was signalled before, so nothing was written. */
  readonly duplicate: boolean;
}

/** Stores a signal, once for each id. It drives nothing. */
export function signal(
  lane: LiveLane,
  name: string,
  given: unknown,
  options: CommandOptions<"signal">,
  context: Context,
): Promise<SignalReceipt> {
  const { session, clock, keptSignals } = lane.shared;
  const command = commandOfCall({ kind: "signal", name, value: given }, options, clock.now());
  // A wait gives undefined for a timeout, so a signal always has a value.
  const { id = newId(), value = true } = command;
  const body = { id, value: value as JsonValue };
  const sent = { name, fingerprint: fingerprint([name, value]), ...body };

  return commitDurably(lane, context, async (tx) => {
    const earlier = await session.getValue(addresses.signalId(id), context);
    if (earlier !== undefined && !repeats(earlier, sent.fingerprint)) throw new SignalConflict(id);
    if (earlier === undefined) {
      const kept = keepSignal(tx, sent, await tallyAfterExpiry(tx, jsonSize([name, body]), context));
      tx.onCommit(() => keptSignals.added(kept));
    }
    return { id, duplicate: earlier !== undefined };
  });
}

async function tallyAfterExpiry(
  tx: Transaction,
  bytes: number,
  context: Context,
): Promise<SignalTally | undefined> {
  const { session, keptSignals } = tx.lane.shared;
  const tally = await session.getValue(addresses.signalTally, context);
  if (!tally || !shouldExpireSignals(tally, bytes, tx.now)) return tally;
  const all = await session.scanValues(addresses.keptSignal(), context);
  keptSignals.forget();
  return expireSignals(
    tx,
    all.map(({ value }) => value),
  );
}
