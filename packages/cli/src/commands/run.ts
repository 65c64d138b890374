import type { Command } from "commander";
import { unwrap } from "keelson";
import { addAttributionOptions } from "../attribution.ts";
import { jsonOption } from "../options.ts";
import { follow } from "../run/follow.ts";
import { addLaunchOptions, forceOption, type LaunchFlags, launch, stepOption } from "../run/launch.ts";
import { readPrompt } from "../run/prompt.ts";

/** Adds `keelson run`. */
export function addRun(program: Command): void {
  const command = program
    .command("run")
    .description("run a prompt")
    .argument("[prompt...]", "the prompt; without one, or for a - at its end, standard input");
  addLaunchOptions(addAttributionOptions(command), "the session to add to or create (default: a new one)")
    .addOption(jsonOption("print each event as a line of JSON"))
    .addOption(stepOption())
    .addOption(forceOption())
    .action(async (words: string[], flags: LaunchFlags) => {
      const { actor, metadata } = flags;
      const prompt = await readPrompt(words, "prompt", flags.step);
      await launch("run", flags, (launched) =>
        follow(launched, () =>
          launched.harness.accept({ kind: "prompt", prompt, actor, metadata }).then(unwrap),
        ),
      );
    });
}
