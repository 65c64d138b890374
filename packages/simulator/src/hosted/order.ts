import type { Command, CommandOf } from "@keelson/core";
import type { CommandResult } from "@keelson/host";
import type { Success } from "../world/process.ts";
import { type Act, call, type Refusal } from "./client.ts";
import type { Life } from "./life.ts";

export type Kind = Command["kind"];

// These share their name with every complaint about a command's form, so their text tells them apart.
const NO_HISTORY = /^InvalidInput: There is no history to continue from/;
const STILL_QUEUED = /^InvalidInput: Message \S+ is still queued/;
const ONLY_RELEASED: Refusal = {
  text: /^InvalidInput: The session is released, and has no history to continue from/,
  when: ({ exits }) => exits.timesAside > 0,
};

/** The refusals that a well-formed command can get. No id is given to two commands, so none conflicts with another. */
const REFUSALS: Record<Kind, readonly Refusal[]> = {
  send: ["EntryNotFound", "LaneMoved", "MissingIdentities"],
  approve: ["ApprovalNotFound", "ApprovalConflict"],
  deny: ["ApprovalNotFound", "ApprovalConflict"],
  resolve: ["CallNotFound", "ResolveConflict"],
  signal: [],
  cancelQueued: [],
  schedule: [],
  unschedule: [],
  abort: ["NothingToAbort", "OperationMismatch", "ActorMismatch"],
  continue: [
    "LaneBusy",
    "LaneMoved",
    "EntryNotFound",
    "MissingIdentities",
    "NothingToRetry",
    NO_HISTORY,
    ONLY_RELEASED,
  ],
  compact: ["LaneBusy", "MissingIdentities", "NothingToCompact"],
  delete: [],
  redact: ["EntryNotFound", "LaneBusy", STILL_QUEUED],
};

/** A command, what the checks must know of it beforehand, and what its acknowledgement promises. */
export interface Order<Of extends Kind> {
  readonly command: CommandOf<Of>;
  /** Its options contradict each other, so it may be refused with `InvalidInput`. */
  readonly isInvalid?: boolean;
  note?(life: Life): void;
  heard?(value: Success<CommandResult<Of>>, act: Act): unknown;
}

/** Gives a command through the act's process, and keeps it for any later process to repeat. */
export function give<Of extends Kind>(act: Act, order: Order<Of> | undefined, isRepeat = false): unknown {
  if (!order) return undefined;
  const { command, isInvalid, note, heard } = order as unknown as Order<Kind>;
  const { kind, message: _message, ...fields } = { message: undefined, ...command };
  const { world, life } = act;
  world.count("commands", kind);
  if (!isRepeat && kind !== "delete")
    act.site.repeatable.push({ life, again: (node) => give({ ...act, node }, order, true) });
  return call(act, {
    label: `${kind}(${world.story ? JSON.stringify(fields) : ""})`,
    makes: kind === "send" || kind === "schedule",
    deletes: kind === "delete",
    refusals: isInvalid ? ["InvalidInput"] : REFUSALS[kind],
    note,
    make: (host, context) => host.execute(life.id, command, context),
    heard: (value) => heard?.(value, act),
  });
}

/** Checks that no part of a command was dropped or changed on its way to the session. */
export function checkApplied({ world }: Act, holds: unknown, command: Command) {
  world.check("a command is applied as it was given", holds, () => JSON.stringify(command));
}
