import { Closed, type Context, err, ok, type Result } from "@keelson/session";
import { WouldDeadlock } from "../errors.ts";
import { currentWaiter } from "../events/callback-scope.ts";
import { ancestorsOf } from "./family.ts";
import { LaneKernel } from "./kernel.ts";

type ErrorClass = new (...args: never[]) => Error;

/** Runs a public call. `Closed` and the listed errors are expected, so they come back as results; others reject. */
export async function refusing<T, const Classes extends readonly ErrorClass[]>(
  lane: LaneKernel,
  context: Context,
  expected: Classes,
  call: () => Promise<T>,
): Promise<Result<T, InstanceType<Classes[number]> | Closed>> {
  try {
    lane.hub.admit(context);
    return ok(await call());
  } catch (error) {
    // A tool's context is aborted with a `Closed`, and an aborted context always rejects.
    const refused = error instanceof Closed || expected.some((type) => error instanceof type);
    if (!refused || error === context.abortSignal?.reason) throw error;
    return err(error as InstanceType<Classes[number]> | Closed);
  }
}

/** @throws WouldDeadlock if the caller is a callback that the lane's run is itself waiting for. */
export function refuseDeadlock(lane: LaneKernel, method: string): void {
  const waiter = currentWaiter();
  if (waiter === lane.hub.bus) throw new WouldDeadlock(method, "event listener");
  if (
    waiter instanceof LaneKernel &&
    (waiter === lane || ancestorsOf(waiter).some((above) => above.lane === lane))
  ) {
    throw new WouldDeadlock(method, "hook or tool");
  }
}
