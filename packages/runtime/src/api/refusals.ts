import { Closed, type Context, err, ok, type Result } from "@keelson/session";
import { LiveLane } from "../commit/live-lane.ts";
import { WouldDeadlock } from "../errors.ts";
import { currentWaiter } from "../events/callback-scope.ts";

type ErrorClass = new (...args: never[]) => Error;

/** Runs a public call. `Closed` and the listed errors are expected, so they come back as results; others reject. */
export async function refusing<T, const Classes extends readonly ErrorClass[]>(
  lane: LiveLane,
  context: Context,
  expected: Classes,
  call: () => Promise<T>,
): Promise<Result<T, InstanceType<Classes[number]> | Closed>> {
  try {
    lane.shared.admit(context);
    return ok(await call());
  } catch (error) {
    // A tool's context is aborted with a `Closed`, and an aborted context always rejects.
    const refused = error instanceof Closed || expected.some((type) => error instanceof type);
    if (!refused || error === context.abortSignal?.reason) throw error;
    return err(error as InstanceType<Classes[number]> | Closed);
  }
}

/** @throws WouldDeadlock if the caller is a callback that the lane's run is itself waiting for. */
export function refuseDeadlock(lane: LiveLane, method: string): void {
  const waiter = currentWaiter();
  if (waiter === lane.shared.bus) throw new WouldDeadlock(method, "event listener");
  if (
    waiter instanceof LiveLane &&
    (waiter === lane || waiter.ancestors().some((above) => above.lane === lane))
  ) {
    throw new WouldDeadlock(method, "hook or tool");
  }
}
