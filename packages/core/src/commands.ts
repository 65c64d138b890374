// A command is all that can be asked of a session from outside its process. It is plain JSON, so a host, a cluster's
// mailbox, HTTP and the command line carry the same value, and each checks it here.
import {
  checkName,
  checkOptions,
  InvalidInput,
  isJsonObject,
  type JsonObject,
  type MessageInput,
  optionalText,
  toJson,
  toPromptMessage,
} from "@keelson/session";

/** A change to a session. Wherever it has a `lane`, that defaults to `main`. */
export type Command =
  | {
      readonly kind: "send";
      readonly message: MessageInput;
      readonly lane?: string;
      /** Session-wide. A message is taken once for each id. Another message under a used id is refused. */
      readonly id?: string;
      /** How it queues if a run is open. Defaults to `followUp`. */
      readonly whenBusy?: "followUp" | "steer";
      /** A JSON Schema that the answer must match. The message then gets a run of its own. */
      readonly output?: JsonObject;
    }
  | {
      readonly kind: "approve";
      readonly invocationId: string;
      readonly by?: string;
      readonly reason?: string;
    }
  | { readonly kind: "deny"; readonly invocationId: string; readonly by?: string; readonly reason?: string }
  | {
      readonly kind: "abort";
      readonly lane?: string;
      /** Aborts only this operation, so that a late click cannot stop the next one. */
      readonly operationId?: string;
    }
  | {
      readonly kind: "continue";
      readonly lane?: string;
      /** Moves the tip to this entry first, to regenerate the answer after it. */
      readonly at?: string | null;
      /** Session-wide. The same command under the same id starts one run, however often it is given. */
      readonly operationId?: string;
    }
  | {
      readonly kind: "compact";
      readonly lane?: string;
      /** Added to the request for the summary. */
      readonly customInstructions?: string;
      /** Session-wide. The same command under the same id compacts once, however often it is given. */
      readonly operationId?: string;
    };

/** The command of one kind. */
export type CommandOf<Kind extends Command["kind"]> = Extract<Command, { kind: Kind }>;

/** The fields of a command that may be left out. */
export type CommandOptions<Kind extends Command["kind"]> = Omit<CommandOf<Kind>, "kind" | Subject>;

/** The field that a command cannot do without. */
type Subject = "message" | "invocationId";
type Field = { [Kind in Command["kind"]]: Exclude<keyof CommandOf<Kind>, "kind"> }[Command["kind"]];
type Shape<Option> = {
  readonly name: string;
  readonly subject?: Subject;
  readonly options: readonly Option[];
};

const SHAPES: { readonly [Kind in Command["kind"]]: Shape<keyof CommandOptions<Kind>> } = {
  send: { name: "send", subject: "message", options: ["lane", "id", "whenBusy", "output"] },
  approve: { name: "a decision", subject: "invocationId", options: ["by", "reason"] },
  deny: { name: "a decision", subject: "invocationId", options: ["by", "reason"] },
  abort: { name: "abort", options: ["lane", "operationId"] },
  continue: { name: "continue", options: ["lane", "at", "operationId"] },
  compact: { name: "compact", options: ["lane", "customInstructions", "operationId"] },
};

/** Each gives the value to keep, which its caller can no longer change. */
const FIELDS: Record<Field, (value: never, field: string, now: number) => unknown> = {
  message: (message, _field, now) => toPromptMessage(message, now),
  lane: (lane) => checkName(lane, "A lane's name"),
  id: (id) => checkName(id, "A message's id"),
  invocationId: checkName,
  operationId: checkName,
  at: (at) => (at === null ? at : checkName(at, "at")),
  by: optionalText,
  reason: optionalText,
  customInstructions: optionalText,
  whenBusy(whenBusy) {
    if (whenBusy === "followUp" || whenBusy === "steer") return whenBusy;
    throw new InvalidInput('whenBusy is not known. Pass "followUp" or "steer".');
  },
  output(schema) {
    if (isJsonObject(schema) && !("~standard" in schema)) return toJson(schema, "The output schema");
    throw new InvalidInput("A command's output must be JSON Schema. For a Zod schema, call host.send.");
  },
};

/** The kinds of command. */
export const COMMAND_KINDS = Object.freeze(Object.keys(SHAPES)) as readonly Command["kind"][];

/**
 * Where a command enters: returns a frozen copy that is plain JSON.
 * @param now The timestamp of a message that has none.
 * @throws InvalidInput
 */
export function checkCommand(input: unknown, now: number): Command {
  const kind = COMMAND_KINDS.find((known) => isJsonObject(input) && input.kind === known);
  if (!kind)
    throw new InvalidInput(`A command must be an object whose kind is one of ${COMMAND_KINDS.join(", ")}.`);
  const { subject } = SHAPES[kind];
  const { kind: _kind, ...fields } = input as Record<string, never>;
  const options = checkCommandOptions(kind, subject ? { ...fields, [subject]: undefined } : fields);
  const given = SHAPES[kind].options.filter((option) => options[option] !== undefined);
  const checked = [...(subject ? [subject] : []), ...given].map((field) => [
    field,
    FIELDS[field](fields[field] as never, field, now),
  ]);
  return Object.freeze({ kind, ...Object.fromEntries(checked) });
}

/** @throws InvalidInput unless `options` is an object that has only the options of this kind of command. */
export function checkCommandOptions(kind: Command["kind"], options: object): Record<string, unknown> {
  const shape: Shape<string> = SHAPES[kind];
  return checkOptions(options as Record<string, unknown>, shape.name, shape.options);
}
