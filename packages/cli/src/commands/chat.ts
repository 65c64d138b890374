import { createInterface } from "node:readline";
import type { Command } from "commander";
import { MAIN_LANE, modelName } from "keelson";
import { addAttributionOptions } from "../attribution.ts";
import { Conversation, type ConversationView, type Mode } from "../chat/conversation.ts";
import type { Terminal } from "../chat/terminal.ts";
import { goOnAdvice } from "../command-line.ts";
import { CommandError, EXIT } from "../errors.ts";
import { note, type Style } from "../output.ts";
import { addLaunchOptions, forceOption, type Launched, type LaunchFlags, launch } from "../run/launch.ts";
import { stopRequested } from "../signals.ts";
import { oneLine } from "../text.ts";
import { describeCall } from "../view/describe.ts";
import { showProgress } from "../view/progress.ts";
import { plainScreen } from "../view/screen.ts";
import { entryLines } from "../view/transcript.ts";
import { beginDue } from "../work.ts";

const LEAVE = /^\/(?:exit|quit)\s*$/;
const RECAP_ENTRIES = 6;

/** Adds `keelson chat`. */
export function addChat(program: Command): void {
  const command = program
    .command("chat")
    .description("talk with an agent; typing steers its run, and Esc aborts it");
  addLaunchOptions(addAttributionOptions(command), "the session to go on with or create (default: a new one)")
    .addOption(forceOption())
    .action((flags: LaunchFlags) => launch("chat", flags, chat));
}

async function chat(launched: Launched): Promise<void> {
  const { harness, flags, runs } = launched;
  const faulted = new Promise<never>((_, reject) => {
    harness.events.on("fault", ({ error }) => reject(new CommandError(error)));
  });
  await beginDue(harness);
  const interactive = process.stdin.isTTY && process.stdout.isTTY;
  const ended = Promise.race([stopRequested(), faulted]);
  const exitCode = await (interactive
    ? atTerminal(launched, ended)
    : Promise.race([fromLines(launched), ended]));
  const { tipId } = await harness.inspectExecution();
  const isOpen = runs.open().length > 0;
  process.exitCode = exitCode || (isOpen ? EXIT.suspended : 0);
  if (tipId !== null) note(`${isOpen ? "The run" : "The chat"} is saved. ${goOnAdvice("chat", flags)}`);
}

function converse(
  { harness, runs, flags: { actor, metadata } }: Launched,
  view: ConversationView,
): Conversation {
  showProgress(harness, view, (lane) => runs.answers(lane));
  if (runs.open().length > 0) view.line("Going on with the unfinished run.", "dim");
  return new Conversation(harness, runs, view, { actor, metadata });
}

async function atTerminal(launched: Launched, ended: Promise<number>): Promise<number> {
  const { harness, flags, lanes } = launched;
  const model = await harness.getModel();
  // Its tables of character widths would add a sixth to the start of every command.
  const { Terminal } = await import("../chat/terminal.ts");
  let terminal: Terminal | undefined;
  const left = new Promise<number>((resolve, reject) => {
    const screen = new Terminal({
      submit: (text) => void (LEAVE.test(text) ? resolve(0) : conversation.submit(text).catch(reject)),
      escape: () =>
        void conversation.abort().then((unsent) => screen.insert(oneLine(unsent.join(" "))), reject),
      leave: () => resolve(0),
    });
    terminal = screen;
    screen.line(oneLine(`Session ${flags.session}, with ${modelName(model)}.`), "dim");
    screen.line("Typing during a run steers it, Esc aborts it, and Ctrl-C leaves.", "dim");
    const recent = lanes.find(({ lane }) => lane === MAIN_LANE)?.transcript.slice(-RECAP_ENTRIES) ?? [];
    for (const line of recent.flatMap((entry) => entryLines(entry, model))) screen.line(...line);
    const conversation = converse(launched, {
      text: (delta) => screen.text(delta),
      endText: () => screen.endText(),
      line: (text, style) => screen.line(text, style),
      setMode: (mode) => screen.setPrompt(...promptFor(mode)),
      // The editor clears its line once this one has been taken.
      suggest: (line) => void setImmediate(() => screen.insert(line)),
    });
    conversation.drive().catch(reject);
  });
  return Promise.race([left, ended]).finally(() => terminal?.close());
}

function promptFor(mode: Mode): [string, Style] {
  if (mode === "prompt") return ["> ", "cyan"];
  if (mode === "steer") return ["steer> ", "dim"];
  const call = describeCall(mode.toolName, mode.args, 32);
  return [mode.kind === "approval" ? `Approve ${call}? (y / n [reason] / e) ` : `Answer ${call}> `, "yellow"];
}

/** With no terminal there is no typing ahead: each line waits until the one before it is answered. */
async function fromLines(launched: Launched): Promise<number> {
  const conversation = converse(launched, { ...plainScreen(), setMode: () => {}, suggest: note });
  await conversation.drive();
  for await (const line of createInterface({ input: process.stdin, crlfDelay: Number.POSITIVE_INFINITY })) {
    if (LEAVE.test(line)) break;
    await conversation.submit(line.trim());
  }
  return conversation.failed ? EXIT.failed : 0;
}
