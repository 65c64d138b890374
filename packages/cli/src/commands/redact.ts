import type { Command } from "commander";
import { commandLine } from "../command-line.ts";
import { type DeliveryFlags, deliver, deliveryCommand } from "../deliver.ts";
import { notBlank } from "../options.ts";

/** Adds `keelson redact`. */
export function addRedact(program: Command): void {
  deliveryCommand(program, "redact", "erase an entry's content and its copies, for good")
    .argument("<entry>", "the entry's id, from show", notBlank)
    .action((entryId: string, flags: DeliveryFlags) =>
      deliver(flags, { kind: "redact", entryId }, ({ entryIds, summaries }) => {
        const commands = summaries.map((id) => `\n  ${commandLine(["redact", id], flags)}`).join("");
        return {
          text: `Redacted ${entryIds.join(", ")}.`,
          hint:
            commands && `A summary that came later may still paraphrase it. To erase that too:${commands}`,
        };
      }),
    );
}
