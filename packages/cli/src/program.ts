import { createRequire } from "node:module";
import { Command } from "commander";
import { safeText } from "./text.ts";

/** The `keelson` command. Each action resolves when its work is over, and the process then exits. */
export function createProgram(): Command {
  const { version } = createRequire(import.meta.url)("../package.json") as { version: string };
  const program = new Command("keelson")
    .description("Run LLM agents that survive a crash, and look into their sessions.")
    .version(version)
    .exitOverride()
    .configureOutput({ outputError: (text, write) => write(safeText(text.replace(/^error:/, "keelson:"))) });

  // Commands, in the order that the help lists them.
  return program;
}
