import { errorMessage } from "@keelson/session";

/** The server could not be reached, or refused a statement. If that was a write, it may have been stored. */
export class StoreFailed extends Error {
  override readonly name = "StoreFailed";
  constructor(location: string, cause: unknown, advice = "Check the URL and the server, then try again.") {
    // A host with several addresses fails with one error for each, and no message of its own.
    const reason = errorMessage(cause instanceof AggregateError ? cause.errors[0] : cause);
    super(`Cannot use ${location} (${reason}). ${advice}`, { cause });
  }
}

/** This writer no longer holds its session. Nothing was written. */
export class OwnershipLost extends Error {
  override readonly name = "OwnershipLost";
  constructor(id: string) {
    super(
      `This process no longer holds session ${JSON.stringify(id)}: it was cut off for too long, or the database lost its last commits in a crash. Open the session again to go on.`,
    );
  }
}
