import { once } from "node:events";
import { fstatSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { CommandError } from "../errors.ts";
import { readInput } from "../input.ts";
import { note } from "../output.ts";

/** How long a pipe that nobody asked for gets to show that it holds something. */
const PEEK_MS = 200;

type Noun = "prompt" | "message" | "result";

/** The text that a command hands to a model: its words, with standard input in place of `-` or of no words at all. */
export async function readPrompt(words: readonly string[], noun: Noun, step = false): Promise<string> {
  const { stdin } = process;
  // A dash between words is punctuation.
  const piped = words.at(-1) === "-" || (words.length === 0 && !stdin.isTTY);
  if (piped && step)
    throw new CommandError("--step reads its keys from standard input. Give the prompt as an argument.");
  if (!piped && !step) await refuseUnreadInput(noun);
  const parts = piped ? [words.slice(0, -1).join(" "), await readInput(`The ${noun}`)] : [words.join(" ")];
  const prompt = parts.filter(Boolean).join("\n\n");
  if (prompt.trim() === "")
    throw new CommandError(`The ${noun} is empty. Give it as an argument, in quotes, or on standard input.`);
  return prompt;
}

/**
 * `cat notes | keelson run "Summarise"` must not run without the notes. They cannot simply be added either: inside a
 * shell's loop the input is the loop's own, and a pipe that a job inherited may never end.
 */
async function refuseUnreadInput(noun: Noun): Promise<void> {
  const input = fstatSync(0);
  if (!input.isFIFO() && !input.isFile()) return;
  const answered = await Promise.race([once(process.stdin, "readable"), sleep(PEEK_MS)]);
  if (process.stdin.readableLength > 0) {
    throw new CommandError(
      `Standard input holds text that the ${noun} would leave out. End the ${noun} with - to add it, or add </dev/null.`,
    );
  }
  if (!answered) note(`Standard input is not read. End the ${noun} with - to add it.`, "dim");
}
