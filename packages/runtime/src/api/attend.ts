// A caller of `answer` is never told of a suspension, so nobody would go on with its run. For as long as a lane has
// such callers, one attendant does for it what a host would: it delivers its timers, and drives its run when that is due.
// A decision, an approval's expiry and a poll are left to `resume`, whose caller expects to find the run still open.
//
// It cannot spin. It drives a run once for each state and time at which that is due, so a run that a drive cannot move,
// for want of a tool or for a hook that throws, is left until something changes.
import {
  type ClassifiedOperation,
  deadlineOf,
  dueAt,
  earliest,
  type Operation,
  ownWaits,
  waitsOf,
} from "@keelson/core/internal";
import { BACKGROUND_CONTEXT, type Context, withoutAbortSignal } from "@keelson/session";
import { commit } from "../commit/committer.ts";
import type { LiveLane } from "../commit/live-lane.ts";
import { claimDrive } from "../drive/claim.ts";
import { driveOf } from "../drive/drive.ts";
import { deliverIfDue, deliveryAt } from "./timers.ts";

const attendants = new WeakMap<LiveLane, Attendant>();

/** Has a lane attended until the function that this gives is called. */
export function attend(lane: LiveLane, context: Context): () => void {
  const attendant = attendants.get(lane) ?? new Attendant(lane, withoutAbortSignal(context));
  attendants.set(lane, attendant);
  attendant.callers++;
  return () => {
    if (--attendant.callers > 0) return;
    attendants.delete(lane);
    attendant.interrupt();
  };
}

/** As `dueAt`, as if no approval were ever decided and no deferred response ever ready. */
function attendedAt({ children = {}, ...operation }: ClassifiedOperation, now: number): number | undefined {
  if (ownWaits(operation).some(({ kind }) => kind === "deferred")) return deadlineOf(operation);
  let { state } = operation;
  if (state.at === "tools") {
    const calls = state.batch.calls.map((call) =>
      call.status === "awaiting_approval" ? { ...call, approval: undefined, expiresAt: undefined } : call,
    );
    state = { ...state, batch: { ...state.batch, calls } };
  }
  const below = Object.values(children).flatMap((runs) => runs.map((child) => attendedAt(child, now)));
  return earliest([dueAt({ ...operation, state }, now), ...below]);
}

class Attendant {
  callers = 0;
  readonly #lane: LiveLane;
  readonly #context: Context;
  #tried: { readonly operation: Operation | null; readonly at: number | undefined } | undefined;
  #sleep: AbortController | undefined;

  constructor(lane: LiveLane, context: Context) {
    this.#lane = lane;
    this.#context = context;
    // What fails a commit stops the harness, and the callers hear that from their own waits.
    this.#loop().catch((error: unknown) => lane.shared.fault(error, context));
  }

  interrupt(): void {
    this.#sleep?.abort();
  }

  async #loop(): Promise<void> {
    const lane = this.#lane;
    const { shared } = lane;
    // The first caller has counted itself by then.
    await undefined;
    while (this.callers > 0 && !shared.draining && !shared.stopped) {
      const at = this.#nextAt();
      if (at === undefined || at > shared.clock.now()) await this.#sleepUntil(at);
      else await (deliverIfDue(lane, this.#context) ?? this.#drive());
    }
  }

  #nextAt(): number | undefined {
    return earliest([deliveryAt(this.#lane), this.#runDueAt()]);
  }

  /** A drive that sits through every retry wait takes the run at once, so that an outage does not suspend it. */
  #runDueAt(): number | undefined {
    const lane = this.#lane;
    const drive = driveOf(lane);
    if (drive) return drive.permissions.retryWait === "always" ? undefined : 0;
    const operation = lane.classified();
    if (!operation) return undefined;
    const at = attendedAt(operation, lane.shared.clock.now());
    const isUntried = this.#tried?.operation !== lane.state.operation;
    if (isUntried && waitsOf(operation).some(({ kind }) => kind === "retry")) return 0;
    return isUntried || at !== this.#tried?.at ? at : undefined;
  }

  #drive(): Promise<void> {
    const lane = this.#lane;
    return commit(lane, this.#context, (tx) => {
      if (
        !tx.state.operation ||
        lane.shared.draining ||
        (this.#runDueAt() ?? Number.POSITIVE_INFINITY) > tx.now
      )
        return;
      const at = attendedAt(tx.classified(), tx.now);
      const isDue = !lane.drive && at !== undefined && at <= tx.now;
      this.#tried = { operation: tx.state.operation, at: isDue ? at : undefined };
      claimDrive(tx, { retryWait: "always", pollDeferred: false }, this.#context);
    });
  }

  /** Ends early when a commit changes what is next, or the last caller leaves. */
  async #sleepUntil(at: number | undefined): Promise<void> {
    const { shared, waiters } = this.#lane;
    const sleep = new AbortController();
    this.#sleep = sleep;
    const cancel =
      at === undefined ? undefined : shared.clock.setTimer(() => sleep.abort(), at - shared.clock.now());
    const until = { ...BACKGROUND_CONTEXT, abortSignal: sleep.signal };
    await waiters.wait(until, () => this.#nextAt() !== at).catch(() => {});
    cancel?.();
  }
}
