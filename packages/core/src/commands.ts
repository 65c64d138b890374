// A command is all that can be asked of a session from outside its process. It is plain JSON, so a host, a cluster's
// mailbox, HTTP and the command line carry the same value, and each checks it here.

import {
  checkActor,
  checkFlags,
  checkMetadata,
  checkName,
  checkOptions,
  checkSmallObject,
  errorMessage,
  InvalidInput,
  isJsonObject,
  type JsonObject,
  type MessageInput,
  type Metadata,
  optionalText,
  spellOutJson,
  toJson,
  toPromptMessage,
} from "@keelson/session";
import type { Limits } from "./state/settings.ts";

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
      /** Delivers it at this time or later: a `Date`, or milliseconds since 1970. */
      readonly notBefore?: Date | number;
      /** It follows this entry (or with null, none) in place of the tip. The message then gets a run of its own. */
      readonly at?: string | null;
      /** Refuses unless the lane is idle, with this entry (or with null, none) as its tip. */
      readonly ifTip?: string | null;
      /** Laid over the agent's. The message then gets a run of its own. */
      readonly limits?: Partial<Limits>;
      /** Who it is from. It never joins a run of another actor. */
      readonly actor?: string;
      readonly metadata?: Metadata;
      /** A little JSON that is kept on its entry, for every reader. No run is given it. */
      readonly clientData?: JsonObject;
    }
  | { readonly kind: "cancelQueued"; readonly entryId: string; readonly lane?: string }
  | {
      readonly kind: "approve";
      readonly invocationId: string;
      readonly by?: string;
      readonly reason?: string;
      /** Run in place of the model's arguments. */
      readonly args?: JsonObject;
    }
  | { readonly kind: "deny"; readonly invocationId: string; readonly by?: string; readonly reason?: string }
  | {
      readonly kind: "resolve";
      readonly invocationId: string;
      /** What the tool's `execute` would have returned. */
      readonly result: unknown;
      readonly by?: string;
    }
  | {
      readonly kind: "signal";
      readonly name: string;
      /** JSON, which the wait that takes the signal gives its tool. */
      readonly value?: unknown;
      /** Session-wide. A signal is taken once for each id. Another signal under a used id is refused. */
      readonly id?: string;
    }
  | {
      readonly kind: "schedule";
      /** Session-wide. It replaces the schedule of this name. */
      readonly name: string;
      readonly cron: string;
      /** An IANA name, such as `Europe/Paris`. Defaults to `UTC`. */
      readonly timezone?: string;
      readonly message: MessageInput;
      readonly lane?: string;
      /** Who each of its messages is from. */
      readonly actor?: string;
      readonly metadata?: Metadata;
    }
  | { readonly kind: "redact"; readonly entryId: string }
  | { readonly kind: "unschedule"; readonly name: string }
  | { readonly kind: "delete" }
  | {
      readonly kind: "abort";
      readonly lane?: string;
      /** Aborts only this operation, so that a late click cannot stop the next one. */
      readonly operationId?: string;
      /** Lets the lane's background subagents go on. */
      readonly keepBackground?: boolean;
      /** Stops only the work of this actor. With null, only that of no actor. */
      readonly ifActor?: string | null;
    }
  | {
      readonly kind: "continue";
      readonly lane?: string;
      /** Moves the tip to this entry first, to regenerate the answer after it. */
      readonly at?: string | null;
      /** Refuses unless the lane is idle, with this entry (or with null, none) as its tip. */
      readonly ifTip?: string | null;
      /** Tries this failed run again, with its `output` and `limits`, and is refused if its lane has gone on since. */
      readonly failedRun?: string;
      /** Refuses to go on with the work of anyone but this actor. With null, that of any actor. */
      readonly ifActor?: string | null;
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

/** The fields of a command that its method takes as options. */
export type CommandOptions<Kind extends Command["kind"]> = Omit<
  CommandOf<Kind>,
  "kind" | (typeof SHAPES)[Kind]["subjects"][number]
>;

type Field<Kind extends Command["kind"] = Command["kind"]> = Kind extends unknown
  ? Exclude<keyof CommandOf<Kind>, "kind">
  : never;

/** A command's `subjects` are the arguments that its method takes before its `options`. */
interface Shape<Name> {
  readonly subjects: readonly Name[];
  readonly options: readonly Name[];
  /** The options that it cannot do without. */
  readonly needs?: readonly Name[];
}

const SHAPES = {
  send: {
    subjects: ["message"],
    options: [
      "lane",
      "id",
      "whenBusy",
      "output",
      "notBefore",
      "at",
      "ifTip",
      "limits",
      "actor",
      "metadata",
      "clientData",
    ],
  },
  approve: { subjects: ["invocationId"], options: ["by", "reason", "args"] },
  deny: { subjects: ["invocationId"], options: ["by", "reason"] },
  resolve: { subjects: ["invocationId", "result"], options: ["by"] },
  signal: { subjects: ["name", "value"], options: ["id"] },
  schedule: {
    subjects: ["name"],
    options: ["cron", "timezone", "message", "lane", "actor", "metadata"],
    needs: ["cron", "message"],
  },
  unschedule: { subjects: ["name"], options: [] },
  cancelQueued: { subjects: ["entryId"], options: ["lane"] },
  abort: { subjects: [], options: ["lane", "operationId", "keepBackground", "ifActor"] },
  continue: { subjects: [], options: ["lane", "at", "ifTip", "failedRun", "ifActor", "operationId"] },
  compact: { subjects: [], options: ["lane", "customInstructions", "operationId"] },
  delete: { subjects: [], options: [] },
  redact: { subjects: ["entryId"], options: [] },
} as const satisfies { readonly [Kind in Command["kind"]]: Shape<Field<Kind>> };

/** Each gives the value to keep, which its caller can no longer change. */
const FIELDS: Record<Field, (value: never, field: string, now: number) => unknown> = {
  message: (message, _field, now) => toPromptMessage(message, now),
  lane: (lane) => checkName(lane, "A lane's name"),
  id: checkName,
  name: checkName,
  cron: checkName,
  timezone: checkName,
  entryId: checkName,
  invocationId: checkName,
  operationId: checkName,
  failedRun: checkName,
  at: checkPlace,
  ifTip: checkPlace,
  clientData: checkSmallObject,
  actor: checkActor,
  ifActor: (actor) => (actor === null ? actor : checkActor(actor)),
  metadata: checkMetadata,
  limits(limits: Partial<Limits>) {
    if (!isJsonObject(limits))
      throw new InvalidInput("limits is not an object. Pass one such as { maxTurns: 10 }.");
    // JSON has no Infinity.
    const finite = (limit: unknown) => (limit === Number.POSITIVE_INFINITY ? Number.MAX_SAFE_INTEGER : limit);
    return toJson(
      Object.fromEntries(Object.entries(limits).map(([name, limit]) => [name, finite(limit)])),
      "limits",
    );
  },
  by: optionalText,
  reason: optionalText,
  customInstructions: optionalText,
  value: (value) => (value === undefined ? value : toJson(value, "The signal's value")),
  result(result: unknown) {
    // As JSON, an Error would no longer be known for one.
    if (result instanceof Error)
      return toJson({ content: errorMessage(result), isError: true }, "The result");
    if (result !== undefined) return spellOutJson(result, "The result");
    throw new InvalidInput("The result is missing. Pass what the tool would return: text, or JSON.");
  },
  args(args) {
    if (isJsonObject(args)) return toJson(args, "args");
    throw new InvalidInput("args is not an object. Pass all the arguments that the tool is to get.");
  },
  keepBackground: (keepBackground) => checkFlags({ keepBackground }, "keepBackground").keepBackground,
  notBefore: checkTime,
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
  const { subjects, options, needs = [] }: Shape<Field> = SHAPES[kind];
  const { kind: _kind, ...fields } = input as Record<string, never>;
  checkCommandOptions(kind, { ...fields, ...Object.fromEntries(subjects.map((name) => [name, undefined])) });
  const given = options.filter((option) => fields[option] !== undefined || needs.includes(option));
  const checked = [...subjects, ...given]
    .map((field) => [field, FIELDS[field](fields[field] as never, field, now)])
    .filter(([, value]) => value !== undefined);
  return Object.freeze({ kind, ...Object.fromEntries(checked) });
}

/**
 * The checked command that a call of a method stands for. Its options cannot replace its kind or its subjects.
 * @throws InvalidInput
 */
export function commandOfCall<Kind extends Command["kind"]>(
  head: { readonly kind: Kind } & Record<string, unknown>,
  options: object,
  now: number,
): CommandOf<Kind> {
  return checkCommand({ ...checkCommandOptions(head.kind, options), ...head }, now) as CommandOf<Kind>;
}

/** @throws InvalidInput unless `options` is an object that has only the options of this kind of command. */
export function checkCommandOptions(kind: Command["kind"], options: object): Record<string, unknown> {
  const shape: Shape<string> = SHAPES[kind];
  return checkOptions(options as Record<string, unknown>, kind, shape.options);
}

/** An entry's id, or null for the place before the first entry. @throws InvalidInput */
export function checkPlace<Id extends string | null | undefined>(id: Id, what: string): Id {
  if (id !== undefined && id !== null) checkName(id, what);
  return id;
}

/** A time as milliseconds since 1970. @throws InvalidInput */
export function checkTime(time: Date | number, what: string): number {
  const ms = time instanceof Date ? time.getTime() : time;
  if (typeof ms === "number" && ms >= 0 && ms < Date.UTC(10_000, 0)) return Math.ceil(ms);
  throw new InvalidInput(`${what} is not a time from 1970 to 9999. Pass a Date, or milliseconds since 1970.`);
}

/** Whether a command makes its session and its lane if they do not exist. */
export function makesSession({ kind }: Pick<Command, "kind">): boolean {
  return kind === "send" || kind === "schedule";
}
