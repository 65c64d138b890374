// How a story shows what a commit gave. Fields that are absent, false or zero are left out.
import { messageText } from "@keelson/session";

const spaced = (...parts) => parts.filter(Boolean).join(" ");
const within = (...parts) => (parts.some(Boolean) ? `(${parts.filter(Boolean).join(", ")})` : "");
const field = (name, value) => value && (value === true ? name : `${name} ${value}`);
const quoted = (text) => text && JSON.stringify(text);
const texts = (items = []) => items.map(({ message }) => quoted(messageText(message))).join(" ");

export function showEntry(entry) {
  const { type, message, summary, retainedTail, approval, args, recovered, adapted } = entry;
  if (!message)
    return spaced(
      type,
      quoted(summary),
      field("retains", retainedTail && texts(retainedTail.map((message) => ({ message })))),
    );
  if (message.subagent) return `report ${quoted(messageText(message).split("\n").at(-2))}`;
  const calls = message.role === "assistant" ? message.content.flatMap(({ name }) => name ?? []) : [];
  return spaced(
    message.role,
    message.toolName,
    quoted(messageText(message)),
    field("calls", calls.join(" ")),
    within(
      !["stop", "toolUse"].includes(message.stopReason) && message.stopReason,
      message.isError && "error",
      approval?.decision,
      field("args", JSON.stringify(args)),
      field("recovered", recovered),
      field("adapted", adapted?.map(({ kind }) => kind).join(" ")),
    ),
  );
}

/** `message` stands for the three events of a message that is placed: its start, its end and `entry_added`. */
export function showEvents(events) {
  const shown = events.map(({ type, lane, attempt, success, decision, reason, outcome, to }) => {
    const ending = success !== undefined && (success ? "success" : "failure");
    return spaced(
      lane !== "main" && `${lane}:`,
      type + within(attempt, ending, decision, !decision && reason, outcome, to?.modelId),
    );
  });
  return shown.join(", ").replace(/(\w+: |)message_start, \1message_end, \1entry_added/g, "$1message");
}

/** What a commit leaves for the timeline. */
export function showMark({
  kind,
  invocationId,
  name,
  until,
  waits,
  replay,
  model,
  tokens,
  error,
  recovered,
}) {
  const awaited = waits?.map((wait) => spaced(wait.kind, wait.name, field("until", wait.until))).join(", ");
  return spaced(
    kind,
    invocationId,
    name,
    field("until", until),
    within(
      waits && (awaited || "none"),
      field("replay", replay),
      model,
      field("tokens", tokens),
      quoted(error),
      field("recovered", recovered),
    ),
  );
}

/** The writes that the state does not show. */
export function showWrite({ type, namespace, key, value }) {
  const name = namespace?.slice("keelson.".length);
  if (name === "send") return `send ${key} ${value.cancelled ? "cancelled" : (value.runId ?? "queued")}`;
  return ["op.frames", "op.memo", "op.checkpoint", "op.external", "label"].includes(name)
    ? `${type} ${name}`
    : [];
}

export function showState({ operation, lastResult }, { status, missing } = {}) {
  if (!operation) return lastResult ? `idle, ${showResult(lastResult)}` : "idle";
  const { at, next, attempt, poll, batch, task, tally, turn } = operation.state;
  const details = within(
    field("next", next),
    field("attempt", attempt),
    field("passed", turn.tried?.flatMap(({ name, passed }) => (passed ? name : [])).join(" ")),
    field("polls", poll),
    task && (task.goal.reason ?? task.goal.kind),
    field("so far", quoted(task?.partial?.summary)),
    field("halvings", task?.halvings),
    field("reminders", tally.reminders),
    field("sequential", batch?.sequential),
    ...(batch?.calls.map(showCall) ?? []),
  );
  const lacks = missing && spaced("without", missing.model, ...missing.tools);
  const { actor } = operation.meta;
  return `${spaced("at", at, details)}, ${spaced(operation.meta.id, actor && `for ${actor}`, status, lacks)}`;
}

function showCall({ invocationId, status, refusal, approval, ended, replays, suspended }) {
  return spaced(
    `${invocationId}=${status}`,
    refusal,
    approval?.decision,
    ended,
    field("replays", replays),
    field("suspended", suspended),
  );
}

function showResult({ runId, kind, error, output, drained, usage }) {
  return spaced(
    runId,
    kind,
    error?.code,
    within(
      field("output", JSON.stringify(output)),
      field("drained", drained && texts([...drained.steer, ...drained.followUp])),
      field("tokens", usage.totalTokens),
    ),
  );
}

export function showWait({ kind, invocationId, lane, until }) {
  return spaced(kind, invocationId, field("on", lane), field("until", until));
}
