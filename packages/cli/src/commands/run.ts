import { text } from "node:stream/consumers";
import type { Command } from "commander";
import { MAIN_LANE, unwrap } from "keelson";
import { CommandError } from "../errors.ts";
import { jsonOption } from "../options.ts";
import { follow } from "../run/follow.ts";
import { addLaunchOptions, forceOption, type LaunchFlags, launch, stepOption } from "../run/launch.ts";

/** Adds `keelson run`. */
export function addRun(program: Command): void {
  const command = program
    .command("run")
    .description("run a prompt")
    .argument("[prompt...]", "the prompt; without one, or with -, standard input");
  addLaunchOptions(command, "the session to add to or create (default: a new one)")
    .addOption(jsonOption("print each event as a line of JSON"))
    .addOption(stepOption())
    .addOption(forceOption())
    .action(async (words: string[], flags: LaunchFlags) => {
      const prompt = await readPrompt(words, flags);
      await launch("run", flags, (launched) =>
        follow(launched, [MAIN_LANE], () => launched.harness.accept({ kind: "prompt", prompt }).then(unwrap)),
      );
    });
}

async function readPrompt(words: readonly string[], { step }: LaunchFlags): Promise<string> {
  const typed = words.join(" ");
  const piped = typed === "-" || (words.length === 0 && !process.stdin.isTTY);
  if (piped && step)
    throw new CommandError("--step reads its keys from standard input. Give the prompt as an argument.");
  const prompt = piped ? (await text(process.stdin)).replace(/\r\n?/g, "\n").trimEnd() : typed;
  if (prompt.trim() === "")
    throw new CommandError('The prompt is empty. Give one, as in: run "Summarise notes.txt"');
  if (prompt.includes("\0")) throw new CommandError("The prompt is not UTF-8 text. Save it as UTF-8.");
  return prompt;
}
