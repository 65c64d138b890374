import { CommanderError } from "commander";
import { reportError } from "./errors.ts";
import { exit } from "./output.ts";
import { createProgram } from "./program.ts";

try {
  await createProgram().parseAsync();
} catch (error) {
  // Commander has printed its own line by now.
  process.exitCode = error instanceof CommanderError ? error.exitCode : reportError(error);
}
// A timer or socket that an agent file left open must not keep a finished command alive.
await exit();
