import { type Command, InvalidArgumentError } from "commander";
import { type Attribution, errorMessage, type Metadata } from "keelson";
import { checkAttribution } from "keelson/hosting";
import { parseJson } from "./input.ts";
import { onlyOne } from "./options.ts";

/** Adds `--actor` and `--metadata`, whose values are an `Attribution`. */
export function addAttributionOptions(command: Command): Command {
  return command
    .option(
      "--actor <id>",
      "who the message is from, for tools and hooks",
      (text, earlier?: string) => checked(() => ({ actor: onlyOne(text, earlier) })).actor,
    )
    .option(
      "--metadata <json>",
      'a JSON object for tools and hooks, as in {"plan":"free"}',
      (text) => checked(() => ({ metadata: parseJson(text, "The metadata") as Metadata })).metadata,
    );
}

/** A bad value is refused with the flags, before a store or a session is made for it. */
function checked(read: () => Attribution): Attribution {
  try {
    return checkAttribution(read());
  } catch (error) {
    throw new InvalidArgumentError(errorMessage(error));
  }
}
