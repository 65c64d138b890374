import { isUtf8 } from "node:buffer";
import { once } from "node:events";
import { fstatSync } from "node:fs";
import { buffer } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { CommandError } from "../errors.ts";
import { note } from "../output.ts";

/** How long a pipe that nobody asked for gets to show that it holds something. */
const PEEK_MS = 200;

/** The prompt of `run`: its words, with standard input in place of `-` or of no words at all. */
export async function readPrompt(words: readonly string[], step = false): Promise<string> {
  const { stdin } = process;
  // A dash between words is punctuation.
  const piped = words.at(-1) === "-" || (words.length === 0 && !stdin.isTTY);
  if (piped && step)
    throw new CommandError("--step reads its keys from standard input. Give the prompt as an argument.");
  if (!piped && !step) await refuseUnreadInput();
  const parts = piped ? [words.slice(0, -1).join(" "), await readInput()] : [words.join(" ")];
  const prompt = parts.filter(Boolean).join("\n\n");
  if (prompt.trim() === "")
    throw new CommandError('The prompt is empty. Give one, as in: run "Summarise notes.txt"');
  return prompt;
}

async function readInput(): Promise<string> {
  const bytes = await buffer(process.stdin);
  if (!isUtf8(bytes) || bytes.includes(0))
    throw new CommandError("The prompt is not UTF-8 text. Save it as UTF-8.");
  return new TextDecoder().decode(bytes).replace(/\r\n?/g, "\n").trimEnd();
}

/**
 * `cat notes | keelson run "Summarise"` must not run without the notes. They cannot simply be added either: inside a
 * shell's loop the input is the loop's own, and a pipe that a job inherited may never end.
 */
async function refuseUnreadInput(): Promise<void> {
  const input = fstatSync(0);
  if (!input.isFIFO() && !input.isFile()) return;
  const answered = await Promise.race([once(process.stdin, "readable"), sleep(PEEK_MS)]);
  if (process.stdin.readableLength > 0) {
    throw new CommandError(
      "Standard input holds text that the prompt would leave out. End the prompt with - to add it, or add </dev/null.",
    );
  }
  if (!answered) note("Standard input is not read. End the prompt with - to add it.", "dim");
}
