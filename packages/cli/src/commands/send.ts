import { type Command, Option } from "commander";
import type { Attribution } from "keelson";
import { addAttributionOptions } from "../attribution.ts";
import { commandLine } from "../command-line.ts";
import { type DeliveryFlags, deliver, deliveryCommand } from "../deliver.ts";
import { CommandError } from "../errors.ts";
import { duration, instant } from "../input.ts";
import { notBlank, onlyOne } from "../options.ts";
import { readPrompt } from "../run/prompt.ts";
import { safeJson } from "../text.ts";
import { describeTime } from "../view/describe.ts";

interface CancelFlags extends DeliveryFlags {
  readonly lane?: string;
}

interface SendFlags extends CancelFlags, Attribution {
  readonly id?: string;
  readonly in?: number;
  readonly at?: number;
}

/** Adds `keelson send` and `keelson cancel`. */
export function addSending(program: Command): void {
  const command = deliveryCommand(
    program,
    "send",
    "leave a message for a host or for resume, now or for later",
  );
  addAttributionOptions(command)
    .argument("[message...]", "the message; without one, or for a - at its end, standard input")
    .addOption(new Option("--in <duration>", "deliver it after this long, as in 3d").argParser(duration))
    .addOption(
      new Option("--at <time>", "deliver it at this time, as in 2030-01-31T09:00")
        .argParser(instant)
        .conflicts("in"),
    )
    .option("--id <id>", "makes it safe to repeat: a message is taken once for each id", onlyOne)
    .option("--lane <name>", "the lane (default: main)", onlyOne)
    .action(send);
  deliveryCommand(program, "cancel", "take back a message that is delayed or queued")
    .argument("<message>", "the message's id, from send or show", (id) => notBlank(id).trim())
    .option("--lane <name>", "its lane (default: main)", onlyOne)
    .action(cancel);
}

async function send(words: string[], flags: SendFlags): Promise<void> {
  const { id, lane, actor, metadata } = flags;
  const message = await readPrompt(words, "message");
  const notBefore = flags.in === undefined ? flags.at : Date.now() + flags.in;
  await deliver(
    flags,
    { kind: "send", message, id, lane, notBefore, actor, metadata },
    ({ entryId, duplicate }) => {
      if (duplicate) return { text: `Message ${entryId} was sent already.` };
      if (notBefore === undefined || notBefore <= Date.now())
        return { text: `Message ${entryId} is queued.`, leftWork: true };
      return {
        text: `Message ${entryId} is due at ${describeTime(notBefore)}.`,
        hint: `To take it back: ${commandLine(["cancel", entryId], flags, lane ? [["--lane", lane]] : [])}`,
      };
    },
  );
}

function cancel(entryId: string, flags: CancelFlags): Promise<void> {
  return deliver(flags, { kind: "cancelQueued", entryId, lane: flags.lane }, (answer) => {
    if (answer === "cancelled") return { text: `Cancelled message ${entryId}.` };
    throw new CommandError(
      answer === "already_consumed"
        ? "That message has been delivered. If its run is unfinished, abort ends it."
        : `No message ${safeJson(entryId)} waits on this lane. Check the id and --lane; show lists the messages.`,
    );
  });
}
