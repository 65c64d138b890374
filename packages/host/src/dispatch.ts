// The one place where a command meets a harness. A command only stores what was asked, and starts no work: whoever
// holds the session drives it afterwards. So a reply never waits for a run, and is plain JSON that can cross machines.
import {
  type Admission,
  addresses,
  type Command,
  type CommandOf,
  makesSession,
  namesUnder,
  readSetAside,
  type SetAside,
} from "@keelson/core/internal";
import {
  type AbortRequest,
  type AdmissionError,
  type AgentHarness,
  type AgentLane,
  type DecisionResult,
  isStandIn,
  type MissingIdentities,
  NothingToAbort,
  OperationMismatch,
  openRuns,
  type SendConflict,
  type SendReceipt,
  startSent,
} from "@keelson/runtime";
import {
  BACKGROUND_CONTEXT,
  type Closed,
  type Context,
  entryIdTimestamp,
  err,
  InvalidInput,
  laneHead,
  MAIN_LANE,
  ok,
  type Result,
  unwrap,
} from "@keelson/session";
import { dropDueRows, releaseSession, SessionSetAside } from "./exits/set-aside.ts";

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
  cancelQueued: LaneReply<"cancelQueued"> | Result<never, LaneNotFound>;
  resolve: LaneReply<"resolve">;
  signal: LaneReply<"signal">;
  schedule: LaneReply<"schedule">;
  unschedule: LaneReply<"unschedule">;
  abort: Result<AbortRequest, LaneNotFound | NothingToAbort | OperationMismatch | Closed>;
  continue: Result<Admission, LaneNotFound | AdmissionError | SessionSetAside>;
  compact: Result<Admission, LaneNotFound | AdmissionError | SessionSetAside>;
}

type LaneReply<Kind extends Command["kind"]> = Awaited<ReturnType<AgentLane[Kind]>>;
type Reply = CommandReplies[Command["kind"]];

/** Applies a checked command durably. */
export function dispatch<C extends Command>(
  harness: AgentHarness,
  command: C,
  context?: Context,
): Promise<CommandReplies[C["kind"]]>;
export async function dispatch(
  harness: AgentHarness,
  command: Command,
  context: Context = BACKGROUND_CONTEXT,
): Promise<Reply> {
  const aside = isStandIn(harness) && (await readSetAside(harness.session, context));
  return aside ? applyAside(harness, command, aside, context) : apply(harness, command, context);
}

async function apply(harness: AgentHarness, command: Command, context: Context): Promise<Reply> {
  const name = ("lane" in command ? command.lane : undefined) ?? MAIN_LANE;
  const lane = await findLane(harness, name, makesSession(command));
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
    case "cancelQueued":
      return lane.cancelQueued(command.entryId, context);
    case "resolve":
      return lane.resolve(command.invocationId, command.result, { by: command.by }, context);
    case "signal":
      return lane.signal(command.name, command.value, { id: command.id }, context);
    case "schedule": {
      const { cron, timezone, message } = command;
      return lane.schedule(command.name, { cron, timezone, message }, context);
    }
    case "unschedule":
      return lane.unschedule(command.name, context);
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
      const released =
        operationId && (await harness.session.getValue(addresses.release(operationId), context));
      return released ? ok(released) : lane.accept({ kind: "continue", at, operationId }, context);
    }
    case "compact": {
      const { customInstructions, operationId } = command;
      return lane.accept({ kind: "compaction", customInstructions, operationId }, context);
    }
  }
}

/** A session that is set aside keeps messages and decisions. Only `continue` and `abort` release it. */
async function applyAside(
  harness: AgentHarness,
  command: Command,
  aside: SetAside,
  context: Context,
): Promise<Reply> {
  const { session } = harness;
  if (command.kind === "compact" || (command.kind === "continue" && command.at !== undefined))
    return err(new SessionSetAside(session.id, aside));
  if (command.kind === "continue") return continueAside(harness, command);
  if (command.kind === "abort") return abortAside(harness, command, context);
  const reply = await apply(harness, command, context);
  await dropDueRows(session);
  return reply;
}

/** Its reply names the operation that goes on, the lane's own if it has one, or else the last that ended. */
async function continueAside(harness: AgentHarness, command: CommandOf<"continue">): Promise<Reply> {
  const { session } = harness;
  const { lane = MAIN_LANE, operationId: givenId } = command;
  const head = await session.getValue(laneHead(lane));
  if (!head) return err(new LaneNotFound(session.id, lane));
  // A repeat must not release a session that has been set aside again since.
  const earlier = givenId && (await session.getValue(addresses.release(givenId)));
  if (earlier) return ok(earlier);
  const sentId = await session.getValue(addresses.sent(lane));
  const id = head.operationId ?? sentId ?? openRuns(harness)[0]?.operationId ?? head.lastOperationId;
  if (id === undefined) {
    await releaseSession(session);
    return err(
      new InvalidInput("The session is released, and has no history to continue from. Send it a message."),
    );
  }
  // A queued message's run is still to begin, under the id of the message's entry.
  const begun = await session.getValue(addresses.admission(id));
  const { kind = "run", startedAt = entryIdTimestamp(id) } = begun ?? {};
  const admission = { operationId: id, lane: begun?.lane ?? lane, kind, startedAt };
  await releaseSession(session, { reply: givenId ? [givenId, admission] : undefined });
  return ok(admission);
}

/** The stand-in winds the runs down itself, so that the session's own code need not run again. */
async function abortAside(
  harness: AgentHarness,
  command: CommandOf<"abort">,
  context: Context,
): Promise<Reply> {
  const { session } = harness;
  const { lane: named = MAIN_LANE, operationId } = command;
  const names = new Set([named]);
  // A caller may not know which lane kills, so one who names none means them all.
  if (command.lane === undefined && operationId === undefined) {
    for (const { lane } of openRuns(harness)) names.add(lane);
    for (const lane of await namesUnder(session, addresses.sent(""))) names.add(lane);
  }
  let first: AbortRequest | undefined;
  for (const name of names) {
    const lane = await findLane(harness, name);
    if (!lane) return err(new LaneNotFound(session.id, name));
    if (operationId === undefined) await startSent(harness, name);
    const asked = (await apply(harness, { ...command, lane: name }, context)) as CommandReplies["abort"];
    if (!asked.ok && asked.error instanceof NothingToAbort) continue;
    if (!asked.ok) return asked;
    first ??= asked.value;
    unwrap(await lane.drive({ operationId: asked.value.operationId }, context));
  }
  await releaseSession(session, { aborted: true });
  if (first) return ok(first);
  const lastId = (await session.getValue(laneHead(named)))?.lastOperationId;
  return lastId
    ? ok({ operationId: lastId, drained: { steer: [], followUp: [] } })
    : err(new NothingToAbort(named));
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
