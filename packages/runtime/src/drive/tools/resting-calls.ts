import type { Suspension } from "@keelson/core";

/** The calls that suspended themselves during one pass. Each rests until its time comes or it is woken. */
export class RestingCalls {
  readonly #resting = new Map<string, { readonly suspension: Suspension; readonly until: number }>();
  /** A wake-up can come just before the call that it is meant for has come to rest. */
  readonly #woken = new Set<string>();

  start(invocationId: string): void {
    this.#woken.delete(invocationId);
    this.#resting.delete(invocationId);
  }

  add(invocationId: string, suspension: Suspension, startedAt: number): void {
    // A time that had passed when the call started is no reason to run it again, or it would spin.
    const until = Math.min(...dueTimes(suspension).filter((time) => time > startedAt));
    if (!this.#woken.has(invocationId)) this.#resting.set(invocationId, { suspension, until });
  }

  wake(invocationId: string): void {
    this.#resting.delete(invocationId);
    this.#woken.add(invocationId);
  }

  /** What a call waits for and until when, if it still rests. */
  get(invocationId: string, now: number) {
    const rest = this.#resting.get(invocationId);
    return rest && rest.until > now ? rest : undefined;
  }
}

function dueTimes(suspension: Suspension): number[] {
  if (suspension.reason === "retry") return [suspension.nextAttemptAt];
  return suspension.reason === "approval"
    ? suspension.approvals.flatMap(({ expiresAt }) => expiresAt ?? [])
    : [];
}
