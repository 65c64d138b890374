// The server refuses what it does not know. These checks are for what would never get there: JSON and URLs drop some
// values, and turn others into text.
import type { Context } from "keelson";
import { checkCommand, errorMessage } from "keelson/core";
import { type ClientCommand, withUserMessage } from "../protocol.ts";
import { ApiError } from "./api-error.ts";

const refusal = (message: string) => new ApiError(400, "InvalidInput", message);

const isPlain = (value: unknown) =>
  typeof value === "object" && value !== null && !(Symbol.iterator in value);

/** A command with its options, which cannot replace what it has already. @throws ApiError */
export function withOptions<const C extends Pick<ClientCommand, "kind">, Options extends object>(
  command: C,
  options = {} as Options,
): Options & C {
  if (!isPlain(options)) throw refusal("Options must be a plain object. Pass one, or leave it out.");
  const [taken] =
    Object.entries(options).find(([name, value]) => name in command && value !== undefined) ?? [];
  if (taken) throw refusal(`${JSON.stringify(taken)} is not an option here. Leave it out.`);
  return { ...options, ...command };
}

/** The command as plain JSON, if the server's validator takes it. @throws ApiError */
export function checkClientCommand(command: ClientCommand): ClientCommand {
  try {
    const checked = checkCommand(withUserMessage(command), 0);
    return ("message" in command ? { ...checked, message: command.message } : checked) as ClientCommand;
  } catch (error) {
    throw refusal(errorMessage(error));
  }
}

/** Options that have only these names. @throws ApiError */
export function only<Options extends object>(
  options: Options | undefined,
  ...names: (keyof Options & string)[]
): Partial<Options> {
  if (options === undefined) return {};
  const use = `Use: ${names.join(", ")}.`;
  if (!isPlain(options)) throw refusal(`Options must be a plain object. ${use}`);
  for (const [name, value] of Object.entries(options)) {
    if (value !== undefined && !names.some((known) => known === name)) {
      throw refusal(`${JSON.stringify(name)} is not an option here. ${use}`);
    }
  }
  return options;
}

/** The context among a call's last arguments. @throws ApiError if there is anything else. */
export function contextIn([context, ...extra]: readonly [context?: Context]): Context | undefined {
  const isContext =
    context === undefined || "abortSignal" in Object(context) || "telemetryContext" in Object(context);
  if (isContext && extra.every((argument) => argument === undefined)) return context;
  throw refusal(
    "The call has an argument too many. Only a context, such as withAbortSignal gives, may come last.",
  );
}

/** An id for a path. @throws ApiError */
export function checkId(id: string): string {
  if (typeof id === "string" && id !== "") return id;
  throw refusal(`An id is ${id === "" ? "empty" : typeof id}. Pass the text of one.`);
}

/** A query as text, without its undefined fields. @throws ApiError */
export function toSearch(query: object): URLSearchParams {
  const fields = Object.entries(query)
    .filter(([, value]) => value !== undefined)
    .map(([name, value]) => [name, spell(name, value)]);
  const [name] = fields.find(([, value]) => typeof value === "object" || typeof value === "function") ?? [];
  if (name) throw refusal(`${name} is not text, a number or a boolean. Pass one, or leave it out.`);
  return new URLSearchParams(fields as [string, string][]);
}

/** A time travels as milliseconds, and a list of statuses with commas. */
function spell(name: string, value: unknown) {
  if (value instanceof Date) return value.getTime();
  return name === "status" && Array.isArray(value) ? value.join() : value;
}
