import type { Command } from "commander";
import { nextTimerAt } from "keelson/hosting";
import { EXIT } from "../errors.ts";
import { jsonOption } from "../options.ts";
import { note } from "../output.ts";
import { follow } from "../run/follow.ts";
import { addLaunchOptions, forceOption, type LaunchFlags, launch, stepOption } from "../run/launch.ts";
import { namedSession } from "../sessions.ts";
import { stateLines } from "../view/transcript.ts";
import { beginDue } from "../work.ts";

/** Adds `keelson resume`. */
export function addResume(program: Command): void {
  const command = program
    .command("resume")
    .description("go on with an unfinished run, and deliver the messages that are due")
    .argument("[session]", "the same as --session");
  addLaunchOptions(command, "the session (default: the only unfinished one)")
    .addOption(jsonOption("print each event as a line of JSON"))
    .addOption(stepOption())
    .addOption(forceOption())
    .action((argument: string | undefined, flags: LaunchFlags) =>
      launch("resume", { ...flags, session: namedSession(argument, flags) }, (launched) => {
        const recovered = launched.lanes.flatMap((lane) =>
          lane.operation ? [...stateLines({ ...lane, timers: [], timersLeftOut: 0 })] : [],
        );
        if (!flags.json && recovered.length > 0) {
          note("Where it stopped:", "dim");
          for (const [text] of recovered) note(`  ${text}`, "dim");
        }
        return follow(launched, async () => {
          await beginDue(launched.harness);
          // A session that only has messages for later is still waiting.
          if (launched.runs.open().length === 0 && nextTimerAt(launched.harness) !== undefined)
            process.exitCode = EXIT.suspended;
        });
      }),
    );
}
