import type { Command } from "commander";
import { waitsOfLanes } from "keelson/read";
import { type DeliveryFlags, deliver, deliveryCommand } from "../deliver.ts";
import { parseJson, readText } from "../input.ts";
import { notBlank, onlyOne } from "../options.ts";
import { safeJson } from "../text.ts";

/** Adds `keelson signal`. */
export function addSignal(program: Command): void {
  deliveryCommand(program, "signal", "end a run's wait for a signal, or keep the signal for a later wait")
    .argument("<name>", "the signal's name, from ls", notBlank)
    .argument("[value]", "JSON for the tool that waits; - reads it from standard input")
    .option("--id <id>", "makes it safe to repeat: a signal is taken once for each id", onlyOne)
    .action(async (name: string, json: string | undefined, flags: DeliveryFlags & { id?: string }) => {
      const what = "The signal's value";
      const value = json === undefined ? undefined : parseJson(await readText(json, what), what);
      await deliver(flags, { kind: "signal", name, value, id: flags.id }, ({ duplicate }, lanes) => {
        if (duplicate) return { text: "That signal was sent already." };
        const isAwaited = waitsOfLanes(lanes).some(
          (wait) => wait.kind === "signal" && wait.name === name && Date.now() < (wait.until ?? Infinity),
        );
        // A mistyped name must not pass for a delivery.
        const kept = isAwaited ? "" : " Nothing waits for it, so it is kept.";
        return { text: `Sent the signal ${safeJson(name)}.${kept}`, leftWork: isAwaited };
      });
    });
}
