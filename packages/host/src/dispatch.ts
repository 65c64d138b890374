// The one place where a command meets a harness. A command only stores what was asked, and starts no work: whoever
// holds the session drives it afterwards. So a reply never waits for a run, and is plain JSON that can cross machines.
import type { Admission, Command } from "@keelson/core";
import {
  type AbortRequest,
  type AdmissionError,
  type AgentHarness,
  type AgentLane,
  type DecisionResult,
  type MissingIdentities,
  NothingToAbort,
  OperationMismatch,
  type SendConflict,
  type SendReceipt,
} from "@keelson/runtime";
import {
  BACKGROUND_CONTEXT,
  type Closed,
  type Context,
  err,
  type InvalidInput,
  laneHead,
  MAIN_LANE,
  ok,
  type Result,
} from "@keelson/session";

/** The session has no lane with this name. */
export class LaneNotFound extends Error {
  override readonly name = "LaneNotFound";
  constructor(sessionId: string, lane: string) {
    super(
      `Session ${JSON.stringify(sessionId)} has no lane ${JSON.stringify(lane)}. Check the name, or send it a message first.`,
    );
  }
}

/** What a harness replies to each kind of command. */
export interface CommandReplies {
  send: Result<Omit<SendReceipt, "answer">, InvalidInput | MissingIdentities | SendConflict | Closed>;
  approve: DecisionResult;
  deny: DecisionResult;
  abort: Result<AbortRequest, LaneNotFound | NothingToAbort | OperationMismatch | Closed>;
  continue: Result<Admission, LaneNotFound | AdmissionError>;
  compact: Result<Admission, LaneNotFound | AdmissionError>;
}

/** Applies a checked command durably. Only `send` makes a lane. */
export function dispatch<C extends Command>(
  harness: AgentHarness,
  command: C,
  context?: Context,
): Promise<CommandReplies[C["kind"]]>;
export async function dispatch(
  harness: AgentHarness,
  command: Command,
  context: Context = BACKGROUND_CONTEXT,
): Promise<CommandReplies[Command["kind"]]> {
  const name = ("lane" in command ? command.lane : undefined) ?? MAIN_LANE;
  const lane = await findLane(harness, name, command.kind === "send");
  if (!lane) return err(new LaneNotFound(harness.session.id, name));
  switch (command.kind) {
    case "send": {
      const { kind: _kind, lane: _lane, message, ...options } = command;
      const sent = await lane.send(message, { ...options, drive: false }, context);
      if (!sent.ok) return sent;
      const { id, entryId, duplicate } = sent.value;
      return ok({ id, entryId, duplicate });
    }
    case "approve":
    case "deny": {
      const { kind, invocationId, ...decision } = command;
      return lane[kind](invocationId, decision, context);
    }
    case "abort": {
      const { operationId } = command;
      const target = operationId ?? (await lane.inspectExecution(context)).operation?.id;
      if (target === undefined) return err(new NothingToAbort(name));
      const asked = await lane.requestAbort(target, context);
      const endedMeanwhile =
        !asked.ok && asked.error instanceof OperationMismatch && operationId === undefined;
      return endedMeanwhile ? err(new NothingToAbort(name)) : asked;
    }
    case "continue": {
      const { at, operationId } = command;
      return lane.accept({ kind: "continue", at, operationId }, context);
    }
    case "compact": {
      const { customInstructions, operationId } = command;
      return lane.accept({ kind: "compaction", customInstructions, operationId }, context);
    }
  }
}

/** The lanes that are being looked up. Callers for one lane take turns, so their commands keep their order. */
const lookups = new WeakMap<AgentHarness, Map<string, Promise<AgentLane | undefined>>>();

/** A lane of the harness, unless it does not exist and is not to be made. */
export function findLane(
  harness: AgentHarness,
  name: string,
  create = false,
): Promise<AgentLane | undefined> {
  if (name === MAIN_LANE) return Promise.resolve(harness);
  const pending = lookups.get(harness) ?? new Map<string, Promise<AgentLane | undefined>>();
  const look = async () =>
    create || (await harness.session.getValue(laneHead(name))) ? harness.lane(name) : undefined;
  const lookup = (pending.get(name) ?? Promise.resolve(undefined)).then((found) => found ?? look(), look);
  const forget = () => pending.get(name) === lookup && pending.delete(name);
  lookups.set(harness, pending.set(name, lookup));
  lookup.then(forget, forget);
  return lookup;
}
