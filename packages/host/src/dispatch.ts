// The one place where a command meets a harness. A command only stores what was asked, and starts no work: whoever
// holds the session drives it afterwards. So a reply never waits for a run, and is plain JSON that can cross machines.
import { addresses, type Command, makesSession, readSetAside } from "@keelson/core/internal";
import { type AgentHarness, isStandIn, namesLeftRun, rerunFailed, startSent } from "@keelson/runtime";
import { BACKGROUND_CONTEXT, type Context, err, InvalidInput, MAIN_LANE, ok } from "@keelson/session";
import { applyAside } from "./exits/aside-commands.ts";
import { findLane, LaneNotFound } from "./find-lane.ts";
import type { CommandReplies, Reply } from "./replies.ts";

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
  return aside ? applyAside(harness, command, aside, apply, context) : apply(harness, command, context);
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
      const { kind: _kind, lane: _lane, name, ...options } = command;
      return lane.schedule(name, options, context);
    }
    case "unschedule":
      return lane.unschedule(command.name, context);
    case "delete":
      throw new InvalidInput("A harness cannot delete its own session. Call host.delete, or close it first.");
    case "redact":
      return lane.redact(command.entryId, context);
    case "abort": {
      const { operationId, keepBackground, ifActor } = command;
      if (await namesLeftRun(harness, name, command, context)) await startSent(harness, name);
      return lane.requestAbort({ operationId, keepBackground, ifActor }, context);
    }
    case "continue": {
      const { at, ifTip, failedRun, ifActor, operationId } = command;
      if (failedRun !== undefined && ifTip !== undefined)
        return err(
          new InvalidInput("A retry is refused by itself if its lane has gone on. Pass ifTip or failedRun."),
        );
      if (failedRun !== undefined)
        return rerunFailed(harness, { ...command, lane: name, failedRun }, context);
      const released =
        operationId && (await harness.session.getValue(addresses.release(operationId), context));
      return released
        ? ok(released)
        : lane.accept({ kind: "continue", at, ifTip, ifActor, operationId }, context);
    }
    case "compact": {
      const { customInstructions, operationId } = command;
      return lane.accept({ kind: "compaction", customInstructions, operationId }, context);
    }
  }
}
