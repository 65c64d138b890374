import type { Command } from "commander";
import { MAIN_LANE, unwrap } from "keelson";
import { jsonOption, onlyOne } from "../options.ts";
import { follow } from "../run/follow.ts";
import { addLaunchOptions, forceOption, type LaunchFlags, launch } from "../run/launch.ts";
import { requiredSession } from "../sessions.ts";

/** Adds `keelson compact`. */
export function addCompact(program: Command): void {
  const command = program
    .command("compact")
    .description("replace older history with a summary, in what the model sees")
    .argument("[session]", "the same as --session");
  addLaunchOptions(command, "the session")
    .option("--instructions <text>", "what the summary should keep", onlyOne)
    .addOption(jsonOption("print each event as a line of JSON"))
    .addOption(forceOption())
    .action((argument: string | undefined, flags: LaunchFlags & { instructions?: string }) => {
      const session = requiredSession(argument, flags);
      const request = { kind: "compaction", customInstructions: flags.instructions } as const;
      return launch("compact", { ...flags, session }, (launched) =>
        follow(launched, [MAIN_LANE], () => launched.harness.accept(request).then(unwrap)),
      );
    });
}
