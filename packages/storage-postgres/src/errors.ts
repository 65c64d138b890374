import { StoreFailed } from "@keelson/session";
import pg from "pg";

/** This writer no longer holds its session. Nothing was written. */
export class OwnershipLost extends Error {
  override readonly name = "OwnershipLost";
  constructor(id: string) {
    super(
      `This process no longer holds session ${JSON.stringify(id)}: it was cut off for too long, or the database lost its last commits in a crash. Open the session again to go on.`,
    );
  }
}

/** The server's own error, if that is what made a statement fail. */
export function serverError(error: unknown): pg.DatabaseError | undefined {
  return error instanceof StoreFailed && error.cause instanceof pg.DatabaseError ? error.cause : undefined;
}
