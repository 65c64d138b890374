import { inspect } from "node:util";
import { errorMessage } from "keelson";
import { note } from "./output.ts";
import { hidePassword, oneLine } from "./text.ts";

/** How a command ended, apart from success. A signal gives 128 plus its number. */
export const EXIT = { failed: 1, suspended: 3 } as const;

/** A command cannot do what it was asked. The message names the cause and the next step. */
export class CommandError extends Error {
  override readonly name = "CommandError";
}

/** The library's errors end in advice to a programmer. These replace it. */
const REMEDIES = new Map([
  ["SessionInUse", "Wait for that process, or stop it; ls and show work meanwhile."],
  ["SessionNotFound", "Check the id and --store; ls lists the sessions."],
  ["MissingIdentities", "Pass the --agent that has that."],
  ["ApprovalNotFound", "ls lists the calls that are."],
  ["CallNotFound", "ls lists the calls that are."],
]);

/** Prints anything that was thrown as one line, or in full under `KEELSON_DEBUG`, and gives the exit code. */
export function reportError(error: unknown): number {
  // A failed connection to several addresses has its causes inside, and no message.
  const cause = error instanceof AggregateError && !error.message ? error.errors[0] : error;
  const remedy = cause instanceof Error && REMEDIES.get(cause.name);
  const message = oneLine(hidePassword(errorMessage(cause)));
  note(`keelson: ${remedy ? message.replace(/(?<=\. )[^.]+\.$/, remedy) : message}`);
  if (process.env.KEELSON_DEBUG) note(hidePassword(inspect(error)));
  return EXIT.failed;
}
