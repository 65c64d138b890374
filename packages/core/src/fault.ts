import { errorMessage } from "@keelson/session";

/** A commit or sync failed, or stored state is corrupt. The harness does nothing more; what was stored stands. */
export class HarnessFault extends Error {
  override readonly name = "HarnessFault";

  /** A fault for any cause. One that is a fault already stays as it is. */
  static from(cause: unknown): HarnessFault {
    if (cause instanceof HarnessFault) return cause;
    const next = "Mend the cause, then close the harness and open the session again.";
    return new HarnessFault(`The harness stopped: ${errorMessage(cause).replace(/\.$/, "")}. ${next}`, {
      cause,
    });
  }

  /** A fault for a required reference that is missing or wrong. */
  static corrupt(
    lane: string,
    where: string | { readonly namespace: string; readonly key: string },
    problem = "is missing",
  ): HarnessFault {
    const address = typeof where === "string" ? `entry ${where}` : `${where.namespace}/${where.key}`;
    const next = "Restore the session from a backup, or fork it to keep its history.";
    return new HarnessFault(`Lane ${JSON.stringify(lane)} is corrupt: ${address} ${problem}. ${next}`);
  }
}
