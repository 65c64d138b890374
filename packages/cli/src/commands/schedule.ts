import type { Command } from "commander";
import type { Attribution } from "keelson";
import { addAttributionOptions } from "../attribution.ts";
import { type DeliveryFlags, deliver, deliveryCommand } from "../deliver.ts";
import { CommandError } from "../errors.ts";
import { notBlank, onlyOne } from "../options.ts";
import { readPrompt } from "../run/prompt.ts";
import { safeJson } from "../text.ts";
import { describeTime } from "../view/describe.ts";

interface ScheduleFlags extends DeliveryFlags, Attribution {
  readonly cron: string;
  readonly timezone?: string;
  readonly lane?: string;
}

/** Adds `keelson schedule` and `keelson unschedule`. */
export function addSchedules(program: Command): void {
  const command = deliveryCommand(
    program,
    "schedule",
    "have a message sent at each time that a cron expression names",
  );
  addAttributionOptions(command)
    .argument("<name>", "it replaces the session's schedule of this name", notBlank)
    .argument("[message...]", "the message; without one, or for a - at its end, standard input")
    .requiredOption("--cron <expression>", 'the times, in quotes, as in "0 9 * * MON"', onlyOne)
    .option("--timezone <name>", "the zone of those times, as in Europe/Paris (default: UTC)", onlyOne)
    .option("--lane <name>", "the lane (default: main)", onlyOne)
    .action(schedule);
  deliveryCommand(program, "unschedule", "remove a schedule")
    .argument("<name>", "the schedule's name, from ls", notBlank)
    .action(unschedule);
}

async function schedule(name: string, words: string[], flags: ScheduleFlags): Promise<void> {
  const { cron, timezone, lane, actor, metadata } = flags;
  const message = await readPrompt(words, "message");
  await deliver(
    flags,
    { kind: "schedule", name, cron, timezone, message, lane, actor, metadata },
    ({ nextAt }) => ({
      text: `Scheduled ${safeJson(name)}. It is next due at ${describeTime(nextAt)}, local time.`,
      hint: "A host on this store sends it, such as serve with an agent. So does a chat or a resume.",
    }),
  );
}

function unschedule(name: string, flags: DeliveryFlags): Promise<void> {
  return deliver(flags, { kind: "unschedule", name }, ({ removed }) => {
    if (removed) return { text: `Removed the schedule ${safeJson(name)}.` };
    throw new CommandError(`This session has no schedule ${safeJson(name)}. ls lists those that it has.`);
  });
}
